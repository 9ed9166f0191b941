package land

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/git"
	"github.com/tollgate-ci/tollgate/queue"
)

// Apply implements queue.Target.
func (t *trunk) Apply(ctx context.Context, onto string, e queue.Entry) (string, error) {
	commit, err := t.combine(ctx, onto, e)
	if err != nil || commit == onto {
		return commit, err
	}
	weakens, err := t.weakenings(ctx, onto, commit, e)
	if err != nil {
		return "", err
	}
	t.applied[e.Signal] = applied{onto, commit, weakens}
	return commit, nil
}

// series is the commits of a change that a commit lacks, newest first.
type series struct {
	commits []string
	// landed is the newest commit below them that has landed in another form, if any.
	landed string
	merges bool
	// ahead is set if they already lie on that commit.
	ahead bool
}

func (t *trunk) series(ctx context.Context, onto string, e queue.Entry) (s series, err error) {
	h, err := t.history(ctx, onto, termsOf(e).Fork)
	if err != nil {
		return s, err
	}
	listed, err := t.git.Text(ctx, "rev-list", "--parents", "--topo-order", e.Head, "^"+onto, "--")
	for line := range strings.Lines(listed) {
		ids := strings.Fields(line)
		if h.heads[ids[0]] && !s.merges {
			s.landed = ids[0]
			break
		}
		s.commits, s.merges, s.ahead = append(s.commits, ids[0]), s.merges || len(ids) > 2, s.ahead || slices.Contains(ids[1:], onto)
	}
	return s, err
}

// combine puts an entry's change on a commit, by its method.
func (t *trunk) combine(ctx context.Context, onto string, e queue.Entry) (string, error) {
	if err := t.obtain(ctx, e); err != nil {
		return "", err
	}
	s, err := t.series(ctx, onto, e)
	method := termsOf(e).Method
	switch {
	case err != nil:
		return "", err
	case len(s.commits) == 0:
		return onto, nil
	case s.ahead && method != Merge && (method != Squash || len(s.commits) == 1):
		return e.Head, nil
	}
	if err := t.pool.checkout(ctx, onto); err != nil {
		return "", err
	}
	var commit string
	switch method {
	case Merge:
		commit, err = t.pool.change(ctx, "merge", "-q", "--no-ff", "--no-edit", "--no-log", "-m", fmt.Sprintf("Merge %s into %s", e.Unit, t.Target.Branch), e.Head)
	case Squash:
		commit, err = t.squash(ctx, onto, e, s)
	default:
		commit, err = t.rebase(ctx, onto, e, s)
	}
	if err != nil {
		return "", t.conflict(ctx, onto, e, s, err)
	} else if commit == onto || method == Merge {
		return commit, nil
	}
	return t.mark(ctx, commit, e)
}

var errLostMerge = errors.New("a rebase would lose what its merge commits changed")

func (t *trunk) rebase(ctx context.Context, onto string, e queue.Entry, s series) (string, error) {
	var whole string
	var err error
	if s.merges {
		if whole, err = t.combinedTree(ctx, onto, e, s); err != nil {
			return "", err
		}
		if err := t.pool.checkout(ctx, onto); err != nil {
			return "", err
		}
	}
	commit, err := t.pool.change(ctx, "rebase", "-q", "--merge", "--empty=drop", "--no-fork-point", "--onto", onto, cmp.Or(s.landed, onto), e.Head)
	if err == nil && s.merges {
		if tree, _ := t.git.Text(ctx, "rev-parse", commit+"^{tree}"); tree != whole {
			return "", errLostMerge
		}
	}
	return commit, err
}

// combinedTree merges the whole of a change into the pool, which is at onto. It
// starts from where the change's own commits start, so it holds nothing else and
// undoes nothing.
func (t *trunk) combinedTree(ctx context.Context, onto string, e queue.Entry, s series) (string, error) {
	fork := s.landed
	var err error
	if fork == "" {
		if fork, err = t.git.Text(ctx, "merge-base", onto, e.Head); err != nil {
			return "", err
		}
	}
	whole, err := t.pool.git.Text(ctx, "commit-tree", "--no-gpg-sign", "-m", e.Unit, "-p", fork, e.Head+"^{tree}")
	if err != nil {
		return "", err
	}
	t.pool.at = ""
	if err := t.pool.git.Do(ctx, "cherry-pick", "--no-commit", whole); err != nil {
		return "", err
	}
	return t.pool.git.Text(ctx, "write-tree")
}

