//go:build unix && (!linux || !(amd64 || arm64))

package observe

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// group is a process group.
type group int

func startGroup(cmd *exec.Cmd, nice int) (group, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	if own, err := unix.Getpriority(unix.PRIO_PROCESS, 0); err == nil && nice != 0 {
		if runtime.GOOS == "linux" {
			own = 20 - own
		}
		_ = unix.Setpriority(unix.PRIO_PGRP, cmd.Process.Pid, own+nice) // It may have exited already.
	}
	return group(cmd.Process.Pid), nil
}

func (g group) terminate() { _ = unix.Kill(-int(g), unix.SIGTERM) }
func (g group) kill()      { _ = unix.Kill(-int(g), unix.SIGKILL) }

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
