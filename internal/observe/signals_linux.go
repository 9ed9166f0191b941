//go:build amd64 || arm64

package observe

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// signals notices when the tree is signalled from outside. A command that then
// exits 0 may have skipped its work.
type signals struct {
	members   map[int]bool // every thread that the tree has had
	killing   bool         // the tree or its supervisor has sent SIGKILL
	disturbed string
}

// sends handles a call that sends the signal in the argument given. The filter
// can test only for bits, and this one spares Go's frequent SIGURG.
func sends(signal int) trap {
	return trap{rare: true, only: condition{uint32(signal), 8}, handle: func(c *call) {
		c.signals.killing = c.signals.killing || unix.Signal(int32(c.args[signal])) == unix.SIGKILL
	}}
}

// delivered looks at a signal that a thread is about to receive.
func (s *signals) delivered(tid int, sig unix.Signal) {
	switch sig {
	case unix.SIGCHLD, unix.SIGURG, unix.SIGWINCH, unix.SIGSTOP, unix.SIGTSTP, unix.SIGCONT:
		return
	}
	const byKill, byQueue, byTkill = 0, -1, -6
	var info struct {
		_, _, code, _, sender int32
		_                     [108]byte
	}
	_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_GETSIGINFO, uintptr(tid), 0, uintptr(unsafe.Pointer(&info)), 0, 0)
	sent := info.code == byKill || info.code == byQueue || info.code == byTkill
	if errno == 0 && sent && !s.members[int(info.sender)] {
		s.disturbed = "one of its processes was sent " + unix.SignalName(sig) + " from outside"
	}
}

// ended looks at a thread's death. SIGKILL is never seen on its way, so it is
// taken to come from outside unless someone inside has sent one.
func (s *signals) ended(status unix.WaitStatus) {
	if status.Signaled() && status.Signal() == unix.SIGKILL && !s.killing {
		s.disturbed = "one of its processes was killed from outside, perhaps for lack of memory"
	}
}
