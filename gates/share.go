package gates

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tollgate-ci/tollgate/admission"
	"github.com/tollgate-ci/tollgate/internal/environ"
	"github.com/tollgate-ci/tollgate/internal/observe"
)

const (
	// grantVariable tells a Tollgate inside a gate how many workers it has.
	grantVariable = "TOLLGATE_GRANT"
	gateNice      = 5
	lowestNice    = 19
)

// poolVariables size common tools' worker pools. They are in no key.
var poolVariables = strings.Fields(`GOMAXPROCS CARGO_BUILD_JOBS RUST_TEST_THREADS NEXTEST_TEST_THREADS RAYON_NUM_THREADS
	OMP_NUM_THREADS CMAKE_BUILD_PARALLEL_LEVEL PYTEST_XDIST_AUTO_NUM_WORKERS VITEST_MAX_WORKERS VITEST_MAX_THREADS VITEST_MAX_FORKS`)

// share is a part of the host, as a command is given it.
type share struct {
	ticket  *admission.Ticket
	workers int
	nice    int
	// fixed holds the variables that the config sets, which are left alone.
	fixed map[string]string
}

// apply sizes a command's pools to the share. A smaller size that the caller chose stands.
func (s *share) apply(cmd *observe.Command) {
	workers := strconv.Itoa(s.workers)
	pairs := []string{grantVariable + "=" + workers}
	for _, name := range poolVariables {
		if own, _ := strconv.Atoi(environ.Get(cmd.Env, name)); own < 1 || own > s.workers {
			pairs = append(pairs, name+"="+workers)
		}
	}
	// Variables for make follow a "--", so the flag cannot simply go last.
	flags, variables, _ := strings.Cut(" "+withoutJobs(environ.Get(cmd.Env, "MAKEFLAGS")), " -- ")
	if flags = strings.TrimSpace(flags + " -j" + workers); variables != "" {
		flags += " -- " + variables
	}
	pairs = slices.DeleteFunc(append(pairs, "MAKEFLAGS="+flags), func(pair string) bool {
		_, fixed := s.fixed[environ.Name(pair)]
		return fixed
	})
	if cmd.Env, cmd.Nice = environ.With(cmd.Env, pairs...), s.nice; s.ticket == nil {
		return // It is on a remote worker, whose own service does the counting.
	}
	cmd.Sampled = func(resident uint64, cores float64) {
		s.ticket.Report(admission.Resources{CPU: cores, Memory: resident})
	}
}

// withoutJobs takes from MAKEFLAGS an enclosing make's job count and job server.
func withoutJobs(flags string) string {
	words := slices.DeleteFunc(strings.Split(flags, " "), func(word string) bool {
		return strings.HasPrefix(word, "-j") || strings.HasPrefix(word, "--jobs")
	})
	return strings.TrimSpace(strings.Join(words, " "))
}

// used returns what a command needed, whatever it had to wait for.
func (s *share) used(res observe.Result) admission.Point {
	cpu := res.CPU.Seconds() / max(res.Running, time.Millisecond).Seconds()
	return admission.Point{Workers: s.workers, Resources: admission.Resources{CPU: max(cpu, 0.01), Memory: res.PeakMemory}}
}
