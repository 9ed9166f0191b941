package git_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/tollgate-ci/tollgate/internal/git"
	"github.com/tollgate-ci/tollgate/internal/gittest"
)

var sample = map[string]string{".gitignore": "*.log\n", "a": "a\n", "d/b": "b\n", "e/c": "c\n"}

const sampleFiles = ".gitignore a d/b e/c"

// snapshot also checks that nothing in the checkout or its repository was written.
func snapshot(t *testing.T, r *gittest.Repo, opts git.SnapshotOptions) *git.Snapshot {
	t.Helper()
	repo := open(t, r.Dir)
	before := stateOf(t, repo)
	s, err := repo.Snapshot(t.Context(), opts)
	must(t, err)
	if diff := cmp.Diff(before, stateOf(t, repo)); diff != "" {
		t.Errorf("the snapshot wrote files:\n%s", diff)
	}
	return s
}

func stateOf(t *testing.T, repo *git.Repo) map[string]string {
	state := map[string]string{}
	for _, dir := range []string{repo.Root, repo.CommonDir} {
		must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
			if err != nil || !d.Type().IsRegular() {
				return err
			}
			if strings.Contains(filepath.ToSlash(path), "/objects/") {
				state[path] = "" // git touches the trees that it reads to expand a sparse index
				return nil
			}
			info, err := d.Info()
			must(t, err)
			content, err := os.ReadFile(path)
			state[path] = info.ModTime().String() + string(content)
			return err
		}))
	}
	return state
}

// expect takes the files, and the changes as in "A:new M:edited D:gone", with "dirty" last if so.
func expect(t *testing.T, r *gittest.Repo, files, changes string) *git.Snapshot {
	t.Helper()
	s := snapshot(t, r, git.SnapshotOptions{})
	var got []string
	for _, c := range s.Changes {
		got = append(got, strings.ToUpper(c.Kind.String()[:1])+":"+c.Path)
	}
	if s.Dirty {
		got = append(got, "dirty")
	}
	if strings.Join(got, " ") != changes || strings.Join(s.Files, " ") != files {
		t.Errorf("files %q and changes %q, want %q and %q", s.Files, got, files, changes)
	}
	return s
}

func branch(r *gittest.Repo, path, content string) {
	r.Git("switch", "-qc", "work")
	r.Write(path, content)
	r.Commit("Work")
}

