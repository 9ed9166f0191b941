package queue

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tollgate-ci/tollgate/internal/keys"
)

const (
	// snapshotEvery bounds what a party folds at start-up.
	snapshotEvery   = 256
	snapshotVersion = 1
	retryPause      = 200 * time.Millisecond
)

// ClientOptions say who a client is, and what it knows already.
type ClientOptions struct {
	Party string
	// Key signs the party's records, if it is the owner's.
	Key ed25519.PrivateKey
	// Witness is a position seen earlier, which the log must still have.
	Witness Position
	// Outage is how long to keep trying a log that has stopped answering.
	Outage time.Duration
}

// Client keeps a State in step with a Log. It is safe for concurrent use.
type Client struct {
	log Log
	o   ClientOptions

	mu    sync.Mutex // never held across a call on the log
	state *State
	at    Position
}

type snapshot struct {
	Version int `json:"version"`
	Position
	State *State `json:"state"`
}

// Connect folds a log, from its snapshot if it has one.
func Connect(ctx context.Context, log Log, o ClientOptions) (*Client, error) {
	c := &Client{log: log, state: NewState(log.Name())}
	data, err := log.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	if snap, ok := openSnapshot(data, log.Name()); ok {
		c.state, c.at = snap.State, snap.Position
	}
	if o.Witness.Seq > 0 && o.Witness != c.at {
		if _, err := log.Read(ctx, o.Witness, 0); err != nil {
			return nil, err
		}
	}
	err = c.Sync(ctx)
	c.o = o // Only now is an outage waited out.
	return c, err
}

// A snapshot is its checksum, a newline and JSON. One that does not open is skipped.
func sealSnapshot(s snapshot) ([]byte, error) {
	data, err := json.Marshal(s)
	return append([]byte(Position{}.Next(data).Hash+"\n"), data...), err
}

func openSnapshot(data []byte, name string) (s snapshot, ok bool) {
	sum, body, _ := bytes.Cut(data, []byte("\n"))
	s.State = NewState(name)
	return s, string(sum) == (Position{}).Next(body).Hash && json.Unmarshal(body, &s) == nil && s.Version == snapshotVersion
}

// Party returns the name that the client acts in.
func (c *Client) Party() string { return c.o.Party }

// Position returns how far the client has read.
func (c *Client) Position() Position {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.at
}

// View lends the state to read. Nothing of it may be kept without copying.
func (c *Client) View(read func(*State)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	read(c.state)
}

// Sync folds all that the log holds now.
func (c *Client) Sync(ctx context.Context) error {
	for {
		if n, err := c.read(ctx, c.Position(), 0); n == 0 || err != nil {
			return err
		}
	}
}

// Wait returns once the client has read past seq, or after limit.
func (c *Client) Wait(ctx context.Context, seq Seq, limit time.Duration) error {
	at := c.Position()
	if at.Seq > seq {
		return nil
	}
	_, err := c.read(ctx, at, max(limit, time.Millisecond))
	return err
}

func (c *Client) read(ctx context.Context, after Position, wait time.Duration) (int, error) {
	records, err := persist(ctx, c.o.Outage, func() ([]Stored, error) { return c.log.Read(ctx, after, wait) })
	return len(records), errors.Join(err, c.fold(records...))
}

// fold applies the records that another goroutine has not.
func (c *Client) fold(records ...Stored) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range records {
		if r.Seq <= c.at.Seq {
			continue
		}
		if r.Position != c.at.Next(r.Body) {
			return fmt.Errorf("%w: record %d does not follow from record %d", ErrLost, r.Seq, c.at.Seq)
		}
		c.state.Apply(r.Line())
		c.at = r.Position
	}
	return nil
}

// persist repeats a call while the log is unreachable, for a time.
func persist[T any](ctx context.Context, outage time.Duration, call func() (T, error)) (T, error) {
	var down time.Time
	for {
		result, err := call()
		if down.IsZero() {
			down = time.Now()
		}
		if !errors.Is(err, ErrUnreachable) || time.Since(down) >= outage {
			return result, err
		}
		select {
		case <-ctx.Done():
			return result, context.Cause(ctx)
		case <-time.After(retryPause):
		}
	}
}

// RefusedError is a record that the fold would not apply. It is never appended.
type RefusedError struct {
	Type    Type
	Verdict Verdict
	Why     string
}

func (e *RefusedError) Error() string {
	return fmt.Sprintf("that %s would be %s: %s", e.Type, e.Verdict, e.Why)
}

// Do appends the record that decide makes of the state, and returns its id. If
// the log has grown meanwhile, it asks again. If decide returns nil, so does Do,
// with id zero. The record's party and epoch are filled in.
func (c *Client) Do(ctx context.Context, decide func(*State) *Record) (Seq, error) {
	for fresh := false; ; fresh = true {
		body, at, err := c.prepare(decide)
		if body == nil && (err == nil || fresh) {
			return 0, err
		}
		if body != nil {
			// Once sent, the outcome has to be learnt, whatever becomes of ctx.
			key, sending := rand.Text(), context.WithoutCancel(ctx)
			stored, err := persist(sending, c.o.Outage, func() (Stored, error) { return c.log.Append(sending, at, key, body) })
			if err == nil {
				err = c.fold(stored)
				c.save(ctx, stored.Seq)
				return stored.Seq, err
			} else if !errors.Is(err, ErrConflict) {
				return 0, err
			}
		}
		if err := c.Sync(ctx); err != nil {
			return 0, err
		}
	}
}

func (c *Client) prepare(decide func(*State) *Record) ([]byte, Position, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.state
	r := decide(s)
	if r == nil {
		return nil, c.at, nil
	}
	if r.Party, r.Epoch = c.o.Party, max(s.Epoch, 0); r.Type.Closing() {
		r.Epoch = s.Epoch + 1
	}
	if r.Type == Grant {
		r.Expiry = r.Epoch + Epoch(s.Span)
	}
	if r.Type == Charter && c.o.Key != nil {
		r.OwnerKey, r.Log = keys.Format(c.o.Key.Public().(ed25519.PublicKey)), s.Name+"#"+rand.Text()
	}
	body, err := json.Marshal(r)
	if err != nil {
		return nil, c.at, err
	}
	if key, log := s.signer(r); key != "" && c.o.Key != nil {
		body = sign(body, c.o.Key, log, s.Seq+1)
	}
	s.Seq++
	verdict, why := s.judge(Stored{At: s.At, Body: body}.Line(), &Record{})
	if s.Seq--; verdict != Applied {
		return nil, c.at, &RefusedError{r.Type, verdict, why}
	}
	return body, c.at, nil
}

// save leaves the snapshot to whoever appends a round record.
func (c *Client) save(ctx context.Context, appended Seq) {
	if appended%snapshotEvery != 0 {
		return
	}
	c.mu.Lock()
	at := c.at
	data, err := sealSnapshot(snapshot{snapshotVersion, at, c.state})
	c.mu.Unlock()
	if err == nil {
		_ = c.log.SaveSnapshot(ctx, at.Seq, data) // Without it, parties only fold more.
	}
}
