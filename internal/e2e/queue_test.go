//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/tollgate-ci/tollgate/internal/gittest"
	"github.com/tollgate-ci/tollgate/internal/land"
	"github.com/tollgate-ci/tollgate/internal/redistest"
	"github.com/tollgate-ci/tollgate/queue"
)

const (
	// queueHold stops the first process to reach the step NAME for which $OUTSIDE/hold.NAME exists.
	queueHold = `mv "$OUTSIDE/hold.$1" "$OUTSIDE/held" 2>/dev/null || exit 0
while [ -e "$OUTSIDE/held" ]; do sleep 0.05; done
`
	queueGates = "gates:\n  check: sh check.sh\n"
	queueCheck = "! grep bad *.txt\n"
)

// queueWorld is a remote, and a clone of it whose party is "boss".
type queueWorld struct {
	*lane
	remote *gittest.Repo
	redis  *redistest.Server
}

func queueNew(t *testing.T, redis *redistest.Server, content files) *queueWorld {
	t.Helper()
	all := files{"tollgate.yaml": queueGates, "check.sh": queueCheck, "base.txt": "base\n"}
	for path, text := range content {
		all[path] = text
	}
	l := newLane(t, all)
	w := &queueWorld{remote: l.Clone("--bare"), redis: redis}
	if w.lane = l.at(w.remote.Clone()).with("TOLLGATE_PARTY=boss"); redis != nil {
		w.lane = w.with("TOLLGATE_QUEUE=" + redis.URL)
	}
	return w
}

func queueStores(t *testing.T, test func(*testing.T, *redistest.Server)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { t.Parallel(); test(t, nil) })
	t.Run("redis", func(t *testing.T) { t.Parallel(); test(t, redistest.Start(t)) })
}

// change commits name.txt and more as the party, branch and subject name: in a
// worktree or, with Redis, in a clone of its own.
func (w *queueWorld) change(name string, more files) *lane {
	var l *lane
	if w.redis == nil {
		l = w.at(w.Worktree(name))
	} else {
		l = w.at(w.remote.Clone())
		l.Git("checkout", "-qb", name)
	}
	l.Write(name+".txt", "fine\n")
	for path, text := range more {
		l.Write(path, text)
	}
	l.Commit(name)
	return l.with("TOLLGATE_PARTY=" + name)
}

// holds requires that the target has so many commits with a subject.
func (w *queueWorld) holds(subject string, times int) {
	w.t.Helper()
	if log := w.remote.Git("log", "--format=<%s>", "main"); strings.Count(log, "<"+subject+">") != times {
		w.t.Fatalf("the target should have %s %d times:\n%s", subject, times, log)
	}
}

func (w *queueWorld) state() queueState { return decode[queueState](queueDo(w.lane, 0, "status")) }

type queueState struct {
	Owner    string
	Frozen   bool
	Span     int
	Entries  []queue.Entry
	Settings map[string]string
}

type queueReply struct {
	Outcome string
	Seq     int
}

// queueDo runs a queue command with --json, and requires an exit code and one document.
func queueDo(l *lane, code int, words string, texts ...string) result {
	l.t.Helper()
	r := l.tollgate(append(append([]string{"queue"}, strings.Fields(words)...), "--json")...).exits(code, texts...)
	decode[struct{}](r)
	return r
}

func queuePropose(l *lane, words string) string {
	l.t.Helper()
	return strconv.Itoa(decode[queueReply](queueDo(l, 0, words, `"pending"`)).Seq)
}

