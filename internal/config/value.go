package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// keys says how to read each key of a mapping into a T.
type keys[T any] map[string]func(*T, value)

func (table keys[T]) read(into *T, v value) {
	for _, e := range v.entries() {
		key := e.key.text()
		if read, ok := table[key]; ok {
			read(into, e.value)
		} else if v.doc.err == nil && (v.name != "" || !strings.HasPrefix(key, "x-")) {
			valid := slices.Sorted(maps.Keys(table))
			e.key.failf("unknown key %.60q in %s; did you mean %q? (valid: %s)", key, v.label(), Nearest(key, valid), strings.Join(valid, ", "))
		}
	}
}

// Nearest returns the valid word that is the fewest edits from word, ignoring case.
// The first wins a tie. With no valid words it returns "".
func Nearest(word string, valid []string) string {
	var nearest string
	least := -1
	for _, candidate := range valid {
		if d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(candidate)); least < 0 || d < least {
			nearest, least = candidate, d
		}
	}
	return nearest
}

// value is a node of a document, with aliases followed.
type value struct {
	doc  *document
	node *yaml.Node
	name string // such as gates.test.run; "" for the whole file
	line int
}

type entry struct{ key, value value }

// check says what is wrong with a piece of text, and the remedy, as the end of a sentence about it.
type check func(string) error

func (v value) child(name string, n *yaml.Node) value {
	line := n.Line
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return value{doc: v.doc, node: n, name: name, line: line}
}

func (v value) failf(format string, args ...any) { v.doc.failf(v.line, format, args...) }

func (v value) label() string { return cmp.Or(v.name, "the file") }

func (v value) isNull() bool { return v.node.Kind == yaml.ScalarNode && v.node.Tag == "!!null" }

func (v value) wrongType(want, remedy string) {
	got := map[yaml.Kind]string{yaml.MappingNode: "a mapping", yaml.SequenceNode: "a list", yaml.ScalarNode: "a single value"}
	v.failf("%s must be %s, not %s; %s", v.label(), want, got[v.node.Kind], remedy)
}

// entries returns a mapping's entries in order, with those of merge keys where the merge key stands.
func (v value) entries() []entry {
	if v.isNull() {
		return nil
	}
	return v.appendEntries(nil, map[string]bool{})
}

// appendEntries leaves out keys that are taken: a mapping's own keys win over merged ones,
// and an earlier merge wins over a later one.
func (v value) appendEntries(entries []entry, taken map[string]bool) []entry {
	if v.node.Kind != yaml.MappingNode {
		v.wrongType("a mapping", `write it as "key: value" lines`)
		return entries
	}
	var own []entry
	firstLine := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		key := v.child(v.label(), pair[0])
		name := key.text()
		if line, ok := firstLine[name]; ok {
			key.failf("duplicate key %.60q, first given on line %d; keep only one", name, line)
		}
		firstLine[name] = key.line
		if key.node.Tag == "!!merge" {
			own = append(own, entry{key, v.child(v.name, pair[1])})
		} else if !taken[name] {
			taken[name] = true
			own = append(own, entry{key, v.child(strings.TrimPrefix(v.name+"."+name[:min(len(name), 60)], "."), pair[1])})
		}
	}
	for _, e := range own {
		if e.key.node.Tag != "!!merge" {
			entries = append(entries, e)
			continue
		}
		for _, merged := range e.value.items() {
			entries = merged.appendEntries(entries, taken)
		}
	}
	return entries
}

// items treats anything but a list as a list of one.
func (v value) items() []value {
	if v.node.Kind != yaml.SequenceNode {
		return []value{v}
	}
	items := make([]value, len(v.node.Content))
	for i, n := range v.node.Content {
		items[i] = v.child(v.name, n)
	}
	return items
}

// text returns a scalar as it was written, whatever type YAML would give it.
func (v value) text() string {
	if v.node.Kind != yaml.ScalarNode {
		v.wrongType("text", `give one value, in quotes if it starts with [ or { or holds ": "`)
	} else if strings.ContainsRune(v.node.Value, 0) {
		v.failf("%s holds a NUL character; remove it", v.label())
	}
	return v.node.Value
}

// checked returns text that passes the checks. A null is empty text.
func (v value) checked(checks ...check) string {
	text := v.text()
	if v.isNull() {
		text = ""
	}
	for _, check := range checks {
		if err := check(text); err != nil {
			v.failf("%s: %.80q %v", v.label(), text, err)
		}
	}
	return text
}

// list reads one piece of text or a list of them.
func (v value) list(checks ...check) []string {
	if v.isNull() {
		return nil
	}
	list := []string{}
	for _, item := range v.items() {
		list = append(list, item.checked(checks...))
	}
	return list
}

// asBool accepts yes, no, on and off too, but nothing in quotes.
func (v value) asBool() (b, ok bool) {
	ok = v.node.Kind == yaml.ScalarNode && v.node.Style == 0 && !v.isNull() && v.node.Decode(&b) == nil
	return b, ok
}

func (v value) boolean() bool {
	b, ok := v.asBool()
	if !ok {
		v.failf("%s is not a boolean; write true or false, without quotes", v.label())
	}
	return b
}

// parsed reads text with a parser whose errors read like those of a check.
func parsed[T any](v value, parse func(string) (T, error)) (result T) {
	v.checked(func(text string) (err error) {
		result, err = parse(text)
		return err
	})
	return result
}
