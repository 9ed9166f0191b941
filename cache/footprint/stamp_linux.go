package footprint

import (
	"io/fs"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Trusted reports whether equal stamps prove equal content on this platform.
const Trusted = true

func identify(info fs.FileInfo, s *Stamp) {
	if st, ok := info.Sys().(*syscall.Stat_t); ok {
		s.Dev, s.Ino, s.Ctime = uint64(st.Dev), st.Ino, st.Ctim.Nano() //nolint:unconvert // Dev is narrower on some architectures.
	}
}

// Settle returns once every later write is sure to be stamped after t. The
// kernel stamps files from a clock that lags by up to one tick.
func Settle(t time.Time) {
	var now unix.Timespec
	for unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) == nil && now.Nano() <= t.UnixNano() && time.Since(t) < time.Second {
		time.Sleep(500 * time.Microsecond)
	}
}