func TestQueueWeakening(t *testing.T) {
	t.Parallel()
	const each = "  unit: {run: 'true', each: ['*.txt']%}\n"
	base := queueGates + strings.Replace(each, "%", "", 1)
	for name, c := range map[string]struct{ config, says string }{
		"deletes":  {"gates:\n" + strings.Replace(each, "%", "", 1), "removes gate check"},
		"disables": {strings.Replace(base, "sh check.sh", "{run: sh check.sh, enabled: false}", 1), "removes gate check"},
		"changes":  {strings.Replace(base, "sh check.sh", "cat *.txt", 1), "changes gate check"},
		"defers":   {strings.Replace(base, "sh check.sh", "{run: sh check.sh, when: landing}", 1), "changes gate check"},
		"excludes": {queueGates + strings.Replace(each, "%", ", exclude: [a.txt]", 1), "changes gate unit"},
		"widens":   {base + "inert: ['*.txt']\n", "widens inert"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := c.config + "  reads: cat *.txt\n"
			if name == "widens" {
				config = c.config
			}
			for _, owned := range []bool{false, true} {
				w := queueNew(t, nil, files{"tollgate.yaml": base})
				a := w.change("a", files{"tollgate.yaml": config, "a.txt": "bad\n"})
				if !owned {
					a.tollgate("land").exits(1, "check")
				}
				a.Write("a.txt", "fine\n")
				head := a.Commit("mend")
				if owned {
					queueDo(w.lane, 0, "init")
					a.tollgate("land").exits(3, c.says, "authorize waiver a "+head)
					w.holds("a", 0)
					queueDo(w.lane, 0, "authorize waiver a "+head)
				}
				a.tollgate("land").exits(0)
				if rows := a.rows(land.KindWeakening); len(rows) != 1 || !strings.Contains(rows[0].Reason, c.says) || strings.Contains(rows[0].Reason, "waiver") != owned {
					t.Fatalf("recorded %+v", rows)
				}
			}
		})
	}
}

func TestQueueOwner(t *testing.T) {
	queueStores(t, func(t *testing.T, redis *redistest.Server) {
		w := queueNew(t, redis, nil)
		queueDo(w.lane, 0, "init --span 4")
		a := w.change("a", files{"tollgate.yaml": "gates:\n  check: cat *.txt\nqueue: {id: mine}\n", "a.txt": "bad\n"})
		waive := "authorize waiver a " + a.Git("rev-parse", "HEAD")
		a.tollgate("land").exits(3, "needs the owner")
		queueDo(a, 3, "ready", "needs the owner")
		queueDo(a, 3, "init")
		queueDo(a, 3, waive)
		queueDo(a, 3, "recover --restart", "boss")
		keyless := w.with("TOLLGATE_HOME=" + t.TempDir())
		queueDo(keyless, 2, waive, "key")
		queueDo(keyless, 3, "recover --restart")
		queueDo(w.lane, 0, waive)
		a.Write("a.txt", "bad again\n")
		head := a.Commit("later")
		a.tollgate("land").exits(3, "needs the owner")
		w.holds("a", 0)
		queueDo(w.lane, 0, "authorize waiver a "+head)
		if s := w.state(); s.Owner != "boss" || s.Span != 4 {
			t.Fatalf("%+v", s)
		}
		log := w.tollgate("queue", "log").exits(0).stdout
		replay := w.Command("-c", "alias.replay=!"+binary+" queue replay -", "replay")
		replay.Stdin = strings.NewReader(log)
		if out, err := replay.Output(); err != nil || strings.Count(string(out), `"verdict":"applied"`) != strings.Count(log, "\n") {
			t.Fatalf("%v:\n%s", err, out)
		}
		a.tollgate("land").exits(0)
		w.holds("later", 1)
	})
}

func TestQueueAddedGateJudges(t *testing.T) {
	t.Parallel()
	w := queueNew(t, nil, nil)
	queueDo(w.lane, 0, "init")
	a := w.change("a", files{"tollgate.yaml": queueGates + "  added: {run: grep good a.txt, when: landing}\n"})
	a.tollgate("land").exits(1, "added")
	a.Write("a.txt", "good\n")
	a.Commit("mend")
	a.tollgate("land").exits(0)
}

