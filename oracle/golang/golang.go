// Package golang is the Go stack: the gates format, vet and test, with a unit
// per package.
//
// Compiling and vetting are keyed on the files that "go list" names, on "go env"
// and on the toolchain, so one go process serves many units. A test binary is
// never run by the go command: it is handed back, to be run and observed.
package golang

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/tollgate-ci/tollgate/internal/paths"
	"github.com/tollgate-ci/tollgate/oracle"
)

// The gates.
const (
	gateFormat = "format"
	gateVet    = "vet"
	gateTest   = "test"
)

// Stack is the Go stack.
type Stack struct{}

// workspace is the Go code of one checkout.
type workspace struct {
	oracle.Checkout
	tools *toolchain
	// sources holds, by directory, the Go files that "./..." could match.
	sources map[string][]string
	// outline is read when a listing is first found to be out of date.
	outline func() outline
	scopes  []*scope
	targets map[*oracle.Unit]*target
	vetted  vettings
}

// Gates implements oracle.Stack.
func (Stack) Gates() []string { return []string{gateFormat, gateVet, gateTest} }

// Manifests implements oracle.Stack.
func (Stack) Manifests() []string { return []string{"go.mod"} }

// Load implements oracle.Stack.
func (Stack) Load(ctx context.Context, c oracle.Checkout) (*oracle.Workspace, error) {
	w := &workspace{Checkout: c, sources: map[string][]string{}, targets: map[*oracle.Unit]*target{}}
	w.vetted.byPkg = map[*pkg]*vetting{}
	w.outline = sync.OnceValue(w.readOutline)
	modules := w.discover()
	if len(modules) == 0 {
		return nil, nil
	}
	var err error
	if w.tools, err = findToolchain(ctx, c); err != nil {
		return nil, err
	}
	out := &oracle.Workspace{Stack: "go", Owns: owns(modules), Caches: w.tools.caches(), CommandEnv: w.tools.commandEnv()}
	vet := oracle.Gate{Name: gateVet, Builder: vetter{w}}
	test := oracle.Gate{Name: gateTest, Builder: tester{w}, After: []string{gateVet}}
	var problems []string
	for _, s := range w.group(modules) {
		g, err := w.graph(ctx, s)
		if broken, ok := errors.AsType[*noGraph](err); ok {
			problems = append(problems, broken.Error())
			vet.Units = append(vet.Units, w.whole(s, broken)...)
			test.Units = append(test.Units, w.whole(s, broken)...)
			continue
		} else if err != nil {
			return nil, err
		}
		w.scopes = append(w.scopes, s)
		for _, p := range g.roots {
			vet.Units = append(vet.Units, w.unit(s, p, gateVet))
			test.Units = append(test.Units, w.unit(s, p, gateTest))
		}
	}
	out.NoGraph = strings.Join(problems, "; ")
	out.Gates = []oracle.Gate{w.formatGate(), vet, test}
	return out, nil
}

// discover fills in sources, and returns the directories of the modules.
func (w *workspace) discover() (modules []string) {
	foreign := map[string]bool{} // by directory, whether its go.mod belongs to someone else
	for _, file := range w.Files {
		if dir := path.Dir(file); path.Base(file) == "go.mod" && visible(file) {
			foreign[dir] = slices.Contains(strings.Split(dir, "/"), "node_modules") ||
				slices.ContainsFunc(w.Submodules, func(sub string) bool { return paths.Within(sub, dir) })
			if !foreign[dir] {
				modules = append(modules, dir)
			}
		}
	}
	for _, file := range w.Files {
		dir := path.Dir(file)
		if !strings.HasSuffix(file, ".go") || !visible(file) {
			continue
		}
		for up := dir; ; up = path.Dir(up) {
			skip, isModule := foreign[up]
			if isModule && !skip {
				w.sources[dir] = append(w.sources[dir], file)
			}
			if isModule || up == "." {
				break
			}
		}
	}
	slices.Sort(modules)
	return modules
}

// visible reports whether a "./..." pattern descends to a file.
func visible(file string) bool {
	return !vendored(path.Dir(file)) && !slices.ContainsFunc(strings.Split(file, "/"), func(part string) bool {
		return part[0] == '.' || part[0] == '_' || part == "testdata"
	})
}

// vendored reports whether a directory lies below one named vendor. That one
// can itself be an ordinary package.
func vendored(dir string) bool { return strings.Contains("/"+dir, "/vendor/") }

func isModuleFile(name string) bool {
	return slices.Contains([]string{"go.mod", "go.sum", "go.work", "go.work.sum"}, name)
}

// owns covers source for other platforms and the module files, which no unit
// need read.
func owns(modules []string) func(string) bool {
	return func(file string) bool {
		return isModuleFile(path.Base(file)) || slices.ContainsFunc(modules, func(module string) bool {
			return paths.Within(path.Join(module, "vendor"), file) ||
				paths.Within(module, file) && (path.Ext(file) == ".go" || path.Ext(file) == ".s")
		})
	}
}
