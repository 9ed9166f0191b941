package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v3/process"
	"golang.org/x/sys/unix"
)

// grace is how long a process may outlive the command, or an interrupt.
const grace = 5 * time.Second

func init() {
	meter.Handle(func(args []string) int {
		unix.CloseOnExec(3)
		r, err := runMetered(args[0] == "true", args[1:])
		if err == nil {
			err = json.NewEncoder(os.NewFile(3, "readings")).Encode(r)
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		return 0
	})
}

// runMetered adopts the command's orphans, because the kernel credits a
// process's CPU only to whoever waits for it.
func runMetered(watchMemory bool, argv []string) (r reading, err error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return r, err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, unix.SIGTERM)
	defer stop()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = os.Stdout, os.Stderr, grace
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return r, err
	}
	if watchMemory {
		r.PeakMemory = peakMemory(cmd.Process.Pid)
	}
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return r, err
	}
	r.Wall, r.Code = time.Since(began), cmd.ProcessState.ExitCode()
	var usage unix.Rusage
	err = errors.Join(reapOrphans(), unix.Getrusage(unix.RUSAGE_CHILDREN, &usage))
	r.CPU = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	return r, err
}

// peakMemory samples a child's high-water mark until it exits. The figure that
// wait reports will not do: it is that of the largest descendant.
func peakMemory(pid int) (peak uint64) {
	for ; ; time.Sleep(time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, field, _ := strings.Cut(string(status), "VmHWM:")
		var kib uint64
		if _, err := fmt.Sscan(field, &kib); err != nil {
			return peak // A zombie has no memory.
		}
		peak = max(peak, kib<<10)
	}
}

// reapOrphans waits for every child, and kills those that outstay the grace.
func reapOrphans() error {
	for began := time.Now(); time.Since(began) < 10*grace; {
		switch pid, err := unix.Wait4(-1, nil, unix.WNOHANG, nil); {
		case errors.Is(err, unix.ECHILD):
			return nil
		case pid > 0:
			continue
		case time.Since(began) > grace:
			killChildren()
		}
		time.Sleep(5 * time.Millisecond)
	}
	return errors.New("the command left processes that cannot be ended")
}

// killChildren cannot hit a stranger: a child keeps its id until it is reaped.
func killChildren() {
	all, _ := process.Processes()
	for _, p := range all {
		if parent, err := p.Ppid(); err == nil && int(parent) == os.Getpid() {
			_ = p.Kill() // reapOrphans reports a survivor.
		}
	}
}
