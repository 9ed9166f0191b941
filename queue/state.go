package queue

import (
	"encoding/json"
	"maps"
	"slices"
)

// State is the fold of a log. Its JSON form is a snapshot. Only Apply may change it.
type State struct {
	Seq    Seq    `json:"seq"`
	At     int64  `json:"at"` // of the last record that was not malformed
	Epoch  Epoch  `json:"epoch"`
	Span   int64  `json:"span"`
	Frozen bool   `json:"frozen"`
	Owner  string `json:"owner,omitzero"`
	// OwnerKey, if set, must sign the owner's records for the log Charter.
	OwnerKey string `json:"owner_key,omitzero"`
	Charter  string `json:"charter,omitzero"`
	// Name is the log's, where it is known. A charter signed for another is malformed.
	Name string `json:"name,omitzero"`

	Custodian *Custodian `json:"custodian"`
	Window    *Window    `json:"window"`
	// Entries is the queue, in order.
	Entries []*Entry `json:"entries"`
	// First is the signal of the latest front decision.
	First Seq `json:"first,omitzero"`

	Units map[string]*Declaration `json:"units"`
	// Leases has every declared initiative, with its holder or "".
	Leases    map[string]string `json:"leases"`
	Proposals map[Seq]*Proposal `json:"proposals"`
	Waivers   map[Seq]Waiver    `json:"waivers"`
	Settings  map[string]string `json:"settings"`

	// Exits holds the entries that left most recently, oldest first.
	Exits []Exit `json:"exits"`
	// Orphans are detached entries that lost their place, for any party to signal again.
	Orphans []*Entry `json:"orphans,omitzero"`
	// Batch limits the next batch, if it is not zero.
	Batch int64 `json:"batch,omitzero"`

	parser parser
	index
}

// NewState returns the state of an empty log. name may be empty.
func NewState(name string) *State {
	return &State{Epoch: -1, Span: defaultSpan, Name: name, Units: map[string]*Declaration{}, Leases: map[string]string{},
		Proposals: map[Seq]*Proposal{}, Waivers: map[Seq]Waiver{}, Settings: map[string]string{},
		index: index{bySignal: map[Seq]*Entry{}, byUnit: map[string]*Entry{}, holdings: map[string]int{},
			waiversOf: map[string][]Seq{}, frontsOf: map[Seq][]Seq{}}}
}

// Presence is how a holder of a role has shown itself.
type Presence struct {
	Seen Epoch `json:"seen"`
	// Shown is its latest record.
	Shown   Seq             `json:"shown"`
	Process json.RawMessage `json:"process,omitzero"`
	Leaving bool            `json:"leaving,omitzero"`
}

// Custodian is the party that grants windows.
type Custodian struct {
	Party    string `json:"party"`
	Claim    Seq    `json:"claim"`
	Replaced Seq    `json:"replaced,omitzero"`
	// Since is the epoch that was open just after its claim.
	Since Epoch `json:"since"`
	Presence
}

// Window is one party's turn to land.
type Window struct {
	ID      Seq    `json:"id"`
	Grantee string `json:"grantee"`
	Signal  Seq    `json:"signal"`
	Expiry  Epoch  `json:"expiry"`
	Base    string `json:"base"`
	Pushing []Seq  `json:"pushing,omitzero"`
	Presence
}

// Entry is a change in the queue.
type Entry struct {
	Signal        Seq       `json:"signal"`
	At            int64     `json:"at"`
	Party         string    `json:"party"`
	Unit          string    `json:"unit"`
	Head          string    `json:"head"`
	Priority      int64     `json:"priority"`
	Initiatives   []string  `json:"initiatives,omitzero"`
	Records       []Attempt `json:"records"`
	Authorization Seq       `json:"authorization,omitzero"`
	Accepted      []string  `json:"accepted,omitzero"`
	Expired       bool      `json:"expired,omitzero"`
	Returned      bool      `json:"returned,omitzero"`
	// For is the party whose orphan this entry was.
	For string `json:"for,omitzero"`
	Advice
}

// Declaration is a declared unit.
type Declaration struct {
	At      int64           `json:"at"`
	Process json.RawMessage `json:"process,omitzero"`
	// Coming is set from the declaration until the unit's next signal.
	Coming bool `json:"coming,omitzero"`
}

