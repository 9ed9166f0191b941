package cas

import (
	"errors"
	"fmt"
	"syscall"
)

var (
	// ErrNotFound means that the store does not hold the blob or ref.
	ErrNotFound = errors.New("not in the store")
	// ErrCorrupt means that an entry was damaged and has been dropped, so
	// writing it again repairs it. Such an error is ErrNotFound too.
	ErrCorrupt = errors.New("damaged on disk")
	// ErrBusy means that the wait for the writer lock ran out.
	ErrBusy = errors.New("the store is busy")
	// ErrClosed means that the store was used after Close.
	ErrClosed = errors.New("the store is closed")

	errDamaged = fmt.Errorf("%w, so %w", ErrCorrupt, ErrNotFound)
	errCleared = errors.New("the store was deleted during the write: write it again")
	errIndex   = errors.New("the store's index is damaged")
)

// TooLargeError refuses a write that could never fit. Nothing of it is stored.
type TooLargeError struct {
	Size  int64 // for a stream, the bytes read before giving up
	Limit int64
	Ref   bool // the limit is MaxRefBytes, not the store's size
}

func (e *TooLargeError) Error() string {
	if e.Ref {
		return fmt.Sprintf("a ref of %d bytes is over the limit of %d: store the value as a blob", e.Size, e.Limit)
	}
	return fmt.Sprintf("%d bytes do not fit in a store limited to %d: raise its size limit", e.Size, e.Limit)
}

// NoSpace reports whether a write failed for want of room: in the store, on the
// disk, in a quota or under a limit on file size.
func NoSpace(err error) bool {
	_, tooLarge := errors.AsType[*TooLargeError](err)
	return tooLarge || diskFull(err) || errors.Is(err, syscall.EFBIG)
}
