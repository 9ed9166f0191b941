//go:build amd64 || arm64

package observe

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const mebibyte = 1 << 20

func hold(size int) {
	must(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE))
}

func init() {
	modes["run"] = func(args []string) {
		r := must(Run(context.Background(), Command{Argv: args[1:], Observe: args[0] == "true", Stdout: os.Stdout}))
		fmt.Print(r.Unobserved)
	}
	modes["os-exec"] = func(args []string) {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Stdout = os.Stdout
		check(cmd.Run())
	}
	modes["burn"] = func([]string) {
		for cpuClock(unix.CLOCK_PROCESS_CPUTIME_ID) < 200*time.Millisecond {
			must(os.Getwd())
		}
	}
	// hold keeps its memory until two of its kind have both had theirs for a while.
	modes["hold"] = func(args []string) {
		hold(64 * mebibyte)
		check(os.WriteFile(args[0], nil, 0o644))
		for _, err := os.Stat(args[1]); err != nil; _, err = os.Stat(args[1]) {
			time.Sleep(5 * time.Millisecond)
		}
		time.Sleep(1500 * time.Millisecond)
	}
	modes["spawn"] = func([]string) {
		hold(128 * mebibyte)
		for began := time.Now(); time.Since(began) < 400*time.Millisecond; {
			check(exec.Command("/bin/true").Run())
		}
	}
	modes["thread-exec"] = func(args []string) {
		go func() { check(syscall.Exec(args[0], args, nil)) }()
		time.Sleep(time.Hour)
	}
	modes["stop"] = func([]string) {
		cmd := exec.Command("/bin/sh", "-c", "kill -STOP $$; echo >resumed; exit 7")
		check(cmd.Start())
		var status unix.WaitStatus
		must(unix.Wait4(cmd.Process.Pid, &status, unix.WUNTRACED, nil))
		time.Sleep(50 * time.Millisecond)
		_, err := os.Stat("resumed")
		check(cmd.Process.Signal(unix.SIGCONT))
		fmt.Println(status.Stopped(), os.IsNotExist(err), cmd.Wait())
	}
	modes["zombie"] = func([]string) {
		cmd := exec.Command("/bin/false")
		check(cmd.Start())
		check(unix.Waitid(unix.P_PID, cmd.Process.Pid, &unix.Siginfo{}, unix.WEXITED|unix.WNOWAIT, nil))
		fmt.Println(procStatus(fmt.Sprint(cmd.Process.Pid))["State"], cmd.Wait())
	}
	modes["signal-storm"] = func([]string) {
		var done atomic.Bool
		tid := unix.Gettid()
		go func() {
			for !done.Load() {
				check(unix.Tgkill(os.Getpid(), tid, unix.SIGWINCH))
				time.Sleep(20 * time.Microsecond)
			}
		}()
		for range 1000 {
			check(unix.Access(".", 0))
			unix.Close(must(unix.Open("f", unix.O_CREAT|unix.O_EXCL, 0o644)))
			check(unix.Unlink("f"))
		}
		done.Store(true)
		fmt.Println("calm")
	}
}

func TestVerdictsAreThoseOfAPlainRun(t *testing.T) {
	for _, c := range []struct{ name, script, want string }{
		{"exit code", "echo out; echo err >&2; cat; exit 3", "3  out\nerr\n"},
		{"signal", "kill -USR1 $$", "-1 SIGUSR1 "},
		{"trap signal", "trap 'echo caught' TRAP; kill -TRAP $$", "0  caught\n"},
		{"own group", "trap 'echo caught' TERM; kill 0", "0  caught\n"},
		{"broken pipe", "yes | head -1", "0  y\n"},
		{"group stop", "$H stop", "0  true true exit status 7\n"},
		{"zombie", "$H zombie", "0  Z (zombie) exit status 1\n"},
		{"exec from a thread", "exec $H thread-exec /bin/sh -c 'echo new; exit 4'", "4  new\n"},
		{"signals during calls", "$H signal-storm", "0  calm\n"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			bothWays(t, func(t *testing.T, observe bool) {
				s := newSandbox(t, "")
				cmd := s.command(c.script)
				cmd.Observe = observe
				r, out := s.run(cmd)
				if got := fmt.Sprint(r.ExitCode, " ", r.Signal, " ", out); got != c.want || (r.Footprint != nil) != observe || r.Cancelled {
					t.Errorf("got %q, want %q: %+v", got, c.want, r)
				}
			})
		})
	}
}

