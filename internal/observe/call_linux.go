//go:build amd64 || arm64

package observe

import (
	"bytes"
	"errors"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tollgate-ci/tollgate/cache/footprint"
)

// call is a system call that a thread is about to make.
type call struct {
	*tracer
	*task
	args [6]uint64
}

// onReturn runs f when the call has returned. That costs one more stop.
func (c *call) onReturn(f func(outcome)) { c.after = append(c.after, f) }

// mustFail gives up on the record unless the call turns out to fail.
func (c *call) mustFail(reason string) {
	c.onReturn(func(o outcome) {
		if o.errno == 0 {
			c.giveUp("%s", reason)
		}
	})
}

// onWrite tells f whether the call, which is to change p, did so.
func (c *call) onWrite(p place, f func(done bool)) {
	c.onReturn(func(o outcome) {
		if o.lost {
			now, _ := footprint.Lstat(p.path)
			f(now != p.stamp)
			return
		}
		f(o.errno == 0)
	})
}

// read fills into from the thread's memory.
func (c *call) read(address uint64, into []byte) bool {
	const reason = "the memory of one of its processes cannot be read"
	n, err := readMemory(c.tid, address, into)
	switch {
	case err == nil && n == len(into):
		return true
	case err == nil, errors.Is(err, unix.EFAULT):
		c.mustFail(reason)
	case !errors.Is(err, unix.ESRCH):
		c.giveUp("%s: %v", reason, err)
	}
	return false
}

// text reads a path from the thread's memory. A null pointer is the empty path.
func (c *call) text(address uint64) (string, bool) {
	if address == 0 {
		return "", true
	}
	// No read crosses a page boundary, since the next page may not be mapped.
	const page, chunk = 4096, 256
	for n := 0; n < len(c.buf); {
		at := address + uint64(n)
		part := c.buf[n:min(len(c.buf), n+chunk, n+int(page-at%page))]
		if !c.read(at, part) {
			return "", false
		}
		if end := bytes.IndexByte(part, 0); end >= 0 {
			return string(c.buf[:n+end]), true
		}
		n += len(part)
	}
	return "", false // The kernel refuses it too.
}

// descriptor returns the link in /proc to one of the thread's open files.
func (k *task) descriptor(fd int) string {
	if fd == unix.AT_FDCWD {
		return k.proc + "/cwd"
	}
	return k.proc + "/fd/" + strconv.Itoa(fd)
}

// fd returns an argument that is a descriptor. None stands for the working directory.
func (c *call) fd(arg int) int {
	if arg == none {
		return unix.AT_FDCWD
	}
	return int(int32(c.args[arg]))
}

const none = -1

// operand says which arguments of a call name a file.
type operand struct {
	dir, path, flags int
	follow           bool // a final symlink, unless the flags say otherwise
}

func byPath(path int) operand          { return operand{none, path, none, true} }
func byFD(fd int) operand              { return operand{fd, none, none, true} }
func at(dir, path int) operand         { return operand{dir, path, none, true} }
func (o operand) link() operand        { o.follow = false; return o }
func (o operand) with(arg int) operand { o.flags = arg; return o }

// name is a path as a call spelled it.
type name struct {
	dir    int
	path   string // empty for dir itself
	follow bool
	inRoot bool // dir stands in for the root directory
}

func (c *call) name(o operand) (name, bool) {
	n, ok := name{dir: c.fd(o.dir), follow: o.follow}, true
	if o.path != none {
		n.path, ok = c.text(c.args[o.path])
	}
	if o.flags != none {
		flags := c.args[o.flags]
		n.follow = flags&unix.AT_SYMLINK_NOFOLLOW == 0 && (n.follow || flags&unix.AT_SYMLINK_FOLLOW != 0)
	}
	return n, ok && (n.path != "" || o.dir != none)
}

// locate resolves an operand, which may be a bare descriptor.
func (c *call) locate(o operand) (place, bool) {
	n, ok := c.name(o)
	if !ok {
		return place{}, false
	}
	return c.resolve(n)
}

// locatePath resolves an operand that has a path. A bare descriptor was recorded
// when it was opened.
func (c *call) locatePath(o operand) (place, bool) {
	n, ok := c.name(o)
	if !ok || n.path == "" {
		return place{}, false
	}
	return c.resolve(n)
}

// locateEntry resolves an operand that names an entry in a directory, for a call
// that does not follow a final symlink even when a slash comes after it.
func (c *call) locateEntry(o operand) (place, bool) {
	n, ok := c.name(o.link())
	if n.path = strings.TrimRight(n.path, "/"); !ok || n.path == "" {
		return place{}, false
	}
	return c.resolve(n)
}
