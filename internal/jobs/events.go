package jobs

import (
	"context"
	"database/sql"
	"encoding/json"
)

// EventType says what an event's data is.
type EventType string

// The types of event. Each but a gap carries the value of that name.
const (
	JobEvent     EventType = "job"
	SweepEvent   EventType = "sweep"
	FindingEvent EventType = "finding"
	// GapEvent stands for events that are not kept.
	GapEvent EventType = "gap"
)

// Event is one change. Ids are consecutive, across restarts too.
type Event struct {
	ID   int64
	Type EventType
	Data json.RawMessage
}

const eventsPerRead = 100

func (s *Store) emit(tx *sql.Tx, kind EventType, data []byte) error {
	var id int64
	if err := tx.QueryRow(`INSERT INTO events (type, doc) VALUES (?, ?) RETURNING seq`, kind, data).Scan(&id); err != nil {
		return err
	}
	_, err := tx.Exec(`DELETE FROM events WHERE seq <= ?`, id-int64(s.limits.Events))
	return err
}

// LastEvent returns the id of the latest event, or zero.
func (s *Store) LastEvent(ctx context.Context) (id int64, err error) {
	err = s.db.Read(ctx, func(tx *sql.Tx) error { return tx.QueryRow(`SELECT coalesce(max(seq), 0) FROM events`).Scan(&id) })
	return id, err
}

// Events returns the next few events after an id, and a channel that is closed when
// there may be later ones. Nothing is held for a reader, so a slow one costs nothing.
func (s *Store) Events(ctx context.Context, after int64) (events []Event, more <-chan struct{}, err error) {
	s.mu.Lock()
	more = s.grew
	s.mu.Unlock()
	err = s.db.Read(ctx, func(tx *sql.Tx) error {
		var first, last int64
		if err := tx.QueryRow(`SELECT coalesce((SELECT min(seq) FROM events), 1), coalesce((SELECT max(seq) FROM events), 0)`).Scan(&first, &last); err != nil {
			return err
		}
		if after < first-1 || after > last {
			after = first - 1
			events = append(events, Event{after, GapEvent, []byte("{}")})
		}
		rows, err := tx.Query(`SELECT seq, type, doc FROM events WHERE seq > ? ORDER BY seq LIMIT ?`, after, eventsPerRead)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			var e Event
			if err := rows.Scan(&e.ID, &e.Type, (*[]byte)(&e.Data)); err != nil {
				return err
			}
			events = append(events, e)
		}
		return rows.Err()
	})
	return events, more, err
}
