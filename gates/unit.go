package gates

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/tollgate-ci/tollgate/cache"
	"github.com/tollgate-ci/tollgate/internal/config"
	"github.com/tollgate-ci/tollgate/internal/environ"
	"github.com/tollgate-ci/tollgate/oracle"
)

// unit is a Unit, with all that is needed to look it up and execute it.
type unit struct {
	*Unit
	*setting
	spec *oracle.Unit
	// dir is where the unit's own globs start, from the root.
	dir      string
	identity cache.Identity
	// declared is what the gate's `inputs` matched.
	declared []cache.Input

	// facts are its observed inputs: from its evidence or attempt, or failing
	// those, from its latest attempt.
	facts []cache.Fact
	// blind is set when nothing says what it reads.
	blind bool
	// alone is set when another run's attempt would be of no use to it.
	alone bool
	// flight is the key under which this run has claimed it.
	flight string
}

// setting is what a gate's units from one source share.
type setting struct {
	gate    *gate
	tree    *tree
	builder oracle.Builder
	env     []string
	hashed  *cache.Environment
	// caches are the stacks' tool caches.
	caches []string
}

// listUnits returns a gate's units in a tree.
func (r *run) listUnits(ctx context.Context, g *gate, t *tree) ([]*unit, error) {
	hashed, passed := splitEnv(r.Env, r.config.Env, g.Env)
	graphHashed, graphPassed := hashed, passed
	if g.Run != "" && len(g.Env.Set) == 0 {
		graphHashed, graphPassed = splitEnv(r.Env, r.config.Env)
	}
	workspaces, err := t.load(ctx, graphHashed, graphPassed)
	if err != nil {
		return nil, err
	}
	var caches []string
	for _, w := range workspaces {
		if caches = append(caches, w.Caches...); g.Run != "" {
			hashed = environ.With(hashed, w.CommandEnv...)
		}
	}
	shared := setting{gate: g, tree: t, env: environ.With(passed, hashed...), hashed: r.cache.Environment(hashed), caches: caches}
	sources := []oracle.Gate{}
	if g.Run != "" {
		specs, err := r.commandUnits(g, t, shared.env)
		if err != nil {
			return nil, err
		}
		sources = append(sources, oracle.Gate{Units: specs})
	} else {
		for _, w := range workspaces {
			sources = append(sources, slices.DeleteFunc(slices.Clone(w.Gates), func(d oracle.Gate) bool { return d.Name != g.Name })...)
		}
	}
	var units []*unit
	for _, source := range sources {
		s := shared
		s.builder = source.Builder
		for _, spec := range source.Units {
			if !config.Match(g.Exclude, spec.Name) {
				units = append(units, r.newUnit(&s, spec))
			}
		}
	}
	return units, nil
}

func (r *run) newUnit(s *setting, spec *oracle.Unit) *unit {
	g := s.gate
	u := &unit{Unit: &Unit{Gate: g.Name, Name: spec.Name, Source: NotRun}, setting: s, spec: spec, dir: spec.Name}
	u.Unit.reachedBy = u.reachedBy
	if spec.Command != nil && spec.Command.Dir == r.repo.Root {
		u.dir = "."
	}
	u.identity = cache.Identity{Gate: g.Name, Unit: spec.Name, Env: s.hashed, Declared: s.tree.group(spec.Node), Settings: map[string]string{
		"command":   g.Run,
		"directory": u.dir,
		"platform":  platform(),
		"timeout":   g.Timeout.String(),
		"config":    fmt.Sprintf("%q %q %q %q %q %t", g.Inputs, g.Outputs, g.Services, g.Caches, r.config.Caches, g.needed),
	}}
	if len(g.Inputs) > 0 {
		u.declared = r.declaredInputs(u)
		declared := &cache.Group{Name: u.ID(), Inputs: u.declared}
		if u.identity.Declared != nil {
			declared.Deps = []*cache.Group{u.identity.Declared}
		}
		u.identity.Declared = declared
	}
	return u
}

// platform includes what decides whether permissions bind, which tests notice.
var platform = sync.OnceValue(func() string {
	status, _ := os.ReadFile("/proc/self/status")
	umask := regexp.MustCompile(`Umask:\s*\d+`).Find(status)
	return fmt.Sprintf("%s/%s root=%t %s", runtime.GOOS, runtime.GOARCH, os.Geteuid() == 0, umask)
})

// lookup reports whether the unit has evidence, and fills in why or why not.
func (u *unit) lookup(view *cache.View, force bool) *cache.Hit {
	// Even when forced: a failure must revoke the evidence on the inputs that it began with.
	hit, err := view.Lookup(u.identity)
	if force {
		u.Reason, u.alone = "forced", true
		return nil
	}
	if err == nil && u.spec.Doubt == "" {
		u.facts = hit.Facts
		return hit
	}
	miss := view.Explain(u.identity)
	if u.facts = miss.Facts; u.spec.Doubt != "" {
		miss.Causes = []string{strings.TrimSpace(u.spec.Doubt)}
	} else if !errors.Is(err, cache.ErrMiss) {
		miss.Causes = []string{err.Error()}
	}
	u.Reason, u.Causes = miss.String(), miss.Causes
	u.alone = u.spec.Doubt != "" || miss.Unkept || !errors.Is(err, cache.ErrMiss)
	return nil
}
