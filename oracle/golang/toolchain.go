package golang

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/tollgate-ci/tollgate/internal/environ"
	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/internal/paths"
	"github.com/tollgate-ci/tollgate/oracle"
)

// buildSettings are the parts of "go env" that decide what is built. Naming
// them spares the go command from running the C compiler to report the rest.
var buildSettings = strings.Fields(`GOVERSION GOOS GOARCH GOFLAGS GOEXPERIMENT GOFIPS140 GOTOOLCHAIN
	GO386 GOAMD64 GOARM GOARM64 GOMIPS GOMIPS64 GOPPC64 GORISCV64 GOWASM CGO_ENABLED CC CXX AR GCCGO`)

// places are the parts of "go env" that say where things are.
var places = strings.Fields("GOROOT GOMODCACHE GOCACHE GOENV GOTMPDIR GOTELEMETRYDIR")

// toolchain is the go command on PATH, and its settings.
type toolchain struct {
	path  string
	env   map[string]string
	flags []string // GOFLAGS
	// base is the environment that it was asked in.
	base []string
}

func findToolchain(ctx context.Context, c oracle.Checkout) (*toolchain, error) {
	path, ok := environ.LookPath(c.Env, "go")
	if !ok {
		return nil, fault.Usagef("this checkout has a go.mod, but go is not on PATH; install Go, or add its bin directory to PATH")
	}
	t := &toolchain{path: path, base: c.Env}
	// The answer holds absolute paths, so the key hides them from being made portable.
	resolved, _ := filepath.EvalSymlinks(path)
	key := "go env 1 " + digest(resolved+"\x00"+strings.Join(slices.DeleteFunc(slices.Clone(c.Env), func(pair string) bool {
		return !strings.HasPrefix(pair, "GO") && !strings.HasPrefix(pair, "XDG_") && !strings.HasPrefix(pair, "HOME=") && !strings.HasPrefix(pair, "C")
	}), "\x00"))
	if data, ok := c.Memo.Recall(key); !ok || json.Unmarshal(data, &t.env) != nil {
		if err := t.ask(ctx, c, key); err != nil {
			return nil, err
		}
	}
	t.flags = words(t.env["GOFLAGS"])
	return t, nil
}

// ask runs "go env", and remembers the answer unless go is a wrapper, which may
// consult anything.
func (t *toolchain) ask(ctx context.Context, c oracle.Checkout, key string) error {
	var stdout, stderr bytes.Buffer
	// Asked without modules, so that a broken go.mod fails its own scope only.
	ask := oracle.Command{Argv: slices.Concat([]string{t.path, "env", "-json"}, buildSettings, places), Dir: c.Root, Env: []string{"GOWORK=off", "GO111MODULE=off"}}
	code, err := c.Host.Run(ctx, ask, &stdout, &stderr)
	if err != nil {
		return err
	}
	if code != 0 || json.Unmarshal(stdout.Bytes(), &t.env) != nil {
		return fault.Usagef("`%s env` failed: %s; repair the Go installation or its settings", t.path, bytes.TrimSpace(stderr.Bytes()))
	}
	own := program(t.env["GOROOT"], "bin", "go")
	if resolved, _ := filepath.EvalSymlinks(t.path); resolved != own || !filepath.IsAbs(t.env["GOENV"]) {
		return nil
	}
	sources := []string{t.path, own, t.env["GOENV"], filepath.Join(t.env["GOROOT"], "go.env")}
	for _, dir := range filepath.SplitList(environ.Get(c.Env, "PATH")) {
		sources = append(sources, program(dir, "gcc"), program(dir, "clang")) // Without one, cgo is off.
	}
	c.Memo.Remember(key, stdout.Bytes(), sources, nil)
	return nil
}

// command runs go in a directory. The go command's index of imports trusts
// sizes and modification times, so it is switched off.
func (t *toolchain) command(dir string, args ...string) oracle.Command {
	return oracle.Command{Argv: append([]string{t.path}, args...), Dir: dir, Env: []string{t.noIndex()}}
}

func (t *toolchain) noIndex() string {
	return "GODEBUG=" + strings.TrimPrefix(environ.Get(t.base, "GODEBUG")+",goindex=0", ",")
}

