package cache

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/internal/keys"
)

// Pass is the only outcome that evidence may be reused on.
const Pass = "pass"

// signingContext keeps a signature made for evidence from meaning anything else.
const signingContext = "tollgate evidence 1\n"

// Evidence is an attempt, bound to its inputs by its key.
type Evidence struct {
	Key     cas.Hash  `json:"key"`
	Outcome string    `json:"outcome"`
	Attempt string    `json:"attempt"`
	Run     string    `json:"run"`
	Host    string    `json:"host"`
	Commit  string    `json:"commit"`
	At      time.Time `json:"at"`
	// Wall and CPU are what the attempt cost, and so what each reuse saves.
	Wall time.Duration `json:"wall_ns"`
	CPU  time.Duration `json:"cpu_ns"`
	// Log is what the attempt printed, in the checkout at Root.
	Log  cas.Digest `json:"log"`
	Root string     `json:"root"`

	Signer ed25519.PublicKey `json:"-"`
}

// sign returns the stored form: the public key, the signature, then JSON.
func (c *Cache) sign(key cas.Hash, ev Evidence) cas.Ref {
	ev.Key = key
	body, _ := json.Marshal(ev) // At worst an empty body, which is never admitted.
	signature := ed25519.Sign(c.key, append([]byte(signingContext), body...))
	return cas.Ref{Key: key, Value: slices.Concat(c.trusted[0], signature, body)}
}

// admit opens stored evidence and holds it to the conditions of reuse.
func (c *Cache) admit(key cas.Hash, stored []byte) (*Hit, error) {
	const header = ed25519.PublicKeySize + ed25519.SignatureSize
	var ev Evidence
	if len(stored) < header || json.Unmarshal(stored[header:], &ev) != nil || ev.Key != key {
		return nil, errors.New("its evidence is damaged")
	}
	ev.Signer = stored[:ed25519.PublicKeySize]
	switch {
	case !slices.ContainsFunc(c.trusted, func(k ed25519.PublicKey) bool { return bytes.Equal(k, ev.Signer) }):
		return nil, fmt.Errorf("its evidence is signed by %s, which this host does not trust", keys.Format(ev.Signer))
	case !ed25519.Verify(ev.Signer, append([]byte(signingContext), stored[header:]...), stored[ed25519.PublicKeySize:header]):
		return nil, errors.New("its evidence has a bad signature")
	case ev.Outcome != Pass:
		return nil, &contradiction{ev}
	case ev.Attempt == "" || ev.Run == "" || ev.Host == "" || ev.Commit == "":
		return nil, errors.New("its evidence does not name its run, host and commit")
	}
	output, err := c.store.Get(ev.Log)
	if err != nil {
		return nil, errors.New("its stored output is missing or damaged")
	}
	return &Hit{Evidence: &ev, Output: output}, nil
}

// contradiction is a later attempt that did not pass.
type contradiction struct{ by Evidence }

func (c *contradiction) Error() string {
	return fmt.Sprintf("the latest attempt on these inputs (%s) ended in %s", c.by.Attempt, c.by.Outcome)
}
