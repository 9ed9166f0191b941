package queue_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tollgate-ci/tollgate/queue"
)

var (
	simSeeds = flag.Uint64("seeds", 200, "how many seeds to simulate")
	simFirst = flag.Uint64("first-seed", 0, "the first seed to simulate; with -seeds=1, a failure prints the log")
)

// simDeadline is when a simulation that has not finished is a livelock.
const simDeadline = 15 * time.Minute

// simPlan is how one change is pursued.
type simPlan struct {
	queue.Entry
	party string
	start time.Duration
	// If these are set, then that long after its start its Land is cancelled,
	// another process withdraws it, or a second process lands it too.
	cancel, withdraw, twin time.Duration
	// submit comes before Land, if there is one. persistent repeats whatever was interrupted.
	submit, persistent, local bool

	// owed means that the change has to land unless it is flawed, and final that
	// its last result was the only attempt left.
	owed, final bool
}

// simulate runs one seed to its end.
func simulate(t *testing.T, seed uint64, sabotage simSabotage) (w *simWorld) {
	synctest.Test(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(seed, 4))
		w = newSimWorld(seed)
		w.sabotage, w.calm, w.blind = sabotage, 20*time.Second, rng.IntN(2) == 0
		w.crashes, w.pauses, w.lostReplies, w.flakes = rng.Uint64N(3)*2, rng.Uint64N(3)*2, rng.Uint64N(3)*20, rng.Uint64N(3)*100
		w.gateTime, w.perEntry = time.Duration(rng.IntN(1500))*time.Millisecond, time.Duration(rng.IntN(3))*50*time.Millisecond
		w.settings.MaxBatch, w.settings.MaxHold = []int{1, 4, 64, 64}[rng.IntN(4)], []time.Duration{12 * time.Second, time.Minute}[rng.IntN(2)]
		plans := w.plan(rng)

		ctx, stop := context.WithCancel(t.Context())
		w.stop = stop
		var drivers, background sync.WaitGroup
		for _, plan := range plans {
			clock := w.spawn("clock")
			drivers.Go(func() { w.drive(ctx, clock, plan) })
		}
		w.meddle(ctx, rng, &drivers, &background)
		if rng.IntN(8) == 0 || slices.ContainsFunc(plans, func(p *simPlan) bool { return p.Detached }) {
			clock, name := w.spawn("clock"), []string{"service", "p0"}[rng.IntN(2)]
			background.Go(func() {
				for clock.sleep(callDriver, 0); ctx.Err() == nil; clock.sleep(callDriver, time.Second) {
					_, _ = w.spawn(name).run(ctx, "", func(p *queue.Party) (queue.Result, error) { return queue.Result{}, p.Serve(ctx) })
				}
			})
		}
		watchdog := time.AfterFunc(simDeadline, func() { w.locked(func() { w.breach("livelock") }) })
		drivers.Wait()
		// A paused process may yet push, and detached changes are still to land.
		for busy := true; busy && ctx.Err() == nil; {
			time.Sleep(time.Second)
			w.locked(func() {
				busy = w.state.Window != nil && w.state.Entry(w.state.Window.Signal).Detached || len(w.state.Orphans) > 0 ||
					slices.ContainsFunc(w.state.Entries, func(e *queue.Entry) bool { return e.Detached })
			})
		}
		watchdog.Stop()
		stop()
		background.Wait()
		if w.broken == nil {
			w.audit(plans)
		}
	})
	return w
}

