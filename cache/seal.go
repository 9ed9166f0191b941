package cache

import (
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tollgate-ci/tollgate/cache/footprint"
)

// Observation is what one attempt was seen to depend on.
type Observation struct {
	// Footprint is nil for an attempt that rests on declared inputs alone.
	Footprint *footprint.Footprint
	// Began is when the attempt started, settled by footprint.Settle.
	Began time.Time
	// Also holds facts established apart from the footprint, such as the headers
	// that a compiler read or the outputs that must still be there.
	Also []Fact
}

// RewroteError reports a unit that changed one of its own inputs.
type RewroteError struct{ Input Input }

func (e *RewroteError) Error() string { return "it rewrote its own input " + e.Input.String() }

// Seal turns an observation into facts. It also returns an error if they cannot
// support evidence, because an input changed while the attempt ran.
func (c *Cache) Seal(id Identity, o Observation) ([]Fact, error) {
	facts := slices.Clone(o.Also)
	if o.Footprint == nil {
		return sortFacts(facts), nil
	}
	s := sealer{now: c.View(), began: o.Began, written: map[string][]string{}}
	for _, path := range o.Footprint.Written {
		s.written[filepath.Dir(path)] = append(s.written[filepath.Dir(path)], filepath.Base(path))
		if in := c.place.Input(path, Product); in.Anchor == InCheckout {
			if stamp, _ := footprint.Lstat(path); stamp.Exists {
				facts = append(facts, Fact{Input: in})
			}
		}
	}
	p := porter{place: c.place, ancestors: c.place.ancestors(), accesses: o.Footprint.Inputs, named: map[string]bool{}}
	p.mentions = slices.AppendSeq(slices.Collect(maps.Values(id.Settings)), maps.Values(id.Env.values))

	var doubt error
	for _, a := range o.Footprint.Inputs {
		for i, in := range p.inputs(a) {
			if i > 0 && in.Anchor == Above {
				facts = append(facts, Fact{in, s.now.State(in)})
				continue
			}
			fact, err := s.fact(in, a)
			if facts = append(facts, fact); doubt == nil {
				doubt = err
			}
		}
	}
	return sortFacts(facts), doubt
}

type sealer struct {
	now     *View
	began   time.Time
	written map[string][]string // by directory, the names that the unit wrote
}

// fact returns the state that the unit found at an input.
func (s *sealer) fact(in Input, a footprint.Access) (Fact, error) {
	now := s.now.sight(in)
	fact, steady := Fact{in, now.state}, false
	switch {
	case a.Fate == footprint.Modified:
		return fact, &RewroteError{in}
	case a.Fate == footprint.Created:
		fact.Made = in.Use == Listing || in.Use == Content && now.stamp.Mode.IsDir()
		fact.State, steady = stateOf(fact.Input, a.Found, a.Entries), true
	case !a.Found.Exists || in.Use == Presence:
		steady = now.stamp.Exists == a.Found.Exists
	case a.Found.Mode.IsDir():
		fact.State = stateOf(in, a.Found, a.Entries)
		steady = now.stamp.Mode.IsDir() && (!a.Listed || s.sameEntries(in, a))
	case a.Fate == footprint.Replaced:
		// Its bytes were never read, so what the unit left stands in for them,
		// as long as a stat could not tell the two apart in any likely way.
		const visible = fs.ModeType | 0o100
		if !now.stamp.Exists || now.stamp.Mode&visible != a.Found.Mode&visible || (now.stamp.Size == 0) != (a.Found.Size == 0) {
			return fact, &RewroteError{in}
		}
		steady = true
	case now.state.Kind == Special:
		steady = now.stamp.Mode == a.Found.Mode
	default:
		first := a.Found
		first.Ctime -= int64(a.Retouched)
		steady = now.stamp == a.Found && !writtenAfter(first, s.began)
	}
	if a.Unstable || !steady {
		return fact, fmt.Errorf("%s changed while it ran", in)
	}
	if now.state.Kind == Unreadable && a.Found.Mode.Perm()&0o111 != 0 && a.Read {
		return fact, fmt.Errorf("%s can be executed but not read", in)
	}
	return fact, nil
}

// sameEntries reports whether only the unit has changed a directory it listed.
func (s *sealer) sameEntries(in Input, a footprint.Access) bool {
	own := slices.Concat(a.Own, s.written[a.Path])
	slices.Sort(own)
	in.Except = strings.Join(own, "/")
	return s.now.State(in) == stateOf(in, a.Found, a.Entries)
}
