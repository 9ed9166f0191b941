package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tollgate-ci/tollgate/internal/fault"
)

// namedHolders bounds how many a waiting message names.
const namedHolders = 3

// Work is something to be admitted.
type Work struct {
	Label  string
	Weight Weight
	// Open marks work that may never end, such as a server. Once it has run for
	// Backfill it holds only what it uses, so that nothing waits on it for ever.
	Open bool
}

// Ticket is a place in the queue, and then a share. It must be released.
type Ticket struct {
	h       *Host
	open    bool
	started chan struct{}

	// These belong to h.mu.
	holder   Holder
	obstacle Obstacle
	forced   bool
	grant    *Grant
}

// Grant is a decision to start, with the figures that it rested on.
type Grant struct {
	Share  Share     `json:"share"`
	Weight Weight    `json:"weight"`
	Limit  Resources `json:"limit"`
	// Held is what others held.
	Held   Resources     `json:"held"`
	Gauges *Gauges       `json:"gauges,omitempty"`
	Disk   *Disk         `json:"disk,omitempty"`
	Waited time.Duration `json:"waited_ns"`
	// WaitedFor is the last obstacle that it met.
	WaitedFor Obstacle `json:"waited_for,omitempty"`
	// Forced is set if it started in spite of that obstacle.
	Forced bool `json:"forced,omitempty"`
	// Nested is set if the share is part of an enclosing gate's.
	Nested bool `json:"nested,omitempty"`
	// Fallback says why the host runs one unit at a time, if it does.
	Fallback string `json:"fallback,omitempty"`
}

// Queue asks for shares, in order of preference, and starts those that fit. It
// refuses only if a disk cannot hold a run, and nothing is running that might free it.
func (h *Host) Queue(work ...Work) ([]*Ticket, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var tickets []*Ticket
	var err error
	h.update(func(t *table) {
		if len(h.tickets) == 0 && !h.othersHold() {
			if err = refuseFull(h.o.Disk(h.o.Writes)); err != nil {
				return
			}
		}
		since := time.Now()
		// Open work barely waits, so it leaves a kept place to the run that earned it.
		if kept, ok := t.Places[h.o.Lane]; ok && !slices.ContainsFunc(work, func(w Work) bool { return w.Open }) {
			since = kept.Since
			delete(t.Places, h.o.Lane)
		}
		for _, w := range work {
			h.serial++
			r := Request{ID: fmt.Sprint(h.id, "-", h.serial), Label: w.Label, Repository: h.o.Repository, Lane: h.o.Lane,
				Class: h.o.Class, Weight: w.Weight.orGuess(), Limit: h.limit, Since: since}
			tickets = append(tickets, &Ticket{h: h, open: w.Open, started: make(chan struct{}), holder: Holder{Request: r, Started: time.Now()}})
		}
		h.tickets = append(h.tickets, tickets...)
	})
	return tickets, err
}

// CheckDisks refuses if the filesystem of one of dirs cannot hold a run.
func CheckDisks(dirs []string) error { return refuseFull(FullestDisk(dirs)) }

func refuseFull(disk *Disk) error {
	if disk != nil && disk.Free < MinDisk {
		return fault.Refusedf("the filesystem at %s has %s free, and a run needs at least %s; free some space there (`tollgate gc --all` empties the cache)",
			disk.Mount(), humanize.IBytes(disk.Free), humanize.IBytes(MinDisk))
	}
	return nil
}

func (t *Ticket) start(d Decision, s Situation, fallback string) {
	if d.Obstacle != "" {
		t.obstacle = d.Obstacle
	}
	t.grant = &Grant{Share: d.Share, Weight: d.Request.Weight, Limit: t.h.limit, Held: d.Held, Gauges: s.Gauges, Disk: s.Disk,
		Waited: s.Now.Sub(t.holder.Started), WaitedFor: t.obstacle, Forced: d.Obstacle != "", Nested: t.h.o.Inside > 0, Fallback: fallback}
	t.holder.Share, t.holder.Started = d.Share, s.Now
	close(t.started)
}