func (w *simWorld) plan(rng *rand.Rand) (plans []*simPlan) {
	n := 1 + rng.IntN([]int{3, 6, 6, 12, 12, 12, 24, 64}[rng.IntN(8)])
	if w.seed%100 == 99 {
		n = 64
	}
	names, spread := []int{n, n, n/2 + 1, 1}[rng.IntN(4)], []int{1, 2000, 10000}[rng.IntN(3)]
	within := func(ms int) time.Duration { return time.Duration(1+rng.IntN(ms)) * time.Millisecond }
	for i := range n {
		p := &simPlan{Entry: readyEntry(fmt.Sprint("u", i)), party: fmt.Sprint("p", i%names), start: within(spread),
			persistent: rng.IntN(4) > 0, local: rng.IntN(2) == 0}
		p.Priority, p.Initiatives = rng.Int64N(3), []string{"api", "docs"}[:rng.IntN(5)%3]
		switch rng.IntN(14) {
		case 0, 1:
			p.Detached, p.submit = true, true
		case 2:
			p.submit = true
		case 3:
			p.cancel = within(3000)
		case 4:
			p.withdraw, p.persistent, p.Detached = within(6000), false, rng.IntN(2) == 0
			p.submit = p.Detached
		case 5:
			p.twin = within(2000)
		}
		switch other := fmt.Sprint("u", i-1); {
		case rng.IntN(12) == 0:
			w.target.flaws[p.Unit] = flaw{bad: true}
		case rng.IntN(30) == 0:
			w.target.flaws[p.Unit] = flaw{declined: true}
		case i == 0 || w.target.flaws[other] != flaw{}:
		case rng.IntN(12) == 0:
			w.target.flaws[p.Unit], w.target.flaws[other] = flaw{clash: other}, flaw{clash: p.Unit}
		case rng.IntN(12) == 0:
			w.target.flaws[p.Unit], w.target.flaws[other] = flaw{conflict: other}, flaw{conflict: p.Unit}
		}
		plans = append(plans, p)
	}
	// A detached change is not told of a red target, so could not try again.
	if rng.IntN(3) == 0 && !slices.ContainsFunc(plans, func(p *simPlan) bool { return p.Detached }) {
		w.target.flaws["rot"] = flaw{bad: true, curedBy: "cure"}
		cure := &simPlan{Entry: readyEntry("cure"), party: "medic", start: 3*time.Second + within(5000), persistent: true}
		cure.Priority = 0 // Enough urgent changes that keep coming back starve any less urgent one.
		plans = append(plans, cure)
	}
	return plans
}

// drive is the person behind a change.
func (w *simWorld) drive(ctx context.Context, clock *simProc, plan *simPlan) {
	var aside sync.WaitGroup
	defer aside.Wait()
	clock.sleep(callDriver, plan.start)
	ctx, cancel := context.WithCancel(ctx)
	spawn := func() *simProc {
		p := w.spawn(plan.party)
		w.locked(func() { p.local = plan.local })
		return p
	}
	aside.Go(func() {
		clock.sleep(callTarget, plan.cancel+plan.withdraw+plan.twin)
		switch {
		case plan.cancel > 0:
			cancel()
		case plan.twin > 0:
			_, _ = spawn().land(ctx, plan.Entry)
		case plan.withdraw > 0:
			var e queue.Entry
			w.locked(func() {
				if queued := w.state.EntryOf(plan.Unit); queued != nil {
					e = *queued
				}
			})
			if e.Signal != 0 {
				_, _ = spawn().run(ctx, e.Unit, func(p *queue.Party) (queue.Result, error) { return p.Withdraw(ctx, e) })
			}
		}
	})
	for rest := 500 * time.Millisecond; ctx.Err() == nil; clock.sleep(callDriver, rest) {
		rest = min(rest*3/2, time.Minute)
		var res queue.Result
		var err error
		if plan.submit {
			res, err = spawn().run(ctx, plan.Unit, func(p *queue.Party) (queue.Result, error) { return p.Submit(ctx, plan.Entry) })
		}
		if err == nil && !plan.Detached {
			res, err = spawn().land(ctx, plan.Entry)
		}
		redTarget := res.Fate == queue.Failed && res.Fault.Refused && !w.target.flaws[plan.Unit].declined
		if done := err == nil && !redTarget; done || !plan.persistent || errors.Is(err, context.Canceled) {
			plan.owed, plan.final = done && plan.withdraw == 0 && res.Fate != queue.Withdrawn, res.Fate != "" && plan.twin == 0
			return
		}
	}
}

// meddle starts those who push around the queue, hold leases, freeze and reject.
func (w *simWorld) meddle(ctx context.Context, rng *rand.Rand, drivers, background *sync.WaitGroup) {
	pusher, pushes := w.spawn("pusher"), rng.IntN(4)
	drivers.Go(func() {
		if _, rots := w.target.flaws["rot"]; rots {
			pusher.sleep(callDriver, time.Second)
			w.target.pushAround("rot")
		}
		for i := range pushes {
			pusher.sleep(callDriver, time.Duration(pusher.draw("push", uint64(3*time.Second))))
			w.target.pushAround(fmt.Sprint("direct", i))
		}
	})
	if rng.IntN(3) > 0 {
		return
	}
	holder, freezes, rejects := w.spawn("p0"), rng.IntN(2) == 0, rng.IntN(3)
	holder.steady = true
	background.Go(func() {
		party, err := holder.connect(ctx)
		for ; err == nil; holder.sleep(callDriver, 300*time.Millisecond) {
			var r *queue.Record
			var id queue.Seq
			if err = party.Client.Sync(ctx); err != nil {
				return
			}
			id, err = party.Client.Do(ctx, func(s *queue.State) *queue.Record {
				age := time.Since(w.began)
				r = simHolderMove(s, freezes && age > time.Second && age < 8*time.Second, rejects > 0)
				return r
			})
			if id != 0 && r.Type == queue.Reject {
				rejects--
			}
		}
	})
}

