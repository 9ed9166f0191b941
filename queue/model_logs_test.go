package queue_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
)

// logWriter invents records, looking at the model so that most are valid.
type logWriter struct {
	*rand.Rand
	m     *model
	at    int64
	types []string
}

var (
	everyType  = append(strings.Fields("charter declare lease unlease accept heartbeat propose assent dissent authorize"), closingTypes...)
	someHeads  = []string{strings.Repeat("a1", 20), strings.Repeat("0f", 32)}
	someNames  = []string{"ann", "bob", "Bob", "é<\"😀"}
	someUnits  = []string{"u", "U", "u2", "\uffff", "😀", strings.Repeat("é", 128)}
	someTopics = []string{"i", "j", "k"}
	oddValues  = append(strings.Fields(`null true false 0 -0 -1 1 2 9 10 11 1.0 2.5 1e0 2E+0 1e999 01 +1 1. - NaN nul
		9007199254740992 9007199254740993 18446744073709551617 "" "1" "PASS" "skip" "Ready" "landed" [] {} [null] [[]] [{}] [""] [0] [1] [1,1]
		[1.0] [1,] [999999] 999999 {"a":1} {"a"} {1:1} [1} ["i","i"] ["i","\u0069"] ["nowhere"] "nowhere" "\u0061nn" "a\u0000" "\ud800" "\ud800\u0041"
		"\ud83d\ude00" "\x" "\u12" "\/"`), "\"\xff\"", "\"a\tb\"",
		repeated("é", 128, ""), repeated("é", 128, "x"), repeated(`\u00e9`, 128, ""), repeated(`\u00e9`, 128, "x"),
		repeated(`\ud83d\ude00`, 64, ""), repeated(`\ud83d\ude00`, 64, "x"), repeated(`\n`, 256, ""), repeated("x", 257, ""),
		repeated("a", 39, ""), repeated("b", 40, ""), repeated("A", 40, ""), repeated("a", 41, ""), repeated("a", 63, "g"), repeated(`\u0061`, 64, ""),
		strings.Repeat("[", 2000)+strings.Repeat("]", 2000))
	everyField = strings.Fields(`at type party epoch owner span units initiatives initiative unit head priority records authorization signal reason
		grantee base expiry window commit signals replaces roster action key value proposal scope
		ref detached process detail leaving pushing batch log signature unknown`)
)

func repeated(text string, n int, tail string) string {
	return `"` + strings.Repeat(text, n) + tail + `"`
}

func newLogWriter(seed uint64, m *model) *logWriter {
	w := &logWriter{Rand: rand.New(rand.NewPCG(seed, 1)), m: m, types: slices.Concat(everyType, strings.Fields("declare ready ready grant grant claim"))}
	for range 3 { // Each log leans its own way, and so reaches its own corners.
		w.types = append(w.types, slices.Repeat([]string{oneOf(w, everyType...)}, 5)...)
	}
	return w
}

func oneOf[T any](w *logWriter, from ...T) (none T) {
	if len(from) == 0 {
		return none
	}
	return from[w.IntN(len(from))]
}

func someOf[T any](w *logWriter, from []T) []T {
	some := []T{}
	for _, i := range w.Perm(len(from))[:w.IntN(len(from)+1)] {
		some = append(some, from[i])
	}
	return some
}

func (w *logWriter) party(likely ...string) string {
	if name := oneOf(w, likely...); name != "" && w.IntN(6) > 0 {
		return name
	}
	return oneOf(w, someNames...)
}

func (w *logWriter) ref(likely ...int64) int64 {
	if id := oneOf(w, likely...); id != 0 && w.IntN(8) > 0 {
		return id
	}
	return max(1, w.m.seq+2-w.Int64N(8))
}

