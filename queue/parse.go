package queue

import (
	"encoding/json"
	"slices"
	"strconv"
)

const (
	maxInteger = 1 << 53
	// MaxRecord bounds the size in bytes of a record that a Client appends.
	MaxRecord = 1 << 20
	// maxAdviceDepth keeps advice that is held as JSON within what a snapshot can nest.
	maxAdviceDepth = 100
)

// object reads the members of one JSON object, and remembers the first that is
// not what it should be.
type object struct {
	members []member
	bad     string
}

type member struct {
	name  string
	value value
}

func (o *object) load(v value) {
	o.members, o.bad = o.members[:0], ""
	for i := 1; v.isObject() && i < len(v); i += 2 + v[i+1].inside {
		o.members = append(o.members, member{v[i:].text(), v.at(i + 1)})
	}
}

// get returns the last member of that name, which is null if there is none.
func (o *object) get(name string) value {
	for i := len(o.members) - 1; i >= 0; i-- {
		if o.members[i].name == name {
			return o.members[i].value
		}
	}
	return null
}

func (o *object) has(name string) bool { return !o.get(name).isNull() }

func (o *object) require(name string, ok bool) {
	if !ok && o.bad == "" {
		o.bad = name
	}
}

func integerOf(v value, low, high int64) (int64, bool) {
	n, err := strconv.ParseInt(v.raw(), 10, 64)
	return n, err == nil && n >= low && n <= high
}

func isName(text string) bool { return text != "" && len(text) <= MaxName }

func (o *object) integer(name string, low, high int64) int64 {
	n, ok := integerOf(o.get(name), low, high)
	o.require(name, ok)
	return n
}

func (o *object) reference(name string) Seq { return Seq(o.integer(name, 1, maxInteger)) }

func (o *object) text(name string) string {
	v := o.get(name)
	o.require(name, v.isString())
	return v.text()
}

func (o *object) name(name string) string {
	text := o.get(name).text()
	o.require(name, isName(text))
	return text
}

func (o *object) hex(name string, lengths ...int) string {
	text := o.text(name)
	o.require(name, slices.Contains(lengths, len(text)) && allOf(classLowerHex, text))
	return text
}

func (o *object) commit(name string) string { return o.hex(name, 40, 64) }

// list returns a member that must be an array, or else a value without items.
func (o *object) list(name string) value {
	v := o.get(name)
	if o.require(name, v.isArray()); !v.isArray() {
		return null
	}
	return v
}

func distinct[T string | Seq](list []T) bool {
	return len(list) < 2 || len(slices.Compact(slices.Sorted(slices.Values(list)))) == len(list)
}

func (o *object) names(name string) (list []string) {
	for item := range o.list(name).items() {
		list = append(list, item.text())
		o.require(name, isName(list[len(list)-1]))
	}
	o.require(name, distinct(list))
	return list
}

func (o *object) references(name string) []Seq {
	list := []Seq{}
	for item := range o.list(name).items() {
		n, ok := integerOf(item, 1, maxInteger)
		list = append(list, Seq(n))
		o.require(name, ok)
	}
	o.require(name, distinct(list))
	return list
}

// parser holds buffers that are reused from line to line.
type parser struct {
	scanner
	record, attempt object
}

// parse reads a line's minimum, or says what it lacks.
func (p *parser) parse(line string, r *Record) (lack string) {
	v := p.scan(line)
	if v == nil || !v.isObject() {
		return "it is not a JSON object"
	}
	o := &p.record
	o.load(v)
	r.At, r.Type, r.Party = o.integer("at", 0, maxInteger), Type(o.text("type")), o.name("party")
	if r.Type.Closing() || r.Type == Heartbeat {
		r.Epoch = Epoch(o.integer("epoch", 0, maxInteger))
	}
	if p.minimum(r); o.bad != "" {
		return "its " + o.bad + " is missing or ill-formed"
	}
	p.advice(&r.Advice)
	return ""
}

