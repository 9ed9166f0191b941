package api

import (
	"context"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/internal/git"
	"github.com/tollgate-ci/tollgate/internal/land"
	"github.com/tollgate-ci/tollgate/queue"
)

// checkout returns the worktree at a path.
// Git runs there only once the repository has listed it, since any directory can
// claim to be a worktree.
func (s *Server) checkout(ctx context.Context, path string) (*git.Repo, error) {
	if len(s.repos) == 0 {
		return nil, fault.Usagef("this service has no repositories; start it with one")
	} else if path == "" && len(s.repos) == 1 {
		path = s.repos[0].Root
	} else if !filepath.IsAbs(path) {
		return nil, fault.Usagef("checkout is %q; give the absolute path of a worktree's root", path)
	}
	if root, err := filepath.EvalSymlinks(path); err == nil {
		for _, repo := range s.repos {
			if !lists(ctx, repo, root) {
				continue
			}
			if lane, err := git.Open(ctx, root); err == nil && lane.Root == root && lane.CommonDir == repo.CommonDir {
				return lane, nil
			}
		}
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, fault.Usagef("%q is not a worktree of a repository that this service has; give a root that `git worktree list` prints there", path)
}

func lists(ctx context.Context, repo *git.Repo, root string) bool {
	if root == repo.Root {
		return true
	}
	lines, _ := repo.Shell().Records(ctx, "worktree", "list", "--porcelain", "-z") // A broken repository has none.
	for _, line := range lines {
		if path, ok := strings.CutPrefix(line, "worktree "); ok {
			if path, _ = filepath.EvalSymlinks(path); path == root {
				return true
			}
		}
	}
	return false
}

// actor says where and as whom a request deals with the queue.
type actor struct {
	Checkout string `json:"checkout,omitzero"`
	Party    string `json:"party,omitzero"`
}

// open returns a session that has not read the log.
func (s *Server) open(ctx context.Context, a actor, waits func(land.Wait, string)) (*land.Session, error) {
	if err := checkNames("party", a.Party); err != nil {
		return nil, err
	}
	lane, err := s.checkout(ctx, a.Checkout)
	if err != nil {
		return nil, err
	}
	return land.Open(ctx, land.Options{Dir: lane.Root, Env: s.o.Env, Party: a.Party, Waits: waits})
}

// onQueue calls act with a session that has read the log.
func (s *Server) onQueue(ctx context.Context, a actor, waits func(land.Wait, string), act func(*land.Session) error) error {
	session, err := s.open(ctx, a, waits)
	if err != nil {
		return err
	}
	defer session.Close()
	if err := session.Connect(ctx); err != nil {
		return err
	}
	return act(session)
}

func checkNames(field string, names ...string) error {
	for _, name := range names {
		if len(name) > queue.MaxName || strings.ContainsFunc(name, unicode.IsControl) {
			return fault.Usagef("%s is not a name; give at most %d bytes, with no control characters", field, queue.MaxName)
		}
	}
	return nil
}
