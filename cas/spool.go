package cas

import (
	"crypto/rand"
	"hash"
	"os"
)

// Spool gathers a blob that arrives in pieces, in bounded memory. It takes no
// lock until Commit, so a slow source holds up nobody. It is not safe for
// concurrent use, and must be closed.
type Spool struct {
	store  *Store
	hasher hash.Hash
	size   int64
	small  []byte // the content, until it outgrows a pack
	root   *os.Root
	file   *os.File
	name   string
	err    error // the first failure, after which the content is unknown
}

// NewSpool starts an empty blob.
func (s *Store) NewSpool() *Spool { return &Spool{store: s, hasher: NewHasher()} }

// Write adds p to the blob.
func (sp *Spool) Write(p []byte) (int, error) {
	if sp.err == nil {
		sp.err = sp.add(p)
	}
	if sp.err != nil {
		return 0, sp.err
	}
	sp.size += int64(len(p))
	return sp.hasher.Write(p)
}

func (sp *Spool) add(p []byte) error {
	size := sp.size + int64(len(p))
	if err := sp.store.checkFits(size); err != nil {
		return err
	}
	if size <= maxPackedBlob {
		sp.small = append(sp.small, p...)
		return nil
	}
	if sp.file == nil {
		if err := sp.spill(); err != nil {
			return err
		}
	}
	_, err := sp.file.Write(p)
	return err
}

func (sp *Spool) spill() (err error) {
	if sp.root, err = sp.store.makeRoot(); err != nil {
		return err
	}
	sp.name = spoolPrefix + rand.Text()
	if sp.file, err = sp.root.OpenFile(sp.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode); err != nil {
		return err
	}
	_, err = sp.file.Write(sp.small)
	sp.small = nil
	return err
}

// Size returns the number of bytes written so far.
func (sp *Spool) Size() int64 { return sp.size }

// Digest returns the digest of what has been written so far.
func (sp *Spool) Digest() Digest { return Digest{Hash: Hash(sp.hasher.Sum(nil)), Size: sp.size} }

// Commit stores the blob, and returns once it is durable. Only Close may follow.
func (sp *Spool) Commit() error {
	if sp.err != nil {
		return sp.err
	}
	sp.err = os.ErrClosed
	if sp.file == nil {
		return sp.store.Write(Batch{Blobs: [][]byte{sp.small}})
	}
	d := sp.Digest()
	if sp.store.Verify(d) == nil {
		return nil
	}
	if err := sp.store.sync(sp.file); err != nil {
		return err
	}
	return blobError(d, sp.store.locked(func(t *txn) error { return t.adopt(sp.name, d) }))
}

// Close discards whatever was not committed.
func (sp *Spool) Close() {
	if sp.file != nil {
		sp.file.Close()
		_ = sp.root.Remove(sp.name) // already gone if it was adopted
	}
	if sp.root != nil {
		sp.root.Close()
	}
	sp.small, sp.file, sp.root, sp.err = nil, nil, nil, os.ErrClosed
}