// Wait returns once the work may start. While anything but the run's own work
// holds it up, it calls waiting, if set, about once a second. If the wait runs out, its lane keeps the place for KeepPlace.
func (t *Ticket) Wait(ctx context.Context, waiting func(why string)) (Grant, error) {
	h := t.h
	limit := time.NewTimer(h.o.MaxWait)
	defer limit.Stop()
	for pause := tick; ; pause = time.Second {
		select {
		case <-t.started:
			return *t.grant, nil
		case <-ctx.Done():
			return Grant{}, context.Cause(ctx)
		case <-time.After(pause):
			if why := t.Why(); waiting != nil && why != "" && !t.behindOwn() {
				waiting(why)
			}
		case <-limit.C:
			why := t.Why()
			if left := t.expire(); left > 0 {
				limit.Reset(left)
				continue
			}
			return Grant{}, fault.Expiredf("gave up after %s: %s; run again within %s to keep this place", h.o.MaxWait, why, KeepPlace)
		}
	}
}

// expire returns how much longer to wait, or else saves the lane's place. Waiting
// for the run's own work does not count, since that has timeouts of its own.
func (t *Ticket) expire() time.Duration {
	h := t.h
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.holds() {
		return h.o.MaxWait
	} else if left := h.o.MaxWait - time.Since(h.progress); left > 0 {
		return left
	}
	h.update(func(shared *table) {
		if kept, ok := shared.Places[h.o.Lane]; !ok || t.holder.Since.Before(kept.Since) {
			shared.Places[h.o.Lane] = place{t.holder.Since, time.Now().Add(KeepPlace)}
		}
	})
	return 0
}

// Force starts the work now, whatever is in its way. It is counted like any other.
func (t *Ticket) Force() Grant {
	t.h.mu.Lock()
	defer t.h.mu.Unlock()
	if t.forced = true; t.grant == nil {
		t.h.update(nil)
	}
	return *t.grant
}

// Why says what the work waits for and who holds it, or "" once it may start.
func (t *Ticket) Why() string {
	h := t.h
	h.mu.Lock()
	defer h.mu.Unlock()
	if t.grant != nil {
		return ""
	}
	var holders []string
	for _, p := range append(slices.Clone(h.others), h.entry(time.Time{})) {
		for _, holder := range p.Holders {
			holders = append(holders, describe(holder.Label, p))
		}
	}
	why := fmt.Sprintf("%s is waiting for %s", t.holder.Label, t.obstacle)
	if len(holders) > namedHolders {
		holders = append(holders[:namedHolders], fmt.Sprintf("%d more", len(holders)-namedHolders))
	}
	if len(holders) > 0 {
		why += ", behind " + strings.Join(holders, ", ")
	}
	return why
}

func (t *Ticket) behindOwn() bool {
	t.h.mu.Lock()
	defer t.h.mu.Unlock()
	return (t.obstacle == NoCPU || t.obstacle == NoMemory) && !t.h.othersHold()
}

func (h *Host) holds() bool {
	return slices.ContainsFunc(h.tickets, func(t *Ticket) bool { return t.grant != nil })
}

func (h *Host) othersHold() bool {
	return slices.ContainsFunc(h.others, func(p *Process) bool { return len(p.Holders) > 0 })
}

// Report tells the host what the running work is using now.
func (t *Ticket) Report(now Resources) {
	t.h.mu.Lock()
	defer t.h.mu.Unlock()
	if t.holder.Resident = now.Memory; t.open && time.Since(t.holder.Started) > Backfill {
		t.holder.Share, t.holder.Endless = Share{now, 1}, true
		t.holder.Weight = Weight{Measured, []Point{{1, now}}}
	}
}

// Release gives up the share, or the place in the queue.
func (t *Ticket) Release() {
	h := t.h
	h.mu.Lock()
	defer h.mu.Unlock()
	if i := slices.Index(h.tickets, t); i >= 0 {
		if t.grant != nil {
			h.served(time.Now())
		}
		h.tickets = slices.Delete(h.tickets, i, i+1)
		h.update(nil)
	}
}
