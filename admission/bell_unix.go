//go:build unix

package admission

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// bell is a named pipe through which other processes wake this one. Without it,
// a run still looks at the table every tick.
type bell struct {
	rung chan struct{}
	pipe *os.File
}

func bellPath(dir, id string) string { return filepath.Join(dir, "bell-"+filepath.Base(id)) }

func newBell(dir, id string) *bell {
	b, path := &bell{rung: make(chan struct{}, 1)}, bellPath(dir, id)
	if os.MkdirAll(dir, 0o700) != nil || unix.Mkfifo(path, 0o600) != nil {
		return b
	}
	// Opened for writing too, so that it never reads as ended.
	b.pipe, _ = os.OpenFile(path, os.O_RDWR|unix.O_NONBLOCK, 0)
	go func() {
		for buf := make([]byte, 64); ; {
			if _, err := b.pipe.Read(buf); err != nil {
				return
			}
			select {
			case b.rung <- struct{}{}:
			default:
			}
		}
	}()
	return b
}

func (b *bell) close() {
	if b.pipe != nil {
		os.Remove(b.pipe.Name())
		b.pipe.Close()
	}
}

func ring(dir, id string) {
	if fd, err := unix.Open(bellPath(dir, id), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Write(fd, []byte{0}) // A full pipe has been rung already.
		unix.Close(fd)
	}
}

// dropBell removes a dead process's bell.
func dropBell(dir, id string) { os.Remove(bellPath(dir, id)) }
