package queue

import (
	"context"
	"slices"
	"time"
)

// leaveLimit bounds the time that a party takes to leave, beyond its patience.
const leaveLimit = 10 * time.Second

// Withdraw takes a party's own entry out of the queue. The result's Fate is
// Withdrawn unless that came too late.
func (p *Party) Withdraw(ctx context.Context, e Entry) (Result, error) {
	name := p.Client.Party()
	if err := p.Client.Sync(ctx); err != nil {
		return Result{}, err
	}
	for began := time.Now(); ; {
		var seen Seq
		var pushing bool
		var patience time.Duration
		_, err := p.Client.Do(ctx, func(s *State) *Record {
			w, queued := s.Window, s.Entry(e.Signal)
			seen, patience = s.Seq, p.settings(s).Patience
			pushing = w != nil && slices.Contains(w.Pushing, e.Signal) && !slices.Equal(w.Process, p.Process)
			switch {
			case queued == nil || pushing:
				return nil
			case s.MayClose(name):
				return retire(e.Signal, Withdrawn, nil)
			case queued.Leaving:
				return nil
			}
			r := p.declaration(e)
			r.Leaving = true
			return r
		})
		if err == nil && !pushing {
			break
		} else if err == nil && time.Since(began) > patience {
			err = &Fault{Refused: true, Message: "a push that holds the change has begun and not been reported, so it may yet land"}
		} else if err == nil {
			err = p.Client.Wait(ctx, seen, lookEvery)
		}
		if err != nil {
			return Result{}, err
		}
	}
	res, err := p.outcome(ctx, e)
	if res.Fate == "" {
		res = Result{Fate: Withdrawn, Signal: e.Signal, Fault: &Fault{Fate: Withdrawn, Refused: true, Message: "it was withdrawn"}}
	}
	return res, err
}

// leave gives up a window that the party is not using, and custody. If it fails,
// others recover after their patience.
func (p *Party) leave(ctx context.Context) {
	name := p.Client.Party()
	for done := false; !done; {
		id, err := p.Client.Do(ctx, func(s *State) *Record {
			switch w := s.Window; {
			case s.isGrantee(name) && w.ID == p.conduct.granted:
				return &Record{Type: Return, Window: w.ID}
			case len(p.orphans) > 0:
				if r := p.signal(s, &errand{until: never}); r != nil {
					return r
				}
			}
			switch {
			case !s.isCustodian(name) || s.Custodian.Leaving:
				return nil
			case s.MayClose(name):
				return &Record{Type: Withdraw}
			}
			r := p.conduct.heartbeat()
			r.Leaving = true
			return r
		})
		done = id == 0 || err != nil
	}
}
