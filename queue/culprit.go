package queue

import (
	"context"
	"slices"
)

// prove gates a batch, and returns how many of its entries are ready to push.
// If the batch is red it deals with the cause and returns none, to be built again.
// With an error it returns the most that are known to pass.
func (t *turn) prove(ctx context.Context, b batch) (int, error) {
	for green, n := 0, len(b.entries); ; {
		f, err := t.gate(ctx, b)
		if f == nil && err == nil {
			return n, nil
		} else if err != nil {
			return green, err
		}
		if green == 0 {
			unfit, err := t.confirm(ctx, b.prefix(0), nil)
			if err != nil {
				return 0, err
			} else if unfit != nil {
				return t.onRedBase(ctx, b, f, unfit)
			}
		}
		var red int
		if green, red, f, err = t.bisect(ctx, b, green, f); err == nil {
			f, err = t.confirm(ctx, b.prefix(red), f)
		}
		switch {
		case err != nil:
			return green, err
		case f != nil:
			for _, e := range b.entries[:green] {
				if slices.Contains(f.Suspects, e.Signal) && !slices.Contains(f.Against, e.Unit) {
					f.Against = append(f.Against, e.Unit)
				}
			}
			return 0, t.oust(ctx, b.entries[green], f)
		}
		green = red // It was a flake.
	}
}

func (t *turn) gate(ctx context.Context, b batch) (*Fault, error) {
	gated := span{b.base(), b.tip()}
	if t.passed[gated] {
		return nil, nil
	}
	err := t.Gate(ctx, b.base(), b.tip(), b.entries)
	t.passed[gated] = err == nil
	return faultOf(err)
}

// confirm returns a fault only if the batch has failed twice. first is an earlier failure, if any.
func (t *turn) confirm(ctx context.Context, b batch, first *Fault) (*Fault, error) {
	f, err := t.gate(ctx, b)
	switch {
	case first == nil && f != nil:
		return t.confirm(ctx, b, f)
	case first != nil && f == nil && err == nil:
		t.Flaky(ctx, b.tip(), first)
	}
	return f, err
}

// bisect narrows a failure of the whole batch down to one entry, cutting first
// at the changes that reach the failed units. The prefix of green entries passes,
// and that of red, which is one longer, fails with the fault returned.
func (t *turn) bisect(ctx context.Context, b batch, green int, f *Fault) (_, red int, _ *Fault, _ error) {
	for red = len(b.entries); red-green > 1; {
		var cuts []int
		for i := green; i < red; i++ {
			if slices.Contains(f.Suspects, b.entries[i].Signal) {
				cuts = append(cuts, i+1)
			}
		}
		cut := (green + red) / 2
		if len(cuts) > 0 {
			cut = min(cuts[(len(cuts)-1)/2], red-1)
		}
		switch again, err := t.gate(ctx, b.prefix(cut)); {
		case err != nil:
			return green, red, f, err
		case again == nil:
			green = cut
		default:
			red, f = cut, again
		}
	}
	return green, red, f, nil
}

// onRedBase blames nobody. Only a change that makes the base green by itself can land.
func (t *turn) onRedBase(ctx context.Context, b batch, f, unfit *Fault) (int, error) {
	if t.alone = true; len(b.entries) > 1 {
		return 0, nil
	}
	if f, err := t.confirm(ctx, b, f); err != nil {
		return 0, err
	} else if f == nil {
		return 1, nil
	}
	return 0, t.oust(ctx, b.entries[0], RedTarget(unfit))
}

// RedTarget turns the failure of the target's own tip into a change's refusal.
func RedTarget(base *Fault) *Fault {
	return &Fault{Fate: Failed, Refused: true, Units: base.Units, Output: base.Output,
		Message: "the target fails without this change, so nobody is blamed (" + base.Message + "); land a fix for that first, or repair the checkout's setup"}
}
