package cas

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"

	"github.com/cespare/xxhash/v2"
)

var le = binary.LittleEndian

// A pack is records back to back, each a header and then its value:
//
//	0:8    seal: the start of the value's hash, or zeros once retired
//	8:12   checksum of the rest of the header
//	12:16  length of the value, with refFlag for a ref
//	16:48  the blob's hash or the ref's key
const (
	sealSize     = 8
	recordHeader = 48
	refFlag      = 1 << 31
)

var retiredSeal [sealSize]byte

// record is a small blob or a ref.
type record struct {
	id    entryID
	key   Hash
	value []byte
	isRef bool
}

func blobRecord(d Digest, data []byte) record {
	return record{id: blobID(d), key: d.Hash, value: data}
}

func refRecord(key Hash, value []byte) record {
	return record{id: refID(key), key: key, value: value, isRef: true}
}

func (r record) size() int64 { return recordHeader + int64(len(r.value)) }

func checksum(b []byte) uint32 { return uint32(xxhash.Sum64(b)) }

func (r record) appendTo(buf []byte) []byte {
	var h [recordHeader]byte
	sum, length := r.key, uint32(len(r.value))
	if r.isRef {
		sum, length = Sum(r.value).Hash, length|refFlag
	}
	copy(h[:sealSize], sum[:])
	le.PutUint32(h[12:], length)
	copy(h[16:], r.key[:])
	le.PutUint32(h[8:], checksum(h[12:]))
	return append(append(buf, h[:]...), r.value...)
}

type recordState int

const (
	unframed recordState = iota // torn or a bad header: where the next record starts is unknown
	spoiled                     // the value fails its hash
	retired                     // replaced or dropped on purpose
	intact
)

// parseRecord reads the record at the start of b. Its value aliases b.
func parseRecord(b []byte) (record, recordState) {
	if len(b) < recordHeader || le.Uint32(b[8:]) != checksum(b[12:recordHeader]) {
		return record{}, unframed
	}
	length := le.Uint32(b[12:])
	end := recordHeader + int64(length&^refFlag)
	if end > int64(len(b)) {
		return record{}, unframed
	}
	seal, key, value := b[:sealSize], Hash(b[16:recordHeader]), b[recordHeader:end:end]
	d := Sum(value)
	var r record
	if length&refFlag != 0 {
		r = refRecord(key, value)
	} else {
		r = blobRecord(Digest{key, d.Size}, value)
	}
	switch {
	case bytes.Equal(seal, retiredSeal[:]):
		return r, retired
	case !bytes.Equal(seal, d.Hash[:sealSize]), !r.isRef && key != d.Hash:
		return r, spoiled
	}
	return r, intact
}

// scanPack calls visit for each intact record of b, and reports whether b ends
// with a whole record. It never searches for a header past a bad one, since a
// blob's content could forge it. Refs that follow a spoiled record are left
// out: a torn batch must not yield a ref without its blobs.
func scanPack(b []byte, visit func(offset int64, r record)) (whole bool) {
	torn := false
	for offset := int64(0); offset < int64(len(b)); {
		r, state := parseRecord(b[offset:])
		switch {
		case state == unframed:
			return false
		case state == spoiled:
			torn = true
		case state == intact && (!r.isRef || !torn):
			visit(offset, r)
		}
		offset += r.size()
	}
	return !torn
}

// readRecord returns the record that sl points at in pack, or errDamaged.
func readRecord(pack *os.File, sl slot) (record, error) {
	buf := make([]byte, sl.size)
	if _, err := pack.ReadAt(buf, sl.offset); err != nil {
		return record{}, errDamaged
	}
	r, state := parseRecord(buf)
	if state != intact || r.id != sl.id {
		return record{}, errDamaged
	}
	return r, nil
}

// openData opens a file that the index names, so its absence is damage.
func openData(root *os.Root, name string, flag int) (*os.File, error) {
	f, err := root.OpenFile(name, flag, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errDamaged
	}
	return f, err
}