func simHolderMove(s *queue.State, frozen, reject bool) *queue.Record {
	switch holder, declared := s.Leases["api"]; {
	case !declared:
		return &queue.Record{Type: queue.Declare, Units: []string{}, Initiatives: []string{"api"}}
	case holder == "":
		return &queue.Record{Type: queue.Lease, Initiative: "api"}
	case s.Frozen != frozen:
		return &queue.Record{Type: queue.Propose, Roster: s.Roster(), Action: map[bool]queue.Action{true: queue.Freeze, false: queue.Unfreeze}[frozen]}
	}
	for _, e := range s.Entries {
		if s.HeldBy(e) != nil {
			return &queue.Record{Type: queue.Accept, Signal: e.Signal}
		} else if reject && len(e.Initiatives) > 0 && !e.Detached && s.MayClose("p0") {
			return &queue.Record{Type: queue.Reject, Signal: e.Signal, Reason: "not now"}
		}
	}
	return nil
}

// audit checks what can be known only at the end.
func (w *simWorld) audit(plans []*simPlan) {
	for _, p := range plans {
		fl, fates, landed := w.target.flaws[p.Unit], w.fatesOf[p.Unit], w.target.has(p.Unit)
		if p.owed && !landed && fl == (flaw{}) && !slices.Contains(fates, queue.Rejected) {
			w.breach("lost a good change: %s, reported as %v", p.Unit, fates)
		}
		denied := p.final && !simLanded(fates[len(fates)-1]) || p.withdraw > 0 && slices.Contains(fates, queue.Withdrawn)
		if denied && landed && !w.late[p.Unit] {
			w.breach("untrue result: %s is on the target, but was reported as %v", p.Unit, fates)
		}
	}
}

func TestSimulationKeepsTheInvariants(t *testing.T) {
	met, failed := map[string]bool{}, 0
	for seed := *simFirst; seed < *simFirst+*simSeeds && failed < 10; seed++ {
		w := simulate(t, seed, noSabotage)
		if w.broken != nil {
			failed++
			t.Errorf("-first-seed=%d -seeds=1: %s", seed, strings.Join(w.broken[:min(3, len(w.broken))], "; "))
			if *simSeeds == 1 {
				t.Log(w.transcript())
			}
		}
		for kind := range w.types {
			met[string(kind)] = true
		}
		for _, x := range w.state.Exits {
			met[string(x.Fate)] = true
		}
	}
	// A simulation that never gets into trouble shows nothing.
	for _, want := range strings.Fields("nudge return accept propose revoked expired withdrawn rejected failed conflict already-landed") {
		if *simSeeds >= 100 && !met[want] {
			t.Errorf("no seed led to %q, only to %v", want, slices.Sorted(maps.Keys(met)))
		}
	}
}

func TestSimulationIsFixedByItsSeed(t *testing.T) {
	previous := ""
	for seed := *simFirst; seed < *simFirst+max(*simSeeds/10, 1); seed++ {
		first, again := simulate(t, seed, noSabotage).transcript(), simulate(t, seed, noSabotage).transcript()
		if first != again || first == previous {
			t.Errorf("seed %d: repeats itself: %t; repeats the seed before: %t", seed, first == again, first == previous)
		}
		previous = first
	}
}

func TestSimulationCatchesSabotage(t *testing.T) {
	for want, sabotage := range map[string]simSabotage{
		"ungated tip":               pushWithoutCompare,
		"landed twice":              containsNothing,
		"refused record":            appendAnywhere,
		"displaced a live grantee":  everyoneSeemsDead,
		"untrue result":             pushGoesNowhere,
		"blamed an innocent change": gateFailsAtRandom,
		"lost a good change":        everyBranchSeemsMoved,
		"livelock":                  targetSeemsToMove,
	} {
		caught := false
		for seed := uint64(0); seed < 100 && !caught; seed++ {
			caught = slices.ContainsFunc(simulate(t, seed, sabotage).broken, func(b string) bool { return strings.HasPrefix(b, want) })
		}
		if !caught {
			t.Errorf("the checker never reported %q", want)
		}
	}
}