func (p *parser) minimum(r *Record) {
	o := &p.record
	switch r.Type {
	case Charter:
		if r.Owner = o.name("owner"); o.has("span") {
			r.Span = o.integer("span", MinSpan, MaxSpan)
		}
	case Declare:
		r.Units, r.Initiatives = o.names("units"), o.names("initiatives")
		o.require("units", len(r.Units)+len(r.Initiatives) > 0)
	case Lease, Unlease:
		r.Initiative = o.name("initiative")
	case Ready:
		p.ready(r)
	case Accept:
		r.Signal = o.reference("signal")
	case Reject:
		r.Signal, r.Reason = o.reference("signal"), o.text("reason")
		o.require("reason", r.Reason != "")
	case Retire:
		r.Signal, r.Reason = o.reference("signal"), o.text("reason")
		o.require("reason", slices.Contains([]Fate{Withdrawn, Expired, Diverged, AlreadyLanded, Failed, Conflict}, Fate(r.Reason)))
	case Grant:
		r.Signal, r.Grantee, r.Base = o.reference("signal"), o.name("grantee"), o.commit("base")
		r.Expiry = Epoch(o.integer("expiry", int64(r.Epoch)+MinSpan, min(int64(r.Epoch)+MaxSpan, maxInteger)))
	case Return, Revoke:
		r.Window = o.reference("window")
	case Landed:
		r.Window, r.Commit, r.Signals = o.reference("window"), o.commit("commit"), o.references("signals")
		o.require("signals", len(r.Signals) > 0)
	case Claim:
		if o.has("replaces") {
			r.Replaces = o.reference("replaces")
		}
	case Heartbeat, Withdraw, Nudge:
	case Propose:
		o.proposal(r)
	case Assent, Dissent:
		r.Proposal = o.reference("proposal")
	case Authorize:
		o.authorization(r)
	default:
		o.require("type", false)
	}
}

func (p *parser) ready(r *Record) {
	o, a := &p.record, &p.attempt
	r.Unit, r.Head, r.Priority, r.Initiatives = o.name("unit"), o.commit("head"), o.integer("priority", 0, MaxPriority), o.names("initiatives")
	for item := range o.list("records").items() {
		a.load(item)
		attempt := Attempt{a.name("id"), a.name("gate"), a.hex("digest", 64), a.text("outcome"), a.text("commit")}
		r.Records = append(r.Records, attempt)
		o.require("records", a.bad == "" && attempt.Outcome == "pass" && attempt.Commit == r.Head)
	}
	if o.require("records", len(r.Records) > 0); o.has("authorization") {
		r.Authorization = o.reference("authorization")
	}
}

func (o *object) proposal(r *Record) {
	switch r.Roster, r.Action = o.names("roster"), Action(o.text("action")); r.Action {
	case Freeze, Unfreeze:
	case SetSpan:
		r.Span = o.integer("value", MinSpan, MaxSpan)
	case PutFront:
		r.Signal = o.reference("signal")
	case Set:
		r.Key, r.Value = o.name("key"), o.text("value")
	default:
		o.require("action", false)
	}
}

func (o *object) authorization(r *Record) {
	switch r.Scope = Scope(o.text("scope")); r.Scope {
	case ForWaiver:
		r.Unit, r.Head = o.name("unit"), o.commit("head")
	case ForOverride:
		r.Initiative = o.name("initiative")
	case ForProposal:
		r.Proposal = o.reference("proposal")
	default:
		o.require("scope", false)
	}
}

// advice reads what is well formed of a record's advice.
func (p *parser) advice(a *Advice) {
	o := &p.record
	for _, m := range o.members {
		switch v := m.value; m.name {
		case "owner_key":
			a.OwnerKey = v.text()
		case "log":
			a.Log = v.text()
		case "ref":
			a.Ref = v.text()
		case "detached":
			a.Detached = v.raw() == "true"
		case "leaving":
			a.Leaving = v.raw() == "true"
		case "process":
			a.Process = p.opaque(v)
		case "detail":
			a.Detail = p.opaque(v)
		case "batch":
			if n, ok := integerOf(v, 0, maxInteger); ok {
				a.Batch = n
			}
		}
	}
	if o.has("pushing") {
		if signals := o.references("pushing"); o.bad == "" {
			a.Pushing = signals
		}
	}
}

func (p *parser) opaque(v value) json.RawMessage {
	if v.isNull() || p.depth > maxAdviceDepth {
		return nil
	}
	return json.RawMessage(v.raw())
}
