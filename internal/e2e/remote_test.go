//go:build linux

package e2e

import (
	"bytes"
	"crypto/rand"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tollgate-ci/tollgate/gates"
	"github.com/tollgate-ci/tollgate/internal/redistest"
	"github.com/tollgate-ci/tollgate/ledger"
)

// withRemote gives the lane remote capacity on another host: the service at
// TOLLGATE_TEST_REMOTE, such as Buildbarn, or else our own.
func (l *lane) withRemote() *lane {
	l.t.Helper()
	if address := os.Getenv("TOLLGATE_TEST_REMOTE"); address != "" {
		return l.with("TOLLGATE_REMOTE=" + address)
	}
	s := l.with("TOLLGATE_HOME=" + l.t.TempDir()).serve("--execute")
	return l.with("TOLLGATE_REMOTE="+s.grpc, "TOLLGATE_TOKEN="+s.token)
}

// fill takes up the lane's host, and returns the means to free it.
func (l *lane) fill() (full *lane, free func()) {
	l.t.Helper()
	// Memory too, since a unit known to need little CPU may overlap a full core.
	full = l.with("TOLLGATE_MAX_CPU=1", "TOLLGATE_MAX_MEMORY=256MiB")
	l.put("filled", "")
	p := full.start("exec", "--cpu=1", "--memory=256MiB", "--", "sh", "-c", `echo yes > "$OUTSIDE/filled"; exec sleep 600`)
	l.await("filled")
	return full, func() { p.signal(syscall.SIGKILL); p.wait() }
}

// afar requires that a unit was executed by a remote.
func (r report) afar(id string) *gates.Unit {
	r.t.Helper()
	u := r.unit(id)
	if u.Source != gates.Executed || u.Remote == "" {
		r.t.Fatalf("%s did not run remotely: %+v\n%s", id, u, r.Notes)
	}
	return u
}

// fallsBack runs on a full host until the remote has been found wanting, and then frees the host.
func (l *lane) fallsBack(code int, why string, args ...string) report {
	l.t.Helper()
	full, free := l.fill()
	l.put("tried", "")
	p := full.start(append([]string{"run", "--json"}, args...)...)
	l.await("tried")
	eventually(l.t, "the unit waits here again", func() bool { return strings.Contains(full.tollgate("status").stdout, "waiting ") })
	free()
	rep := p.wait().exits(code).report()
	if rep.unit("check:.").Remote != "" || !slices.ContainsFunc(l.rows(ledger.KindFallback), func(row ledger.Row) bool { return strings.Contains(row.Reason, why) }) {
		l.t.Fatalf("no fallback for %q: %+v", why, l.rows(ledger.KindFallback))
	}
	return rep
}

func TestRemoteVerdictsStandAndTheirEvidenceHoldsHere(t *testing.T) {
	t.Parallel()
	l := gated(t, `echo "in $PWD"; ls > /dev/null; test "$(cat 'odd name' link)" = goodgood && test -x tool`, files{"odd name": "good", "tool": "", ".gitignore": "junk\n", "junk/file": ""})
	if os.Symlink("odd name", l.Path("link")) != nil || os.Chmod(l.Path("tool"), 0o755) != nil {
		t.Fatal("cannot set up the checkout")
	}
	full, _ := l.withRemote().fill()
	full.run(0).afar("check:.")
	l.tollgate("run", "-v").exits(0, "reused check:.", "in "+l.Dir+"\n")

	l.Write("odd name", "bad")
	if u := full.run(1).failed("check:.").afar("check:."); u.Ended != "exit code 1" {
		t.Fatalf("%+v", u)
	}
	if rows := l.rows(ledger.KindAdmission); !strings.Contains(rows[len(rows)-1].Reason, "overflowed") {
		t.Fatalf("%+v", rows)
	}
}

func TestRemoteIsCheckedAgainstThisTree(t *testing.T) {
	t.Parallel()
	// Without the ignored file the gate passes, as it will on a remote that has not been sent it.
	l := gated(t, `echo yes >> "$OUTSIDE/tried"; ! grep -qs bad deep/ignored`, files{".gitignore": "ignored\n", "deep/kept": ""}).withRemote()
	l.Write("deep/ignored", "bad")
	l.fallsBack(1, "deep/ignored differs there")

	// Now that it is known to be read, it is sent.
	l.Write("deep/ignored", "fine")
	full, _ := l.fill()
	full.run(0).afar("check:.")
}

func TestRemoteThatReadsThisCheckoutByNameIsNotBelieved(t *testing.T) {
	t.Parallel()
	l := gated(t, "", files{"data": "good"}).withRemote()
	// Such evidence would let another worktree pass on this one's data.
	l.Write("check.sh", `echo yes >> "$OUTSIDE/tried"; grep -q good `+filepath.Dir(l.Dir)+`/""`+filepath.Base(l.Dir)+`/data`)
	l.Commit("Name the checkout")
	l.fallsBack(0, "reaches its checkout by name")
}

