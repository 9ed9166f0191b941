//go:build amd64 || arm64

package observe

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func init() {
	modes["foreground"] = func(args []string) {
		signal.Notify(make(chan os.Signal, 1), unix.SIGINT, unix.SIGQUIT)
		check(os.WriteFile("caller", fmt.Append(nil, os.Getpid()), 0o644))
		r := must(Run(context.Background(), Command{Argv: []string{"/bin/sh", "-c", args[1]}, Observe: args[0] == "true", Stdin: os.Stdin, Foreground: true}))
		check(os.WriteFile("result", fmt.Append(nil, r.ExitCode, r.Cancelled), 0o644))
	}
	// job stands in for a shell: it runs a job in the foreground, and resumes it when it stops.
	modes["job"] = func(args []string) {
		argv := must(testHelper.Argv(args...))
		pid := must(syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Foreground: true}}))
		var status unix.WaitStatus
		for must(unix.Wait4(pid, &status, unix.WUNTRACED, nil)); status.Stopped(); must(unix.Wait4(pid, &status, unix.WUNTRACED, nil)) {
			check(unix.Kill(-pid, unix.SIGCONT))
			check(os.WriteFile("resumed", []byte("1"), 0o644))
		}
	}
}

// onTerminal starts a helper as the first process of a new terminal, and returns the keyboard.
func (s sandbox) onTerminal(args ...string) *os.File {
	keyboard := must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
	check(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	terminal := must(os.OpenFile(fmt.Sprint("/dev/pts/", must(unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN))), os.O_RDWR|unix.O_NOCTTY, 0))
	argv := must(testHelper.Argv(args...))
	cmd := exec.CommandContext(s.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdin, cmd.SysProcAttr = s.root, terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	check(cmd.Start())
	s.Cleanup(func() { _ = cmd.Wait(); keyboard.Close(); terminal.Close() })
	return keyboard
}

func TestForegroundCommandOwnsTheTerminal(t *testing.T) {
	const script = `trap 'echo 1 >int' INT; trap 'echo 1 >quit' QUIT; echo 1 >ready; until [ -e int -a -e quit ]; do :; done; read code; exit $code`
	for name, launcher := range map[string][]string{"below a shell": {"job", "foreground"}, "with no shell": {"foreground"}} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, observe bool) {
				s := newSandbox(t, "")
				keyboard := s.onTerminal(slices.Concat(launcher, []string{fmt.Sprint(observe), script})...)
				s.await("ready")
				must(keyboard.WriteString("\x03"))
				s.await("int")
				must(keyboard.WriteString("\x1a"))
				if len(launcher) > 1 {
					s.await("resumed")
				}
				must(keyboard.WriteString("\x1c"))
				s.await("quit")
				must(keyboard.WriteString("7\n"))
				if got := s.await("result"); got != "7 false" {
					t.Errorf("exit code and cancelled: %s", got)
				}
			})
		})
	}
}

func TestForegroundTreeDiesWithItsCaller(t *testing.T) {
	for name, sign := range map[string]int{"alone": 1, "with its group": -1} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, observe bool) {
				s := newSandbox(t, "")
				s.onTerminal("job", "foreground", fmt.Sprint(observe), "trap '' HUP; "+daemon+"sleep 100")
				if !s.daemonLives() {
					t.Error("the daemon did not start")
				}
				check(unix.Kill(sign*must(strconv.Atoi(s.await("caller"))), unix.SIGKILL))
				eventually(t, "the daemon is dead", func() bool { return !s.daemonLives() })
			})
		})
	}
}
