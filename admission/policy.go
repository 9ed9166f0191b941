package admission

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Backfill is how long smaller requests may pass the oldest one. After that,
	// capacity accumulates for it.
	Backfill = 60 * time.Second

	// cpuSlack lets work overlap by part of a core, since shares rarely
	// add up to a whole machine. Declared shares must add up exactly.
	cpuSlack = 0.5
	// Pressure is the percentage of the last ten seconds in which work stalled.
	maxMemoryPressure = 20
	maxCPUPressure    = 90
	// maxRunnable is the number of runnable threads per core at which CPU pressure counts.
	maxRunnable = 6
	// MinDisk is the free space without which no run can be held.
	MinDisk = 16 << 20
	// diskPerStart is what each piece of work is taken to have yet to write.
	diskPerStart = 32 << 20
	maxHeadroom  = 512 << 20
)

// Class orders requests: a lower one goes first.
type Class int

// The classes.
const (
	Landing Class = iota - 1
	Prep
	Background
)

// Request asks for a share.
type Request struct {
	// ID is unique among the requests of one Situation.
	ID         string `json:"id"`
	Label      string `json:"label"`
	Repository string `json:"repository"`
	Lane       string `json:"lane"`
	Class      Class  `json:"class"`
	Weight     Weight `json:"weight"`
	// Limit is the host's capacity as the requester sees it, under its caps.
	Limit Resources `json:"limit"`
	Since time.Time `json:"since"`
	// Behind counts the requester's other work that waits and is not listed.
	Behind int `json:"behind,omitempty"`
}

// Share is what a request is granted.
type Share struct {
	// Resources are reserved.
	Resources
	// Workers sizes the work's own pools. Those beyond the reserved CPU were idle
	// at the start, and later work may compete with them.
	Workers int `json:"workers"`
}

// Holder is a request that is running.
type Holder struct {
	Request
	Share   Share     `json:"share"`
	Started time.Time `json:"started"`
	// Resident is the memory that it has taken so far.
	Resident uint64 `json:"resident"`
	// Endless marks work that is not expected to end, such as a server. What it
	// uses is counted, but nothing waits for it alone.
	Endless bool `json:"endless,omitempty"`
}

// Situation is all that the policy looks at.
type Situation struct {
	Now     time.Time
	Holders []Holder
	Waiters []Request
	// Gauges is nil where the host is not measured.
	Gauges *Gauges
	// Disk is the fullest filesystem that the work writes to, if known.
	Disk *Disk
	// Served holds when each repository and lane was last granted anything.
	Served map[string]time.Time
}

// Obstacle is why a request waits.
type Obstacle string

// The obstacles.
const (
	NoCPU          Obstacle = "CPU"
	NoMemory       Obstacle = "memory"
	LowMemory      Obstacle = "memory that other programs hold"
	MemoryPressure Obstacle = "memory pressure to ease"
	CPUPressure    Obstacle = "CPU pressure to ease"
	LowDisk        Obstacle = "disk space"
	OlderRequest   Obstacle = "an older request to start"
	SameWork       Obstacle = "another run that is doing the same work"
	Unmeasured     Obstacle = "its turn, since an unmeasured host runs one unit at a time"
)

// Decision is the policy's answer to one waiter.
type Decision struct {
	Request Request
	// Obstacle is empty if the request may start, with Share.
	Obstacle Obstacle
	Share    Share
	// Held is what others had reserved or taken when this was decided.
	Held Resources
}

// Decide answers every waiter, with the starts in their order. It assumes that
// each of those does start.
func Decide(s Situation) []Decision {
	b := budget{Situation: s, accounts: map[string]*account{}, active: map[string]bool{}}
	for _, h := range s.Holders {
		b.take(h)
	}
	queue := make([]*candidate, len(s.Waiters))
	for i, r := range s.Waiters {
		queue[i] = &candidate{&s.Waiters[i], s.Now.Sub(r.Since), b.account(r.Repository), b.account(r.Lane)}
		b.waiting += 1 + r.Behind
		b.active[r.Lane] = true
	}
	decisions := make([]Decision, 0, len(queue))
	slices.SortStableFunc(queue, inTurn)
	for accumulating := false; len(queue) > 0; {
		next := queue[0]
		d := b.fit(*next.Request)
		if queue = queue[1:]; accumulating {
			d.Obstacle = cmp.Or(d.Obstacle, OlderRequest)
		}
		if decisions = append(decisions, d); d.Obstacle != "" {
			accumulating = accumulating || next.age >= Backfill
			continue
		}
		b.waiting--
		b.take(Holder{Request: d.Request, Share: d.Share})
		slices.SortStableFunc(queue, inTurn)
	}
	return decisions
}

// account is what fairness knows of a repository or a lane.
type account struct {
	held   float64 // in cores
	served time.Time
}

