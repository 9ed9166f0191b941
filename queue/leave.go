package queue

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// leaveLimit bounds the time that a party takes to leave, beyond its patience.
const leaveLimit = 10 * time.Second

// Withdraw takes a party's own entry out of the queue. The result's Fate is
// Withdrawn unless that came too late.
func (p *Party) Withdraw(ctx context.Context, e Entry) (Result, error) {
	if err := p.Client.Sync(ctx); err != nil {
		return Result{}, err
	}
	for began := time.Now(); ; {
		var seen Seq
		var pushing bool
		var patience time.Duration
		id, err := p.Client.Do(ctx, func(s *State) *Record {
			e.Signal, seen, patience = s.latest(e, p.Client.Party()), s.Seq, p.settings(s).Patience
			pushing = s.pushing(e.Signal) && !p.conduct.holds(s)
			return s.withdrawal(e, p.Client.Party(), pushing)
		})
		switch {
		case err != nil:
			return Result{}, err
		case !pushing:
			res, err := p.outcome(ctx, e)
			if err == nil && res.Fate == "" {
				res = withdrawn(e.Signal)
			}
			return res, err
		case time.Since(began) > patience:
			return Result{}, &Fault{Refused: true, Message: "a push that holds the change has begun and not been reported, so it may yet land"}
		}
		if err := p.Client.Wait(ctx, max(seen, id), lookEvery); err != nil {
			return Result{}, err
		}
	}
}

// latest follows a change that may have lost its place and been signalled again.
func (s *State) latest(e Entry, party string) Seq {
	if again := s.EntryOf(e.Unit); again != nil && again.Head == e.Head && again.belongsTo(party) {
		return again.Signal
	} else if x := s.lastExit(e.Unit); x != nil && x.Head == e.Head && e.Signal != 0 {
		return max(x.Signal, e.Signal)
	}
	return e.Signal
}

// withdrawal returns the record that keeps a change from passing the fence, if one is needed.
func (s *State) withdrawal(e Entry, party string, pushing bool) *Record {
	queued := s.Entry(e.Signal)
	switch x, _ := s.Exit(e.Signal); {
	case queued == nil && (!x.displaced() || s.EntryOf(x.Unit) != nil):
		return nil
	case queued == nil:
		e.Unit = x.Unit
	case !queued.belongsTo(party), queued.Party == party && !pushing && s.MayClose(party):
		return retire(e.Signal, Withdrawn, nil) // The fold refuses this for another's entry.
	case queued.Leaving:
		return nil
	default:
		e.Unit = queued.Unit
	}
	return &Record{Type: Declare, Units: []string{e.Unit}, Initiatives: []string{}, Advice: Advice{Leaving: true}}
}

// abandon withdraws a change that the party cannot see through, because of why.
func (p *Party) abandon(ctx context.Context, own *errand, why error) (Result, error) {
	e := own.Entry
	e.Signal = cmp.Or(e.Signal, own.lost)
	res, err := p.Withdraw(ctx, e)
	switch f, _ := faultOf(why); {
	case err != nil:
		return Result{}, errors.Join(why, err)
	case res.Fate != Withdrawn:
		return res, nil
	case f != nil:
		return Result{Fate: cmp.Or(f.Fate, Diverged), Signal: res.Signal, Fault: f}, nil
	}
	return res, why
}

// leave gives up custody, and the party's window unless the caller is to use it.
// If it fails, others recover after their patience.
func (p *Party) leave(ctx context.Context, keepWindow bool) {
	name := p.Client.Party()
	for done := false; !done; {
		id, err := p.Client.Do(ctx, func(s *State) *Record {
			switch {
			case !keepWindow && p.conduct.holds(s) && (s.Window.Process != nil || s.Window.ID == p.conduct.granted):
				return &Record{Type: Return, Window: s.Window.ID, Advice: Advice{Batch: s.Batch}}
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
