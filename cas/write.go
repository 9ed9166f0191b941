package cas

import (
	"bytes"
	"maps"
	"runtime"
	"slices"
)

// Ref is a small mutable record. The last write wins.
type Ref struct {
	Key   Hash
	Value []byte
	// Merge, if set, gives the value to store in place of Value. It is called
	// under the writer lock with the present value, or nil if there is none,
	// and is called again if the store has to be repaired meanwhile. It runs on
	// another goroutine and must not use the store.
	Merge func(old []byte) []byte
}

// Batch is what one Write stores.
type Batch struct {
	Blobs [][]byte
	Refs  []Ref
}

// request is a batch, less its large blobs, waiting for a commit.
type request struct {
	blobs   []record
	refs    []Ref
	size    int64
	refused error // this request's own failure, which spares the rest of its group
	done    chan error
}

// Write stores a batch and returns once it is durable. Its blobs become visible
// and durable no later than its refs, and no other write comes between its
// merges. What the store already holds intact is not written again. After an
// error, part of the batch may be stored.
func (s *Store) Write(b Batch) error {
	req := &request{refs: b.Refs, done: make(chan error, 1)}
	var large [][]byte
	var total int64
	for _, data := range b.Blobs {
		total += int64(len(data))
		if len(data) > maxPackedBlob {
			large = append(large, data)
		} else if len(data) > 0 {
			req.blobs = append(req.blobs, blobRecord(Sum(data), data))
			req.size += recordHeader + int64(len(data))
		}
	}
	for _, ref := range b.Refs {
		if err := s.checkRef(ref.Value); err != nil {
			return err
		}
		total += int64(len(ref.Value))
		req.size += recordHeader + int64(len(ref.Value))
	}
	if err := s.checkFits(total); err != nil {
		return err
	}
	for _, data := range large {
		if err := s.writeLarge(data); err != nil {
			return err
		}
	}
	if req.size == 0 {
		return nil
	}

	s.queueMu.Lock()
	s.queue = append(s.queue, req)
	if !s.flushing {
		s.flushing = true
		go s.flush()
	}
	s.queueMu.Unlock()
	return <-req.done
}

func (s *Store) checkFits(size int64) error {
	if size > s.maxBytes {
		return &TooLargeError{Size: size, Limit: s.maxBytes}
	}
	return nil
}

func (s *Store) checkRef(value []byte) error {
	if len(value) > MaxRefBytes {
		return &TooLargeError{Size: int64(len(value)), Limit: MaxRefBytes, Ref: true}
	}
	return s.checkFits(int64(len(value)))
}

// packBytes is the size at which a pack is full. Much larger, and evicting one
// would copy a good part of the store; much smaller, and syncs multiply.
func (s *Store) packBytes() int64 { return min(max(s.maxBytes/16, 4<<10), maxPackBytes) }

// flush commits the queue in groups that share a sync, until it is empty.
func (s *Store) flush() {
	for group := s.nextGroup(); len(group) > 0; group = s.nextGroup() {
		err := s.locked(func(t *txn) error { return t.commit(group) })
		for _, req := range group {
			if err != nil {
				req.refused = err
			}
			req.done <- req.refused
		}
		runtime.Gosched() // lets the writers just released join the next group
	}
}

func (s *Store) nextGroup() []*request {
	s.queueMu.Lock()
	defer s.queueMu.Unlock()
	n := 0
	for size := int64(0); n < len(s.queue); n++ {
		if size += s.queue[n].size; n > 0 && size > s.packBytes() {
			break
		}
	}
	group := slices.Clone(s.queue[:n])
	s.queue = slices.Delete(s.queue, 0, n)
	s.flushing = n > 0
	return group
}

func (t *txn) commit(group []*request) error {
	records, err := t.resolve(group)
	if err != nil {
		return err
	}
	fresh, err := t.notHeld(records)
	if err != nil || len(fresh) == 0 {
		return err
	}
	if !t.fits(measure(fresh)) {
		// Eviction may take records that were counted as held.
		if err := t.makeRoom(measure(records)); err != nil {
			return err
		}
		if fresh, err = t.notHeld(records); err != nil {
			return err
		}
	}
	size, count := measure(fresh)
	if err := t.reserve(count); err != nil {
		return err
	}
	if err := t.append(fresh, func(int) uint16 { return t.Clock }); err != nil {
		return err
	}
	t.tick(size)
	return nil
}

func measure(records []record) (size, count int64) {
	for _, r := range records {
		size += r.size()
	}
	return size, int64(len(records))
}

// resolve runs the group's merges in order, and returns its blobs and then the
// final value of each of its refs.
func (t *txn) resolve(group []*request) ([]record, error) {
	var records []record
	values := map[Hash][]byte{}
	for _, req := range group {
		own := map[Hash][]byte{}
		req.refused = nil
		for _, ref := range req.refs {
			value := ref.Value
			if ref.Merge != nil {
				old, err := t.present(ref.Key, own, values)
				if err != nil {
					return nil, err
				}
				value = ref.Merge(old)
			}
			if req.refused = t.store.checkRef(value); req.refused != nil {
				break
			}
			own[ref.Key] = value
		}
		if req.refused == nil {
			records = append(records, req.blobs...)
			maps.Copy(values, own)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(values), func(a, b Hash) int { return bytes.Compare(a[:], b[:]) }) {
		records = append(records, refRecord(key, values[key]))
	}
	return records, nil
}

// present returns a copy of a ref's value, looking first among those pending.
func (t *txn) present(key Hash, pending ...map[Hash][]byte) ([]byte, error) {
	for _, values := range pending {
		if value, ok := values[key]; ok {
			return append([]byte{}, value...), nil
		}
	}
	r, err := t.get(refID(key))
	return r.value, ignoreMiss(err)
}

// notHeld returns the records that have to be written, each once.
func (t *txn) notHeld(records []record) ([]record, error) {
	fresh := make([]record, 0, len(records))
	seen := make(map[entryID]bool, len(records))
	for _, r := range records {
		if seen[r.id] {
			continue
		}
		seen[r.id] = true
		held, err := t.get(r.id)
		if ignoreMiss(err) != nil {
			return nil, err
		}
		if err != nil || !bytes.Equal(held.value, r.value) {
			fresh = append(fresh, r)
		}
	}
	return fresh, nil
}
