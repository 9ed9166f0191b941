package queue_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode/utf8"
)

// This file is a second, deliberately plain reading of the protocol. It shares
// no code with the fold, and favours being obviously right over being quick.

// object is a decoded record. It holds any, since a log may hold anything.
type object map[string]any

func (o object) text(key string) string { s, _ := o[key].(string); return s }
func (o object) num(key string) int64   { n, _ := integer(o[key]); return n }
func (o object) list(key string) []any  { l, _ := o[key].([]any); return l }

func (o object) names(key string) (names []string) {
	for _, v := range o.list(key) {
		s, _ := v.(string)
		names = append(names, s)
	}
	return names
}

func (o object) nums(key string) (nums []int64) {
	for _, v := range o.list(key) {
		n, _ := integer(v)
		nums = append(nums, n)
	}
	return nums
}

func decodeObject(line []byte) object {
	if !json.Valid(line) || !utf8.Valid(line) {
		return nil
	}
	dec := json.NewDecoder(bytes.NewReader(line))
	dec.UseNumber()
	var o object
	if dec.Decode(&o) != nil {
		return nil
	}
	return o
}

func integer(v any) (int64, bool) {
	text, _ := v.(json.Number)
	n, err := strconv.ParseInt(string(text), 10, 64)
	return n, err == nil && n >= 0 && n <= 1<<53
}

var (
	commitSyntax = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	digestSyntax = regexp.MustCompile(`^[0-9a-f]{64}$`)
	closingTypes = strings.Fields("ready reject retire grant return revoke landed claim withdraw nudge")
	retirements  = strings.Fields("withdrawn expired diverged already-landed failed conflict")
)

func within(v any, lo, hi int64) bool { n, ok := integer(v); return ok && n >= lo && n <= hi }
func isInt(v any) bool                { return within(v, 0, 1<<53) }
func isRef(v any) bool                { return within(v, 1, 1<<53) }
func isName(v any) bool               { s, _ := v.(string); return len(s) >= 1 && len(s) <= 256 }
func isCommit(v any) bool             { s, _ := v.(string); return commitSyntax.MatchString(s) }

func isList(v any, each func(any) bool) bool {
	l, ok := v.([]any)
	for i, x := range l {
		if !each(x) || slices.Contains(l[:i], x) {
			return false
		}
	}
	return ok
}

func (o object) attemptsPass() bool {
	for _, v := range o.list("records") {
		m, _ := v.(map[string]any)
		a := object(m)
		if !isName(a["id"]) || !isName(a["gate"]) || !digestSyntax.MatchString(a.text("digest")) ||
			a.text("outcome") != "pass" || a.text("commit") != o.text("head") {
			return false
		}
	}
	return len(o.list("records")) > 0
}

// needs is what a record must have, and what of that must be anchored.
type needs struct {
	met                bool
	refs               []int64
	units, initiatives []string
}

