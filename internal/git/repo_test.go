package git_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/internal/git"
	"github.com/tollgate-ci/tollgate/internal/gittest"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{
		"GIT_CONFIG_GLOBAL": os.DevNull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": "1",
		"GIT_CONFIG_KEY_0": "core.excludesFile", "GIT_CONFIG_VALUE_0": os.DevNull,
	} {
		os.Setenv(name, value)
	}
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string) *git.Repo {
	t.Helper()
	repo, err := git.Open(t.Context(), dir)
	must(t, err)
	return repo
}

func wantUsage(t *testing.T, err error, text string) {
	t.Helper()
	if class, _ := fault.ClassOf(err); class != fault.Usage || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want a usage error with %q", err, text)
	}
}

func TestOpenFromAnyFolder(t *testing.T) {
	r := gittest.New(t, map[string]string{"a/b/c": ""})
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(r.Path("a/b"), link))
	t.Chdir(link)
	want := git.Repo{Root: r.Dir, GitDir: r.Path(".git"), CommonDir: r.Path(".git")}
	for _, dir := range []string{r.Dir, r.Path("a/b"), link, "", ".", ".."} {
		if got := open(t, dir); *got != want || got.Lane() != "." {
			t.Errorf("Open(%q) = %+v in lane %s", dir, got, got.Lane())
		}
	}
}

func TestOpenLinkedWorktree(t *testing.T) {
	r := gittest.New(t, nil)
	r.Git("worktree", "add", "-q", "first")
	r.Git("worktree", "move", "first", "new\nline")
	got := open(t, r.Path("new\nline"))
	want := git.Repo{Root: r.Path("new\nline"), GitDir: r.Path(".git/worktrees/first"), CommonDir: r.Path(".git")}
	if *got != want || got.Lane() != "worktrees/first" {
		t.Errorf("got %+v in lane %s", got, got.Lane())
	}
}

func TestOpenRefuses(t *testing.T) {
	r := gittest.New(t, map[string]string{"file": ""})
	bare := gittest.Init(t, "--bare")
	empty := t.TempDir()
	t.Setenv("GIT_CEILING_DIRECTORIES", filepath.Dir(empty))
	r.Write("orphan/.git", "gitdir: /nowhere")
	refuses := func(dir, text string) {
		t.Helper()
		_, err := git.Open(t.Context(), dir)
		wantUsage(t, err, text)
	}
	refuses(r.Path("missing"), "no such file")
	refuses(r.Path("file"), "not a directory")
	refuses(empty, "not a git repository; run git init")
	refuses(bare.Dir, "bare repository")
	refuses(r.Path(".git"), "inside git's own directory")
	refuses(r.Path("orphan"), "/nowhere")
	t.Setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
	refuses(r.Dir, "--add safe.directory "+r.Dir)
	t.Setenv("PATH", empty)
	refuses(r.Dir, "install git")
}

func TestRunErrors(t *testing.T) {
	repo := open(t, gittest.New(t, nil).Dir)
	_, err := repo.Run(t.Context(), "cat-file", "-p", "nothing")
	if e, ok := errors.AsType[*git.Error](err); !ok || e.ExitCode != 128 || !strings.Contains(e.Stderr, "nothing") {
		t.Errorf("got %#v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := repo.Snapshot(ctx, git.SnapshotOptions{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want cancellation", err)
	}
}

func TestIsRepoVariable(t *testing.T) {
	r := gittest.New(t, nil)
	names := strings.Fields(r.Git("rev-parse", "--local-env-vars"))
	r.Write(".git/hooks/pre-commit", "#!/bin/sh\nenv > .git/seen\n")
	must(t, os.Chmod(r.Path(".git/hooks/pre-commit"), 0o755))
	r.Commit("Run the hook")
	seen, err := os.ReadFile(r.Path(".git/seen"))
	must(t, err)
	for line := range strings.Lines(string(seen)) {
		name, _, _ := strings.Cut(line, "=")
		if strings.HasPrefix(name, "GIT_") && name != "GIT_CONFIG_GLOBAL" && name != "GIT_CONFIG_NOSYSTEM" {
			names = append(names, name)
		}
	}
	for _, name := range names {
		if !git.IsRepoVariable(name) {
			t.Errorf("%s is not recognised", name)
		}
	}
	for _, name := range []string{"PATH", "GITHUB_TOKEN", "GIT_SSH_COMMAND", "GIT_CONFIG_GLOBAL", "GIT_DIRTY"} {
		if git.IsRepoVariable(name) {
			t.Errorf("%s belongs to the user", name)
		}
	}
}
