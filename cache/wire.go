package cache

import (
	"encoding/binary"
	"errors"
)

// File names are bytes, not text, so the records that hold them are
// length-prefixed rather than JSON.

var errDamaged = errors.New("damaged cache record")

type encoder []byte

func (e *encoder) int(n int64)     { *e = binary.AppendVarint(*e, n) }
func (e *encoder) raw(b []byte)    { *e = append(*e, b...) }
func (e *encoder) string(s string) { e.int(int64(len(s))); *e = append(*e, s...) }

func (e *encoder) bool(b bool) {
	if b {
		e.int(1)
	} else {
		e.int(0)
	}
}

func encodeList[T any](e *encoder, items []T, each func(*encoder, T)) {
	e.int(int64(len(items)))
	for _, item := range items {
		each(e, item)
	}
}

// decoder yields zero values after its first error.
type decoder struct {
	data []byte
	text string // data again, so that decoded strings share one allocation
	at   int
	err  error
}

func newDecoder(data []byte) *decoder { return &decoder{data: data, text: string(data)} }

func (d *decoder) int() int64 {
	n, size := binary.Varint(d.data[d.at:])
	if size <= 0 || d.err != nil {
		d.err = errDamaged
		return 0
	}
	d.at += size
	return n
}

func (d *decoder) bool() bool { return d.int() != 0 }

// count reads a length, which the remaining bytes must be able to hold.
func (d *decoder) count() int {
	n := d.int()
	if n < 0 || n > int64(len(d.data)-d.at) {
		d.err = errDamaged
		return 0
	}
	return int(n)
}

func (d *decoder) string() string {
	n := d.count()
	d.at += n
	return d.text[d.at-n : d.at]
}

func (d *decoder) raw(into []byte) {
	n := copy(into, d.data[d.at:])
	d.at += n
	if n < len(into) {
		d.err = errDamaged
	}
}

func decodeList[T any](d *decoder, each func(*decoder) T) []T {
	n := d.count()
	if n == 0 {
		return nil
	}
	items := make([]T, 0, min(n, 4096))
	for ; n > 0 && d.err == nil; n-- {
		items = append(items, each(d))
	}
	return items
}
