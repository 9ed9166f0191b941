package server_test

import (
	"errors"
	"fmt"
	"log"
	"os"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"

	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/cas/server"
)

func Example() {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "cache")
	must(err)
	defer os.RemoveAll(dir)
	store, err := cas.Open(dir, cas.Options{})
	must(err)
	defer store.Close()

	g := grpc.NewServer(server.GRPCOptions()...) // g.Serve(listener) offers it to clients
	cache := server.Register(g, server.Options{Store: store})
	defer cache.Close()
	defer g.Stop()

	action, stdout := cas.Sum([]byte("an action")), []byte("ok\n")
	d := cas.Sum(stdout)
	must(cache.SetResult("ci/linux", action, &repb.ActionResult{StdoutDigest: &repb.Digest{Hash: d.Hash.String(), SizeBytes: d.Size}}))
	_, err = cache.Result("ci/linux", action)
	fmt.Println("a miss without its output:", errors.Is(err, cas.ErrNotFound))

	must(store.Write(cas.Batch{Blobs: [][]byte{stdout}}))
	_, err = cache.Result("ci/linux", action)
	fmt.Println("a hit with it:", err == nil)
	// Output:
	// a miss without its output: true
	// a hit with it: true
}
