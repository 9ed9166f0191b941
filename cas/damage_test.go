package cas

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestDamagedBlobIsDroppedAndRepaired(t *testing.T) {
	for pattern, size := range map[string]int{"*.pack": 500, "*.blob": largeSize} {
		dir := t.TempDir()
		s, data := open(t, dir, 0), blobOf(1, size)
		put(t, s, data)
		flip(t, files(t, dir, pattern)[0], 100)

		r, err := s.Reader(Sum(data))
		if err == nil {
			_, err = io.ReadFull(r, make([]byte, size)) // never asks for EOF
			r.Close()
		}
		wantErr(t, err, ErrCorrupt, ErrNotFound)
		if open(t, dir, 0).Has(Sum(data)) {
			t.Fatalf("%s: the damaged blob is still listed", pattern)
		}
		put(t, s, data)
		wantBlobs(t, open(t, dir, 0), data)

		// A write repairs damage that no read has met.
		path := files(t, dir, pattern)[0]
		flip(t, path, len(readFile(t, path))-1)
		put(t, s, data)
		wantBlobs(t, open(t, dir, 0), data)
	}
}

func TestDamageToEachKindOfFileWhileOpen(t *testing.T) {
	blobs := [][]byte{blobOf(-1, largeSize)}
	for i := range 100 { // enough for an index of several pages
		blobs = append(blobs, blobOf(i, 20))
	}
	type damage func(t *testing.T, path string, size int)
	damages := map[string]damage{
		"delete":   func(t *testing.T, path string, _ int) { check(t, os.Remove(path)) },
		"zero":     func(t *testing.T, path string, size int) { patch(t, path, size/2, make([]byte, size/4)) },
		"lengthen": func(t *testing.T, path string, size int) { patch(t, path, size, []byte("more")) },
	}
	for i := range 6 {
		damages[fmt.Sprint("flip", i)] = func(t *testing.T, path string, size int) { flip(t, path, (size-1)*i/5) }
		damages[fmt.Sprint("truncate", i)] = func(t *testing.T, path string, size int) { check(t, os.Truncate(path, int64((size-1)*i/5))) }
	}
	for _, pattern := range []string{indexName, "*.pack", "*.blob"} {
		for name, do := range damages {
			t.Run(pattern+"/"+name, func(t *testing.T) {
				dir := t.TempDir()
				s := quick(open(t, dir, 0))
				setRef(t, s, 1, "old")
				put(t, s, blobs...)
				setRef(t, s, 1, "new")
				wantBlobs(t, s, blobs...)

				path := files(t, dir, pattern)[0]
				do(t, path, len(readFile(t, path)))
				refOrMiss(t, s, 1, "new")
				for _, data := range blobs {
					if !blobOrMiss(t, s, data) && pattern == indexName {
						t.Fatal("damage to the index lost a blob")
					}
				}
				refOrMiss(t, quick(open(t, dir, 0)), 1, "new")

				put(t, s, blobs...)
				setRef(t, s, 1, "new")
				fresh := open(t, dir, 0)
				wantBlobs(t, fresh, blobs...)
				wantRef(t, fresh, 1, "new")
			})
		}
	}
}

// A reader can pass its check of the index's size just before the file is cut.
func TestIndexTruncatedUnderALookup(t *testing.T) {
	dir := t.TempDir()
	s, data := open(t, dir, 0), blobOf(1, 10)
	put(t, s, data)
	err := s.withView(exact, func(v *view) error {
		check(t, os.Truncate(s.indexPath, 0))
		_, err := v.get(blobID(Sum(data)))
		return err
	})
	wantErr(t, err, errIndex)
	wantBlobs(t, s, data)
}

func TestDirectoryDeletedWhileOpen(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	s, data := open(t, dir, 0), blobOf(1, 100)
	put(t, s, data)
	setRef(t, s, 1, "pass")
	wantRef(t, s, 1, "pass")

	check(t, os.RemoveAll(dir))
	setRef(t, open(t, dir, 0), 1, "revoked")
	wantRef(t, s, 1, "revoked")

	check(t, os.RemoveAll(dir))
	if refOrMiss(t, s, 1, "revoked") || blobOrMiss(t, s, data) || s.Has(Sum(data)) {
		t.Fatal("a deleted store gave a hit")
	}
	put(t, s, data, blobOf(1, largeSize))
	wantBlobs(t, open(t, dir, 0), data, blobOf(1, largeSize))
}

