package cache_test

import (
	"crypto/ed25519"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/tollgate-ci/tollgate/cache"
	"github.com/tollgate-ci/tollgate/cas"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	store, err := cas.Open(filepath.Join(dir, "store"), cas.Options{})
	check(err)
	defer store.Close()
	_, key, err := ed25519.GenerateKey(nil)
	check(err)
	c := cache.New(store, cache.Options{Place: cache.Place{Root: dir}, Key: key})

	check(os.WriteFile(filepath.Join(dir, "main.c"), []byte("int main;"), 0o644))
	id := cache.Identity{Gate: "lint", Unit: ".", Env: c.Environment(nil),
		Declared: &cache.Group{Inputs: []cache.Input{c.Place().Input("main.c", cache.Content)}}}
	_, err = c.View().Record(cache.Result{Identity: id, Output: []byte("no findings"),
		Evidence: cache.Evidence{Outcome: cache.Pass, Attempt: "1", Run: "1", Host: "laptop", Commit: "4d73438"}})
	check(err)

	hit, err := c.View().Lookup(id)
	check(err)
	fmt.Printf("%s\n", hit.Output)

	check(os.WriteFile(filepath.Join(dir, "main.c"), []byte("int oops;"), 0o644))
	v := c.View()
	_, err = v.Lookup(id)
	fmt.Printf("%v: %s\n", err, v.Explain(id))
	// Output:
	// no findings
	// no evidence for these inputs: main.c changed
}
