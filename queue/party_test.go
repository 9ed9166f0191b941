package queue_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tollgate-ci/tollgate/queue"
)

// scene is a simulation without random faults, whose invariants are checked all the same.
type scene struct {
	*simWorld
	*testing.T
	ctx context.Context
}

func play(t *testing.T, script func(s scene)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), simDeadline)
		defer cancel()
		s := scene{newSimWorld(1), t, ctx}
		script(s)
		if s.broken != nil || t.Failed() {
			t.Error(s.broken, "\n", s.transcript())
		}
	})
}

// start lands a change in the background, and returns a function that waits for the result.
func (s scene) start(p *simProc, e queue.Entry) func() queue.Result {
	var res queue.Result
	var wg sync.WaitGroup
	wg.Go(func() { res, _ = p.land(s.ctx, e) })
	return func() queue.Result { wg.Wait(); return res }
}

// crowd lands u0, u1 and so on, all at once.
func (s scene) crowd(n int) map[string]queue.Result {
	waits, results := map[string]func() queue.Result{}, map[string]queue.Result{}
	for i := range n {
		unit := fmt.Sprint("u", i)
		waits[unit] = s.start(s.spawn(fmt.Sprint("p", i)), readyEntry(unit))
	}
	for unit, wait := range waits {
		results[unit] = wait()
	}
	return results
}

// announce says that a crowd is coming, as its parties do before they run their gates.
func (s scene) announce(n int) {
	for i := range n {
		s.must(s.party(fmt.Sprint("p", i)).Announce(s.ctx, readyEntry(fmt.Sprint("u", i))))
	}
}

func (s scene) party(name string) *queue.Party {
	p, err := s.spawn(name).connect(s.ctx)
	s.must(err)
	return p
}

func (s scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s scene) expect(res queue.Result, fate queue.Fate) {
	s.Helper()
	if res.Fate != fate {
		s.Errorf("got %q (%v), want %q", res.Fate, res.Fault, fate)
	}
}

// until waits for the log to show something.
func (s scene) until(seen func(*queue.State) bool) {
	for done := false; !done; {
		time.Sleep(100 * time.Microsecond)
		s.must(s.ctx.Err())
		s.locked(func() { done = seen(s.state) })
	}
}

func (s scene) serve(p *simProc) (stop func()) {
	ctx, cancel := context.WithCancel(s.ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		_, _ = p.run(ctx, "", func(p *queue.Party) (queue.Result, error) { return queue.Result{}, p.Serve(ctx) })
	})
	return func() { cancel(); wg.Wait() }
}

func (s scene) crash(p *simProc) { s.locked(func() { p.crashed = true }) }

func (s scene) detach(party, unit string) queue.Entry {
	e := readyEntry(unit)
	e.Detached = true
	res, err := s.party(party).Submit(s.ctx, e)
	s.must(err)
	e.Signal = res.Signal
	return e
}

func windowIsOpen(s *queue.State) bool { return s.Window != nil }
func pushHasBegun(s *queue.State) bool { return s.Window != nil && len(s.Window.Pushing) > 0 }

func TestSixteenPartiesLandInTwoPushes(t *testing.T) {
	for seed := range uint64(20) {
		play(t, func(s scene) {
			s.seed = seed
			for _, res := range s.crowd(16) {
				s.expect(res, queue.OnTarget)
			}
			if len(s.pushes) > 2 || s.gated > 2 || s.types[queue.Nudge] > 0 {
				s.Errorf("seed %d: pushes of %v, %d gate runs, %d nudges", seed, s.pushes, s.gated, s.types[queue.Nudge])
			}
		})
	}
}

func TestOneCulpritAmongSixteen(t *testing.T) {
	// The batch, the base, the search, the confirmation and the rest.
	for blind, most := range map[bool]int{false: 1 + 1 + 2 + 1 + 1, true: 1 + 1 + 4 + 1 + 1} {
		for i := range 16 {
			play(t, func(s scene) {
				culprit := fmt.Sprint("u", i)
				s.blind, s.target.flaws[culprit] = blind, flaw{bad: true}
				s.announce(16)
				res := s.crowd(16)[culprit]
				if s.expect(res, queue.Failed); res.Fault == nil || res.Fault.Refused || !slices.Equal(res.Fault.Units, []string{culprit}) {
					s.Errorf("the culprit was told %+v", res.Fault)
				}
				if !slices.Equal(s.pushes, []int{15}) || s.gated > most {
					s.Errorf("%s: pushes of %v and %d gate runs, want one of 15 and at most %d", culprit, s.pushes, s.gated, most)
				}
			})
		}
	}
}