func TestChanges(t *testing.T) {
	type repo = *gittest.Repo
	for name, c := range map[string]struct {
		edit           func(*testing.T, repo)
		files, changes string
	}{
		"clean": {func(*testing.T, repo) {}, sampleFiles, ""},
		"touched": {func(t *testing.T, r repo) {
			must(t, os.Chtimes(r.Path("a"), time.Time{}, time.Now().Add(-time.Hour)))
		}, sampleFiles, ""},
		"every stage": {func(_ *testing.T, r repo) {
			branch(r, "committed", "")
			r.Write("a", "staged")
			r.Git("add", "a")
			r.Write("d/b", "unstaged")
			r.Write("new/deep/file", "")
			r.Write("ignored.log", "")
			r.Remove("e/c")
		}, ".gitignore a committed d/b new/deep/file", "M:a A:committed M:d/b D:e/c A:new/deep/file dirty"},
		"committed only": {func(_ *testing.T, r repo) { branch(r, "a", "x") }, sampleFiles, "M:a"},
		"moved":          {func(_ *testing.T, r repo) { r.Git("mv", "a", "z") }, ".gitignore d/b e/c z", "D:a A:z dirty"},
		"committed, then edited back": {func(_ *testing.T, r repo) {
			branch(r, "a", "x")
			r.Write("a", "a\n")
		}, sampleFiles, "dirty"},
		"committed, then edited to the same size": {func(_ *testing.T, r repo) {
			branch(r, "a", "x")
			r.Write("a", "z\n")
		}, sampleFiles, "M:a dirty"},
		"staged, then edited back": {func(_ *testing.T, r repo) {
			r.Write("a", "x")
			r.Git("add", "a")
			r.Write("a", "a\n")
		}, sampleFiles, "dirty"},
		"added, then removed": {func(_ *testing.T, r repo) {
			branch(r, "z", "")
			r.Remove("z")
		}, sampleFiles, "dirty"},
		"untracked again": {func(_ *testing.T, r repo) {
			r.Git("rm", "-q", "--cached", "a", "d/b")
			r.Write("d/b", "x")
		}, sampleFiles, "M:d/b dirty"},
		"intent to add": {func(_ *testing.T, r repo) {
			r.Write("z", "")
			r.Git("add", "-N", "z")
		}, sampleFiles + " z", "A:z dirty"},
		"intent to add, then removed": {func(_ *testing.T, r repo) {
			r.Write("z", "z")
			r.Git("add", "-N", "z")
			r.Remove("z")
		}, sampleFiles, "dirty"},
		"exec bit": {func(t *testing.T, r repo) { must(t, os.Chmod(r.Path("a"), 0o755)) }, sampleFiles, "M:a dirty"},
		"file and directory swap": {func(t *testing.T, r repo) {
			r.Remove("a")
			r.Write("a/x", "")
			r.Remove("d")
			must(t, os.Symlink("e", r.Path("d")))
		}, ".gitignore a/x d e/c", "D:a A:a/x A:d D:d/b dirty"},
		"symlink retargeted and put back": {func(t *testing.T, r repo) {
			link := func(target string) {
				for _, name := range []string{"l", "m"} {
					os.Remove(r.Path(name))
					must(t, os.Symlink(target, r.Path(name)))
				}
			}
			link("a")
			r.Commit("Link")
			link("d")
			branch(r, "a", "a\n")
			link("a")
			r.Git("checkout", "m")
		}, sampleFiles + " l m", "M:m dirty"},
		"edits hidden from status": {func(_ *testing.T, r repo) {
			r.Git("update-index", "--assume-unchanged", "a", "e/c", ".gitignore")
			r.Git("update-index", "--skip-worktree", "d/b")
			r.Write("a", "x")
			r.Write("d/b", "x")
			r.Remove("e/c")
		}, ".gitignore a d/b", "M:a M:d/b D:e/c dirty"},
		"nested repository and worktree": {func(_ *testing.T, r repo) {
			r.Git("worktree", "add", "-q", "lanes/one")
			r.Git("clone", "-q", ".", "d/other")
		}, sampleFiles, ""},
		"conflict": {func(t *testing.T, r repo) {
			branch(r, "a", "theirs")
			r.Write("d/b", "theirs")
			r.Commit("More")
			r.Git("switch", "-q", "main")
			r.Write("a", "ours")
			r.Write("d/b", "ours")
			r.Commit("Ours")
			if r.Command("merge", "work").Run() == nil {
				t.Fatal("the merge did not conflict")
			}
			r.Write("d/b", "ours")
		}, sampleFiles, "M:a dirty"},
		"autocrlf": {func(_ *testing.T, r repo) {
			r.Write("e/c", "stored with CRLF\r\n")
			r.Commit("CRLF")
			branch(r, "e/c", "x")
			r.Git("config", "core.autocrlf", "true")
			r.Remove("a")
			r.Git("checkout", "a")
			r.Write("d/b", "b\r\n")
			r.Write("e/c", "stored with CRLF\r\n")
		}, sampleFiles, "dirty"},
		"autocrlf alone is clean": {func(_ *testing.T, r repo) {
			r.Git("config", "core.autocrlf", "true")
			r.Write("a", "a\r\n")
		}, sampleFiles, ""},
		"autocrlf with a real edit": {func(_ *testing.T, r repo) {
			r.Git("config", "core.autocrlf", "true")
			r.Write("a", "z\r\n")
		}, sampleFiles, "M:a dirty"},
	} {
		for _, format := range []string{"sha1", "sha256"} {
			t.Run(name+"/"+format, func(t *testing.T) {
				t.Parallel()
				r := gittest.Init(t, "--object-format="+format, "--template=")
				for path, content := range sample {
					r.Write(path, content)
				}
				r.Commit("Start")
				c.edit(t, r)
				expect(t, r, c.files, c.changes)
			})
		}
	}
}

