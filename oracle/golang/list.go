package golang

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"
)

const listFields = "ImportPath,Name,Dir,Root,Standard,DepOnly,ForTest,Module,DefaultGODEBUG,Error,Imports,TestImports,XTestImports," +
	"GoFiles,CgoFiles,CFiles,CXXFiles,MFiles,HFiles,FFiles,SFiles,SwigFiles,SwigCXXFiles,SysoFiles,IgnoredGoFiles,IgnoredOtherFiles,InvalidGoFiles," +
	"TestGoFiles,XTestGoFiles,EmbedFiles,TestEmbedFiles,XTestEmbedFiles,EmbedPatterns,TestEmbedPatterns,XTestEmbedPatterns"

// listed is what "go list" says of a package.
type listed struct {
	ImportPath, Name, Dir, Root, ForTest, DefaultGODEBUG string
	Standard, DepOnly                                    bool
	Module                                               *listedModule
	Error                                                *struct{ Err string }

	Imports, TestImports, XTestImports                                    []string
	GoFiles, CgoFiles, CFiles, CXXFiles, MFiles, HFiles, FFiles           []string
	SFiles, SwigFiles, SwigCXXFiles, SysoFiles                            []string
	IgnoredGoFiles, IgnoredOtherFiles, InvalidGoFiles                     []string
	TestGoFiles, XTestGoFiles, EmbedFiles, TestEmbedFiles                 []string
	XTestEmbedFiles, EmbedPatterns, TestEmbedPatterns, XTestEmbedPatterns []string
}

type listedModule struct {
	Path, Version, GoVersion string
	Replace                  *listedModule
}

// listing is the part of a scope's graph that is remembered between runs.
// Its paths are in a node's form, so it holds in any checkout.
type listing struct {
	GOROOT   string
	Packages []*pkg
}

// pkg is one package. Files are named from Dir.
type pkg struct {
	Path, Dir string
	Module    string `json:",omitempty"` // path, version and language version
	Problem   string `json:",omitempty"`
	Root      bool   `json:",omitempty"` // matched by the scope's patterns
	// Native packages are built from files that "go list" does not name.
	Native  bool     `json:",omitempty"`
	Files   []string `json:",omitempty"`
	Imports []string `json:",omitempty"`
	// Ignored files join the package if their build constraints are edited, and
	// vet checks those constraints.
	Ignored []string `json:",omitempty"`
	// EmbedDirs and TestEmbedDirs are those that embed patterns search.
	EmbedDirs []string `json:",omitempty"`

	// The rest is kept for roots only.
	TestFiles     []string `json:",omitempty"`
	TestImports   []string `json:",omitempty"`
	TestEmbedDirs []string `json:",omitempty"`
	TestProblem   string   `json:",omitempty"`
	// Which of its three parts the package has: library, own tests, external tests.
	HasLibrary, HasOwnTests, HasExternalTests bool   `json:",omitempty"`
	GODEBUG                                   string `json:",omitempty"`
}

func (p *pkg) hasTests() bool { return p.HasOwnTests || p.HasExternalTests }

// noGraph is a scope that the go command cannot list.
type noGraph struct{ dir, why string }

func (e *noGraph) Error() string { return fmt.Sprintf("go list failed in %s: %s", e.dir, e.why) }

// list asks the go command for a scope's packages.
func (w *workspace) list(ctx context.Context, s *scope) (*listing, error) {
	// Listing unsafe reveals the GOROOT of the toolchain that go.mod chose.
	cmd := w.tools.command(w.abs(s.dir), slices.Concat([]string{"list", "-e", "-deps", "-test", "-buildvcs=false", "-json=" + listFields, "unsafe"}, s.patterns(s.modules...))...)
	cmd.Env = append(cmd.Env, "GOWORK="+s.work, toolGC)
	r := reducer{w: w, byPath: map[string]*pkg{}}
	pipe, stdout := io.Pipe()
	decoded := make(chan error, 1)
	go func() {
		decoded <- r.read(pipe)
		_, _ = io.Copy(io.Discard, pipe)
	}()
	var stderr bytes.Buffer
	code, err := w.Host.Run(ctx, cmd, stdout, &stderr)
	stdout.Close()
	switch problem := <-decoded; {
	case err != nil:
		return nil, err
	case code != 0:
		return nil, &noGraph{s.dir, strings.TrimSpace(stderr.String())}
	case problem != nil:
		return nil, &noGraph{s.dir, problem.Error()}
	}
	r.prune()
	return &r.listing, nil
}

// prune drops the packages that git ignores and nothing else imports.
func (r *reducer) prune() {
	used := map[*pkg]bool{}
	var use func(*pkg)
	use = func(p *pkg) {
		if p != nil && !used[p] {
			used[p] = true
			for _, name := range slices.Concat(p.Imports, p.TestImports) {
				use(r.byPath[name])
			}
		}
	}
	for _, p := range r.Packages {
		if p.Root && r.w.sources[p.Dir] != nil || p.Path == "runtime" || p.Path == "runtime/cgo" {
			use(p)
		}
	}
	r.Packages = slices.DeleteFunc(r.Packages, func(p *pkg) bool { return !used[p] })
}

