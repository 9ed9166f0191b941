package git

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/fault"
)

const (
	localPrefix  = "refs/heads/"
	remotePrefix = "refs/remotes/"
)

// ref is a branch, local or remote-tracking.
type ref struct {
	name, commit string
	pointsTo     string // for a symbolic ref, the name behind it
	checkedOut   bool
}

// findBase fills in the Head, Branch, Target, Base and BaseNote of s.
func (r *Repo) findBase(ctx context.Context, g runner, opts SnapshotOptions, s *Snapshot) error {
	names := targetNames(opts.Target)
	refs, err := listRefs(ctx, g, names)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(refs, func(r ref) bool { return r.checkedOut }); i >= 0 {
		s.Head, s.Branch = refs[i].commit, shortName(refs[i].name)
	} else if s.Head, err = resolve(ctx, g, "HEAD"); err != nil {
		return err
	} else if s.Head == "" {
		return fault.Usagef("%s has no commits on its branch; make one first, with git add and git commit", r.Root)
	}

	var tip string
	if opts.Base != "" {
		s.Target = opts.Base
	} else if s.Target, tip = chooseTarget(refs, names); tip == "" {
		s.Target = opts.Target // it may be a tag, or name its remote
	} else {
		s.Target = shortName(s.Target)
	}
	if tip == "" && s.Target != "" {
		if tip, err = resolve(ctx, g, s.Target); err != nil {
			return err
		}
	}

	s.Base = s.Head
	switch {
	case tip == s.Head:
	case tip != "":
		if s.Base, err = g.find(ctx, "merge-base", s.Head, tip); err != nil || s.Base != "" {
			return err
		}
		why := "HEAD shares no history"
		if r.isShallow() {
			why = "this shallow clone holds no merge base"
		}
		s.Base, s.BaseNote = tip, fmt.Sprintf("%s with %s; comparing with its tip", why, s.Target)
	case opts.Base != "":
		return fault.Usagef("--base %q is not a commit in this repository; check the name, or fetch it", opts.Base)
	case opts.Target == "":
		s.BaseNote = "found no target (the remote's HEAD, main or master); comparing with HEAD"
	case r.isShallow():
		s.Target, s.BaseNote = "", fmt.Sprintf("this shallow clone does not hold the target %s; comparing with HEAD", opts.Target)
	default:
		return fault.Usagef("the target %q is not a branch in this repository; fetch it, or correct target in the config", opts.Target)
	}
	return nil
}

// listRefs lists the remote-tracking branches with the given names, and every local branch:
// that tells where HEAD is without another process.
func listRefs(ctx context.Context, g runner, names []string) ([]ref, error) {
	args := []string{"for-each-ref", "--format=%(refname)\t%(objectname)\t%(symref)\t%(HEAD)", localPrefix}
	for _, name := range names {
		args = append(args, remotePrefix+"*/"+name)
	}
	out, err := g.text(ctx, args...)
	var refs []ref
	for line := range strings.SplitSeq(out, "\n") {
		if f := strings.Split(line, "\t"); len(f) == 4 {
			refs = append(refs, ref{name: f[0], commit: f[1], pointsTo: f[2], checkedOut: f[3] == "*"})
		}
	}
	return refs, err
}

// chooseTarget returns the first of names that is a branch, preferring the remote's to the local one.
// The remote is origin, or else the first by name.
func chooseTarget(refs []ref, names []string) (name, commit string) {
	var remote string
	for _, r := range refs {
		if rest, ok := strings.CutPrefix(r.name, remotePrefix); ok {
			if owner, _, _ := strings.Cut(rest, "/"); remote == "" || owner == "origin" {
				remote = owner
			}
		}
	}
	for _, name := range names {
		for _, full := range []string{remotePrefix + remote + "/" + name, localPrefix + name} {
			if i := slices.IndexFunc(refs, func(r ref) bool { return r.name == full }); i >= 0 {
				if refs[i].pointsTo != "" {
					full = refs[i].pointsTo
				}
				return full, refs[i].commit
			}
		}
	}
	return "", ""
}

func shortName(full string) string {
	if name, ok := strings.CutPrefix(full, localPrefix); ok {
		return name
	}
	return strings.TrimPrefix(full, remotePrefix)
}

// resolve returns the commit that rev names, or "" if it names none.
func resolve(ctx context.Context, g runner, rev string) (string, error) {
	// Unlike rev-parse, this takes no options or ranges from its input.
	out, err := g.run(ctx, strings.ReplaceAll(rev, "\n", " ")+"^{commit}\n", "cat-file", "--batch-check=%(objectname)")
	if e, ok := errors.AsType[*Error](err); ok && rev != "HEAD" && e.ExitCode == 128 {
		return "", nil // git dies on some names that it cannot resolve, such as @{upstream}
	}
	if answer := strings.Fields(string(out)); len(answer) == 1 {
		return answer[0], err
	}
	return "", err
}
