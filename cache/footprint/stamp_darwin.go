package footprint

import (
	"io/fs"
	"syscall"
	"time"
)

// Trusted reports whether equal stamps prove equal content on this platform.
const Trusted = true

func identify(info fs.FileInfo, s *Stamp) {
	if st, ok := info.Sys().(*syscall.Stat_t); ok {
		s.Dev, s.Ino, s.Ctime = uint64(st.Dev), st.Ino, st.Ctimespec.Nano()
	}
}

// Settle returns once every later write is sure to be stamped after t.
func Settle(t time.Time) { time.Sleep(time.Millisecond - time.Since(t)) }