func TestQueueSkipGate(t *testing.T) {
	t.Parallel()
	const config = queueGates + "  soft: {run: '! grep -h broken *.txt', skippable: true}\n"
	skip := []string{"land", "--skip-gate", "soft", "--reason", "known", "--fix-wu", "mend"}
	w := queueNew(t, nil, files{"tollgate.yaml": config, "base.txt": "broken one\n"})
	a := w.change("a", nil)
	a.tollgate("land").exits(3)
	a.tollgate(skip[:3]...).exits(2, "go together")
	a.tollgate(skip[:5]...).exits(2, "go together")
	a.tollgate("land", "--skip-gate", "soft", "--fix-wu", "mend").exits(2, "go together")
	a.tollgate("land", "--skip-gate", "check", "--reason", "known", "--fix-wu", "mend").exits(3, "not marked skippable")
	if r := w.change("b", files{"b.txt": "broken otherwise\n"}).tollgate(skip...); r.code == 0 {
		t.Fatal("another signature landed")
	}
	w.holds("b", 0)
	a.tollgate(skip...).exits(0)
	if rows := a.rows(land.KindSkip); len(rows) != 1 || rows[0].Gate != "soft" || !strings.Contains(rows[0].Reason, "mend") {
		t.Fatalf("recorded %+v", rows)
	}
	queueNew(t, nil, files{"tollgate.yaml": config}).change("c", files{"c.txt": "broken\n"}).tollgate(skip...).exits(1, "soft")
	queueNew(t, nil, files{"tollgate.yaml": strings.Replace(config, "true", "false", 1), "base.txt": "broken\n"}).
		change("d", files{"tollgate.yaml": config}).tollgate(skip...).exits(3, "not marked skippable")
}

func TestQueueDecisions(t *testing.T) {
	queueStores(t, func(t *testing.T, redis *redistest.Server) {
		w := queueNew(t, redis, nil)
		x, y, a, b := w.with("TOLLGATE_PARTY=x"), w.with("TOLLGATE_PARTY=y"), w.change("a", nil), w.change("b", nil)
		queueDo(x, 3, "freeze")
		queueDo(w.lane, 0, "init")
		queueDo(w.lane, 0, "authorize proposal "+queuePropose(x, "freeze"))
		a.tollgate("land", "--timeout=500ms").exits(4)
		queueDo(x, 0, "lease ui")
		queueDo(y, 3, "lease ui")
		queueDo(y, 0, "lease db")
		queueDo(y, 0, "dissent "+queuePropose(x, "unfreeze"))
		if s := w.state(); !s.Frozen || len(s.Entries) != 0 {
			t.Fatalf("%+v", s)
		}
		id := queuePropose(x, "propose unfreeze")
		queueDo(a, 3, "assent "+id)
		queueDo(y, 0, "assent "+id)
		a.tollgate("land", "--detach", "--initiative=ui", "--initiative=db").exits(0, "queued")
		b.tollgate("land", "--detach", "--initiative=ui").exits(0, "queued")
		queueDo(y, 3, "reject b --reason no")
		queueDo(x, 0, "reject b --reason no")
		b.tollgate("land", "--detach").exits(0, "queued")
		queueDo(x, 3, "withdraw b")
		queueDo(b, 0, "withdraw", "withdrawn")
		queueDo(y, 0, "assent "+queuePropose(x, "propose front a"))
		queueDo(x, 0, "accept a")
		queueDo(w.lane, 0, "serve --timeout=500ms", "served")
		w.holds("a", 0)
		queueDo(y, 0, "accept a")
		w.start("queue", "serve")
		eventually(t, "a has landed", func() bool { return len(w.state().Entries) == 0 })
		w.holds("a", 1)
		w.holds("b", 0)
		queueDo(a, 1, "withdraw", "landed")
		queueDo(a, 0, "wait", "landed")
		queueDo(x, 0, "unlease ui")
		queueDo(w.lane, 0, "authorize override db")
		queueDo(y, 3, "unlease db")
		for _, words := range []string{"lease", "accept nothing", "reject a", "assent x", "propose span 11", "propose span x", "propose front nothing",
			"propose setting queue.patiense 1s", "propose setting queue.max_batch 0", "authorize waiver a nothing", "status --timeout=0", "ready --priority=10"} {
			queueDo(w.lane, 2, words)
		}
	})
}

