package cas

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const maxOpenPacks = 256

// freshness is how long a read may go without checking that the index it has
// open is still the one in the directory.
type freshness time.Duration

const (
	exact  freshness = 0
	recent           = freshness(100 * time.Microsecond)
)

// view is the files that readers have open. Eviction replaces the index, and
// so the view, which lets go of the packs that were removed.
type view struct {
	root      *os.Root
	index     *index
	packs     sync.Map // pack number to *os.File
	packCount atomic.Int32
}

// read runs fast without the lock. Damage seen that way may be no more than a
// writer at work, so any outcome but a hit or a plain miss is settled by
// running settle under the lock.
func (s *Store) read(f freshness, fast func(*view) error, settle func(*txn) error) error {
	for range 2 {
		err := s.withView(f, fast)
		if err == nil || errors.Is(err, ErrNotFound) && !errors.Is(err, ErrCorrupt) {
			return err
		}
		f = exact
	}
	return s.locked(settle)
}

func (s *Store) withView(f freshness, use func(*view) error) error {
	s.viewMu.RLock()
	if s.viewIsCurrent(f) {
		defer s.viewMu.RUnlock()
		return use(s.view)
	}
	s.viewMu.RUnlock()

	s.viewMu.Lock()
	defer s.viewMu.Unlock()
	if !s.viewIsCurrent(exact) {
		s.dropView()
		if err := s.loadView(); err != nil {
			return err
		}
	}
	return use(s.view)
}

func (s *Store) viewIsCurrent(f freshness) bool {
	if s.view == nil {
		return false
	}
	var now int64
	if f != exact {
		if now = int64(time.Since(s.opened)); now < s.trusted.Load() {
			return true
		}
	}
	info, err := os.Stat(s.indexPath)
	if have := s.view.index.info; err != nil || !os.SameFile(info, have) || info.Size() != have.Size() {
		return false
	}
	if f != exact {
		s.trusted.Store(now + int64(f))
	}
	return true
}

func (s *Store) loadView() error {
	if s.closed.Load() {
		return ErrClosed
	}
	root, err := os.OpenRoot(s.dir)
	if errors.Is(err, os.ErrNotExist) {
		return ErrNotFound
	} else if err != nil {
		return err
	}
	x, h, err := openIndex(root)
	if err != nil {
		defer root.Close()
		if l, listErr := list(root); errors.Is(err, os.ErrNotExist) && ignoreAbsent(listErr) == nil && l.empty() {
			return ErrNotFound // nothing to recover, so reading creates nothing
		}
		return err
	}
	s.view = &view{root: root, index: x}
	if h.Boot != s.boot {
		err = errIndex
	} else {
		x.mem, err = mapFile(x.file, x.info.Size())
	}
	if err != nil {
		s.dropView()
	}
	return err
}

func (s *Store) dropView() {
	v := s.view
	if v == nil {
		return
	}
	s.view = nil
	for _, f := range v.packs.Range {
		f.(*os.File).Close()
	}
	unmap(v.index.mem)
	v.index.file.Close()
	v.root.Close()
}

func (v *view) get(id entryID) (record, error) {
	sl, err := v.index.use(id)
	if err != nil {
		return record{}, err
	}
	if f, ok := v.packs.Load(sl.pack); ok {
		return readRecord(f.(*os.File), sl)
	}
	f, err := openData(v.root, sl.file(), os.O_RDONLY)
	if err != nil {
		return record{}, err
	}
	if v.packCount.Load() >= maxOpenPacks {
		defer f.Close()
	} else if _, raced := v.packs.LoadOrStore(sl.pack, f); raced {
		defer f.Close()
	} else {
		v.packCount.Add(1)
	}
	return readRecord(f, sl)
}