func (o object) minimum() needs {
	n := needs{met: isInt(o["at"]) && isName(o["party"])}
	must := func(ok bool) { n.met = n.met && ok }
	ref := func(key string) { must(isRef(o[key])); n.refs = append(n.refs, o.num(key)) }
	optionalRef := func(key string) {
		if o[key] != nil {
			ref(key)
		}
	}
	change := func() { must(isName(o["unit"]) && isCommit(o["head"])); n.units = []string{o.text("unit")} }
	initiative := func() { must(isName(o["initiative"])); n.initiatives = []string{o.text("initiative")} }
	if slices.Contains(closingTypes, o.text("type")) {
		must(isInt(o["epoch"]))
	}
	switch o.text("type") {
	case "charter":
		must(isName(o["owner"]) && (o["span"] == nil || within(o["span"], 2, 10)))
	case "declare":
		must(isList(o["units"], isName) && isList(o["initiatives"], isName) && len(o.list("units"))+len(o.list("initiatives")) > 0)
	case "lease", "unlease":
		initiative()
	case "ready":
		change()
		must(within(o["priority"], 0, 9) && isList(o["initiatives"], isName) && o.attemptsPass())
		n.initiatives = o.names("initiatives")
		optionalRef("authorization")
	case "accept":
		ref("signal")
	case "reject":
		ref("signal")
		must(o.text("reason") != "")
	case "retire":
		ref("signal")
		must(slices.Contains(retirements, o.text("reason")))
	case "grant":
		ref("signal")
		span := o.num("expiry") - o.num("epoch")
		must(isName(o["grantee"]) && isCommit(o["base"]) && isInt(o["expiry"]) && span >= 2 && span <= 10)
	case "heartbeat":
		must(isInt(o["epoch"]))
	case "return", "revoke":
		ref("window")
	case "landed":
		ref("window")
		must(isCommit(o["commit"]) && isList(o["signals"], isRef) && len(o.list("signals")) > 0)
		n.refs = append(n.refs, o.nums("signals")...)
	case "claim":
		optionalRef("replaces")
	case "withdraw", "nudge":
	case "propose":
		must(isList(o["roster"], isName))
		switch o.text("action") {
		case "freeze", "unfreeze":
		case "span":
			must(within(o["value"], 2, 10))
		case "front":
			ref("signal")
		case "setting":
			_, isString := o["value"].(string)
			must(isName(o["key"]) && isString)
		default:
			must(false)
		}
	case "assent", "dissent":
		ref("proposal")
	case "authorize":
		switch o.text("scope") {
		case "waiver":
			change()
		case "override":
			initiative()
		case "proposal":
			ref("proposal")
		default:
			must(false)
		}
	default:
		must(false)
	}
	return n
}

type modelEntry struct {
	object
	id                int64
	accepted          []string
	expired, returned bool
}

type modelProposal struct {
	object
	assents    []string
	authorized bool
}

type modelWindow struct {
	ID      int64  `json:"id"`
	Grantee string `json:"grantee"`
	Signal  int64  `json:"signal"`
	Expiry  int64  `json:"expiry"`
}

type model struct {
	seq, epoch, span, first                 int64
	frozen                                  bool
	owner, custodian                        string
	claim, replaced, claimed, custodianSeen int64
	window                                  modelWindow // ID 0 when none is open
	granteeSeen                             int64
	units, initiatives                      map[string]bool
	leases, settings                        map[string]string
	entries                                 map[int64]*modelEntry
	proposals                               map[int64]*modelProposal
	waivers                                 map[int64]object
}

func newModel() *model {
	return &model{
		epoch: -1, span: 3, units: map[string]bool{}, initiatives: map[string]bool{},
		leases: map[string]string{}, settings: map[string]string{}, entries: map[int64]*modelEntry{},
		proposals: map[int64]*modelProposal{}, waivers: map[int64]object{},
	}
}

func (m *model) order() []int64 {
	ids := slices.AppendSeq([]int64{}, maps.Keys(m.entries))
	sort.Slice(ids, func(i, j int) bool {
		a, b := m.entries[ids[i]], m.entries[ids[j]]
		if a.id == m.first || b.id == m.first {
			return a.id == m.first
		}
		for _, key := range []string{"priority", "at"} {
			if a.num(key) != b.num(key) {
				return a.num(key) < b.num(key)
			}
		}
		return a.text("unit") < b.text("unit")
	})
	return ids
}

func (m *model) holdersOf(e *modelEntry) (holders []string) {
	for _, name := range e.names("initiatives") {
		if m.leases[name] != "" {
			holders = append(holders, m.leases[name])
		}
	}
	return holders
}

func (m *model) holders() []string { return slices.Compact(slices.Sorted(maps.Values(m.leases))) }

func (m *model) landable(id int64) bool {
	e := m.entries[id]
	if e == nil || e.expired {
		return false
	}
	for _, holder := range m.holdersOf(e) {
		if len(e.list("initiatives")) >= 2 && holder != e.text("party") && !slices.Contains(e.accepted, holder) {
			return false
		}
	}
	return true
}

func (m *model) front() int64 {
	order := m.order()
	for _, returnedToo := range []bool{false, true} {
		for _, id := range order {
			if m.landable(id) && (returnedToo || !m.entries[id].returned) {
				return id
			}
		}
	}
	return 0
}

