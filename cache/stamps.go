package cache

import (
	"io/fs"
	"sync"
	"time"

	"github.com/tollgate-ci/tollgate/cache/footprint"
	"github.com/tollgate-ci/tollgate/cas"
)

const (
	// racyWindow is how old a file must be before its stamp may stand for its
	// content. Shorter, and a second write within one tick of the filesystem's
	// clock could go unseen; longer, and fresh files are hashed more often.
	racyWindow = 100 * time.Millisecond
	// spareStamps is how many entries that a run did not use are kept for others.
	spareStamps = 50_000
)

// stampTable remembers digests by stamp, so that an unchanged file costs a stat.
type stampTable struct {
	key     cas.Hash
	mu      sync.Mutex
	entries map[string]*stampEntry
	dirty   bool
}

type stampEntry struct {
	stamp footprint.Stamp
	sum   cas.Hash
	used  bool
}

func loadStamps(store *cas.Store, key cas.Hash) *stampTable {
	data, _ := readBlobRef(store, key) // A lost table only costs hashing.
	return &stampTable{key: key, entries: decodeStamps(data)}
}

func decodeStamps(data []byte) map[string]*stampEntry {
	d := newDecoder(data)
	entries := make([]stampEntry, d.count())
	byName := make(map[string]*stampEntry, len(entries))
	for i := range entries {
		name, e := d.string(), &entries[i]
		e.stamp = footprint.Stamp{Exists: true, Mode: fs.FileMode(d.int()), Dev: uint64(d.int()), Ino: uint64(d.int()), Size: d.int(), Mtime: d.int(), Ctime: d.int()}
		if d.raw(e.sum[:]); d.err != nil {
			break
		}
		byName[name] = e
	}
	return byName
}

// digest returns the remembered digest of name, or else computes it.
func (t *stampTable) digest(name string, stamp footprint.Stamp, compute func() (cas.Hash, error)) (cas.Hash, error) {
	t.mu.Lock()
	if e := t.entries[name]; e != nil && e.stamp == stamp {
		e.used = true
		t.mu.Unlock()
		return e.sum, nil
	}
	t.mu.Unlock()

	settled := footprint.Trusted && !stamp.ChangedSince(time.Now().Add(-racyWindow))
	sum, err := compute()
	if err == nil && settled {
		t.mu.Lock()
		t.entries[name], t.dirty = &stampEntry{stamp, sum, true}, true
		t.mu.Unlock()
	}
	return sum, err
}

func (t *stampTable) save(batch *cas.Batch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.dirty {
		return
	}
	t.dirty = false
	spare := spareStamps
	for name, e := range t.entries {
		if !e.used {
			if spare--; spare < 0 {
				delete(t.entries, name)
			}
		}
	}
	var e encoder
	e.int(int64(len(t.entries)))
	for name, entry := range t.entries {
		s := entry.stamp
		e.string(name)
		for _, n := range [...]int64{int64(s.Mode), int64(s.Dev), int64(s.Ino), s.Size, s.Mtime, s.Ctime} {
			e.int(n)
		}
		e.raw(entry.sum[:])
	}
	addBlobRef(batch, t.key, e)
}
