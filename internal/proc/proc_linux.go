package proc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

func surroundings() (Owner, error) {
	// A /proc mounted for another pid namespace describes other processes.
	link, err := os.Readlink("/proc/self")
	if err != nil {
		return Owner{}, err
	}
	if link != strconv.Itoa(os.Getpid()) {
		return Owner{}, errors.New("/proc belongs to another pid namespace")
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return Owner{}, err
	}
	o := Owner{Boot: string(bytes.TrimSpace(boot))}
	if o.Namespace, err = os.Readlink("/proc/self/ns/pid"); err != nil {
		return Owner{}, err
	}
	// A time namespace, where the kernel has them, shifts the start times that its members read.
	if clock, err := os.Readlink("/proc/self/ns/time"); err == nil {
		o.Namespace += " " + clock
	}
	if o.Host, err = os.Hostname(); err != nil {
		return Owner{}, err
	}
	// Containers often have no machine id, or a placeholder.
	const machineIDLength = 32
	id, _ := os.ReadFile("/etc/machine-id")
	if id = bytes.TrimSpace(id); len(id) == machineIDLength {
		o.Machine = machineDigest(string(id))
	}
	return o, nil
}

func readStat(pid int) ([]byte, error) { return os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat") }

// statFields returns the fields after the command's name, which may hold anything.
func statFields(stat string) []string {
	return strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
}

func parentOf(pid int) (int, error) {
	stat, err := readStat(pid)
	if f := statFields(string(stat)); len(f) > 1 {
		return strconv.Atoi(f[1])
	}
	return 0, errors.Join(ErrGone, err)
}

func startTime(pid int) (uint64, error) {
	stat, err := readStat(pid)
	if err != nil {
		// With hidepid, a live process is missing from /proc too. Signal 0 sends nothing.
		if errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
			return 0, ErrGone
		}
		return 0, err
	}
	return parseStat(string(stat))
}

func parseStat(stat string) (uint64, error) {
	const state, threads, start = 0, 17, 19
	f := statFields(stat)
	if len(f) <= start {
		return 0, fmt.Errorf("unexpected process status %q", stat)
	}
	// A process whose first thread has exited shows as a zombie while the others run.
	if f[state] == "X" || f[state] == "Z" && (f[threads] == "0" || f[threads] == "1") {
		return 0, ErrGone
	}
	return strconv.ParseUint(f[start], 10, 64)
}
