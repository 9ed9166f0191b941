package queue

import "encoding/json"

// Seq is a record's position in the log, counted from 1, and so its id.
type Seq int64

// Epoch is a reading of the log's clock, which closing records advance.
type Epoch int64

// Type is a record's type.
type Type string

// The types.
const (
	Charter   Type = "charter"
	Declare   Type = "declare"
	Lease     Type = "lease"
	Unlease   Type = "unlease"
	Ready     Type = "ready"
	Accept    Type = "accept"
	Reject    Type = "reject"
	Retire    Type = "retire"
	Grant     Type = "grant"
	Heartbeat Type = "heartbeat"
	Return    Type = "return"
	Revoke    Type = "revoke"
	Landed    Type = "landed"
	Claim     Type = "claim"
	Withdraw  Type = "withdraw"
	Nudge     Type = "nudge"
	Propose   Type = "propose"
	Assent    Type = "assent"
	Dissent   Type = "dissent"
	Authorize Type = "authorize"
)

// Closing reports whether a record of this type closes the epoch.
func (t Type) Closing() bool {
	switch t {
	case Ready, Reject, Retire, Grant, Return, Revoke, Landed, Claim, Withdraw, Nudge:
		return true
	}
	return false
}

// Fate is how an entry left the queue.
type Fate string

// The first six are the reasons of a retire record.
const (
	Withdrawn     Fate = "withdrawn"
	Expired       Fate = "expired"
	Diverged      Fate = "diverged"
	AlreadyLanded Fate = "already-landed"
	Failed        Fate = "failed"
	Conflict      Fate = "conflict"

	OnTarget Fate = "landed"
	Rejected Fate = "rejected"
	Revoked  Fate = "revoked"
)

// Action is what a proposal would do.
type Action string

// The actions.
const (
	Freeze   Action = "freeze"
	Unfreeze Action = "unfreeze"
	SetSpan  Action = "span"
	PutFront Action = "front"
	Set      Action = "setting"
)

// Scope is what the owner authorizes.
type Scope string

// The scopes.
const (
	ForWaiver   Scope = "waiver"
	ForOverride Scope = "override"
	ForProposal Scope = "proposal"
)

// The bounds of the protocol's numbers.
const (
	MinSpan     = 2
	MaxSpan     = 10
	MaxPriority = 9
	MaxName     = 256

	defaultSpan = 3
	lapseAfter  = 3
)

// Attempt is a passing gate attempt that a ready record cites.
type Attempt struct {
	ID      string `json:"id"`
	Gate    string `json:"gate"`
	Digest  string `json:"digest"`
	Outcome string `json:"outcome"`
	Commit  string `json:"commit"`
}

// Record is one entry of the log. Only the fields of its type are set.
type Record struct {
	At    int64  `json:"-"` // stamped by the store
	Type  Type   `json:"type"`
	Party string `json:"party"`
	Epoch Epoch  `json:"-"`

	Owner         string    `json:"owner,omitzero"`
	Span          int64     `json:"span,omitzero"`
	Units         []string  `json:"units,omitzero"`
	Initiatives   []string  `json:"initiatives,omitzero"`
	Initiative    string    `json:"initiative,omitzero"`
	Unit          string    `json:"unit,omitzero"`
	Head          string    `json:"head,omitzero"`
	Priority      int64     `json:"-"`
	Records       []Attempt `json:"records,omitzero"`
	Authorization Seq       `json:"authorization,omitzero"`
	Signal        Seq       `json:"signal,omitzero"`
	Reason        string    `json:"reason,omitzero"`
	Grantee       string    `json:"grantee,omitzero"`
	Base          string    `json:"base,omitzero"`
	Expiry        Epoch     `json:"expiry,omitzero"`
	Window        Seq       `json:"window,omitzero"`
	Commit        string    `json:"commit,omitzero"`
	Signals       []Seq     `json:"signals,omitzero"`
	Replaces      Seq       `json:"replaces,omitzero"`
	Roster        []string  `json:"roster,omitzero"`
	Action        Action    `json:"action,omitzero"`
	Key           string    `json:"key,omitzero"`
	Value         string    `json:"-"` // a setting's; a span's value is in Span
	Proposal      Seq       `json:"proposal,omitzero"`
	Scope         Scope     `json:"scope,omitzero"`

	Advice
}

// Advice is what parties tell one another beyond the protocol. It has no bearing
// on the queue, the clock or the window, and is dropped if ill-formed.
type Advice struct {
	// OwnerKey and Log are a charter's: the key that must sign for the owner, and
	// the log that the signatures are for.
	OwnerKey string `json:"owner_key,omitzero"`
	Log      string `json:"log,omitzero"`
	// Ref and Detached are a ready's: where its head can be fetched, and that no
	// process waits behind it.
	Ref      string `json:"ref,omitzero"`
	Detached bool   `json:"detached,omitzero"`
	// Process identifies the sender's process, so that its death can be proven.
	Process json.RawMessage `json:"process,omitzero"`
	// Detail is a ready's terms for the Target, or a retire's Fault.
	Detail json.RawMessage `json:"detail,omitzero"`
	// Leaving, on a heartbeat or a declare, stands for a withdraw or a retire
	// that would have crowded the open window.
	Leaving bool `json:"leaving,omitzero"`
	// Pushing, on the grantee's heartbeat, lists the signals that have passed the fence.
	Pushing []Seq `json:"pushing,omitzero"`
	// Batch, on a return or a landed, limits the size of the next batch.
	Batch int64 `json:"batch,omitzero"`
}

// MarshalJSON writes the record without its time.
func (r Record) MarshalJSON() ([]byte, error) {
	type plain Record
	out := struct {
		plain
		Epoch    *Epoch          `json:"epoch,omitzero"`
		Priority *int64          `json:"priority,omitzero"`
		Value    json.RawMessage `json:"value,omitzero"`
	}{plain: plain(r)}
	if r.Type.Closing() || r.Type == Heartbeat {
		out.Epoch = &r.Epoch
	}
	// A list that the type requires is written even if it is nil.
	switch r.Type {
	case Declare:
		out.Units, out.Initiatives = append([]string{}, r.Units...), append([]string{}, r.Initiatives...)
	case Ready:
		out.Priority, out.Initiatives = &r.Priority, append([]string{}, r.Initiatives...)
	case Propose:
		out.Roster = append([]string{}, r.Roster...)
	}
	var err error
	switch r.Action {
	case Set:
		out.Value, err = json.Marshal(r.Value)
	case SetSpan:
		out.Value, err = json.Marshal(r.Span)
		out.Span = 0
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(out)
}
