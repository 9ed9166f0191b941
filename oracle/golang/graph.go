package golang

import (
	"cmp"
	"context"
	"path"
	"path/filepath"
	"slices"
	"strings"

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
	all       []*pkg // dependencies first
	roots     []*pkg
	toolchain *oracle.Node
	nodes     map[*pkg]*oracle.Node // nil while a package's imports are being visited
	problems  map[*pkg]string       // the first problem in all that a package imports
	native    []*pkg
}

// graph loads a scope's graph.
func (w *workspace) graph(ctx context.Context, s *scope) (*graph, error) {
	l, err := w.listing(ctx, s)
	if err != nil {
		return nil, err
	}
	g := &graph{w: w, scope: s, all: l.Packages, goroot: w.abs(cmp.Or(l.GOROOT, w.tools.env["GOROOT"])), packages: map[string]*pkg{}, nodes: map[*pkg]*oracle.Node{}, problems: map[*pkg]string{}}
	g.toolchain = w.tools.node(g.goroot)
	for _, file := range s.manifests {
		g.toolchain.Dirs = append(g.toolchain.Dirs, oracle.Dir{Path: file})
	}
	for _, p := range l.Packages {
		g.packages[p.Path] = p
		if p.Root {
			g.roots = append(g.roots, p)
		}
		if p.Native {
			g.native = append(g.native, p)
		}
	}
	slices.SortFunc(g.roots, func(a, b *pkg) int { return strings.Compare(a.Dir, b.Dir) })
	for _, p := range l.Packages { // Builders then only read the graph.
		g.node(p)
	}
	s.graph = g
	return g, nil
}

// paths returns names from the package's directory in a node's form.
func (p *pkg) paths(lists ...[]string) []string {
	names := slices.Concat(lists...)
	for i, name := range names {
		names[i] = path.Join(filepath.ToSlash(p.Dir), name)
	}
	return names
}

// dirs returns the package's own listing, and then the given paths.
func (p *pkg) dirs(others ...[]string) []oracle.Dir {
	dirs := []oracle.Dir{{Path: p.Dir, Only: sourceSuffixes}}
	for _, dir := range p.paths(others...) {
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
	} else {
		n.Dirs = p.dirs(p.EmbedDirs, p.Ignored)
		if n.Dirs[0].Idle = "_test.go"; !filepath.IsAbs(p.Dir) {
			n.Name = p.Dir
		}
	}
	var problem string
	if n.Deps, problem = g.deps(p.Imports); p.Problem == "" {
		g.problems[p] = problem
	}
	if p.Native { // Its settings decide which headers are read.
		n.Deps = append(n.Deps, g.toolchain)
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
	n := &oracle.Node{Name: p.Dir, Files: p.paths(p.TestFiles, p.Ignored), Dirs: p.dirs(p.TestEmbedDirs), Settings: map[string]string{"the default GODEBUG": p.GODEBUG}}
	imports := []string{p.Path}
	if p.hasTests() {
		imports = plainAll(imports, p.TestImports, []string{"runtime"})
	}
	deps, problem := g.deps(imports)
	n.Deps = append(deps, g.toolchain)
	u := &oracle.Unit{Name: p.Dir, Node: n, Doubt: w.tools.doubt(gate)}
	if problem = cmp.Or(problem, p.TestProblem); problem != "" {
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
