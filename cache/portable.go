package cache

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tollgate-ci/tollgate/cache/footprint"
	"github.com/tollgate-ci/tollgate/internal/paths"
)

const gitName = ".git"

// porter names a footprint's absolute paths so that they can be checked from
// another checkout. The hard part is a path under one of the root's ancestors:
// it may have been reached by its own name, or by its position from the root.
type porter struct {
	place     Place
	ancestors []string
	accesses  []footprint.Access
	mentions  []string        // the command and its variables
	named     map[string]bool // what isNamed has found
}

// inputs returns the names of an access. The first is the path itself, and any
// others are what the same code would have met from another root.
func (p *porter) inputs(a footprint.Access) []Input {
	own := p.place.Input(a.Path, Content)
	switch {
	case a.Listed:
		own.Use, own.Except = Listing, strings.Join(a.Own, "/")
	case filepath.Base(a.Path) == gitName && (!a.Read || a.Found.Mode.IsDir()):
		own.Use = Presence
	}
	if own.Anchor == InCheckout {
		return []Input{own}
	}
	beside := own
	beside.Anchor = Beside
	beside.Path, _ = filepath.Rel(p.place.Root, a.Path)

	level, rel := p.under(a.Path)
	top := level == len(p.ancestors)-1
	switch {
	case rel == "." && !a.Listed:
		return nil // Every checkout has its ancestors.
	case rel == ".":
		return []Input{own, beside}
	case a.Climbed && !p.isNamed(p.ancestors[level], rel):
		return []Input{beside}
	case a.Climbed:
		return []Input{own, beside}
	case p.searched(level, rel) || !top && !a.Found.Exists:
		return []Input{own, {Anchor: Above, Path: rel, Use: own.Use}}
	case top || p.isNamed(p.ancestors[level], rel):
		return []Input{own}
	}
	return []Input{own, beside}
}

// under returns the nearest ancestor that holds path, and the path within it.
func (p *porter) under(path string) (level int, rel string) {
	for level, dir := range p.ancestors {
		if rel, ok := paths.Below(dir, path); ok {
			return level, rel
		}
	}
	return len(p.ancestors) - 1, path
}

// searched reports whether rel was looked for, and not found, one level nearer.
func (p *porter) searched(level int, rel string) bool {
	nearer := p.place.Root
	if level > 0 {
		nearer = p.ancestors[level-1]
	}
	first, _, _ := strings.Cut(rel, "/")
	return slices.ContainsFunc([]string{rel, first}, func(name string) bool {
		i, found := slices.BinarySearchFunc(p.accesses, filepath.Join(nearer, name), func(a footprint.Access, path string) int {
			return strings.Compare(a.Path, path)
		})
		return found && !p.accesses[i].Found.Exists
	})
}

// isNamed reports whether the unit was told of the entry of dir that holds rel
// by its absolute path: in its command, a variable, or a small file it read.
func (p *porter) isNamed(dir, rel string) bool {
	first, _, _ := strings.Cut(rel, "/")
	if dir == p.place.Home && strings.HasPrefix(first, ".") {
		return true
	}
	entry := filepath.Join(dir, first)
	named, known := p.named[entry]
	if known {
		return named
	}
	mentions := func(text string) bool { return len(splitAtPath(text, entry)) > 1 }
	named = slices.ContainsFunc(p.mentions, mentions) || slices.ContainsFunc(p.accesses, func(a footprint.Access) bool {
		var text string
		switch _, within := paths.Below(entry, a.Path); {
		case within:
		case a.Found.Mode&fs.ModeSymlink != 0:
			text, _ = os.Readlink(a.Path)
		case a.Read && a.Found.Mode.IsRegular() && a.Found.Size <= neutralLimit:
			data, _ := os.ReadFile(a.Path)
			text = string(data)
		}
		return mentions(text)
	})
	p.named[entry] = named
	return named
}
