package cas

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	indexName    = "index"
	newIndexName = "index.new"
	spoolPrefix  = "spool-"
	// spoolPatience is how long an upload may stall before it counts as abandoned.
	spoolPatience = time.Hour
)

func packName(n uint32) string   { return fmt.Sprintf("%08x.pack", n) }
func blobName(id entryID) string { return hex.EncodeToString(id[:]) + ".blob" }

// listing is the store's own files. Any other name is left alone.
type listing struct {
	packs     map[uint32]int64 // sizes
	blobs     map[entryID]int64
	lastPack  uint32
	abandoned []string
}

func (l listing) empty() bool { return len(l.packs)+len(l.blobs) == 0 }

// holds reports whether the bytes that sl points at exist.
func (l listing) holds(sl slot) bool {
	if sl.pack == 0 {
		return l.blobs[sl.id] == sl.size
	}
	return sl.offset+sl.size <= l.packs[sl.pack]
}

func list(root *os.Root) (listing, error) {
	l := listing{packs: map[uint32]int64{}, blobs: map[entryID]int64{}}
	entries, err := fs.ReadDir(root.FS(), ".")
	if err != nil {
		return l, err
	}
	for _, e := range entries {
		info, err := e.Info()
		if ignoreAbsent(err) != nil {
			return l, err
		}
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		name := e.Name()
		stem, _, _ := strings.Cut(name, ".")
		if n, err := strconv.ParseUint(stem, 16, 31); err == nil && n != 0 && name == packName(uint32(n)) {
			l.packs[uint32(n)] = info.Size()
			l.lastPack = max(l.lastPack, uint32(n))
		} else if id, _ := hex.DecodeString(stem); len(id) == len(entryID{}) && name == blobName(entryID(id)) {
			l.blobs[entryID(id)] = info.Size()
		} else if name == newIndexName || strings.HasPrefix(name, spoolPrefix) && time.Since(info.ModTime()) > spoolPatience {
			l.abandoned = append(l.abandoned, name)
		}
	}
	return l, nil
}

// fileSize returns the size of a file, and 0 if there is none.
func fileSize(root *os.Root, name string) (int64, error) {
	info, err := root.Lstat(name)
	if err != nil {
		return 0, ignoreAbsent(err)
	}
	return info.Size(), nil
}

// makeRoot opens the store's directory, which may have been deleted since Open.
func (s *Store) makeRoot() (*os.Root, error) {
	if s.closed.Load() {
		return nil, ErrClosed
	}
	// MkdirAll says "exists" of a directory that is deleted while it looks.
	if err := os.MkdirAll(s.dir, dirMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return os.OpenRoot(s.dir)
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func ignoreMiss(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}