func TestRemoteIsNotUsedWhileThisHostHasRoomOrForWhatIsNeeded(t *testing.T) {
	t.Parallel()
	l := newLane(t, files{"tollgate.yaml": "gates:\n  build: echo built > made\n  check: {run: grep -q built made, needs: build}\n", ".gitignore": "made\n"}).withRemote()
	full, free := l.fill()
	p := full.start("run", "--json")
	eventually(t, "the build waits", func() bool { return strings.Contains(p.stderr.String(), "build:. is waiting") })
	free()
	for _, u := range p.wait().exits(0).report().executed("build:.", "check:.").Units {
		if u.Gate == "build" && u.Remote != "" {
			t.Fatalf("%+v", u)
		}
	}
	if u := l.run(0, "--force").unit("build:."); u.Remote != "" {
		t.Fatalf("%+v", u)
	}
}

func TestDeadRemoteCostsNoVerdict(t *testing.T) {
	t.Parallel()
	address, err := redistest.FreeAddr()
	if err != nil {
		t.Fatal(err)
	}
	l := gated(t, "true", nil)
	l.with("TOLLGATE_REMOTE=worker:1").tollgate("run").exits(2, "TOLLGATE_REMOTE")
	full, free := l.with("TOLLGATE_REMOTE=grpc://" + address).fill()
	p := full.start("run", "--json")
	eventually(t, "the remote is given up", func() bool { return strings.Contains(p.stderr.String(), "is not used") })
	free()
	p.wait().exits(0).report().executed("check:.")
}

func TestRemoteRunsGoTests(t *testing.T) {
	t.Parallel()
	content := files{"go.mod": "module m\n\ngo 1.24\n"}
	for _, name := range []string{"a", "b"} {
		content[name+"/data"] = "good"
		// Each waits for the other, so that one host with one core cannot run both.
		content[name+"/x_test.go"] = `package x

import (
	"os"
	"testing"
	"time"
)

func TestData(t *testing.T) {
	f, _ := os.OpenFile(os.Getenv("OUTSIDE")+"/met", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	f.WriteString("` + name + `")
	for size := int64(0); size < 2; time.Sleep(10 * time.Millisecond) {
		size, _ = f.Seek(0, 2)
	}
	if data, _ := os.ReadFile("data"); string(data) != "good" {
		t.Fatal("bad data")
	}
}
`
	}
	l := newLane(t, content).withRemote().with("TOLLGATE_MAX_CPU=1")
	rep := l.run(0)
	if rep.unit("test:a").Remote == "" && rep.unit("test:b").Remote == "" {
		t.Fatalf("neither test ran remotely:\n%s", rep)
	}
	l.run(0).executed()
	l.Write("a/data", "bad")
	l.Write("b/data", "bad")
	l.run(1).failed("test:a", "test:b")
}

const tried = `echo yes >> "$OUTSIDE/tried"; `

func TestRemoteCheckoutLooksLikeThisOne(t *testing.T) {
	t.Parallel()
	l := gated(t, `test -d .git && test "${PWD##*/}" = "$NAME" && test "$(stat -c %a dir)" = 750`, files{"dir/file": ""})
	if err := os.Chmod(l.Path("dir"), 0o750); err != nil {
		t.Fatal(err)
	}
	full, _ := l.with("NAME=" + filepath.Base(l.Dir)).withRemote().fill()
	full.run(0).afar("check:.")
}

func TestRemoteUnitsThatRunAgainHere(t *testing.T) {
	t.Parallel()
	const cached = "gates:\n  check: {run: sh check.sh, caches: [memo]}\n"
	for name, c := range map[string]struct {
		script, config, why string
		code                int
	}{
		"git":           {script: `! git ls-files | grep -q data`, why: ".git/", code: 1},
		"absolute link": {script: `grep -q good absolute`, why: "absolute differs there"},
		"beside":        {script: `! grep -qs bad ../beside`, why: "beside differs there", code: 1},
		"tracked write": {script: `echo new > data`, why: "writes files that git tracks"},
		"cold cache":    {script: `grep -q warm memo`, config: cached, why: "without this host's caches"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			content := files{"data": "good", ".gitignore": "memo\nabsolute\n", "memo": "warm"}
			if c.config != "" {
				content["tollgate.yaml"] = c.config
			}
			l := gated(t, tried+c.script, content)
			if os.Symlink(l.Path("data"), l.Path("absolute")) != nil || os.WriteFile(filepath.Join(l.Dir, "..", "beside"), []byte("bad"), 0o644) != nil {
				t.Fatal("cannot set up the checkout")
			}
			l.withRemote().fallsBack(c.code, c.why)
		})
	}
}

