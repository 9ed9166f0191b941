package admission_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/tollgate-ci/tollgate/admission"
)

// Two pieces of work take turns on one core. Any process that opens the same
// directory would take its turn too.
func Example() {
	dir, err := os.MkdirTemp("", "admission")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	host := admission.Open(admission.Options{Dir: dir, Repository: "shop", Lane: "main", Caps: admission.Resources{CPU: 1}})
	defer host.Close()

	core := admission.Guess(admission.Resources{CPU: 1})
	tickets, err := host.Queue(admission.Work{Label: "lint", Weight: core}, admission.Work{Label: "test", Weight: core})
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, ticket := range tickets {
		if grant, err := ticket.Wait(context.Background(), nil); err == nil {
			fmt.Printf("%d worker, waited for %q\n", grant.Share.Workers, grant.WaitedFor)
		}
		ticket.Release()
	}
	// Output:
	// 1 worker, waited for ""
	// 1 worker, waited for "CPU"
}
