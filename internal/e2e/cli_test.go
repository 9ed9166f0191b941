//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tollgate-ci/tollgate/internal/gittest"
	"github.com/tollgate-ci/tollgate/internal/proc"
	"github.com/tollgate-ci/tollgate/ledger"
)

func TestBadInputExitsTwoWithARemedy(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ config, args, want string }{
		"unknown key":     {"gates:\n  a:\n    rn: x\n", "run", "tollgate.yaml:3"},
		"ill-typed key":   {"gates:\n  a:\n    run: x\n    timeout: [1]\n", "run", "tollgate.yaml:4"},
		"cycle":           {"gates:\n  a: {run: x, needs: b}\n  b: {run: x, needs: a}\n", "run", "cycle"},
		"unknown need":    {"gates:\n  a: {run: x, needs: bild}\n  build: x\n", "run", "the nearest is build"},
		"no run":          {"gates:\n  a: {timeout: 1s}\n", "run", "add `run: COMMAND`"},
		"missing tool":    {"gates:\n  a: no-such-tool --check\n", "run", "no-such-tool, which is not on PATH"},
		"no gates":        {"", "run", "no gates found"},
		"no units":        {"gates:\n  a: {run: x, each: none/*}\n", "run", "no gates found"},
		"unknown gate":    {"gates:\n  lint: x\n", "run lnt", "the nearest is lint"},
		"unknown unit":    {"gates:\n  lint: x\n", "explain lnt:.", "the nearest is lint:."},
		"unknown base":    {"gates:\n  a: x\n", "run --base nope", "nope"},
		"unknown stage":   {"gates:\n  a: x\n", "run --stage nope", "--stage"},
		"unknown flag":    {"", "run --nope", "tollgate run --help"},
		"unknown command": {"", "ledger nope", "tollgate ledger --help"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newLane(t, files{"tollgate.yaml": c.config}).tollgate(strings.Fields(c.args)...).exits(2, c.want)
		})
	}
	l := newLane(t, files{"go.mod": "module m\n"})
	l.tollgate("-C", t.TempDir(), "run").exits(2, "git")
	l.at(gittest.Init(t)).tollgate("run").exits(2, "commit")
	l.put("bin/git", "#!/bin/sh\nPATH='"+l.getenv("PATH")+"' exec git \"$@\"\n")
	doc := decode[map[string]string](l.with("PATH="+filepath.Join(l.outside, "bin")).tollgate("run", "--json").exits(2, "go is not on PATH"))
	if doc["outcome"] != "error" {
		t.Fatalf("document: %v", doc)
	}
}

func TestPassesAreQuietAndFailuresWhole(t *testing.T) {
	t.Parallel()
	const talk = "for i in $(seq 200); do echo %-$i; done; exit 1"
	l := newLane(t, files{"tollgate.yaml": "gates:\n  good: echo hushed\n  a: " + strings.ReplaceAll(talk, "%", "a") + "\n  b: " + strings.ReplaceAll(talk, "%", "b") + "\n"})
	out := l.tollgate("run").exits(1, "fail: 3 run, 0 reused, 2 failed").stdout
	body, recap, _ := strings.Cut(out, "Failed:")
	for _, gate := range []string{"a", "b"} {
		var whole strings.Builder
		for i := range 200 {
			whole.WriteString(gate + "-" + strconv.Itoa(i+1) + "\n")
		}
		if !strings.Contains(body, whole.String()) || !strings.Contains(recap, gate+":. (exit code 1") || !strings.Contains(recap, gate+"-200") {
			t.Fatalf("%s is not shown whole and then repeated:\n%s", gate, out)
		}
	}
	if strings.Contains(out, "hushed") || strings.Contains(out, "\x1b") {
		t.Fatalf("a pass spoke, or a pipe got escapes:\n%s", out)
	}
	l.tollgate("run", "good", "-v").exits(0, "reused good:.", "hushed")
}

