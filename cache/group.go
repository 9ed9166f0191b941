package cache

import (
	"maps"
	"slices"

	"github.com/tollgate-ci/tollgate/cas"
)

// Group is a set of inputs known before a unit runs, such as a package's source
// files. Groups form an acyclic graph that units share, so each is hashed once.
type Group struct {
	Name string
	// Settings are named values that matter, such as a language version. Only
	// their digests are stored.
	Settings map[string]string
	Inputs   []Input
	// Watched are not part of the key, but must hold still for the group to be
	// true: the listings that its inputs were chosen from.
	Watched []Input
	Deps    []*Group
}

// manifest is a group with its content. Its digest covers all that it reaches.
type manifest struct {
	name     string
	settings []setting
	facts    []Fact
	deps     []dependency

	data   []byte
	digest cas.Digest
}

type setting struct {
	name string
	sum  cas.Hash
}

type dependency struct {
	name   string
	digest cas.Digest
}

// Walk visits g and all that it reaches, once each, while visit returns true.
func (g *Group) Walk(visit func(*Group) bool) {
	seen := map[*Group]bool{g: true}
	for todo := []*Group{g}; len(todo) > 0 && todo[0] != nil && visit(todo[0]); {
		for _, dep := range todo[0].Deps {
			if !seen[dep] {
				seen[dep] = true
				todo = append(todo, dep)
			}
		}
		todo = todo[1:]
	}
}

func (v *View) manifest(g *Group) *manifest {
	v.groupMu.Lock()
	defer v.groupMu.Unlock()
	return v.manifestLocked(g)
}

func (v *View) manifestLocked(g *Group) *manifest {
	if g == nil {
		return &manifest{}
	}
	if m := v.groups[g]; m != nil {
		return m
	}
	m := &manifest{name: g.Name, facts: v.Facts(g.Inputs)}
	m.settings = digestSettings(g.Settings, func(value string) cas.Hash { return hashText(v.c.place.Neutral(value)) })
	for _, dep := range g.Deps {
		m.deps = append(m.deps, dependency{dep.Name, v.manifestLocked(dep).digest})
	}
	var e encoder
	e.string(m.name)
	encodeList(&e, m.settings, encodeSetting)
	encodeList(&e, m.facts, encodeFact)
	encodeList(&e, m.deps, func(e *encoder, d dependency) { e.string(d.name); encodeDigest(e, d.digest) })
	m.data, m.digest = e, cas.Sum(e)
	v.groups[g] = m
	return m
}

func decodeManifest(data []byte) (*manifest, error) {
	d := newDecoder(data)
	m := &manifest{name: d.string(), settings: decodeList(d, decodeSetting), facts: decodeList(d, decodeFact)}
	m.deps = decodeList(d, func(d *decoder) dependency { return dependency{d.string(), decodeDigest(d)} })
	return m, d.err
}

func digestSettings(values map[string]string, digest func(string) cas.Hash) []setting {
	settings := make([]setting, 0, len(values))
	for _, name := range slices.Sorted(maps.Keys(values)) {
		settings = append(settings, setting{name, digest(values[name])})
	}
	return settings
}

func encodeSetting(e *encoder, s setting) { e.string(s.name); e.raw(s.sum[:]) }

func decodeSetting(d *decoder) setting {
	s := setting{name: d.string()}
	d.raw(s.sum[:])
	return s
}

func encodeDigest(e *encoder, d cas.Digest) { e.raw(d.Hash[:]); e.int(d.Size) }

func decodeDigest(d *decoder) (digest cas.Digest) {
	d.raw(digest.Hash[:])
	digest.Size = d.int()
	return digest
}
