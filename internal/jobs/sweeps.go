package jobs

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// BudgetPeriod is the time over which a sweep budget is counted.
const BudgetPeriod = time.Hour

// SweepState says how far a sweep got.
type SweepState string

// The states of a sweep.
const (
	Sweeping    SweepState = "running"
	Swept       SweepState = "done"
	OverBudget  SweepState = "over_budget"
	Interrupted SweepState = "interrupted"
	SweepFailed SweepState = "failed"
)

// Sweep is the one full run of a tip.
type Sweep struct {
	Seq        int64      `json:"seq"`
	Repository string     `json:"repository"`
	Tip        string     `json:"tip"`
	State      SweepState `json:"state"`
	Started    time.Time  `json:"started"`
	// Deadline is when its share of the budget runs out.
	Deadline time.Time `json:"deadline"`
	Ended    time.Time `json:"ended,omitzero"`
	// Failures counts the units that failed, whether or not that is news.
	Failures int    `json:"failures"`
	Error    string `json:"error,omitzero"`
}

// Finding is a failure as a sweep first saw it.
type Finding struct {
	Seq        int64     `json:"seq"`
	Repository string    `json:"repository"`
	Tip        string    `json:"tip"`
	Unit       string    `json:"unit"`
	Signature  string    `json:"signature"`
	Output     string    `json:"output"`
	At         time.Time `json:"at"`
}

// allowance returns how long a sweep may take, given those that ended within the
// period, newest first. It is zero unless there is room for twice the last one, or
// the whole budget is free, since a tip whose sweep is cut short gets no other.
func allowance(budget time.Duration, recent []Sweep) time.Duration {
	left := budget
	for _, s := range recent {
		left -= max(s.Ended.Sub(s.Started), 0)
	}
	if len(recent) > 0 && left < min(budget, 2*recent[0].Ended.Sub(recent[0].Started)) {
		return 0
	}
	return left
}

// BeginSweep claims a tip for good. It returns nil if the tip has had its sweep, or
// if the repository's budget has no room now.
func (s *Store) BeginSweep(ctx context.Context, repository, tip string, budget time.Duration, now time.Time) (*Sweep, error) {
	if same, err := read[Sweep](ctx, s, `sweeps WHERE repository = ? AND tip = ?`, repository, tip); err != nil || len(same) > 0 {
		return nil, err
	}
	recent, err := read[Sweep](ctx, s, `sweeps WHERE repository = ? AND ended > ? ORDER BY ended DESC`, repository, now.Add(-BudgetPeriod).UnixMilli())
	allowed := allowance(budget, recent)
	if err != nil || allowed <= 0 {
		return nil, err
	}
	sweep := &Sweep{Repository: repository, Tip: tip, State: Sweeping, Started: now.UTC(), Deadline: now.UTC().Add(allowed)}
	return sweep, s.write(ctx, func(tx *sql.Tx) error {
		if err := tx.QueryRow(`INSERT INTO sweeps (repository, tip, doc) VALUES (?, ?, ?) RETURNING seq`, repository, tip, encode(*sweep)).Scan(&sweep.Seq); err != nil {
			return err
		}
		return s.emit(tx, SweepEvent, encode(*sweep))
	})
}

// EndSweep records a sweep's end and its findings, and returns those that are new.
func (s *Store) EndSweep(ctx context.Context, sweep Sweep, found []Finding) (news []Finding, err error) {
	sweep.Failures = len(found)
	err = s.write(ctx, func(tx *sql.Tx) error {
		for _, f := range found {
			f.Repository, f.Tip, f.At = sweep.Repository, sweep.Tip, sweep.Ended
			err := tx.QueryRow(`INSERT OR IGNORE INTO findings (repository, unit, signature, doc) VALUES (?, ?, ?, ?) RETURNING seq`, f.Repository, f.Unit, f.Signature, encode(f)).Scan(&f.Seq)
			if err == nil {
				news, err = append(news, f), s.emit(tx, FindingEvent, encode(f))
			}
			if err != nil && !errors.Is(err, sql.ErrNoRows) {
				return err
			}
		}
		if _, err := tx.Exec(`UPDATE sweeps SET ended = ?, doc = ? WHERE seq = ?`, millis(sweep.Ended), encode(sweep), sweep.Seq); err != nil {
			return err
		}
		return s.emit(tx, SweepEvent, encode(sweep))
	})
	return news, err
}

// closeSweeps ends those whose service died. Each is charged the most that it can have used.
func (s *Store) closeSweeps(ctx context.Context) error {
	left, err := read[Sweep](ctx, s, `sweeps WHERE ended IS NULL`)
	for _, sweep := range left {
		if sweep.State, sweep.Ended = Interrupted, time.Now().UTC(); sweep.Ended.After(sweep.Deadline) {
			sweep.Ended = sweep.Deadline
		}
		if _, err := s.EndSweep(ctx, sweep, nil); err != nil {
			return err
		}
	}
	return err
}

// Sweeps lists sweeps.
func (s *Store) Sweeps(ctx context.Context, p Page) ([]Sweep, error) {
	return read[Sweep](ctx, s, `sweeps WHERE`+paged, p.args()...)
}

// Findings lists findings.
func (s *Store) Findings(ctx context.Context, p Page) ([]Finding, error) {
	return read[Finding](ctx, s, `findings WHERE`+paged, p.args()...)
}