func TestAClashNamesTheOtherChange(t *testing.T) {
	play(t, func(s scene) {
		s.target.flaws["a"], s.target.flaws["b"] = flaw{clash: "b"}, flaw{clash: "a"}
		s.detach("ann", "a")
		res := s.start(s.spawn("bob"), readyEntry("b"))()
		if s.expect(res, queue.Failed); !s.target.has("a") || res.Fault == nil || !slices.Equal(res.Fault.Against, []string{"a"}) {
			s.Errorf("got %+v", res.Fault)
		}
	})
}

func TestAFlakeEvictsNobody(t *testing.T) {
	play(t, func(s scene) {
		s.flakes, s.calm = 1000, time.Hour
		for _, res := range s.crowd(4) {
			s.expect(res, queue.OnTarget)
		}
		if s.flaky == 0 {
			s.Error("no flake was recorded")
		}
	})
}

func TestALoneLandingWaitsForNothing(t *testing.T) {
	play(t, func(s scene) {
		s.gateTime = 0
		s.expect(s.crowd(1)["u0"], queue.OnTarget)
		// The push takes 40 ms, and each other call about 2.
		if took := time.Since(s.began); took > 100*time.Millisecond || len(s.log.records) > 7 {
			s.Errorf("it took %v and %d records", took, len(s.log.records))
		}
		if s.state.Custodian != nil || s.state.Window != nil {
			s.Error("it left a role held")
		}
	})
}

func TestMaxHoldHalvesTheBatch(t *testing.T) {
	play(t, func(s scene) {
		s.gateTime, s.perEntry, s.settings.MaxHold = 0, time.Second, 7*time.Second
		s.announce(16)
		for _, res := range s.crowd(16) {
			s.expect(res, queue.OnTarget)
		}
		if !slices.Equal(s.pushes, []int{4, 4, 4, 4}) || s.types[queue.Return] != 2 || s.types[queue.Nudge] > 0 {
			s.Errorf("pushes of %v after %v", s.pushes, s.types)
		}
	})
}

func TestAWindowOfFailuresEndsBeforeMaxHold(t *testing.T) {
	play(t, func(s scene) {
		s.gateTime, s.settings.MaxHold, s.settings.MaxBatch = time.Second, 7*time.Second, 1
		for i := range 4 {
			s.target.flaws[fmt.Sprint("u", i)] = flaw{bad: true}
		}
		s.announce(4)
		for _, res := range s.crowd(4) {
			s.expect(res, queue.Failed)
		}
		if s.types[queue.Nudge] > 0 {
			s.Error("a window overran")
		}
	})
}

func TestASolePartyOutlastsMaxHold(t *testing.T) {
	play(t, func(s scene) {
		s.gateTime = 3 * s.settings.MaxHold
		if s.expect(s.crowd(1)["u0"], queue.OnTarget); s.types[queue.Grant] != 1 {
			s.Errorf("it took %d windows", s.types[queue.Grant])
		}
	})
}

func TestAChangeThatOutlastsEveryWindowGivesUp(t *testing.T) {
	play(t, func(s scene) {
		s.gateTime = 3 * s.settings.MaxHold
		defer s.serve(s.spawn("service"))()
		res := s.crowd(1)["u0"]
		if s.expect(res, queue.Failed); res.Fault == nil || !res.Fault.Refused || !strings.Contains(res.Fault.Message, "queue.max_hold") {
			s.Errorf("got %+v", res.Fault)
		}
	})
}

func TestTakeoverFromADeadCustodian(t *testing.T) {
	for _, provable := range []bool{true, false} {
		play(t, func(s scene) {
			keeper := s.spawn("keeper")
			keeper.local = provable
			defer s.serve(keeper)()
			s.until(func(s *queue.State) bool { return s.Custodian != nil })
			s.crash(keeper)
			s.expect(s.crowd(1)["u0"], queue.OnTarget)
			if took := time.Since(s.began); took < s.settings.Patience != provable || took > 2*s.settings.Patience {
				s.Errorf("provably dead: %t, yet it took %v", provable, took)
			}
		})
	}
}

func TestARedBaseBlamesNobody(t *testing.T) {
	play(t, func(s scene) {
		s.target.flaws["rot"] = flaw{bad: true, curedBy: "cure"}
		s.target.pushAround("rot")
		for _, res := range s.crowd(3) {
			if s.expect(res, queue.Failed); res.Fault == nil || !res.Fault.Refused {
				s.Errorf("blamed: %+v", res.Fault)
			}
		}
		s.expect(s.start(s.spawn("medic"), readyEntry("cure"))(), queue.OnTarget)
	})
}

