package cas

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
)

// Put stores what r yields, in bounded memory. It is durable on return.
func (s *Store) Put(r io.Reader) (Digest, error) {
	sp := s.NewSpool()
	defer sp.Close()
	if _, err := io.Copy(sp, r); err != nil {
		return Digest{}, err
	}
	if err := sp.Commit(); err != nil {
		return Digest{}, err
	}
	return sp.Digest(), nil
}

// writeLarge can start over if the store is deleted under it, as a stream cannot.
func (s *Store) writeLarge(data []byte) (err error) {
	if s.Verify(Sum(data)) == nil {
		return nil
	}
	for range maxAttempts {
		if _, err = s.Put(bytes.NewReader(data)); !errors.Is(err, errCleared) && !errors.Is(err, os.ErrNotExist) {
			break
		}
	}
	return err
}

// adopt makes a synced spool file the blob d.
func (t *txn) adopt(spool string, d Digest) error {
	sl := slot{id: blobID(d), size: d.Size, stamp: t.Clock}
	if err := t.begin(); err != nil {
		return err
	}
	if !t.fits(d.Size, 1) {
		if err := t.makeRoom(d.Size, 1); err != nil {
			return err
		}
	}
	if err := t.reserve(1); err != nil {
		return err
	}
	replaced, err := fileSize(t.root, sl.file())
	if err != nil {
		return err
	}
	// An attempt that then had to rebuild the index has renamed it already.
	if err := t.root.Rename(spool, sl.file()); ignoreAbsent(err) != nil {
		return err
	} else if err != nil && replaced != d.Size {
		return errCleared
	}
	if err := t.syncDir(); err != nil {
		return err
	}
	t.DataBytes += d.Size - replaced
	t.tick(d.Size)
	return t.set(sl)
}

func (s *Store) openLarge(d Digest) (io.ReadCloser, error) {
	id := blobID(d)
	var f *os.File
	open := func(root *os.Root, x *index) error {
		sl, err := x.use(id)
		if err == nil {
			f, err = openData(root, sl.file(), os.O_RDONLY)
		}
		return err
	}
	err := s.read(exact, func(v *view) error { return open(v.root, v.index) }, func(t *txn) error {
		return t.dropIfDamaged(slot{id: id, size: d.Size}, open(t.root, t.index))
	})
	if err != nil {
		return nil, blobError(d, err)
	}
	return &largeReader{store: s, file: f, digest: d, check: s.proofs.checker(d), left: d.Size}, nil
}

// largeReader hashes a blob file as it is read.
type largeReader struct {
	store  *Store
	file   *os.File
	digest Digest
	check  *checker
	left   int64
	err    error
}

func (r *largeReader) Read(p []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.file.Read(p[:min(int64(len(p)), r.left)])
	if errors.Is(err, os.ErrClosed) {
		return 0, err
	}
	r.check.add(p[:n])
	r.left -= int64(n)
	if err != nil || r.left == 0 && !r.check.matches() {
		r.err = blobError(r.digest, errDamaged)
		if err := r.store.locked(r.drop); err != nil {
			r.err = fmt.Errorf("%w; dropping it: %w", r.err, err)
		}
		return 0, r.err
	}
	if r.left == 0 {
		r.err = io.EOF
	}
	return n, nil
}

// drop removes the damaged file, unless a writer has replaced it since.
func (r *largeReader) drop(t *txn) error {
	sl := slot{id: blobID(r.digest), size: r.digest.Size}
	mine, err := r.file.Stat()
	if err != nil {
		return err
	}
	if present, err := t.root.Lstat(sl.file()); err == nil && !os.SameFile(mine, present) {
		return nil
	}
	return t.drop(sl)
}

func (r *largeReader) Close() error { return r.file.Close() }
