package main

import (
	"os"
	"testing"
)

func TestFleetVerifiesEachChangeOnce(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	l, err := newLab("false") // The serial queue needs no Tollgate.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(l.dir) })
	f, err := newFleet(ctx, l, "serial", logStore{}, wholeRepository, 0)
	if err != nil {
		t.Fatal(err)
	}
	if f.verify(ctx) == nil {
		t.Error("a target with no change passed")
	}
	if r, err := f.rush(ctx, f.landSerially); err != nil || r.runs != fleetSize-1 || r.pushes != fleetSize {
		t.Fatalf("the serial queue gave %+v, %v", r, err)
	}
	git := func(args ...string) string {
		out, err := f.remote.git(ctx, args...)
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	tip, subject := git("rev-parse", "main"), git("log", "-1", "--format=%s", "main")
	for fault, commit := range map[string]string{
		"a change landed twice":   git("commit-tree", "-p", tip, "-m", subject, tip+"^{tree}"),
		"a change's content lost": git("commit-tree", "-p", tip+"~", "-m", subject, tip+"~^{tree}"),
	} {
		if git("update-ref", "refs/heads/main", commit); f.verify(ctx) == nil {
			t.Error("a target passed with", fault)
		}
	}
}
