package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/environ"
)

// place is a directory and an environment to run commands in.
type place struct {
	dir string
	env []string
	// watchMemory fills in cost.PeakMemory. Sampling competes with what is measured.
	watchMemory bool
}

// in moves to a path from p's directory.
func (p place) in(parts ...string) place {
	p.dir = filepath.Join(p.dir, filepath.Join(parts...))
	return p.with("PWD=" + p.dir)
}

func (p place) with(pairs ...string) place {
	p.env = environ.With(p.env, pairs...)
	return p
}

func (p place) goCache() string { return environ.Get(p.env, "GOCACHE") }

func (p place) command(ctx context.Context, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = p.dir, p.env
	return cmd
}

// output runs an unmeasured command, which must succeed.
func (p place) output(ctx context.Context, argv ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := p.command(ctx, argv...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(argv, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

// git runs git without hooks, signing or work in the background.
func (p place) git(ctx context.Context, args ...string) (string, error) {
	argv := []string{"git"}
	for _, setting := range []string{"core.hooksPath=" + os.DevNull, "commit.gpgSign=false", "gc.auto=0", "maintenance.auto=false",
		"user.name=bench", "user.email=bench@example.invalid"} {
		argv = append(argv, "-c", setting)
	}
	return p.output(ctx, slices.Concat(argv, args)...)
}

// clone copies a repository to a new directory in p, and checks out a commit.
// Even a hard link would change the original's files.
func (p place) clone(ctx context.Context, from, name, commit string) (place, error) {
	if _, err := p.git(ctx, "clone", "--quiet", "--no-hardlinks", "--no-checkout", "--", from, name); err != nil {
		return p, err
	}
	return p.in(name), p.in(name).checkout(ctx, commit)
}

// checkout rewrites only the files that differ in commit.
func (p place) checkout(ctx context.Context, commit string) error {
	_, err := p.git(ctx, "checkout", "--quiet", "--force", "-B", "bench", commit)
	return err
}

// worktree adds a worktree beside p's directory, on a new branch of the same name.
func (p place) worktree(ctx context.Context, name, commit string) (place, error) {
	lane := p.in("..", name)
	_, err := p.git(ctx, "worktree", "add", "--quiet", "-B", name, lane.dir, commit)
	return lane, err
}

// write creates files, given by their slash paths.
func (p place) write(files map[string]string) error {
	for name, text := range files {
		path := filepath.Join(p.dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// create makes p's directory a repository with one commit.
func (p place) create(ctx context.Context, files map[string]string) error {
	if err := p.write(files); err != nil {
		return err
	}
	for _, args := range [][]string{{"init", "--quiet", "--initial-branch=main"}, {"add", "--force", "."}, {"commit", "--quiet", "-m", "Start"}} {
		if _, err := p.git(ctx, args...); err != nil {
			return err
		}
	}
	return nil
}
