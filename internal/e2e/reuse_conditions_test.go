//go:build linux

package e2e

import (
	"bytes"
	"database/sql"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tollgate-ci/tollgate/gates"
	"github.com/tollgate-ci/tollgate/ledger"
)

const (
	// pauses stops a gate, at a point that is no input of it, while $OUTSIDE/hold is there.
	pauses = `echo $$ >$OUTSIDE/paused; while test -e $OUTSIDE/hold; do sleep 0.01; done;`
	// unseenOutside hides $OUTSIDE from the key, so that a test can steer a gate through it.
	unseenOutside = `printf 'caches: [%s]\n' $OUTSIDE >>tollgate.yaml;`
)

// meanwhile starts a run, and calls f with the id of the process that pauses.
func (l *lane) meanwhile(f func(pid int), args ...string) result {
	l.t.Helper()
	l.shell("rm -f $OUTSIDE/paused; touch $OUTSIDE/hold")
	p := l.start(append([]string{"run", "--json"}, args...)...)
	pid, _ := strconv.Atoi(l.await("paused"))
	f(pid)
	l.shell("rm $OUTSIDE/hold")
	return p.wait()
}

func TestCondition1Complete(t *testing.T) {
	t.Parallel()
	const reads = "grep good data;"
	for name, c := range map[string]struct{ keys, script, before, during, after string }{
		"edited after it was read":      {script: reads + pauses, during: spoil},
		"mended before it was read":     {script: pauses + reads, before: spoil, during: mend, after: spoil},
		"edited and put back":           {script: reads + pauses, during: "cp -p data $OUTSIDE;" + spoil + "; cp -p $OUTSIDE/data .", after: spoil},
		"created after it was missed":   {script: "test ! -e flag;" + pauses, during: "touch flag"},
		"added after a listing":         {script: "test -z $(ls | grep flag);" + pauses, during: "touch flag"},
		"declared, edited":              {keys: "inputs: data", script: traces + reads + pauses, during: spoil},
		"declared, mended":              {keys: "inputs: data", script: traces + pauses + reads, before: spoil, during: mend, after: spoil},
		"declared, and a match is made": {keys: "inputs: 'fl*'", script: traces + "test ! -e flag;" + pauses, during: "touch flag"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := scripted(t, c.script, c.keys, unseenOutside+"echo 'inert: [flag]' >>tollgate.yaml")
			l.shell(c.before)
			l.meanwhile(func(int) { l.shell(c.during) }).exits(0).report().notKept("changed while it ran")
			l.shell(c.after)
			l.run(1)
		})
	}
}

func TestCondition1Connections(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port
	script := fmt.Sprintf("bash -c ': </dev/tcp/127.0.0.1/%d'", port)

	listed := scripted(t, script, fmt.Sprintf("services: %d", port), "")
	listed.run(0)
	listed.hits()
	unlisted := scripted(t, script, fmt.Sprintf("services: %d", port-1), "")
	unlisted.run(0).notKept(listener.Addr().String())
	unlisted.tollgate("explain", "check:.").exits(0, "`services`")
	unlisted.run(0).executed("check:.")
}

func TestCondition2TerminalPass(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		script  string
		signal  syscall.Signal
		outcome ledger.Outcome
	}{
		"killed":               {pauses, syscall.SIGKILL, ledger.Fail},
		"interrupted, exits 0": {"trap 'exit 0' INT;" + pauses, syscall.SIGINT, ledger.Pass},
		"terminated, exits 0":  {"trap 'exit 0' TERM;" + pauses, syscall.SIGTERM, ledger.Pass},
		"a child is killed":    {"sh -c '" + pauses + "' | cat", syscall.SIGKILL, ledger.Pass},
		"a child is ended":     {"sh -c '" + pauses + "' | cat", syscall.SIGTERM, ledger.Pass},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := scripted(t, c.script, "", unseenOutside)
			rep := l.meanwhile(func(pid int) { _ = syscall.Kill(pid, c.signal) }).report()
			if got := rep.unit("check:.").Outcome; got != c.outcome {
				t.Fatalf("it ended in %s", got)
			}
			if c.outcome == ledger.Pass {
				rep.notKept("from outside")
			}
			l.run(0).executed("check:.")
			l.hits()
		})
	}
	t.Run("timed out, exits 0", func(t *testing.T) {
		t.Parallel()
		l := scripted(t, "trap 'exit 0' TERM; sleep 600 & wait", "timeout: 200ms", "")
		for range 2 {
			if u := l.run(1).executed("check:.").unit("check:."); u.Outcome != ledger.Timeout {
				t.Fatalf("%+v", u)
			}
		}
	})
}

