package cas

import (
	"bytes"
	"testing"
)

func samplePack() []byte {
	data := []byte("output")
	return refRecord(keyOf(1), []byte("names the output")).appendTo(blobRecord(Sum(data), data).appendTo(nil))
}

func TestNoFlippedByteYieldsTheRef(t *testing.T) {
	for at := -1; at < len(samplePack()); at++ {
		pack, found := samplePack(), false
		if at >= 0 {
			pack[at] ^= 1
		}
		whole := scanPack(pack, func(_ int64, r record) { found = found || r.isRef })
		if sound := at < 0; found != sound || whole != sound {
			t.Fatalf("byte %d flipped: found the ref %t, whole %t", at, found, whole)
		}
	}
}

func FuzzScanPack(f *testing.F) {
	pack := samplePack()
	f.Add(pack)
	f.Add(pack[:len(pack)-1])
	f.Add(append(retiredSeal[:], pack[sealSize:]...))
	f.Add(blobRecord(Sum(pack), pack).appendTo(nil))
	f.Add(make([]byte, 100))
	f.Fuzz(func(t *testing.T, pack []byte) {
		var end int64
		scanPack(pack, func(offset int64, r record) {
			if offset < end || !bytes.HasPrefix(pack[offset:], r.appendTo(nil)) || !r.isRef && Sum(r.value).Hash != r.key {
				t.Fatalf("the record at %d is not one that a writer would put there", offset)
			}
			end = offset + r.size()
		})
	})
}
