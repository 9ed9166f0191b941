package gates

import (
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/tollgate-ci/tollgate/internal/environ"
	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/oracle"
)

// unitVariable carries a unit's path, so that no file name is ever parsed as shell.
const unitVariable = "TOLLGATE_UNIT"

// commandUnits returns the units of a gate that has a `run`.
func (r *run) commandUnits(g *gate, t *tree, env []string) ([]*oracle.Unit, error) {
	shell, ok := "/bin/sh", true
	if runtime.GOOS == "windows" {
		shell, ok = environ.LookPath(env, "sh")
	}
	if !ok {
		return nil, fault.Usagef("gate %q runs through sh, which is not on PATH; install Git for Windows and add its usr/bin to PATH", g.Name)
	}
	unit := func(name, dir, script string) *oracle.Unit {
		argument := name
		if strings.HasPrefix(name, "-") {
			argument = "./" + name
		}
		return &oracle.Unit{Name: name, Command: &oracle.Command{
			Argv: []string{shell, "-c", script}, Dir: filepath.Join(r.repo.Root, dir), Env: []string{unitVariable + "=" + argument},
		}}
	}
	if len(g.Each) == 0 {
		return []*oracle.Unit{unit(".", ".", g.Run)}, nil
	}
	dirs, files := matchEach(g.Each, t.snap.Files)
	var units []*oracle.Unit
	for _, dir := range dirs {
		units = append(units, unit(dir, dir, g.Run))
	}
	// A stray README among directories is not meant, since nothing would name it.
	if len(dirs) == 0 || strings.Contains(g.Run, "{}") {
		for _, file := range files {
			units = append(units, unit(file, ".", substitute(g.Run)))
		}
	}
	if len(units) == 0 {
		r.note("gate " + g.Name + " has no units: its `each` matches nothing that git tracks or would track")
	}
	return units, nil
}

// matchEach returns what globs match among files and the directories that hold them.
func matchEach(globs, all []string) (dirs, files []string) {
	matches := func(name string) (match bool) {
		for _, glob := range globs {
			pattern, negated := strings.CutPrefix(glob, "!")
			if pattern = path.Clean(pattern); doublestar.MatchUnvalidated(pattern, name) && (name != "." || pattern == ".") {
				match = !negated
			}
		}
		return match
	}
	holders := map[string]bool{}
	for _, file := range all {
		for dir := path.Dir(file); !holders[dir]; dir = path.Dir(dir) {
			holders[dir] = true
		}
		if matches(file) {
			files = append(files, file)
		}
	}
	if !slices.ContainsFunc(globs, func(glob string) bool { return !strings.HasSuffix(glob, "/") && glob[0] != '!' }) {
		files = nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(holders)), func(dir string) bool { return !matches(dir) }), files
}

// substitute turns each {} into one word holding the unit's path, whatever
// quotes it stands in.
func substitute(script string) string {
	const value = "${" + unitVariable + "}"
	var out strings.Builder
	var quote byte
	var outer []byte // the quotes around each open $(
	for i := 0; i < len(script); i++ {
		rest, c := script[i:], script[i]
		switch {
		case strings.HasPrefix(rest, "{}"):
			out.WriteString(map[byte]string{0: `"` + value + `"`, '"': value, '\'': `'"` + value + `"'`}[quote])
			i++
			continue
		case c == '\\' && quote != '\'' && len(rest) > 1:
			out.WriteByte(c)
			i++
		case strings.HasPrefix(rest, "$(") && quote != '\'':
			outer, quote = append(outer, quote), 0
		case c == ')' && quote == 0 && len(outer) > 0:
			outer, quote = outer[:len(outer)-1], outer[len(outer)-1]
		case c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		}
		out.WriteByte(script[i])
	}
	return out.String()
}

// words splits a script roughly into the names that it may call.
func words(script string) []string {
	return strings.FieldsFunc(script, func(c rune) bool { return strings.ContainsRune(" \t\r\n;&|()<>`'\"", c) })
}

// missingTool returns the word of script that the shell reported it could not find.
func missingTool(script string, output []byte) string {
	for _, match := range regexp.MustCompile(`(?m)^/bin/sh: (?:(?:line )?\d+: )?(?:exec: )?([^\s:/]+): (?:command )?not found$`).FindAllSubmatch(output, -1) {
		if name := string(match[1]); slices.Contains(words(script), name) {
			return name
		}
	}
	return ""
}
