package cas

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// maxAttempts bounds the retries when the store is deleted or damaged under a writer.
const maxAttempts = 8

// locked runs f as the store's only writer, on a store that has been brought
// up to date. It runs f again if it finds the index damaged or the directory gone.
func (s *Store) locked(f func(*txn) error) (err error) {
	deadline := time.NewTimer(s.lockWait)
	defer deadline.Stop()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-deadline.C:
		return s.busy()
	}
	defer s.trusted.Store(0)
	for range maxAttempts {
		if err = s.attempt(deadline.C, f); !errors.Is(err, errIndex) && !errors.Is(err, fs.ErrNotExist) {
			break
		}
		deadline.Reset(s.lockWait)
	}
	return err
}

func (s *Store) attempt(deadline <-chan time.Time, f func(*txn) error) error {
	root, err := s.makeRoot()
	if err != nil {
		return err
	}
	defer root.Close()
	lock := flock.New(filepath.Join(s.dir, lockName), flock.SetFlag(lockFlag))
	if err := s.acquire(lock, deadline); err != nil {
		return err
	}
	defer lock.Close()

	// Writers reach files only through root, so holding the lock of that very
	// directory keeps them apart even if it is deleted and made again.
	held, err := lock.Stat()
	if err != nil {
		return err
	}
	wanted, err := root.Stat(lockName)
	if err != nil {
		return err
	}
	if !os.SameFile(held, wanted) {
		return fmt.Errorf("%s was replaced: %w", s.dir, fs.ErrNotExist)
	}

	t := &txn{store: s, root: root, packs: map[uint32]*os.File{}}
	err = t.run(f)
	if errors.Is(err, errIndex) {
		err = errors.Join(err, root.Remove(indexName)) // the next attempt rebuilds it
	}
	return err
}

// acquire waits in the kernel rather than by polling, which a busy writer would starve.
func (s *Store) acquire(lock *flock.Flock, deadline <-chan time.Time) error {
	if ok, err := lock.TryLock(); ok || err != nil {
		return err
	}
	got := make(chan error, 1)
	go func() { got <- lock.Lock() }()
	select {
	case err := <-got:
		return err
	case <-deadline:
		go func() {
			if <-got == nil {
				lock.Close()
			}
		}()
		return s.busy()
	}
}

func (s *Store) busy() error {
	return fmt.Errorf("%w: waited %s for the writer lock on %s; try again, or end the stopped process that holds it",
		ErrBusy, s.lockWait, s.dir)
}
