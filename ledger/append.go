package ledger

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tollgate-ci/tollgate/internal/proc"
)

// request is one call of Append, waiting to be committed.
type request struct {
	rows []Row
	done chan error
}

// Append adds rows in one durable transaction: all of them, consecutively, or
// none. It fills in Seq, At, Owner and Hash in the slice that it is given.
// Concurrent calls share a commit.
//
// A start or run row is owned by this process, and stays open until a finish
// or run-end row closes it, or [Ledger.Recover] does.
//
// If ctx ends first, nothing is written. To record a cancellation, pass
// [context.WithoutCancel]; the wait is still bounded.
func (l *Ledger) Append(ctx context.Context, rows ...Row) error {
	if err := ctx.Err(); err != nil || len(rows) == 0 {
		return err
	}
	var self json.RawMessage
	for i := range rows {
		r := &rows[i]
		if err := r.prepare(); err != nil {
			return fmt.Errorf("ledger: cannot append row %d of %d: %w", i+1, len(rows), err)
		}
		r.Owner = nil
		if _, opens, _ := r.task(); opens {
			if self == nil {
				self, _ = json.Marshal(proc.Self()) // strings and integers always encode
			}
			r.Owner = self
		}
	}

	req := &request{rows: rows, done: make(chan error, 1)}
	l.mu.Lock()
	l.waiting = append(l.waiting, req)
	l.mu.Unlock()
	select {
	case err := <-req.done:
		return err
	case l.turn <- struct{}{}:
		if len(req.done) == 0 {
			l.commitWaiting(ctx)
		}
		<-l.turn
	case <-ctx.Done():
	}
	if l.withdraw(req) {
		return ctx.Err()
	}
	return <-req.done
}

// commitWaiting answers every waiting request, unless ctx ends before it has
// the lock: one caller's cancellation must not fail another's rows.
func (l *Ledger) commitWaiting(ctx context.Context) {
	var group []*request
	err := l.db.Write(ctx, func(tx *sql.Tx) error {
		group = l.takeWaiting()
		batches := make([][]Row, len(group))
		for i, req := range group {
			batches[i] = req.rows
		}
		return insert(tx, batches...)
	})
	if group == nil && ctx.Err() == nil {
		group = l.takeWaiting()
	}
	for _, req := range group {
		req.done <- err
	}
}

func (l *Ledger) takeWaiting() []*request {
	l.mu.Lock()
	defer l.mu.Unlock()
	group := l.waiting
	l.waiting = nil
	return group
}

// withdraw removes req, and reports whether it was still waiting.
func (l *Ledger) withdraw(req *request) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.waiting, req)
	if i >= 0 {
		l.waiting = slices.Delete(l.waiting, i, i+1)
	}
	return i >= 0
}
