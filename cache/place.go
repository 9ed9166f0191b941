package cache

import (
	"path/filepath"
	"strconv"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/paths"
)

// Place is where a checkout lies. Keys leave it out, so they hold anywhere.
type Place struct {
	Root string // an absolute path with no symlink in it
	Home string // "" if the user has none
}

// Input names a path, absolute or relative to the root.
func (p Place) Input(path string, use Use) Input {
	if !filepath.IsAbs(path) {
		if path == ".." || strings.HasPrefix(path, "../") {
			return Input{Anchor: Beside, Path: path, Use: use}
		}
		return Input{Anchor: InCheckout, Path: path, Use: use}
	}
	path = filepath.FromSlash(path)
	if rel, ok := paths.Below(p.Root, path); ok {
		return Input{Anchor: InCheckout, Path: rel, Use: use}
	}
	if rel, ok := paths.Below(p.Home, path); ok {
		return Input{Anchor: InHome, Path: rel, Use: use}
	}
	return Input{Anchor: Absolute, Path: filepath.ToSlash(path), Use: use}
}

// locate is the inverse of Input.
func (p Place) locate(in Input) string {
	switch in.Anchor {
	case Absolute:
		return filepath.FromSlash(in.Path)
	case InHome:
		return filepath.Join(p.Home, in.Path)
	}
	return filepath.Join(p.Root, in.Path)
}

// candidates lists every path that an input may stand for.
func (p Place) candidates(in Input) []string {
	if in.Anchor != Above {
		return []string{p.locate(in)}
	}
	paths := p.ancestors()
	for i, dir := range paths {
		paths[i] = filepath.Join(dir, in.Path)
	}
	return paths
}

// ancestors lists the directories above the root, nearest first.
func (p Place) ancestors() []string {
	var dirs []string
	for dir := p.Root; filepath.Dir(dir) != dir; {
		dir = filepath.Dir(dir)
		dirs = append(dirs, dir)
	}
	return dirs
}

// Neutral rewrites text so that it is the same wherever the checkout and the
// home lie. Texts that differ in any other way stay different.
func (p Place) Neutral(text string) string {
	var out strings.Builder
	for _, outer := range splitAtPath(text, p.Root) {
		for _, inner := range splitAtPath(outer, p.Home) {
			out.WriteString(strconv.Itoa(len(inner)))
			out.WriteByte(':')
			out.WriteString(inner)
		}
		out.WriteByte(';')
	}
	return out.String()
}

// Relocate rewrites the paths in output that lay under the root from.
func (p Place) Relocate(output, from string) string {
	return strings.Join(splitAtPath(output, from), p.Root)
}

// splitAtPath splits text around each mention of dir that is not merely
// part of a longer name.
func splitAtPath(text, dir string) []string {
	if len(dir) < 2 {
		return []string{text}
	}
	var parts []string
	for from := 0; ; {
		i := strings.Index(text[from:], dir)
		if i < 0 {
			return append(parts, text)
		}
		start, end := from+i, from+i+len(dir)
		if from = end; (end == len(text) || !isNameByte(text[end])) && !isTail(text[:start], dir) {
			parts, text, from = append(parts, text[:start]), text[end:], 0
		}
	}
}

// isTail reports whether dir is only the end of another path, as /app is of
// src/app. A longer dir is seldom met by chance, and -I/app is a mention.
func isTail(before, dir string) bool {
	n := len(before)
	return n > 0 && isNameByte(before[n-1]) && strings.LastIndexByte(dir, '/') == 0 && (n < 2 || before[n-2] != '-')
}

func isNameByte(c byte) bool {
	return c >= 0x80 || c == '_' || c == '-' || c == '.' || c|0x20 >= 'a' && c|0x20 <= 'z' || c >= '0' && c <= '9'
}