// candidate is a waiter with its sort keys looked up, since the queue is sorted
// again after each start, under the table's lock.
type candidate struct {
	*Request
	age              time.Duration
	repository, lane *account
}

// inTurn puts first what has starved, then landings, then the repository and
// the lane that hold least and were served longest ago.
func inTurn(x, y *candidate) int {
	older := cmp.Compare(y.age, x.age)
	if max(x.age, y.age) >= Backfill {
		return older
	}
	return cmp.Or(cmp.Compare(x.Class, y.Class), fairer(x.repository, y.repository), fairer(x.lane, y.lane), older)
}

func fairer(x, y *account) int {
	if x.held != y.held {
		return cmp.Compare(x.held, y.held)
	}
	return x.served.Compare(y.served)
}

// budget is a Situation, summed up as starts are added to it.
type budget struct {
	Situation
	ending   int // holders that can be waited for
	holders  int
	used     Resources
	busy     float64             // used.CPU, and the idle cores lent to pools
	pending  uint64              // memory that is reserved and not yet taken
	accounts map[string]*account // by repository and by lane
	active   map[string]bool     // lanes that hold or wait
	waiting  int
}

func (b *budget) account(name string) *account {
	if b.accounts[name] == nil {
		b.accounts[name] = &account{served: b.Served[name]}
	}
	return b.accounts[name]
}

func (b *budget) take(h Holder) {
	if b.holders++; !h.Endless {
		b.ending++
	}
	b.used.CPU += h.Share.CPU
	b.used.Memory += max(h.Share.Memory, h.Resident)
	b.pending += h.Share.Memory - min(h.Share.Memory, h.Resident)
	b.busy += max(h.Share.CPU, min(float64(h.Share.Workers), h.Weight.orGuess().at(h.Share.Workers).CPU))
	// Work bound by memory is as much a part of the host as work bound by CPU.
	part := max(h.Share.CPU, h.Limit.CPU*float64(h.Share.Memory)/float64(max(h.Limit.Memory, 1)))
	b.account(h.Repository).held += part
	b.account(h.Lane).held += part
	b.active[h.Lane] = true
}

// fit sizes a request's share, and says what stands in its way.
func (b *budget) fit(r Request) Decision {
	w, cores := r.Weight.orGuess(), max(1, int(r.Limit.CPU))
	fewest, most := w.span()
	fewest = min(fewest, cores)
	least := w.at(fewest)
	least.CPU = min(least.CPU, r.Limit.CPU)
	d := Decision{Request: r, Held: b.used, Share: Share{least, fewest}}

	free := r.Limit.Memory - min(r.Limit.Memory, b.used.Memory)
	available := free
	if b.Gauges != nil {
		available = b.Gauges.Available - min(b.Gauges.Available, b.pending+min(r.Limit.Memory/20, maxHeadroom))
	}
	room := min(free, available)
	if b.ending > 0 {
		if d.Obstacle = b.obstacle(w.Basis, r.Limit, least, free, available); d.Obstacle != "" {
			return d
		}
	} else if least.Memory > room {
		// Waiting for nobody would gain nothing, so it starts with smaller pools.
		d.Share.Workers = max(1, int(float64(fewest)*float64(room)/float64(least.Memory)))
		return d
	}
	// What is spare is divided among the waiters, so that one's extra workers keep no other out.
	parts := max(b.waiting, 1)
	idle := int((r.Limit.CPU - b.busy + 0.1) / float64(parts))
	if w.Basis == Elastic {
		// A build outlasts the moment that it starts in, so it gets its lane's part of the host.
		idle = max(idle, (cores+len(b.active)-1)/len(b.active))
		parts = min(parts, len(b.active))
	}
	for workers := min(most, idle, cores); workers > fewest; workers-- {
		if need := w.at(workers); need.Memory <= max(least.Memory, room/uint64(parts)) {
			d.Share.Workers, d.Share.Memory = workers, need.Memory
			break
		}
	}
	return d
}

func (b *budget) obstacle(basis Basis, limit, need Resources, free, available uint64) Obstacle {
	slack := cpuSlack
	if basis == Declared {
		slack = 0.01
	}
	g := b.Gauges
	switch {
	case b.used.CPU+need.CPU >= limit.CPU+slack:
		return NoCPU
	case need.Memory > free:
		return NoMemory
	case need.Memory > available:
		return LowMemory
	case b.Disk != nil && b.Disk.Free < MinDisk+diskPerStart*uint64(b.holders+1):
		return LowDisk
	case g != nil && g.MemoryPressure > maxMemoryPressure:
		return MemoryPressure
	case g != nil && g.CPUPressure > maxCPUPressure && g.Runnable > maxRunnable && need.CPU >= saturated:
		return CPUPressure
	}
	return ""
}