// reducer folds a package and its test variants into one pkg.
type reducer struct {
	w *workspace
	listing
	byPath map[string]*pkg
}

func (r *reducer) read(stream io.Reader) error {
	for dec := json.NewDecoder(stream); ; {
		var l listed
		if err := dec.Decode(&l); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := r.add(&l); err != nil {
			return err
		}
	}
}

// plain strips the mark of a variant: "p [q.test]" is p, recompiled.
func plain(importPath string) string {
	name, _, _ := strings.Cut(importPath, " [")
	return name
}

func plainAll(lists ...[]string) []string {
	all := slices.Concat(lists...)
	for i := range all {
		all[i] = plain(all[i])
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (r *reducer) add(l *listed) error {
	name := plain(l.ImportPath)
	tested := r.byPath[l.ForTest]
	if main := r.byPath[strings.TrimSuffix(name, ".test")]; l.Name == "main" && strings.HasSuffix(name, ".test") && main != nil && main.Dir == r.w.rel(l.Dir) {
		tested, main.GODEBUG = main, l.DefaultGODEBUG
	} else if name != l.ForTest && name != l.ForTest+"_test" {
		tested = nil
	}
	if tested != nil {
		tested.TestImports = plainAll(tested.TestImports, l.Imports)
		if l.Error != nil {
			tested.TestProblem = l.Error.Err
		}
		return nil
	}
	if known := r.byPath[name]; known != nil && (known.Root || l.DepOnly) {
		return nil
	}
	p := r.convert(name, l)
	if p.Root && filepath.IsAbs(p.Dir) {
		return fmt.Errorf("package %s is in %s, outside the checkout", name, p.Dir)
	}
	if known := r.byPath[name]; known != nil {
		*known = *p
	} else {
		r.byPath[name], r.Packages = p, append(r.Packages, p)
	}
	return nil
}

func (r *reducer) convert(name string, l *listed) *pkg {
	p := &pkg{Path: name, Dir: r.w.rel(l.Dir), Root: !l.DepOnly && l.ForTest == "" && l.Dir != "" && name != "unsafe", Imports: plainAll(l.Imports)}
	p.Files = slices.Concat(l.GoFiles, l.CgoFiles, l.CFiles, l.CXXFiles, l.MFiles, l.HFiles, l.FFiles, l.SFiles,
		l.SwigFiles, l.SwigCXXFiles, l.SysoFiles, l.InvalidGoFiles, l.EmbedFiles)
	if l.Standard && l.Root != "" {
		r.GOROOT = r.w.rel(l.Root)
	}
	if l.Error != nil {
		p.Problem = l.Error.Err
	}
	if m := l.Module; m != nil {
		p.Module = fmt.Sprintf("%s %s, go %s", m.Path, cmp.Or(m.Replace, m).Version, m.GoVersion)
	}
	if !l.Standard {
		p.Native = len(l.CgoFiles)+len(l.SwigFiles)+len(l.SwigCXXFiles) > 0
		// Code outside the module cache, vendored code too, is there to be edited.
		if !r.w.tools.released(l.Dir) {
			p.Native = p.Native || includesUnlisted(l)
			p.EmbedDirs = embedDirs(l.Dir, l.EmbedPatterns)
			p.Ignored = slices.Concat(l.IgnoredGoFiles, l.IgnoredOtherFiles)
		}
	}
	if p.Root {
		if l.Name == "main" {
			p.Files = append(p.Files, "default.pgo")
		}
		p.HasLibrary, p.HasOwnTests, p.HasExternalTests = len(l.GoFiles)+len(l.CgoFiles) > 0, len(l.TestGoFiles) > 0, len(l.XTestGoFiles) > 0
		p.TestFiles = slices.Concat(l.TestGoFiles, l.XTestGoFiles, l.TestEmbedFiles, l.XTestEmbedFiles)
		p.TestImports = plainAll(l.TestImports, l.XTestImports)
		p.TestEmbedDirs = embedDirs(l.Dir, slices.Concat(l.TestEmbedPatterns, l.XTestEmbedPatterns))
	}
	if !filepath.IsAbs(p.Dir) {
		p.Files, p.TestFiles = r.w.withTargets(l.Dir, p.Files), r.w.withTargets(l.Dir, p.TestFiles)
	}
	for _, file := range slices.Concat(p.Files, p.TestFiles, p.Ignored, []string{l.Dir}) {
		if strings.ContainsRune(file, utf8.RuneError) {
			p.Problem = "a file name that is not UTF-8"
		}
	}
	return p
}
