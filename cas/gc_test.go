package cas

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestEvictionSparesWhatIsRead(t *testing.T) {
	for name, c := range map[string]struct{ size, limit, writes int }{
		"packed": {1000, 128 << 10, 600},
		"large":  {largeSize, 4 << 20, 50},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s, reader := quick(open(t, dir, int64(c.limit))), open(t, dir, 0)
			hot, cold := blobOf(-1, c.size), blobOf(-2, c.size)
			put(t, s, hot, cold)
			setRef(t, s, 1, "hot")
			setRef(t, s, 2, "cold")
			for i := range c.writes {
				data := blobOf(i, c.size)
				put(t, s, data)
				wantBlobs(t, reader, data, hot)
				wantRef(t, reader, 1, "hot")
				u, err := reader.Usage()
				check(t, err)
				if disk := diskBytes(t, dir); disk > int64(c.limit) || disk != u.Bytes || i > c.writes/2 && disk < int64(c.limit/2) {
					t.Fatalf("write %d: %d bytes on disk, Usage says %d, the limit is %d", i, disk, u.Bytes, c.limit)
				}
			}
			if s.Has(Sum(cold)) {
				t.Fatal("the blob that nobody read outlived the rest")
			}
		})
	}
}

func TestGC(t *testing.T) {
	dir := t.TempDir()
	s := quick(open(t, dir, 0))
	for i := range 200 {
		put(t, s, blobOf(i, 1000))
	}
	put(t, s, blobOf(0, largeSize))
	wantBlobs(t, s, blobOf(0, 1000))

	for _, target := range []int64{1 << 20, 50_000, 0, 0} {
		before := diskBytes(t, dir)
		stats, err := s.GC(target)
		check(t, err)
		if after := diskBytes(t, dir); stats != (GCStats{before, after}) || after > target || before <= target && after != before {
			t.Fatalf("GC(%d) = %+v; on disk %d, then %d", target, stats, before, after)
		}
		if target == 50_000 {
			wantBlobs(t, s, blobOf(0, 1000), blobOf(199, 1000))
		}
	}
	if s.Has(Sum(blobOf(0, 1000))) {
		t.Fatal("a blob outlived GC(0)")
	}
	if _, err := s.GC(-1); err == nil {
		t.Fatal("GC took a negative size")
	}
}

func TestGCRemovesOnlyItsOwnFiles(t *testing.T) {
	dir := t.TempDir()
	spared := []string{"1.pack", "notes.blob", spoolPrefix + "active"}
	for _, name := range append(spared, spoolPrefix+"abandoned", newIndexName) {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte("x"), fileMode))
	}
	old := time.Now().Add(-2 * spoolPatience)
	check(t, os.Chtimes(filepath.Join(dir, spoolPrefix+"abandoned"), old, old))
	_, err := open(t, dir, 0).GC(0)
	check(t, err)
	var left []string
	for _, path := range files(t, dir, "*") {
		if name := filepath.Base(path); name != lockName {
			left = append(left, name)
		}
	}
	if !slices.Equal(left, spared) {
		t.Fatalf("left %q, want %q", left, spared)
	}
}