// squash makes one commit, by the first commit's author, with every message.
func (t *trunk) squash(ctx context.Context, onto string, e queue.Entry, s series) (string, error) {
	tree, err := t.combinedTree(ctx, onto, e, s)
	if was, _ := t.git.Text(ctx, "rev-parse", onto+"^{tree}"); err != nil || tree == was {
		return onto, err
	}
	log, err := t.git.Feed(ctx, strings.Join(s.commits, "\n"), "log", "--stdin", "--no-walk=unsorted", "--reverse", "--no-show-signature",
		"--encoding=UTF-8", "--date=raw", "-z", "--format=%P%n%an%n%ae%n%ad%n%B")
	if err != nil {
		return "", err
	}
	author := t.pool.git
	var messages, people []string
	for commit := range strings.SplitSeq(strings.TrimSuffix(log, "\x00"), "\x00") {
		f := strings.SplitN(commit, "\n", 5)
		if strings.Contains(f[0], " ") && (len(messages) > 0 || len(s.commits) > 1 && !strings.HasSuffix(log, commit+"\x00")) {
			continue // A merge from the target says nothing of the change.
		}
		if messages = append(messages, strings.TrimRight(f[4], "\n")); len(messages) == 1 {
			author.Env = []string{"GIT_AUTHOR_NAME=" + f[1], "GIT_AUTHOR_EMAIL=" + f[2], "GIT_AUTHOR_DATE=" + f[3]}
		}
		if person := fmt.Sprintf("Co-authored-by: %s <%s>", f[1], f[2]); !slices.Contains(people, person) {
			people = append(people, person)
		}
	}
	if len(people) > 1 {
		messages = append(messages, strings.Join(people[1:], "\n"))
	}
	commit, err := author.Feed(ctx, strings.Join(messages, "\n\n")+"\n", "commit-tree", "--no-gpg-sign", "-p", onto, tree)
	return strings.TrimSpace(commit), err
}

// mark adds the marker to a commit, and signs the result if commits are to be signed.
func (t *trunk) mark(ctx context.Context, commit string, e queue.Entry) (string, error) {
	raw, err := t.git.Feed(ctx, "", "cat-file", "commit", commit)
	if err != nil {
		return "", err
	}
	headers, message, _ := strings.Cut(raw, "\n\n")
	kept := slices.DeleteFunc(strings.Split(headers, "\n"), func(line string) bool {
		name, _, _ := strings.Cut(line, " ")
		return !slices.Contains([]string{"tree", "parent", "author", "committer", "encoding"}, name)
	})
	raw = strings.Join(append(kept, marker+e.Head+" "+url.PathEscape(e.Unit)), "\n") + "\n\n" + message
	marked, err := t.git.Feed(ctx, raw, "hash-object", "-t", "commit", "-w", "--stdin")
	if marked = strings.TrimSpace(marked); err != nil || !t.pool.signs {
		return marked, err
	}
	if err := t.pool.checkout(ctx, marked); err != nil {
		return "", err
	}
	return t.pool.change(ctx, "commit", "-q", "--amend", "--no-edit", "--allow-empty", "--allow-empty-message")
}

// conflict turns git's failure to combine into a fault, if the change is its cause.
func (t *trunk) conflict(ctx context.Context, onto string, e queue.Entry, s series, cause error) error {
	files, _ := t.pool.git.Records(ctx, "diff", "--name-only", "--diff-filter=U", "-z")
	if ctx.Err() != nil {
		return ctx.Err()
	}
	remedy := "rebase onto it and land again"
	if s.merges {
		remedy += ", or use --method merge or squash"
	}
	switch failure, failed := errors.AsType[*git.Error](cause); {
	case len(files) > 0:
		return &queue.Fault{Fate: queue.Conflict, Files: files[:min(len(files), 100)], Against: t.against(ctx, onto, e, files),
			Message: fmt.Sprintf("it conflicts with %s; %s", t.Target, remedy)}
	case errors.Is(cause, errLostMerge):
		return &queue.Fault{Fate: queue.Conflict, Message: fmt.Sprintf("%s; for %s, %s", cause, t.Target, remedy)}
	case failed && strings.Contains(failure.Stderr, "invalid path"):
		return &queue.Fault{Fate: queue.Failed, Message: "git cannot check it out", Output: failure.Stderr}
	}
	return cause
}
