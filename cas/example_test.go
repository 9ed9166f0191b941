package cas_test

import (
	"fmt"
	"log"
	"os"

	"github.com/tollgate-ci/tollgate/cas"
)

func Example() {
	dir, err := os.MkdirTemp("", "cas")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	store, err := cas.Open(dir, cas.Options{MaxBytes: 1 << 30})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	// One sync stores a blob and adds to a ref.
	output, history := []byte("ok"), cas.Sum([]byte("history")).Hash
	for range 2 {
		err := store.Write(cas.Batch{
			Blobs: [][]byte{output},
			Refs:  []cas.Ref{{Key: history, Merge: func(old []byte) []byte { return append(old, "pass;"...) }}},
		})
		if err != nil {
			log.Fatal(err)
		}
	}

	blob, _ := store.Get(cas.Sum(output))
	value, _ := store.Ref(history)
	fmt.Printf("%s %s\n", blob, value)
	// Output: ok pass;pass;
}
