//go:build amd64 || arm64

package observe

import (
	"fmt"
	"net"
	"net/netip"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func loopback(port string) *unix.SockaddrInet4 {
	return &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: must(strconv.Atoi(port))}
}

func init() {
	socket := func(kind int) int { return must(unix.Socket(unix.AF_INET, kind, 0)) }
	modes["dial"] = func(args []string) { _, _ = net.Dial(args[0], args[1]) }
	modes["serve"] = func(args []string) {
		l := must(net.Listen(args[0], args[1]))
		must(net.Dial(args[0], l.Addr().String()))
	}
	modes["reserve"] = func([]string) {
		fd := socket(unix.SOCK_STREAM)
		check(unix.Bind(fd, loopback("0")))
		fmt.Println(must(unix.Getsockname(fd)).(*unix.SockaddrInet4).Port)
	}
	modes["bind-then-dial"] = func(args []string) {
		_ = unix.Bind(socket(unix.SOCK_STREAM), &unix.SockaddrInet4{Addr: netip.MustParseAddr(args[0]).As4(), Port: loopback(args[1]).Port})
		check(unix.Connect(socket(unix.SOCK_STREAM), loopback(args[1])))
	}
	modes["udp-echo"] = func([]string) {
		server := must(net.ListenPacket("udp", "127.0.0.1:0"))
		_, port, _ := net.SplitHostPort(server.LocalAddr().String())
		check(unix.Sendto(socket(unix.SOCK_DGRAM), []byte("x"), 0, loopback(port)))
		_, client, err := server.ReadFrom(make([]byte, 1))
		check(err)
		must(server.WriteTo([]byte("x"), client))
	}
	modes["udp"] = func(args []string) {
		debug.SetGCPercent(-1)
		fd, to := socket(unix.SOCK_DGRAM), loopback(args[1])
		raw := unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: to.Addr, Port: uint16(to.Port>>8 | to.Port<<8)}
		switch args[0] {
		case "sendto":
			check(unix.Sendto(fd, []byte("x"), 0, to))
		case "sendmsg":
			check(unix.Sendmsg(fd, []byte("x"), nil, to, 0))
		case "sendmmsg":
			var messages [2]struct {
				unix.Msghdr
				_ uint32
			}
			messages[1].Name, messages[1].Namelen = (*byte)(unsafe.Pointer(&raw)), unix.SizeofSockaddrInet4
			_, _, _ = unix.Syscall6(unix.SYS_SENDMMSG, uintptr(fd), uintptr(unsafe.Pointer(&messages)), 2, 0, 0, 0)
		case "write":
			check(unix.Connect(fd, to))
			must(unix.Write(fd, []byte("x")))
			unix.Close(fd)
		case "route":
			// With signals blocked, the scheduler can put no call of its own in between.
			var name [16]byte
			size := uint32(len(name))
			check(unix.PthreadSigmask(unix.SIG_BLOCK, &unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, nil))
			askRoute(uintptr(fd), &raw, &name, &size)
		}
	}
}

//go:nosplit
//go:norace
func askRoute(fd uintptr, to *unix.RawSockaddrInet4, name *[16]byte, size *uint32) {
	_ = raw(unix.SYS_CONNECT, fd, uintptr(unsafe.Pointer(to)), unix.SizeofSockaddrInet4, 0)
	_ = raw(unix.SYS_GETSOCKNAME, fd, uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(size)), 0)
	_ = raw(unix.SYS_CLOSE, fd, 0, 0, 0)
}

func TestConnections(t *testing.T) {
	server := must(net.Listen("tcp", "127.0.0.1:0"))
	datagrams := must(net.ListenPacket("udp", "127.0.0.1:0"))
	// Bound and not listening, it refuses connections.
	closed := must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	check(unix.Bind(closed, loopback("0")))
	abstract := must(net.Listen("unix", fmt.Sprint("@observe-", unix.Getpid())))
	t.Cleanup(func() { server.Close(); datagrams.Close(); abstract.Close(); unix.Close(closed) })
	ports := strings.NewReplacer(
		"TCP", fmt.Sprint(server.Addr().(*net.TCPAddr).Port),
		"UDP", fmt.Sprint(datagrams.LocalAddr().(*net.UDPAddr).Port),
		"CLOSED", fmt.Sprint(must(unix.Getsockname(closed)).(*unix.SockaddrInet4).Port),
		"ABSTRACT", abstract.Addr().String())

	for _, c := range []struct{ name, script, want string }{
		{"another's server", "$H dial tcp 127.0.0.1:TCP", "tcp:127.0.0.1:TCP"},
		{"refused", "$H dial tcp 127.0.0.1:CLOSED", "tcp:127.0.0.1:CLOSED"},
		{"own server", "$H serve tcp 127.0.0.1:0", ""},
		{"own port, closed", "$H dial tcp 127.0.0.1:$($H reserve)", ""},
		{"failed bind", "$H bind-then-dial 127.0.0.1 TCP", "tcp:127.0.0.1:TCP"},
		{"same port, other address", "$H bind-then-dial 127.0.0.2 TCP", "tcp:127.0.0.1:TCP"},
		{"sendto", "$H udp sendto UDP", "udp:127.0.0.1:UDP"},
		{"sendmsg", "$H udp sendmsg UDP", "udp:127.0.0.1:UDP"},
		{"sendmmsg", "$H udp sendmmsg UDP", "udp:127.0.0.1:UDP"},
		{"connected datagram", "$H udp write UDP", "udp:127.0.0.1:UDP"},
		{"route only", "$H udp route UDP", ""},
		{"own datagrams", "$H udp-echo", ""},
		{"missing socket", "$H dial unix s", "unix:ROOT/s"},
		{"own socket, polled early", "$H dial unix s; $H serve unix s", ""},
		{"own socket in an ignored directory", "cd ../tmp; $H serve unix s", ""},
		{"abstract", "$H dial unix ABSTRACT; $H serve unix ABSTRACT-own", "unix:ABSTRACT"},
		{"another's fifo", ": <>pipe", "fifo:ROOT/pipe"},
		{"own fifo", "mkfifo p; mv p q; echo >q & cat q", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newSandbox(t, "mkfifo pipe")
			got := strings.Join(s.observe(ports.Replace(c.script)).Footprint.Connections, " ")
			if want := strings.ReplaceAll(ports.Replace(c.want), "ROOT", s.root); got != want {
				t.Errorf("connections are %q, want %q", got, want)
			}
		})
	}
}

func TestNameServiceDoesNotCount(t *testing.T) {
	p := newPeers()
	p.reached[endpoint{udp, netip.MustParseAddrPort("127.0.0.53:53")}] = true
	p.reached[endpoint{udp, netip.MustParseAddrPort("127.0.0.53:54")}] = true
	if got := fmt.Sprint(p.foreign()); got != "[udp:127.0.0.53:54]" {
		t.Errorf("connections are %s", got)
	}
	for path, want := range map[string]bool{
		"/var/run/nscd/socket": true, "/run/systemd/userdb/io.systemd.Machine": true,
		"/run/systemd/resolve/io.systemd.Resolve": true, "/run/nscd/../db.sock": false, "/tmp/run/nscd/socket": false,
	} {
		if isNameService(path) != want {
			t.Errorf("isNameService(%q) is %v", path, !want)
		}
	}
}
