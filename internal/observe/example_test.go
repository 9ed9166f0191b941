//go:build linux && (amd64 || arm64)

package observe_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tollgate-ci/tollgate/internal/observe"
)

func Example() {
	r, err := observe.Run(context.Background(), observe.Command{
		Argv:    []string{"/bin/sh", "-c", "test -e /no/such/file"},
		Observe: true,
	})
	if err != nil || r.Footprint == nil {
		log.Fatal(err, r.Unobserved)
	}
	for _, a := range r.Footprint.Inputs {
		if a.Path == "/no/such/file" {
			fmt.Println(r.ExitCode, a.Path, a.Found.Exists)
		}
	}
	// Output: 1 /no/such/file false
}
