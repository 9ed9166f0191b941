package cas

import (
	"hash"
	"math/rand/v2"
	"sync"

	"github.com/cespare/xxhash/v2"
)

// maxProofs bounds the memory of proofs to a few megabytes.
const maxProofs = 1 << 15

// proof is a checksum of bytes that matched their SHA-256 in this process.
// Later reads check every byte against it, several times faster. Its seed is
// random and it is never stored.
type proof struct{ seed, sum uint64 }

type proofs struct {
	mu       sync.Mutex
	byDigest map[Digest]proof
}

// checker tells whether the bytes added to it are one blob.
type checker struct {
	proofs *proofs
	digest Digest
	proof  proof
	quick  *xxhash.Digest
	full   hash.Hash // nil if there is a proof already
}

func (ps *proofs) checker(d Digest) *checker {
	ps.mu.Lock()
	p, proven := ps.byDigest[d]
	ps.mu.Unlock()
	c := &checker{proofs: ps, digest: d, proof: p}
	if !proven {
		c.proof.seed, c.full = rand.Uint64(), NewHasher()
	}
	c.quick = xxhash.NewWithSeed(c.proof.seed)
	return c
}

func (c *checker) add(p []byte) {
	_, _ = c.quick.Write(p) // never fails
	if c.full != nil {
		c.full.Write(p)
	}
}

func (c *checker) matches() bool {
	if c.full == nil {
		return c.quick.Sum64() == c.proof.sum
	}
	if Hash(c.full.Sum(nil)) != c.digest.Hash {
		return false
	}
	ps := c.proofs
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.byDigest == nil || len(ps.byDigest) >= maxProofs {
		ps.byDigest = map[Digest]proof{}
	}
	ps.byDigest[c.digest] = proof{c.proof.seed, c.quick.Sum64()}
	return true
}
