package gates

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/tollgate-ci/tollgate/internal/paths"
	"github.com/tollgate-ci/tollgate/internal/proc"
)

const (
	// The name is short because tests put sockets, whose paths are limited, below it.
	scratchPrefix = "tg"
	scratchOwner  = "tollgate-owner.json"
)

// scratch is a run's temporary directory, made when first needed. It is not in
// the cache, which may be deleted at any time.
type scratch struct {
	parent string

	mu   sync.Mutex
	dir  string
	made int
}

// mkdir makes an empty directory, and returns its real path.
func (s *scratch) mkdir() (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dir == "" {
		dir, err := os.MkdirTemp(s.parent, scratchPrefix)
		if err == nil {
			dir, err = filepath.EvalSymlinks(dir)
		}
		if err != nil {
			return "", err
		}
		s.dir = dir
		owner, _ := json.Marshal(proc.Self())
		if err := os.WriteFile(filepath.Join(dir, scratchOwner), owner, 0o600); err != nil {
			return "", err
		}
	}
	s.made++
	dir := filepath.Join(s.dir, strconv.Itoa(s.made))
	return dir, os.Mkdir(dir, 0o700)
}

// holds reports whether text names something in the directory.
func (s *scratch) holds(text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dir != "" && strings.Contains(text, s.dir+string(filepath.Separator))
}

func (s *scratch) remove() error {
	if s.dir == "" {
		return nil
	}
	return paths.RemoveAll(s.dir)
}

// SweepScratch deletes the temporary directories, in parent, of runs that were
// killed. It returns how many there were.
func SweepScratch(parent string) (swept int) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		dir := filepath.Join(parent, entry.Name())
		if ours, _ := filepath.Match(scratchPrefix+"[0-9]*", entry.Name()); !ours || !entry.IsDir() {
			continue
		}
		var owner proc.Owner
		data, _ := os.ReadFile(filepath.Join(dir, scratchOwner))
		if json.Unmarshal(data, &owner) == nil && owner.Liveness() == proc.Dead && paths.RemoveAll(dir) == nil {
			swept++
		}
	}
	return swept
}