func TestCommandInheritsWhatAPlainChildDoes(t *testing.T) {
	bothWays(t, func(t *testing.T, observe bool) {
		s := newSandbox(t, "")
		state := func(launcher string) (all string) {
			for _, show := range []string{"/bin/cat /proc/self/limits", "/bin/grep -E '^Sig(Ign|Blk)|Umask' /proc/self/status", "/bin/ls /proc/self/fd", "/usr/bin/env"} {
				cmd := s.command("ulimit -Sn 100; trap '' HUP; umask 027; exec 3</dev/null 8</dev/null; $H " + launcher + " " + show)
				cmd.Observe = false
				_, out := s.run(cmd)
				all += out
			}
			return all
		}
		if got, want := state(fmt.Sprint("run ", observe)), state("os-exec"); got != want || !strings.Contains(want, " 100 ") {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	})
}

func TestNicenessFilesAndStarted(t *testing.T) {
	bothWays(t, func(t *testing.T, observe bool) {
		s := newSandbox(t, "echo extra >f")
		cmd := s.command("nice; cat <&3; echo $PPID")
		var started int
		cmd.Observe, cmd.Nice, cmd.Started = observe, 3, func(pid int) { started = pid }
		cmd.Files = []*os.File{must(os.Open(filepath.Join(s.root, "f")))}
		defer cmd.Files[0].Close()
		_, out := s.run(cmd)
		nice := min(19, 20-must(unix.Getpriority(unix.PRIO_PROCESS, 0))+3)
		if want := fmt.Sprintf("%d\nextra\n%d\n", nice, started); out != want {
			t.Errorf("got %q, want %q", out, want)
		}
	})
}

func TestCommandsThatCannotStart(t *testing.T) {
	bothWays(t, func(t *testing.T, observe bool) {
		missing := filepath.Join(t.TempDir(), "missing")
		for want, c := range map[string]Command{
			"empty":            {},
			"absolute path":    {Argv: []string{"true"}},
			"must be absolute": {Argv: []string{"/bin/true"}, Ignore: []string{"tmp"}},
			"line holds a NUL": {Argv: []string{"/bin/true", "\x00"}},
			`"A" holds a NUL`:  {Argv: []string{"/bin/true"}, Env: []string{"A=\x00"}},
			"exec " + missing:  {Argv: []string{missing}},
			"chdir " + missing: {Argv: []string{"/bin/true"}, Dir: missing},
		} {
			c.Observe = observe
			_, err := Run(t.Context(), c)
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(want, missing) && !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("got %v, want an error with %q", err, want)
			}
		}
	})
}

// daemon leaves a process that has its own session, no parent and no ear for
// SIGTERM, and waits until it has written its id.
const daemon = `(setsid sh -c 'trap "" TERM; echo $$ >new; mv new pid; exec sleep 100' &); until [ -e pid ]; do sleep 0.01; done; `

func (s sandbox) await(name string) string {
	var text []byte
	eventually(s, name+" is written", func() bool {
		text, _ = os.ReadFile(filepath.Join(s.root, name))
		return len(text) > 0
	})
	return strings.TrimSpace(string(text))
}

func (s sandbox) daemonLives() bool {
	p, ok := readProcess(must(strconv.Atoi(s.await("pid"))))
	return ok && p.virtual > 0
}

func TestLeftoversAreKilled(t *testing.T) {
	bothWays(t, func(t *testing.T, observe bool) {
		s := newSandbox(t, "")
		cmd := s.command(daemon + "while :; do echo >f; rm f; done &")
		cmd.Observe = observe
		if r, out := s.run(cmd); r.ExitCode != 0 || (r.Footprint != nil) != observe || s.daemonLives() {
			t.Errorf("the daemon lives: %v, %+v\n%s", s.daemonLives(), r, out)
		}
	})
}

func TestCancel(t *testing.T) {
	bothWays(t, func(t *testing.T, observe bool) {
		s := newSandbox(t, "")
		cmd := s.command(daemon + "trap 'exit 0' TERM; echo 1 >ready; while :; do sleep 0.05 || :; done")
		cmd.Observe = observe
		ctx, cancel := context.WithCancel(t.Context())
		go func() { defer cancel(); s.await("ready") }()
		r := must(Run(ctx, cmd))
		if !r.Cancelled || r.ExitCode != 0 || s.daemonLives() {
			t.Errorf("the daemon lives: %v, %+v", s.daemonLives(), r)
		}
		if r := must(Run(ctx, s.command("exit 0"))); !r.Cancelled {
			t.Errorf("with a context that had ended: %+v", r)
		}
	})
}

func TestTreeDiesWithItsCaller(t *testing.T) {
	bothWays(t, func(t *testing.T, observe bool) {
		s := newSandbox(t, "")
		argv := must(testHelper.Argv("run", fmt.Sprint(observe), "/bin/sh", "-c", daemon+"sleep 100"))
		caller := &exec.Cmd{Path: argv[0], Args: argv, Dir: s.root, SysProcAttr: &syscall.SysProcAttr{Setpgid: true}}
		check(caller.Start())
		if !s.daemonLives() {
			t.Error("the daemon did not start")
		}
		check(unix.Kill(-caller.Process.Pid, unix.SIGKILL))
		_ = caller.Wait()
		eventually(t, "the daemon is dead", func() bool { return !s.daemonLives() })
	})
}

func TestKilledSupervisorIsNoVerdict(t *testing.T) {
	bothWays(t, func(t *testing.T, observe bool) {
		cmd := newSandbox(t, "").command("kill -KILL $PPID")
		cmd.Observe = observe
		if r, err := Run(t.Context(), cmd); err == nil {
			t.Errorf("got %+v, want an error", r)
		}
	})
}

func TestMeasures(t *testing.T) {
	for _, c := range []struct {
		name, script string
		holds        func(Result) bool
	}{
		{"CPU of an orphan", "($H burn &) | cat", func(r Result) bool { return r.CPU >= 190*time.Millisecond && r.Wall > 0 }},
		{"memory is summed", "$H hold a b & $H hold b a; wait", func(r Result) bool { return r.PeakMemory >= 128*mebibyte }},
		{"vfork is not counted twice", "exec $H spawn", func(r Result) bool { return r.PeakMemory >= 128*mebibyte && r.PeakMemory < 256*mebibyte }},
		{"a short command", ":", func(r Result) bool { return r.PeakMemory > 0 && r.PeakMemory < 32*mebibyte }},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := newSandbox(t, "").observe(c.script)
			if r.Footprint = nil; !c.holds(r) {
				t.Errorf("%+v", r)
			}
		})
	}
}
