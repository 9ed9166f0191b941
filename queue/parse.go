package queue

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

const (
	maxInteger = 1 << 53
	// MaxRecord bounds a record's size in bytes. A larger one is malformed.
	MaxRecord = 1 << 20
)

// object reads the members of one JSON object, and remembers the first that is
// not what it should be.
type object struct {
	members []member
	bad     string
}

type member struct {
	name  string
	value gjson.Result
}

func (o *object) load(v gjson.Result) {
	o.members = o.members[:0]
	v.ForEach(func(key, value gjson.Result) bool {
		o.members = append(o.members, member{key.Str, value})
		return true
	})
}

// get returns the last member of that name, which is null if there is none.
func (o *object) get(name string) *gjson.Result {
	for i := len(o.members) - 1; i >= 0; i-- {
		if o.members[i].name == name {
			return &o.members[i].value
		}
	}
	return &absent
}

var absent gjson.Result

func (o *object) has(name string) bool { return o.get(name).Type != gjson.Null }

func (o *object) require(name string, ok bool) {
	if !ok && o.bad == "" {
		o.bad = name
	}
}

func integerOf(v *gjson.Result, low, high int64) (int64, bool) {
	n, err := strconv.ParseInt(v.Raw, 10, 64)
	return n, err == nil && n >= low && n <= high
}

func isName(v *gjson.Result) bool {
	return v.Type == gjson.String && v.Str != "" && len(v.Str) <= MaxName
}

func (o *object) integer(name string, low, high int64) int64 {
	n, ok := integerOf(o.get(name), low, high)
	o.require(name, ok)
	return n
}

func (o *object) reference(name string) Seq { return Seq(o.integer(name, 1, maxInteger)) }

func (o *object) text(name string) string {
	v := o.get(name)
	o.require(name, v.Type == gjson.String)
	return v.Str
}

func (o *object) name(name string) string {
	v := o.get(name)
	o.require(name, isName(v))
	return v.Str
}

func (o *object) hex(name string, lengths ...int) string {
	text := o.text(name)
	ok := slices.Contains(lengths, len(text))
	for i := 0; ok && i < len(text); i++ {
		ok = text[i]-'0' < 10 || text[i]-'a' < 6
	}
	o.require(name, ok)
	return text
}

func (o *object) commit(name string) string { return o.hex(name, 40, 64) }

// each calls read on the items of a list.
func (o *object) each(name string, read func(*gjson.Result) bool) {
	v := o.get(name)
	if o.require(name, v.IsArray()); o.bad == "" {
		v.ForEach(func(_, item gjson.Result) bool {
			o.require(name, read(&item))
			return o.bad == ""
		})
	}
}

func distinct[T string | Seq](list []T) bool {
	return len(list) < 2 || len(slices.Compact(slices.Sorted(slices.Values(list)))) == len(list)
}

func (o *object) names(name string) (list []string) {
	o.each(name, func(v *gjson.Result) bool { list = append(list, v.Str); return isName(v) })
	o.require(name, distinct(list))
	return list
}

func (o *object) references(name string) []Seq {
	list := []Seq{}
	o.each(name, func(v *gjson.Result) bool {
		n, ok := integerOf(v, 1, maxInteger)
		list = append(list, Seq(n))
		return ok
	})
	o.require(name, distinct(list))
	return list
}

// parser holds buffers that are reused from line to line.
type parser struct{ record, attempt object }

// parse reads a line's minimum, or says what it lacks.
func (p *parser) parse(line string, r *Record) (lack string) {
	if len(line) > MaxRecord || !strings.HasPrefix(strings.TrimLeft(line, " \t\r\n"), "{") || !utf8.ValidString(line) || !gjson.Valid(line) {
		return "it is not a JSON object of at most 1 MiB"
	}
	o := &p.record
	o.bad = ""
	o.load(gjson.Parse(line))
	r.At, r.Type, r.Party = o.integer("at", 0, maxInteger), Type(o.text("type")), o.name("party")
	if r.Type.Closing() || r.Type == Heartbeat {
		r.Epoch = Epoch(o.integer("epoch", 0, maxInteger))
	}
	if p.minimum(r); o.bad != "" {
		return "its " + o.bad + " is missing or ill-formed"
	}
	r.Advice = o.advice()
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
	o.each("records", func(v *gjson.Result) bool {
		a.bad = ""
		a.load(*v)
		attempt := Attempt{a.name("id"), a.name("gate"), a.hex("digest", 64), a.text("outcome"), a.text("commit")}
		r.Records = append(r.Records, attempt)
		return v.IsObject() && a.bad == "" && attempt.Outcome == "pass" && attempt.Commit == r.Head
	})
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

func (o *object) advice() (a Advice) {
	for i := range o.members {
		switch v := &o.members[i].value; o.members[i].name {
		case "owner_key":
			a.OwnerKey = v.Str
		case "log":
			a.Log = v.Str
		case "ref":
			a.Ref = v.Str
		case "detached":
			a.Detached = v.Type == gjson.True
		case "leaving":
			a.Leaving = v.Type == gjson.True
		case "process":
			a.Process = json.RawMessage(v.Raw)
		case "detail":
			a.Detail = json.RawMessage(v.Raw)
		case "pushing":
			a.Pushing = o.references("pushing")
		case "batch":
			a.Batch = max(v.Int(), 0)
		}
	}
	return a
}