// commandEnv keeps a configured "go test" from answering "(cached)".
func (t *toolchain) commandEnv() []string {
	return []string{"GOFLAGS=" + strings.TrimSpace("-count=1 "+t.env["GOFLAGS"]), t.noIndex()}
}

// released reports whether a directory is in the module cache.
func (t *toolchain) released(dir string) bool {
	_, inside := paths.Below(t.env["GOMODCACHE"], dir)
	return inside
}

func (t *toolchain) caches() (dirs []string) {
	for _, dir := range []string{t.env["GOCACHE"], t.env["GOTELEMETRYDIR"], filepath.Join(t.env["GOMODCACHE"], "cache")} {
		if filepath.IsAbs(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

var wordPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`'([^']*)'|"([^"]*)"|(\S+)`) })

// words splits a list as the go command does: at spaces, except in a quoted word.
func words(list string) (all []string) {
	for _, match := range wordPattern().FindAllStringSubmatch(list, -1) {
		all = append(all, match[1]+match[2]+match[3])
	}
	return all
}

// flag returns the last value that GOFLAGS gives a flag, "true" if it stands
// alone, or else "".
func (t *toolchain) flag(name string) (value string) {
	for _, word := range t.flags {
		if n, v, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "="); strings.TrimPrefix(n, "test.") == name {
			if value = v; !hasValue {
				value = "true"
			}
		}
	}
	return value
}

// firstOn returns the first of the named flags that GOFLAGS turns on, or "".
func (t *toolchain) firstOn(names ...string) string {
	for _, name := range names {
		if value := t.flag(name); value != "" && value != "false" && (name != "pgo" || value != "off" && value != "auto") {
			return name
		}
	}
	return ""
}

// covering reports whether GOFLAGS asks for coverage.
func (t *toolchain) covering() bool {
	return t.firstOn("cover", "covermode", "coverpkg", "coverprofile") != ""
}

// doubt names a flag under which a gate's pass proves too little: it filters
// the tests, or makes the go command read files that the graph does not name.
func (t *toolchain) doubt(gate string) string {
	name := t.firstOn("overlay", "modfile", "toolexec", "pgo", "n", "vettool")
	if name == "" && gate == gateTest {
		name = t.firstOn("run", "skip", "list", "exec", "fuzz")
		if t.flag("count") == "0" {
			name = "count=0"
		} else if strings.Contains(t.flag("ldflags"), "-extld") {
			name = "ldflags for an external linker"
		}
	}
	if name == "" {
		return ""
	}
	return "GOFLAGS has -" + name
}

// program returns the path of a file in a GOROOT that can be executed.
func program(goroot string, parts ...string) string {
	path := filepath.Join(goroot, filepath.Join(parts...))
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	return path
}

// node returns the programs and settings that every package of a GOROOT is built with.
func (t *toolchain) node(goroot string) *oracle.Node {
	n := &oracle.Node{Name: "the Go toolchain", Settings: map[string]string{}}
	for _, name := range buildSettings {
		n.Settings[name] = t.env[name]
	}
	// CGO_CFLAGS and the like may be set here, and are slow to ask for.
	n.Files = []string{t.path, program(goroot, "bin", "go"), filepath.Join(goroot, "go.env")}
	if filepath.IsAbs(t.env["GOENV"]) {
		n.Dirs = []oracle.Dir{{Path: t.env["GOENV"]}}
	}
	saved, _ := os.ReadFile(t.env["GOENV"])
	for line := range strings.Lines(string(saved)) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), "="); strings.HasPrefix(name, "CGO_") || name == "PKG_CONFIG" || name == "FC" || name == "GO111MODULE" {
			n.Settings[name] = value
		}
	}
	for _, tool := range []string{"asm", "cgo", "compile", "link", "vet", "cover"} {
		n.Files = append(n.Files, program(goroot, "pkg", "tool", runtime.GOOS+"_"+runtime.GOARCH, tool))
	}
	if cc := strings.Fields(t.env["CC"]); len(cc) > 0 && t.env["CGO_ENABLED"] == "1" {
		if path, ok := environ.LookPath(t.base, cc[0]); ok {
			n.Files = append(n.Files, path)
		}
	}
	return n
}
