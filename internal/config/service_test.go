package config

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"strings"
	"testing"
)

func TestAllowsConnection(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	must(t, os.WriteFile(home+"/real", nil, 0o600))
	must(t, os.Symlink("real", home+"/link"))
	for _, c := range []struct{ services, yes, no string }{
		{"", "", "tcp:127.0.0.1:1 unix:/a"},
		{"*", "tcp:192.0.2.1:1 unix:/a fifo:/b", ""},
		{"80 :81 localhost:82", "tcp:127.0.0.1:80 udp:[::1]:81 tcp:127.9.9.9:82 tcp:0.0.0.0:80", "tcp:192.0.2.1:80 tcp:127.0.0.1:83 unix:80"},
		{"LocalHost", "tcp:[::ffff:127.0.0.1]:9", "tcp:192.0.2.1:9 unix:/a tcp:junk"},
		{"192.0.2.1 [2001:db8::1]:80 ::1", "tcp:192.0.2.1:9 tcp:[2001:db8::1]:80 tcp:[::1]:1", "tcp:192.0.2.2:9 tcp:[2001:db8::1]:81"},
		{"*:443", "tcp:192.0.2.1:443", "tcp:192.0.2.1:80 unix:/a"},
		{"/run/*.sock @bus ~/link", "unix:/run/a.sock fifo:/run/b.sock unix:@bus unix:" + home + "/real", "unix:/run/a unix:" + home},
		{"tcp:127.0.0.1:80 unix:/a", "tcp:127.0.0.1:80 unix:/a", "tcp:127.0.0.1:81 unix:/a/b"},
	} {
		wantAll(t, c.services, Gate{Services: strings.Fields(c.services)}.AllowsConnection, c.yes, c.no)
	}
}

func TestNamesAreResolvedOnlyWhenNeeded(t *testing.T) {
	var asked []string
	lookup := func(ctx context.Context, _, host string) ([]netip.Addr, error) {
		if _, bounded := ctx.Deadline(); !bounded {
			t.Error("the lookup has no deadline")
		}
		if asked = append(asked, host); host != "db" {
			return nil, errors.New("no such host")
		}
		return []netip.Addr{netip.MustParseAddr("::ffff:192.0.2.1")}, nil
	}
	allowed := func(endpoint string) bool {
		return allows([]string{"gone:5432", "db:5432", "127.0.0.1"}, endpoint, lookup)
	}
	if wantAll(t, "addresses", allowed, "tcp:127.0.0.1:5432", "tcp:192.0.2.1:80 unix:/a"); asked != nil {
		t.Errorf("looked up %q", asked)
	}
	wantAll(t, "names", allowed, "tcp:192.0.2.1:5432", "tcp:192.0.2.2:5432")
}
