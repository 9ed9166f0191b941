//go:build unix

package cas

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestFilesAreOwnerOnly(t *testing.T) {
	defer unix.Umask(unix.Umask(0))
	dir := filepath.Join(t.TempDir(), "store")
	put(t, open(t, dir, 0), blobOf(1, 10), blobOf(1, largeSize))
	for _, path := range append(files(t, dir, "*"), dir) {
		info, err := os.Stat(path)
		check(t, err)
		if info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
	}
}

func init() {
	// A limit on file size cuts writes short as a full disk does, and needs no privilege.
	children["fill"] = func(s *Store) error {
		if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 6000, Max: 6000}); err != nil {
			return err
		}
		var many [][]byte // more than the index has room for
		for i := range 100 {
			many = append(many, blobOf(i, 4))
		}
		for _, blobs := range [][][]byte{{blobOf(1, 10), blobOf(1, 9000)}, {blobOf(1, largeSize)}, many} {
			if err := s.Write(Batch{Blobs: blobs, Refs: []Ref{counter(1)}}); errors.Is(err, unix.EFBIG) {
				fmt.Println(0)
			}
		}
		return nil
	}
}

func TestFullDiskDamagesNothing(t *testing.T) {
	dir := t.TempDir()
	s, kept := open(t, dir, 0), blobOf(2, 1000)
	put(t, s, kept)
	setRef(t, s, 1, "7")
	size := diskBytes(t, dir)

	if refused := start(t, "fill", dir, 0, 0).finish(); len(refused) != 3 {
		t.Fatalf("%d of 3 writes gave the disk's error", len(refused))
	}
	if got := diskBytes(t, dir); got != size {
		t.Fatalf("the store went from %d to %d bytes", size, got)
	}
	wantBlobs(t, s, kept)
	check(t, s.Write(Batch{Refs: []Ref{counter(1)}}))
	wantRef(t, s, 1, "8")
}

func TestGCFreesAFullDisk(t *testing.T) {
	dir := t.TempDir()
	s := quick(open(t, dir, 0))
	for i := range 100 {
		put(t, s, blobOf(i, 1000))
	}
	idleReader, err := os.Open(files(t, dir, "*.pack")[0])
	check(t, err)
	defer idleReader.Close()
	s.sync = func(f *os.File) error {
		if filepath.Ext(f.Name()) == ".pack" {
			return unix.ENOSPC
		}
		return nil
	}

	stats, err := s.GC(50_000)
	check(t, err)
	pinned, err := idleReader.Stat()
	check(t, err)
	if stats.After > 50_000 || pinned.Size() != 0 {
		t.Fatalf("GC left %d bytes, and %d more in a pack that a reader has open", stats.After, pinned.Size())
	}
}
