package cas

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"
)

func TestDigestText(t *testing.T) {
	d := Sum([]byte("abc"))
	if d != (Digest{sha256.Sum256([]byte("abc")), 3}) || d.IsZero() || Sum(nil).IsZero() || !(Digest{}).IsZero() {
		t.Fatalf("Sum or IsZero is wrong for %s", d)
	}
	text, err := json.Marshal(map[Hash]Digest{d.Hash: d})
	check(t, err)
	var back map[Hash]Digest
	check(t, json.Unmarshal(text, &back))
	if back[d.Hash] != d {
		t.Fatalf("%s came back as %v", text, back)
	}
	h := d.Hash.String()
	for _, bad := range []string{"", h, h + "/", h + "/-1", h + "/+1", h + "/1/2", h[2:] + "/1", h + "00/1", strings.ToUpper(h) + "/1", h + "/9223372036854775808"} {
		if _, err := ParseDigest(bad); err == nil {
			t.Errorf("ParseDigest(%q) succeeded", bad)
		}
	}
}

func TestBlobsOfEverySize(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 0)
	for _, size := range []int{0, 1, 5000, maxPackedBlob, maxPackedBlob + 1, 3 << 20} {
		data := blobOf(size, size)
		if s.Has(Sum(data)) != (size == 0) {
			t.Fatalf("Has is wrong before a write of %d bytes", size)
		}
		d, err := s.Put(iotest.HalfReader(bytes.NewReader(data)))
		check(t, err)
		other := open(t, dir, 0)
		wantBlobs(t, other, data)
		check(t, other.Verify(d))
		r, err := other.Reader(d)
		check(t, err)
		streamed, err := io.ReadAll(r)
		check(t, errors.Join(err, r.Close()))
		if !bytes.Equal(streamed, data) {
			t.Fatalf("Reader gave other bytes for %s", d)
		}

		lastByte := d
		lastByte.Hash[31]++
		for _, near := range []Digest{lastByte, {d.Hash, d.Size + 1}, {d.Hash, -1}, {d.Hash, 1 << 60}} {
			if _, err := s.Get(near); !errors.Is(err, ErrNotFound) || errors.Is(err, ErrCorrupt) || s.Has(near) {
				t.Fatalf("%s was taken for %s: %v", near, d, err)
			}
		}
	}
}

func TestRefs(t *testing.T) {
	s := open(t, t.TempDir(), 0)
	data := []byte("a blob")
	put(t, s, data)
	_, err := s.Ref(Sum(data).Hash)
	wantErr(t, err, ErrNotFound)

	var absent []bool
	note := Ref{Key: keyOf(1), Merge: func(old []byte) []byte {
		absent = append(absent, old == nil)
		return nil
	}}
	check(t, s.Write(Batch{Refs: []Ref{note, note, {Key: keyOf(2), Value: []byte("41")}, counter(2)}}))
	check(t, s.Write(Batch{Refs: []Ref{note}}))
	if !absent[0] || absent[1] || absent[2] {
		t.Fatalf("Merge saw nil %v, want only the first time", absent)
	}
	wantRef(t, s, 1, "")
	wantRef(t, s, 2, "42")
}

func TestSyncs(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 0)
	syncs := countSyncs(s)
	expect := func(what string, want int64) {
		t.Helper()
		if got := syncs.Swap(0); got != want {
			t.Fatalf("%s: %d syncs, want %d", what, got, want)
		}
	}
	if blobOrMiss(t, s, []byte("x")) || len(files(t, dir, "*")) != 0 {
		t.Fatal("reading an empty store found or made something")
	}
	expect("reading an empty store", 0)

	held := Batch{Blobs: [][]byte{blobOf(1, 100), blobOf(2, largeSize)}, Refs: []Ref{{Key: keyOf(1), Value: []byte("v")}}}
	check(t, s.Write(held))
	size := diskBytes(t, dir)
	syncs.Store(0)
	check(t, s.Write(held))
	expect("writing what is held", 0)
	if diskBytes(t, dir) != size {
		t.Fatal("what was held was written again")
	}

	check(t, s.Write(Batch{Blobs: [][]byte{blobOf(3, 100), blobOf(4, 100)}, Refs: []Ref{counter(1), counter(2)}}))
	expect("a batch", 1)

	for _, boot := range []uint64{s.boot, s.boot + 2} {
		reader := open(t, dir, 0)
		reader.boot, syncs = boot, countSyncs(reader)
		wantBlobs(t, reader, held.Blobs...)
		wantRef(t, reader, 2, "1")
		expect("reading", 0)
	}
}

