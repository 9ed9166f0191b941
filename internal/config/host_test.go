package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestLoadHost(t *testing.T) {
	home := t.TempDir()
	t.Chdir(home)
	env := map[string]string{"TOLLGATE_HOME": "."}
	load := func() (Host, error) { return LoadHost(func(name string) string { return env[name] }) }
	loads := func(limit uint64, trust ...string) {
		t.Helper()
		got, err := load()
		must(t, err)
		if diff := cmp.Diff(Host{CacheDir: filepath.Join(home, "cache"), ConfigDir: home, Trust: trust, CacheLimit: limit}, got); diff != "" {
			t.Error(diff)
		}
	}
	refuses := func(parts ...string) {
		t.Helper()
		_, err := load()
		wantUsage(t, err, parts...)
	}
	loads(0)
	must(t, os.WriteFile("config.yaml", []byte("trust: [a, b]\ncache_limit: 2GiB\n"), 0o600))
	loads(2<<30, "a", "b")
	env["TOLLGATE_TRUST"], env["TOLLGATE_CACHE_LIMIT"] = "c, d,", "5 MB"
	loads(5e6, "c", "d")
	env["TOLLGATE_CACHE_LIMIT"] = "lots"
	refuses("TOLLGATE_CACHE_LIMIT", "not a size")
	must(t, os.WriteFile("config.yaml", []byte("\ncache-limit: 2GiB\n"), 0o600))
	refuses(filepath.Join(home, "config.yaml")+":2:", `did you mean "cache_limit"`)
	env["TOLLGATE_HOME"] = "config.yaml"
	refuses("is a file", "TOLLGATE_HOME")
}

func TestDefaultHostDirectories(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("XDG_CONFIG_HOME", "")
	unset := func(string) string { return "" }
	h, err := LoadHost(unset)
	must(t, err)
	for _, dir := range []string{h.CacheDir, h.ConfigDir} {
		if !strings.HasPrefix(dir, home) || filepath.Base(dir) != "tollgate" || h.CacheDir == h.ConfigDir {
			t.Errorf("got %+v", h)
		}
	}
	t.Setenv("HOME", "")
	_, err = LoadHost(unset)
	wantUsage(t, err, "set TOLLGATE_HOME")
}
