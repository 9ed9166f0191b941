package queue

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strconv"
	"time"
)

// Position is a place in a log. Its hash covers every record up to there, so it
// also tells one history from another. The zero Position is the start.
type Position struct {
	Seq  Seq    `json:"seq"`
	Hash string `json:"hash"`
}

// Next returns the position after a record with that body. The time is left out,
// so that an appender can work it out.
func (p Position) Next(body []byte) Position {
	sum := sha256.Sum256(append([]byte(p.Hash), body...))
	return Position{p.Seq + 1, hex.EncodeToString(sum[:])}
}

// Stored is a record as a log holds it.
type Stored struct {
	Position
	// At is in milliseconds since 1970, and never decreases along a log.
	At int64
	// Body is a JSON object with at least one member, and without the time.
	Body []byte
}

// Line returns the record as the fold reads it.
func (s Stored) Line() string {
	return `{"at":` + strconv.FormatInt(s.At, 10) + "," + string(s.Body[min(1, len(s.Body)):])
}

var (
	// ErrConflict means that the log has grown since the position given.
	ErrConflict = errors.New("the log has grown")
	// ErrLost means that the log no longer holds a record that was seen in it.
	ErrLost = errors.New("the landing log has lost records")
	// ErrUnreachable means that the store did not answer, and may yet.
	ErrUnreachable = errors.New("the landing log cannot be reached")
)

// Log is a store for one target's records. It is safe for concurrent use. Read
// and Append return ErrLost if the log does not have the position given.
type Log interface {
	// Name identifies the log to all its parties.
	Name() string
	// Read returns some of the records that follow a position, in order. If there
	// are none it waits for one, but no longer than wait, which may be zero.
	Read(ctx context.Context, after Position, wait time.Duration) ([]Stored, error)
	// Append adds a record if the log ends at the position given, and otherwise
	// returns ErrConflict. If the record after that position has the same key, it
	// is the same append, and is returned again.
	Append(ctx context.Context, after Position, key string, body []byte) (Stored, error)
	// Snapshot returns the data last saved, or nil.
	Snapshot(ctx context.Context) ([]byte, error)
	// SaveSnapshot keeps data, unless a snapshot of a later record is there.
	SaveSnapshot(ctx context.Context, at Seq, data []byte) error
	// Restart sets the log's records and snapshot aside, and leaves it empty.
	// It returns where they now are, or "" if there were none.
	Restart(ctx context.Context) (string, error)
	Close() error
}
