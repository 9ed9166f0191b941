package ledger

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"

	"github.com/tollgate-ci/tollgate/internal/proc"
)

// Recover closes as [Crashed] each open start and run whose owner is provably
// dead, and returns how many it closed. Each is closed once, however many
// processes race. It reads only the open rows, and with nothing to close it
// takes no lock.
func (l *Ledger) Recover(ctx context.Context) (int, error) {
	var closers []Row
	find := func(tx *sql.Tx) (err error) {
		closers, err = crashes(ctx, tx)
		return err
	}
	if err := l.db.Read(ctx, find); err != nil || len(closers) == 0 {
		return 0, err
	}
	err := l.db.Write(ctx, func(tx *sql.Tx) error {
		// Since the snapshot, an owner may have finished, or a peer recovered.
		if err := find(tx); err != nil {
			return err
		}
		return insert(tx, closers)
	})
	if err != nil {
		return 0, err
	}
	return len(closers), nil
}

// crashes returns a closing row for each task that a dead owner left open, attempts before runs.
func crashes(ctx context.Context, tx *sql.Tx) ([]Row, error) {
	var closers []Row
	deaths := map[string]string{}
	err := scan(ctx, tx, projected("unfinished")+" ORDER BY p.kind DESC, p.seq", nil, func(r *Row) bool {
		reason, known := deaths[string(r.Owner)]
		if !known {
			var owner proc.Owner
			if json.Unmarshal(r.Owner, &owner) == nil && owner.Liveness() == proc.Dead {
				reason = fmt.Sprintf("process %d died before it recorded an outcome", owner.PID)
			}
			deaths[string(r.Owner)] = reason
		}
		if reason == "" {
			return true
		}
		kind := KindFinish
		if r.Kind == KindRun {
			kind = KindRunEnd
		}
		closers = append(closers, Row{
			Kind: kind, Origin: r.Origin, Attempt: r.Attempt, Gate: r.Gate, Unit: r.Unit,
			Input: r.Input, Outcome: Crashed, Reason: reason,
		})
		return true
	})
	return closers, err
}
