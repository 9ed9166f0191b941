package gates

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/tollgate-ci/tollgate/cache"
	"github.com/tollgate-ci/tollgate/cache/footprint"
	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/cas/client"
	"github.com/tollgate-ci/tollgate/internal/remote"
)

// Past these limits a checkout is not sent, and its units run here.
const (
	maxCargoFiles = 200_000
	maxCargoBytes = 4 << 30
)

const gitDir = ".git"

// item is one entry of a checkout that is sent.
type item struct {
	Path   string
	Mode   fs.FileMode
	Time   time.Time
	Digest cas.Digest // a file's; zero for one that only holds its place
	Size   int64      // of one that holds its place
	Link   string
	Source bool // it is in the snapshot
}

// digests remembers files' plain digests for one run. One that is out of date
// fails the upload, or the check of what the unit read.
type digests struct {
	mu      sync.Mutex
	byStamp map[footprint.Stamp]cas.Digest
}

func (d *digests) blob(name string, info fs.FileInfo) (client.Blob, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	digest, known := d.byStamp[footprint.Of(info)]
	if !known {
		f, err := os.Open(name)
		if err != nil {
			return client.Blob{}, err
		}
		defer f.Close()
		h := cas.NewHasher()
		if digest.Size, err = io.Copy(h, f); err != nil {
			return client.Blob{}, err
		}
		h.Sum(digest.Hash[:0])
		d.byStamp[footprint.Of(info)] = digest
	}
	return client.Blob{Digest: digest, Path: name}, nil
}

func (d *digests) file(name string) (client.Blob, error) {
	info, err := os.Stat(name)
	if err != nil {
		return client.Blob{}, err
	}
	return d.blob(name, info)
}

// A treatment is how much of a file is sent. The greatest that applies is chosen.
type treatment uint8

const (
	byName treatment = iota // it lies in a listed directory
	bySize                  // the unit looked at it, and did not open it
	byContent
	asSource // it is in the snapshot
)

// cargo is a checkout as it is sent.
type cargo struct {
	items []item
	blobs []client.Blob
	// standIns has the stamps of the files that went bySize.
	standIns map[string]footprint.Stamp
}

// choose returns a snapshot's files, the ignored ones that facts show a unit to
// use, whatever else lies in a directory that it lists, and the parents of all.
func choose(root string, files []string, facts []cache.Fact) map[string]treatment {
	chosen := map[string]treatment{}
	add := func(name string, t treatment) {
		for ; name != "."; name, t = path.Dir(name), byName {
			was, known := chosen[name]
			if chosen[name] = max(was, t); known {
				return
			}
		}
	}
	list := func(dir string) {
		entries, _ := os.ReadDir(filepath.Join(root, dir)) // What is not sent shows as a mismatch.
		for _, entry := range entries {
			add(path.Join(dir, entry.Name()), byName)
		}
	}
	list(".")
	for _, name := range files {
		add(name, asSource)
	}
	for _, f := range facts {
		switch {
		case f.Anchor != cache.InCheckout || !filepath.IsLocal(f.Path):
		case f.Use == cache.Listing:
			add(f.Path, byName)
			list(f.Path)
		case f.Use == cache.Product:
		case f.Use == cache.Presence || path.Base(f.Path) == gitDir || f.State.Kind == cache.Absent:
			add(f.Path, byName)
		case f.Use == cache.Inspected:
			add(f.Path, bySize)
		default:
			add(f.Path, byContent)
		}
	}
	return chosen
}

// pack gathers what choose chooses. It leaves caches behind: no fact covers them,
// so a unit would take a file that only holds its place for the real one.
func (d *digests) pack(root string, files []string, facts []cache.Fact, caches globSet) (c cargo, err error) {
	chosen := choose(root, files, facts)
	c.standIns = map[string]footprint.Stamp{}
	// Only real directories are entered, since a link may lead out of the checkout.
	entered := map[string]bool{".": true}
	var size int64
	for _, name := range slices.Sorted(maps.Keys(chosen)) {
		full, how := filepath.Join(root, name), chosen[name]
		info, err := os.Lstat(full)
		if err != nil || !entered[path.Dir(name)] {
			continue
		}
		if info.IsDir() && path.Base(name) != gitDir {
			entered[name] = true
		}
		if how != asSource && caches.covers(full) {
			continue
		}
		it := item{Path: name, Mode: info.Mode(), Time: info.ModTime(), Source: how == asSource}
		if info.Mode().IsRegular() && how != byName {
			size += info.Size()
		}
		switch {
		case size > maxCargoBytes || len(c.items) >= maxCargoFiles:
			return c, fmt.Errorf("the checkout is over the limit of %d files or %d GiB that can be sent", maxCargoFiles, maxCargoBytes>>30)
		case info.Mode()&fs.ModeSymlink != 0:
			it.Link, err = os.Readlink(full)
		case how == byName || !info.Mode().IsRegular():
		case how != bySize:
			var b client.Blob
			b, err = d.blob(full, info)
			it.Digest, c.blobs = b.Digest, append(c.blobs, b)
		case info.Mode() == info.Mode().Perm():
			it.Size, c.standIns[name] = info.Size(), footprint.Of(info)
		}
		if c.items = append(c.items, it); err != nil {
			return c, err
		}
	}
	return c, nil
}

// unpack lays items out under dir, from a job's inputs. They are copied, since a
// worker may share its own between actions.
func unpack(dir string, items []item) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for i := 0; i < len(items) && err == nil; i++ {
		if err = root.MkdirAll(path.Dir(items[i].Path), 0o777); err == nil {
			err = items[i].make(root)
		}
	}
	// Last and deepest first, since a directory may forbid what was just done in it.
	for _, it := range slices.Backward(items) {
		if err == nil && it.Mode&fs.ModeSymlink == 0 {
			err = errors.Join(root.Chtimes(it.Path, it.Time, it.Time), root.Chmod(it.Path, it.Mode.Perm()))
		}
	}
	return err
}

func (it item) make(root *os.Root) error {
	switch {
	case it.Mode.IsDir():
		return root.MkdirAll(it.Path, 0o777)
	case it.Mode&fs.ModeSymlink != 0:
		return root.Symlink(it.Link, it.Path)
	}
	to, err := root.Create(it.Path)
	if err != nil {
		return err
	}
	if it.Digest.Size > 0 {
		var from *os.File
		if from, err = os.Open(remote.InputPath(it.Digest)); err == nil {
			defer from.Close()
			_, err = io.Copy(to, from)
		}
	} else if it.Size > 0 {
		err = to.Truncate(it.Size)
	}
	return errors.Join(err, to.Close())
}
