package cas

import (
	"errors"
	"os"
)

// placed is a record that is in a pack but not yet in the index.
type placed struct {
	slot
	isRef bool
}

// append makes records durable, in order, and then visible. The index must
// have room for them.
func (t *txn) append(records []record, stamp func(i int) uint16) error {
	if err := t.begin(); err != nil {
		return err
	}
	for i := 0; i < len(records); {
		if t.End >= t.store.packBytes() {
			if err := t.rotate(); err != nil {
				return err
			}
		}
		size, _ := measure(records[i:])
		buf := make([]byte, 0, min(size, t.store.packBytes()))
		var batch []placed
		for end := t.End; i < len(records) && end < t.store.packBytes(); i++ {
			r := records[i]
			buf = r.appendTo(buf)
			batch = append(batch, placed{slot{id: r.id, stamp: stamp(i), pack: t.Head, offset: end, size: r.size()}, r.isRef})
			end += r.size()
		}
		if err := t.extendHead(buf, batch); err != nil {
			return err
		}
	}
	return nil
}

func (t *txn) extendHead(buf []byte, batch []placed) error {
	if t.End == 0 {
		t.closePack(t.Head)
		f, err := t.root.OpenFile(packName(t.Head), os.O_RDWR|os.O_CREATE, fileMode)
		if err != nil {
			return err
		}
		t.packs[t.Head] = f
		if err := t.syncDir(); err != nil {
			return err
		}
	}
	f, err := t.pack(t.Head)
	if errors.Is(err, ErrCorrupt) {
		return os.ErrNotExist // deleted under us; the next attempt starts another
	} else if err != nil {
		return err
	}
	if _, err = f.WriteAt(buf, t.End); err == nil {
		err = t.harden(f, batch)
	}
	if err != nil {
		// After a failed sync the page cache can show bytes that the disk lacks.
		return errors.Join(err, f.Truncate(t.End))
	}
	t.End += int64(len(buf))
	t.DataBytes += int64(len(buf))
	return t.publish(batch)
}

// harden syncs the pack that batch is in, having retired each ref that batch
// replaces. The old value is thus off the disk before the new one is
// acknowledged, and no stale index or lost record can uncover it.
func (t *txn) harden(pack *os.File, batch []placed) error {
	dirty := map[*os.File]bool{}
	latest := map[entryID]slot{}
	for _, p := range batch {
		if !p.isRef {
			continue
		}
		old, ok := latest[p.id]
		if !ok {
			c, err := t.index.find(p.id)
			if err != nil {
				return err
			}
			old = c.slot
		}
		latest[p.id] = p.slot
		if !old.live() {
			continue
		}
		if f, err := t.retire(old); err != nil {
			return err
		} else if f != nil && f != pack {
			dirty[f] = true
		}
	}
	if err := t.store.sync(pack); err != nil {
		return err
	}
	for f := range dirty {
		if err := t.store.sync(f); err != nil {
			return err
		}
	}
	return nil
}

func (t *txn) publish(batch []placed) error {
	for _, p := range batch {
		if err := t.set(p.slot); err != nil {
			return err
		}
	}
	return nil
}

// rotate turns to a pack that does not exist yet.
func (t *txn) rotate() error {
	l, err := list(t.root)
	if err != nil {
		return err
	}
	return t.moveHead(max(t.Head+1, l.lastPack+1, t.RefsFrom), 0)
}

// moveHead syncs the index first, because no pack before Head is ever replayed.
func (t *txn) moveHead(pack uint32, end int64) error {
	if pack != t.Head {
		if err := t.store.sync(t.index.file); err != nil {
			return err
		}
	}
	t.Head, t.End = pack, end
	return t.saveHeader()
}
