//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tollgate-ci/tollgate/admission"
	"github.com/tollgate-ci/tollgate/internal/proc"
	"github.com/tollgate-ci/tollgate/ledger"
)

// heldScript notes its start, and goes on once the test has released its caller.
const heldScript = `echo $$ >> "$OUTSIDE/$WHO.$1"; echo "$WHO.$1" >> "$OUTSIDE/started"
until [ -e "$OUTSIDE/go.$WHO" ]; do sleep 0.1; done
[ ! -e "$OUTSIDE/fail.$WHO" ] && read word < data && [ "$word" != bad ]
`

// signalled makes $OUTSIDE and $WHO no part of any key, and gives the host one core.
func signalled(l *lane, gates string) *lane {
	l.Write("tollgate.yaml", fmt.Sprintf("caches: [%q]\nenv: {pass: [WHO]}\n%s", l.outside, gates))
	l.Commit("Configure")
	return l.with("TOLLGATE_MAX_CPU=1", "WHO=main")
}

// heldLane has gates that run heldScript. Each is a name, and then any more keys.
func heldLane(t *testing.T, gates ...string) *lane {
	t.Helper()
	config := "gates:\n"
	for _, gate := range gates {
		name, keys, _ := strings.Cut(gate, " ")
		config += fmt.Sprintf("  %s: {run: sh held.sh %[1]s, %s}\n", name, keys)
	}
	return signalled(newLane(t, files{"held.sh": heldScript, "data": "good\n"}), config)
}

func (l *lane) sibling(who string) *lane { return l.at(l.Worktree(who)).with("WHO=" + who) }

func (l *lane) release() *lane {
	l.put("go."+l.getenv("WHO"), "")
	return l
}

// holding starts a run of one gate, and returns once the gate is running.
func (l *lane) holding(gate string) *process {
	l.t.Helper()
	p := l.start("run", "--json", gate)
	l.await(l.getenv("WHO") + "." + gate)
	return p
}

// waiting starts a run, and returns once it is listed as held up by obstacle.
func (l *lane) waiting(obstacle admission.Obstacle, args ...string) *process {
	l.t.Helper()
	p := l.start(append([]string{"run", "--json"}, args...)...)
	l.heldUp(p, obstacle)
	return p
}

func (l *lane) heldUp(p *process, obstacle admission.Obstacle) (found admission.Waiter) {
	l.t.Helper()
	eventually(l.t, "a run waits for "+string(obstacle), func() bool {
		select {
		case <-p.done:
			l.t.Fatalf("it did not wait for %s:\n%s%s", obstacle, &p.stdout, &p.stderr)
		case <-time.After(20 * time.Millisecond):
		}
		all, _ := admission.Processes(l.admissionDir())
		for _, listed := range all {
			if listed.Joining != nil {
				listed.Waiters = append(listed.Waiters, *listed.Joining)
			}
			for _, found = range listed.Waiters {
				if listed.Owner.PID == p.cmd.Process.Pid && found.Obstacle == obstacle {
					return true
				}
			}
		}
		return false
	})
	return found
}

func (l *lane) admissionDir() (dir string) {
	root := l.getenv("TOLLGATE_HOME")
	if nested, _ := filepath.Glob(filepath.Join(root, "*", "admission")); len(nested) > 0 {
		return nested[0]
	}
	return filepath.Join(root, "admission")
}

func (l *lane) startedInOrder(want ...string) {
	l.t.Helper()
	if got := l.lines("started"); !slices.Equal(got, want) {
		l.t.Fatalf("started %q, want %q", got, want)
	}
}

func (l *lane) lastGrant() (row ledger.Row, grant admission.Grant) {
	l.t.Helper()
	rows := l.rows(ledger.KindAdmission)
	row = slices.MaxFunc(rows, func(a, b ledger.Row) int { return int(a.Seq - b.Seq) })
	if err := json.Unmarshal(row.Detail, &grant); err != nil {
		l.t.Fatal(err)
	}
	return row, grant
}

