package land

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	"github.com/tollgate-ci/tollgate/gates"
	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/queue"
)

// This file serves callers that act on the queue step by step.

// Find returns the entry that a word means: a signal's id, a unit, or if it is
// empty the party's own. An entry that has left is found by its id, or by its
// unit, while the state remembers it.
func (s *Session) Find(word string) (e queue.Entry, err error) {
	id, _ := strconv.ParseInt(word, 10, 64)
	means := func(signal queue.Seq, unit, party string) bool {
		return signal == queue.Seq(id) || unit == word || word == "" && party == s.party
	}
	var matches int
	s.Client.View(func(state *queue.State) {
		for _, queued := range state.Entries {
			if means(queued.Signal, queued.Unit, queued.Party) {
				e, matches = *queued, matches+1
			}
		}
		for _, exit := range state.Exits {
			if matches == 0 && means(exit.Signal, exit.Unit, "") {
				e = queue.Entry{Signal: exit.Signal, Unit: exit.Unit, Head: exit.Head, Party: s.party}
			}
		}
	})
	if matches > 1 {
		return e, fault.Usagef("%d entries fit; name one by its signal, from `tollgate queue status`", matches)
	} else if e.Signal == 0 {
		return e, fault.Usagef("there is no entry for %s; see `tollgate queue status`", cmp.Or(word, "party "+s.party))
	}
	return e, nil
}

// Await serves the queue until a signalled change has its window or has left.
func (s *Session) Await(ctx context.Context, e queue.Entry) (*Report, error) {
	party := s.Party()
	if e.Party != s.party {
		return nil, fault.Refusedf("%s is %s's entry; set TOLLGATE_PARTY to wait for it", e.Unit, e.Party)
	}
	res, err := party.Await(ctx, e)
	if err == nil && res.Window != nil {
		_, err = s.trunk.Tip(ctx)
	}
	return s.report(e, res), Explain(err)
}

// Withdraw takes the party's own entry out of the queue, unless it has landed.
func (s *Session) Withdraw(ctx context.Context, e queue.Entry) (*Report, error) {
	if e.Party != s.party {
		return nil, fault.Refusedf("%s is %s's entry; reject it instead", e.Unit, e.Party)
	}
	res, err := s.Party().Withdraw(ctx, e)
	if err == nil {
		s.trunk.Release(ctx, e)
	}
	return s.report(e, res), Explain(err)
}

// Judge accepts or rejects an entry, as r says. If none of its initiatives is leased that is for
// the custodian, so the party takes custody for the moment if nobody has it.
func (s *Session) Judge(ctx context.Context, e queue.Entry, r *queue.Record) (queue.Seq, error) {
	claimed, err := s.Client.Do(ctx, func(state *queue.State) *queue.Record {
		if state.Custodian != nil || state.Entry(e.Signal) == nil || slices.ContainsFunc(e.Initiatives, func(i string) bool { return state.Leases[i] != "" }) {
			return nil
		}
		return &queue.Record{Type: queue.Claim, Advice: queue.Advice{Process: s.Party().Process}}
	})
	if err != nil {
		return 0, Explain(err)
	}
	r.Signal = e.Signal
	id, err := s.Send(ctx, func(*queue.State) *queue.Record { return r })
	if err == nil && r.Type == queue.Reject {
		s.trunk.Release(ctx, e)
	}
	if claimed != 0 {
		_, _ = s.Send(ctx, func(*queue.State) *queue.Record { return &queue.Record{Type: queue.Withdraw} }) // Or others take over.
	}
	return id, err
}

// Send appends a record, once that would not crowd another's window.
func (s *Session) Send(ctx context.Context, decide func(*queue.State) *queue.Record) (queue.Seq, error) {
	for {
		var seen queue.Seq
		var held string
		id, err := s.Client.Do(ctx, func(state *queue.State) *queue.Record {
			r := decide(state)
			if seen, held = state.Seq, ""; r != nil && r.Type.Closing() && !state.MayClose(s.party) {
				held = "waiting for " + state.Window.Grantee + " to finish with its window"
				return nil
			}
			return r
		})
		if err != nil || held == "" {
			return id, Explain(err)
		}
		s.Progress(gates.Event{Kind: gates.Queued, Text: held})
		if err := s.Client.Wait(ctx, seen, s.settings(nil).Patience); err != nil {
			return 0, Explain(err)
		} else if s.Client.Position().Seq == seen {
			// The grantee is silent, and has no claim to be spared.
			id, err := s.Client.Do(ctx, decide)
			return id, Explain(err)
		}
	}
}

// Report records that the party has put commit on the target in its window, after
// reading the target back. With no signals it is for the window's own entry.
func (s *Session) Report(ctx context.Context, commit string, signals []queue.Seq) (queue.Seq, error) {
	t := s.trunk
	tip, err := t.Tip(ctx)
	if err != nil {
		return 0, err
	}
	id, err := t.git.Find(ctx, "rev-parse", "-q", "--verify", "--end-of-options", cmp.Or(commit, tip)+"^{commit}")
	if err != nil {
		return 0, err
	}
	var entries []queue.Entry
	var window queue.Window
	s.Client.View(func(state *queue.State) {
		if state.Window != nil {
			window = *state.Window
		}
		if len(signals) == 0 {
			signals = []queue.Seq{window.Signal}
		}
		for _, signal := range signals {
			if e := state.Entry(signal); e != nil {
				entries = append(entries, *e)
			}
		}
	})
	if window.Grantee != s.party {
		return 0, fault.Refusedf("%s holds no window; see `tollgate queue status`", s.party)
	}
	if there, _ := t.isAncestor(ctx, cmp.Or(id, "-"), tip); !there {
		return 0, fault.Refusedf("%s is not on %s, which is at %s; push it first", commit, s.Target, short(tip))
	}
	for _, e := range entries {
		if found, err := t.landedAnyhow(ctx, id, e); err != nil {
			return 0, err
		} else if !found {
			return 0, fault.Refusedf("%s does not hold the change of %s; push that first, or return the window", short(id), e.Unit)
		}
	}
	seq, err := s.Send(ctx, func(*queue.State) *queue.Record {
		return &queue.Record{Type: queue.Landed, Window: window.ID, Commit: id, Signals: signals}
	})
	if err == nil {
		t.Release(ctx, entries...)
	}
	return seq, err
}

// landedAnyhow also finds a change that another tool rewrote, by its adding nothing.
func (t *trunk) landedAnyhow(ctx context.Context, commit string, e queue.Entry) (bool, error) {
	if found, err := t.Contains(ctx, commit, e); found || err != nil {
		return found, err
	}
	terms := termsOf(e)
	terms.Method = Squash
	e.Detail, _ = json.Marshal(terms) // Plain data always encodes.
	combined, err := t.combine(ctx, commit, e)
	if f, ok := errors.AsType[*queue.Fault](err); ok {
		return f.Fate == queue.Conflict, nil // Its conflicts were resolved by hand.
	}
	return combined == commit, err
}
