// Package gittest makes real git repositories for tests.
package gittest

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Repo is a checkout that is removed when its test ends. Its methods fail the test on any error.
type Repo struct {
	Dir string // absolute, with no symlinks
	t   testing.TB
}

// New makes a repository on branch main with one commit that holds files, keyed by slash path.
func New(t testing.TB, files map[string]string) *Repo {
	t.Helper()
	r := Init(t)
	for path, content := range files {
		r.Write(path, content)
	}
	r.Commit("Start")
	return r
}

// Init makes a repository on branch main with no commits. The args go to git init.
func Init(t testing.TB, args ...string) *Repo {
	t.Helper()
	r := newDir(t)
	r.Git(append([]string{"init", "--quiet", "--initial-branch=main"}, args...)...)
	r.configure()
	return r
}

func newDir(t testing.TB) *Repo {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return &Repo{Dir: dir, t: t}
}

// configure uses the repository's own config so that the code under test gets it too.
// Background maintenance would race with the removal of the directory.
func (r *Repo) configure() {
	r.t.Helper()
	path := filepath.Join(r.Git("rev-parse", "--absolute-git-dir"), "config")
	config, err := os.ReadFile(path)
	r.check(err)
	config = append(config, `[user]
	name = Tollgate Test
	email = test@example.invalid
[commit]
	gpgSign = false
[gc]
	auto = 0
[maintenance]
	auto = false
[uploadpack]
	allowFilter = true
`...)
	r.check(os.WriteFile(path, config, 0o644))
}

// Command prepares git in the checkout, cut off from the user's and the system's settings.
// Use it where git is meant to fail.
func (r *Repo) Command(args ...string) *exec.Cmd {
	cmd := exec.Command("git", slices.Concat([]string{
		"-c", "protocol.file.allow=always",
		"-c", "core.excludesFile=" + os.DevNull,
		"-c", "core.attributesFile=" + os.DevNull,
	}, args)...)
	cmd.Dir = r.Dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GIT_") })
	cmd.Env = append(cmd.Env, "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_EDITOR=:", "LC_ALL=C")
	return cmd
}

// Git runs git in the checkout and returns its standard output without the final newlines.
func (r *Repo) Git(args ...string) string {
	r.t.Helper()
	var stderr bytes.Buffer
	cmd := r.Command(args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		r.t.Fatalf("git %q: %v\n%s%s", args, err, out, &stderr)
	}
	return strings.TrimRight(string(out), "\n")
}

// Path returns the absolute form of a slash path in the checkout.
func (r *Repo) Path(path string) string {
	return filepath.Join(r.Dir, filepath.FromSlash(path))
}

// Write creates or replaces a file, and creates the directories above it.
func (r *Repo) Write(path, content string) {
	r.t.Helper()
	r.check(os.MkdirAll(filepath.Dir(r.Path(path)), 0o755))
	r.check(os.WriteFile(r.Path(path), []byte(content), 0o644))
}

// Remove deletes a file or a directory tree, which must exist, from the working tree only.
func (r *Repo) Remove(path string) {
	r.t.Helper()
	_, err := os.Lstat(r.Path(path))
	r.check(err)
	r.check(os.RemoveAll(r.Path(path)))
}

// Commit commits the whole working tree, even if nothing changed, and returns the commit's id.
func (r *Repo) Commit(msg string) string {
	r.t.Helper()
	r.Git("add", "--all")
	r.Git("commit", "--quiet", "--allow-empty", "--message", msg)
	return r.Git("rev-parse", "HEAD")
}

// Worktree adds a linked worktree on a new branch that starts at HEAD.
func (r *Repo) Worktree(branch string) *Repo {
	r.t.Helper()
	w := newDir(r.t)
	r.Git("worktree", "add", "--quiet", "-b", branch, w.Dir)
	return w
}

// Clone passes args to git clone. It uses a file URL, so --depth and --filter take effect.
func (r *Repo) Clone(args ...string) *Repo {
	r.t.Helper()
	c := newDir(r.t)
	r.Git(slices.Concat([]string{"clone", "--quiet"}, args, []string{"file://" + filepath.ToSlash(r.Dir), c.Dir})...)
	c.configure()
	return c
}

func (r *Repo) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}
