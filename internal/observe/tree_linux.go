//go:build amd64 || arm64

package observe

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// process is what /proc/PID/stat says.
type process struct {
	pid, parent, group int
	neverExeced        bool
	virtual, resident  uint64 // bytes
}

func readProcess(pid int) (process, bool) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return process{}, false
	}
	defer unix.Close(fd)
	var buf [1024]byte
	n, _ := unix.Read(fd, buf[:])
	line := buf[:max(n, 0)]
	// The fields are numbered as in proc(5). The name, field 2, may hold anything.
	fields := strings.Fields(string(line[bytes.LastIndexByte(line, ')')+1:]))
	if len(fields) < 22 {
		return process{}, false
	}
	field := func(n int) uint64 {
		v, _ := strconv.ParseUint(fields[n-3], 10, 64)
		return v
	}
	const forkNoExec = 0x40
	return process{
		pid: pid, parent: int(field(4)), group: int(field(5)), neverExeced: field(9)&forkNoExec != 0,
		virtual: field(23), resident: field(24) * uint64(os.Getpagesize()),
	}, true
}

// descendants returns the processes below this one, parents first. It skips the
// strangers that an earlier call returned, and returns those for the next.
func descendants(strangers map[int]bool) ([]process, map[int]bool) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil, nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	next := make(map[int]bool, len(strangers))
	children := map[int][]process{}
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		if strangers[pid] {
			next[pid] = true
		} else if p, ok := readProcess(pid); ok {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	below := func(pid int) []process {
		found := children[pid]
		delete(children, pid)
		for i := 0; i < len(found); i++ {
			found = append(found, children[found[i].pid]...)
			delete(children, found[i].pid)
		}
		return found
	}
	tree := below(os.Getpid())
	// A process whose parent died during the scan may yet be ours, so only one
	// that descends from a stranger, or from nothing, is a stranger.
	for parent := range children {
		if parent == 0 || next[parent] {
			for _, p := range below(parent) {
				next[p.pid] = true
			}
		}
	}
	return tree, next
}

// signalTree sends each signal once to every descendant. Those still in the
// command's group get it in one call, which no fork can outrun.
func signalTree(group int, signals ...unix.Signal) {
	tree, _ := descendants(nil)
	for _, sig := range signals {
		sent := false
		for _, p := range tree {
			if p.group != group {
				_ = unix.Kill(p.pid, sig) // It may be gone already.
			} else if !sent {
				_ = unix.Kill(-group, sig)
				sent = true
			}
		}
	}
}

// watchMemory keeps in peak the most memory that the tree has held. It samples
// ever less often, and takes no more than a fiftieth of a core.
func watchMemory(peak *atomic.Uint64) {
	var strangers map[int]bool
	var tree []process
	for pause := 20 * time.Millisecond; ; {
		time.Sleep(pause)
		before := ownCPU()
		tree, strangers = descendants(strangers)
		peak.Store(max(peak.Load(), residentSum(tree)))
		pause = max(min(pause*5/4, 250*time.Millisecond), min(50*(ownCPU()-before), time.Second))
	}
}

func ownCPU() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now) // Every kernel has this clock.
	return time.Duration(now.Nano())
}

func residentSum(tree []process) uint64 {
	var sum uint64
	byID := make(map[int]process, len(tree))
	for _, p := range tree {
		byID[p.pid] = p
		if parent, ok := byID[p.parent]; !ok || !p.borrows(parent) {
			sum += p.resident
		}
	}
	return sum
}

// borrows reports whether p lives in its parent's memory, as a child of vfork
// does. The parent's other threads run on, so it is read before and after.
func (p process) borrows(before process) bool {
	if !p.neverExeced {
		return false
	}
	after, _ := readProcess(p.parent)
	between := func(v, a, b uint64) bool { return min(a, b) <= v && v <= max(a, b) }
	return between(p.virtual, before.virtual, after.virtual) && between(p.resident, before.resident, after.resident)
}

// procStatus returns the fields of /proc/WHO/status, or none if it is gone.
func procStatus(who string) map[string]string {
	text, _ := os.ReadFile("/proc/" + who + "/status")
	status := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		status[name] = strings.TrimSpace(value)
	}
	return status
}
