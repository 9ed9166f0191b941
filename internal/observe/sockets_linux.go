//go:build amd64 || arm64

package observe

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tollgate-ci/tollgate/cache/footprint"
)

// address is a sockaddr.
type address struct {
	family uint16
	inet   netip.AddrPort // valid for the internet families
	path   string         // a unix socket's; an abstract name begins with NUL
}

func (c *call) address(pointer uint64, length uint32) (address, bool) {
	raw := make([]byte, min(length, unix.SizeofSockaddrAny))
	if pointer == 0 || len(raw) < 2 || !c.read(pointer, raw) {
		return address{}, false
	}
	a := address{family: binary.NativeEndian.Uint16(raw)}
	switch {
	case a.family == unix.AF_INET && len(raw) >= 8:
		a.inet = netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:8])), binary.BigEndian.Uint16(raw[2:]))
	case a.family == unix.AF_INET6 && len(raw) >= 24:
		a.inet = netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:24])).Unmap(), binary.BigEndian.Uint16(raw[2:]))
	case a.family == unix.AF_UNIX && len(raw) > 2 && raw[2] == 0:
		a.path = string(raw[2:])
	case a.family == unix.AF_UNIX:
		a.path = unix.ByteSliceToString(raw[2:])
	}
	return a, true
}

func (a address) abstract() (string, bool) {
	name, ok := strings.CutPrefix(a.path, "\x00")
	return "unix:@" + strings.ReplaceAll(name, "\x00", "@"), ok
}

// socket returns the inode of the socket that is the call's first argument.
func (c *call) socket() uint64 {
	var st unix.Stat_t
	_ = unix.Stat(c.descriptor(c.fd(0)), &st) // If there is none, the call fails too.
	return st.Ino
}

// endpoint joins a with the protocol of the call's socket.
func (c *call) endpoint(a address) endpoint {
	var name [32]byte
	_, err := unix.Getxattr(c.descriptor(c.fd(0)), "system.sockprotoname", name[:])
	if err != nil || strings.Contains(string(name[:]), "TCP") {
		return endpoint{tcp, a.inet}
	}
	return endpoint{udp, a.inet}
}

func bind(c *call) {
	a, ok := c.address(c.args[1], uint32(c.args[2]))
	_, abstract := a.abstract()
	switch {
	case !ok:
	case a.path != "" && !abstract:
		if p, ok := c.resolve(name{dir: unix.AT_FDCWD, path: a.path}); ok {
			c.serveFile(p)
		}
	case abstract || a.inet.Port() != 0:
		c.onReturn(func(o outcome) {
			if o.errno == 0 && !o.lost {
				c.serve(a)
			}
		})
	default:
		listen(c)
	}
}

// listen notes a socket whose address the kernel may pick.
func listen(c *call) { c.peers.unnamed[c.socket()] = true }

// getsockname is how a program learns which address the kernel picked.
func getsockname(c *call) {
	if len(c.peers.unnamed) == 0 {
		return
	}
	socket := c.socket()
	var room, length [4]byte
	if !c.peers.unnamed[socket] || !c.read(c.args[2], room[:]) {
		return
	}
	c.onReturn(func(o outcome) {
		if o.errno != 0 || o.lost || !c.read(c.args[2], length[:]) {
			return
		}
		if a, ok := c.address(c.args[1], min(binary.NativeEndian.Uint32(room[:]), binary.NativeEndian.Uint32(length[:]))); ok {
			c.serve(a)
			delete(c.peers.unnamed, socket)
		}
	})
}

func (c *call) serve(a address) {
	if name, ok := a.abstract(); ok {
		c.peers.ownNames[name] = true
	} else if a.inet.IsValid() {
		c.peers.serve(c.endpoint(a))
	}
}

// serveFile handles a call that makes a socket or a FIFO at p.
func (c *call) serveFile(p place) {
	c.create(p)
	c.onWrite(p, func(ok bool) {
		if now, _ := footprint.Lstat(p.path); ok {
			c.peers.ownNames["unix:"+p.path] = true
			c.peers.ownFiles[inodeOf(now)] = now.Exists
		}
	})
}

func connect(c *call) {
	a, ok := c.address(c.args[1], uint32(c.args[2]))
	if ok && a.inet.IsValid() {
		if to := c.endpoint(a); to.protocol == udp {
			c.peers.unnamed[c.socket()] = true
			c.dialled = &dial{fd: c.fd(0), to: to}
			c.peers.recognise(c.task, to)
			return
		}
	}
	if ok {
		c.reach(a)
	}
}

func sendto(c *call) {
	if a, ok := c.address(c.args[4], uint32(c.args[5])); ok {
		c.reach(a)
	}
}

// sendMessages handles sendmsg and sendmmsg, whose headers begin alike.
func (c *call) sendMessages(count uint32) {
	const stride, most = unix.SizeofMsghdr + 8, 1024
	for i := range uint64(min(count, most)) {
		var header [12]byte // the address and its length
		if !c.read(c.args[1]+i*stride, header[:]) {
			return
		}
		if a, ok := c.address(binary.NativeEndian.Uint64(header[:]), binary.NativeEndian.Uint32(header[8:])); ok {
			c.reach(a)
		}
	}
}

// reach notes that the command tried to talk to a.
func (c *call) reach(a address) {
	switch abstractName, abstract := a.abstract(); {
	case a.inet.IsValid():
		to := c.endpoint(a)
		if to.protocol == udp {
			c.peers.unnamed[c.socket()] = true // Replies will be sent to it.
		}
		c.peers.recognise(c.task, to)
		c.peers.reached[to] = true
	case abstract:
		c.peers.reachedNames[named{name: abstractName}] = true
	case a.path != "":
		if isNameService(a.path) {
			return
		}
		if p, ok := c.resolve(name{dir: unix.AT_FDCWD, path: a.path, follow: true}); ok {
			c.files.meet(p).use()
			c.peers.reachFile("unix", p)
		}
	case a.family != unix.AF_NETLINK && a.family != unix.AF_UNSPEC:
		c.mustFail(fmt.Sprintf("it used a socket of family %d, which the observer does not know", a.family))
	}
}

// dial is a UDP connect. It sends nothing, and resolvers make one only to ask
// which route it would take. Sends without an address are not trapped, so the
// thread is followed call by call, and the connect counts unless the thread does
// no more than look at the socket and let it go.
type dial struct {
	fd int
	to endpoint
}

// follow is given each call that a thread makes after a dial.
func (p *peers) follow(c *call, nr uint64) {
	switch {
	case c.dialled == nil:
	case (nr == unix.SYS_CLOSE || nr == unix.SYS_CONNECT) && c.fd(0) == c.dialled.fd:
		c.dialled = nil
	case nr == unix.SYS_GETSOCKNAME, nr == unix.SYS_GETPEERNAME, nr == unix.SYS_GETSOCKOPT, nr == unix.SYS_SETSOCKOPT,
		nr == unix.SYS_EPOLL_CTL, nr == unix.SYS_RT_SIGRETURN:
	default:
		p.settle(c.task)
	}
}

// settle counts a thread's dial, if it has one.
func (p *peers) settle(k *task) {
	if k.dialled != nil {
		p.reached[k.dialled.to] = true
		k.dialled = nil
	}
}
