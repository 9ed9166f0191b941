package golang

import (
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/mod/modfile"

	"github.com/tollgate-ci/tollgate/internal/environ"
	"github.com/tollgate-ci/tollgate/internal/paths"
)

// scope is what one go command can see: a module, or those of a go.work.
type scope struct {
	dir     string   // where to run go, from the root
	modules []string // from the root
	work    string   // the go.work's absolute path, or "off"
	// anchored is set when a module file names a directory by an absolute path
	// or outside the checkout, so that the checkout cannot be seen at another path.
	anchored bool
	// manifests are the files, in a node's form, that choose the scope's versions.
	manifests []string
	graph     *graph
}

// group puts each module in its scope.
func (w *workspace) group(modules []string) (scopes []*scope) {
	for _, module := range modules {
		work, uses, replaced := w.findWork(module)
		if !slices.ContainsFunc(uses, func(dir string) bool { return resolve(work, dir) == w.abs(module) }) {
			// The go command refuses a module that its go.work leaves out.
			work = "off"
		}
		if i := slices.IndexFunc(scopes, func(s *scope) bool { return s.work == work && work != "off" }); i >= 0 {
			scopes[i].modules = append(scopes[i].modules, module)
			continue
		}
		s := &scope{dir: module, modules: []string{module}, work: work}
		if scopes = append(scopes, s); work == "off" {
			w.addModule(s, w.abs(module))
			continue
		}
		w.addManifest(s, work, slices.Concat(uses, replaced))
		for _, dir := range uses {
			w.addModule(s, resolve(work, dir))
		}
	}
	return scopes
}

func (w *workspace) addModule(s *scope, dir string) {
	name := filepath.Join(dir, "go.mod")
	data, _ := os.ReadFile(name) // The go command reports what cannot be read or parsed.
	if file, err := modfile.Parse(name, data, nil); err == nil {
		w.addManifest(s, name, replacements(file.Replace))
	} else {
		s.anchored = true
		w.addManifest(s, name, nil)
	}
}

// addManifest adds a go.mod or go.work, and the modules that it names by
// directory. One that provides no package can still move a version.
func (w *workspace) addManifest(s *scope, file string, dirs []string) {
	s.anchored = s.anchored || w.escapes(file, dirs)
	s.manifests = append(s.manifests, w.rel(file), w.rel(resolve(file, "vendor/modules.txt")))
	for _, dir := range dirs {
		s.manifests = append(s.manifests, w.rel(filepath.Join(resolve(file, dir), "go.mod")))
	}
	slices.Sort(s.manifests)
	s.manifests = slices.Compact(s.manifests)
}

// findWork returns the go.work that governs a module, and the directories that
// it names, as written.
func (w *workspace) findWork(module string) (work string, uses, replaced []string) {
	work = environ.Get(w.Env, "GOWORK")
	for dir := w.abs(module); work == "" || work == "auto"; dir = filepath.Dir(dir) {
		if info, err := os.Stat(filepath.Join(dir, "go.work")); err == nil && !info.IsDir() {
			work = filepath.Join(dir, "go.work")
		} else if filepath.Dir(dir) == dir {
			work = "off"
		}
	}
	if work == "off" {
		return work, nil, nil
	}
	data, err := os.ReadFile(work)
	file, parseErr := modfile.ParseWork(work, data, nil)
	if err != nil || parseErr != nil {
		return work, []string{w.abs(module)}, nil // The go command reports it.
	}
	for _, use := range file.Use {
		uses = append(uses, use.Path)
	}
	return work, uses, replacements(file.Replace)
}

func replacements(replaces []*modfile.Replace) (dirs []string) {
	for _, r := range replaces {
		if modfile.IsDirectoryPath(r.New.Path) {
			dirs = append(dirs, r.New.Path)
		}
	}
	return dirs
}

// resolve returns the directory that a module file means by dir.
func resolve(file, dir string) string {
	if filepath.IsAbs(dir) {
		return filepath.Clean(dir)
	}
	return filepath.Join(filepath.Dir(file), dir)
}

func (w *workspace) escapes(file string, dirs []string) bool {
	from, inside := paths.Below(w.Root, filepath.Dir(file))
	return !inside || slices.ContainsFunc(dirs, func(dir string) bool { return filepath.IsAbs(dir) || !filepath.IsLocal(filepath.Join(from, dir)) })
}

// abs returns the absolute form of a node's path.
func (w *workspace) abs(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(w.Root, name)
}

// rel returns a node's form of an absolute path.
func (w *workspace) rel(name string) string {
	if rel, ok := paths.Below(w.Root, name); ok {
		return rel
	}
	return name
}

// patterns returns the arguments that match all packages of the given modules.
func (s *scope) patterns(modules ...string) (patterns []string) {
	for _, module := range modules {
		rel, _ := filepath.Rel(s.dir, module)
		patterns = append(patterns, "./"+path.Join(filepath.ToSlash(rel), "..."))
	}
	return patterns
}
