package golang

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/paths"
	"github.com/tollgate-ci/tollgate/oracle"
)

// sourceSuffixes are those of the files that can join a package by appearing
// in its directory.
const sourceSuffixes = ".go .s .S .sx .c .cc .cpp .cxx .h .hh .hpp .hxx .m .f .F .for .f90 .swig .swigcxx .syso go.mod"

// graph is a scope's packages, as nodes.
type graph struct {
	w         *workspace
	scope     *scope
	goroot    string
	packages  map[string]*pkg
	roots     []*pkg
	toolchain *oracle.Node
	nodes     map[*pkg]*oracle.Node // nil while a package's imports are being visited
	problems  map[*pkg]string       // the first problem in all that a package imports
	native    []*pkg
}

// graph loads a scope's graph, without the go command if nothing has changed.
func (w *workspace) graph(ctx context.Context, s *scope) (*graph, error) {
	var l *listing
	key := w.memoKey(s)
	if data, ok := w.Memo.Recall(key); !ok || json.Unmarshal(data, &l) != nil {
		var modFiles []string
		var err error
		if l, modFiles, err = w.list(ctx, s); err != nil {
			return nil, err
		}
		w.remember(key, s, l, modFiles)
	}
	g := &graph{w: w, scope: s, goroot: l.GOROOT, packages: map[string]*pkg{}, nodes: map[*pkg]*oracle.Node{}, problems: map[*pkg]string{}}
	if g.goroot == "" {
		g.goroot = w.tools.env["GOROOT"]
	}
	g.toolchain = w.tools.node(g.goroot)
	for _, p := range l.Packages {
		g.packages[p.Path] = p
		if p.Root && w.sources[p.Dir] != nil {
			g.roots = append(g.roots, p)
		}
		if p.Native {
			g.native = append(g.native, p)
		}
	}
	slices.SortFunc(g.roots, func(a, b *pkg) int { return strings.Compare(a.Dir, b.Dir) })
	s.graph = g
	return g, nil
}

// memoKey holds what decides a listing, other than the files that it names.
func (w *workspace) memoKey(s *scope) string {
	return fmt.Sprintf("go list 1 %q %q %q %q %q", s.modules, w.rel(s.work), w.tools.path, w.tools.env, slices.Sorted(maps.Keys(w.sources)))
}

func (w *workspace) remember(key string, s *scope, l *listing, files []string) {
	// A missing package can appear anywhere, so no list of sources would do.
	if w.tools.doubt(gateVet) != "" || slices.ContainsFunc(l.Packages, func(p *pkg) bool { return p.Problem != "" }) {
		return
	}
	files = append(files, w.tools.node(l.GOROOT).Files...)
	for _, module := range s.modules {
		files = append(files, path.Join(module, "go.mod"), path.Join(module, "go.sum"), path.Join(module, "vendor/modules.txt"))
	}
	if s.work != "off" {
		files = append(files, w.rel(s.work), w.rel(s.work+".sum"), w.rel(filepath.Join(filepath.Dir(s.work), "vendor", "modules.txt")))
	}
	// Any module file may be the target of a replace, and so move a version.
	for _, file := range w.Files {
		if path.Base(file) == "go.mod" {
			files = append(files, file)
		}
	}
	var dirs []oracle.Dir
	listed := map[string]bool{}
	for _, p := range l.Packages {
		listed[p.Dir] = true
		files = append(files, p.paths(p.Files, p.TestFiles, p.Ignored)...)
		dirs = append(dirs, p.dirs(p.EmbedDirs, p.TestEmbedDirs)...)
	}
	for dir, sources := range w.sources {
		// Build constraints exclude all of it, until one is edited.
		if !listed[dir] && slices.ContainsFunc(s.modules, func(module string) bool { return paths.Within(module, dir) }) {
			files, dirs = append(files, sources...), append(dirs, oracle.Dir{Path: dir, Only: sourceSuffixes})
		}
	}
	if data, err := json.Marshal(l); err == nil {
		w.Memo.Remember(key, data, files, dirs)
	}
}