func TestSixWorktreesExecuteFourUnitsOnce(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]func(*testing.T) (*lane, []string){
		"configured": func(t *testing.T) (*lane, []string) { return heldLane(t, "a", "b", "c", "d"), nil },
		"go": func(t *testing.T) (*lane, []string) {
			content := files{}
			for _, name := range []string{"a", "b", "c", "d"} {
				content[name+"/a_test.go"] = goFile(name, "os testing time", `func TestHeld(t *testing.T) {
	f, _ := os.OpenFile(os.Getenv("OUTSIDE")+"/started", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	f.WriteString("started\n")
	for _, err := os.Stat(os.Getenv("OUTSIDE") + "/go.main"); err != nil; _, err = os.Stat(os.Getenv("OUTSIDE") + "/go.main") {
		time.Sleep(50 * time.Millisecond)
	}
}`)
			}
			return signalled(goLane(t, content), ""), []string{"test"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l, args := setUp(t)
			runs := []*process{l.start(append([]string{"run", "--json"}, args...)...)}
			l.await("started")
			for i := range 5 {
				runs = append(runs, l.sibling(fmt.Sprint("lane", i)).with("WHO=main").waiting(admission.SameWork, args...))
			}
			l.release()
			for _, p := range runs {
				if r := p.wait().exits(0).report(); len(r.Units) != 4 {
					t.Fatal(r)
				}
			}
			if started := l.lines("started"); len(started) != 4 {
				t.Fatalf("executions: %q", started)
			}
		})
	}
}

func TestLanesThatDifferRunSideBySide(t *testing.T) {
	t.Parallel()
	l := heldLane(t, "a cpu: 0.1")
	other := l.sibling("other")
	other.Write("data", "bad\n")
	good, bad := l.holding("a"), other.holding("a")
	l.release()
	good.wait().exits(0)
	other.release()
	bad.wait().exits(1)
}

func TestAJoinerChecksItsOwnTree(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ keys, before, during string }{
		"an ignored file differs":  {before: "data"},
		"an input is edited":       {during: "data"},
		"a known input is edited":  {keys: "inputs: [data]", during: "data"},
		"the script itself edited": {during: "held.sh"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := heldLane(t, "a "+c.keys)
			other := l.sibling("other").release()
			if c.before != "" {
				l.Git("rm", "--cached", c.before)
				l.Write(".gitignore", c.before)
				l.Commit("Ignore")
				other.Git("merge", l.Git("rev-parse", "HEAD"))
				other.Write(c.before, "bad\n")
			}
			leader, joiner := l.holding("a"), other.waiting(admission.SameWork)
			if c.during != "" {
				other.Write(c.during, "bad\n")
			}
			l.release()
			leader.wait().exits(0)
			joiner.wait().exits(1).report().executed("a:.")
		})
	}
}

// After an earlier pass, the joiner has read its inputs before it waits.
func TestAJoinerForgetsWhatItReadBeforeTheWait(t *testing.T) {
	t.Parallel()
	l := heldLane(t, "a")
	other := l.sibling("other").release()
	other.run(0)
	l.Write("data", "better\n")
	other.Write("data", "better\n")
	leader, joiner := l.holding("a"), other.waiting(admission.SameWork)
	other.Write("data", "bad\n")
	l.release()
	leader.wait().exits(0)
	joiner.wait().exits(1).report().executed("a:.")
}

func TestAJoinerNoticesANewSourceFile(t *testing.T) {
	t.Parallel()
	l := signalled(goLane(t, files{"a.go": goConst("m", 1), "held.sh": heldScript, "data": "good\n"}), "gates:\n  a: sh held.sh a\n")
	l.holding("a")
	other := l.sibling("other")
	leader, joiner := l.waiting(admission.NoCPU, "vet"), other.waiting(admission.SameWork, "vet")
	other.Write("b.go", goConst("m", 2))
	l.release()
	leader.wait().exits(0)
	joiner.wait().exits(1)
}

func TestAJoinerOutlivesItsLeader(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*lane, *process){
		"cancelled": func(_ *lane, p *process) { p.signal(syscall.SIGINT); p.wait().exits(130) },
		"killed":    func(_ *lane, p *process) { p.signal(syscall.SIGKILL) },
		"failed":    func(l *lane, p *process) { l.put("fail.main", ""); l.release(); p.wait().exits(1) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := heldLane(t, "a")
			leader, joiner := l.holding("a"), l.sibling("other").release().waiting(admission.SameWork)
			pid, _ := strconv.Atoi(l.await("main.a"))
			gate, err := proc.Of(pid)
			if err != nil {
				t.Fatal(err)
			}
			end(l, leader)
			joiner.wait().exits(0).report().executed("a:.") // On the one core, which the leader held.
			eventually(t, "the leader's gate is gone", func() bool { return gate.Liveness() == proc.Dead })
		})
	}
}