func TestAFixLandsFromBehindOthers(t *testing.T) {
	play(t, func(s scene) {
		s.target.flaws["rot"], s.target.flaws["bad"] = flaw{bad: true, curedBy: "cure"}, flaw{bad: true}
		s.target.pushAround("rot")
		for _, unit := range []string{"good", "bad", "cure"} {
			s.detach("ann", unit)
		}
		s.expect(s.crowd(1)["u0"], queue.OnTarget)
		if !s.target.has("good") {
			s.Error("a change ahead of the fix was turned away")
		}
	})
}

func TestAnOrchestratorDrivesItsOwnWindow(t *testing.T) {
	play(t, func(s scene) {
		e := readyEntry("mine")
		res, err := s.party("boss").Submit(s.ctx, e)
		s.must(err)
		boss := s.party("boss")
		turn, err := boss.Await(s.ctx, e)
		if err != nil || turn.Window == nil || turn.Window.Signal != res.Signal || turn.Window.Grantee != "boss" || s.gated > 0 {
			s.Fatalf("got %+v, %v", turn, err)
		}
		other := s.start(s.spawn("other"), readyEntry("theirs"))
		for range 10 {
			time.Sleep(s.settings.Patience / 2)
			_, err := boss.Client.Do(s.ctx, func(*queue.State) *queue.Record { return &queue.Record{Type: queue.Heartbeat} })
			s.must(err)
		}
		s.target.pushAround("mine")
		_, err = boss.Client.Do(s.ctx, func(*queue.State) *queue.Record {
			return &queue.Record{Type: queue.Landed, Window: turn.Window.ID, Commit: s.target.Known(), Signals: []queue.Seq{res.Signal}}
		})
		s.must(err)
		s.expect(other(), queue.OnTarget)
		e.Signal = res.Signal
		res, err = boss.Await(s.ctx, e)
		s.must(err)
		s.expect(res, queue.OnTarget)
	})
}

func TestADetachedChangeOutlivesWhoeverDisplacedIt(t *testing.T) {
	for _, withdraws := range []bool{false, true} {
		play(t, func(s scene) {
			e := s.detach("ann", "left")
			first, second := s.spawn("first"), s.spawn("second")
			defer s.serve(first)()
			s.until(windowIsOpen)
			s.crash(first)
			defer s.serve(second)()
			s.until(func(s *queue.State) bool { return len(s.Entries) == 0 })
			s.crash(second)
			if withdraws {
				res, err := s.party("ann").Withdraw(s.ctx, e)
				s.must(err)
				s.expect(res, queue.Withdrawn)
			}
			defer s.serve(s.spawn("third"))()
			if time.Sleep(3 * s.settings.Patience); s.target.has("left") == withdraws {
				s.Errorf("withdrawn: %t, and so is whether it landed", withdraws)
			}
		})
	}
}

func TestAWithdrawalSaysWhetherItWasLate(t *testing.T) {
	for fate, when := range map[queue.Fate]func(*queue.State) bool{queue.Withdrawn: windowIsOpen, queue.OnTarget: pushHasBegun} {
		play(t, func(s scene) {
			ann, landing := s.party("ann"), s.start(s.spawn("ann"), readyEntry("u"))
			s.until(when)
			res, err := ann.Withdraw(s.ctx, readyEntry("u"))
			s.must(err)
			s.expect(res, fate)
			if s.expect(landing(), fate); s.target.has("u") != (fate == queue.OnTarget) {
				s.Error("the target disagrees")
			}
		})
	}
}

func TestARejectionDuringThePushIsNotReported(t *testing.T) {
	play(t, func(s scene) {
		judge, e := s.spawn("judge"), readyEntry("b")
		e.Initiatives = []string{"api"}
		s.must(s.party("bob").Announce(s.ctx, e))
		s.must(judge.send(s.ctx, func(*queue.State) *queue.Record { return &queue.Record{Type: queue.Lease, Initiative: "api"} }))
		s.detach("ann", "a")
		defer s.serve(s.spawn("service"))()
		landing := s.start(s.spawn("bob"), e)
		s.until(pushHasBegun)
		s.must(judge.send(s.ctx, func(s *queue.State) *queue.Record {
			return &queue.Record{Type: queue.Reject, Signal: s.EntryOf("b").Signal, Reason: "no"}
		}))
		s.expect(landing(), queue.AlreadyLanded)
	})
}

