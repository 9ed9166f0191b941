package worker

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/tollgate-ci/tollgate/cas"
)

const (
	maxDepth  = 256
	maxName   = 255
	maxTarget = 4095
)

// extent is the size of a tree once it is laid out.
type extent struct {
	entries, bytes int64
	depth          int
}

// within reports whether a tree is no larger than o allows.
func (e extent) within(o *Options) bool {
	// A sum that overflowed is negative.
	return e.entries <= o.MaxEntries && e.bytes >= 0 && e.bytes <= o.MaxBytes && e.depth <= maxDepth
}

// survey checks an input tree. It reads each distinct directory once, so a few
// blobs that expand to billions of files are refused quickly.
type survey struct {
	o       *Options
	sizes   map[cas.Digest]extent
	checked map[cas.Digest]bool // whether the store has it
	missing []cas.Digest
	entries int64 // in the directories read so far
}

// require reports whether the store has d, and otherwise lists it as missing.
func (s *survey) require(d cas.Digest) bool {
	has, seen := s.checked[d]
	if !seen {
		has = s.o.Store.Has(d)
		if s.checked[d] = has; !has {
			s.missing = append(s.missing, d)
		}
	}
	return has
}

func (s *survey) tooLarge() error {
	return invalid("the inputs are over the limit of %d entries, %d bytes or %d levels; send fewer", s.o.MaxEntries, s.o.MaxBytes, maxDepth)
}

func (s *survey) directory(digest *repb.Digest, level int) (extent, error) {
	d, err := parseDigest(digest)
	total, known := s.sizes[d]
	if err != nil || known || !s.require(d) {
		return total, err
	}
	dir, err := readDirectory(s.o.Store, digest)
	if err != nil {
		return total, err
	}
	total.entries = int64(len(dir.Files) + len(dir.Directories) + len(dir.Symlinks))
	if s.entries += total.entries; !(extent{entries: s.entries, depth: level}).within(s.o) {
		return total, s.tooLarge()
	}
	if err := checkDirectory(dir); err != nil {
		return total, err
	}
	for _, file := range dir.Files {
		content, err := parseDigest(file.Digest)
		if err != nil {
			return total, err
		}
		if total.bytes += content.Size; !total.within(s.o) {
			return total, s.tooLarge()
		}
		s.require(content)
	}
	for _, node := range dir.Directories {
		below, err := s.directory(node.Digest, level+1)
		if err != nil {
			return total, err
		}
		total = extent{total.entries + below.entries, total.bytes + below.bytes, max(total.depth, below.depth+1)}
		if !total.within(s.o) {
			return total, s.tooLarge()
		}
	}
	s.sizes[d] = total
	return total, nil
}

func readDirectory(store *cas.Store, digest *repb.Digest) (*repb.Directory, error) {
	d, err := parseDigest(digest)
	if err != nil {
		return nil, err
	}
	dir := &repb.Directory{}
	return dir, readMessage(store, d, dir)
}

func names[N interface{ GetName() string }](nodes []N) (all []string) {
	for _, node := range nodes {
		all = append(all, node.GetName())
	}
	return all
}

// checkDirectory requires the canonical form, and names that stay inside dir.
func checkDirectory(dir *repb.Directory) error {
	seen := map[string]bool{}
	for _, list := range [][]string{names(dir.Files), names(dir.Directories), names(dir.Symlinks)} {
		if !slices.IsSorted(list) {
			return invalid("the input directory that holds %.200q is out of order; sort its entries by name", list[0])
		}
		for _, name := range list {
			if name == "." || len(name) > maxName || !filepath.IsLocal(name) || strings.ContainsAny(name, "/\x00"+string(filepath.Separator)) {
				return invalid("%.200q cannot name an input; give one path segment of at most %d bytes", name, maxName)
			}
			if seen[name] {
				return invalid("an input directory lists %q twice; list it once", name)
			}
			seen[name] = true
		}
	}
	for _, link := range dir.Symlinks {
		if link.Target == "" || len(link.Target) > maxTarget || hasNUL(link.Target) {
			return invalid("the symlink %q needs a target of 1 to %d bytes, none of them NUL", link.Name, maxTarget)
		}
	}
	return nil
}

// layOut copies a tree that a survey has passed into an empty directory.
func layOut(ctx context.Context, store *cas.Store, digest *repb.Digest, into *os.Root) error {
	dir, err := readDirectory(store, digest)
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	for _, file := range dir.Files {
		if err := cmp.Or(context.Cause(ctx), copyFile(store, file, into)); err != nil {
			return err
		}
	}
	for _, link := range dir.Symlinks {
		if err := into.Symlink(filepath.FromSlash(link.Target), link.Name); err != nil {
			return err
		}
	}
	for _, node := range dir.Directories {
		below, err := makeRoot(into, node.Name)
		if err != nil {
			return err
		}
		err = layOut(ctx, store, node.Digest, below)
		if below.Close(); err != nil {
			return err
		}
	}
	return nil
}

func makeRoot(parent *os.Root, name string) (*os.Root, error) {
	if err := parent.Mkdir(name, 0o755); err != nil {
		return nil, err
	}
	return parent.OpenRoot(name)
}

func copyFile(store *cas.Store, file *repb.FileNode, into *os.Root) error {
	d, err := parseDigest(file.Digest)
	if err != nil {
		return err
	}
	content, err := store.Reader(d)
	if err != nil {
		return orMissing(d, err)
	}
	defer content.Close()
	mode := os.FileMode(0o644)
	if file.IsExecutable {
		// A child forked now would hold the file open for writing until its own
		// exec, and running the file meanwhile would fail with ETXTBSY.
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
		mode = 0o755
	}
	f, err := into.OpenFile(file.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return orMissing(d, errors.Join(err, f.Close()))
}