func TestOddNames(t *testing.T) {
	files := map[string]string{}
	for _, name := range []string{"a b ", "new\nline", "-dash", `"quo\te"`, "tab\there", "cr\r", "é", ":(top)*", "HEAD"} {
		files[name] = "old\n"
	}
	if runtime.GOOS == "linux" {
		files["not\xffutf8"] = "old\n"
	}
	names := slices.Sorted(maps.Keys(files))
	r := gittest.New(t, files)
	r.Git("config", "core.autocrlf", "true")
	writeAll := func(content string) {
		for _, name := range names {
			r.Write(name, content)
		}
	}
	writeAll("edited\n")
	expect(t, r, strings.Join(names, " "), "M:"+strings.Join(names, " M:")+" dirty")
	branch(r, "HEAD", "edited\n")
	writeAll("old\r\n") // only git can tell that this is the base's content
	expect(t, r, strings.Join(names, " "), "dirty")
}

func TestHookVariablesAndUserConfigChangeNothing(t *testing.T) {
	other, r := gittest.New(t, nil), gittest.New(t, sample)
	r.Git("mv", "a", "z")
	r.Write("é", "")
	for key, value := range map[string]string{
		"diff.renames": "copies", "status.renames": "true", "status.showUntrackedFiles": "no", "core.quotePath": "true",
		"diff.relative": "true", "color.ui": "always", "diff.orderFile": "missing", "status.showStash": "true",
	} {
		r.Git("config", key, value)
	}
	t.Setenv("GIT_DIR", other.Path(".git"))
	t.Setenv("GIT_WORK_TREE", other.Dir)
	t.Setenv("GIT_INDEX_FILE", other.Path(".git/index"))
	expect(t, r, ".gitignore d/b e/c z é", "D:a A:z A:é dirty")
}

func TestRunLeavesTheIndexAlone(t *testing.T) {
	r := gittest.New(t, sample)
	must(t, os.Chtimes(r.Path("a"), time.Time{}, time.Now().Add(-time.Hour)))
	repo := open(t, r.Dir)
	before := stateOf(t, repo)
	for _, command := range []string{"status", "diff"} {
		_, err := repo.Run(t.Context(), command)
		must(t, err)
	}
	if !maps.Equal(before, stateOf(t, repo)) {
		t.Error("Run wrote the index")
	}
	if r.Git("status"); maps.Equal(before, stateOf(t, repo)) {
		t.Error("plain git status left the index alone too, so this test proves nothing")
	}
}

func TestSparseCheckout(t *testing.T) {
	for _, args := range [][]string{{"--cone", "d"}, {"--cone", "--sparse-index", "d"}, {"--no-cone", "/*", "!/e/"}} {
		r := gittest.New(t, sample).Clone("--filter=blob:none", "--sparse")
		r.Git(append([]string{"sparse-checkout", "set"}, args...)...)
		expect(t, r, ".gitignore a d/b", "")
		branch(r, "d/b", "x")
		expect(t, r, ".gitignore a d/b", "M:d/b")
		r.Write("e/c", "outside the cone")
		expect(t, r, sampleFiles, "M:d/b M:e/c dirty")
	}
}

// The helper snapshot fails if a fetch adds a pack.
func TestPartialCloneFetchesNothing(t *testing.T) {
	origin := gittest.New(t, sample)
	branch(origin, "a", "x")
	origin.Git("switch", "-q", "main")

	r := origin.Clone("--filter=blob:none", "--branch=work")
	r.Write("a", "y")
	expect(t, r, sampleFiles, "M:a dirty")
	r.Write("a", "a\n")
	expect(t, r, sampleFiles, "dirty")

	s := expect(t, origin.Clone("--filter=tree:0", "--branch=work"), sampleFiles, "")
	if s.Base != s.Head || !strings.Contains(s.BaseNote, "partial") {
		t.Errorf("base %s, note %q", s.Base, s.BaseNote)
	}
}

