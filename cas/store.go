package cas

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// DefaultMaxBytes is the size limit when Options gives none.
	DefaultMaxBytes = 10 << 30
	// MaxRefBytes is the largest value that a ref can hold.
	MaxRefBytes = 16 << 20

	defaultLockWait = 30 * time.Second
	maxPackedBlob   = 256 << 10 // anything larger is a file of its own
	maxPackBytes    = 32 << 20  // bounds the replay after a reboot
	dirMode         = 0o700
	fileMode        = 0o600
)

// Options configures a Store. The zero value is ready to use.
type Options struct {
	// MaxBytes bounds the store's files, index included. 0 means DefaultMaxBytes.
	MaxBytes int64
	// LockWait bounds each wait for the writer lock. 0 means 30 seconds.
	LockWait time.Duration
}

// Store is a handle on a store directory. It is safe for concurrent use.
type Store struct {
	dir       string
	indexPath string
	maxBytes  int64
	lockWait  time.Duration
	boot      uint64
	opened    time.Time
	sync      func(*os.File) error // tests count and fail syncs here

	closed atomic.Bool
	turn   chan struct{} // held by the one goroutine that may take the writer lock

	viewMu  sync.RWMutex
	view    *view        // nil until a read finds an index
	trusted atomic.Int64 // time since opened until which Has takes view to be current

	queueMu  sync.Mutex
	queue    []*request
	flushing bool

	proofs proofs // of large blobs
}

// Open returns the store in dir, creating the directory if need be. It reads
// nothing of the store, so its cost does not depend on what the store holds.
func Open(dir string, o Options) (*Store, error) {
	if dir == "" || o.MaxBytes < 0 || o.LockWait < 0 {
		return nil, fmt.Errorf("open store %q: give a directory, and no negative limit", dir)
	}
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = os.MkdirAll(dir, dirMode)
	}
	if err != nil {
		return nil, fmt.Errorf("open store: %w", err)
	}
	return &Store{
		dir:       dir,
		indexPath: filepath.Join(dir, indexName),
		maxBytes:  cmp.Or(o.MaxBytes, DefaultMaxBytes),
		lockWait:  cmp.Or(o.LockWait, defaultLockWait),
		boot:      thisBoot(),
		opened:    time.Now(),
		sync:      (*os.File).Sync,
		turn:      make(chan struct{}, 1),
	}, nil
}

// Close releases the store's files. Acknowledged writes are already durable.
func (s *Store) Close() error {
	s.closed.Store(true)
	s.viewMu.Lock()
	defer s.viewMu.Unlock()
	s.dropView()
	return nil
}

// MaxBytes returns the store's size limit.
func (s *Store) MaxBytes() int64 { return s.maxBytes }

// Usage is how full a store is.
type Usage struct {
	Bytes    int64 `json:"bytes"`
	MaxBytes int64 `json:"max_bytes"`
	Entries  int64 `json:"entries"` // blobs and refs
}

// Usage reports the store's size from the index's running totals.
func (s *Store) Usage() (Usage, error) {
	u := Usage{MaxBytes: s.maxBytes}
	fill := func(h header) { u.Bytes, u.Entries = h.bytes(), h.Live }
	err := s.read(exact, func(v *view) error {
		h, err := v.index.readHeader()
		fill(h)
		return err
	}, func(t *txn) error {
		fill(t.header)
		return nil
	})
	return u, ignoreMiss(err)
}
