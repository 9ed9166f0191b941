package cas

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"math/bits"
	"os"
	"runtime/debug"
)

const (
	headerSize  = 128
	clockOffset = 8
	spareSlots  = 64
	// entryOverhead is an entry's share of a freshly sized index, 40% full.
	entryOverhead = slotSize * 5 / 2
	emptyIndex    = headerSize + spareSlots*slotSize
)

var indexMagic = [clockOffset]byte([]byte("tollcas1"))

// header starts the index, and a checksum ends it.
type header struct {
	Magic     [clockOffset]byte
	Clock     uint16 // ticks as the store is written to; see txn.tick
	Busy      bool   // a writer is changing files, or died doing so
	Boot      uint64 // the boot whose page cache holds the slots not yet synced
	Head      uint32 // the pack being appended to; slots for earlier packs are synced
	End       int64  // how much of Head is indexed
	RefsFrom  uint32 // refs in earlier packs predate this index and are never replayed
	Slots     int64
	Taken     int64 // slots that are not vacant
	Live      int64
	DataBytes int64 // packs and blob files
	SinceTick int64
}

func (h header) bytes() int64 { return h.DataBytes + indexBytes(h.Slots) }

// slotsAfter returns the size of index that n more entries call for.
func (h header) slotsAfter(n int64) int64 {
	if (h.Taken+n)*10 <= h.Slots*7 {
		return h.Slots
	}
	return slotsFor(h.Live + n)
}

func (h header) encode() []byte {
	b := make([]byte, headerSize)
	_, _ = binary.Encode(b, le, h) // fixed in size, and it fits
	le.PutUint32(b[headerSize-4:], checksum(b[:headerSize-4]))
	return b
}

func slotsFor(entries int64) int64 { return spareSlots + entries*entryOverhead/slotSize }
func indexBytes(slots int64) int64 { return headerSize + slots*slotSize }

// index is a hash table with linear probing. A slot never moves within one
// file, so readers need no lock; a table of another size is a new file.
type index struct {
	file  *os.File
	info  fs.FileInfo
	mem   []byte // when set, used in place of file: a mapping, or a table being built
	slots int64
}

func openIndex(root *os.Root) (*index, header, error) {
	f, err := root.OpenFile(indexName, os.O_RDWR, 0)
	if err != nil {
		return nil, header{}, err
	}
	x := &index{file: f}
	var h header
	if x.info, err = f.Stat(); err == nil {
		h, err = x.readHeader()
	}
	if err != nil {
		f.Close()
		return nil, header{}, err
	}
	x.slots = h.Slots
	return x, h, nil
}

// newTable returns an empty index in memory.
func newTable(slots int64) *index {
	return &index{mem: bytes.Repeat(vacantSlot, int(indexBytes(slots)/slotSize)), slots: slots}
}

func (x *index) readHeader() (header, error) {
	var h header
	b := make([]byte, headerSize)
	if err := x.readAt(b, 0); err != nil {
		return h, err
	}
	_, _ = binary.Decode(b, le, &h) // fixed in size, and it fits
	if h.Magic != indexMagic || le.Uint32(b[headerSize-4:]) != checksum(b[:headerSize-4]) || indexBytes(h.Slots) != x.info.Size() {
		return header{}, errIndex
	}
	return h, nil
}

func (x *index) readAt(b []byte, offset int64) error {
	if x.mem != nil {
		return copyMapped(b, x.mem[offset:])
	}
	if _, err := x.file.ReadAt(b, offset); err != nil {
		return errIndex
	}
	return nil
}

func (x *index) writeAt(b []byte, offset int64) error {
	if x.mem != nil {
		return copyMapped(x.mem[offset:], b)
	}
	_, err := x.file.WriteAt(b, offset)
	return err
}

// copyMapped survives the fault raised by a mapping whose file was truncated.
func copyMapped(dst, src []byte) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errIndex
		}
	}()
	copy(dst, src)
	return nil
}

// cursor is the place of an id in the index: its slot, or where that would go.
type cursor struct {
	slot
	at     int64 // offset in the index
	vacant bool
}

// home returns the offset at which the search for id starts.
func (x *index) home(id entryID) int64 {
	n, _ := bits.Mul64(le.Uint64(id[:]), uint64(x.slots))
	return indexBytes(int64(n))
}

// prefetch touches the slots of ids in a loop so short that their cache misses
// overlap. The result only keeps the loads from being optimised away.
//
//go:noinline
func (x *index) prefetch(ids []entryID) (sum byte) {
	if x.mem == nil {
		return 0
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }() // the lookup that follows reports the fault
	for _, id := range ids {
		sum += x.mem[x.home(id)]
	}
	return sum
}

func (x *index) find(id entryID) (cursor, error) {
	var window [4 * slotSize]byte
	at, end := x.home(id), indexBytes(x.slots)
	for seen := int64(0); seen < x.slots; {
		b := window[:min(int64(len(window)), end-at)]
		if err := x.readAt(b, at); err != nil {
			return cursor{}, err
		}
		for ; len(b) > 0; b, at, seen = b[slotSize:], at+slotSize, seen+1 {
			if isVacant(b) {
				return cursor{at: at, vacant: true}, nil
			}
			if sl, err := decodeSlot(b); err != nil || sl.id == id {
				return cursor{slot: sl, at: at}, err
			}
		}
		if at == end {
			at = headerSize
		}
	}
	return cursor{}, errIndex // a sound table is never full
}

// use finds a live entry and stamps it as recently used.
func (x *index) use(id entryID) (slot, error) {
	c, err := x.find(id)
	if err != nil {
		return slot{}, err
	}
	var b [clockOffset + 2]byte
	if x.readAt(b[:], 0) != nil || [clockOffset]byte(b[:]) != indexMagic {
		return slot{}, errIndex
	}
	if !c.live() {
		return slot{}, ErrNotFound
	}
	if clock := b[clockOffset:]; le.Uint16(clock) != c.stamp {
		_ = x.writeAt(clock, c.at+stampOffset) // a lost stamp only hastens eviction
	}
	return c.slot, nil
}

// set stores sl, and returns what was in its place.
func (x *index) set(sl slot) (cursor, error) {
	c, err := x.find(sl.id)
	if err != nil {
		return c, err
	}
	var b [slotSize]byte
	sl.encode(b[:])
	return c, x.writeAt(b[:], c.at)
}

// each visits every slot that is not vacant.
func (x *index) each(visit func(slot) error) error {
	buf := make([]byte, 64<<10)
	for at, end := int64(headerSize), indexBytes(x.slots); at < end; at += int64(len(buf)) {
		b := buf[:min(int64(len(buf)), end-at)]
		if err := x.readAt(b, at); err != nil {
			return err
		}
		for ; len(b) > 0; b = b[slotSize:] {
			if isVacant(b) {
				continue
			}
			sl, err := decodeSlot(b)
			if err == nil {
				err = visit(sl)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