func (m *model) remove(id int64) {
	delete(m.entries, id)
	if m.window.Signal == id {
		m.window = modelWindow{}
	}
	maps.DeleteFunc(m.proposals, func(_ int64, p *modelProposal) bool {
		return p.text("action") == "front" && p.num("signal") == id
	})
}

func (m *model) clearReturned() {
	for _, e := range m.entries {
		e.returned = false
	}
}

func (m *model) step(line []byte) string {
	m.seq++
	o := decodeObject(line)
	n := o.minimum()
	if !n.met {
		return "malformed"
	}
	before, verdict := m.window, "applied"
	switch {
	case slices.ContainsFunc(n.refs, func(ref int64) bool { return ref >= m.seq }),
		slices.ContainsFunc(n.units, func(name string) bool { return !m.units[name] }),
		slices.ContainsFunc(n.initiatives, func(name string) bool { return !m.initiatives[name] }):
		verdict = "unanchored"
	case !m.valid(o):
		verdict = "invalid"
	default:
		m.effect(o)
	}
	if slices.Contains(closingTypes, o.text("type")) && (before.Grantee != o.text("party") || m.window.ID != before.ID) {
		m.epoch++
	}
	if verdict == "applied" && o.text("type") == "claim" {
		m.claimed, m.custodianSeen = m.epoch, m.epoch
	}
	if verdict == "applied" && o.text("type") == "grant" {
		m.window.Expiry, m.granteeSeen = m.epoch+m.span, m.epoch
	}
	if m.window.ID != 0 && m.epoch > m.window.Expiry {
		m.entries[m.window.Signal].expired = true
		m.window = modelWindow{}
	}
	return verdict
}

func (m *model) valid(o object) bool {
	party, e, p := o.text("party"), m.entries[o.num("signal")], m.proposals[o.num("proposal")]
	custodian, grantee := party == m.custodian, party == m.window.Grantee
	own, open := e != nil && party == e.text("party"), m.window.ID != 0 && o.num("window") == m.window.ID
	switch o.text("type") {
	case "charter":
		return m.owner == ""
	case "lease":
		return m.leases[o.text("initiative")] == ""
	case "unlease":
		return m.leases[o.text("initiative")] == party
	case "ready":
		for _, other := range m.entries {
			if other.text("unit") == o.text("unit") {
				return false
			}
		}
		w := m.waivers[o.num("authorization")]
		return o["authorization"] == nil || w.text("unit") == o.text("unit") && w.text("head") == o.text("head")
	case "accept", "reject":
		return e != nil && (slices.Contains(m.holdersOf(e), party) || len(m.holdersOf(e)) == 0 && custodian)
	case "retire":
		return e != nil && map[string]bool{
			"withdrawn": own, "expired": custodian && e.expired, "failed": own || grantee, "conflict": own || grantee,
			"diverged": own || grantee || custodian, "already-landed": own || grantee || custodian,
		}[o.text("reason")]
	case "grant":
		for _, p := range m.proposals {
			if (p.text("action") == "freeze" || p.text("action") == "front") && len(p.list("roster")) > 0 {
				return false
			}
		}
		return custodian && m.window.ID == 0 && !m.frozen && o.num("signal") == m.front() &&
			(o.text("grantee") == e.text("party") || o.text("grantee") == m.custodian)
	case "heartbeat":
		return o.num("epoch") == m.epoch && (grantee || custodian)
	case "return":
		return open && grantee
	case "revoke":
		return open && custodian && m.epoch-m.granteeSeen >= 3
	case "landed":
		return open && grantee && !slices.ContainsFunc(o.nums("signals"), func(id int64) bool { return !m.landable(id) })
	case "claim":
		return m.validClaim(o)
	case "withdraw":
		return custodian
	case "propose":
		roster := o.names("roster")
		slices.Sort(roster)
		return slices.Equal(roster, m.holders()) && (slices.Contains(roster, party) || len(roster) == 0 && m.owner != "") &&
			(o.text("action") != "front" || e != nil)
	case "assent":
		return p != nil && slices.Contains(p.names("roster"), party)
	case "dissent":
		return p != nil && (slices.Contains(p.names("roster"), party) || party == p.text("party") || party == m.owner)
	case "authorize":
		return party == m.owner && (o.text("scope") != "override" || m.leases[o.text("initiative")] != "") &&
			(o.text("scope") != "proposal" || p != nil)
	}
	return true
}

