package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const fleetSize = 16

// scope is what one unit of a fleet's gate reads.
type scope string

const (
	wholeRepository scope = "one whole-repository gate"
	perPackage      scope = "unrelated packages"
)

// fleet is a bare remote, a clone, and worktrees that each change one package.
type fleet struct {
	lab                 *lab
	binary              string
	host, remote, clone place
	lanes               []place
	// script is the gate, which adds a byte to the tally each time that it runs.
	script, tally string
	// turn is the serial queue's lock.
	turn sync.Mutex
}

// changeName names a change's branch, package and commit, and is what it writes.
func changeName(i int) string { return fmt.Sprint("change-", i) }

func changedFile(i int) string { return "packages/" + changeName(i) + "/source" }

func newFleet(ctx context.Context, l *lab, name string, store logStore, s scope, sleep time.Duration) (f *fleet, err error) {
	log.Println(name, store.name)
	f = &fleet{lab: l}
	if f.binary, err = l.binary(); err != nil {
		return nil, err
	}
	if f.host, err = l.host(name+store.name, ""); err != nil {
		return nil, err
	}
	f.tally = f.host.in("tally").dir
	f.host = f.host.with("TOLLGATE_QUEUE="+store.url, "BENCH_TALLY="+f.tally, "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
	f.remote, f.clone = f.host.in("remote.git"), f.host.in("clone")
	reads, units := "packages/*/source", ""
	if s == perPackage {
		reads, units = "source", "    each: packages/*\n"
	}
	f.script = fmt.Sprintf(`echo >> "$BENCH_TALLY" && cat %s > /dev/null && sleep %.3f`, reads, sleep.Seconds())
	files := map[string]string{"tollgate.yaml": fmt.Sprintf("gates:\n  check:\n    run: %q\n    cpu: 0.1\n%s", f.script, units)}
	for i := range fleetSize {
		files[changedFile(i)] = "unchanged\n"
	}
	if err := errors.Join(f.clone.create(ctx, files), os.WriteFile(f.tally, nil, 0o644)); err != nil {
		return nil, err
	}
	for _, args := range [][]string{
		{"init", "--quiet", "--bare", "--initial-branch=main", f.remote.dir},
		{"-C", f.remote.dir, "config", "core.logAllRefUpdates", "true"}, // The reflog counts pushes.
		{"config", "user.name", "bench"},
		{"config", "user.email", "bench@example.invalid"},
		{"remote", "add", "origin", f.remote.dir},
		{"push", "--quiet", "origin", "main"},
	} {
		if _, err := f.clone.git(ctx, args...); err != nil {
			return nil, err
		}
	}
	for i := range fleetSize {
		lane, err := f.clone.worktree(ctx, changeName(i), "main")
		if err != nil {
			return nil, err
		}
		if err := lane.write(map[string]string{changedFile(i): changeName(i) + "\n"}); err != nil {
			return nil, err
		}
		if _, err := lane.git(ctx, "commit", "--quiet", "--all", "-m", changeName(i)); err != nil {
			return nil, err
		}
		f.lanes = append(f.lanes, lane)
	}
	return f, nil
}

// everyLane acts in all the lanes at once.
func (f *fleet) everyLane(ctx context.Context, act func(context.Context, place) error) error {
	errs := make([]error, len(f.lanes))
	var wg sync.WaitGroup
	for i, lane := range f.lanes {
		wg.Go(func() { errs[i] = act(ctx, lane) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

func (f *fleet) gate(ctx context.Context, lane place) error {
	_, err := lane.output(ctx, f.binary, "run")
	return err
}

func (f *fleet) runs() (int, error) {
	marks, err := os.ReadFile(f.tally)
	return len(marks), err
}

// timed returns the wall time of a command, which must succeed.
func timed(ctx context.Context, p place, argv ...string) (time.Duration, error) {
	began := time.Now()
	_, err := p.output(ctx, argv...)
	return time.Since(began), err
}

func (f *fleet) land(ctx context.Context, lane place) (time.Duration, error) {
	return timed(ctx, lane, f.binary, "land")
}

// rebaseLane puts a lane on the target's tip, and reports whether that moved it.
func rebaseLane(ctx context.Context, lane place) (moved bool, err error) {
	before, err := lane.git(ctx, "rev-parse", "HEAD")
	if err != nil {
		return false, err
	}
	if _, err := lane.git(ctx, "pull", "--quiet", "--rebase", "origin", "main"); err != nil {
		return false, err
	}
	after, err := lane.git(ctx, "rev-parse", "HEAD")
	return after != before, err
}

func (f *fleet) landSerially(ctx context.Context, lane place) error {
	f.turn.Lock()
	defer f.turn.Unlock()
	moved, err := rebaseLane(ctx, lane)
	if err == nil && moved {
		_, err = lane.output(ctx, "sh", "-c", f.script)
	}
	if err == nil {
		_, err = lane.git(ctx, "push", "--quiet", "origin", "HEAD:main")
	}
	return err
}

// rush is what it took to land every lane, all starting together.
type rush struct {
	runs, pushes int
	wall         time.Duration
}

func (f *fleet) rush(ctx context.Context, land func(context.Context, place) error) (r rush, err error) {
	if err := os.Truncate(f.tally, 0); err != nil {
		return r, err
	}
	began := time.Now()
	if err := f.everyLane(ctx, land); err != nil {
		return r, err
	}
	r.wall = time.Since(began)
	tips, err := f.remote.git(ctx, "rev-list", "--walk-reflogs", "main")
	if err != nil {
		return r, err
	}
	r.pushes = len(strings.Fields(tips)) - 1 // The first push made the target.
	r.runs, err = f.runs()
	return r, errors.Join(err, f.verify(ctx))
}

// verify checks that the remote's target has one commit of each change and no
// other, and that its tip holds what each wrote.
func (f *fleet) verify(ctx context.Context) error {
	subjects, err := f.remote.git(ctx, "log", "--format=%s", "--min-parents=1", "main")
	if err != nil {
		return err
	}
	var want []string
	show := []string{"show"}
	for i := range fleetSize {
		want, show = append(want, changeName(i)), append(show, "main:"+changedFile(i))
	}
	if got := slices.Sorted(strings.SplitSeq(subjects, "\n")); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		return fmt.Errorf("the target in %s must have each of %d changes once, but has %q; -keep leaves it to look at", f.remote.dir, fleetSize, got)
	}
	texts, err := f.remote.git(ctx, show...)
	if err == nil && texts != strings.Join(want, "\n") {
		err = fmt.Errorf("the tip in %s has lost a change: its files hold %q; -keep leaves it to look at", f.remote.dir, texts)
	}
	return err
}
