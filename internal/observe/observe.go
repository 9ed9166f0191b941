// Package observe runs one command, ends whatever it leaves running, measures
// it, and can record what its whole process tree touched.
//
// On Linux (amd64 and arm64) each command runs below a supervisor: this same
// executable, started again. The supervisor adopts the tree's orphans, kills
// the tree if the caller dies, and traces the system calls that a seccomp
// filter picks out. It needs no privileges. Elsewhere commands run unobserved.
//
// Observation must never change a verdict. When it would, the tree is killed
// and the Result is Aborted; when it merely cannot be complete, the command
// carries on and the Result has no Footprint.
package observe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/tollgate-ci/tollgate/cache/footprint"
)

// grace is how long a cancelled tree has between SIGTERM and SIGKILL.
const grace = time.Second

// Command is a program to run, and how.
type Command struct {
	// Argv is the command line. Argv[0] is the program's absolute path.
	Argv []string
	// Dir and Env are as in os/exec: left unset, they are the caller's.
	Dir string
	Env []string
	// A nil stream is the null device. Stdout and Stderr may be the same file.
	Stdin, Stdout, Stderr *os.File
	// Files are inherited as descriptors 3, 4 and so on.
	Files []*os.File
	// Nice is added to the niceness of the whole tree.
	Nice int
	// Observe asks for a Footprint.
	Observe bool
	// Root is the real path of the checkout, for Access.Climbed.
	Root string
	// Ignore holds absolute paths at and below which nothing is recorded. So it
	// always is with /proc, /sys and /dev, except for /dev/shm.
	Ignore []string
	// Started, if set, is given a process from which all of the command's descend.
	Started func(pid int)
	// Sampled, if set, is given the tree's summed resident bytes and the cores
	// that it has lately used, several times a second, on Linux only. It is called
	// from Run's goroutine, and the command does not wait for it.
	Sampled func(resident uint64, cores float64)
	// Timeout, if positive, ends the tree as a cancel does once it has been
	// running for so long, on the clock of Result.Running.
	Timeout time.Duration
	// Foreground keeps the command in the caller's process group, so that it can
	// read the terminal and handles the terminal's signals itself. They reach the
	// caller too, which must catch SIGINT and SIGQUIT (with signal.Notify: the
	// command would inherit signal.Ignore) and keep them from the context.
	Foreground bool
}

// Result is how a command ended, what it cost and what it touched.
type Result struct {
	// ExitCode is the main process's status, or -1 if it died of a signal, which
	// Signal then names, as in "SIGKILL".
	ExitCode int
	Signal   string
	// Cancelled is set when the context ended before the command did, whatever
	// it then exited with.
	Cancelled bool
	// TimedOut is set when the Timeout passed before the command ended, whatever
	// it then exited with.
	TimedOut bool
	// Running is Wall less the time lost in waiting for a CPU, and at least a
	// twentieth of Wall. CPU/Running is the number of cores that the command would
	// keep busy on an idle host, so threads that wait only for one another's
	// CPUs lose no time. Elsewhere than on Linux it is Wall.
	Running time.Duration
	// CPU and PeakMemory cover the whole tree, orphans included, and CPU also
	// the work of observing it. PeakMemory is the largest sum of resident bytes
	// over the processes alive at one time.
	Wall, CPU  time.Duration
	PeakMemory uint64
	// Footprint is nil unless observation was asked for and complete.
	Footprint *footprint.Footprint
	// Unobserved says why a Footprint that was asked for is missing.
	Unobserved string
	// Aborted is set when observation was about to change the command's
	// behaviour, so the tree was killed. There is no verdict: run the command
	// again without Observe.
	Aborted bool
	// Made lists the paths in Root that an aborted command had created.
	Made []string
}

// Run runs c and returns once all its processes are gone. An error means that
// there is no verdict, as when the program cannot be started. Run may be called
// from many goroutines at once.
func Run(ctx context.Context, c Command) (Result, error) {
	if len(c.Argv) == 0 {
		return Result{}, errors.New("the command line is empty")
	}
	if !filepath.IsAbs(c.Argv[0]) {
		return Result{}, fmt.Errorf("program %q must be given by its absolute path", c.Argv[0])
	}
	for _, v := range c.Env {
		if name, _, _ := strings.Cut(v, "="); strings.ContainsRune(v, 0) {
			return Result{}, fmt.Errorf("variable %q holds a NUL byte, which no program can be given", name)
		}
	}
	for _, path := range c.Ignore {
		if !filepath.IsAbs(path) {
			return Result{}, fmt.Errorf("ignored path %q must be absolute", path)
		}
	}
	if ctx.Err() != nil {
		return Result{ExitCode: -1, Cancelled: true}, nil
	}
	return run(ctx, c)
}

// Available returns nil if commands can be observed here, and otherwise the
// reason. Run makes the same check for itself.
func Available() error { return available() }

var available = sync.OnceValue(probe)
