//go:build amd64 || arm64

package observe

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// process is what /proc/PID/stat says.
type process struct {
	pid, parent, group int
	neverExeced        bool
	virtual, resident  uint64        // bytes
	cpu                time.Duration // with that of the children it has reaped
}

// readProc returns as much of a file as fits in buf, or nothing if it is gone.
func readProc(path string, buf []byte) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	n, _ := unix.Read(fd, buf)
	return buf[:max(n, 0)]
}

// numbered returns the process or thread ids in a directory of /proc.
func numbered(path string) (ids []int) {
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		if id, err := strconv.Atoi(name); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

func readProcess(pid int) (process, bool) {
	var buf [1024]byte
	line := readProc("/proc/"+strconv.Itoa(pid)+"/stat", buf[:])
	// The fields are numbered as in proc(5). The name, field 2, may hold anything.
	fields := strings.Fields(string(line[bytes.LastIndexByte(line, ')')+1:]))
	if len(fields) < 22 {
		return process{}, false
	}
	field := func(n int) uint64 {
		v, _ := strconv.ParseUint(fields[n-3], 10, 64)
		return v
	}
	const forkNoExec, tick = 0x40, 10 * time.Millisecond
	return process{
		pid: pid, parent: int(field(4)), group: int(field(5)), neverExeced: field(9)&forkNoExec != 0,
		virtual: field(23), resident: field(24) * uint64(os.Getpagesize()),
		cpu: time.Duration(field(14)+field(15)+field(16)+field(17)) * tick,
	}, true
}

// descendants returns the processes below this one, parents first. It skips the
// strangers that an earlier call returned, and returns those for the next.
func descendants(strangers map[int]bool) ([]process, map[int]bool) {
	next := make(map[int]bool, len(strangers))
	children := map[int][]process{}
	for _, pid := range numbered("/proc") {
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
