//go:build linux

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tollgate-ci/tollgate/gates"
	"github.com/tollgate-ci/tollgate/internal/keys"
	"github.com/tollgate-ci/tollgate/ledger"
)

func TestSharingSecondHostReusesEveryUnit(t *testing.T) {
	t.Parallel()
	a := newLane(t, files{
		"tollgate.yaml": "gates:\n  check:\n    run: cat data && grep -q good data\n    each: parts/*\n  quiet: test -f tollgate.yaml\n",
		"parts/a/data":  "good a\n", "parts/b/data": "good b\n",
	}).with("TOLLGATE_CACHE=" + farmCache(t))
	a.run(0).executed("check:parts/a", "check:parts/b", "quiet:.").cacheTrouble(0)

	b := a.farmHost().farmTrust(a)
	b.tollgate("explain", "check:parts/a").exits(0, "from the shared cache")
	b.tollgate("run", "-v").exits(0, "good a", "good b")
	if n := b.sharedRows(ledger.KindReuse); n != 3 {
		t.Errorf("%d reuse rows name the shared cache, want 3", n)
	}
	b.with("TOLLGATE_CACHE=").run(0).executed()

	c := a.farmHost().farmTrust(a)
	c.Write("parts/b/data", "bad\n")
	c.run(1).executed("check:parts/b").failed("check:parts/b").cacheTrouble(0)
	a.run(0).executed() // A failure on other inputs contradicts nothing.
}

func TestSharingGo(t *testing.T) {
	t.Parallel()
	a := goLane(t, files{
		"p/p.go":      goFile("p", "", "const Want = \"good\""),
		"p/p_test.go": goFile("p", "os testing", "func TestData(t *testing.T) {\n\tif data, _ := os.ReadFile(\"data\"); string(data) != Want {\n\t\tt.Fail()\n\t}\n}"),
		"p/data":      "good",
	}).with("TOLLGATE_CACHE=" + farmCache(t))
	first := a.run(0).cacheTrouble(0)
	b := a.farmHost().farmTrust(a)
	if second := b.run(0).executed(); second.Summary.Reused != first.Summary.Executed || second.unit("test:p").Source != gates.Reused {
		t.Fatalf("the first host:\n%sthe second:\n%s", first, second)
	}
	b.Write("p/data", "bad")
	b.run(1).failed("test:p")
}

func TestSharingLand(t *testing.T) {
	t.Parallel()
	a, _ := farmPair(t, farmCache(t))
	work := a.at(a.Worktree("work"))
	work.Write("data", "very good\n")
	work.Commit("Improve")
	work.tollgate("land").exits(0)
	a.farmHost().farmTrust(a).run(0).executed()
}

func TestSharingStrangerIsAMissAndDisplacesNothing(t *testing.T) {
	t.Parallel()
	a, b := farmPair(t, farmCache(t))
	a.run(0)
	stranger := a.farmHost()
	stranger.tollgate("explain", "check:.").exits(0, a.farmKey(), "does not trust")
	stranger.run(0).executed("check:.").cacheTrouble(0)
	stranger.with("FLAKE=1").run(1, "--force")
	a.run(0).executed()
	b.run(0).executed()
	// The same failure counts for a host that trusts its signer.
	b.with("TOLLGATE_TRUST=" + a.farmKey() + "," + stranger.farmKey()).run(0).executed("check:.")
}

