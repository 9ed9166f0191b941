package config

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
)

const lookupTimeout = 2 * time.Second

// service is one entry under services.
type service struct {
	path string // a glob for a socket or named pipe; else host is set
	host string // "*" for any
	port uint16 // 0 for any
}

type lookupFunc func(ctx context.Context, network, host string) ([]netip.Addr, error)

// AllowsConnection reports whether the gate's services cover an endpoint of the form
// tcp:IP:PORT, udp:IP:PORT, unix:PATH or fifo:PATH. It looks host names up only if
// no other entry covers the endpoint, and a name that does not resolve covers nothing.
func (g Gate) AllowsConnection(endpoint string) bool {
	return allows(g.Services, endpoint, net.DefaultResolver.LookupNetIP)
}

func allows(services []string, endpoint string, lookup lookupFunc) bool {
	if slices.Contains(services, "*") {
		return true
	}
	network, address, _ := strings.Cut(endpoint, ":")
	isPath := network == "unix" || network == "fifo"
	peer, err := netip.ParseAddrPort(address)
	isIP := err == nil && (network == "tcp" || network == "udp")
	var names []string
	for _, text := range services {
		s, err := parseService(text)
		switch {
		case err != nil:
		case s.path != "":
			if isPath && coversPath(s.path, address) {
				return true
			}
		case !isIP || s.port != 0 && s.port != peer.Port():
		case s.host == "*":
			return true
		case s.host == "localhost":
			// Connecting to the unspecified address reaches this host too.
			if ip := plain(peer.Addr()); ip.IsLoopback() || ip.IsUnspecified() {
				return true
			}
		default:
			if ip, err := netip.ParseAddr(s.host); err != nil {
				names = append(names, s.host)
			} else if plain(ip) == plain(peer.Addr()) {
				return true
			}
		}
	}
	return slices.ContainsFunc(names, func(name string) bool {
		ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
		defer cancel()
		ips, _ := lookup(ctx, "ip", name)
		return slices.ContainsFunc(ips, func(ip netip.Addr) bool { return plain(ip) == plain(peer.Addr()) })
	})
}

func plain(ip netip.Addr) netip.Addr { return ip.Unmap().WithZone("") }

func coversPath(glob, name string) bool {
	if rest, ok := strings.CutPrefix(glob, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return false
		}
		glob = filepath.ToSlash(filepath.Join(home, rest))
	}
	if glob == name || doublestar.MatchUnvalidated(glob, name) {
		return true
	}
	// One socket often has two names, as /var/run is a link to /run.
	listed, err1 := os.Stat(glob)
	used, err2 := os.Stat(name)
	return err1 == nil && err2 == nil && os.SameFile(listed, used)
}

func checkService(text string) error {
	_, err := parseService(text)
	return err
}

func parseService(text string) (service, error) {
	// Accept an endpoint just as messages print it.
	if network, rest, _ := strings.Cut(text, ":"); slices.Contains([]string{"tcp", "udp", "unix", "fifo"}, network) &&
		strings.ContainsAny(rest, ":/@") && !strings.HasPrefix(rest, "//") {
		text = rest
	}
	if strings.HasPrefix(text, "/") || strings.HasPrefix(text, "~/") || strings.HasPrefix(text, "@") {
		return service{path: text}, checkGlob(text)
	}
	if madeOf(text, "0123456789") {
		text = ":" + text
	}
	var s service
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
	} else if n, err := strconv.ParseUint(port, 10, 16); err == nil && n > 0 {
		s.port = uint16(n)
	} else {
		return s, errors.New("has no valid port; write HOST:PORT, with a port from 1 to 65535")
	}
	if host == "" && s.port != 0 {
		host = "localhost"
	}
	if _, err := netip.ParseAddr(host); err == nil {
		s.host = host
	} else if isName := madeOf(host, alphanumeric+"._-") && !madeOf(host, "0123456789.-"); isName || host == "*" {
		s.host = strings.ToLower(host)
	} else {
		return s, errors.New(`is not a service; write HOST:PORT, PORT, HOST, a socket's absolute path, or "*"`)
	}
	return s, nil
}