// Proposal is a decision that awaits assent.
type Proposal struct {
	Party      string   `json:"party"`
	Action     Action   `json:"action"`
	Span       int64    `json:"span,omitzero"`
	Signal     Seq      `json:"signal,omitzero"`
	Key        string   `json:"key,omitzero"`
	Value      string   `json:"value,omitzero"`
	Roster     []string `json:"roster"`
	Silent     []string `json:"silent"` // those on the roster who have yet to assent
	NeedsOwner bool     `json:"needs_owner"`
}

// Waiver is the owner's leave for one head of one unit.
type Waiver struct {
	Unit string `json:"unit"`
	Head string `json:"head"`
}

// Exit is an entry's leaving of the queue.
type Exit struct {
	Signal Seq    `json:"signal"`
	Unit   string `json:"unit"`
	Head   string `json:"head"`
	Fate   Fate   `json:"fate"`
	By     string `json:"by"`
	// Leaving means that its party has withdrawn it, whatever its fate.
	Leaving bool `json:"leaving,omitzero"`
	// Commit is a landing's, Reason a rejection's and Detail a retirement's.
	Commit string          `json:"commit,omitzero"`
	Reason string          `json:"reason,omitzero"`
	Detail json.RawMessage `json:"detail,omitzero"`
}

// Entry returns the queued entry with that signal, or nil.
func (s *State) Entry(signal Seq) *Entry { return s.bySignal[signal] }

// EntryOf returns the queued entry for a unit, or nil.
func (s *State) EntryOf(unit string) *Entry { return s.byUnit[unit] }

func (s *State) find(is func(*Entry) bool) *Entry {
	if i := slices.IndexFunc(s.Entries, is); i >= 0 {
		return s.Entries[i]
	}
	return nil
}

// Exit returns how a signal left the queue, if that was recently.
func (s *State) Exit(signal Seq) (Exit, bool) {
	for _, exit := range slices.Backward(s.Exits) {
		if exit.Signal == signal {
			return exit, true
		}
	}
	return Exit{}, false
}

// HeldBy returns the lease holders whose acceptance an entry awaits.
func (s *State) HeldBy(e *Entry) (holders []string) {
	for _, initiative := range e.Initiatives {
		if holder := s.Leases[initiative]; len(e.Initiatives) > 1 && holder != "" && holder != e.Party && !slices.Contains(e.Accepted, holder) {
			holders = append(holders, holder)
		}
	}
	return holders
}

// Landable reports whether an entry is queued, and neither expired nor held.
func (s *State) Landable(e *Entry) bool { return e != nil && !e.Expired && s.HeldBy(e) == nil }

// Front returns the entry that the next window must answer, or nil.
func (s *State) Front() *Entry {
	if e := s.find(func(e *Entry) bool { return !e.Returned && s.Landable(e) }); e != nil {
		return e
	}
	return s.find(s.Landable)
}

// Roster returns the lease holders, sorted.
func (s *State) Roster() []string {
	return append([]string{}, slices.Sorted(maps.Keys(s.holdings))...)
}

func (s *State) holdsLease(party string) bool { return s.holdings[party] > 0 }

// Halted says what stops all grants, if anything does.
func (s *State) Halted() string {
	if s.Frozen {
		return "the target is frozen"
	}
	return unless(s.halting == 0, "a freeze or front proposal is open")
}

// WaiverFor returns the id of a live waiver for a unit's head, or zero.
func (s *State) WaiverFor(unit, head string) (id Seq) {
	for _, seq := range s.waiversOf[unit] {
		if s.Waivers[seq].Head == head {
			id = max(id, seq)
		}
	}
	return id
}

func (s *State) lapsed(p Presence) bool { return s.Epoch-p.Seen >= lapseAfter }

func (s *State) isCustodian(party string) bool {
	return s.Custodian != nil && s.Custodian.Party == party
}

func (s *State) isGrantee(party string) bool { return s.Window != nil && s.Window.Grantee == party }

func (s *State) isOpen(window Seq) bool { return s.Window != nil && s.Window.ID == window }
