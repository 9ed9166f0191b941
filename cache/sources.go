package cache

import (
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/tollgate-ci/tollgate/cache/footprint"
	"github.com/tollgate-ci/tollgate/internal/paths"
)

// sources is the text that an attempt acted on. System calls show what it
// touched; only this can hint at why.
type sources struct {
	place               Place
	settings, variables []string
	accesses            []footprint.Access
}

func newSources(place Place, id Identity, accesses []footprint.Access) sources {
	return sources{place, slices.Collect(maps.Values(id.Settings)), slices.Collect(maps.Values(id.Env.values)), accesses}
}

func (s sources) inside(a footprint.Access) bool {
	_, ok := paths.Below(s.place.Root, a.Path)
	return ok
}

// say reports whether the command, or a file that it read in the checkout, matches.
func (s sources) say(match func(text string) bool) bool {
	return slices.ContainsFunc(s.settings, match) ||
		slices.ContainsFunc(s.accesses, func(a footprint.Access) bool { return s.inside(a) && match(textOf(a)) })
}

// textOf returns a symlink's target, or a small file's content if it was read.
func textOf(a footprint.Access) (text string) {
	switch {
	case a.Found.Mode&fs.ModeSymlink != 0:
		text, _ = os.Readlink(a.Path)
	case a.Read && a.Found.Mode.IsRegular() && a.Found.Size <= neutralLimit:
		data, _ := os.ReadFile(a.Path) // If it is gone, the attempt is in doubt anyway.
		text = string(data)
	}
	return text
}

func isKeptFile(a footprint.Access) bool {
	return a.Found.Exists && a.Found.Mode.IsRegular() && a.Fate == footprint.Kept
}

// bytecodeName is where Python leaves what it would otherwise derive again.
const bytecodeName = "__pycache__"

// habits answers how an attempt treats times and leftovers. Each answer may
// mean reading its sources, so is worked out only when asked for.
type habits struct {
	// dated reports whether a file's modification time may have spared the attempt some work.
	dated func(footprint.Access) bool
	// ensured reports whether a directory was made in a way that accepts an existing one.
	ensured func(footprint.Access) bool
	// globs reports whether make was asked which files there are.
	globs func() bool
}

func newHabits(s sources) habits {
	contains := func(words ...string) func(string) bool {
		return func(text string) bool {
			return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
		}
	}
	// Work that is skipped as up to date leaves a file that was stat'ed and never read.
	unread := func(by footprint.Manner) bool {
		return slices.ContainsFunc(s.accesses, func(a footprint.Access) bool { return a.By&by != 0 && isKeptFile(a) && !a.Read && s.inside(a) })
	}
	byMake := unread(footprint.Dates)
	byScript := unread(footprint.Heeds) && s.say(contains(" -nt ", " -ot ", " -newer "))

	byLibrary := sync.OnceValue(func() bool {
		call, lenient := regexp.MustCompile(`(?i)(mkdir|makedirs)[^;\n]*`), regexp.MustCompile(`exist_ok *= *True|recursive: *true`)
		return s.say(lenient.MatchString) && !s.say(func(text string) bool {
			return slices.ContainsFunc(call.FindAllString(text, -1), func(call string) bool { return !lenient.MatchString(call) })
		})
	})
	return habits{
		dated:   func(a footprint.Access) bool { return s.inside(a) && (byScript || byMake && a.By&footprint.Dates != 0) },
		ensured: func(a footprint.Access) bool { return a.MadeBy == footprint.Ensures || a.MadeBy != 0 && byLibrary() },
		globs:   sync.OnceValue(func() bool { return s.say(contains("wildcard")) }),
	}
}