func TestIdleUnitsPassTheCoreCountOnceLearned(t *testing.T) {
	t.Parallel()
	l := heldLane(t, "a", "b", "c")
	l.Write("held.sh", `[ "$WHO" != main ] || exec sleep 0.5`+"\n"+heldScript)
	l.Commit("Idle")
	l.run(0)
	other := l.sibling("other")
	p := other.start("run", "--force")
	eventually(t, "three units run on one core", func() bool { return len(l.lines("started")) == 3 })
	other.release()
	p.wait().exits(0)
}

func TestAWholeTreesMemoryIsLearned(t *testing.T) {
	t.Parallel()
	l := heldLane(t, "a cpu: 0.1, memory: 1MiB", "b cpu: 0.1, memory: 1MiB")
	// Each of three children holds 20 MiB while it blocks on a pipe.
	l.Write("held.sh", `if [ "$WHO" = main ]; then
for i in 1 2 3; do dd if=/dev/zero bs=20M count=1 | { head -c 1; echo >> "$OUTSIDE/full.$1"; until [ "$(wc -l < "$OUTSIDE/full.$1")" = 3 ]; do sleep 0.1; done; sleep 1; } > /dev/null & done; wait; exit
fi
`+heldScript)
	l.Commit("Grow")
	if r := l.run(0); r.unit("a:.").PeakMemory < 60<<20 {
		t.Fatalf("peak of %d bytes", r.unit("a:.").PeakMemory)
	}
	other := l.sibling("other").with("TOLLGATE_MAX_MEMORY=110MiB")
	p := other.waiting(admission.NoMemory, "--force")
	other.release()
	p.wait().exits(0)
	// Alone, it runs even over the cap.
	other.with("TOLLGATE_MAX_MEMORY=10MiB").run(0, "--force", "a").executed("a:.")
}

func TestWhatAGateIsGiven(t *testing.T) {
	t.Parallel()
	l := gated(t, `echo "$GOMAXPROCS $MAKEFLAGS $CARGO_BUILD_JOBS ${GIT_DIR-none} $(nice)" > "$OUTSIDE/given"`, nil)
	own, err := exec.Command("nice").Output()
	if err != nil {
		t.Fatal(err)
	}
	nice, _ := strconv.Atoi(strings.TrimSpace(string(own)))
	l.with("TOLLGATE_MAX_CPU=1", "GOMAXPROCS=64", "MAKEFLAGS=-j64", "GIT_DIR="+l.Path(".git")).run(0).executed("check:.")
	if got, want := l.await("given"), fmt.Sprint("1 -j1 1 none ", min(nice+5, 19)); got != want {
		t.Fatalf("given %q, want %q", got, want)
	}
	l.with("GOMAXPROCS=3").run(0).executed()
}

func TestCapsOnlyLower(t *testing.T) {
	t.Parallel()
	l := gated(t, "", nil)
	capacity := func(pairs ...string) admission.Resources {
		return decode[struct{ Capacity admission.Resources }](l.with(pairs...).tollgate("status", "--json").exits(0)).Capacity
	}
	if got, want := capacity("TOLLGATE_MAX_CPU=9999", "TOLLGATE_MAX_MEMORY=99999GiB"), capacity(); got != want {
		t.Errorf("raised to %v from %v", got, want)
	}
	if got := capacity("TOLLGATE_MAX_CPU=0.5", "TOLLGATE_MAX_MEMORY=64MiB"); got != (admission.Resources{CPU: 0.5, Memory: 64 << 20}) {
		t.Errorf("lowered to %v", got)
	}
}

func TestAWaitIsShownAndRecordedButNotTimed(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	l := heldLane(t, "a", "b timeout: "+timeout.String())
	holder, other := l.holding("a"), l.sibling("other").release()
	p := other.start("run", "b")
	since := l.heldUp(p, admission.NoCPU).Since
	eventually(t, "it says why", func() bool {
		return strings.Contains(p.stdout.String()+p.stderr.String(), "b:. is waiting for CPU, behind a:. in "+l.Dir)
	})
	l.tollgate("status").exits(0, "running", "a:.", strconv.Itoa(holder.cmd.Process.Pid), "waiting", other.Dir, "for CPU")
	time.Sleep(time.Until(since.Add(timeout + 100*time.Millisecond)))
	l.release()
	p.wait().exits(0)
	if row, grant := l.lastGrant(); row.Gate != "b" || grant.Waited < timeout || grant.WaitedFor != admission.NoCPU || grant.Limit.CPU != 1 || grant.Gauges == nil {
		t.Fatalf("%+v %s", row, row.Detail)
	}
}