func TestCondition3VouchedFor(t *testing.T) {
	t.Parallel()
	stranger := scripted(t, "grep good data", "", "")
	stranger.run(0)
	key := strings.TrimSpace(stranger.tollgate("key").stdout)
	l := stranger.with("TOLLGATE_HOME=" + t.TempDir())
	l.shell("cp -R " + stranger.getenv("TOLLGATE_HOME") + "/cache $TOLLGATE_HOME")
	l.with("TOLLGATE_TRUST=" + key).hits()
	if reason := l.run(0).executed("check:.").unit("check:.").Reason; !strings.Contains(reason, key+", which this host does not trust") {
		t.Fatal(reason)
	}
}

func TestCondition4Uncontradicted(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"by the same route":     "cat data; test ! -e $OUTSIDE/flaky",
		"by a shorter route":    "test ! -e $OUTSIDE/flaky; cat data",
		"with an input spoiled": "cat data; test ! -e $OUTSIDE/flaky || { " + spoil + "; exit 1; }",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := scripted(t, script, "", unseenOutside)
			l.run(0)
			l.put("flaky", "")
			l.hits()
			l.run(1, "--force")
			if rows := l.rows(ledger.KindRevoke); len(rows) != 1 {
				t.Fatalf("%+v", rows)
			}
			l.at(l.Worktree("other")).run(1)
			l.shell(mend + "; rm $OUTSIDE/flaky")
			l.run(0).executed("check:.")
			l.hits()
		})
	}
}

func TestCondition4Intact(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(path string, data []byte) error{
		"deleted":   func(path string, _ []byte) error { return os.Remove(path) },
		"cut short": func(path string, data []byte) error { return os.WriteFile(path, data[:len(data)/2], 0o600) },
		"overwritten": func(path string, data []byte) error {
			return os.WriteFile(path, bytes.Repeat([]byte{0xa5}, len(data)), 0o600)
		},
		"output edited": func(path string, data []byte) error {
			return os.WriteFile(path, bytes.ReplaceAll(data, []byte("good"), []byte("evil")), 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := scripted(t, "grep good data", "", "")
			l.run(0)
			for _, path := range stateFiles(t, filepath.Join(l.getenv("TOLLGATE_HOME"), "cache")) {
				data, _ := os.ReadFile(path)
				if _ = os.Chmod(path, 0o600); damage(path, data) != nil {
					t.Fatal("cannot damage", path)
				}
			}
			l.run(0).executed("check:.")
			l.hits()
			l.shell(spoil)
			l.run(1)
		})
	}
}

func TestClearingTheCacheDuringARunChangesNoVerdict(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{"deleted": "rm -rf $TOLLGATE_HOME/cache", "collected": "tollgate gc --max-size 0"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := scripted(t, pauses+"test ! -e $OUTSIDE/flaky", "", unseenOutside)
			l.meanwhile(func(int) { l.shell(script) }).exits(0)
			l.run(0)
			l.hits()
			l.put("flaky", "")
			l.meanwhile(func(int) { l.shell(script) }, "--force").exits(1)
			l.run(1)
		})
	}
}

func TestCondition5Recorded(t *testing.T) {
	t.Parallel()
	l := scripted(t, "grep good data", "", "")
	attempt := l.run(0).unit("check:.").Attempt
	l.hits()
	if rows := l.rows(ledger.KindReuse); len(rows) != 1 || rows[0].Attempt != attempt {
		t.Fatalf("%+v does not rest on %s", rows, attempt)
	}
	// File modes do not stop root, so it is the database that refuses new rows.
	db, err := sql.Open("sqlite", gates.LedgerPath(l.Path(".git")))
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if _, err := db.Exec("CREATE TRIGGER full BEFORE INSERT ON entries BEGIN SELECT RAISE(ABORT, 'disk is full'); END"); err != nil {
		t.Fatal(err)
	}
	l.tollgate("run").exits(3, "nothing passes unrecorded")
	if _, err := db.Exec("DROP TRIGGER full"); err != nil {
		t.Fatal(err)
	}
	l.hits()
	l.shell("rm -r .git/tollgate; touch .git/tollgate")
	l.tollgate("run").exits(3, "nothing passes unrecorded")
}
