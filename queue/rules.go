package queue

import "slices"

// unless returns why if a condition does not hold.
func unless(holds bool, why string) string {
	if holds {
		return ""
	}
	return why
}

// broken returns the rule that a record breaks, or "".
func (s *State) broken(r *Record) string {
	switch r.Type {
	case Charter:
		return unless(s.Owner == "", "the queue already has an owner")
	case Lease:
		return unless(s.Leases[r.Initiative] == "", "the initiative is already leased")
	case Unlease:
		return unless(s.Leases[r.Initiative] == r.Party, "the party does not hold the lease")
	case Ready:
		if s.EntryOf(r.Unit) != nil {
			return "the unit is already queued"
		}
		return unless(r.Authorization == 0 || s.Waivers[r.Authorization] == Waiver{r.Unit, r.Head}, "its authorization is no live waiver for this unit and head")
	case Accept, Reject, Retire:
		e := s.Entry(r.Signal)
		if e == nil {
			return "the entry is not queued"
		} else if r.Type == Retire {
			return unless(s.mayRetire(r.Party, e, Fate(r.Reason)), "the party may not retire the entry for that reason")
		}
		return unless(s.mayJudge(r.Party, e), "that is for a holder of one of the entry's initiatives or, if there is none, for the custodian")
	case Grant:
		return s.brokenGrant(r)
	case Heartbeat:
		return unless(r.Epoch == s.Epoch && (s.isGrantee(r.Party) || s.isCustodian(r.Party)), "it is not from the grantee or the custodian in the open epoch")
	case Return, Landed:
		if !s.isOpen(r.Window) || !s.isGrantee(r.Party) {
			return "the party does not hold that window"
		}
		return unless(!slices.ContainsFunc(r.Signals, func(signal Seq) bool { return !s.Landable(s.Entry(signal)) }), "a signal is gone, expired or held")
	case Revoke:
		return unless(s.isOpen(r.Window) && s.isCustodian(r.Party) && s.lapsed(s.Window.Presence), "only the custodian revokes, and only an open window whose grantee has lapsed")
	case Claim:
		return unless(s.mayClaim(r.Party, r.Replaces), "custody is not the party's to take")
	case Withdraw:
		return unless(s.isCustodian(r.Party), "the party is not the custodian")
	case Propose:
		return s.brokenProposal(r)
	case Assent, Dissent:
		p := s.Proposals[r.Proposal]
		if p == nil {
			return "the proposal is not open"
		}
		return unless(slices.Contains(p.Roster, r.Party) || r.Type == Dissent && (r.Party == p.Party || r.Party == s.Owner), "the party has no say in the proposal")
	case Authorize:
		switch {
		case r.Party != s.Owner:
			return "the party is not the owner"
		case r.Scope == ForOverride:
			return unless(s.Leases[r.Initiative] != "", "the initiative is not leased")
		case r.Scope == ForProposal:
			return unless(s.Proposals[r.Proposal] != nil, "the proposal is not open")
		}
	}
	return ""
}

func (s *State) mayJudge(party string, e *Entry) bool {
	leased := false
	for _, initiative := range e.Initiatives {
		holder := s.Leases[initiative]
		if leased = leased || holder != ""; holder == party {
			return true
		}
	}
	return !leased && s.isCustodian(party)
}

func (s *State) mayRetire(party string, e *Entry, why Fate) bool {
	switch own := party == e.Party; why {
	case Withdrawn:
		return own
	case Expired:
		return e.Expired && s.isCustodian(party)
	case Failed, Conflict:
		return own || s.isGrantee(party)
	default:
		return own || s.isGrantee(party) || s.isCustodian(party)
	}
}

func (s *State) brokenGrant(r *Record) string {
	switch front := s.Front(); {
	case !s.isCustodian(r.Party):
		return "the party is not the custodian"
	case s.Window != nil:
		return "a window is open"
	case front == nil || front.Signal != r.Signal:
		return "the signal is not the front"
	case r.Grantee != front.Party && r.Grantee != r.Party:
		return "the grantee is neither the entry's party nor the custodian"
	}
	return s.Halted()
}

func (s *State) mayClaim(party string, replaces Seq) bool {
	c := s.Custodian
	switch {
	case replaces == 0 || c == nil:
		return replaces == 0 && c == nil
	case c.Party == party:
		return false
	case replaces == c.Claim:
		return s.lapsed(c.Presence) || s.holdsLease(party) && !s.holdsLease(c.Party)
	}
	// A takeover race, which the later claim wins.
	return replaces == c.Replaced && c.Since == s.Epoch && (s.holdsLease(party) || !s.holdsLease(c.Party))
}

func (s *State) brokenProposal(r *Record) string {
	switch {
	case len(r.Roster) != len(s.holdings) || slices.ContainsFunc(r.Roster, func(party string) bool { return !s.holdsLease(party) }):
		return "its roster is not the present lease holders"
	case len(r.Roster) == 0 && s.Owner == "":
		return "there is neither a lease holder nor an owner to decide it"
	case len(r.Roster) > 0 && !slices.Contains(r.Roster, r.Party):
		return "only a lease holder may propose"
	}
	return unless(r.Action != PutFront || s.Entry(r.Signal) != nil, "the entry is not queued")
}