func TestTwoProcessesOfOnePartyDoNotFight(t *testing.T) {
	play(t, func(s scene) {
		first := s.start(s.spawn("ann"), readyEntry("u"))
		s.until(windowIsOpen)
		s.expect(s.start(s.spawn("ann"), readyEntry("u"))(), queue.OnTarget)
		if s.expect(first(), queue.OnTarget); s.gated != 1 || s.types[queue.Heartbeat] > 2 {
			s.Errorf("%d gate runs after %v", s.gated, s.types)
		}
	})
}

func TestAWindowTakenOverKeepsItsDeadline(t *testing.T) {
	play(t, func(s scene) {
		s.gateTime, s.perEntry, s.settings.MaxHold = 0, 3*time.Second, 12*time.Second
		for _, unit := range []string{"a", "b"} {
			_, err := s.party("ann").Submit(s.ctx, readyEntry(unit)) // Nobody comes back for these.
			s.must(err)
		}
		stop := s.serve(s.spawn("service"))
		s.expect(s.start(s.spawn("ann"), readyEntry("c"))(), queue.OnTarget)
		if stop(); s.types[queue.Return] != 1 || s.types[queue.Retire] > 1 {
			s.Errorf("it took %v", s.types)
		}
	})
}

func TestACrashAfterThePushLandsOnce(t *testing.T) {
	play(t, func(s scene) {
		p := s.spawn("ann")
		defer s.start(p, readyEntry("u"))()
		s.until(func(*queue.State) bool { return s.target.has("u") })
		s.crash(p)
		s.expect(s.start(s.spawn("ann"), readyEntry("u"))(), queue.AlreadyLanded)
	})
}

func TestABranchThatMovesWhileQueuedDiverges(t *testing.T) {
	play(t, func(s scene) {
		s.gateTime, s.target.moved["b"] = 10*time.Second, true
		first := s.start(s.spawn("ann"), readyEntry("a"))
		s.until(windowIsOpen)
		if s.expect(s.start(s.spawn("bob"), readyEntry("b"))(), queue.Diverged); s.target.has("a") {
			s.Error("it waited for a window to find out")
		}
		s.expect(first(), queue.OnTarget)
	})
}

func TestSnapshotsKeepStartUpFlat(t *testing.T) {
	play(t, func(s scene) {
		s.gateTime = 0
		for i := range 200 {
			s.expect(s.start(s.spawn("ann"), readyEntry(fmt.Sprint("u", i)))(), queue.OnTarget)
		}
		read := func() int {
			before := s.log.served
			if at := s.party("bob").Client.Position(); at.Seq != s.state.Seq {
				s.Errorf("it read to %d of %d", at.Seq, s.state.Seq)
			}
			return s.log.served - before
		}
		if n := read(); n >= 256 || s.state.Seq < 1000 {
			s.Errorf("it read %d of %d records", n, s.state.Seq)
		}
		s.log.snapshot[len(s.log.snapshot)/2] ^= 1
		if n := read(); n != int(s.state.Seq) {
			s.Errorf("with a damaged snapshot it read %d of %d records", n, s.state.Seq)
		}
	})
}

func TestALostLogIsRefused(t *testing.T) {
	store, target, ctx := newMemoryLog(), newMemoryTarget(), t.Context()
	land := func(c *queue.Client, unit string) error {
		_, err := (&queue.Party{Client: c, Target: target}).Land(ctx, readyEntry(unit))
		return err
	}
	connect := func(party string, witness queue.Position) (*queue.Client, error) {
		return queue.Connect(ctx, store, queue.ClientOptions{Party: party, Witness: witness})
	}
	ann, _ := connect("ann", queue.Position{})
	if err := land(ann, "a"); err != nil {
		t.Fatal(err)
	}
	if _, err := connect("ann", ann.Position()); err != nil {
		t.Fatal(err)
	}
	_, _ = store.Restart(ctx)
	for i := range 3 { // The new log is empty, and then grows past the old.
		_, connectErr := connect("ann", ann.Position())
		if err := land(ann, "b"); !errors.Is(connectErr, queue.ErrLost) || !errors.Is(err, queue.ErrLost) || target.has("b") {
			t.Errorf("connecting: %v; landing: %v", connectErr, err)
		}
		bob, _ := connect("bob", queue.Position{})
		if err := land(bob, fmt.Sprint("c", i)); err != nil {
			t.Fatal(err)
		}
	}
}
