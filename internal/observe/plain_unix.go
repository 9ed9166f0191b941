//go:build unix && (!linux || !(amd64 || arm64))

package observe

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// group is a process group, or only the main process of a foreground command.
type group struct{ signal func(syscall.Signal) }

func startGroup(cmd *exec.Cmd, nice int, foreground bool) (group, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: !foreground}
	if err := cmd.Start(); err != nil {
		return group{}, err
	}
	g, which := group{func(sig syscall.Signal) { _ = unix.Kill(-cmd.Process.Pid, sig) }}, unix.PRIO_PGRP
	if foreground {
		g, which = group{func(sig syscall.Signal) { _ = cmd.Process.Signal(sig) }}, unix.PRIO_PROCESS
	}
	if own, err := unix.Getpriority(unix.PRIO_PROCESS, 0); err == nil && nice != 0 {
		if runtime.GOOS == "linux" {
			own = 20 - own
		}
		_ = unix.Setpriority(which, cmd.Process.Pid, own+nice) // It may have exited already.
	}
	return g, nil
}

func (g group) terminate() { g.signal(unix.SIGTERM) }
func (g group) kill()      { g.signal(unix.SIGKILL) }

// ending returns the signal that ended a process, if any, and its peak memory.
func ending(state *os.ProcessState) (signal string, peak uint64) {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		signal = unix.SignalName(status.Signal())
	}
	peak = uint64(state.SysUsage().(*syscall.Rusage).Maxrss)
	if runtime.GOOS != "darwin" {
		peak *= 1024
	}
	return signal, peak
}
