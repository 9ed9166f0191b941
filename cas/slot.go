package cas

import "bytes"

// entryID is what the index knows a blob or ref by. It is a hash of the whole
// name, so that chosen keys can neither alias one another nor share a prefix.
type entryID [14]byte

func blobID(d Digest) entryID {
	var name [40]byte
	copy(name[:], d.Hash[:])
	le.PutUint64(name[32:], uint64(d.Size))
	sum := Sum(name[:])
	return entryID(sum.Hash[:])
}

func refID(key Hash) entryID {
	sum := Sum(key[:])
	return entryID(sum.Hash[:])
}

// A slot on disk:
//
//	0:14   entry id
//	14:18  pack number, or 0 for a blob in its own file
//	18:26  offset and size in the pack, or the size of that file
//	26:30  checksum of the above
//	30:32  clock at the last use: readers write it, so it is not checksummed
const (
	slotSize    = 32
	checkOffset = 26
	stampOffset = 30
)

// vacantSlot is not zeros, so that a zeroed range shows as damage.
var vacantSlot = bytes.Repeat([]byte{0xa5}, slotSize)

// slot says where an entry is. One of size 0 marks an entry that was removed.
type slot struct {
	id     entryID
	stamp  uint16
	pack   uint32
	offset int64
	size   int64
}

func (sl slot) live() bool { return sl.size != 0 }

// file returns the name of the file that holds the entry.
func (sl slot) file() string {
	if sl.pack == 0 {
		return blobName(sl.id)
	}
	return packName(sl.pack)
}

// before reports whether sl was written to the packs earlier than other.
func (sl slot) before(other slot) bool {
	return sl.pack < other.pack || sl.pack == other.pack && sl.offset < other.offset
}

func (sl slot) encode(b []byte) {
	copy(b, sl.id[:])
	le.PutUint32(b[14:], sl.pack)
	le.PutUint64(b[18:], uint64(sl.offset<<32|sl.size))
	le.PutUint32(b[checkOffset:], checksum(b[:checkOffset]))
	le.PutUint16(b[stampOffset:], sl.stamp)
}

func isVacant(b []byte) bool { return bytes.Equal(b[:stampOffset], vacantSlot[:stampOffset]) }

func decodeSlot(b []byte) (slot, error) {
	if le.Uint32(b[checkOffset:]) != checksum(b[:checkOffset]) {
		return slot{}, errIndex
	}
	sl := slot{id: entryID(b), pack: le.Uint32(b[14:]), size: int64(le.Uint64(b[18:])), stamp: le.Uint16(b[stampOffset:])}
	if sl.pack != 0 {
		sl.offset, sl.size = sl.size>>32, int64(uint32(sl.size))
	}
	return sl, nil
}
