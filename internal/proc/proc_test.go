package proc

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	if os.Getenv("PROC_TEST_CHILD") != "" {
		_ = json.NewEncoder(os.Stdout).Encode(Self())
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	if os.Getenv("PROC_TEST_ANCESTORS") != "" {
		_ = json.NewEncoder(os.Stdout).Encode(Ancestors())
		return
	}
	m.Run()
}

func TestAChildsLife(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), "PROC_TEST_CHILD=1")
	_, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	var child Owner
	if err := errors.Join(inErr, outErr, cmd.Start(), json.NewDecoder(out).Decode(&child)); err != nil {
		t.Fatal(err)
	}
	if seen, err := Of(cmd.Process.Pid); err != nil || seen != child {
		t.Errorf("Of = %+v, %v; the child calls itself %+v", seen, err, child)
	}
	if got := child.Liveness(); got != Alive {
		t.Errorf("a running child is %v", got)
	}

	if err := cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); child.Liveness() != Dead; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("a zombie is %v", child.Liveness())
		}
	}
	_ = cmd.Wait()
	if got := child.Liveness(); got != Dead {
		t.Errorf("a reaped child is %v", got)
	}
	if _, err := Of(child.PID); !errors.Is(err, ErrGone) {
		t.Errorf("Of a reaped child: %v", err)
	}
}

func TestAncestors(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), "PROC_TEST_ANCESTORS=1")
	out, err := cmd.Output()
	var got []Owner
	if err := errors.Join(err, json.Unmarshal(out, &got)); err != nil {
		t.Fatal(err)
	}
	want := append([]Owner{Self()}, Ancestors()...)
	if !slices.Equal(got, want) || len(got) < 2 || got[1].PID != os.Getppid() {
		t.Errorf("a child's ancestors are %+v, want %+v", got, want)
	}
}

func TestDeadOnlyWhenProven(t *testing.T) {
	// Every case but the first has a start time that would otherwise prove death.
	for name, c := range map[string]struct {
		edit func(*Owner)
		want Liveness
	}{
		"self":              {func(o *Owner) { *o = Self() }, Alive},
		"reused pid":        {func(*Owner) {}, Dead},
		"another host":      {func(o *Owner) { o.Host += "2" }, Unknown},
		"another machine":   {func(o *Owner) { o.Machine += "2" }, Unknown},
		"its earlier boot":  {func(o *Owner) { o.Machine, o.Boot = "other", "other" }, Unknown},
		"another namespace": {func(o *Owner) { o.Namespace += "2" }, Unknown},
		"no start time":     {func(o *Owner) { o.Start = 0 }, Unknown},
		"a process group":   {func(o *Owner) { o.PID = -o.PID }, Unknown},
		"zero":              {func(o *Owner) { *o = Owner{} }, Unknown},
	} {
		o := Self()
		o.Start++
		if c.edit(&o); o.Liveness() != c.want {
			t.Errorf("%s: %v, want %v", name, o.Liveness(), c.want)
		}
	}
}

func TestAnotherBoot(t *testing.T) {
	defer func(original func() (Owner, error)) { here = original }(here)
	for _, c := range []struct {
		machine string
		err     error
		want    Liveness
	}{{"m", nil, Dead}, {"", nil, Unknown}, {"m", os.ErrPermission, Unknown}} {
		here = func() (Owner, error) { return Owner{Boot: "now", Host: "h", Machine: c.machine}, c.err }
		if got := (Owner{PID: 1, Start: 1, Boot: "then", Host: "h", Machine: c.machine}).Liveness(); got != c.want {
			t.Errorf("machine id %q, error %v: %v, want %v", c.machine, c.err, got, c.want)
		}
	}
}

func BenchmarkLiveness(b *testing.B) {
	for b.Loop() {
		Self().Liveness()
	}
}
