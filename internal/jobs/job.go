package jobs

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"
)

// State is where a job is in its life.
type State string

// The states. The last four are final.
const (
	Accepted State = "accepted"
	Waiting  State = "waiting"
	Running  State = "running"
	// Done means that the work reached an outcome, good or bad, and Failed that it could not.
	Done      State = "done"
	Failed    State = "failed"
	Cancelled State = "cancelled"
	Expired   State = "expired"
)

// States lists every state.
func States() []State { return []State{Accepted, Waiting, Running, Done, Failed, Cancelled, Expired} }

// Wait names what a job waits for. Its work may name more.
type Wait string

// The waits that a runner knows. A job gives up its slot when it first waits ForQueue,
// so that a halted queue holds up no runs, and a batch can be larger than the slots.
const (
	ForSlot  Wait = "slot"
	ForLane  Wait = "lane"
	ForQueue Wait = "queue"
)

// Kind says which work a job is.
type Kind string

// Job is one piece of long work.
type Job struct {
	ID         string `json:"id"`
	Seq        int64  `json:"seq"`
	Kind       Kind   `json:"kind"`
	State      State  `json:"state"`
	WaitingFor Wait   `json:"waiting_for,omitzero"`
	Detail     string `json:"detail,omitzero"`
	// Attempts counts the times that its work was started.
	Attempts   int             `json:"attempts"`
	Cancelling bool            `json:"cancelling,omitzero"`
	Created    time.Time       `json:"created"`
	Deadline   time.Time       `json:"deadline"`
	Ended      time.Time       `json:"ended,omitzero"`
	Request    json.RawMessage `json:"request"`
	Outcome    string          `json:"outcome,omitzero"`
	Error      string          `json:"error,omitzero"`
	// Result is filled in by Store.Job alone.
	Result json.RawMessage `json:"result,omitzero"`
}

// record is a job with what only the runner needs.
type record struct {
	Job
	Digest  string `json:"digest"`
	Lane    string `json:"lane,omitzero"`
	Crashes int    `json:"crashes,omitzero"`
	// Working is set while an attempt is under way, so it outlives only a crash.
	Working bool `json:"working,omitzero"`
}

// The errors that a caller can remedy.
var (
	ErrNotFound = errors.New("there is no such job; check the id, and note that finished jobs are pruned")
	ErrKeyTaken = errors.New("that Idempotency-Key was used for another request; use a new key for each")
	ErrFull     = errors.New("too many jobs are unfinished; try again later, or cancel some")
	ErrStopping = errors.New("the service is stopping; try again when it is back")
)

// Job returns a job with its result.
func (s *Store) Job(ctx context.Context, id string) (Job, error) {
	found, err := read[Job](ctx, s, `jobs WHERE id = ?`, id)
	if err != nil {
		return Job{}, err
	} else if len(found) == 0 {
		return Job{}, ErrNotFound
	}
	j := found[0]
	if j.State == Done {
		err = s.db.Read(ctx, func(tx *sql.Tx) error {
			return tx.QueryRow(`SELECT doc FROM results WHERE id = ?`, id).Scan((*[]byte)(&j.Result))
		})
	}
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound // It was pruned meanwhile.
	}
	return j, err
}

// Jobs lists the jobs in a state, or with none all of them.
func (s *Store) Jobs(ctx context.Context, state State, p Page) ([]Job, error) {
	return read[Job](ctx, s, `jobs WHERE @state IN ('', state) AND`+paged, p.args(sql.Named("state", state))...)
}

// Counts returns how many jobs are in each state.
func (s *Store) Counts(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	return counts, s.db.Read(ctx, func(tx *sql.Tx) error {
		for _, state := range States() {
			var n int
			if err := tx.QueryRow(`SELECT count(*) FROM jobs WHERE state = ?`, state).Scan(&n); err != nil {
				return err
			}
			counts[string(state)] = n
		}
		return nil
	})
}

// Repeat returns the job that an earlier request with this key made, or ErrNotFound.
func (s *Store) Repeat(ctx context.Context, key, digest string) (Job, error) {
	found, err := read[record](ctx, s, `jobs WHERE key = ?`, key)
	switch {
	case err != nil:
		return Job{}, err
	case len(found) == 0:
		return Job{}, ErrNotFound
	case found[0].Digest != digest:
		return Job{}, ErrKeyTaken
	}
	return s.Job(ctx, found[0].ID)
}

func (s *Store) insert(ctx context.Context, r *record, key string) error {
	return s.write(ctx, func(tx *sql.Tx) error {
		if err := tx.QueryRow(`INSERT INTO jobs (id, key, state, doc) VALUES (?, nullif(?, ''), ?, ?) RETURNING seq`, r.ID, key, r.State, encode(*r)).Scan(&r.Seq); err != nil {
			return err
		}
		return s.emit(tx, JobEvent, encode(r.Job))
	})
}

func (s *Store) update(r record) error {
	result := r.Result
	r.Result = nil
	return s.write(context.Background(), func(tx *sql.Tx) error {
		_, err := tx.Exec(`UPDATE jobs SET state = ?, ended = ?, doc = ? WHERE id = ?`, r.State, millis(r.Ended), encode(r), r.ID)
		if err == nil && r.State == Done {
			_, err = tx.Exec(`INSERT INTO results VALUES (?, ?)`, r.ID, []byte(result))
		}
		if err == nil && !r.Ended.IsZero() {
			err = s.prune(tx)
		}
		if err != nil {
			return err
		}
		return s.emit(tx, JobEvent, encode(r.Job))
	})
}

func (s *Store) prune(tx *sql.Tx) error {
	_, err := tx.Exec(`DELETE FROM jobs WHERE ended < ? OR seq IN (SELECT seq FROM jobs WHERE ended NOT NULL ORDER BY ended DESC, seq DESC LIMIT -1 OFFSET ?)`,
		time.Now().Add(-s.limits.Age).UnixMilli(), s.limits.Kept)
	return err
}

func millis(t time.Time) sql.NullInt64 {
	return sql.NullInt64{Int64: t.UnixMilli(), Valid: !t.IsZero()}
}
