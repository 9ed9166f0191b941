//go:build darwin || freebsd

package admission

import "golang.org/x/sys/unix"

func freeSpace(dir string) (uint64, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(dir, &fs)
	return uint64(max(fs.Bavail, 0)) * uint64(fs.Bsize), err
}

func mountPoint(dir string) string {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil {
		return dir
	}
	return unix.ByteSliceToString(fs.Mntonname[:])
}
