package main

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tollgate-ci/tollgate/internal/reexec"
)

// glutton uses at least this much, however loaded the machine is.
const (
	glutton       reexec.Helper = "bench-glutton"
	gluttonCPU                  = 300 * time.Millisecond
	gluttonMemory               = 64 << 20
)

func TestMain(m *testing.M) {
	glutton.Handle(func([]string) int {
		memory, err := unix.Mmap(-1, 0, gluttonMemory, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE)
		var used unix.Timespec
		for err == nil && time.Duration(used.Nano()) < gluttonCPU {
			clear(memory)
			err = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used)
		}
		return 0
	})
	m.Run()
}

func TestMeasure(t *testing.T) {
	argv, err := glutton.Argv()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name, script string
		code         int
		cpu, memory  bool // whether the glutton's is counted
	}{
		{"the command itself", `exec "$@"`, 0, true, true},
		{"a child", `"$@"; exit 3`, 3, true, false},
		// cat lasts as long as the orphan, but cannot wait for it.
		{"an orphaned grandchild", `("$@" &) | cat`, 0, true, false},
		{"an idle command", `sleep 0.4`, 0, false, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			p := place{dir: t.TempDir(), env: os.Environ(), watchMemory: true}
			r, err := p.measure(t.Context(), append([]string{"sh", "-c", c.script, "sh"}, argv...)...)
			if err != nil {
				t.Fatal(err)
			}
			if r.Code != c.code || r.CPU >= gluttonCPU != c.cpu || r.PeakMemory >= gluttonMemory != c.memory {
				t.Errorf("got %+v, want %+v\n%s", r.reading, c, r.stderr)
			}
		})
	}
}
