package cas

import (
	"errors"
	"os"
	"slices"
)

// txn is one tenure of the writer lock. It opens every file afresh, so that it
// sees what a new process would.
type txn struct {
	header // as it will be once saved
	store  *Store
	root   *os.Root
	index  *index
	packs  map[uint32]*os.File
}

// run leaves Busy set if f fails, which makes the next writer recover.
func (t *txn) run(f func(*txn) error) error {
	defer t.close()
	if err := t.load(); err != nil {
		return err
	}
	err := f(t)
	if t.Busy && ignoreMiss(err) == nil {
		t.Busy = false
		if err := t.saveHeader(); err != nil {
			return err
		}
	}
	return err
}

func (t *txn) close() {
	for n := range t.packs {
		t.closePack(n)
	}
	if t.index != nil {
		t.index.file.Close()
	}
}

// begin must come before any change to the store's files.
func (t *txn) begin() error {
	if t.Busy {
		return nil
	}
	t.Busy = true
	return t.saveHeader()
}

func (t *txn) saveHeader() error { return t.index.writeAt(t.encode(), 0) }

func (t *txn) syncDir() error { return syncDir(t.root.Open, ".", t.store.sync) }

// tick advances the clock each time a 32nd of the store has been written. A
// finer clock would have readers restamp, and so dirty, the index all the time.
func (t *txn) tick(written int64) {
	if t.SinceTick += written; t.SinceTick >= t.DataBytes/32 {
		t.Clock++
		t.SinceTick = 0
	}
}

func (t *txn) pack(n uint32) (*os.File, error) {
	if f := t.packs[n]; f != nil {
		return f, nil
	}
	f, err := openData(t.root, packName(n), os.O_RDWR)
	if err == nil {
		t.packs[n] = f
	}
	return f, err
}

func (t *txn) closePack(n uint32) {
	if f := t.packs[n]; f != nil {
		f.Close()
		delete(t.packs, n)
	}
}

// get reads a packed entry, and drops it if it is damaged.
func (t *txn) get(id entryID) (record, error) {
	sl, err := t.index.use(id)
	if err != nil {
		return record{}, err
	}
	r, err := t.record(sl)
	return r, t.dropIfDamaged(sl, err)
}

func (t *txn) record(sl slot) (record, error) {
	f, err := t.pack(sl.pack)
	if err != nil {
		return record{}, err
	}
	return readRecord(f, sl)
}

// dropIfDamaged passes on readErr, having dropped sl if it tells of damage.
func (t *txn) dropIfDamaged(sl slot, readErr error) error {
	if errors.Is(readErr, ErrCorrupt) {
		if err := t.drop(sl); err != nil {
			return err
		}
	}
	return readErr
}

// drop removes one entry so that no recovery brings it back.
func (t *txn) drop(sl slot) error {
	if err := t.begin(); err != nil {
		return err
	}
	if err := t.unset(sl.id); err != nil {
		return err
	}
	if sl.pack == 0 {
		return t.remove(sl.file(), sl.size)
	}
	f, err := t.retire(sl)
	if f == nil || err != nil {
		return err
	}
	return t.store.sync(f)
}

func (t *txn) remove(name string, size int64) error {
	t.DataBytes = max(0, t.DataBytes-size)
	return ignoreAbsent(t.root.Remove(name))
}

// retire wipes the seal of the record at sl, and returns its pack if it did.
func (t *txn) retire(sl slot) (*os.File, error) {
	f, err := t.pack(sl.pack)
	if err != nil {
		return nil, ignoreMiss(err)
	}
	if info, err := f.Stat(); err != nil || info.Size() < sl.offset+sealSize {
		return nil, err
	}
	_, err = f.WriteAt(retiredSeal[:], sl.offset)
	return f, err
}

func (t *txn) set(sl slot) error {
	old, err := t.index.set(sl)
	if err != nil {
		return err
	}
	if old.vacant {
		t.Taken++
	}
	if old.live() {
		t.Live--
	}
	if sl.live() {
		t.Live++
	}
	return nil
}

func (t *txn) unset(id entryID) error {
	if c, err := t.index.find(id); err != nil || !c.live() {
		return err
	}
	return t.set(slot{id: id})
}

// reserve grows the index if n more entries would crowd it.
func (t *txn) reserve(n int64) error {
	if slots := t.slotsAfter(n); slots != t.Slots {
		return t.resize(slots)
	}
	return nil
}

// resize replaces the index with one of the given size and the same entries.
func (t *txn) resize(slots int64) error {
	if err := t.begin(); err != nil {
		return err
	}
	table, h := newTable(slots), t.header
	h.Slots, h.Live = slots, 0
	err := t.index.each(func(sl slot) error {
		if !sl.live() {
			return nil
		}
		// A power loss can leave an id in two slots.
		old, err := table.set(sl)
		if old.vacant {
			h.Live++
		} else if err == nil && sl.before(old.slot) {
			_, err = table.set(old.slot)
		}
		return err
	})
	if err != nil {
		return err
	}
	h.Taken = h.Live
	return t.install(table, h)
}

// install makes table the store's index.
func (t *txn) install(table *index, h header) error {
	copy(table.mem, h.encode())
	f, err := t.root.OpenFile(newIndexName, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return err
	}
	// One large write would get huge pages in the page cache, and then every
	// slot written would cost as much as a whole one of them.
	for part := range slices.Chunk(table.mem, 16<<10) {
		if _, err = f.Write(part); err != nil {
			break
		}
	}
	if err == nil {
		err = t.store.sync(f)
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = t.root.Rename(newIndexName, indexName)
	}
	if err != nil {
		_ = t.root.Remove(newIndexName) // or else the next recovery does
		return err
	}
	if err := t.syncDir(); err != nil {
		return err
	}
	if t.index != nil {
		// Has does not look at the directory on every call; this tells it at once.
		_ = t.index.writeAt(make([]byte, len(indexMagic)), 0)
		t.index.file.Close()
	}
	t.index, t.header, err = openIndex(t.root)
	return err
}
