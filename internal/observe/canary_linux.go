//go:build amd64 || arm64

package observe

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

const traceOptions = unix.PTRACE_O_TRACESECCOMP | unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_EXITKILL |
	unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEEXEC

// startTraced starts the command under the filter, and lets it exec once a
// canary has shown that its calls are seen. On error nothing has been run.
func startTraced(l *launch) (int, error) {
	status := procStatus("self")
	if status["TracerPid"] != "0" {
		return 0, errors.New("the caller is itself being traced")
	}
	defer func() { l.filter = nil }()
	l.filter, l.canary = compileFilter(traps), []uintptr{unix.SYS_OPENAT}
	if status["Seccomp"] != "0" {
		// An outer filter's listener outranks ours, for whichever calls it picks.
		l.canary = nil
		for nr, t := range traps {
			if !t.rare {
				l.canary = append(l.canary, uintptr(nr))
			}
		}
	}
	if err := unix.Pipe2(l.gate[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	defer unix.Close(l.gate[0])
	defer unix.Close(l.gate[1])
	pid, errno := l.fork()
	if errno != 0 {
		return 0, errno
	}
	if err := l.prove(pid); err != nil {
		var status unix.WaitStatus
		if gone, _ := unix.Wait4(pid, &status, unix.WALL|unix.WNOHANG, nil); gone == 0 {
			_ = unix.Kill(pid, unix.SIGKILL)
			_, _ = unix.Wait4(pid, &status, unix.WALL, nil)
		}
		return 0, err
	}
	return pid, nil
}

// prove attaches to the child and follows it through the canary's calls.
func (l *launch) prove(pid int) error {
	if err := ptrace(unix.PTRACE_SEIZE, pid, traceOptions); err != nil {
		return fmt.Errorf("ptrace is denied here: %w", err)
	}
	if _, err := unix.Write(l.gate[1], []byte{0}); err != nil {
		return err
	}
	seen := map[uintptr]bool{}
	for {
		var status unix.WaitStatus
		_, err := unix.Wait4(pid, &status, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case l.board.failed == stepFilter:
			return fmt.Errorf("seccomp is denied here: %w", l.board.errno)
		case err != nil || !status.Stopped():
			return errors.New("the observer's canary was killed, perhaps by an outer seccomp filter")
		case status.StopSignal() == unix.SIGSTOP:
			if err := l.judge(pid, seen); err != nil {
				return err
			}
			return ptrace(unix.PTRACE_CONT, pid, 0)
		}
		info, err := readSyscall(pid)
		if err != nil {
			return fmt.Errorf("observing needs Linux 5.3 or later: %w", err)
		}
		seen[uintptr(info.nr)] = true
		if err := ptrace(unix.PTRACE_CONT, pid, 0); err != nil {
			return err
		}
	}
}

func (l *launch) judge(pid int, seen map[uintptr]bool) error {
	for i, nr := range l.canary {
		// A call that an outer filter refuses outright hides nothing.
		refused := nr != unix.SYS_OPENAT && (l.board.canary[i] == unix.ENOSYS || l.board.canary[i] == unix.EPERM)
		if !seen[nr] && !refused {
			return fmt.Errorf("an outer seccomp listener hides system call %d", nr)
		}
	}
	if _, err := readMemory(pid, uint64(uintptr(unsafe.Pointer(l.board))), make([]byte, 1)); err != nil {
		return fmt.Errorf("a command's memory cannot be read here: %w", err)
	}
	return nil
}
