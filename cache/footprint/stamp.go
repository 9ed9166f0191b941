package footprint

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"
)

// Stamp identifies one version of a file without reading it. It rests on the
// change time, which no program can set back. The zero Stamp is an absent path.
type Stamp struct {
	Exists       bool
	Mode         fs.FileMode
	Dev, Ino     uint64
	Size         int64
	Mtime, Ctime int64 // nanoseconds since 1970
}

// Lstat stamps path without following a final symlink. A path that cannot
// exist, such as one below a file, is absent; any other failure is an error.
func Lstat(path string) (Stamp, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENAMETOOLONG) {
		return Stamp{}, nil
	}
	if err != nil {
		return Stamp{}, err
	}
	return Of(info), nil
}

// Of stamps a file that has been stat'ed.
func Of(info fs.FileInfo) Stamp {
	s := Stamp{Exists: true, Mode: info.Mode(), Size: info.Size(), Mtime: info.ModTime().UnixNano()}
	identify(info, &s)
	return s
}

// ChangedSince reports whether the file may have been written after t. It sees
// every write made once Settle(t) has returned.
func (s Stamp) ChangedSince(t time.Time) bool {
	changed := s.Ctime
	if changed%int64(time.Second) == 0 {
		// The filesystem may round down, FAT by as much as two seconds.
		changed += int64(2 * time.Second)
	}
	return s.Exists && changed > t.UnixNano()
}

// WrittenAfter is ChangedSince, but discounts a change time far in the future,
// which comes from another clock and would otherwise bar a file for good.
func (s Stamp) WrittenAfter(t time.Time) bool {
	return s.ChangedSince(t) && !s.ChangedSince(time.Now().Add(time.Minute))
}
