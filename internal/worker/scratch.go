package worker

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/tollgate-ci/tollgate/internal/paths"
)

const scratchPrefix, lockSuffix = "action-", ".lock"

// scratch is one action's directory. It exists only while its lock is held,
// unless its worker was killed.
type scratch struct {
	dir  string
	lock *flock.Flock
}

func scratchAt(dir string) scratch { return scratch{dir, flock.New(dir + lockSuffix)} }

func (w *Worker) newScratch() scratch {
	return scratchAt(filepath.Join(w.o.Dir, scratchPrefix+rand.Text()[:12]))
}

func (s scratch) create() (*os.Root, error) {
	if err := os.MkdirAll(filepath.Dir(s.dir), 0o700); err != nil {
		return nil, err
	}
	if err := s.lock.Lock(); err != nil {
		return nil, err
	}
	if err := os.Mkdir(s.dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenRoot(s.dir)
}

func (w *Worker) remove(s scratch) {
	if !s.lock.Locked() {
		return
	}
	if err := errors.Join(paths.RemoveAll(s.dir), s.lock.Unlock(), os.RemoveAll(s.lock.Path())); err != nil {
		w.o.Logger.Warn("an action's directory was left behind", "dir", s.dir, "error", err)
	}
}

// sweep removes what killed workers left.
func (w *Worker) sweep() {
	entries, _ := os.ReadDir(w.o.Dir) // It need not exist yet.
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), scratchPrefix) {
			s := scratchAt(filepath.Join(w.o.Dir, entry.Name()))
			if dead, _ := s.lock.TryLock(); dead {
				w.remove(s)
			}
		}
	}
}
