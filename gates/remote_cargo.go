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
	"strings"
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

// item is one entry of a checkout that is sent.
type item struct {
	Path   string
	Mode   fs.FileMode
	Time   time.Time
	Digest cas.Digest // a file's; zero for one that only holds its place
	Link   string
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

// pack returns a snapshot's files, and the ignored ones that facts show a unit to
// read. Whatever else lies in a directory that it lists goes by name only.
func (d *digests) pack(root string, files []string, facts []cache.Fact) (items []item, blobs []client.Blob, err error) {
	whole := map[string]bool{}
	for _, name := range files {
		whole[name] = true
	}
	listed := []string{"."}
	for _, f := range facts {
		if f.Anchor == cache.InCheckout && filepath.IsLocal(f.Path) && f.Use != cache.Product {
			if whole[f.Path] = true; f.Use == cache.Listing {
				listed = append(listed, f.Path)
			}
		}
	}
	for _, dir := range listed {
		entries, _ := os.ReadDir(filepath.Join(root, dir)) // What is not sent shows as a mismatch.
		for _, entry := range entries {
			if name := path.Join(dir, entry.Name()); !whole[name] {
				whole[name] = false
			}
		}
	}
	var size int64
	for _, name := range slices.Sorted(maps.Keys(whole)) {
		full := filepath.Join(root, name)
		info, err := os.Lstat(full)
		if err != nil || slices.Contains(strings.Split(name, "/"), ".git") {
			continue
		}
		it := item{Path: name, Mode: info.Mode(), Time: info.ModTime()}
		if info.Mode()&fs.ModeSymlink != 0 {
			it.Link, err = os.Readlink(full)
		} else if whole[name] && info.Mode().IsRegular() {
			if size += info.Size(); size <= maxCargoBytes {
				var b client.Blob
				b, err = d.blob(full, info)
				it.Digest, blobs = b.Digest, append(blobs, b)
			}
		}
		if items = append(items, it); err != nil {
			return nil, nil, err
		} else if size > maxCargoBytes || len(items) > maxCargoFiles {
			return nil, nil, fmt.Errorf("the checkout is over the limit of %d files or %d GiB that can be sent", maxCargoFiles, maxCargoBytes>>30)
		}
	}
	return items, blobs, nil
}

// unpack lays items out under dir, from a job's inputs. They are copied, since a
// worker may share its own between actions.
func unpack(dir string, items []item) error {
	if err := os.Mkdir(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	// No repository, so that git neither works here nor looks further up.
	err = root.WriteFile(".git", nil, 0o666)
	for i := 0; i < len(items) && err == nil; i++ {
		if err = root.MkdirAll(path.Dir(items[i].Path), 0o777); err == nil {
			err = items[i].make(root)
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
	}
	return errors.Join(err, to.Chmod(it.Mode.Perm()), to.Close(), root.Chtimes(it.Path, it.Time, it.Time))
}
