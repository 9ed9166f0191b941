package cas

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

const largeSize = maxPackedBlob + 1000

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

func open(t testing.TB, dir string, maxBytes int64) *Store {
	t.Helper()
	s, err := Open(dir, Options{MaxBytes: maxBytes})
	check(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// quick spares a test that never cuts the power the wait for the disk.
func quick(s *Store) *Store {
	s.sync = func(*os.File) error { return nil }
	return s
}

func countSyncs(s *Store) *atomic.Int64 {
	var n atomic.Int64
	s.sync = func(f *os.File) error {
		n.Add(1)
		return f.Sync()
	}
	return &n
}

func keyOf(n int) Hash { return Hash{29: byte(n >> 16), 30: byte(n >> 8), 31: byte(n)} }

func blobOf(n, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(keyOf(n)).Read(data)
	return data
}

func put(t failer, s *Store, blobs ...[]byte) {
	t.Helper()
	check(t, s.Write(Batch{Blobs: blobs}))
}

func setRef(t failer, s *Store, key int, value string) {
	t.Helper()
	check(t, s.Write(Batch{Refs: []Ref{{Key: keyOf(key), Value: []byte(value)}}}))
}

func wantBlobs(t failer, s *Store, blobs ...[]byte) {
	t.Helper()
	for _, want := range blobs {
		if !blobOrMiss(t, s, want) || !s.Has(Sum(want)) {
			t.Fatalf("blob %s is missing", Sum(want))
		}
	}
}

// blobOrMiss reports whether the blob is there, and allows no third outcome.
func blobOrMiss(t failer, s *Store, want []byte) bool {
	t.Helper()
	got, err := s.Get(Sum(want))
	check(t, ignoreMiss(err))
	if err == nil && !bytes.Equal(got, want) {
		t.Fatalf("blob %s has the wrong bytes", Sum(want))
	}
	return err == nil
}

func wantRef(t failer, s *Store, key int, want string) {
	t.Helper()
	if !refOrMiss(t, s, key, want) {
		t.Fatalf("ref %d is missing, want %q", key, want)
	}
}

// refOrMiss reports whether the ref is there, and allows it no other value.
func refOrMiss(t failer, s *Store, key int, want string) bool {
	t.Helper()
	got, err := s.Ref(keyOf(key))
	check(t, ignoreMiss(err))
	if err == nil && string(got) != want {
		t.Fatalf("ref %d = %q, want %q or a miss", key, got, want)
	}
	return err == nil
}

func wantErr(t failer, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want %v", err, target)
		}
	}
}

func files(t failer, dir, pattern string) []string {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(dir, pattern))
	check(t, err)
	return names
}

func readFile(t failer, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return data
}

func diskBytes(t failer, dir string) (total int64) {
	t.Helper()
	for _, path := range files(t, dir, "*") {
		info, err := os.Stat(path)
		check(t, err)
		total += info.Size()
	}
	return total
}

// patch overwrites part of a file in place.
func patch(t failer, path string, offset int, data []byte) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	check(t, err)
	defer f.Close()
	_, err = f.WriteAt(data, int64(offset))
	check(t, err)
}

func flip(t failer, path string, offset int) {
	t.Helper()
	patch(t, path, offset, []byte{^readFile(t, path)[offset]})
}

// counter is a ref that adds one to a decimal number.
func counter(key int) Ref {
	return Ref{Key: keyOf(key), Merge: func(old []byte) []byte { return fmt.Append(nil, number(old)+1) }}
}

func number(value []byte) (n int) {
	_, _ = fmt.Fscan(strings.NewReader(string(value)), &n) // nothing counts as 0
	return n
}
