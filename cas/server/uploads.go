package server

import (
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tollgate-ci/tollgate/cas"
)

// uploads is the unfinished writes. Each is held by one stream, or is parked
// until one resumes it, its time runs out or its room is needed.
type uploads struct {
	store    *cas.Store
	maxCount int
	maxBytes int64
	idle     time.Duration

	mu     sync.Mutex
	byName map[uploadName]*upload
	bytes  int64
}

// upload is one stream's hold on a spool. A client may resume before the server
// knows that its last stream is dead, so a new hold takes the spool from the old.
type upload struct {
	name   uploadName
	parked time.Time   // zero while held; under uploads.mu
	expiry *time.Timer // under uploads.mu

	mu    sync.Mutex
	spool *cas.Spool // nil once taken
	at    int64      // where the stream's next byte belongs
}

// open starts an upload, or resumes it if offset is not 0.
func (us *uploads) open(name uploadName, offset int64) (*upload, error) {
	var discarded []*upload
	defer func() { // outside the lock, since removing a large file takes a while
		for _, u := range discarded {
			u.discard()
		}
	}()
	us.mu.Lock()
	defer us.mu.Unlock()
	u, old := &upload{name: name, at: offset}, us.byName[name]
	if offset != 0 {
		if have := old.size(); offset < 0 || offset > have {
			return nil, invalid("write_offset is %d but %d bytes of %s have arrived: resume from there", offset, have, name.digest)
		}
		if u.spool = old.take(); u.spool == nil {
			return nil, superseded(name)
		}
	} else {
		u.spool = us.store.NewSpool()
	}
	if old != nil {
		us.forget(old)
		discarded = append(discarded, old)
	}
	for len(us.byName) >= us.maxCount || name.digest.Size > us.maxBytes-us.bytes {
		oldest := us.longestParked()
		if oldest == nil {
			discarded = append(discarded, u)
			return nil, status.Errorf(codes.ResourceExhausted, "the cache is at its limit of %d uploads or %d bytes in progress: try again shortly", us.maxCount, us.maxBytes)
		}
		us.forget(oldest)
		discarded = append(discarded, oldest)
	}
	us.byName[name] = u
	us.bytes += name.digest.Size
	return u, nil
}

func (us *uploads) longestParked() (oldest *upload) {
	for _, u := range us.byName {
		if !u.parked.IsZero() && (oldest == nil || u.parked.Before(oldest.parked)) {
			oldest = u
		}
	}
	return oldest
}

// forget needs us.mu.
func (us *uploads) forget(u *upload) {
	if us.byName[u.name] != u {
		return
	}
	delete(us.byName, u.name)
	us.bytes -= u.name.digest.Size
	if u.expiry != nil {
		u.expiry.Stop()
	}
}

func (us *uploads) park(u *upload) {
	us.mu.Lock()
	defer us.mu.Unlock()
	if us.byName[u.name] == u {
		u.parked, u.expiry = time.Now(), time.AfterFunc(us.idle, func() { us.end(u) })
	}
}

func (us *uploads) end(u *upload) {
	us.mu.Lock()
	us.forget(u)
	us.mu.Unlock()
	u.discard()
}

func (us *uploads) discardAll() {
	us.mu.Lock()
	defer us.mu.Unlock()
	for _, u := range us.byName {
		us.forget(u)
		u.discard()
	}
}

func (us *uploads) find(name uploadName) *upload {
	us.mu.Lock()
	defer us.mu.Unlock()
	return us.byName[name]
}

// size returns how many bytes have arrived. u may be nil.
func (u *upload) size() int64 {
	if u == nil {
		return 0
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.spool == nil {
		return 0
	}
	return u.spool.Size()
}

func (u *upload) take() *cas.Spool {
	u.mu.Lock()
	defer u.mu.Unlock()
	spool := u.spool
	u.spool = nil
	return spool
}

func (u *upload) discard() {
	if spool := u.take(); spool != nil {
		spool.Close()
	}
}

// Write skips what has arrived already: the last stream may have delivered more
// after the client asked where to resume. Its errors are gRPC statuses.
func (u *upload) Write(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.spool == nil {
		return 0, superseded(u.name)
	}
	if int64(len(p)) > u.name.digest.Size-u.at {
		return 0, invalid("the data sent as %s is longer than that: send the size of the uncompressed data", u.name.digest)
	}
	if _, err := u.spool.Write(p[min(int64(len(p)), u.spool.Size()-u.at):]); err != nil {
		return 0, rpcError(err)
	}
	u.at += int64(len(p))
	return len(p), nil
}

// commit stores the blob durably if it matches its digest.
func (u *upload) commit() error {
	spool := u.take()
	if spool == nil {
		return superseded(u.name)
	}
	defer spool.Close()
	if got := spool.Digest(); got != u.name.digest {
		return mismatch(u.name.digest, got)
	}
	return rpcError(spool.Commit())
}

func superseded(name uploadName) error {
	return status.Errorf(codes.Aborted, "another stream has taken over this upload of %s: give each upload its own UUID", name.digest)
}
