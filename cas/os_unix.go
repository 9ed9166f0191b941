//go:build unix

package cas

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// The lock is on the directory itself: a lock file could be deleted under its
// holder, and a second writer would then lock a new one.
const (
	lockName = "."
	lockFlag = os.O_RDONLY
)

func mapFile(f *os.File, size int64) ([]byte, error) {
	return unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}

func unmap(mem []byte) {
	_ = unix.Munmap(mem) // fails only if mem is nil
}

func diskFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func syncDir(open func(string) (*os.File, error), name string, sync func(*os.File) error) error {
	dir, err := open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return sync(dir)
}
