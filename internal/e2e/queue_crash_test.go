//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tollgate-ci/tollgate/internal/redistest"
)

// queueHeld starts a landing that must be rebased, and returns once it is held at a step.
func queueHeld(t *testing.T, redis *redistest.Server, step, config string) (*queueWorld, *lane, *process) {
	t.Helper()
	w := queueNew(t, redis, files{"hold.sh": queueHold, "check.sh": "sh hold.sh readiness\n" + queueCheck,
		"tollgate.yaml": queueGates + "  late: {run: 'cat *.txt; sh hold.sh window', when: landing}\n" + config})
	hold := w.put("hold.sh", queueHold)
	for hook, script := range (files{
		"pre-receive":  "if grep -q refs/heads/main; then sh '" + hold + "' push; fi",
		"post-receive": "if grep -q refs/heads/main; then sh '" + hold + "' pushed; else sh '" + hold + "' published; fi",
	}) {
		w.put("hooks/"+hook, "#!/bin/sh\n"+script+"\n")
	}
	a := w.change("a", nil)
	w.Write("moved.txt", "moved\n")
	w.Commit("moved")
	w.Git("push", "-q", "origin", "HEAD:main")
	w.remote.Git("config", "core.hooksPath", w.outside+"/hooks")
	if step == "queued" {
		queueDo(w.lane, 0, "lease all")
		queueDo(w.lane, 0, "freeze")
		p := a.start("land")
		eventually(t, "it is queued", func() bool { return len(w.state().Entries) == 1 })
		return w, a, p
	}
	w.put("hold."+step, "x\n")
	p := a.start("land")
	w.await("held")
	return w, a, p
}

func (w *queueWorld) settled(subjects ...string) {
	w.t.Helper()
	for _, subject := range subjects {
		w.holds(subject, 1)
	}
	if s, refs := w.state(), w.remote.Git("for-each-ref", "refs/tollgate"); len(s.Entries) > 0 || refs != "" {
		w.t.Fatalf("left behind: %+v %s", s.Entries, refs)
	}
}

// queueQuiet waits until what a killed landing left running in a lane has ended.
func queueQuiet(l *lane) {
	eventually(l.t, "the orphans have ended", func() bool {
		links, _ := filepath.Glob("/proc/[0-9]*/cwd")
		return !slices.ContainsFunc(links, func(link string) bool { dir, _ := os.Readlink(link); return dir == l.Dir })
	})
}

func TestQueueKilled(t *testing.T) {
	queueStores(t, func(t *testing.T, redis *redistest.Server) {
		for _, step := range []string{"readiness", "published", "queued", "window", "push", "pushed"} {
			for _, next := range []string{"repeat", "other"} {
				if step == "published" && redis == nil {
					continue // Worktrees publish nothing.
				}
				t.Run(step+"/"+next, func(t *testing.T) {
					t.Parallel()
					w, a, p := queueHeld(t, redis, step, "")
					p.signal(syscall.SIGKILL)
					p.wait()
					if step == "queued" {
						queueDo(w.lane, 0, "unfreeze")
					}
					if next == "other" {
						w.change("b", nil).tollgate("land").exits(0)
						w.holds("b", 1)
					}
					a.tollgate("land").exits(0, "landed")
					_ = os.Remove(w.outside + "/held") // An orphaned push goes on, too late.
					queueQuiet(a)
					w.settled("a", "moved")
				})
			}
		}
	})
}

func TestQueueWithdrawAfterKill(t *testing.T) {
	queueStores(t, func(t *testing.T, redis *redistest.Server) {
		for step, times := range map[string]int{"window": 0, "pushed": 1} {
			w, a, p := queueHeld(t, redis, step, "queue: {patience: 2s}\n")
			p.signal(syscall.SIGKILL)
			p.wait()
			queueDo(a, times, "withdraw")
			w.release()
			queueQuiet(a)
			w.change("b", nil).tollgate("land").exits(0)
			w.holds("a", times)
			w.settled("b")
		}
	})
}

func TestQueueStoppedGrantee(t *testing.T) {
	queueStores(t, func(t *testing.T, redis *redistest.Server) {
		w, _, p := queueHeld(t, redis, "push", "queue: {patience: 1s}\n")
		p.signal(syscall.SIGSTOP)
		w.change("b", nil).tollgate("land").exits(0)
		w.release()
		p.signal(syscall.SIGCONT)
		p.wait().exits(0, "landed")
		w.settled("a", "b")
	})
}

func TestQueueRedisRestart(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Durable()...)
	w, _, p := queueHeld(t, redis, "window", "")
	redis.Kill()
	w.release()
	if err := redis.Restart(); err != nil {
		t.Fatal(err)
	}
	p.wait().exits(0, "landed")
	w.settled("a")
	w.tollgate("doctor").exits(0, "persists every append")
}

func TestQueueRedisLoss(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--requirepass", "hunter2", "--maxmemory-policy", "allkeys-lru")
	redis.URL = "redis://:hunter2@" + redis.Addr
	w := queueNew(t, redis, nil)
	a := w.change("a", nil)
	discreet := func(r result) {
		t.Helper()
		if strings.Contains(r.stdout+r.stderr, "hunter") {
			t.Fatalf("%v shows the password:\n%s%s", r.args, r.stdout, r.stderr)
		}
	}
	discreet(w.tollgate("doctor").exits(0, "appendonly is off", "allkeys-lru"))
	a.tollgate("land", "--detach").exits(0)
	for _, url := range []string{"redis://:hunter3@" + redis.Addr, "redis://:hunter%zz@" + redis.Addr, "redis://:hunter2@" + redis.Addr + "/x", "reds://:hunter2@" + redis.Addr} {
		r := a.with("TOLLGATE_QUEUE="+url).tollgate("queue", "status")
		if discreet(r); r.code == 0 {
			t.Fatalf("%s was accepted", url)
		}
	}
	redis.Kill()
	discreet(a.tollgate("land").exits(3, "does not fall back"))
	discreet(a.tollgate("doctor").exits(1))
	if _, err := os.Stat(a.Path(".git/tollgate/landing.db")); err == nil {
		t.Fatal("it fell back to the embedded log")
	}
	if err := redis.Restart(); err != nil {
		t.Fatal(err)
	}
	discreet(a.tollgate("land").exits(3, "queue recover"))
	w.holds("a", 0)
	queueDo(a, 0, "recover")
	a.tollgate("land").exits(0)
	w.settled("a")
	discreet(queueDo(a, 0, "recover --restart", "archive"))
	queueDo(w.lane, 3, "status", "queue recover")
	queueDo(w.lane, 0, "recover")
	w.settled("a")
}
