package queue

import (
	"context"
	"slices"
)

// prove gates a batch, and returns the part of it that is ready to push.
// If the batch is red it deals with the cause and returns none, to be built again.
// With an error it returns the most that are known to pass.
func (t *turn) prove(ctx context.Context, b batch) (batch, error) {
	for green := 0; ; {
		f, err := t.gate(ctx, b)
		if f == nil && err == nil {
			return b, nil
		} else if err != nil {
			return b.prefix(green), err
		}
		if green == 0 {
			unfit, err := t.confirm(ctx, b.prefix(0))
			if err != nil {
				return batch{}, err
			} else if unfit != nil {
				return t.onRedBase(ctx, b, unfit)
			}
		}
		var red int
		if green, red, err = t.bisect(ctx, b, green, f); err == nil {
			f, err = t.confirm(ctx, b.prefix(red))
		}
		switch {
		case err != nil:
			return b.prefix(green), err
		case f != nil:
			for _, e := range b.entries[:green] {
				if slices.Contains(f.Suspects, e.Signal) && !slices.Contains(f.Against, e.Unit) {
					f.Against = append(f.Against, e.Unit)
				}
			}
			return batch{}, t.oust(ctx, b.entries[green], f)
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
	if f := t.failed[gated]; f != nil && err == nil {
		t.Flaky(ctx, b.tip(), f)
	}
	t.failed[gated], err = faultOf(err)
	return t.failed[gated], err
}

// confirm returns a fault only if the batch has failed twice.
func (t *turn) confirm(ctx context.Context, b batch) (*Fault, error) {
	if t.failed[span{b.base(), b.tip()}] == nil {
		if f, err := t.gate(ctx, b); f == nil {
			return nil, err
		}
	}
	return t.gate(ctx, b)
}

// bisect narrows a failure of the whole batch down to one entry, cutting first
// at the changes that reach the failed units. The prefix of green entries passes,
// and that of red, which is one longer, fails.
func (t *turn) bisect(ctx context.Context, b batch, green int, f *Fault) (_, red int, _ error) {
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
			return green, red, err
		case again == nil:
			green = cut
		default:
			red, f = cut, again
		}
	}
	return green, red, nil
}

// onRedBase blames nobody. It looks through the whole batch for a change that makes
// the base green by itself, since those ahead of a fix would otherwise keep it out.
func (t *turn) onRedBase(ctx context.Context, b batch, unfit *Fault) (batch, error) {
	for _, e := range b.entries {
		commit, f, err := t.apply(ctx, b.prefix(0), e)
		if f == nil && err == nil {
			fix := batch{[]Entry{e}, []string{b.base(), commit}}
			if f, err = t.confirm(ctx, fix); f == nil && err == nil {
				return fix, nil
			}
		}
		if err != nil {
			return batch{}, err
		}
	}
	for _, e := range slices.Backward(b.entries) { // The window's own entry closes it.
		if err := t.oust(ctx, e, RedTarget(unfit)); err != nil {
			return batch{}, err
		}
	}
	return batch{}, nil
}

// RedTarget turns the failure of the target's own tip into a change's refusal.
func RedTarget(base *Fault) *Fault {
	return &Fault{Fate: Failed, Refused: true, Units: base.Units, Output: base.Output,
		Message: "the target fails without this change, so nobody is blamed (" + base.Message + "); land a fix for that first, or repair the checkout's setup"}
}
