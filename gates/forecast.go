package gates

import "context"

// forecast is the whole of a plan.
func (r *run) forecast(ctx context.Context, everything bool) (err error) {
	if err := r.prepare(ctx); err != nil {
		return err
	}
	for _, reason := range r.fallbacks() {
		r.note(reason)
	}
	for _, g := range r.gates {
		if g.units, err = r.listUnits(ctx, g, r.first); err != nil {
			return err
		}
		for i, hit := range r.lookupAll(ctx, g.units) {
			if u := g.units[i]; hit == nil {
				u.Outcome, u.Source = Planned, Executed
			} else {
				r.adopt(u, hit)
			}
		}
	}
	r.collect()
	changes := r.first.snap.Changes
	if everything {
		changes = allChanged(r.first.snap.Files)
	}
	r.report.Outcome, r.report.Unobserved = Planned, r.trace(changes)
	return nil
}