func TestOutputCannotCommandTheTerminal(t *testing.T) {
	t.Parallel()
	out := gated(t, `printf '\033]0;title\007\033[2J\033[31mred'; echo said > /dev/stderr; exit 1`, nil).tollgate("run").exits(1, "\x1b[31mredsaid").stdout
	if strings.Contains(out, "\x1b]") || strings.Contains(out, "\x1b[2J") {
		t.Fatalf("%q", out)
	}
}

func TestFailFastAndNeeds(t *testing.T) {
	t.Parallel()
	l := newLane(t, files{"tollgate.yaml": "gates:\n  bad: exit 1\n  after: {run: 'true', needs: bad}\n  good: 'true'\n"})
	if u := l.run(1).failed("bad:.").executed("bad:.", "good:.").unit("after:."); u.Outcome != ledger.Skipped || !strings.Contains(u.Reason, "bad") {
		t.Fatalf("%+v", u)
	}
	l.run(1, "after").executed("bad:.")
	l.Write("tollgate.yaml", "gates:\n  check: {each: 'p/*', run: 'test -f bad && exit 1; sleep 600'}\n")
	l.Write("p/a/bad", "")
	l.Write("p/b/file", "")
	l.run(1, "--fail-fast").failed("check:p/a")
}

// sleeper starts a process that leaves the gate's session, and then passes if it is asked to stop.
const sleeper = `trap 'exit 0' INT TERM
test -e "$OUTSIDE/quick" && exit 0
setsid sh -c 'echo $$ > "$OUTSIDE/pid"; exec sleep 600' &
wait`

func (l *lane) awaitOwner(name string) proc.Owner {
	l.t.Helper()
	pid, _ := strconv.Atoi(l.await(name))
	owner, err := proc.Of(pid)
	if err != nil {
		l.t.Fatal(err)
	}
	return owner
}

func TestInterruptEndsTheTreeAndStoresNoPass(t *testing.T) {
	t.Parallel()
	l := gated(t, sleeper, nil)
	p := l.start("run", "--json")
	child := l.awaitOwner("pid")
	p.signal(syscall.SIGINT)
	if rep := p.wait().exits(130).report(); rep.Outcome != ledger.Cancelled || rep.unit("check:.").Outcome != ledger.Cancelled {
		t.Fatalf("%s:\n%s", rep.Outcome, rep)
	}
	if child.Liveness() != proc.Dead {
		t.Fatal("the gate's process outlived the run")
	}
	l.tollgate("plan", "--json").exits(0).report().executed("check:.")
}

func TestKilledRunClosesAsCrashed(t *testing.T) {
	t.Parallel()
	l := gated(t, sleeper, nil).with("TMPDIR=" + t.TempDir())
	p := l.start("run")
	child := l.awaitOwner("pid")
	if starts, ends := l.rows(ledger.KindStart), l.rows(ledger.KindFinish); len(starts) != 1 || len(ends) != 0 {
		t.Fatalf("while it runs, the ledger has %v and %v", starts, ends)
	}
	l.tollgate("gc").exits(0, "0 killed runs")
	p.signal(syscall.SIGKILL)
	p.wait()
	eventually(t, "the orphan is gone", func() bool { return child.Liveness() == proc.Dead })
	if ends := l.rows(ledger.KindFinish); len(ends) != 1 || ends[0].Outcome != ledger.Crashed {
		t.Fatalf("%+v", ends)
	}
	l.tollgate("gc").exits(0, "1 killed run")
}

