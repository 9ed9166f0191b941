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
		if h.follows(p) {
			for _, key := range p.Flights {
				taken[key] = p
			}
		}
	}
	return taken
}

// follows reports whether p's claims are worth waiting for. They are not if it is
// stopped, or if it queues behind work that this run would go before.
func (h *Host) follows(p *Process) bool {
	return p.awake(time.Now()) && (len(p.Waiters) == 0 || p.Waiters[0].Class <= h.o.Class)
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

// Join waits until no other run claims key, and reports false if the wait ran out
// first. While it waits it calls waiting about once a second, with who is doing the
// work. The caller must hold no claim that others might be waiting on in turn.
func (h *Host) Join(ctx context.Context, key, label string, waiting func(who string)) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	claimant := func() *Process {
		for _, p := range h.others {
			if h.follows(p) && slices.Contains(p.Flights, key) {
				return p
			}
		}
		return nil
	}
	leader := claimant()
	if leader == nil {
		return true
	}
	began := time.Now()
	self := &Waiter{Request{Label: label, Since: began}, SameWork}
	h.joining = append(h.joining, self)
	h.update(nil)
	for told := began.Add(-time.Second + tick); ctx.Err() == nil && time.Since(began) < h.o.MaxWait; {
		if leader = claimant(); leader == nil {
			break
		}
		who, changed := describe(label, leader), h.changed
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
	return leader == nil
}
