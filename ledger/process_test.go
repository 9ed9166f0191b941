package ledger

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tollgate-ci/tollgate/internal/proc"
)

const childAttempts = 12

func TestMain(m *testing.M) {
	if role := os.Getenv("LEDGER_TEST_ROLE"); role != "" {
		if err := play(context.Background(), role, os.Args[1]); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

// play is a child's main. It prints numbers for its parent to read.
func play(ctx context.Context, role, path string) error {
	l, err := Open(path)
	if err != nil {
		return err
	}
	defer l.Close()
	origin := Origin{Run: NewID(), Stage: StagePrep, Lane: "lane"}
	start := func() Row {
		return Row{Kind: KindStart, Origin: origin, Attempt: NewID(), Gate: "test", Unit: "a", Input: "digest"}
	}
	pause := func() {
		fmt.Println(0)
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
	switch role {
	case "attempts":
		var g errgroup.Group
		for range childAttempts {
			g.Go(func() error {
				r := start()
				if err := l.Append(ctx, r); err != nil {
					return err
				}
				r.Kind, r.Outcome = KindFinish, Pass
				return l.Append(ctx, r)
			})
		}
		return g.Wait()
	case "hold":
		done := start()
		finish := done
		finish.Kind, finish.Outcome = KindFinish, Fail
		err = l.Append(ctx, Row{Kind: KindRun, Origin: origin}, done, finish, start())
		pause()
	case "recover":
		pause()
		var n int
		n, err = l.Recover(ctx)
		fmt.Println(n)
	case "stream":
		for i := 0; i < 1000 && err == nil; i++ {
			rows := reuses(10)
			if err = l.Append(ctx, rows...); err == nil {
				fmt.Println(rows[9].Seq)
			}
		}
	}
	return err
}

type child struct {
	*exec.Cmd
	in  io.Closer
	out *bufio.Scanner
}

func spawn(t *testing.T, role, path string) child {
	cmd := exec.CommandContext(t.Context(), os.Args[0], path)
	cmd.Env, cmd.Stderr = append(os.Environ(), "LEDGER_TEST_ROLE="+role), os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	check(t, inErr, outErr, cmd.Start())
	return child{cmd, in, bufio.NewScanner(out)}
}

func (c child) number(t *testing.T) int {
	t.Helper()
	c.out.Scan()
	n, err := strconv.Atoi(c.out.Text())
	check(t, err)
	return n
}

func (c child) kill(t *testing.T) {
	check(t, c.Process.Kill())
	_ = c.Wait()
}

func recovers(t *testing.T, l *Ledger, want int) {
	t.Helper()
	if n, err := l.Recover(t.Context()); n != want || err != nil {
		t.Fatalf("Recover = %d, %v; want %d", n, err, want)
	}
}

func TestProcessesAppendAtOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ledger.db")
	var children [16]child
	for i := range children {
		children[i] = spawn(t, "attempts", path)
	}
	for _, c := range children {
		check(t, c.Wait())
	}
	l := openAt(t, path)
	recovers(t, l, 0)
	intact(t, l, len(children)*childAttempts*2)
}

func TestAKilledOwnerIsClosedOnceAndALiveOneNever(t *testing.T) {
	l := fresh(t)
	victim := spawn(t, "hold", l.db.Path())
	victim.number(t)
	survivor := spawn(t, "hold", l.db.Path())
	defer survivor.kill(t)
	survivor.number(t)
	// With nothing to close, Recover does not need the lock.
	whileLocked(t, l, func() { recovers(t, l, 0) })

	victim.kill(t)
	var racers [8]child
	for i := range racers {
		racers[i] = spawn(t, "recover", l.db.Path())
		racers[i].number(t)
	}
	whileLocked(t, l, func() {
		for _, c := range racers {
			c.in.Close()
		}
		// Long enough, as a rule, for all of them to see the same open rows.
		time.Sleep(100 * time.Millisecond)
	})
	closed := 0
	for _, c := range racers {
		closed += c.number(t)
		check(t, c.Wait())
	}
	intact(t, l, 10)
	rows := list(t, l, Filter{})
	start, finish, end := rows[3], rows[8], rows[9]
	if closed != 2 || finish.Kind != KindFinish || finish.Outcome != Crashed || finish.Attempt != start.Attempt ||
		finish.Origin != start.Origin || finish.Unit != start.Unit || finish.Input != start.Input ||
		end.Kind != KindRunEnd || end.Outcome != Crashed || end.Origin != start.Origin {
		t.Errorf("closed %d:\n%+v\n%+v", closed, finish, end)
	}
	if latest, err := l.Latest(t.Context()); err != nil || latest[UnitID{"test", "a"}].Outcome != Fail {
		t.Errorf("a crash replaced a verdict: %+v, %v", latest, err)
	}
}

func TestAReusedPidKeepsNothingOpen(t *testing.T) {
	l := fresh(t)
	reused := proc.Self()
	reused.Start++
	foreign := reused
	foreign.Host += ".elsewhere"
	for attempt, owner := range map[string]proc.Owner{"reused": reused, "foreign": foreign, "self": proc.Self(), "blank": {}} {
		text, err := json.Marshal(owner)
		check(t, err, l.db.Write(t.Context(), func(tx *sql.Tx) error {
			return insert(tx, []Row{{Kind: KindStart, Attempt: attempt, Owner: text}})
		}))
	}
	recovers(t, l, 1)
	recovers(t, l, 0)
	if got := list(t, l, Filter{Outcome: Crashed}); got[0].Attempt != "reused" {
		t.Errorf("closed %+v", got)
	}
}

func TestAKillLosesNoAcknowledgedRowAndTearsNoCall(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ledger.db")
	for round := range 5 {
		c, acknowledged := spawn(t, "stream", path), 0
		for range 1 + 3*round {
			acknowledged = c.number(t)
		}
		c.kill(t)
		l := openAt(t, path)
		v, err := l.Verify(t.Context(), trust)
		check(t, err, l.Close())
		if v.Rows < int64(acknowledged) || v.Rows%10 != 0 {
			t.Fatalf("%d rows after %d were acknowledged, ten at a time", v.Rows, acknowledged)
		}
	}
}