func TestLedgerRecordsTheRunsOwnCheckout(t *testing.T) {
	t.Parallel()
	main := gated(t, "cat data; test $(cat data) = good", files{"data": "good"})
	main.run(0)
	l := main.at(main.Worktree("feature"))
	l.Write("data", "bad")
	// As in a hook of another worktree.
	main.with("GIT_DIR="+main.Path(".git")).tollgate("-C", l.Dir, "run").exits(1)
	l.Write("data", "good")
	l.run(0, "--wu", "WU-7", "--stage", "land")

	ends, reuses := l.rows(ledger.KindFinish), l.rows(ledger.KindReuse)
	if len(ends) != 2 || len(reuses) != 1 {
		t.Fatalf("%+v %+v", ends, reuses)
	}
	if f := ends[1]; f.Outcome != ledger.Fail || f.WorkUnit != "feature" || f.Stage != ledger.StagePrep || !strings.HasPrefix(f.Lane, "worktrees/") ||
		f.Head != l.Git("rev-parse", "HEAD") || f.Diff == ends[0].Diff || f.Input == ends[0].Input || f.Signature == "" || f.Wall == 0 || f.CPU == 0 || f.PeakMemory == 0 {
		t.Fatalf("%+v", f)
	}
	if r := reuses[0]; r.WorkUnit != "WU-7" || r.Stage != ledger.StageLand || r.Attempt != ends[0].Attempt || r.Input != ends[0].Input {
		t.Fatalf("%+v does not rest on %+v", r, ends[0])
	}
	if got := strings.Count(l.tollgate("ledger", "export").exits(0).stdout, "\n"); got != len(l.rows()) {
		t.Fatalf("exported %d rows of %d", got, len(l.rows()))
	}
	l.tollgate("ledger", "show").exits(0, "WU-7", "check:.")
}

func TestCheckpointShowsALostLedger(t *testing.T) {
	t.Parallel()
	l := gated(t, "true", nil)
	l.run(0)
	kept := l.put("checkpoint", l.tollgate("ledger", "checkpoint").exits(0, strings.TrimSpace(l.tollgate("key").stdout)).stdout)
	l.tollgate("ledger", "verify", "--checkpoint", kept).exits(0, "intact")
	l.Remove(".git/tollgate")
	l.tollgate("ledger", "verify", "--checkpoint", kept).exits(1, "row 1")
}

func TestUnobservedChangeIsRefused(t *testing.T) {
	t.Parallel()
	l := gated(t, "test $(cat read) = good", files{"read": "good", "gone.sh": ""})
	l.Remove("gone.sh")
	l.Write("README.md", "words")
	l.Write("read", "good\n")
	l.run(0)
	l.Write("scripts/deploy.sh", "exit 1")
	l.tollgate("run").exits(3, "scripts/deploy.sh", "Add a gate", "inert")
	if rows := l.rows(ledger.KindRefusal); len(rows) != 1 {
		t.Fatalf("%+v", rows)
	}
	l.Write("read", "bad")
	l.run(1) // A failure comes first.
	l.Write("read", "good")
	l.Write("tollgate.yaml", "inert: [scripts, read]\ngates:\n  check: sh check.sh\n")
	l.run(0)
	l.Write("read", "bad")
	l.run(1) // Inert exempts from the refusal only.
}

func TestPlanAndExplain(t *testing.T) {
	t.Parallel()
	l := newLane(t, files{"tollgate.yaml": "gates:\n  check: {each: 'p/*', run: 'cat *.txt; echo ran >> \"$OUTSIDE/count\"'}\n", "p/a/x.txt": "", "p/b/y.txt": ""})
	l.tollgate("plan").exits(0, "2 to run", "no earlier attempt")
	l.run(0)
	l.Write("p/a/x.txt", "edited")
	l.tollgate("plan", "--json").exits(0).report().executed("check:p/a")
	l.tollgate("-C", "p", "-C", "b", "explain", "check:p/a").exits(0, "p/a/x.txt -> check:p/a", "p/a/x.txt changed")
	l.tollgate("explain", "./p/b").exits(0, "would reuse")
	l.with("NEW=secret").tollgate("explain", "check", "p/b").exits(0, "variable NEW is newly set")
	if ran := l.lines("count"); len(ran) != 2 {
		t.Fatalf("planning executed gates: %v", ran)
	}
	l.tollgate("__complete", "explain", "").exits(0, "check:p/b")
	l.tollgate("completion", "bash").exits(0, "tollgate")
}

