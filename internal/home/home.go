// Package home opens what Tollgate keeps for one user of a host.
package home

import (
	"crypto/ed25519"
	"path/filepath"
	"slices"

	"github.com/tollgate-ci/tollgate/admission"
	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/internal/config"
	"github.com/tollgate-ci/tollgate/internal/environ"
	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/internal/keys"
)

// Home is a user's settings, key and store.
type Home struct {
	config.Host
	// User is the user's home directory, or "".
	User  string
	Key   *keys.Key
	Trust []ed25519.PublicKey // the signers trusted beside Key
	Store *cas.Store
}

// Open reads the settings that env gives, and creates what is missing.
func Open(env []string) (h *Home, err error) {
	h = &Home{}
	if h.Host, err = config.LoadHost(func(name string) string { return environ.Get(env, name) }); err != nil {
		return nil, err
	}
	for _, name := range []string{"USERPROFILE", "HOME"} {
		if dir := filepath.Clean(environ.Get(env, name)); filepath.IsAbs(dir) && filepath.Dir(dir) != dir {
			h.User = dir
		}
	}
	for _, text := range h.Host.Trust {
		key, err := keys.Parse(text)
		if err != nil {
			return nil, fault.Usagef("a trusted key, in TOLLGATE_TRUST or the host's config: %w", err)
		}
		h.Trust = append(h.Trust, key)
	}
	if h.Key, err = keys.Load(h.ConfigDir); err != nil {
		return nil, err
	}
	h.Store, err = cas.Open(filepath.Join(h.CacheDir, "store"), cas.Options{MaxBytes: int64(h.CacheLimit)})
	return h, err
}

// Trusted returns every key that this host trusts, its own included.
func (h *Home) Trusted() []ed25519.PublicKey { return append(slices.Clone(h.Trust), h.Key.Public()) }

// Admission returns the host's part of a run's admission options.
func (h *Home) Admission() admission.Options {
	return admission.Options{Dir: filepath.Join(h.CacheDir, "admission"), Caps: admission.Resources{CPU: h.MaxCPU, Memory: h.MaxMemory}, MaxWait: h.MaxWait}
}

// Close releases the store. All that was written is already durable.
func (h *Home) Close() { h.Store.Close() }
