package admission

import (
	"context"
	"slices"
	"time"
)

// Claim announces that this run will do the work that each key names, unless
// another run already has. It reports which keys are now this run's.
func (h *Host) Claim(keys ...string) []bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	claimed := make([]bool, len(keys))
	h.update(func(*table) {
		taken := h.taken()
		for i, key := range keys {
			if claimed[i] = taken[key] == nil; claimed[i] {
				h.flights = append(h.flights, key)
			}
		}
	})
	return claimed
}

func (h *Host) taken() map[string]*Process {
	taken := map[string]*Process{}
	for _, p := range h.others {
		for _, key := range p.Flights {
			taken[key] = p
		}
	}
	return taken
}

// Finish ends this run's claims on keys, whatever became of the work.
func (h *Host) Finish(keys ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if slices.ContainsFunc(keys, func(key string) bool { return slices.Contains(h.flights, key) }) {
		h.land(keys)
	}
}

func (h *Host) land(keys []string) {
	h.flights = slices.DeleteFunc(slices.Clone(h.flights), func(key string) bool { return slices.Contains(keys, key) })
	h.update(nil)
	for _, p := range h.others {
		if p.Joining != nil {
			ring(h.o.Dir, p.ID)
		}
	}
}

// Join waits until no other run claims key, or the wait runs out. While it waits
// it calls waiting about once a second, with who is doing the work. The caller
// must hold no claim that others might be waiting on in turn.
func (h *Host) Join(ctx context.Context, key, label string, waiting func(who string)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	claimant := func() int {
		return slices.IndexFunc(h.others, func(p *Process) bool { return slices.Contains(p.Flights, key) })
	}
	if claimant() < 0 {
		return
	}
	began := time.Now()
	self := &Waiter{Request{Label: label, Since: began}, SameWork}
	h.joining = append(h.joining, self)
	h.update(nil)
	for told := began.Add(-time.Second + tick); claimant() >= 0 && ctx.Err() == nil && time.Since(began) < h.o.MaxWait; {
		who, changed := describe(label, h.others[claimant()]), h.changed
		h.mu.Unlock()
		if time.Since(told) >= time.Second {
			told = time.Now()
			waiting(who)
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
		h.mu.Lock()
	}
	h.joining = slices.DeleteFunc(h.joining, func(w *Waiter) bool { return w == self })
	h.update(nil)
}
