//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tollgate-ci/tollgate/gates"
	"github.com/tollgate-ci/tollgate/internal/cli"
	"github.com/tollgate-ci/tollgate/internal/environ"
	"github.com/tollgate-ci/tollgate/internal/gittest"
	"github.com/tollgate-ci/tollgate/ledger"
)

// binary is this test binary under the name "tollgate", by which it acts as the command.
var binary string

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "tollgate" {
		os.Exit(cli.Main())
	}
	// These tests need to trace, so an observer above them must step aside. Any
	// call of ptrace tells it to.
	_ = syscall.PtraceCont(os.Getpid(), 0)
	self, err := os.Executable()
	dir, dirErr := os.MkdirTemp("", "e2e")
	binary = filepath.Join(dir, "tollgate")
	if err != nil || dirErr != nil || os.Symlink(self, binary) != nil {
		fmt.Println("cannot set up the command:", err, dirErr)
		os.Exit(1)
	}
	code := m.Run()
	os.RemoveAll(dir)
	os.Exit(code)
}

// files maps slash paths to contents.
type files = map[string]string

// lane is a checkout, and the environment that tollgate is run in there.
type lane struct {
	*gittest.Repo
	t   *testing.T
	env []string
	// outside is a directory for what lies outside every checkout; gates have it as $OUTSIDE.
	outside string
}

// newLane makes a repository with one commit, on a host of its own.
func newLane(t *testing.T, content files) *lane {
	t.Helper()
	l := &lane{Repo: gittest.New(t, content), t: t, outside: t.TempDir()}
	l.env = slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "TOLLGATE_") })
	return l.with("TOLLGATE_HOME="+t.TempDir(), "OUTSIDE="+l.outside, "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1",
		"PATH="+filepath.Dir(binary)+string(filepath.ListSeparator)+os.Getenv("PATH"))
}

// gated is newLane with one gate, check, which runs script from check.sh.
func gated(t *testing.T, script string, content files) *lane {
	t.Helper()
	all := files{"tollgate.yaml": "gates:\n  check: sh check.sh\n", "check.sh": script}
	for path, text := range content {
		all[path] = text
	}
	return newLane(t, all)
}

// with returns the lane with more variables.
func (l *lane) with(pairs ...string) *lane {
	other := *l
	other.env = environ.With(l.env, pairs...)
	return &other
}

// at returns another checkout on the same host, such as l.at(l.Worktree("b")).
func (l *lane) at(repo *gittest.Repo) *lane {
	other := *l
	other.Repo = repo
	return &other
}

func (l *lane) getenv(name string) string { return environ.Get(l.env, name) }

// process is a tollgate command that has been started.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr buffer
	done           chan struct{}
}

// buffer can be read while a process writes it.
type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// start starts tollgate in the lane. It is killed when the test ends.
func (l *lane) start(args ...string) *process {
	l.t.Helper()
	p := &process{t: l.t, cmd: exec.Command(binary, args...), done: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = l.Dir, l.env, &p.stdout, &p.stderr
	p.cmd.WaitDelay = time.Second
	if err := p.cmd.Start(); err != nil {
		l.t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait() // The result carries the exit code.
		close(p.done)
	}()
	l.t.Cleanup(func() {
		p.signal(syscall.SIGKILL)
		<-p.done
	})
	return p
}

func (p *process) signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

// patience bounds every wait. It is long, since a loaded machine is no failure.
const patience = 3 * time.Minute

func (p *process) wait() result {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("%v hangs:\n%s%s", p.cmd.Args, &p.stdout, &p.stderr)
	}
	return result{t: p.t, args: p.cmd.Args[1:], code: p.cmd.ProcessState.ExitCode(), stdout: p.stdout.String(), stderr: p.stderr.String()}
}

// result is a finished command.
type result struct {
	t              *testing.T
	args           []string
	code           int
	stdout, stderr string
}

func (l *lane) tollgate(args ...string) result {
	l.t.Helper()
	return l.start(args...).wait()
}

// exits requires an exit code, and texts anywhere in the output.
func (r result) exits(code int, texts ...string) result {
	r.t.Helper()
	if r.code != code {
		r.t.Fatalf("tollgate %v exited %d, want %d:\n%s%s", r.args, r.code, code, r.stdout, r.stderr)
	}
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			r.t.Fatalf("tollgate %v does not say %q:\n%s%s", r.args, text, r.stdout, r.stderr)
		}
	}
	return r
}

// decode reads the one JSON document that a command wrote.
func decode[T any](r result) (doc T) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), &doc); err != nil {
		r.t.Fatalf("tollgate %v: %v:\n%s%s", r.args, err, r.stdout, r.stderr)
	}
	return doc
}

// report is the document of run, plan or explain.
type report struct {
	gates.Report
	t *testing.T
}

func (r result) report() report {
	r.t.Helper()
	return report{decode[gates.Report](r), r.t}
}

// run runs the gates and requires an exit code.
func (l *lane) run(code int, args ...string) report {
	l.t.Helper()
	return l.tollgate(append([]string{"run", "--json"}, args...)...).exits(code).report()
}

func (r report) unit(id string) *gates.Unit {
	r.t.Helper()
	i := slices.IndexFunc(r.Units, func(u *gates.Unit) bool { return u.ID() == id })
	if i < 0 {
		r.t.Fatalf("no unit %s among:\n%s", id, r)
	}
	return r.Units[i]
}

func (r report) String() string {
	var text strings.Builder
	for _, u := range r.Units {
		fmt.Fprintf(&text, "%s %s %s: %s %s\n", u.ID(), u.Outcome, u.Source, u.Reason, u.NotKept)
	}
	return text.String()
}

// executed requires that exactly these units, given as "gate:name", were executed.
func (r report) executed(ids ...string) report {
	r.t.Helper()
	return r.exactly("executed", ids, func(u *gates.Unit) bool { return u.Source == gates.Executed })
}

// failed requires that exactly these units failed.
func (r report) failed(ids ...string) report {
	r.t.Helper()
	return r.exactly("failed", ids, (*gates.Unit).Failed)
}

func (r report) exactly(what string, want []string, is func(*gates.Unit) bool) report {
	r.t.Helper()
	var got []string
	for _, u := range r.Units {
		if is(u) {
			got = append(got, u.ID())
		}
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		r.t.Fatalf("%s %q, want %q:\n%s", what, got, want, r)
	}
	return r
}

// rows returns the ledger's rows of the given kinds, or all of them.
func (l *lane) rows(kinds ...ledger.Kind) []ledger.Row {
	l.t.Helper()
	rows := decode[map[string][]ledger.Row](l.tollgate("ledger", "show", "--json", "--last=0").exits(0))["rows"]
	return slices.DeleteFunc(rows, func(row ledger.Row) bool { return len(kinds) > 0 && !slices.Contains(kinds, row.Kind) })
}

// eventually waits for a condition.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// put writes a file in $OUTSIDE, and returns its path.
func (l *lane) put(name, content string) string {
	l.t.Helper()
	path := filepath.Join(l.outside, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		l.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
		l.t.Fatal(err)
	}
	return path
}

// lines returns the lines of a file in $OUTSIDE, if it exists.
func (l *lane) lines(name string) []string {
	data, _ := os.ReadFile(filepath.Join(l.outside, name))
	return strings.FieldsFunc(string(data), func(c rune) bool { return c == '\n' })
}

// await waits until a gate has written a line to a file in $OUTSIDE, and returns it.
func (l *lane) await(name string) string {
	l.t.Helper()
	eventually(l.t, name+" is written", func() bool { return len(l.lines(name)) > 0 })
	return l.lines(name)[0]
}
