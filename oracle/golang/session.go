package golang

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/environ"
	"github.com/tollgate-ci/tollgate/internal/paths"
	"github.com/tollgate-ci/tollgate/oracle"
)

// toolGC trades the toolchain's memory for its CPU. It changes no output.
const toolGC = "GOGC=400"

// session is a series of go commands on the packages of one scope.
type session struct {
	w       *workspace
	scope   *scope
	host    oracle.Host
	root    string   // the checkout, as the go command sees it
	dir     *os.File // see stableRoot; nil when building in place
	scratch string
	flags   []string
	built   map[*target]oracle.Built
}

// attempt is one go command on some targets. It enters in s.built those that it
// settles, and returns the rest of the command's output.
type attempt func(ctx context.Context, s *session, targets []*target) ([]byte, error)

// build settles every unit, scope by scope.
func (w *workspace) build(ctx context.Context, b oracle.Build, verb string, try attempt) ([]oracle.Built, error) {
	built := map[*target]oracle.Built{}
	byScope := map[*scope][]*target{}
	for _, u := range b.Units {
		t := w.targets[u]
		if t.pkg != nil {
			byScope[t.scope] = append(byScope[t.scope], t)
			continue
		}
		whole := w.tools.command(w.abs(t.scope.dir), append([]string{verb}, t.scope.patterns(t.module)...)...)
		whole.Env = append(w.tools.commandEnv(), "GOWORK="+t.scope.work)
		built[t] = oracle.Built{Then: &whole}
	}
	for _, scope := range w.scopes {
		if targets := byScope[scope]; targets != nil {
			s := &session{w: w, scope: scope, host: b.Host, root: w.Root, built: built}
			if err := s.build(ctx, b, targets, try); err != nil {
				return nil, err
			}
		}
	}
	results := make([]oracle.Built, len(b.Units))
	for i, u := range b.Units {
		results[i] = built[w.targets[u]]
	}
	return results, nil
}

func (s *session) build(ctx context.Context, b oracle.Build, targets []*target, try attempt) (err error) {
	if s.scratch, err = s.host.TempDir(); err != nil {
		return err
	}
	if s.movable() {
		if s.dir = openStable(s.w.Root, s.scratch); s.dir != nil {
			defer s.dir.Close()
			s.root = stableRoot
		}
	}
	if s.dir == nil {
		// Keeps these packages' cached vet results apart from those of the
		// user's own runs, which lack vetShim.
		s.flags = []string{s.salt("./...", "tollgate")}
		for _, pattern := range s.scope.patterns(s.scope.modules[1:]...) {
			s.flags = append(s.flags, s.salt(pattern, "tollgate"))
		}
	}
	for _, p := range s.scope.graph.native { // Listed with dependencies first.
		node := s.scope.graph.node(p)
		if !slices.ContainsFunc(targets, func(t *target) bool { return reaches(t.unit.Node, node) }) {
			continue
		}
		token, err := b.Pin(ctx, node, func(token string) oracle.Command {
			return s.command("build", s.salt(p.Path, token), "-buildvcs=false", "-o", os.DevNull, p.Path)
		})
		if err != nil {
			return err
		}
		s.flags = append(s.flags, s.salt(p.Path, token))
	}
	// One package that does not load can stop a whole command.
	var sound, doubtful []*target
	for _, t := range targets {
		if t.unit.Doubt == s.w.tools.doubt(gateVet) || t.unit.Doubt == s.w.tools.doubt(gateTest) {
			sound = append(sound, t)
		} else {
			doubtful = append(doubtful, t)
		}
	}
	if err := s.settle(ctx, sound, try); err != nil {
		return err
	}
	return s.settle(ctx, doubtful, try)
}

// movable reports whether the scope builds the same under another name. C code
// and coverage data embed paths where relocate does not look.
func (s *session) movable() bool {
	for _, name := range []string{"buildmode", "cover", "covermode", "coverpkg", "coverprofile", "overlay", "modfile", "toolexec", "pgo", "exec", "compiler"} {
		if _, set := s.w.tools.flag(name); set {
			return false
		}
	}
	_, toolchainInside := paths.Below(s.w.Root, s.scope.graph.goroot)
	return !s.scope.anchored && len(s.scope.graph.native) == 0 && !toolchainInside && s.w.tools.env["GOOS"] == "linux"
}

// salt returns a flag that changes the cache key of the matching packages and
// nothing else: -D only affects relative imports, which modules forbid.
func (s *session) salt(pattern, token string) string {
	own, _ := s.w.tools.flag("gcflags")
	if !strings.HasPrefix(own, "-") {
		_, own, _ = strings.Cut(own, "=")
	}
	return "-gcflags=" + pattern + "=" + strings.TrimSpace(own+" -D="+token)
}

// seen returns the name that the go command has for an absolute path.
func (s *session) seen(path string) string {
	if rel, ok := paths.Below(s.w.Root, path); ok {
		return filepath.Join(s.root, rel)
	}
	return path
}

func (s *session) command(verb string, args ...string) oracle.Command {
	dir := s.w.abs(s.scope.dir)
	cmd := s.w.tools.command(dir, slices.Concat([]string{verb}, s.flags, args)...)
	cmd.Env = append(cmd.Env, "PWD="+s.seen(dir), "GOWORK="+s.seen(s.scope.work))
	if environ.Get(s.w.Env, "GOGC") == "" {
		cmd.Env = append(cmd.Env, toolGC)
	}
	if s.w.tools.env["GOTMPDIR"] != "" {
		// Test binaries are kept by a hard link, which cannot cross filesystems.
		cmd.Env = append(cmd.Env, "GOTMPDIR="+s.scratch)
	}
	if s.dir != nil {
		cmd.Files = []*os.File{s.dir}
	}
	return cmd
}

// run runs go on targets, and returns its output with the checkout's real paths.
func (s *session) run(ctx context.Context, verb string, targets []*target, flags ...string) (int, []byte, error) {
	for _, t := range targets {
		flags = append(flags, t.pkg.Path)
	}
	var out bytes.Buffer
	code, err := s.host.Run(ctx, s.command(verb, flags...), &out, &out)
	return code, bytes.ReplaceAll(out.Bytes(), []byte(s.root), []byte(s.w.Root)), err
}

// quoted joins a command line as the go command's -exec and -toolexec expect it.
func quoted(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		if words[i] = "'" + arg + "'"; strings.Contains(arg, "'") {
			words[i] = `"` + arg + `"`
		}
	}
	return strings.Join(words, " ")
}
