package queue

import (
	"cmp"
	"slices"
)

// The fold's notes on entries that lost their place. They are in the state, so
// that neither a change nor its withdrawal depends on one process staying alive.

// displaced reports whether the entry is due to be signalled again.
func (x Exit) displaced() bool { return (x.Fate == Expired || x.Fate == Revoked) && !x.Leaving }

func (e *Entry) belongsTo(party string) bool { return e.Party == party || e.For == party }

// lastExit returns a unit's latest exit, or nil.
func (s *State) lastExit(unit string) *Exit {
	for i := range slices.Backward(s.Exits) {
		if s.Exits[i].Unit == unit {
			return &s.Exits[i]
		}
	}
	return nil
}

// adopt lets a new entry take the place of its unit's orphan.
func (s *State) adopt(e *Entry) {
	s.Orphans = slices.DeleteFunc(s.Orphans, func(o *Entry) bool {
		if o.Unit == e.Unit && o.Head == e.Head {
			e.For = cmp.Or(o.For, o.Party)
		}
		return o.Unit == e.Unit
	})
}

// disown notes that a party has withdrawn its unit, be that queued or displaced.
func (s *State) disown(unit, party string) {
	if e := s.EntryOf(unit); e != nil {
		e.Leaving = e.Leaving || e.belongsTo(party)
		return
	}
	s.Orphans = slices.DeleteFunc(s.Orphans, func(o *Entry) bool { return o.Unit == unit && o.belongsTo(party) })
	if x := s.lastExit(unit); x != nil && x.displaced() {
		x.Leaving = true
	}
}