func TestSharingOneKey(t *testing.T) {
	t.Parallel()
	a, _ := farmPair(t, farmCache(t))
	a.run(0)
	b := a.farmHost()
	key, err := os.ReadFile(filepath.Join(a.getenv("TOLLGATE_HOME"), keys.FileName))
	if err == nil {
		err = os.WriteFile(filepath.Join(b.getenv("TOLLGATE_HOME"), keys.FileName), key, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	if u := b.run(0).executed().unit("check:."); !strings.HasPrefix(u.Reason, "from the shared cache") {
		t.Errorf("reason: %s", u.Reason)
	}
	b.Write("data", "bad\n")
	b.run(1).failed("check:.")
}

func TestSharingPublishesAHeldPassWhenARunReusesIt(t *testing.T) {
	t.Parallel()
	a, b := farmPair(t, farmCache(t))
	a.with("TOLLGATE_CACHE=").run(0)
	a.tollgate("plan").exits(0)
	b.tollgate("plan", "--json").exits(0).report().executed("check:.")
	a.run(0).executed()
	b.run(0).executed()
}

func TestSharingWritesOnlyWhatIsNewAndAllowed(t *testing.T) {
	t.Parallel()
	address, writes := countedCache(t, "Update", "FindMissing")
	a, b := farmPair(t, address)
	a.with("TOLLGATE_CACHE_READ_ONLY=1").run(0).executed("check:.").cacheTrouble(0)
	if n := writes.Load(); n != 0 {
		t.Fatalf("a read-only run made %d writes", n)
	}
	if a.run(0); writes.Swap(0) == 0 {
		t.Fatal("a run that may write did not")
	}
	b.with("TOLLGATE_CACHE_READ_ONLY=1").run(0).executed()
	a.run(0)
	if b.run(0); writes.Load() != 0 {
		t.Fatal("what the cache holds was published again")
	}
}

func TestSharingWithATokenThatCannotWrite(t *testing.T) {
	t.Parallel()
	a, b := farmPair(t, meddledCache(t, func(ctx context.Context, method string, answer func() (any, error)) (any, error) {
		switch token := strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ""); {
		case token == "Bearer writer", token == "Bearer reader" && !strings.Contains(method, "Update"):
			return answer()
		case token == "Bearer reader":
			return nil, status.Error(codes.PermissionDenied, "read only")
		}
		return nil, status.Error(codes.Unauthenticated, "who?")
	}))
	a.with("TOLLGATE_TOKEN=reader").run(0).executed("check:.").cacheTrouble(0)
	b.with("TOLLGATE_TOKEN=reader").tollgate("plan", "--json").exits(0).report().executed("check:.")
	a.with("TOLLGATE_TOKEN=writer").run(0).cacheTrouble(0)
	b.with("TOLLGATE_TOKEN=reader").run(0).executed().cacheTrouble(0)
	b.with("TOLLGATE_TOKEN=wrong").run(0).cacheTrouble(1)
}

func TestSharingFailureRevokesAPassHeldElsewhere(t *testing.T) {
	t.Parallel()
	a, b := farmPair(t, farmCache(t))
	a.run(0)
	b.with("FLAKE=1").run(1, "--force")
	a.tollgate("explain", "check:.").exits(0, "ended in fail")
	a.with("TOLLGATE_CACHE=", "FLAKE=1").run(1).executed("check:.")

	c := a.farmHost().with("TOLLGATE_TRUST=" + a.farmKey() + "," + b.farmKey())
	c.with("FLAKE=1").run(1).executed("check:.")
	// A pass after every failure stands again.
	a.run(0).executed("check:.")
	a.run(0).executed()
	a.farmHost().with("TOLLGATE_TRUST=" + a.farmKey() + "," + b.farmKey()).run(0).executed()
}

func TestSharingFailureRevokesAPassThatWasNeverPublished(t *testing.T) {
	t.Parallel()
	a, b := farmPair(t, farmCache(t))
	a.with("TOLLGATE_CACHE=").run(0)
	b.with("FLAKE=1").run(1, "--fail-fast")
	a.with("FLAKE=1").run(1).executed("check:.")
	if rows := a.rows(ledger.KindRevoke); len(rows) != 1 {
		t.Errorf("revocations: %v", rows)
	}
}

func TestSharingOlderPassNeverUndoesALocalFailure(t *testing.T) {
	t.Parallel()
	for _, knew := range []string{"knew of the pass", "never saw the pass"} {
		t.Run(knew, func(t *testing.T) {
			t.Parallel()
			a, b := farmPair(t, farmCache(t))
			if a.run(0); knew == "knew of the pass" {
				b.run(0).executed()
			}
			b.with("TOLLGATE_CACHE=", "FLAKE=1").run(1, "--force")
			a.run(0).executed() // The cache has not heard of it.
			b.with("FLAKE=1").run(1).executed("check:.")
			a.with("FLAKE=1").run(1).executed("check:.")
		})
	}
}

func TestSharingBrokenCacheNeverChangesAVerdict(t *testing.T) {
	t.Parallel()
	for name, meddle := range map[string]func(ctx context.Context, reply any) error{
		"dead":    func(context.Context, any) error { return status.Error(codes.Unavailable, "down\x1b[2J") },
		"hanging": func(ctx context.Context, _ any) error { <-ctx.Done(); return ctx.Err() },
		"lying": func(_ context.Context, reply any) error {
			batch, _ := reply.(*repb.BatchReadBlobsResponse)
			for _, item := range batch.GetResponses() {
				item.Data = []byte("a lie")
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var broken atomic.Bool
			a, b := farmPair(t, meddledCache(t, func(ctx context.Context, _ string, answer func() (any, error)) (any, error) {
				reply, err := answer()
				if broken.Load() {
					if err := meddle(ctx, reply); err != nil {
						return nil, err
					}
				}
				return reply, err
			}))
			a.run(0).cacheTrouble(0)
			broken.Store(true)
			b.run(0).executed("check:.").cacheTrouble(1)
			if n := b.sharedRows(ledger.KindFallback); n != 1 {
				t.Errorf("%d fallback rows, want 1", n)
			}
			a.run(0).executed().cacheTrouble(1)
			b.Write("data", "bad\n")
			b.run(1).failed("check:.")
		})
	}
}

func TestSharingWithNobodyListening(t *testing.T) {
	t.Parallel()
	listener := farmListener(t)
	go func() { // The port stays ours, and every connection is dropped.
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	a, _ := farmPair(t, "grpc://"+listener.Addr().String())
	a.run(0).executed("check:.").cacheTrouble(1)
	a.tollgate("plan", "--json").exits(0).report().executed().cacheTrouble(1)
}

func TestSharingBadAddress(t *testing.T) {
	t.Parallel()
	l := gated(t, "true", nil)
	l.with("TOLLGATE_CACHE=http://127.0.0.1:1").tollgate("run").exits(2, "TOLLGATE_CACHE", "grpc://HOST:PORT")
	l.with("TOLLGATE_CACHE=grpc://127.0.0.1").tollgate("plan").exits(2, "port")
}