func TestSubmodules(t *testing.T) {
	inner, lib, r := gittest.New(t, map[string]string{"i": ""}), gittest.New(t, map[string]string{"l": "l"}), gittest.New(t, nil)
	lib.Git("submodule", "add", "-q", inner.Dir, "inner")
	lib.Commit("Add inner")
	r.Git("submodule", "add", "-q", lib.Dir, "lib")
	r.Git("submodule", "update", "-q", "--init", "--recursive")
	r.Commit("Add lib")
	r.Git("config", "diff.ignoreSubmodules", "all")
	r.Git("config", "submodule.lib.ignore", "all")

	const files = ".gitmodules lib/.gitmodules lib/inner/i lib/l"
	if s := expect(t, r, files, ""); !slices.Equal(s.Submodules, []string{"lib", "lib/inner"}) {
		t.Errorf("submodules %q", s.Submodules)
	}
	expect(t, r.Clone(), ".gitmodules", "")

	r.Write("lib/inner/i", "edited")
	expect(t, r, files, "M:lib dirty")
	r.Write("lib/inner/i", "")
	r.Write("lib/new", "")
	expect(t, r, files+" lib/new", "M:lib dirty")
	r.Remove("lib/new")

	r.Git("-C", "lib", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Move", "--allow-empty")
	expect(t, r, files, "M:lib dirty")
	r.Git("switch", "-qc", "work")
	r.Git("update-index", "--cacheinfo", "160000,"+r.Git("-C", "lib", "rev-parse", "HEAD")+",lib")
	expect(t, r, files, "M:lib dirty")
	r.Git("commit", "-qm", "Move lib", "--allow-empty")
	expect(t, r, files, "M:lib")
	r.Git("-C", "lib", "checkout", "-q", "HEAD~")
	expect(t, r, files, "dirty")
	r.Remove("lib")
	expect(t, r, ".gitmodules", "D:lib dirty")
}

func TestCleanTargetTakesThreeProcesses(t *testing.T) {
	r := gittest.New(t, sample).Worktree("fresh")
	repo := open(t, r.Dir)
	trace := filepath.Join(t.TempDir(), "trace")
	t.Setenv("GIT_TRACE", trace)
	_, err := repo.Snapshot(t.Context(), git.SnapshotOptions{})
	must(t, err)
	log, err := os.ReadFile(trace)
	must(t, err)
	if n := bytes.Count(log, []byte("built-in: git")); n != 3 {
		t.Errorf("%d processes:\n%s", n, log)
	}
}

func BenchmarkSnapshot(b *testing.B) {
	for _, n := range []int{50, 10_000} {
		r := gittest.Init(b)
		for i := range n {
			name := fmt.Sprintf("pkg%d/file%d", i/20, i)
			r.Write(name, "content\n")
			// Git rereads files that are no older than the index.
			must(b, os.Chtimes(r.Path(name), time.Time{}, time.Now().Add(-time.Hour)))
		}
		r.Commit("Start")
		repo := open(b, r.Dir)
		take := func(b *testing.B) {
			for b.Loop() {
				_, err := repo.Snapshot(b.Context(), git.SnapshotOptions{})
				must(b, err)
			}
		}
		b.Run(fmt.Sprint(n, "/git-status"), func(b *testing.B) {
			for b.Loop() {
				must(b, exec.Command("git", "-C", r.Dir, "status", "--porcelain").Run())
			}
		})
		b.Run(fmt.Sprint(n, "/clean"), take)
		branch(r, "new", "committed")
		r.Write("new", "edited")
		b.Run(fmt.Sprint(n, "/dirty-branch"), take)
	}
}
