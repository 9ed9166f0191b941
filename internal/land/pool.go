package land

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/tollgate-ci/tollgate/gates"
	"github.com/tollgate-ci/tollgate/internal/git"
	"github.com/tollgate-ci/tollgate/internal/paths"
)

// maxPools bounds one repository's checkouts. One is in use for each open window,
// and for each party that is checking a failure against the target.
const maxPools = 8

// poolConfig keeps the user's habits and hooks out of what is built.
var poolConfig = []string{
	"core.hooksPath=" + os.DevNull, "core.sparseCheckout=false", "core.fsmonitor=false", "core.splitIndex=false", "index.sparse=false",
	"gc.auto=0", "maintenance.auto=false", "submodule.recurse=false", "rerere.enabled=false", "commit.cleanup=verbatim",
	"rebase.autoSquash=false", "rebase.autoStash=false", "rebase.updateRefs=false", "rebase.rebaseMerges=false",
	"merge.autoStash=false", "merge.ff=true", "merge.verifySignatures=false", "notes.rewrite.rebase=false", "notes.rewrite.amend=false", "i18n.commitEncoding=UTF-8",
}

// pool is a checkout of Tollgate's own, leased until the session ends. It is a
// worktree that git does not list: it shares the repository's objects and config,
// and can be deleted at any time.
type pool struct {
	*Session
	lock  *flock.Flock
	dir   string
	git   git.Shell
	signs bool
	// at is the commit that is checked out and untouched, or "".
	at string
}

func (p *pool) admin() string { return filepath.Join(p.dir, "tollgate-pool") }

// keyFile holds the key of the last setup.
func (p *pool) keyFile() string { return filepath.Join(p.admin(), "tollgate-setup") }

// madeFile lists each untracked file that setup made.
func (p *pool) madeFile() string { return filepath.Join(p.admin(), "tollgate-made") }

// keptFile lists the same, with a directory in place of all that it holds.
func (p *pool) keptFile() string { return filepath.Join(p.admin(), "tollgate-kept") }

func (p *pool) lease(ctx context.Context) error {
	if p.lock != nil {
		return nil
	}
	parent := filepath.Join(p.home.CacheDir, "pool")
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	for n := 0; p.lock == nil; n++ {
		p.dir = filepath.Join(parent, fmt.Sprint(shortSum(p.Repo.CommonDir), "-", n%maxPools))
		lock := flock.New(p.dir + ".lock")
		if got, err := lock.TryLock(); err != nil || ctx.Err() != nil {
			return cmp.Or(err, context.Cause(ctx))
		} else if got {
			p.lock = lock
		} else if n%maxPools == maxPools-1 {
			p.Progress(gates.Event{Kind: gates.Waiting, Text: "waiting for a free checkout in " + parent})
			time.Sleep(100 * time.Millisecond)
		}
	}
	// These may be set for the lane alone, or by where it lies.
	settings, _ := p.Repo.Shell().Records(ctx, "config", "-z", "--get-regexp", `^(user\.|gpg\.|commit\.gpgsign$)`)
	p.git = git.Shell{Dir: filepath.Join(p.dir, "tree"), Config: slices.Clone(poolConfig)}
	for _, setting := range settings {
		p.git.Config = append(p.git.Config, strings.Replace(setting, "\n", "=", 1))
		if name, value, _ := strings.Cut(setting, "\n"); name == "commit.gpgsign" {
			p.signs = !slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(value))
		}
	}
	return nil
}

func (p *pool) release() {
	if p.lock != nil {
		p.lock.Close()
		p.lock, p.at = nil, ""
	}
}

// checkout makes the pool hold exactly a commit, and what setup has made.
func (p *pool) checkout(ctx context.Context, commit string) error {
	if err := p.lease(ctx); err != nil || p.at == commit {
		return err
	}
	p.at = ""
	_, lockErr := os.Stat(filepath.Join(p.admin(), "index.lock"))
	_, err := os.Stat(filepath.Join(p.git.Dir, ".git"))
	if err != nil || lockErr == nil || p.update(ctx, commit) != nil {
		if err = ctx.Err(); err == nil {
			err = p.create(commit)
		}
		if err == nil {
			err = p.update(ctx, commit)
		}
	}
	if err == nil {
		p.at = commit
	}
	return err
}