func (w *logWriter) record() object {
	m, kind := w.m, oneOf(w, w.types...)
	w.at += w.Int64N(4) / 3
	o := object{"at": w.at, "type": kind, "party": w.party(), "epoch": max(0, m.epoch+w.Int64N(5)/4)}
	set := func(more object) { maps.Copy(o, more) }
	signal, proposal := w.ref(m.order()...), w.ref(slices.Sorted(maps.Keys(m.proposals))...)
	author := func() string { return cmp.Or(m.entries[signal], &modelEntry{}).text("party") }
	unit, head := oneOf(w, someUnits...), oneOf(w, someHeads...)
	switch kind {
	case "charter":
		set(object{"owner": w.party(), "span": oneOf[any](w, nil, 2, 4, 10)})
	case "declare":
		set(object{"units": someOf(w, someUnits), "initiatives": someOf(w, someTopics), "process": object{"pid": 1}, "leaving": w.IntN(2) == 0})
	case "lease", "unlease":
		o["initiative"] = oneOf(w, someTopics...)
	case "ready":
		if id := oneOf(w, slices.Sorted(maps.Keys(m.waivers))...); id != 0 && w.IntN(2) == 0 {
			o["authorization"], unit, head = id, m.waivers[id].text("unit"), oneOf(w, head, m.waivers[id].text("head"))
		} else if w.IntN(10) == 0 {
			o["authorization"] = w.ref()
		}
		attempt := object{"id": "a", "gate": "test", "digest": someHeads[1], "outcome": "pass", "commit": head}
		set(object{"unit": unit, "head": head, "priority": oneOf(w, 0, 5, 5, 9), "initiatives": someOf(w, someTopics),
			"records": []json.RawMessage{w.encode(attempt), w.encode(attempt)}[:1+w.IntN(2)], "detached": w.IntN(2) == 0})
	case "accept", "reject":
		set(object{"signal": signal, "reason": "no", "party": w.party(append(m.holders(), m.custodian)...)})
	case "retire":
		set(object{"signal": signal, "reason": oneOf(w, retirements...), "party": w.party(author(), m.custodian, m.window.Grantee)})
	case "grant":
		signal = w.ref(m.front())
		set(object{"signal": signal, "party": w.party(m.custodian), "grantee": w.party(author(), m.custodian), "base": head,
			"epoch": 7, "expiry": 7 + oneOf(w, 1, 2, 2, 3, 3, 3, 10, 10, 11)})
	case "heartbeat", "withdraw":
		set(object{"party": w.party(m.custodian, m.window.Grantee), "pushing": []int64{signal}})
	case "return", "landed":
		set(object{"party": w.party(m.window.Grantee), "window": w.ref(m.window.ID), "commit": head, "batch": 2,
			"signals": oneOf(w, someOf(w, m.order()), []int64{signal}, []int64{w.ref(m.window.Signal)})})
	case "revoke":
		set(object{"party": w.party(m.custodian), "window": w.ref(m.window.ID)})
	case "claim":
		if m.custodian != "" || w.IntN(4) == 0 {
			o["replaces"] = w.ref(m.claim, m.replaced)
		}
	case "propose":
		roster := append([]string{}, m.holders()...)
		slices.Reverse(roster)
		set(object{"party": w.party(roster...), "roster": oneOf(w, roster, roster, roster, someOf(w, someNames)), "signal": signal, "value": 2 + w.IntN(9),
			"action": oneOf(w, "freeze", "unfreeze", "unfreeze", "span", "front", "front", "setting")})
		if o["action"] == "setting" {
			set(object{"key": oneOf(w, "queue.x", "admission.", "queue", "gates.x"), "value": oneOf(w, "", "1", "2")})
		}
	case "assent", "dissent":
		set(object{"party": w.party(m.holders()...), "proposal": proposal})
	case "authorize":
		set(object{"party": w.party(m.owner), "scope": oneOf(w, "waiver", "override", "proposal"), "unit": unit, "head": head,
			"initiative": oneOf(w, someTopics...), "proposal": proposal})
	}
	return o
}

// encode writes an object, now and then with a member spoilt or added. It keeps
// to valid JSON, so that the result can be nested.
func (w *logWriter) encode(o object) json.RawMessage {
	for {
		if text := w.spoil(o); json.Valid([]byte(text)) {
			return json.RawMessage(text)
		}
	}
}

func (w *logWriter) spoil(o object) string {
	keys := slices.Sorted(maps.Keys(o))
	var members []string
	for _, key := range keys {
		value, _ := json.Marshal(o[key])
		members = append(members, fmt.Sprintf("%q:%s", key, value))
	}
	i, odd := w.IntN(len(keys)), oneOf(w, oddValues...)
	switch other := fmt.Sprintf("%q:%s", keys[i], odd); w.IntN(40) {
	case 0, 1, 2, 3:
		members[i] = other
	case 4:
		members = slices.Delete(members, i, i+1)
	case 5:
		members[i] = strings.ToUpper(members[i][:2]) + members[i][2:]
	case 6, 7:
		members[i] = fmt.Sprintf(`"\u%04X%s`, members[i][1], members[i][2:])
	case 8:
		members = slices.Insert(members, w.IntN(len(members)+1), other)
	case 9, 10, 11, 12:
		members = append(members, fmt.Sprintf("%q : %s", oneOf(w, everyField...), odd))
	}
	return "{" + strings.Join(members, oneOf(w, ",", ",", " ,\t")) + "}"
}

func (w *logWriter) line() string {
	line := w.spoil(w.record())
	switch i := w.IntN(len(line)); w.IntN(60) {
	case 0:
		return oneOf(w, "", " ", "\r", "{}", "["+line+"]", line+line, line+",", "\f"+line, line+"\x00", line[:i], oneOf(w, oddValues...))
	case 1:
		return line[:i] + oneOf(w, "", ",", ":", `"`, `\`, "}", "]", " ", "0") + line[i+w.IntN(2):]
	case 2, 3:
		return " \t" + line + "\r"
	}
	return line
}
