package cache

import (
	"crypto/ed25519"
	"errors"
	"sync"

	"github.com/tollgate-ci/tollgate/cas"
)

// Options configure a Cache.
type Options struct {
	Place
	// Repository names the repository on this host. It is in no key; it only
	// groups the records that explain misses and spare hashing.
	Repository string
	// Key signs this host's evidence.
	Key ed25519.PrivateKey
	// Trust lists the other signers whose evidence is admitted.
	Trust []ed25519.PublicKey
	// Shared, unless nil, is where evidence is fetched from and published to.
	Shared *Shared
}

// Cache is the evidence in a store, as seen from one checkout. It is safe for
// concurrent use.
type Cache struct {
	store      *cas.Store
	place      Place
	repository string
	key        ed25519.PrivateKey
	trusted    []ed25519.PublicKey // this host's own key first
	shared     *Shared

	inside, outside func() *stampTable
}

// New returns the cache kept in store.
func New(store *cas.Store, o Options) *Cache {
	c := &Cache{store: store, place: o.Place, repository: o.Repository, key: o.Key, shared: o.Shared}
	c.trusted = append([]ed25519.PublicKey{ed25519.PublicKey(o.Key[ed25519.SeedSize:])}, o.Trust...)
	c.inside = sync.OnceValue(func() *stampTable { return loadStamps(store, refKey("stamps inside", o.Root, o.Home)) })
	c.outside = sync.OnceValue(func() *stampTable { return loadStamps(store, refKey("stamps outside", o.Repository, o.Home)) })
	return c
}

// Place returns where the checkout lies.
func (c *Cache) Place() Place { return c.place }

// Flush saves the digests computed so far, so that the next run need only stat.
func (c *Cache) Flush() error {
	var batch cas.Batch
	c.inside().save(&batch)
	c.outside().save(&batch)
	if len(batch.Refs) == 0 {
		return nil
	}
	return c.store.Write(batch)
}

// stampsFor returns the table that remembers an input, and the paths to
// neutralise in it. A repository's lanes share the table of outside files, so
// those are hashed without regard to any one root.
func (c *Cache) stampsFor(in Input) (*stampTable, Place) {
	if in.Anchor == InCheckout {
		return c.inside(), c.place
	}
	return c.outside(), Place{Home: c.place.Home}
}

// addBlobRef stores a record of any size under key.
func addBlobRef(batch *cas.Batch, key cas.Hash, data []byte) {
	var e encoder
	encodeDigest(&e, cas.Sum(data))
	batch.Blobs = append(batch.Blobs, data)
	batch.Refs = append(batch.Refs, cas.Ref{Key: key, Value: e})
}

func readBlobRef(store *cas.Store, key cas.Hash) ([]byte, error) {
	value, err := store.Ref(key)
	d := newDecoder(value)
	digest := decodeDigest(d)
	if err = errors.Join(err, d.err); err != nil {
		return nil, err
	}
	return store.Get(digest)
}