// create starts afresh, whatever a killed process left behind.
func (p *pool) create(commit string) error {
	return cmp.Or(
		paths.RemoveAll(p.dir), os.MkdirAll(p.admin(), 0o777), os.MkdirAll(p.git.Dir, 0o777),
		os.WriteFile(filepath.Join(p.admin(), "HEAD"), []byte(commit+"\n"), 0o666),
		os.WriteFile(filepath.Join(p.admin(), "commondir"), []byte(p.Repo.CommonDir+"\n"), 0o666),
		// With extensions.worktreeConfig, the repository's own values would apply here.
		os.WriteFile(filepath.Join(p.admin(), "config.worktree"), []byte("[core]\n\tbare = false\n\tworktree = ../tree\n"), 0o666),
		os.WriteFile(filepath.Join(p.git.Dir, ".git"), []byte("gitdir: "+p.admin()+"\n"), 0o666))
}

func (p *pool) update(ctx context.Context, commit string) error {
	// A conflict leaves its operation unfinished.
	for _, name := range []string{"rebase-merge", "sequencer"} {
		if err := os.RemoveAll(filepath.Join(p.admin(), name)); err != nil {
			return err
		}
	}
	if err := p.git.Do(ctx, "checkout", "-q", "--force", "--detach", commit); err != nil {
		return err
	}
	clean := []string{"clean", "-q", "-ffdx"}
	kept := readNames(p.keptFile())
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `)
	for _, name := range kept {
		clean = append(clean, "--exclude=/"+literal.Replace(name))
	}
	if err := p.git.Do(ctx, clean...); err != nil || len(kept) == 0 {
		return err
	}
	return p.dropStrays(ctx)
}

// dropStrays deletes what gates have added to the directories that setup made.
func (p *pool) dropStrays(ctx context.Context) error {
	made := readNames(p.madeFile())
	slices.Sort(made)
	present, err := p.git.Records(ctx, "ls-files", "-z", "--others")
	for _, name := range present {
		if _, ours := slices.BinarySearch(made, name); !ours && err == nil {
			err = paths.RemoveAll(filepath.Join(p.git.Dir, name))
		}
	}
	return err
}

func readNames(file string) []string {
	data, _ := os.ReadFile(file) // Without it, nothing is kept.
	return strings.FieldsFunc(string(data), func(c rune) bool { return c == 0 })
}

// change runs a command that moves the pool's HEAD, and returns where to.
func (p *pool) change(ctx context.Context, args ...string) (commit string, err error) {
	p.at = ""
	if err := p.git.Do(ctx, args...); err != nil {
		return "", err
	}
	if commit, err = p.git.Text(ctx, "rev-parse", "HEAD"); err == nil {
		p.at = commit
	}
	return commit, err
}

// keep saves the present untracked paths from later cleaning, as made by the setup with that key.
func (p *pool) keep(ctx context.Context, key string) error {
	for file, option := range map[string]string{p.madeFile(): "--no-directory", p.keptFile(): "--directory"} {
		names, err := p.git.Feed(ctx, "", "ls-files", "-z", "--others", option)
		if err == nil {
			err = os.WriteFile(file, []byte(names), 0o666)
		}
		if err != nil {
			return err
		}
	}
	return os.WriteFile(p.keyFile(), []byte(key), 0o666)
}

// forget deletes what setup made.
func (p *pool) forget(ctx context.Context) error {
	if _, err := os.Stat(p.keptFile()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := cmp.Or(os.RemoveAll(p.keyFile()), os.Remove(p.keptFile())); err != nil {
		return err
	}
	return p.git.Do(ctx, "clean", "-q", "-ffdx")
}

// SweepPools deletes the checkouts in a cache directory that nobody holds and that
// have not been used for idle. It returns how many there were.
func SweepPools(cacheDir string, idle time.Duration) (swept int) {
	entries, _ := os.ReadDir(filepath.Join(cacheDir, "pool"))
	for _, entry := range entries {
		p := pool{dir: filepath.Join(cacheDir, "pool", entry.Name())}
		if info, err := os.Stat(p.admin()); !entry.IsDir() || err == nil && time.Since(info.ModTime()) < idle {
			continue
		}
		lock := flock.New(p.dir + ".lock")
		if got, _ := lock.TryLock(); got && paths.RemoveAll(p.dir) == nil {
			swept++
		}
		lock.Close()
	}
	return swept
}