func TestQueueFleetSettings(t *testing.T) {
	t.Parallel()
	w := queueNew(t, nil, nil)
	queueDo(w.lane, 0, "init")
	queueDo(w.lane, 0, "propose setting queue.max_batch 1", "applied")
	w.change("a", nil).tollgate("land", "--detach").exits(0)
	w.change("b", nil).tollgate("land").exits(0)
	if log := w.tollgate("queue", "log").stdout; strings.Count(log, `"type":"landed"`) != 2 {
		t.Fatalf("they did not land one by one:\n%s", log)
	}

	// The fleet's memory holds one such gate, so a second cannot start beside the first.
	queueDo(w.lane, 0, "propose setting admission.max_memory 100MiB")
	queueDo(w.lane, 0, "propose setting admission.max_wait 200ms")
	held := files{"tollgate.yaml": "gates:\n  unmeasured: {run: sh check.sh held, cpu: 0.1, memory: 80MiB}\n", "check.sh": queueHold}
	w.put("hold.held", "x\n")
	first := w.change("c", held).start("run")
	w.await("held")
	held["check.sh"] = "cat *.txt\n"
	w.change("d", held).tollgate("run").exits(4, "memory")
	w.release()
	first.wait()
}

func (w *queueWorld) release() {
	if err := os.Remove(filepath.Join(w.outside, "held")); err != nil {
		w.t.Fatal(err)
	}
}

func TestQueuePlumbing(t *testing.T) {
	queueStores(t, func(t *testing.T, redis *redistest.Server) {
		w := queueNew(t, redis, nil)
		a := w.change("a", files{"base.txt": "a\n", "tollgate.yaml": "gates:\n  check: cat *.txt\n"})
		b := w.change("b", files{"base.txt": "b\n"})
		queueDo(a, 0, "ready", "queued")
		queueDo(a, 3, "heartbeat")
		queueDo(a, 0, "wait", "granted")
		queueDo(a, 0, "heartbeat")
		queueDo(b, 3, "return")
		queueDo(a, 0, "return")
		queueDo(a, 0, "wait", "granted")
		queueDo(a, 3, "landed", "does not hold")
		queueDo(a, 3, "landed HEAD", "push it first")
		a.Git("push", "-q", "origin", "HEAD:main")
		queueDo(a, 0, "landed")
		if rows := a.rows(land.KindWeakening); len(rows) != 1 {
			t.Fatalf("recorded %+v", rows)
		}

		// A change that conflicts has not landed merely because it conflicts.
		queueDo(b, 0, "ready")
		queueDo(b, 0, "wait", "granted")
		queueDo(b, 3, "landed", "does not hold")
		queueDo(b, 3, "landed origin/main", "does not hold")
		b.Git("rebase", "-q", "-Xtheirs", "origin/main")
		b.Write("base.txt", "both\n")
		b.Commit("resolve")
		b.Git("push", "-q", "origin", "HEAD:main")
		queueDo(b, 0, "landed HEAD")
	})
}

func TestQueueReadyRefusesAHeadThatMovedUnderItsGates(t *testing.T) {
	t.Parallel()
	main := gated(t, `echo yes > "$OUTSIDE/began"; until test -e "$OUTSIDE/go"; do sleep 0.01; done; grep -q good data`, files{"data": "good"})
	for _, commit := range []bool{false, true} {
		l := main.at(main.Worktree(fmt.Sprint("lane-", commit)))
		l.Write("data", "bad")
		l.Commit("Break it")
		l.outside = t.TempDir()
		p := l.with("OUTSIDE="+l.outside).start("queue", "ready")
		l.await("began")
		if l.Write("data", "good again"); commit {
			l.Commit("Mend it")
		}
		l.put("go", "")
		p.wait().exits(3)
		l.tollgate("queue", "status").exits(0, "nothing is queued")
	}
}