func TestInitProposesInertPathsAndOverwritesNothing(t *testing.T) {
	t.Parallel()
	l := newLane(t, files{"go.mod": "module m\n\ngo 1.24\n", "m.go": "package m\n", "ops/[a].sh": "", "Dockerfile": "", "testdata/case.txt": ""})
	l.tollgate("init").exits(0, "3 gates detected, 2 inert patterns")
	l.Write("ops/[a].sh", "edited")
	l.Write("Dockerfile", "edited")
	l.run(0)
	l.tollgate("init").exits(2, "already exists")

	bare := newLane(t, files{"file": ""})
	bare.tollgate("init").exits(0)
	bare.tollgate("run").exits(2, "no gates found")
}

func TestDoctorAndKey(t *testing.T) {
	t.Parallel()
	l := gated(t, "true", nil)
	key := l.tollgate("key").exits(0).stdout
	if strings.Count(key, "\n") != 1 || key != l.tollgate("key").stdout {
		t.Fatalf("%q", key)
	}
	l.tollgate("doctor").exits(0, "ok   observer", strings.TrimSpace(key))
	l.Write("tollgate.yaml", "gate: {}\n")
	l.tollgate("doctor").exits(1, "tollgate.yaml:1")
}

func TestEveryKindOfCheckoutWorksAndIsLeftAlone(t *testing.T) {
	t.Parallel()
	content := files{"tollgate.yaml": "gates:\n  check: {each: 'd/*', run: 'grep -q good {} && grep -q good \"{}\"'}\n", "far/file": ""}
	odd := []string{"d/plain", "d/with space", "d/-dash", "d/new\nline", "d/$(touch pwned)", "d/'\"", "d/\xff"}
	for _, name := range odd {
		content[name] = "good\n"
	}
	origin := newLane(t, content)
	origin.Git("config", "uploadpack.allowFilter", "true")
	origin.Commit("second")
	kinds := map[string]func(*lane) *gittest.Repo{
		"shallow":  func(l *lane) *gittest.Repo { return l.Clone("--depth=1") },
		"partial":  func(l *lane) *gittest.Repo { return l.Clone("--filter=blob:none") },
		"autocrlf": func(l *lane) *gittest.Repo { return l.Clone("-c", "core.autocrlf=true") },
		"sparse": func(l *lane) *gittest.Repo {
			r := l.Clone("--sparse")
			r.Git("sparse-checkout", "set", "d")
			return r
		},
		"detached": func(l *lane) *gittest.Repo {
			r := l.Clone()
			r.Git("checkout", "-q", "--detach")
			return r
		},
		"sha256": func(*lane) *gittest.Repo {
			r := gittest.Init(t, "--object-format=sha256")
			for name, text := range content {
				r.Write(name, text)
			}
			r.Commit("first")
			return r
		},
		"submodule": func(l *lane) *gittest.Repo {
			r := l.Clone()
			r.Git("-c", "protocol.file.allow=always", "submodule", "add", "-q", l.Dir, "sub")
			r.Git("update-ref", "refs/remotes/origin/main", r.Commit("submodule"))
			return r
		},
	}
	for kind, checkout := range kinds {
		l := origin.at(checkout(origin))
		index, _ := os.ReadFile(l.Path(".git/index"))
		if rep := l.run(0); len(rep.Units) != len(odd) {
			t.Fatalf("%s:\n%s", kind, rep)
		}
		l.run(0).executed()
		if after, _ := os.ReadFile(l.Path(".git/index")); string(after) != string(index) || l.Git("status", "--porcelain", "--ignored") != "" {
			t.Fatalf("%s: the run wrote to the index or the tree", kind)
		}
		l.Write("d/with space", "bad")
		l.run(1).executed("check:d/with space")
	}
}

func TestAbortedObservationLeavesNothingForTheRetry(t *testing.T) {
	t.Parallel()
	l := gated(t, "set -e; mkdir made; echo > made/file; test -e moved || mv precious moved; strace -o /dev/null true; mv moved precious; rm -r made", files{"precious": "kept"})
	l.run(0)
	if data, _ := os.ReadFile(l.Path("precious")); string(data) != "kept" || l.rows(ledger.KindFinish)[0].Outcome != ledger.Aborted {
		t.Fatalf("precious holds %q, after %+v", data, l.rows(ledger.KindFinish))
	}
}
