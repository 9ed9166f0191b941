//go:build !linux

package proc

import (
	"errors"
	"slices"

	"github.com/shirou/gopsutil/v3/host"
	"github.com/shirou/gopsutil/v3/process"
)

// The host name is left out: a laptop's changes with its network.
func surroundings() (Owner, error) {
	id, err := host.HostID()
	return Owner{Machine: machineDigest(id)}, err
}

func startTime(pid int) (uint64, error) {
	p, err := process.NewProcess(int32(pid))
	if errors.Is(err, process.ErrorProcessNotRunning) {
		return 0, ErrGone
	}
	if err != nil {
		return 0, err
	}
	if status, err := p.Status(); err == nil && slices.Contains(status, process.Zombie) {
		return 0, ErrGone
	}
	start, err := p.CreateTime()
	return uint64(start), err
}

func parentOf(pid int) (int, error) {
	parent, err := (&process.Process{Pid: int32(pid)}).Ppid()
	return int(parent), err
}
