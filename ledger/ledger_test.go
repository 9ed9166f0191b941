package ledger

import (
	"context"
	"crypto/ed25519"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	testKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	trust   = VerifyOptions{Trusted: []ed25519.PublicKey{testKey.Public().(ed25519.PublicKey)}}
)

// fataler is what testing and rapid have in common.
type fataler interface {
	Helper()
	Fatal(...any)
	Context() context.Context
}

func check(t fataler, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func openAt(t testing.TB, path string) *Ledger {
	t.Helper()
	l, err := Open(path)
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func fresh(t testing.TB) *Ledger { return openAt(t, filepath.Join(t.TempDir(), "ledger.db")) }

func list(t fataler, l *Ledger, f Filter) []Row {
	t.Helper()
	var rows []Row
	for r, err := range l.Rows(t.Context(), f) {
		check(t, err)
		rows = append(rows, r)
	}
	return rows
}

func intact(t fataler, l *Ledger, rows int) Verified {
	t.Helper()
	v, err := l.Verify(t.Context(), trust)
	check(t, err)
	if v.Rows != int64(rows) {
		t.Fatal(fmt.Sprintf("verified %d rows, want %d", v.Rows, rows))
	}
	return v
}

func execute(ctx context.Context, l *Ledger, statements string) error {
	return l.db.Write(ctx, func(tx *sql.Tx) error {
		_, err := tx.Exec(statements)
		return err
	})
}

// whileLocked calls fn while another connection holds l's write lock.
func whileLocked(t *testing.T, l *Ledger, fn func()) {
	check(t, openAt(t, l.db.Path()).db.Write(t.Context(), func(*sql.Tx) error {
		fn()
		return nil
	}))
}

func TestABadRowRefusesItsWholeCall(t *testing.T) {
	l := fresh(t)
	for want, bad := range map[string]Row{
		"no kind":   {Unit: "a"},
		"start row": {Kind: KindStart},
		"run row":   {Kind: KindRun},
		"not JSON":  {Kind: KindSelect, Detail: json.RawMessage(`{"a":`)},
		"not UTF-8": {Kind: KindSelect, Detail: json.RawMessage("\"\xff\"")},
	} {
		if err := l.Append(t.Context(), Row{Kind: KindSelect}, bad); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	intact(t, l, 0)
}

func TestRowsCannotBeChanged(t *testing.T) {
	l := fresh(t)
	check(t, l.Append(t.Context(), Row{Kind: KindSelect}))
	for _, s := range []string{"UPDATE spans SET run = 'x'", "UPDATE entries SET unit = 'x'", "DELETE FROM spans", "DELETE FROM entries"} {
		if err := execute(t.Context(), l, s); err == nil || !strings.Contains(err.Error(), "append-only") {
			t.Errorf("%s: %v", s, err)
		}
	}
}

func TestWaitersShareACommitAndCancelAlone(t *testing.T) {
	l := fresh(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var quitters, stayers sync.WaitGroup
	await := func(n int) {
		for waiting := 0; waiting < n || len(l.turn) == 0; time.Sleep(time.Millisecond) {
			l.mu.Lock()
			waiting = len(l.waiting)
			l.mu.Unlock()
		}
	}
	whileLocked(t, l, func() {
		// The first quitter commits for the group; the second only waits.
		for i := range 2 {
			quitters.Go(func() {
				if err := l.Append(ctx, Row{Kind: KindSelect}); !errors.Is(err, context.Canceled) {
					t.Errorf("a cancelled append: %v", err)
				}
			})
			await(i + 1)
		}
		for range 8 {
			stayers.Go(func() {
				if err := l.Append(t.Context(), Row{Kind: KindReuse}); err != nil {
					t.Error(err)
				}
			})
		}
		await(10)
		cancel()
		quitters.Wait()
	})
	stayers.Wait()
	intact(t, l, 8)
	if rows := list(t, l, Filter{Kinds: []Kind{KindReuse}}); len(rows) != 8 || !rows[0].At.Equal(rows[7].At) {
		t.Errorf("want 8 rows from one commit, got %+v", rows)
	}
}

func TestRowsReadsOneSnapshotAndStopsEarly(t *testing.T) {
	l := fresh(t)
	check(t, l.Append(t.Context(), Row{Kind: KindSelect}, Row{Kind: KindReuse}))
	for _, err := range l.Rows(t.Context(), Filter{}) {
		check(t, err, l.Append(t.Context(), Row{Kind: KindFallback}))
	}
	for _, err := range l.Rows(t.Context(), Filter{}) {
		check(t, err)
		break
	}
	intact(t, l, 4)
	var last error
	for _, last = range l.Rows(t.Context(), Filter{Last: -1}) {
		continue
	}
	if last == nil {
		t.Error("a negative Last was accepted")
	}
}

func TestParseStage(t *testing.T) {
	for text, want := range map[string]Stage{"prep": StagePrep, "Land": StageLand, "adhoc": StageAdHoc, "ad-hoc": StageAdHoc, "ad hoc": StageAdHoc, "": "", "done": ""} {
		if got, err := ParseStage(text); got != want || (err == nil) != (want != "") {
			t.Errorf("ParseStage(%q) = %q, %v", text, got, err)
		}
	}
}

func TestIDsAreDistinct(t *testing.T) {
	ids := map[string]bool{}
	for range 1000 {
		ids[NewID()] = true
	}
	if len(ids) != 1000 {
		t.Errorf("%d distinct ids in 1000", len(ids))
	}
}