func TestRemoteDoesNotTakeAPlaceholderForACache(t *testing.T) {
	t.Parallel()
	l := gated(t, `test -e memo || cp data memo; ! grep -q bad memo`,
		files{"tollgate.yaml": "gates:\n  check: {run: sh check.sh, caches: [memo]}\n", "data": "bad", ".gitignore": "memo\n"})
	l.run(1)
	l.Write("check.sh", tried+`test -e memo || cp data memo; ! grep -q bad memo`)
	l.withRemote().fallsBack(1, "caches")
}

func TestRemoteIsSentNoSecretThatTheUnitDidNotRead(t *testing.T) {
	t.Parallel()
	secret, read := rand.Text(), rand.Text() // A constant would be in the binary, which is sent.
	l := gated(t, `ls > /dev/null; test -s looked; cat moved/key read > /dev/null 2>&1; test -s looked`,
		files{".gitignore": "looked\nlisted\nread\nmoved\n"})
	l.Write("looked", secret+" looked at")
	l.Write("listed", secret+" listed")
	l.Write("moved/key", "")
	l.Write("read", read)
	l.run(0)
	// What was a directory now leads out of the checkout, and the unit no longer goes there.
	if os.RemoveAll(l.Path("moved")) != nil || os.Symlink(filepath.Dir(l.put("keys/key", secret+" outside")), l.Path("moved")) != nil {
		t.Fatal("cannot set up the checkout")
	}
	l.Write("check.sh", `test -s looked && grep -q . read`)
	worker := t.TempDir()
	s := l.with("TOLLGATE_HOME=" + worker).serve("--execute")
	full, _ := l.with("TOLLGATE_REMOTE="+s.grpc, "TOLLGATE_TOKEN="+s.token).fill()
	full.run(0).afar("check:.")

	var kept []byte
	if err := filepath.WalkDir(worker, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			data, _ := os.ReadFile(name)
			kept = append(kept, data...)
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{read: true, secret: false, s.token: false} {
		if bytes.Contains(kept, []byte(text)) != want {
			t.Errorf("the worker holds %q: %t", text, !want)
		}
	}

	// The evidence rests on the real file, and not on its stand-in.
	l.run(0).executed()
	l.Write("looked", "")
	l.run(1).failed("check:.")
}

func TestRemoteAttemptThatIsCutShortIsClosed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		worker, run syscall.Signal
		code        int
	}{
		"worker killed": {worker: syscall.SIGKILL},
		"interrupted":   {run: syscall.SIGINT, code: 130},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := gated(t, `test "$PWD" = "$(cat "$OUTSIDE/half")$(cat "$OUTSIDE/rest")" && exit; `+tried+`exec sleep 60`, nil)
			l.put("half", l.Dir[:5])
			l.put("rest", l.Dir[5:])
			s := l.with("TOLLGATE_HOME=" + t.TempDir()).serve("--execute")
			full, free := l.with("TOLLGATE_REMOTE="+s.grpc, "TOLLGATE_TOKEN="+s.token).fill()
			p := full.start("run", "--json")
			l.await("tried")
			s.signal(c.worker)
			if p.signal(c.run); c.run == 0 {
				free()
			}
			p.wait().exits(c.code)
			open := map[string]bool{}
			for _, row := range l.rows(ledger.KindStart, ledger.KindFinish) {
				open[row.Attempt] = row.Kind == ledger.KindStart
			}
			if len(open) == 0 || slices.Contains(slices.Collect(maps.Values(open)), true) {
				t.Fatalf("open attempts: %v", open)
			}
		})
	}
}

func TestRemoteUnitMovesFromAFullWorker(t *testing.T) {
	t.Parallel()
	l := newLane(t, files{"tollgate.yaml": "gates:\n  check: {each: 'p/*', run: 'true'}\n", "p/a/file": "", "p/b/file": "", "p/c/file": ""})
	tokens := l.put("tokens", "")
	worker := func() *lane { return l.with("TOLLGATE_HOME="+t.TempDir(), "TOLLGATE_MAX_CPU=1") }
	busy := worker()
	stuck, idle := busy.serve("--execute", "--tokens", tokens), worker().serve("--execute", "--tokens", tokens)
	busy.fill()
	full, _ := l.with("TOLLGATE_REMOTE="+stuck.grpc+","+idle.grpc, "TOLLGATE_TOKEN="+stuck.token).fill()
	for _, u := range full.run(0).Units {
		if u.Remote != idle.grpc {
			t.Fatalf("%+v", u)
		}
	}
}