func TestWaitingWritersShareOneSync(t *testing.T) {
	dir := t.TempDir()
	setRef(t, open(t, dir, 0), 1, "0")
	s := open(t, dir, 1<<20)
	syncs := countSyncs(s)
	s.flushing = true // as if a commit were under way
	errs := make([]error, 16)
	var wg sync.WaitGroup
	for i := range errs {
		refs := []Ref{counter(1)}
		if i == 0 {
			refs = append(refs, Ref{Key: keyOf(2), Merge: func([]byte) []byte { return make([]byte, 2<<20) }})
		}
		wg.Go(func() { errs[i] = s.Write(Batch{Blobs: [][]byte{blobOf(i, 100)}, Refs: refs}) })
	}
	for queued := 0; queued < len(errs); time.Sleep(time.Millisecond) {
		s.queueMu.Lock()
		queued = len(s.queue)
		s.queueMu.Unlock()
	}
	s.flush()
	wg.Wait()

	check(t, errors.Join(errs[1:]...))
	if _, ok := errors.AsType[*TooLargeError](errs[0]); !ok || s.Has(Sum(blobOf(0, 100))) {
		t.Fatalf("the oversized merge gave %v, or its blob was kept", errs[0])
	}
	wantRef(t, s, 1, "15")
	if syncs.Load() != 1 {
		t.Fatalf("%d syncs, want 1", syncs.Load())
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestRefusalsLeaveNothing(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 1<<20)
	kept := blobOf(1, 100)
	put(t, s, kept)
	size := diskBytes(t, dir)

	_, streamErr := s.Put(endless{})
	for _, err := range []error{
		streamErr,
		s.Write(Batch{Blobs: [][]byte{make([]byte, 1<<20+1)}}),
		s.Write(Batch{Blobs: [][]byte{blobOf(1, 600<<10), blobOf(2, 600<<10)}}),
		open(t, dir, 0).Write(Batch{Refs: []Ref{{Value: make([]byte, MaxRefBytes+1)}}}),
	} {
		if _, ok := errors.AsType[*TooLargeError](err); !ok {
			t.Fatalf("got %v, want a TooLargeError", err)
		}
	}
	_, err := s.Put(io.MultiReader(io.LimitReader(endless{}, largeSize), iotest.ErrReader(io.ErrClosedPipe)))
	wantErr(t, err, io.ErrClosedPipe)
	if diskBytes(t, dir) != size {
		t.Fatal("a refused write left bytes behind")
	}
	wantBlobs(t, s, kept)

	if _, err := Open(filepath.Join(dir, indexName), Options{}); err == nil {
		t.Fatal("opened a file as a store")
	}
	check(t, s.Close())
	_, err = s.Get(Sum(kept))
	wantErr(t, err, ErrClosed)
	wantErr(t, s.Write(Batch{Blobs: [][]byte{kept}}), ErrClosed)
}

func TestFailedSyncIsNotTakenForAWrite(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 0)
	kept, lost := blobOf(1, 100), blobOf(2, 100)
	put(t, s, kept)
	s.sync = func(*os.File) error { return io.ErrShortWrite }
	wantErr(t, s.Write(Batch{Blobs: [][]byte{lost}}), io.ErrShortWrite)

	s = open(t, dir, 0)
	setRef(t, s, 1, "recovers")
	if s.Has(Sum(lost)) {
		t.Fatal("recovery adopted a blob whose sync failed")
	}
	wantBlobs(t, s, kept)
}
