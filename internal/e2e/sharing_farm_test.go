//go:build linux

package e2e

import (
	"context"
	"net"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/cas/server"
	"github.com/tollgate-ci/tollgate/ledger"
)

// farmCache returns the cache in TOLLGATE_TEST_CACHE, or else one of our own.
// Each test has its own $OUTSIDE, and so its own keys in a cache that outlives it.
func farmCache(t *testing.T) string {
	t.Helper()
	if address := os.Getenv("TOLLGATE_TEST_CACHE"); address != "" {
		return address
	}
	return meddledCache(t, func(_ context.Context, _ string, answer func() (any, error)) (any, error) { return answer() })
}

// meddledCache starts our own cache, with meddle in the way of each unary call.
func meddledCache(t *testing.T, meddle func(ctx context.Context, method string, answer func() (any, error)) (any, error)) string {
	t.Helper()
	store, err := cas.Open(t.TempDir(), cas.Options{})
	if err != nil {
		t.Fatal(err)
	}
	g := grpc.NewServer(append(server.GRPCOptions(), grpc.WaitForHandlers(true), grpc.ChainUnaryInterceptor(
		func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			return meddle(ctx, path.Base(info.FullMethod), func() (any, error) { return handle(ctx, request) })
		}))...)
	server.Register(g, server.Options{Store: store})
	listener := farmListener(t)
	go func() { _ = g.Serve(listener) }() // It ends with Stop.
	t.Cleanup(func() { g.Stop(); store.Close() })
	return "grpc://" + listener.Addr().String() + "/farm/one"
}

// countedCache starts our own cache, and counts the calls of each method.
func countedCache(t *testing.T, methods ...string) (string, *atomic.Int64) {
	t.Helper()
	var calls atomic.Int64
	return meddledCache(t, func(_ context.Context, method string, answer func() (any, error)) (any, error) {
		for _, counted := range methods {
			if strings.Contains(method, counted) {
				calls.Add(1)
			}
		}
		return answer()
	}), &calls
}

func farmListener(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

// farmHost returns a clone on a host with an empty cache and its own key, which trusts nobody.
func (l *lane) farmHost() *lane {
	return l.at(l.Clone()).with("TOLLGATE_HOME="+l.t.TempDir(), "TOLLGATE_TRUST=")
}

func (l *lane) farmKey() string { return strings.TrimSpace(l.tollgate("key").exits(0).stdout) }

func (l *lane) farmTrust(other *lane) *lane { return l.with("TOLLGATE_TRUST=" + other.farmKey()) }

// farmPair returns two hosts that trust each other. Their gate passes while data
// says "good". With FLAKE set, which is in no key, it fails before reading data.
func farmPair(t *testing.T, address string) (a, b *lane) {
	t.Helper()
	a = newLane(t, files{
		"tollgate.yaml": "env:\n  pass: [FLAKE]\ngates:\n  check: sh check.sh\n",
		"check.sh":      "test -z \"$FLAKE\" || exit 1\necho checked $PWD/data\ngrep -q good data\n",
		"data":          "good\n",
	}).with("TOLLGATE_CACHE=" + address)
	b = a.farmHost().farmTrust(a)
	return a.farmTrust(b), b
}

// cacheTrouble requires so many notes about the shared cache.
func (r report) cacheTrouble(want int) report {
	r.t.Helper()
	if got := strings.Count(strings.Join(r.Notes, "\n"), "shared cache"); got != want {
		r.t.Fatalf("%d notes about the shared cache, want %d: %q", got, want, r.Notes)
	}
	return r
}

// sharedRows counts the rows of a kind that speak of the shared cache.
func (l *lane) sharedRows(kind ledger.Kind) (n int) {
	l.t.Helper()
	for _, row := range l.rows(kind) {
		if strings.Contains(row.Reason, "shared cache") {
			n++
		}
	}
	return n
}
