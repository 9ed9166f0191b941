package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/paths"
)

// subject is a repository made ready for measuring.
type subject struct {
	// clone is our own copy, from which each round clones.
	clone place
	// revisions are the commit to start from, then the commits to gate in order.
	revisions []revision
	// notes tell of dependencies that could not be warmed.
	notes []string
}

type revision struct {
	commit  string
	modules []module
}

// module is one that Tollgate gates.
type module struct {
	dir string   // from the root
	env []string // what the go command needs there
}

func (m module) of(checkout place) place { return checkout.in(m.dir).with(m.env...) }

// newSubject clones a repository. The clone's GOCACHE then holds the
// dependencies of every revision, and none of the repository's own packages.
func newSubject(ctx context.Context, l *lab, repo string, commits int) (*subject, error) {
	source := place{dir: repo, env: l.env}
	root, err := source.git(ctx, "rev-parse", "--show-toplevel")
	if err != nil {
		return nil, fmt.Errorf("-repo must name a git checkout: %w", err)
	}
	source.dir = root
	ids, err := lastCommits(ctx, source, commits)
	if err != nil {
		return nil, err
	}
	host, err := l.host("subject", "")
	if err != nil {
		return nil, err
	}
	s := &subject{}
	if s.clone, err = host.clone(ctx, root, "clone", ids[len(ids)-1]); err != nil {
		return nil, err
	}
	for i, commit := range ids {
		log.Printf("downloading, compiling and vetting the dependencies of %.8s", commit)
		lane, err := s.clone.worktree(ctx, fmt.Sprint("bench-warm-", i), commit)
		if err != nil {
			return nil, err
		}
		modules, err := gatedModules(ctx, l, lane)
		if err != nil {
			return nil, err
		}
		for _, m := range modules {
			if err := warm(ctx, m.of(lane), lane.dir); ctx.Err() != nil {
				return nil, ctx.Err()
			} else if err != nil {
				log.Print(err)
				s.notes = append(s.notes, fmt.Sprintf("Not every dependency of module `%s` at %.8s could be warmed.", m.dir, commit))
			}
		}
		s.revisions = append(s.revisions, revision{commit, modules})
	}
	return s, nil
}

// lastCommits returns the last n commits of the main line that touch Go files,
// oldest first, after the parent of the oldest.
func lastCommits(ctx context.Context, repo place, n int) ([]string, error) {
	out, err := repo.git(ctx, "rev-list", "--first-parent", "--min-parents=1", "--reverse", "--max-count="+strconv.Itoa(n), "HEAD", "--", "*.go")
	if err != nil {
		return nil, err
	}
	commits, start := strings.Fields(out), "HEAD"
	if len(commits) < n {
		return nil, fmt.Errorf("only %d commits after the first touch Go files; lower -commits, or fetch more history", len(commits))
	} else if n > 0 {
		start = commits[0] + "^"
	}
	start, err = repo.git(ctx, "rev-parse", "--verify", start)
	return append([]string{start}, commits...), err
}

// gatedModules asks Tollgate itself, so that both sides cover the same modules.
func gatedModules(ctx context.Context, l *lab, checkout place) (modules []module, err error) {
	_, plan, err := l.gate(ctx, checkout, "plan", "--base", "HEAD")
	if err != nil {
		return nil, err
	}
	dirs := map[string]bool{}
	for _, u := range plan.Units {
		if u.Gate != "vet" && u.Gate != "test" {
			continue
		}
		for dir, top := u.Name, false; !top; dir, top = path.Dir(dir), dir == "." {
			if _, err := os.Stat(filepath.Join(checkout.dir, dir, "go.mod")); err == nil {
				dirs[dir] = true
				break
			}
		}
	}
	if len(dirs) == 0 {
		return nil, fmt.Errorf("tollgate gates no Go module at %.8s; name a Go repository, or lower -commits", plan.Head)
	}
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		m := module{dir: dir}
		// The go command refuses a module that its go.work leaves out.
		used, err := m.of(checkout).output(ctx, "go", "list", "-m", "-f", "{{.Dir}}")
		if err == nil && !slices.Contains(strings.Split(used, "\n"), m.of(checkout).dir) {
			m.env = []string{"GOWORK=off"}
		}
		modules = append(modules, m)
	}
	return modules, nil
}

// warm vets and tests a new package that does nothing but import a module's
// dependencies. Naming them to the go command would not do: it caches the
// vetting of a dependency apart from that of a named package. Tollgate takes no
// part, so it starts with only what the go command leaves on any machine.
func warm(ctx context.Context, module place, root string) error {
	imports, err := outsideImports(ctx, module, root)
	if err != nil {
		return err
	}
	source := "package benchwarm\n"
	for _, name := range imports {
		source += fmt.Sprintf("import _ %q\n", name)
	}
	if err := module.in("benchwarm").write(map[string]string{
		"warm.go":      source,
		"warm_test.go": "package benchwarm\nimport \"testing\"\nfunc TestNothing(*testing.T) {}\n",
	}); err != nil {
		return err
	}
	if _, err := module.output(ctx, "go", "vet", "./benchwarm"); err != nil {
		return err
	}
	_, err = module.output(ctx, "go", "test", "-run=^$", "./benchwarm")
	return err
}

// outsideImports returns what the packages below root, and their tests, import
// from elsewhere. Listing them downloads their modules.
func outsideImports(ctx context.Context, module place, root string) ([]string, error) {
	out, err := module.output(ctx, "go", "list", "-e", "-deps", "-test", "-json=ImportPath,Name,Dir,Imports,ForTest", "./...")
	if err != nil {
		return nil, err
	}
	wanted := map[string]bool{"runtime/cgo": true} // cgo imports it unseen
	var outside []string
	for dec := json.NewDecoder(strings.NewReader(out)); dec.More(); {
		var p struct {
			ImportPath, Name, Dir, ForTest string
			Imports                        []string
		}
		if err := dec.Decode(&p); err != nil {
			return nil, err
		}
		_, inside := paths.Below(root, p.Dir)
		switch {
		case p.Name == "main" && strings.HasSuffix(p.ImportPath, ".test"): // The new package's test imports the same.
		case inside:
			for _, name := range p.Imports {
				wanted[name] = true
			}
		case p.ForTest == "" && p.Name != "main":
			outside = append(outside, p.ImportPath)
		}
	}
	return slices.DeleteFunc(outside, func(name string) bool { return !wanted[name] }), nil
}
