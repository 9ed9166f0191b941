// Package embedded keeps landing logs in one SQLite file, which any number of
// processes on a host may share.
package embedded

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/tollgate-ci/tollgate/internal/sqlitedb"
	"github.com/tollgate-ci/tollgate/queue"
)

// page is the most records that one Read returns.
const page = 512

// A row's aside is empty until Restart labels it.
var schema = sqlitedb.Options{Name: "landing log", Migrations: []string{`
CREATE TABLE records (
	log TEXT NOT NULL, aside TEXT NOT NULL, seq INTEGER NOT NULL,
	at INTEGER NOT NULL, hash TEXT NOT NULL, key TEXT NOT NULL, body BLOB,
	PRIMARY KEY (log, aside, seq)
) WITHOUT ROWID;
CREATE TABLE snapshots (
	log TEXT NOT NULL, aside TEXT NOT NULL, seq INTEGER NOT NULL, data BLOB,
	PRIMARY KEY (log, aside)
)`}}

// Log is a queue.Log.
type Log struct {
	db   *sqlitedb.DB
	bell *bell
	name string
}

// Open opens the log of that name in the file at path, creating it as needed.
func Open(ctx context.Context, path, name string) (*Log, error) {
	db, err := sqlitedb.Open(ctx, path, schema)
	if err != nil {
		return nil, err
	}
	bell, err := openBell(db.Path() + "-bell")
	if err != nil {
		return nil, errors.Join(fmt.Errorf("landing log: %w; check that it is a file that you may write to", err), db.Close())
	}
	return &Log{db, bell, name}, nil
}

// Name implements queue.Log.
func (l *Log) Name() string { return l.name }

// Close implements queue.Log.
func (l *Log) Close() error { return errors.Join(l.db.Close(), l.bell.file.Close()) }

// Read implements queue.Log.
func (l *Log) Read(ctx context.Context, after queue.Position, wait time.Duration) ([]queue.Stored, error) {
	limit := time.NewTimer(wait)
	defer limit.Stop()
	for {
		// Taken before the query, so that no append falls between the two.
		tone := l.bell.tone()
		var records []queue.Stored
		err := l.db.Read(ctx, func(tx *sql.Tx) (err error) {
			if _, err = l.find(tx, after); err == nil {
				records, _, err = l.following(tx, after.Seq, page)
			}
			return err
		})
		if err != nil || len(records) > 0 || wait <= 0 {
			return records, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-limit.C:
			return nil, nil
		case <-l.bell.changed(tone):
		}
	}
}

// Append implements queue.Log. The record is on disk when it returns.
func (l *Log) Append(ctx context.Context, after queue.Position, key string, body []byte) (queue.Stored, error) {
	record := queue.Stored{Position: after.Next(body), Body: body}
	err := l.db.Write(ctx, func(tx *sql.Tx) error {
		last, err := l.find(tx, after)
		if err != nil {
			return err
		}
		next, nextKey, err := l.following(tx, after.Seq, 1)
		switch {
		case err != nil:
			return err
		case len(next) > 0 && nextKey != key:
			return queue.ErrConflict
		case len(next) > 0:
			record = next[0]
			return nil
		}
		record.At = max(last, time.Now().UnixMilli())
		_, err = tx.Exec("INSERT INTO records VALUES (?, '', ?, ?, ?, ?, ?)", l.name, record.Seq, record.At, record.Hash, key, body)
		return err
	})
	if err != nil {
		return queue.Stored{}, err
	}
	l.bell.ring()
	return record, nil
}

// find returns the time of the record at p, which the log must have.
func (l *Log) find(tx *sql.Tx, p queue.Position) (at int64, err error) {
	if p == (queue.Position{}) {
		return 0, nil
	}
	err = tx.QueryRow("SELECT at FROM records WHERE log = ? AND aside = '' AND seq = ? AND hash = ?", l.name, p.Seq, p.Hash).Scan(&at)
	if errors.Is(err, sql.ErrNoRows) {
		err = lost(p.Seq)
	}
	return at, err
}

// following returns up to n records after seq, and the key of the last.
func (l *Log) following(tx *sql.Tx, seq queue.Seq, n int) (records []queue.Stored, key string, err error) {
	rows, err := tx.Query("SELECT seq, at, hash, key, body FROM records WHERE log = ? AND aside = '' AND seq > ? ORDER BY seq LIMIT ?", l.name, seq, n)
	if err != nil {
		return nil, "", err
	}
	defer rows.Close()
	for rows.Next() {
		var r queue.Stored
		if err := rows.Scan(&r.Seq, &r.At, &r.Hash, &key, &r.Body); err != nil {
			return nil, "", err
		}
		if seq++; r.Seq != seq {
			return nil, "", lost(seq)
		}
		records = append(records, r)
	}
	return records, key, rows.Err()
}

func lost(seq queue.Seq) error {
	return fmt.Errorf("%w: record %d is gone or has been replaced", queue.ErrLost, seq)
}

// Snapshot implements queue.Log.
func (l *Log) Snapshot(ctx context.Context) (data []byte, err error) {
	err = l.db.Read(ctx, func(tx *sql.Tx) error {
		return tx.QueryRow("SELECT data FROM snapshots WHERE log = ? AND aside = ''", l.name).Scan(&data)
	})
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return data, err
}

// SaveSnapshot implements queue.Log.
func (l *Log) SaveSnapshot(ctx context.Context, at queue.Seq, data []byte) error {
	return l.db.Write(ctx, func(tx *sql.Tx) error {
		_, err := tx.Exec(`INSERT INTO snapshots VALUES (?, '', ?, ?)
			ON CONFLICT DO UPDATE SET seq = excluded.seq, data = excluded.data WHERE excluded.seq >= seq`, l.name, at, data)
		return err
	})
}

// Restart implements queue.Log. The old rows stay in the file, under a label.
func (l *Log) Restart(ctx context.Context) (string, error) {
	label := time.Now().UTC().Format("20060102T150405Z-") + rand.Text()[:8]
	var moved int64
	err := l.db.Write(ctx, func(tx *sql.Tx) error {
		for _, table := range []string{"records", "snapshots"} {
			result, err := tx.Exec("UPDATE "+table+" SET aside = ? WHERE log = ? AND aside = ''", label, l.name)
			if err != nil {
				return err
			}
			n, err := result.RowsAffected()
			if err != nil {
				return err
			}
			moved += n
		}
		return nil
	})
	if err != nil || moved == 0 {
		return "", err
	}
	l.bell.ring()
	return fmt.Sprintf("the rows of %s with aside = '%s'", l.db.Path(), label), nil
}
