package gates

import (
	"context"
	"encoding/base64"
	"slices"

	"github.com/tollgate-ci/tollgate/cas"
)

// maxJoins bounds how often a unit waits for other runs. A second time lets one
// of many take over from a run that was cancelled.
const maxJoins = 2

// fly settles a gate's misses. Those that another run on this host is executing
// on the same inputs are joined: that run's evidence is looked up like any other.
// A run waits only once its own claims are done, so runs cannot deadlock.
func (r *run) fly(ctx context.Context, units []*unit) error {
	for joins := 0; len(units) > 0 && ctx.Err() == nil; joins++ {
		own, joined := r.claim(units, joins == maxJoins)
		flights := make([]string, len(own))
		for i, u := range own {
			flights[i] = u.flight
		}
		// A flight may have ended between the lookup and the claim.
		own = slices.DeleteFunc(own, func(u *unit) bool {
			hit, err := u.tree.view.Lookup(u.identity)
			if err == nil && !u.alone {
				r.reuse(u, hit, "joined")
			}
			return u.Outcome != ""
		})
		err := r.executeUnits(ctx, own)
		if r.admission().Finish(flights...); err != nil {
			return err
		}
		units = r.join(ctx, joined)
	}
	return nil
}

// claim splits units into those to execute here and those to join.
func (r *run) claim(units []*unit, all bool) (own, joined []*unit) {
	var keys []string
	for _, u := range units {
		if u.flight = ""; !u.alone && !all {
			u.flight = r.flightKey(u)
			keys = append(keys, u.flight)
		}
	}
	claimed := r.admission().Claim(keys...)
	for _, u := range units {
		mine := u.flight == ""
		if !mine {
			mine, claimed = claimed[0], claimed[1:]
		}
		if mine {
			own = append(own, u)
		} else {
			joined = append(joined, u)
		}
	}
	return own, joined
}

// flightKey is equal for attempts that will probably have one key. It only says
// whom to wait for, so a wrong guess costs time and never a verdict.
func (r *run) flightKey(u *unit) string {
	key, known := u.tree.view.Likely(u.identity)
	if !known && u.spec.Node == nil {
		key = cas.Sum([]byte(key.String() + u.tree.snap.Base + r.journal.origin.Diff)).Hash
	}
	return base64.RawURLEncoding.EncodeToString(key[:9])
}

// join waits for other runs, and returns the units that they did not settle.
func (r *run) join(ctx context.Context, units []*unit) []*unit {
	for _, u := range units {
		r.admission().Join(ctx, u.flight, u.ID(), func(who string) {
			r.emit(Event{Kind: Waiting, Text: "waiting to join " + who})
		})
	}
	now := r.cache.View() // The wait may have been long.
	return slices.DeleteFunc(units, func(u *unit) bool {
		hit := u.lookup(now, false)
		if hit != nil {
			r.reuse(u, hit, "joined")
		}
		return hit != nil
	})
}
