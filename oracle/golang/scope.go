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
	graph    *graph
}

// group puts each module in its scope.
func (w *workspace) group(modules []string) (scopes []*scope) {
	for _, module := range modules {
		work, uses, anchored := w.findWork(module)
		if !slices.Contains(uses, w.abs(module)) {
			// The go command refuses a module that its go.work leaves out.
			work, anchored = "off", false
		}
		i := slices.IndexFunc(scopes, func(s *scope) bool { return s.work == work && work != "off" })
		if i < 0 {
			i, scopes = len(scopes), append(scopes, &scope{dir: module, work: work, anchored: anchored})
		}
		scopes[i].modules = append(scopes[i].modules, module)
		name := w.abs(path.Join(module, "go.mod"))
		data, _ := os.ReadFile(name) // The go command reports what cannot be read or parsed.
		file, err := modfile.Parse(name, data, nil)
		scopes[i].anchored = scopes[i].anchored || err != nil || w.escapes(name, replacements(file.Replace))
	}
	return scopes
}

// findWork returns the go.work that governs a module, and the directories it uses.
func (w *workspace) findWork(module string) (work string, uses []string, anchored bool) {
	work = environ.Get(w.Env, "GOWORK")
	for dir := w.abs(module); work == "" || work == "auto"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.work")); err == nil {
			work = filepath.Join(dir, "go.work")
		} else if filepath.Dir(dir) == dir {
			work = "off"
		}
	}
	if work == "off" {
		return work, nil, false
	}
	data, _ := os.ReadFile(work)
	file, err := modfile.ParseWork(work, data, nil)
	if err != nil {
		return work, []string{w.abs(module)}, true
	}
	named := replacements(file.Replace)
	for _, use := range file.Use {
		named, uses = append(named, use.Path), append(uses, resolve(work, use.Path))
	}
	return work, uses, w.escapes(work, append(named, "."))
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
