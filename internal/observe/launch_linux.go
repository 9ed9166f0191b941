//go:build amd64 || arm64

package observe

import (
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// step is something that can fail between fork and exec.
type step uint32

const (
	stepFilter step = iota + 1
	stepChdir
	stepExec
)

// board is memory shared with the child until it execs.
type board struct {
	failed step
	errno  syscall.Errno
	canary [128]syscall.Errno
}

// signalSet has bit n-1 set for signal n.
type signalSet uint64

// sigaction is the kernel's structure of that name.
type sigaction struct{ handler, flags, restorer, mask uint64 }

const (
	lastSignal    = 64
	ignoreHandler = 1
)

func ignoredSignals() signalSet {
	var set signalSet
	for sig := uintptr(1); sig <= lastSignal; sig++ {
		var now sigaction
		_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, sig, 0, uintptr(unsafe.Pointer(&now)), 8, 0, 0)
		if now.handler == ignoreHandler {
			set |= 1 << (sig - 1)
		}
	}
	return set
}

// launch starts the command's first process. It forks by hand because a filter
// must be installed between fork and exec, which os/exec cannot do, and going
// through one more Go program would double the cost of a command.
type launch struct {
	argv, env []*byte
	dir       *byte
	ignored   signalSet
	nice      int
	ownGroup  bool
	board     *board

	// With a filter, the child waits at gate, installs it, makes the canary's
	// calls and stops itself.
	filter *unix.SockFprog
	gate   [2]int
	canary []uintptr

	all, mask signalSet
	action    sigaction
	scratch   byte
}

func newLaunch(o order) (*launch, error) {
	l := &launch{ignored: o.Ignored, ownGroup: !o.Foreground, all: ^signalSet(0)}
	var err error
	if l.argv, err = syscall.SlicePtrFromStrings(o.Argv); err != nil {
		return nil, fmt.Errorf("the command line holds a NUL byte: %w", err)
	}
	if l.env, err = syscall.SlicePtrFromStrings(o.Env); err != nil {
		return nil, err
	}
	if o.Dir != "" {
		if l.dir, err = syscall.BytePtrFromString(o.Dir); err != nil {
			return nil, fmt.Errorf("the directory's name holds a NUL byte: %w", err)
		}
	}
	priority, err := unix.Getpriority(unix.PRIO_PROCESS, 0)
	if err != nil {
		return nil, err
	}
	l.nice = 20 - priority + o.Nice
	page, err := unix.Mmap(-1, 0, int(unsafe.Sizeof(board{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	l.board = (*board)(unsafe.Pointer(&page[0]))
	// Go raised the limit on open files when it started, and puts it back only on
	// the way to an exec. This one finds no program, and returns.
	_ = syscall.Exec("", nil, nil)
	return l, nil
}

// fork returns the child's id. The thread must be locked.
//
//go:nosplit
//go:norace
func (l *launch) fork() (int, syscall.Errno) {
	_ = raw(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&l.all)), uintptr(unsafe.Pointer(&l.mask)), 8)
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno == 0 && pid == 0 {
		l.board.failed, l.board.errno = l.child()
		_ = raw(unix.SYS_EXIT_GROUP, 0, 0, 0, 0)
	}
	_ = raw(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&l.mask)), 0, 8)
	return int(pid), errno
}

// child runs without the Go runtime: it must not allocate, grow its stack or
// store a pointer. Every address that it passes is within l, on the heap.
//
//go:nosplit
//go:norace
func (l *launch) child() (step, syscall.Errno) {
	_ = raw(unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0)
	if l.ownGroup {
		_ = raw(unix.SYS_SETPGID, 0, 0, 0, 0)
	}
	_ = raw(unix.SYS_SETPRIORITY, unix.PRIO_PROCESS, 0, uintptr(l.nice), 0)
	for sig := uintptr(1); sig <= lastSignal; sig++ {
		l.action.handler = uint64(l.ignored>>(sig-1)) & ignoreHandler
		_ = raw(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&l.action)), 0, 8)
	}
	if l.filter != nil {
		_ = raw(unix.SYS_CLOSE, uintptr(l.gate[1]), 0, 0, 0)
		_ = raw(unix.SYS_READ, uintptr(l.gate[0]), uintptr(unsafe.Pointer(&l.scratch)), 1, 0)
		_ = raw(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0)
		// Without the flag, older kernels slow a filtered process down to harden it.
		if errno := raw(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(l.filter)), 0); errno != 0 {
			return stepFilter, errno
		}
		const invalid = ^uintptr(0)
		for i, nr := range l.canary {
			_, _, l.board.canary[i] = syscall.RawSyscall6(nr, invalid, invalid, invalid, invalid, invalid, invalid)
		}
		self, _, _ := syscall.RawSyscall6(unix.SYS_GETPID, 0, 0, 0, 0, 0, 0)
		_ = raw(unix.SYS_KILL, self, uintptr(unix.SIGSTOP), 0, 0)
	}
	if l.argv[0] == nil {
		return 0, 0
	}
	if l.dir != nil {
		if errno := raw(unix.SYS_CHDIR, uintptr(unsafe.Pointer(l.dir)), 0, 0, 0); errno != 0 {
			return stepChdir, errno
		}
	}
	_ = raw(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&l.mask)), 0, 8)
	return stepExec, raw(unix.SYS_EXECVE, uintptr(unsafe.Pointer(l.argv[0])), uintptr(unsafe.Pointer(&l.argv[0])), uintptr(unsafe.Pointer(&l.env[0])), 0)
}

//go:nosplit
//go:norace
func raw(nr, a, b, c, d uintptr) syscall.Errno {
	_, _, errno := syscall.RawSyscall6(nr, a, b, c, d, 0, 0)
	return errno
}