func (m *model) validClaim(o object) bool {
	if o["replaces"] == nil {
		return m.custodian == ""
	}
	if m.custodian == "" || m.custodian == o.text("party") {
		return false
	}
	mine, theirs := slices.Contains(m.holders(), o.text("party")), slices.Contains(m.holders(), m.custodian)
	if o.num("replaces") == m.claim {
		return m.epoch-m.custodianSeen >= 3 || mine && !theirs
	}
	return o.num("replaces") == m.replaced && m.epoch == m.claimed && (mine || !theirs)
}

func (m *model) effect(o object) {
	party, e, p := o.text("party"), m.entries[o.num("signal")], m.proposals[o.num("proposal")]
	switch o.text("type") {
	case "charter":
		m.owner = o.text("owner")
		if o["span"] != nil {
			m.span = o.num("span")
		}
	case "declare":
		for _, name := range o.names("units") {
			m.units[name] = true
		}
		for _, name := range o.names("initiatives") {
			m.initiatives[name] = true
		}
	case "lease":
		m.leases[o.text("initiative")] = party
	case "unlease":
		delete(m.leases, o.text("initiative"))
	case "ready":
		m.entries[m.seq] = &modelEntry{object: o, id: m.seq}
	case "accept":
		e.accepted = append(e.accepted, party)
	case "reject", "retire":
		m.remove(e.id)
	case "grant":
		m.window = modelWindow{ID: m.seq, Grantee: o.text("grantee"), Signal: e.id}
		if e.returned {
			m.clearReturned()
		}
	case "heartbeat":
		if party == m.custodian {
			m.custodianSeen = m.epoch
		}
		if party == m.window.Grantee {
			m.granteeSeen = m.epoch
		}
	case "return":
		m.entries[m.window.Signal].returned = true
		m.window = modelWindow{}
	case "revoke":
		m.remove(m.window.Signal)
	case "landed":
		m.land(o.nums("signals"))
	case "claim":
		m.custodian, m.claim, m.replaced = party, m.seq, o.num("replaces")
	case "withdraw":
		m.custodian = ""
	case "propose":
		m.proposals[m.seq] = &modelProposal{object: o, assents: []string{party}}
	case "assent":
		p.assents = append(p.assents, party)
	case "dissent":
		delete(m.proposals, o.num("proposal"))
	case "authorize":
		switch o.text("scope") {
		case "waiver":
			m.waivers[m.seq] = o
		case "override":
			delete(m.leases, o.text("initiative"))
		default:
			p.authorized = true
		}
	}
	for id, p := range m.proposals {
		if p.carried() {
			delete(m.proposals, id)
			m.enact(p.object)
		}
	}
}

func (m *model) land(signals []int64) {
	own := m.entries[m.window.Signal]
	m.window = modelWindow{}
	for _, id := range signals {
		unit := m.entries[id].text("unit")
		m.remove(id)
		delete(m.units, unit)
		maps.DeleteFunc(m.waivers, func(_ int64, w object) bool { return w.text("unit") == unit })
	}
	m.clearReturned()
	own.returned = true
}

func (p *modelProposal) carried() bool {
	for _, name := range p.names("roster") {
		if !slices.Contains(p.assents, name) {
			return false
		}
	}
	fleet := strings.HasPrefix(p.text("key"), "admission.") || strings.HasPrefix(p.text("key"), "queue.")
	return p.authorized || len(p.list("roster")) > 0 && (p.text("action") != "setting" || fleet)
}

func (m *model) enact(p object) {
	switch p.text("action") {
	case "freeze", "unfreeze":
		m.frozen = p.text("action") == "freeze"
	case "span":
		m.span = p.num("value")
	case "front":
		m.first = p.num("signal")
	case "setting":
		m.settings[p.text("key")] = p.text("value")
	}
}
