package cas

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// load opens the index and, unless all is as the last writer left it, recovers.
func (t *txn) load() (err error) {
	t.index, t.header, err = openIndex(t.root)
	if errors.Is(err, fs.ErrNotExist) {
		err = t.createIndex()
	}
	if err != nil {
		return err
	}
	head, err := fileSize(t.root, packName(t.Head))
	if err != nil {
		return err
	}
	next, err := fileSize(t.root, packName(t.Head+1))
	if err != nil || !t.Busy && t.Boot == t.store.boot && head == t.End && next == 0 {
		return err
	}
	return t.recover()
}

// createIndex starts an index that recovery fills from the files. It gives up
// their refs: only the index knew which of them were the newest.
func (t *txn) createIndex() error {
	l, err := list(t.root)
	if err != nil {
		return err
	}
	// The directory may be new too. Its parent need not be ours to open.
	if err := syncDir(os.Open, filepath.Dir(t.store.dir), t.store.sync); err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	h := header{Magic: indexMagic, Slots: spareSlots, RefsFrom: l.lastPack + 1}
	if l.empty() {
		h.Boot, h.Head = t.store.boot, h.RefsFrom
	}
	return t.install(newTable(h.Slots), h)
}

// recover brings the index up to date with the files. It works in place, so it
// needs no free space, and it may be interrupted and run again.
func (t *txn) recover() error {
	if t.Busy { // what a dead writer created or removed is about to be relied on
		if err := t.syncDir(); err != nil {
			return err
		}
	}
	if err := t.begin(); err != nil {
		return err
	}
	l, err := t.reconcile()
	if err != nil {
		return err
	}
	appendable := l.packs[t.Head] >= t.End
	last := t.Head
	for _, n := range slices.Sorted(maps.Keys(l.packs)) {
		if n < t.Head {
			continue
		}
		var from int64
		if n == t.Head && t.Boot == t.store.boot {
			from = t.End // no reboot, so no slot was lost
		}
		whole, err := t.replay(n, from, l.packs[n])
		if err != nil {
			return err
		}
		last, appendable = n, whole && (appendable || n != t.Head)
	}
	t.Boot = t.store.boot
	if !appendable || last < t.RefsFrom {
		return t.rotate()
	}
	return t.moveHead(last, l.packs[last])
}

// replay indexes the records of a pack that the index lacks, and reports
// whether the pack is sound to its end.
func (t *txn) replay(n uint32, from, size int64) (whole bool, err error) {
	f, err := t.pack(n)
	if err != nil {
		return false, ignoreMiss(err)
	}
	// No writer makes a longer pack, and a stray one must not exhaust memory.
	buf := make([]byte, min(max(0, size-from), maxPackBytes+recordHeader+MaxRefBytes))
	got, err := f.ReadAt(buf, from)
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	var batch []placed
	var findErr error
	whole = scanPack(buf[:got], func(offset int64, r record) {
		sl := slot{id: r.id, stamp: t.Clock, pack: n, offset: from + offset, size: r.size()}
		if c, err := t.index.find(r.id); err != nil {
			findErr = err
		} else if c.before(sl) && (!r.isRef || n >= t.RefsFrom) {
			batch = append(batch, placed{sl, r.isRef})
		}
	}) && from+int64(got) == size
	if findErr != nil || len(batch) == 0 {
		return whole, findErr
	}
	if err := t.reserve(int64(len(batch))); err != nil {
		return false, err
	}
	if err := t.harden(f, batch); err != nil {
		return false, err
	}
	t.closePack(n)
	return whole, t.publish(batch)
}

// reconcile unlists entries whose bytes are gone, lists blob files that have no
// entry, clears abandoned files away and takes the totals again.
func (t *txn) reconcile() (listing, error) {
	l, err := list(t.root)
	if err != nil {
		return l, err
	}
	for _, name := range l.abandoned {
		if err := t.remove(name, 0); err != nil {
			return l, err
		}
	}
	unlisted := maps.Clone(l.blobs)
	t.Taken, t.Live, t.DataBytes = 0, 0, 0
	err = t.index.each(func(sl slot) error {
		t.Taken++
		if !sl.live() {
			return nil
		}
		t.Live++
		if !l.holds(sl) {
			return t.unset(sl.id)
		}
		delete(unlisted, sl.id)
		return nil
	})
	if err != nil {
		return l, err
	}
	for _, size := range l.packs {
		t.DataBytes += size
	}
	for id, size := range l.blobs {
		t.DataBytes += size
		if _, ok := unlisted[id]; !ok {
			continue
		}
		if size <= maxPackedBlob {
			delete(l.blobs, id)
			err = t.remove(blobName(id), size)
		} else if err = t.reserve(1); err == nil {
			err = t.set(slot{id: id, size: size, stamp: t.Clock})
		}
		if err != nil {
			return l, err
		}
	}
	return l, nil
}
