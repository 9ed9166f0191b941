package cas

import (
	"encoding/hex"
	"slices"
	"strings"
	"testing"
)

func TestSpoolStoresOnlyOnCommit(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 0)
	for _, size := range []int{maxPackedBlob, maxPackedBlob + 1} {
		data := blobOf(1, size)
		for _, commit := range []bool{false, true} {
			sp := s.NewSpool()
			for part := range slices.Chunk(data, 100_000) {
				_, err := sp.Write(part)
				check(t, err)
			}
			if commit {
				syncs := countSyncs(s)
				if check(t, sp.Commit()); syncs.Load() == 0 {
					t.Fatal("committed with no sync")
				}
			}
			sp.Close()
			if sp.Digest() != Sum(data) || blobOrMiss(t, s, data) != commit || len(files(t, dir, spoolPrefix+"*")) > 0 {
				t.Fatalf("size %d, commit %t: spooled %s and left %v", size, commit, sp.Digest(), files(t, dir, "*"))
			}
		}
	}
}

func TestHasEach(t *testing.T) {
	s := open(t, t.TempDir(), 0)
	digests := []Digest{Sum(blobOf(1, 10)), Sum(nil), Sum(blobOf(2, 10)), Sum(blobOf(3, largeSize))}
	want := func(want ...bool) {
		t.Helper()
		if got, err := s.HasEach(digests); err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	}
	want(false, true, false, false)
	put(t, s, blobOf(1, 10), blobOf(3, largeSize))
	want(true, true, false, true)
	patch(t, s.indexPath, 0, make([]byte, emptyIndex))
	want(true, true, false, true)
}

func TestParseHashKnowsEveryByte(t *testing.T) {
	for b := range 256 {
		for _, at := range []int{0, 63} {
			text := []byte(strings.Repeat("7", 64))
			text[at] = byte(b)
			h, err := ParseHash(string(text))
			if valid := strings.IndexByte("0123456789abcdef", byte(b)) >= 0; valid != (err == nil) || valid && hex.EncodeToString(h[:]) != string(text) {
				t.Fatalf("%q gave %s, %v", text, h, err)
			}
		}
	}
}
