package cas

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

// GCStats is the store's size in bytes on either side of a GC.
type GCStats struct {
	Before int64 `json:"before"`
	After  int64 `json:"after"`
}

// GC evicts the least recently used entries until the store takes at most
// maxBytes; 0 empties it. Other processes may read and write meanwhile.
func (s *Store) GC(maxBytes int64) (GCStats, error) {
	var stats GCStats
	if maxBytes < 0 {
		return stats, fmt.Errorf("cannot shrink the store to %d bytes: give 0 or more", maxBytes)
	}
	err := s.locked(func(t *txn) (err error) {
		if stats.Before, err = t.evict(maxBytes); err != nil {
			return err
		}
		if stats.After = t.bytes(); t.DataBytes > 0 {
			return nil
		}
		if stats.Before == emptyIndex {
			stats.Before = 0 // made just now, to take the lock
		}
		stats.After = 0
		return t.remove(indexName, 0)
	})
	return stats, err
}

// fits reports whether count more entries of size bytes in all stay within the limit.
func (t *txn) fits(size, count int64) bool {
	return t.DataBytes+size+indexBytes(t.slotsAfter(count)) <= t.store.maxBytes
}

// makeRoom frees a 16th of the store beyond what is asked, so that it is seldom needed.
func (t *txn) makeRoom(size, count int64) error {
	limit := t.store.maxBytes
	_, err := t.evict(limit - limit/16 - size - count*entryOverhead)
	return err
}

// evict shrinks the store to target, and returns its size before.
func (t *txn) evict(target int64) (before int64, err error) {
	if err := t.begin(); err != nil {
		return 0, err
	}
	l, err := t.reconcile()
	if before = t.bytes(); err != nil || before <= target {
		return before, err
	}
	entries := make([]slot, 0, t.Live)
	err = t.index.each(func(sl slot) error {
		if sl.live() {
			entries = append(entries, sl)
		}
		return nil
	})
	if err != nil {
		return before, err
	}
	victims := planEviction(entries, l, t.Clock, target-emptyIndex)
	if slices.ContainsFunc(victims, func(v *victim) bool { return v.pack == t.Head }) {
		if err := t.rotate(); err != nil {
			return before, err
		}
	}
	for _, v := range victims {
		if err := t.clear(v); err != nil {
			return before, err
		}
	}
	return before, t.resize(slotsFor(t.Live))
}

// clear moves a file's survivors to the head pack and removes it.
func (t *txn) clear(v *victim) error {
	var records []record
	var stamps []uint16
	for _, sl := range v.keep {
		if r, err := t.record(*sl); err == nil {
			records, stamps = append(records, r), append(stamps, sl.stamp)
		} else if errors.Is(err, ErrCorrupt) {
			v.evict = append(v.evict, sl)
		} else {
			return err
		}
	}
	err := t.append(records, func(i int) uint16 { return stamps[i] })
	if diskFull(err) { // giving up this file's survivors makes space for the next one's
		v.evict, err = append(v.evict, v.keep...), t.rotate()
	}
	if err != nil {
		return err
	}
	for _, sl := range v.evict {
		if err := t.unset(sl.id); err != nil {
			return err
		}
	}
	// Idle readers keep packs open, which would keep their space taken.
	if f, err := t.pack(v.pack); err == nil {
		_ = f.Truncate(0) // or else it is freed when they next read
		t.closePack(v.pack)
	}
	return t.remove(v.name, v.size)
}

// victim is a file that eviction may remove.
type victim struct {
	name        string
	pack        uint32
	size        int64
	keep, evict []*slot // into the list of entries, which is too large to copy
	cost, kept  int64   // bytes now and afterwards, with the entries' share of the index
	age         int     // of the most recently used entry in evict
}

// planEviction picks the files to remove to bring entries within target bytes.
// It reorders entries.
//
// The most recently used entries are safe, up to three quarters of target. A
// file may go only if that frees a quarter of it, so at most three bytes are
// copied for each one freed; and once all such files have gone, the rest are
// three quarters safe entries and so fit. Files go coldest first, until enough have.
func planEviction(entries []slot, l listing, clock uint16, target int64) []*victim {
	age := func(sl slot) int { return int(int16(clock - sl.stamp)) }
	slices.SortFunc(entries, func(a, b slot) int {
		return cmp.Or(age(a)-age(b), cmp.Compare(b.pack, a.pack), cmp.Compare(b.offset, a.offset))
	})
	packs := map[uint32]*victim{}
	var files []*victim
	add := func(sl slot, size int64) *victim {
		files = append(files, &victim{name: sl.file(), pack: sl.pack, size: size, cost: size, age: math.MaxInt16})
		return files[len(files)-1]
	}
	for n, size := range l.packs {
		packs[n] = add(slot{pack: n}, size)
	}
	safe := target / 4 * 3
	for i, sl := range entries {
		v := packs[sl.pack]
		if v == nil {
			v = add(sl, sl.size)
		}
		v.cost += entryOverhead
		if cost := sl.size + entryOverhead; cost <= safe {
			safe -= cost
			v.keep, v.kept = append(v.keep, &entries[i]), v.kept+cost
		} else {
			v.evict, v.age = append(v.evict, &entries[i]), min(v.age, age(sl))
		}
	}

	var total int64
	for _, v := range files {
		total += v.cost
	}
	slices.SortFunc(files, func(a, b *victim) int { return cmp.Or(b.age-a.age, cmp.Compare(a.pack, b.pack)) })
	var victims []*victim
	for _, v := range files {
		if total > target && v.kept*4 <= v.cost*3 {
			victims = append(victims, v)
			total -= v.cost - v.kept
		}
	}
	// Files with nothing to copy go first, to make space on a full disk.
	slices.SortStableFunc(victims, func(a, b *victim) int { return cmp.Compare(min(a.kept, 1), min(b.kept, 1)) })
	return victims
}