// paths returns names from the package's directory in a node's form.
func (p *pkg) paths(lists ...[]string) []string {
	names := slices.Concat(lists...)
	for i, name := range names {
		names[i] = path.Join(filepath.ToSlash(p.Dir), name)
	}
	return names
}

func (p *pkg) dirs(embedded ...[]string) []oracle.Dir {
	dirs := []oracle.Dir{{Path: p.Dir, Only: sourceSuffixes}}
	for _, dir := range p.paths(embedded...) {
		dirs = append(dirs, oracle.Dir{Path: dir})
	}
	return dirs
}

// node returns the package as its importers see it.
func (g *graph) node(p *pkg) *oracle.Node {
	if n, seen := g.nodes[p]; seen {
		return n
	}
	g.nodes[p], g.problems[p] = nil, p.Problem
	n := &oracle.Node{Name: p.Path, Files: p.paths(p.Files), Settings: map[string]string{"the import path": p.Path, "the module": p.Module}}
	if p.Dir == "" {
		n.Dirs = g.missing(p)
	} else if n.Dirs = p.dirs(p.EmbedDirs); !filepath.IsAbs(p.Dir) {
		n.Name = p.Dir
	}
	var problem string
	if n.Deps, problem = g.deps(p.Imports); p.Problem == "" {
		g.problems[p] = problem
	}
	g.nodes[p] = n
	return n
}

// deps returns the nodes of imports, and the first problem among them.
func (g *graph) deps(imports []string) (nodes []*oracle.Node, problem string) {
	for _, name := range imports {
		implied := name == "C"
		if implied {
			name = "runtime/cgo"
		}
		dep := g.packages[name]
		if dep == nil {
			continue
		}
		if n := g.node(dep); n != nil {
			nodes = append(nodes, n)
		} else if !implied { // runtime/cgo itself imports "C".
			problem = "import cycle through " + name
		}
		if problem == "" {
			problem = g.problems[dep]
		}
	}
	return nodes, problem
}

// missing returns where a deleted package was, so that its deletion reaches its importers.
func (g *graph) missing(p *pkg) []oracle.Dir {
	for _, root := range g.roots {
		module, _, _ := strings.Cut(root.Module, " ")
		inside, own := strings.CutPrefix(p.Path+"/", module+"/")
		if depth := strings.Count(root.Path, "/") - strings.Count(module, "/"); own && depth >= 0 {
			return []oracle.Dir{{Path: path.Join(root.Dir, strings.Repeat("../", depth), inside), Only: sourceSuffixes}}
		}
	}
	return nil
}

// target is the package, or the whole module, behind a unit.
type target struct {
	unit   *oracle.Unit
	scope  *scope
	pkg    *pkg   // nil if the scope has no graph
	module string // set if pkg is nil
}

// unit returns a gate's unit for a package: the package, its tests and the toolchain.
func (w *workspace) unit(s *scope, p *pkg, gate string) *oracle.Unit {
	g := s.graph
	n := &oracle.Node{Name: p.Dir, Files: p.paths(p.TestFiles), Dirs: p.dirs(p.TestEmbedDirs), Settings: map[string]string{"the default GODEBUG": p.GODEBUG}}
	if gate == gateVet {
		n.Files = append(n.Files, p.paths(p.Ignored)...)
	}
	imports := []string{p.Path}
	if p.HasTests {
		imports = plainAll(imports, p.TestImports, []string{"runtime"})
	}
	deps, problem := g.deps(imports)
	n.Deps = append(deps, g.toolchain)
	u := &oracle.Unit{Name: p.Dir, Node: n, Doubt: w.tools.doubt(gate)}
	if problem != "" {
		u.Doubt = "go list reports " + problem
	}
	w.targets[u] = &target{unit: u, scope: s, pkg: p}
	return u
}

// whole returns a unit for each module of a scope that has no graph.
func (w *workspace) whole(s *scope, why *noGraph) (units []*oracle.Unit) {
	for _, module := range s.modules {
		u := &oracle.Unit{Name: module, Doubt: why.Error()}
		w.targets[u], units = &target{unit: u, scope: s, module: module}, append(units, u)
	}
	return units
}
