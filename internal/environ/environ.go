// Package environ works on environments held as NAME=VALUE lists, so that
// nothing has to read or change the process's own.
package environ

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// Name returns the name of a NAME=VALUE pair, as the platform compares it.
func Name(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	if runtime.GOOS == "windows" {
		return strings.ToUpper(name)
	}
	return name
}

// Get returns a variable's value, or "".
func Get(env []string, name string) string {
	for _, pair := range slices.Backward(env) {
		if Name(pair) == Name(name) {
			_, value, _ := strings.Cut(pair, "=")
			return value
		}
	}
	return ""
}

// With returns env with pairs laid over it, sorted by name.
func With(env []string, pairs ...string) []string {
	all := slices.Concat(env, pairs)
	slices.Reverse(all)
	slices.SortStableFunc(all, func(a, b string) int { return strings.Compare(Name(a), Name(b)) })
	return slices.CompactFunc(all, func(a, b string) bool { return Name(a) == Name(b) })
}

// LookPath finds a program on the PATH of env. As in os/exec, relative entries
// are not searched.
func LookPath(env []string, name string) (string, bool) {
	if filepath.IsAbs(name) {
		path, err := exec.LookPath(name)
		return path, err == nil
	}
	for _, dir := range filepath.SplitList(Get(env, "PATH")) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
			return path, true
		}
	}
	return "", false
}
