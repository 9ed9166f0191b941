package gates

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/tollgate-ci/tollgate/cache"
	"github.com/tollgate-ci/tollgate/cache/footprint"
	"github.com/tollgate-ci/tollgate/internal/paths"
)

// seal works out what a finished attempt depended on, and whether that is all.
func (a *attempt) seal() cache.Result {
	r := a.r
	o := cache.Observation{Began: a.seen.began, Also: a.also}
	doubts := []error{a.doubt}
	if a.spec.Doubt != "" {
		doubts = append(doubts, errors.New(a.spec.Doubt))
	}
	if a.command != nil {
		products := a.products()
		o.Footprint = without(a.seen.Footprint, r.exempt(a.unit), products)
		o.Also = append(o.Also, r.cache.View().Facts(products.inputs(r.cache.Place()))...)
		doubts = append(doubts, a.unseenState(), a.declaredMoved())
	}
	facts, err := r.cache.Seal(a.identity, o)
	a.facts, a.blind = facts, a.command != nil && a.seen.Footprint == nil && len(a.gate.Inputs) == 0
	return cache.Result{Identity: a.identity, Facts: facts, Evidence: r.evidence(a.Attempt, a.Outcome, a.cost), Doubt: cmp.Or(append(doubts, err)...)}
}

// unseenState names something that the attempt may have depended on and no key can cover.
func (a *attempt) unseenState() error {
	switch fp := a.seen.Footprint; {
	case fp == nil && len(a.gate.Inputs) == 0:
		return fmt.Errorf("it ran unobserved (%s), and its gate declares no `inputs`", a.seen.Unobserved)
	case fp == nil && a.gate.needed && len(a.gate.Outputs) == 0:
		return fmt.Errorf("it ran unobserved (%s), and another gate needs it, but it declares no `outputs`", a.seen.Unobserved)
	case fp != nil:
		for _, endpoint := range fp.Connections {
			if !a.gate.AllowsConnection(endpoint) {
				return fmt.Errorf("it connected to %s, whose state cannot be seen; if that is safe, list it under the gate's `services`", endpoint)
			}
		}
	}
	return nil
}

// declaredMoved checks the declared inputs that no builder has vouched for.
func (a *attempt) declaredMoved() error {
	declared := a.identity.Declared
	if a.built {
		declared = &cache.Group{Inputs: a.declared}
	}
	if len(a.gate.Inputs) > 0 && !slices.Equal(a.declared, a.r.declaredInputs(a.unit)) {
		return errors.New("the files that its `inputs` match changed while it ran")
	}
	return a.tree.view.Check(a.seen.began).Group(declared)
}

// products are paths that others rely on a unit to leave, each with whether it
// must be a directory with no other entries. A pass is reused only while they
// are as the unit left them.
type products map[string]bool

// products returns the gate's `outputs` or, if it has none but is needed, all
// that the attempt made in the checkout.
func (a *attempt) products() products {
	left := products{}
	a.r.globs(a.dir, a.gate.Outputs).walk(func(name string, isDir bool) { left[name] = isDir })
	if fp := a.seen.Footprint; fp != nil && a.gate.needed {
		caches := a.r.exempt(a.unit)
		for _, name := range fp.Written {
			if _, inside := paths.Below(a.r.repo.Root, name); inside && !caches.covers(name) {
				left[name] = false
				// What lies in a directory that was renamed into place was written under another name.
				if stamp, _ := footprint.Lstat(name); stamp.Mode.IsDir() {
					globSet{{base: name, pattern: "."}}.walk(func(name string, _ bool) { left[name] = false })
				}
			}
		}
	}
	return left
}

func (p products) inputs(place cache.Place) (inputs []cache.Input) {
	for name, listed := range p {
		if inputs = append(inputs, place.Input(name, cache.Content)); listed {
			inputs = append(inputs, place.Input(name, cache.Listing))
		}
	}
	return inputs
}

// without returns a footprint less what is exempt, and less the earlier state of
// what the unit made.
func without(fp *footprint.Footprint, exempt globSet, made products) *footprint.Footprint {
	if fp == nil || len(exempt) == 0 && len(made) == 0 {
		return fp
	}
	skipped := map[string][]string{} // by directory, the names that its listing leaves out
	skip := func(name string) {
		skipped[filepath.Dir(name)] = append(skipped[filepath.Dir(name)], filepath.Base(name))
	}
	for _, g := range exempt {
		if g.pattern == "." && exempt.covers(g.base) {
			skip(g.base)
		}
	}
	for _, name := range fp.Written {
		if exempt.covers(name) {
			skip(name)
		}
	}
	out := &footprint.Footprint{Written: fp.Written}
	for _, a := range fp.Inputs {
		_, product := made[a.Path]
		if exempt.covers(a.Path) || product && !a.Listed && (a.Fate == footprint.Created || a.Fate == footprint.Replaced) {
			continue
		}
		if a.Listed {
			a.Own = slices.Concat(a.Own, skipped[a.Path])
			slices.Sort(a.Own)
			a.Own = slices.Compact(a.Own)
		}
		out.Inputs = append(out.Inputs, a)
	}
	return out
}
