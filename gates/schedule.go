package gates

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tollgate-ci/tollgate/cache"
	"github.com/tollgate-ci/tollgate/internal/keys"
	"github.com/tollgate-ci/tollgate/ledger"
)

// runGate waits for what a gate needs, and then settles each of its units.
func (r *run) runGate(ctx context.Context, g *gate) (err error) {
	t, blocked := r.first, ""
	for _, needed := range g.needs {
		if <-needed.done; !needed.passed() {
			blocked = "it needs " + needed.Name + ", which did not pass"
		}
	}
	if len(g.needs) > 0 && blocked == "" && ctx.Err() == nil {
		if t, err = r.currentTree(ctx); err != nil {
			return err
		}
	}
	if g.units, err = r.listUnits(context.WithoutCancel(ctx), g, t); err != nil {
		return err
	}
	r.emit(Event{Kind: Listed, Count: len(g.units)})
	defer func() { r.skipRest(g, cmp.Or(blocked, "the run ended first")) }()
	if blocked != "" {
		return nil
	}
	var misses []*unit
	for i, hit := range r.lookupAll(ctx, g.units) {
		if u := g.units[i]; hit == nil {
			misses = append(misses, u)
		} else {
			r.reuse(u, hit, "")
		}
	}
	if len(misses) == 0 {
		return nil
	}
	for _, other := range g.after {
		<-other.done
	}
	r.order(misses)
	return r.fly(ctx, misses)
}

// lookupAll returns the evidence, if any, of each of a gate's units.
func (r *run) lookupAll(ctx context.Context, units []*unit) []*cache.Hit {
	fetched := r.fetch(ctx, units)
	hits := make([]*cache.Hit, len(units))
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for i, u := range units {
		workers.Go(func() error { hits[i] = r.heed(u, u.lookup(u.tree.view, r.Force), fetched[i]); return nil })
	}
	_ = workers.Wait()
	return hits
}

// adopt gives a unit the outcome of its evidence.
func (r *run) adopt(u *unit, hit *cache.Hit) {
	ev := hit.Evidence
	u.Outcome, u.Source, u.Attempt, u.Key = ledger.Pass, Reused, ev.Attempt, ev.Key.String()
	u.Wall, u.CPU, u.Causes = seconds(ev.Wall), seconds(ev.CPU), nil
	u.Reason = fmt.Sprintf("the same inputs passed on %s at %s", ev.Host, ev.Commit[:min(12, len(ev.Commit))])
	if ev.Fetched {
		u.Reason = fromShared + ": " + u.Reason
	}
	u.output = output{text: func() string { return r.cache.Place().Relocate(string(hit.Output), ev.Root) }}
}

// reuse records that a unit rests on evidence, and how it came by it, if that is of note.
func (r *run) reuse(u *unit, hit *cache.Hit, how string) {
	if r.adopt(u, hit); how != "" {
		u.Reason = how + ": " + u.Reason
	}
	ev := hit.Evidence
	row := u.row(ledger.KindReuse, how)
	if ev.Fetched {
		row.Reason = cmp.Or(how, fromShared)
	}
	row.Outcome, row.Detail = ledger.Pass, detail(reuseDetail{ev.Run, ev.Host, ev.Commit, keys.Format(ev.Signer), u.Wall, u.CPU, ev.Fetched})
	r.journal.add(row)
	r.emit(Event{Kind: Finished, Unit: u.Unit})
}

// skipRest closes the units that never got an outcome.
func (r *run) skipRest(g *gate, reason string) {
	for _, u := range g.units {
		if u.Outcome == "" {
			u.Outcome, u.Source, u.Reason, u.Causes = ledger.Skipped, NotRun, reason, nil
			row := u.row(ledger.KindFinish, reason)
			if row.Outcome = ledger.Skipped; u.Attempt == "" {
				row.Kind = ledger.KindSelect
			}
			r.journal.add(row)
			r.emit(Event{Kind: Finished, Unit: u.Unit})
		}
	}
}

// order puts first what failed last time, then what is new, then what is long.
func (r *run) order(units []*unit) {
	latest, _ := r.journal.latest() // Without it, any order will do.
	rank := func(u *unit) time.Duration {
		switch last, known := latest[ledger.UnitID{Gate: u.Gate, Unit: u.Name}]; {
		case !known:
			return 24 * time.Hour
		case last.Outcome != ledger.Pass:
			return 48 * time.Hour
		default:
			return last.Wall
		}
	}
	slices.SortStableFunc(units, func(a, b *unit) int { return cmp.Compare(rank(b), rank(a)) })
}
