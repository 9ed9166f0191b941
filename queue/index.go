package queue

import (
	"encoding/json"
	"slices"
)

// index keeps a step's cost from growing with the state. It follows from the
// exported fields, so a snapshot leaves it out.
type index struct {
	bySignal map[Seq]*Entry
	byUnit   map[string]*Entry
	// returned has every entry so marked, and perhaps some that have left.
	returned []*Entry
	// holdings counts the leases of each party that has any.
	holdings  map[string]int
	waiversOf map[string][]Seq
	// frontsOf has the open front proposals about a signal, and perhaps some that have closed.
	frontsOf map[Seq][]Seq
	// halting counts the open proposals that stop grants.
	halting int
}

// UnmarshalJSON restores a snapshot. It keeps the log's name if the snapshot has none.
func (s *State) UnmarshalJSON(data []byte) error {
	type plain State
	*s = *NewState(s.Name)
	if err := json.Unmarshal(data, (*plain)(s)); err != nil {
		return err
	}
	for _, e := range s.Entries {
		s.bySignal[e.Signal], s.byUnit[e.Unit] = e, e
		if e.Returned {
			s.markReturned(e)
		}
	}
	for _, holder := range s.Leases {
		s.countLease(holder, 1)
	}
	for id, w := range s.Waivers {
		s.addWaiver(id, w)
	}
	for id, p := range s.Proposals {
		s.openProposal(id, p)
	}
	return nil
}

func (s *State) enqueue(e *Entry) {
	i, _ := slices.BinarySearchFunc(s.Entries, e, s.order)
	s.Entries, s.bySignal[e.Signal], s.byUnit[e.Unit] = slices.Insert(s.Entries, i, e), e, e
}

func (s *State) dequeue(e *Entry) {
	if s.Entries[0] == e && len(s.Entries) > 1 { // The usual case moves nothing.
		s.Entries[0], s.Entries = nil, s.Entries[1:]
	} else {
		i, _ := slices.BinarySearchFunc(s.Entries, e, s.order)
		s.Entries = slices.Delete(s.Entries, i, i+1)
	}
	delete(s.bySignal, e.Signal)
	delete(s.byUnit, e.Unit)
}

func (s *State) putFirst(e *Entry) {
	moved := []*Entry{e}
	if former := s.Entry(s.First); former != nil && former != e {
		moved = append(moved, former)
	}
	for _, e := range moved {
		s.dequeue(e)
	}
	s.First = e.Signal
	for _, e := range moved {
		s.enqueue(e)
	}
}

func (s *State) markReturned(e *Entry) { e.Returned, s.returned = true, append(s.returned, e) }

func (s *State) clearReturned() {
	for _, e := range s.returned {
		e.Returned = false
	}
	s.returned = nil
}

// setLease gives an initiative to a holder, or to nobody if that is "".
func (s *State) setLease(initiative, holder string) {
	s.countLease(s.Leases[initiative], -1)
	s.countLease(holder, 1)
	s.Leases[initiative] = holder
}

func (s *State) countLease(holder string, change int) {
	if s.holdings[holder] += change; holder == "" || s.holdings[holder] == 0 {
		delete(s.holdings, holder)
	}
}

func (s *State) addWaiver(id Seq, w Waiver) {
	s.Waivers[id], s.waiversOf[w.Unit] = w, append(s.waiversOf[w.Unit], id)
}

func (s *State) dropWaivers(unit string) {
	for _, id := range s.waiversOf[unit] {
		delete(s.Waivers, id)
	}
	delete(s.waiversOf, unit)
}

func (p *Proposal) halts() bool {
	return len(p.Roster) > 0 && (p.Action == Freeze || p.Action == PutFront)
}

func (s *State) openProposal(id Seq, p *Proposal) {
	if s.Proposals[id] = p; p.halts() {
		s.halting++
	}
	if p.Action == PutFront {
		s.frontsOf[p.Signal] = append(s.frontsOf[p.Signal], id)
	}
}

func (s *State) closeProposal(id Seq) {
	if p := s.Proposals[id]; p != nil && p.halts() {
		s.halting--
	}
	delete(s.Proposals, id)
}

func (s *State) dropFronts(signal Seq) {
	for _, id := range s.frontsOf[signal] {
		s.closeProposal(id)
	}
	delete(s.frontsOf, signal)
}
