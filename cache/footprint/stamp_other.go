//go:build !linux && !darwin

package footprint

import (
	"io/fs"
	"time"
)

// Trusted reports whether equal stamps prove equal content on this platform.
// Here a stat gives only the modification time, which programs can set.
const Trusted = false

func identify(_ fs.FileInfo, s *Stamp) { s.Ctime = s.Mtime }

// Settle returns once every later write is sure to be stamped after t.
func Settle(t time.Time) { time.Sleep(20*time.Millisecond - time.Since(t)) }
