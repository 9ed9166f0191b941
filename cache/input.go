package cache

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tollgate-ci/tollgate/cas"
)

// Anchor says what an input's path is relative to.
type Anchor uint8

// The anchors.
const (
	InCheckout Anchor = iota // the checkout's root
	InHome                   // the user's home
	Absolute                 // nothing
	Beside                   // the root again, for a path that starts with ".."
	Above                    // every ancestor of the root
)

// Use says which aspect of a path an input stands for.
type Use uint8

// The uses.
const (
	Content   Use = iota // its type; a file's bytes and exec bit; a symlink's text
	Followed             // as Content, of what it leads to
	Listing              // a directory's names and their types
	Presence             // only whether it exists
	Product              // nothing, unless it is Made: the unit left it behind
	Inspected            // as Content, with a file's permissions
	Dated                // as Inspected, with its modification time
	Location             // where the checkout lies
)

// Input is one thing on disk that a verdict rests on, named so that it means
// the same in any checkout.
type Input struct {
	Anchor Anchor
	Path   string // with forward slashes
	Use    Use
	// Made marks a directory, or for a Product a file, that the unit makes
	// whether or not it is there. Being absent and being left over are then the same.
	Made bool
	// Only narrows a listing to names with these space-separated suffixes.
	Only string
	// Except leaves these slash-separated names out of a listing.
	Except string
}

// String names the input for people.
func (in Input) String() string {
	switch in.Anchor {
	case InHome:
		return "~/" + in.Path
	case Above:
		return in.Path + " above the checkout"
	}
	return in.Path
}

// Kind is the type of thing found at an input.
type Kind uint8

// The kinds.
const (
	Absent Kind = iota
	File
	Executable
	Directory
	Symlink
	Special
	Unreadable
)

// State is the content of an input.
type State struct {
	Kind Kind
	Sum  cas.Hash
}

// Fact is an input with the state that it had.
type Fact struct {
	Input
	State State
	// left is the state that the unit left, where that would do as well.
	left *State
}

// asLeft returns facts as their unit left them, or nil if that is no different.
func asLeft(facts []Fact) (left []Fact) {
	for i, f := range facts {
		if f.left != nil {
			if left == nil {
				left = slices.Clone(facts)
			}
			left[i].State = *f.left
		}
	}
	return left
}

// change says how the input differs now from the fact.
func (f Fact) change(now State) string {
	name := f.String()
	switch {
	case f.Use == Location:
		return "its last attempt reached its checkout by name, so it holds only there"
	case f.Use == Product:
		return name + ", which it writes, is no longer a writable file"
	case f.State.Kind == Absent:
		return name + " was created"
	case now.Kind == Absent:
		return name + " is gone"
	case f.Use == Listing && f.State.Kind == now.Kind:
		return "the entries of " + name + " changed"
	case f.State.Sum == now.Sum && (now.Kind == File || now.Kind == Executable):
		return "the exec bit of " + name + " changed"
	case f.Use == Dated:
		return name + " or its modification time changed"
	}
	return name + " changed"
}

// sortFacts puts facts in their one canonical order, without repeats.
func sortFacts(facts []Fact) []Fact {
	slices.SortFunc(facts, func(a, b Fact) int {
		if c := cmp.Or(cmp.Compare(a.Anchor, b.Anchor), strings.Compare(a.Path, b.Path)); c != 0 {
			return c
		}
		var x, y encoder
		encodeFact(&x, a)
		encodeFact(&y, b)
		return slices.Compare(x, y)
	})
	return slices.Compact(facts)
}

func inputsOf(facts []Fact) []Input {
	inputs := make([]Input, len(facts))
	for i, f := range facts {
		inputs[i] = f.Input
	}
	return inputs
}

func encodeInput(e *encoder, in Input) {
	e.int(int64(in.Anchor))
	e.string(in.Path)
	e.int(int64(in.Use))
	e.bool(in.Made)
	e.string(in.Only)
	e.string(in.Except)
}

func decodeInput(d *decoder) Input {
	in := Input{Anchor: Anchor(d.int()), Path: d.string(), Use: Use(d.int()), Made: d.bool(), Only: d.string(), Except: d.string()}
	if in.Anchor > Above || in.Use > Location {
		d.err = errDamaged
	}
	return in
}

func encodeState(e *encoder, s State) {
	e.int(int64(s.Kind))
	e.raw(s.Sum[:])
}

func decodeState(d *decoder) State {
	s := State{Kind: Kind(d.int())}
	d.raw(s.Sum[:])
	return s
}

func encodeFact(e *encoder, f Fact) {
	encodeInput(e, f.Input)
	encodeState(e, f.State)
}

func decodeFact(d *decoder) Fact { return Fact{Input: decodeInput(d), State: decodeState(d)} }