func TestAStoppedWaiterBlocksNobody(t *testing.T) {
	t.Parallel()
	l := heldLane(t, "a", "b")
	l.holding("a")
	stopped := l.sibling("stopped").waiting(admission.NoCPU, "b")
	joiner := l.sibling("other").release().waiting(admission.SameWork, "b")
	stopped.signal(syscall.SIGSTOP)
	l.release()
	joiner.wait().exits(0).report().executed("b:.")
}

func TestAWaitThatRunsOutKeepsItsPlace(t *testing.T) {
	t.Parallel()
	l := heldLane(t, "a", "b")
	l.holding("a")
	other := l.sibling("other")
	other.with("TOLLGATE_MAX_WAIT=300ms").tollgate("run", "b").exits(4, "waiting for CPU", "keep this place")
	refused := time.Now()
	if since := l.heldUp(other.start("run", "b"), admission.NoCPU).Since; !since.Before(refused) {
		t.Fatalf("it waits since %v, and was refused at %v", since, refused)
	}
}

func TestALandingGoesBeforeAPrep(t *testing.T) {
	t.Parallel()
	l := heldLane(t, "a", "b", "c")
	l.holding("a")
	prep, landing := l.sibling("prep").release(), l.sibling("landing").release()
	runs := []*process{prep.waiting(admission.NoCPU, "b"), landing.waiting(admission.NoCPU, "--stage=land", "c")}
	l.release()
	for _, p := range runs {
		p.wait().exits(0)
	}
	l.startedInOrder("main.a", "landing.c", "prep.b")
}

func TestExecIsAdmittedOrRunsLast(t *testing.T) {
	t.Parallel()
	l := heldLane(t, "a")
	l.tollgate("exec", "--", "sh", "-c", "exit 7").exits(7, "admitted at once")
	l.tollgate("exec", "--", "sh", "-c", "kill -TERM $$").exits(143)
	l.tollgate("exec", "--", "no-such-program").exits(2, "not a program on PATH")
	cat := exec.Command(binary, "exec", "--", "cat")
	cat.Dir, cat.Env, cat.Stdin = t.TempDir(), l.env, strings.NewReader("typed")
	if out, err := cat.Output(); string(out) != "typed" || err != nil {
		t.Fatalf("outside a repository: %q, %v", out, err)
	}
	l.holding("a")
	if out := l.tollgate("exec", "--", "nice").exits(0, "lowest priority", "behind a:.").stdout; out != "19\n" {
		t.Fatalf("niceness %q", out)
	}
	if row, grant := l.lastGrant(); row.Gate != "exec" || !grant.Forced {
		t.Fatalf("%+v", row)
	}
}

func TestAGateThatCallsTollgateRunsInItsGrant(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"", "env -u TOLLGATE_GRANT "} {
		t.Run(prefix, func(t *testing.T) {
			t.Parallel()
			l := gated(t, "", files{"tollgate.yaml": "gates:\n  inner: echo ran > \"$OUTSIDE/inner\"\n  outer: sh check.sh\n"})
			l.Write("check.sh", fmt.Sprintf("export TOLLGATE_HOME=%q TOLLGATE_MAX_CPU=1\n%stollgate run inner && %[2]stollgate exec -- true 2> \"$OUTSIDE/exec\"\n",
				l.getenv("TOLLGATE_HOME"), prefix))
			l.Commit("Nest")
			l.with("TOLLGATE_MAX_CPU=1").run(0, "outer")
			if said := l.await("exec"); len(l.lines("inner")) != 1 || !strings.Contains(said, "admitted") {
				t.Fatal(said)
			}
		})
	}
}

func TestDeletingTheCacheLosesNoShare(t *testing.T) {
	t.Parallel()
	l := heldLane(t, "a", "b")
	holder, waiter := l.holding("a"), l.sibling("other").release().waiting(admission.NoCPU, "b")
	if err := os.Rename(filepath.Dir(l.admissionDir()), filepath.Join(t.TempDir(), "gone")); err != nil {
		t.Fatal(err)
	}
	l.heldUp(waiter, admission.NoCPU)
	l.startedInOrder("main.a")
	l.release()
	holder.wait().exits(0)
	waiter.wait().exits(0)
}
