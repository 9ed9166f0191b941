package embedded

import (
	"encoding/binary"
	"math"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A futex on the file's page costs nothing while idle and, unlike inotify, has
// no per-user limit and no delay on closing.
const futexWait, futexWake = 0, 1

func (b *bell) wake() { b.futex(futexWake, math.MaxInt32, 0) }

// sleep waits for a wake while the tone is t, and reports whether it could.
func (b *bell) sleep(t tone, limit time.Duration) bool {
	return b.futex(futexWait, binary.NativeEndian.Uint32(t[:]), max(limit, 0))
}

// futex leaves the mapping for the kernel alone to read, so that a truncated
// file is an error here and never a SIGBUS.
func (b *bell) futex(op uintptr, value uint32, limit time.Duration) bool {
	raw, err := b.file.SyscallConn()
	if err != nil {
		return false
	}
	var word []byte
	closed := raw.Control(func(fd uintptr) {
		word, err = unix.Mmap(int(fd), 0, len(tone{}), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	})
	if closed != nil || err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(word) }()
	timeout := unix.NsecToTimespec(int64(limit))
	_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&word[0])), op, uintptr(value), uintptr(unsafe.Pointer(&timeout)), 0, 0)
	return errno == 0 || errno == unix.EAGAIN || errno == unix.EINTR || errno == unix.ETIMEDOUT
}
