package git_test

import (
	"strings"
	"testing"

	"github.com/tollgate-ci/tollgate/internal/git"
	"github.com/tollgate-ci/tollgate/internal/gittest"
)

func wantBase(t *testing.T, r *gittest.Repo, opts git.SnapshotOptions, target, base, note string) {
	t.Helper()
	s := snapshot(t, r, opts)
	if s.Target != target || s.Base != r.Git("rev-parse", base) || !strings.Contains(s.BaseNote, note) || note == "" && s.BaseNote != "" {
		t.Errorf("target %q, base %s, note %q; want %q, %s, %q", s.Target, s.Base, s.BaseNote, target, base, note)
	}
	if s.Head != r.Git("rev-parse", "HEAD") || s.Branch != r.Git("branch", "--show-current") {
		t.Errorf("head %s on %q", s.Head, s.Branch)
	}
}

var detect git.SnapshotOptions

func TestLocalTarget(t *testing.T) {
	r := gittest.New(t, sample)
	fork := r.Commit("Fork")
	w := r.Worktree("topic/work")
	w.Commit("Work")
	r.Write("a", "the target moved on")
	r.Commit("Later")
	wantBase(t, w, detect, "main", fork, "")
	expect(t, w, sampleFiles, "")
	w.Git("switch", "-q", "--detach")
	wantBase(t, w, detect, "main", fork, "")
	r.Git("branch", "master", fork+"~")
	wantBase(t, w, detect, "main", fork, "")
	r.Git("branch", "-m", "trunk")
	wantBase(t, w, detect, "master", fork+"~", "")
	r.Git("branch", "-D", "master")
	wantBase(t, w, detect, "", "HEAD", "no target")

	r.Git("tag", "-am", "Tag", "v1", fork+"~")
	wantBase(t, w, git.SnapshotOptions{Target: "trunk"}, "trunk", fork, "")
	wantBase(t, w, git.SnapshotOptions{Target: "trunk", Base: "v1"}, "v1", fork+"~", "")
	r.Git("update-ref", "refs/heads/--all", fork)
	wantBase(t, w, git.SnapshotOptions{Base: "--all"}, "--all", fork, "")

	w.Git("switch", "-q", "--orphan", "alone")
	w.Commit("Unrelated")
	wantBase(t, w, git.SnapshotOptions{Target: "trunk"}, "trunk", "trunk", "no history")
}

func TestRemoteTarget(t *testing.T) {
	origin := gittest.New(t, sample)
	origin.Git("switch", "-qc", "release/1")
	origin.Commit("Release")
	r := origin.Clone()
	r.Commit("Unpushed")
	wantBase(t, r, detect, "origin/release/1", "HEAD~", "")
	for _, name := range []string{"release/1", "origin/release/1"} {
		wantBase(t, r, git.SnapshotOptions{Target: name}, "origin/release/1", "HEAD~", "")
	}
	r.Git("remote", "rename", "origin", "home")
	wantBase(t, r, detect, "home/release/1", "HEAD~", "")
	r.Git("update-ref", "refs/remotes/origin/main", "HEAD~2")
	wantBase(t, r, detect, "origin/main", "HEAD~2", "")
}

func TestShallowClone(t *testing.T) {
	origin := gittest.New(t, sample)
	branch(origin, "a", "x")
	origin.Git("switch", "-q", "main")
	origin.Commit("Later")

	r := origin.Clone("--depth=1", "--branch=work", "--no-single-branch")
	wantBase(t, r, detect, "origin/main", "origin/main", "shallow")
	expect(t, r, sampleFiles, "M:a")

	r = origin.Clone("--depth=1", "--branch=work")
	wantBase(t, r, git.SnapshotOptions{Target: "main"}, "", "HEAD", "shallow")
}

func TestSnapshotRefuses(t *testing.T) {
	_, err := open(t, gittest.Init(t).Dir).Snapshot(t.Context(), detect)
	wantUsage(t, err, "no commits")

	repo := open(t, gittest.New(t, sample).Dir)
	for _, name := range []string{"nope", "--all", "-h", "ma*", "^main", "main..main", "main:a", "@{upstream}", "main\nmain", "HEAD~9"} {
		_, err = repo.Snapshot(t.Context(), git.SnapshotOptions{Base: name})
		wantUsage(t, err, "--base")
		_, err = repo.Snapshot(t.Context(), git.SnapshotOptions{Target: name})
		wantUsage(t, err, "the target")
	}
}
