package golang

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/paths"
	"github.com/tollgate-ci/tollgate/oracle"
)

// listing returns a scope's packages. With nothing changed it reads no source, and
// with only the bodies of files changed it starts no go command.
func (w *workspace) listing(ctx context.Context, s *scope) (l *listing, err error) {
	key := w.memoKey(s)
	if l = w.recall(key); l != nil {
		return l, nil
	}
	o := w.outline()
	if l = w.recall(key + o.sum); l == nil {
		if l, err = w.list(ctx, s); err != nil {
			return nil, err
		}
		if w.steady(o) {
			w.remember(key+o.sum, s, l, o.files)
		}
	}
	w.remember(key, s, l, nil)
	return l, nil
}

func (w *workspace) recall(key string) (l *listing) {
	if data, ok := w.Memo.Recall(key); !ok || json.Unmarshal(data, &l) != nil {
		return nil
	}
	return l
}

// memoKey holds what decides a listing, other than the files that it names.
func (w *workspace) memoKey(s *scope) string {
	place := ""
	if s.anchored { // From another root, "../lib" is another directory.
		place = digest(w.Root)
	}
	return fmt.Sprintf("go list 2 %s %q %q %q %q %q", place, s.modules, w.rel(s.work), w.tools.path, w.tools.env, slices.Sorted(maps.Keys(w.sources)))
}

// remember keeps a listing by the content of all its sources, but for those that key covers.
func (w *workspace) remember(key string, s *scope, l *listing, covered map[string]bool) {
	// A missing package can appear anywhere, so no list of sources would do.
	if w.tools.doubt(gateVet) != "" || slices.ContainsFunc(l.Packages, func(p *pkg) bool { return p.Problem+p.TestProblem != "" }) {
		return
	}
	tools := w.tools.node(w.abs(l.GOROOT))
	files := slices.Concat(tools.Files, s.manifests)
	for _, file := range s.manifests {
		switch path.Base(file) {
		case "go.mod":
			files = append(files, strings.TrimSuffix(file, "mod")+"sum")
		case "modules.txt": // Its directory alone turns vendoring on.
			files = append(files, path.Dir(file))
		default:
			files = append(files, file+".sum")
		}
	}
	dirs := tools.Dirs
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
		w.Memo.Remember(key, data, slices.DeleteFunc(files, func(file string) bool { return covered[file] }), dirs)
	}
}