// The worst order of events: the record of a revocation is destroyed without
// trace, and the index has lost it too.
func TestRefNeverGoesBack(t *testing.T) {
	for _, apart := range []bool{false, true} {
		for _, index := range []string{"current", "stale", "deleted"} {
			t.Run(fmt.Sprintf("in two packs=%t/index %s", apart, index), func(t *testing.T) {
				dir := t.TempDir()
				s := open(t, dir, 64<<10)
				setRef(t, s, 1, "pass")
				if apart {
					put(t, s, blobOf(1, 5000), blobOf(2, 10))
				}
				staleIndex := readFile(t, s.indexPath)
				packs := files(t, dir, "*.pack")
				head := packs[len(packs)-1]
				end := len(readFile(t, head))

				setRef(t, s, 1, "revoked")
				check(t, os.Truncate(head, int64(end)))
				switch index {
				case "stale":
					patch(t, s.indexPath, 0, staleIndex)
				case "deleted":
					check(t, os.Remove(s.indexPath))
				}
				s = open(t, dir, 64<<10)
				s.boot += 2
				_, err := s.Ref(keyOf(1))
				wantErr(t, err, ErrNotFound)
			})
		}
	}
}

// disk keeps what each file held when it was last synced.
type disk map[string][]byte

func watchDisk(s *Store) disk {
	d := disk{}
	s.sync = func(f *os.File) error {
		if info, err := f.Stat(); err != nil || info.IsDir() {
			return err
		}
		data, err := os.ReadFile(f.Name())
		if name := filepath.Base(f.Name()); name == newIndexName {
			d[indexName] = data
		} else {
			d[name] = data
		}
		return err
	}
	return d
}

// cutPower returns a store on what a disk could hold after a power loss: all
// that was synced, and of the rest the sectors that written chooses.
func (d disk) cutPower(t *testing.T, s *Store, written func(sector int) bool) *Store {
	dir := t.TempDir()
	for _, path := range files(t, s.dir, "*") {
		name := filepath.Base(path)
		data, cached := bytes.Clone(d[name]), readFile(t, path)
		for at := 0; at < len(data); at += 512 {
			if written(at / 512) {
				copy(data[at:], cached[at:min(at+512, len(cached))])
			}
		}
		check(t, os.WriteFile(filepath.Join(dir, name), data, fileMode))
	}
	after := quick(open(t, dir, s.maxBytes))
	after.boot += 2
	return after
}

func TestPowerLossKeepsWhatWasAcknowledged(t *testing.T) {
	s := open(t, t.TempDir(), 256<<10)
	d := watchDisk(s)
	var blobs [][]byte
	for i := range 150 {
		blobs = append(blobs, blobOf(i, 600))
		check(t, s.Write(Batch{Blobs: blobs[i:], Refs: []Ref{counter(0), counter(1 + i%50)}}))
		if i%13 != 0 {
			continue
		}
		for _, written := range []func(int) bool{
			func(int) bool { return false },
			func(sector int) bool { return sector == 0 },
			func(sector int) bool { return (sector+i)%2 == 0 },
		} {
			after := d.cutPower(t, s, written)
			wantBlobs(t, after, blobs...)
			wantRef(t, after, 0, fmt.Sprint(i+1))
			wantRef(t, after, 1+i%50, fmt.Sprint(i/50+1))
		}
	}
}

func TestRetirementIsSyncedBeforeTheAcknowledgement(t *testing.T) {
	s := open(t, t.TempDir(), 64<<10)
	d := watchDisk(s)
	setRef(t, s, 1, "pass")
	put(t, s, blobOf(1, 5000), blobOf(2, 10))
	setRef(t, s, 1, "revoked")
	head := d[packName(2)]
	head[len(head)-1]++
	_, err := d.cutPower(t, s, func(int) bool { return false }).Ref(keyOf(1))
	wantErr(t, err, ErrNotFound)
}
