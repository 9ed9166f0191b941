package cache

import (
	"strings"
	"sync"

	"github.com/tollgate-ci/tollgate/cas"
)

// keyVersion changes whenever a key's meaning does, so that old evidence is a miss.
const keyVersion = "tollgate key 2"

// Identity is all that is known of a unit before it runs.
type Identity struct {
	Gate, Unit string
	// Settings say what runs and how: the command, the platform and the like.
	Settings map[string]string
	Env      *Environment
	// Declared holds the inputs that need no observing. It may be nil.
	Declared *Group
}

// Environment is the variables that are part of a key.
type Environment struct {
	values map[string]string
	sum    cas.Hash
	// private has a keyed digest of each value. It lets a miss name a variable
	// without giving a reader of the cache a way to test guesses at a secret.
	private func() []setting
}

// Environment digests variables given as NAME=VALUE.
func (c *Cache) Environment(vars []string) *Environment {
	env := &Environment{values: map[string]string{}}
	for _, v := range vars {
		name, value, _ := strings.Cut(v, "=")
		env.values[name] = value
	}
	var e encoder
	encodeList(&e, digestSettings(env.values, func(value string) cas.Hash { return hashText(c.place.Neutral(value)) }), encodeSetting)
	env.sum = cas.Sum(e).Hash
	env.private = sync.OnceValue(func() []setting {
		return digestSettings(env.values, func(value string) cas.Hash { return c.mac("variable\n", []byte(c.place.Neutral(value))) })
	})
	return env
}

// Sum identifies the variables and their values.
func (e *Environment) Sum() cas.Hash { return e.sum }

// Sum identifies a unit as the view sees it.
func (v *View) Sum(id Identity) cas.Hash {
	var e encoder
	e.string(keyVersion)
	e.string(id.Gate)
	e.string(id.Unit)
	encodeList(&e, v.settings(id), encodeSetting)
	e.raw(id.Env.sum[:])
	encodeDigest(&e, v.manifest(id.Declared).digest)
	return cas.Sum(e).Hash
}

func (v *View) settings(id Identity) []setting { return digestSettings(id.Settings, hashText) }

// keyOf is the second step: an identity and the content of one set of paths.
func keyOf(identity cas.Hash, paths cas.Digest, facts []Fact) cas.Hash {
	e := make(encoder, 0, 80+34*len(facts))
	e.raw(identity[:])
	encodeDigest(&e, paths)
	for _, f := range facts {
		encodeState(&e, f.State)
	}
	return cas.Sum(e).Hash
}

// refKey names one of the cache's mutable records.
func refKey(parts ...string) cas.Hash {
	var e encoder
	e.string(keyVersion)
	encodeList(&e, parts, (*encoder).string)
	return cas.Sum(e).Hash
}
