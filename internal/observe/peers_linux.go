//go:build amd64 || arm64

package observe

import (
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

type protocol string

const (
	tcp protocol = "tcp"
	udp protocol = "udp"

	dnsPort = 53
)

type endpoint struct {
	protocol protocol
	at       netip.AddrPort
}

type port struct {
	protocol protocol
	number   uint16
}

func (e endpoint) port() port { return port{e.protocol, e.at.Port()} }

// named is a unix socket or a FIFO.
type named struct {
	name string
	file inode
}

// peers holds whom the command talked to, and what it served itself. They are
// compared only at the end, since a client may poll before its server is up.
type peers struct {
	reached, own map[endpoint]bool
	ownPorts     map[port]bool
	unnamed      map[uint64]bool // the inodes of own sockets whose address is not known

	reachedNames map[named]bool
	ownNames     map[string]bool
	ownFiles     map[inode]bool
}

func newPeers() *peers {
	return &peers{
		reached: map[endpoint]bool{}, own: map[endpoint]bool{}, ownPorts: map[port]bool{}, unnamed: map[uint64]bool{},
		reachedNames: map[named]bool{}, ownNames: map[string]bool{}, ownFiles: map[inode]bool{},
	}
}

func (p *peers) serve(e endpoint) { p.own[e], p.ownPorts[e.port()] = true, true }

func (p *peers) reachFile(kind string, at place) {
	p.reachedNames[named{kind + ":" + at.path, inodeOf(at.stamp)}] = true
}

// recognise finds out whether to is an own socket that never asked for its
// address, as a UDP client does not.
func (p *peers) recognise(k *task, to endpoint) {
	if len(p.unnamed) == 0 || p.reached[to] || p.ownPorts[to.port()] || to.at.Port() == dnsPort || !isLocal(to.at.Addr()) {
		return
	}
	for _, socket := range receivers(k.proc, to.protocol)[to.at.Port()] {
		if p.unnamed[socket] {
			p.ownPorts[to.port()] = true
		}
	}
}

// foreign returns what the command reached and did not serve.
func (p *peers) foreign() []string {
	found := map[string]bool{}
	var taken map[port]bool
	for e := range p.reached {
		if p.own[e] || e.at.Port() == dnsPort {
			continue
		}
		// The command had this port at another address, such as the wildcard. It is
		// gone by now, so whoever still has the port is someone else.
		if p.ownPorts[e.port()] && isLocal(e.at.Addr()) {
			if taken == nil {
				taken = takenPorts()
			}
			if !taken[e.port()] {
				continue
			}
		}
		found[string(e.protocol)+":"+e.at.String()] = true
	}
	for n := range p.reachedNames {
		if !p.ownNames[n.name] && !p.ownFiles[n.file] {
			found[n.name] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}

func isNameService(socket string) bool {
	dir := strings.TrimPrefix(filepath.Dir(socket), "/var")
	return dir == "/run/nscd" || dir == "/run/systemd/resolve" || dir == "/run/systemd/userdb"
}

// isLocal reports whether addr is one of this host's, which is so if it can be bound.
func isLocal(addr netip.Addr) bool {
	if addr.IsLoopback() || addr.IsUnspecified() {
		return true
	}
	family, local := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: addr.As16()})
	if addr.Is4() {
		family, local = unix.AF_INET, &unix.SockaddrInet4{Addr: addr.As4()}
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return addr.IsGlobalUnicast() && unix.Bind(fd, local) == nil
}

func takenPorts() map[port]bool {
	taken := map[port]bool{}
	for _, protocol := range []protocol{tcp, udp} {
		for number := range receivers("/proc/self", protocol) {
			taken[port{protocol, number}] = true
		}
	}
	return taken
}

// receivers returns, by port, the inodes of the sockets that a process could reach.
func receivers(proc string, p protocol) map[uint16][]uint64 {
	const localField, stateField, inodeField, listening = 1, 3, 9, "0A"
	found := map[uint16][]uint64{}
	for _, version := range []string{"", "6"} {
		table, _ := os.ReadFile(proc + "/net/" + string(p) + version) // There may be no IPv6.
		for line := range strings.Lines(string(table)) {
			fields := strings.Fields(line)
			if len(fields) <= inodeField || p == tcp && fields[stateField] != listening {
				continue
			}
			_, hex, _ := strings.Cut(fields[localField], ":")
			if number, err := strconv.ParseUint(hex, 16, 16); err == nil {
				socket, _ := strconv.ParseUint(fields[inodeField], 10, 64)
				found[uint16(number)] = append(found[uint16(number)], socket)
			}
		}
	}
	return found
}
