package queue

import (
	"cmp"
	"slices"
	"strings"
)

// keptExits is how many exits a state remembers. A party that sleeps through
// more than these asks the target instead.
const keptExits = 256

// effect applies a valid record, before the clock moves.
func (s *State) effect(r *Record) {
	switch r.Type {
	case Charter:
		s.Owner, s.Span, s.OwnerKey, s.Charter = r.Owner, cmp.Or(r.Span, s.Span), r.OwnerKey, r.Log
	case Declare:
		s.declare(r)
	case Lease:
		s.setLease(r.Initiative, r.Party)
	case Unlease:
		s.setLease(r.Initiative, "")
	case Ready:
		e := &Entry{Signal: s.Seq, At: r.At, Party: r.Party, Unit: r.Unit, Head: r.Head, Priority: r.Priority,
			Initiatives: r.Initiatives, Records: r.Records, Authorization: r.Authorization, Advice: r.Advice}
		s.adopt(e)
		s.enqueue(e)
		s.Units[r.Unit].Coming = false
	case Accept:
		if e := s.Entry(r.Signal); !slices.Contains(e.Accepted, r.Party) {
			e.Accepted = append(e.Accepted, r.Party)
		}
	case Reject:
		s.remove(r.Signal, Exit{Fate: Rejected, By: r.Party, Reason: r.Reason})
	case Retire:
		s.remove(r.Signal, Exit{Fate: Fate(r.Reason), By: r.Party, Detail: r.Detail})
	case Grant:
		s.grant(r)
	case Heartbeat:
		s.heartbeat(r)
	case Return:
		s.markReturned(s.Entry(s.Window.Signal))
		s.Window, s.Batch = nil, r.Batch
	case Revoke:
		s.remove(s.Window.Signal, Exit{Fate: Revoked, By: r.Party})
	case Landed:
		s.land(r)
	case Claim:
		s.Custodian = &Custodian{Party: r.Party, Claim: s.Seq, Replaced: r.Replaces, Presence: Presence{Process: r.Process}}
	case Withdraw:
		s.Custodian = nil
	case Propose:
		restricted := r.Action == Set && !strings.HasPrefix(r.Key, "admission.") && !strings.HasPrefix(r.Key, "queue.")
		s.openProposal(s.Seq, &Proposal{Party: r.Party, Action: r.Action, Span: r.Span, Signal: r.Signal, Key: r.Key, Value: r.Value,
			Roster: r.Roster, Silent: slices.Clone(r.Roster), NeedsOwner: len(r.Roster) == 0 || restricted})
		s.assent(s.Seq, r.Party)
	case Assent:
		s.assent(r.Proposal, r.Party)
	case Dissent:
		s.closeProposal(r.Proposal)
	case Authorize:
		s.authorize(r)
	}
}

func (s *State) order(a, b *Entry) int {
	switch {
	case a == b:
		return 0
	case a.Signal == s.First:
		return -1
	case b.Signal == s.First:
		return 1
	}
	return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.At, b.At), strings.Compare(a.Unit, b.Unit))
}

func (s *State) declare(r *Record) {
	for _, unit := range r.Units {
		e := s.EntryOf(unit)
		s.Units[unit] = &Declaration{At: r.At, Process: r.Process, Coming: r.Process != nil && e == nil}
		if r.Leaving {
			s.disown(unit, r.Party)
		}
	}
	for _, initiative := range r.Initiatives {
		s.Leases[initiative] += ""
	}
}

func (s *State) remove(signal Seq, exit Exit) {
	e := s.Entry(signal)
	s.dequeue(e)
	if s.Window != nil && s.Window.Signal == signal {
		s.Window = nil
	}
	s.dropFronts(signal)
	exit.Signal, exit.Unit, exit.Head = signal, e.Unit, e.Head
	if exit.Leaving = e.Leaving; e.Detached && exit.displaced() {
		s.Orphans = append(s.Orphans, e)
	}
	s.Exits = append(s.Exits[max(0, len(s.Exits)-keptExits+1):], exit)
}

func (s *State) grant(r *Record) {
	e, opens := s.Entry(r.Signal), s.Epoch+1
	if e.Returned {
		s.clearReturned()
	}
	s.Window = &Window{ID: s.Seq, Grantee: r.Grantee, Signal: r.Signal, Expiry: opens + Epoch(s.Span), Base: r.Base,
		Presence: Presence{Seen: opens, Shown: s.Seq, Process: e.Process}}
	if r.Process != nil {
		s.Window.Process = r.Process
	}
}

func (s *State) heartbeat(r *Record) {
	presence := Presence{s.Epoch, s.Seq, r.Process, r.Leaving}
	if s.isCustodian(r.Party) {
		s.Custodian.Presence = presence
	}
	if s.isGrantee(r.Party) {
		if s.Window.Presence = presence; r.Pushing != nil {
			s.Window.Pushing = r.Pushing
		}
	}
}

func (s *State) land(r *Record) {
	own := s.Window.Signal
	for _, signal := range r.Signals {
		unit := s.Entry(signal).Unit
		s.remove(signal, Exit{Fate: OnTarget, By: r.Party, Commit: r.Commit})
		delete(s.Units, unit)
		s.dropWaivers(unit)
	}
	s.Window, s.Batch = nil, r.Batch
	s.clearReturned()
	if e := s.Entry(own); e != nil {
		s.markReturned(e)
	}
}

func (s *State) authorize(r *Record) {
	switch r.Scope {
	case ForWaiver:
		s.addWaiver(s.Seq, Waiver{r.Unit, r.Head})
	case ForOverride:
		s.setLease(r.Initiative, "")
	case ForProposal:
		s.Proposals[r.Proposal].NeedsOwner = false
		s.assent(r.Proposal, "")
	}
}

// assent counts a party's assent, and enacts the proposal if it needs no more.
func (s *State) assent(id Seq, party string) {
	p := s.Proposals[id]
	if p.Silent = slices.DeleteFunc(p.Silent, func(silent string) bool { return silent == party }); len(p.Silent) > 0 || p.NeedsOwner {
		return
	}
	s.closeProposal(id)
	switch p.Action {
	case Freeze, Unfreeze:
		s.Frozen = p.Action == Freeze
	case SetSpan:
		s.Span = p.Span
	case PutFront:
		s.putFirst(s.Entry(p.Signal))
	case Set:
		s.Settings[p.Key] = p.Value
	}
}
