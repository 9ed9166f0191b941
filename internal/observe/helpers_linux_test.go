//go:build amd64 || arm64

package observe

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tollgate-ci/tollgate/internal/reexec"
)

const testHelper reexec.Helper = "observe-test"

// modes are small programs, which scripts run as `$H MODE ARG...`. One fails by panicking.
var modes = map[string]func(args []string){}

func TestMain(m *testing.M) {
	runtime.LockOSThread()
	testHelper.Handle(func(args []string) int {
		modes[args[0]](args[1:])
		unix.Exit(0) // The race detector would linger, and coverage would print.
		return 0
	})
	runtime.UnlockOSThread()
	// These tests need to trace, so an observer above them must step aside. Any
	// call of ptrace tells it to.
	_ = ptrace(unix.PTRACE_CONT, os.Getpid(), 0)
	os.Exit(m.Run())
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// sandbox is a directory that holds a checkout, "root", with an ignored "../tmp".
type sandbox struct {
	testing.TB
	base, root string
}

func newSandbox(t testing.TB, setup string) sandbox {
	base := must(filepath.EvalSymlinks(t.TempDir()))
	s := sandbox{t, base, filepath.Join(base, "root")}
	check(os.Mkdir(s.root, 0o755))
	check(os.Mkdir(filepath.Join(base, "tmp"), 0o755))
	if setup != "" {
		s.plain(setup)
	}
	return s
}

func (s sandbox) command(script string) Command {
	helper := strings.Join(must(testHelper.Argv()), " ")
	return Command{
		Argv: []string{"/bin/sh", "-ec", script}, Dir: s.root, Root: s.root, Observe: true,
		Env:    []string{"PATH=/usr/bin:/bin", "LC_ALL=C", "PWD=" + s.root, "BASE=" + s.base, "H=" + helper},
		Ignore: []string{filepath.Join(s.base, "tmp")},
	}
}

// run returns c's result and output.
func (s sandbox) run(c Command) (Result, string) {
	s.Helper()
	out := must(os.CreateTemp(filepath.Join(s.base, "tmp"), "out"))
	defer out.Close()
	c.Stdout, c.Stderr = out, out
	r, err := Run(s.Context(), c)
	if err != nil {
		s.Fatal(err)
	}
	return r, string(must(os.ReadFile(out.Name())))
}

// plain runs a script unobserved, and requires it to pass.
func (s sandbox) plain(script string) {
	s.Helper()
	c := s.command(script)
	c.Observe = false
	if r, out := s.run(c); r.ExitCode != 0 {
		s.Fatalf("%s: %+v\n%s", script, r, out)
	}
}

// observe requires a script to pass and be observed.
func (s sandbox) observe(script string) Result {
	s.Helper()
	r, out := s.run(s.command(script))
	if r.ExitCode != 0 || r.Footprint == nil {
		s.Fatalf("%s: %+v\n%s", script, r, out)
	}
	return r
}

// bothWays runs a test with and without observation.
func bothWays(t *testing.T, test func(t *testing.T, observe bool)) {
	for _, observe := range []bool{false, true} {
		t.Run(fmt.Sprintf("observe=%v", observe), func(t *testing.T) { t.Parallel(); test(t, observe) })
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// filterCall gives one system call a seccomp verdict, on this thread and its children.
func filterCall(nr, verdict uint32, flags uintptr) int {
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: nr, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: verdict},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	check(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&unix.SockFprog{Len: 4, Filter: &program[0]})))
	if errno != 0 {
		panic(errno)
	}
	return int(fd)
}
