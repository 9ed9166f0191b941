package ledger

import (
	"context"
	"database/sql"
)

// projections are what the tables of the same names should hold.
type projections struct {
	unfinished map[task][]int64
	latest     map[UnitID]int64
}

func newProjections() projections {
	return projections{unfinished: map[task][]int64{}, latest: map[UnitID]int64{}}
}

func (p projections) add(r *Row) {
	if t, opens, ok := r.task(); opens {
		p.unfinished[t] = append(p.unfinished[t], r.Seq)
	} else if ok {
		delete(p.unfinished, t)
	}
	if r.hasVerdict() {
		p.latest[UnitID{r.Gate, r.Unit}] = r.Seq
	}
}

// check compares p with the stored tables, and names the first row on which they differ.
func (p projections) check(ctx context.Context, tx *sql.Tx) error {
	type pointer struct {
		table, key1, key2 string
		seq               int64
	}
	surplus := map[pointer]int{}
	for t, seqs := range p.unfinished {
		for _, seq := range seqs {
			surplus[pointer{"unfinished", string(t.opener), t.id, seq}]--
		}
	}
	for unit, seq := range p.latest {
		surplus[pointer{"latest", unit.Gate, unit.Unit, seq}]--
	}
	rows, err := tx.QueryContext(ctx, `SELECT 'unfinished', kind, id, seq FROM unfinished UNION ALL SELECT 'latest', gate, unit, seq FROM latest`)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var stored pointer
		if err := rows.Scan(&stored.table, &stored.key1, &stored.key2, &stored.seq); err != nil {
			return err
		}
		surplus[stored]++
	}
	if err := rows.Err(); err != nil {
		return err
	}
	var first *BrokenError
	for ptr, n := range surplus {
		if n != 0 && (first == nil || ptr.seq < first.Seq) {
			first = &BrokenError{ptr.seq, DamageProjection, "the table " + ptr.table + " disagrees with the rows about it"}
		}
	}
	if first != nil {
		return first
	}
	return nil
}
