package cache

import (
	"io/fs"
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
	sources
	ancestors []string
	named     map[string]bool // what isNamed has found
}

// systemNames are the entries of / that any program may know without being told.
var systemNames = strings.Fields("bin boot dev etc gnu home lib lib32 lib64 libx32 media mnt nix opt proc root run sbin snap srv sys tmp usr var")

// inputs returns the names of an access: the path itself, and what the same
// code may have met from another root.
func (p *porter) inputs(a footprint.Access, use Use) (inputs []Input) {
	own := p.place.Input(a.Path, use)
	if own.Except = strings.Join(a.Own, "/"); own.Anchor == InCheckout {
		return []Input{own}
	}
	beside := own
	beside.Anchor = Beside
	beside.Path, _ = filepath.Rel(p.place.Root, a.Path)

	level, rel := p.under(a.Path)
	switch {
	case rel == "." && !a.Listed:
		return nil // Every checkout has its ancestors.
	case rel == ".":
		return []Input{own, beside}
	}
	// An absence is likely to hold in both places, so files are not searched for its name.
	named := p.isNamed(p.ancestors[level], rel, a.Found.Exists || a.Climbed)
	if named || !a.Climbed {
		inputs = append(inputs, own)
	}
	if !named || a.Climbed {
		inputs = append(inputs, beside)
	}
	// A search from a deeper root has more places to look, unless it counted its steps and succeeded.
	probed := !a.Found.Exists && a.Fate == footprint.Kept && !a.Climbed && level < len(p.ancestors)-1
	if probed || (!a.Climbed || !a.Found.Exists) && p.searched(level, rel) {
		inputs = append(inputs, Input{Anchor: Above, Path: rel, Use: use})
	}
	return inputs
}

// rooted reports whether the unit may have reached into the checkout by a name
// that would lead to this same one from any other, as an editable install does.
// Variables and the checkout's own files need no check: their digests tell.
func (p *porter) rooted() bool {
	mentions := func(text string) bool { return len(splitAtPath(text, p.place.Root)) > 1 }
	return slices.ContainsFunc(p.settings, mentions) || slices.ContainsFunc(p.accesses, func(a footprint.Access) bool {
		if p.inside(a) {
			return a.Climbed
		}
		text := textOf(a)
		if a.Found.Mode&fs.ModeSymlink != 0 && !filepath.IsAbs(text) {
			text = filepath.Join(filepath.Dir(a.Path), text)
		}
		return mentions(text)
	})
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

// isNamed reports whether the unit knew the entry of dir that holds rel by its
// absolute path: from its command, a variable, or with inFiles a file it read.
func (p *porter) isNamed(dir, rel string, inFiles bool) bool {
	first, _, _ := strings.Cut(rel, "/")
	if dir == p.place.Home && strings.HasPrefix(first, ".") || dir == "/" && slices.Contains(systemNames, first) {
		return true
	}
	entry := filepath.Join(dir, first)
	if named, known := p.named[entry]; known {
		return named
	}
	mentions := func(text string) bool { return len(splitAtPath(text, entry)) > 1 }
	named := slices.ContainsFunc(p.settings, mentions) || slices.ContainsFunc(p.variables, mentions) ||
		inFiles && slices.ContainsFunc(p.accesses, func(a footprint.Access) bool {
			_, within := paths.Below(entry, a.Path)
			return !within && mentions(textOf(a))
		})
	if named || inFiles {
		p.named[entry] = named
	}
	return named
}
