package git

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/fault"
)

// Target is the branch that changes land on.
type Target struct {
	// Remote is "" for a branch that has none.
	Remote, Branch string
	// Commit is its tip as this repository last saw it.
	Commit string
}

// Ref returns the branch's full name where it lives.
func (t Target) Ref() string { return localPrefix + t.Branch }

// Tracking returns the full name of this repository's copy of a remote's branch.
func (t Target) Tracking() string { return remotePrefix + t.Remote + "/" + t.Branch }

func (t Target) String() string { return strings.TrimPrefix(t.Remote+"/"+t.Branch, "/") }

// Target finds the target as Snapshot does. configured may be empty, a branch, or REMOTE/BRANCH.
func (r *Repo) Target(ctx context.Context, configured string) (Target, error) {
	names := targetNames(configured)
	remote, branch, _ := strings.Cut(configured, "/")
	refs, err := listRefs(ctx, runner{dir: r.Root}, append(slices.Clone(names), cmp.Or(branch, "HEAD")))
	if err != nil {
		return Target{}, err
	}
	name, commit := chooseTarget(refs, names)
	if i := slices.IndexFunc(refs, func(r ref) bool { return r.name == remotePrefix+configured }); name == "" && i >= 0 {
		return Target{remote, branch, refs[i].commit}, nil
	} else if name == "" {
		return Target{}, fault.Usagef("found no branch to land on (looked for %s); fetch or create it, or set `target` in the config", strings.Join(names, ", "))
	}
	if rest, tracked := strings.CutPrefix(name, remotePrefix); tracked {
		remote, branch, _ = strings.Cut(rest, "/")
		return Target{remote, branch, commit}, nil
	}
	branch = shortName(name)
	if remote, err = r.Shell().Find(ctx, "config", "branch."+branch+".remote"); remote == "." {
		remote = ""
	}
	return Target{remote, branch, commit}, err
}

func targetNames(configured string) []string {
	if configured != "" {
		return []string{configured}
	}
	return []string{"HEAD", "main", "master"}
}
