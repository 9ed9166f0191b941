package service

import (
	"bytes"
	"crypto/subtle"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tollgate-ci/tollgate/cas"
)

// revocationDelay is how long a token may outlive its line in the file.
const revocationDelay = time.Second

// keyring follows a tokens file. While the file is missing or damaged, no token is valid.
type keyring struct {
	path    string
	trouble *sampler
	reading sync.Mutex
	last    atomic.Pointer[reading]
}

// reading is the file as it was at or after a time.
type reading struct {
	at     time.Time
	data   []byte
	tokens []token
}

// find returns the token with this secret. A new token works at once, since an
// unknown secret has the file read again.
func (k *keyring) find(secret string) (token, bool) {
	hash, now := cas.Sum([]byte(secret)).Hash, time.Now()
	if r := k.last.Load(); r != nil && now.Sub(r.at) < revocationDelay {
		if t, ok := r.find(hash); ok {
			return t, true
		}
	}
	return k.readSince(now).find(hash)
}

// readSince lets the callers that waited for one reading share the next.
func (k *keyring) readSince(since time.Time) *reading {
	k.reading.Lock()
	defer k.reading.Unlock()
	last := k.last.Load()
	if last != nil && last.at.After(since) {
		return last
	}
	r := &reading{at: time.Now()}
	var err error
	if r.data, err = readPrivate(k.path); err == nil {
		if last != nil && len(last.tokens) > 0 && bytes.Equal(r.data, last.data) {
			r.tokens = last.tokens
		} else {
			r.tokens, err = parseTokens(k.path, r.data)
		}
	}
	if err != nil {
		k.trouble.warn("no token is accepted", "tokens", err.Error())
	}
	k.last.Store(r)
	return r
}

func (r *reading) find(hash cas.Hash) (found token, ok bool) {
	for i := range r.tokens {
		if subtle.ConstantTimeCompare(r.tokens[i].hash[:], hash[:]) == 1 {
			found, ok = r.tokens[i], true
		}
	}
	return found, ok
}
