package admission

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const (
	simHorizon = 6 * time.Minute
	// simPatience allows for backfill, then for running work and older requests to end.
	simPatience = 3 * Backfill
)

// simUnit is what some work really needs. The policy sees only its weight.
type simUnit struct {
	cpu       float64 // for each thread
	threads   int     // that it can use
	memoryMiB float64 // for each thread
	seconds   float64 // on one thread
	weight    Weight
}

// simLane runs one unit after another.
type simLane struct {
	Holder
	units   []*simUnit
	unit    *simUnit
	running bool
	uses    Resources
	left    float64 // seconds, given all the CPU that it wants
}

// simulation is a host with 1 GiB and three busy lanes for each core, and one
// more lane whose unit needs every core.
type simulation struct {
	cores int
	seed  uint64
	// These are the negative controls.
	hideAge, neverLearn bool
}

type simOutcome struct {
	finished    int
	longestWait time.Duration
	// peak is the part of the memory in use, over the last half, when weights are learned.
	peak float64
}

func (sim simulation) lanes(limit Resources) (lanes []*simLane) {
	units := []*simUnit{
		{cpu: 1, threads: 1, memoryMiB: 100, seconds: 8},
		{cpu: 1, threads: 4, memoryMiB: 200, seconds: 16},
		{cpu: 0.3, threads: 1, memoryMiB: 1500, seconds: 6},
		{cpu: 0.02, threads: 1, memoryMiB: 30, seconds: 12},
	}
	for i := range 3*sim.cores + 1 {
		name := fmt.Sprint("lane ", i)
		lanes = append(lanes, &simLane{units: units, Holder: Holder{Request: Request{ID: name, Lane: name, Repository: fmt.Sprint(i % 3), Limit: limit}}})
	}
	lanes[len(lanes)-1].units = []*simUnit{{cpu: 1, threads: sim.cores, memoryMiB: 100, seconds: 5 * limit.CPU, weight: Guess(Resources{CPU: limit.CPU})}}
	return lanes
}

func (sim simulation) run() (o simOutcome) {
	random, limit := rand.New(rand.NewPCG(sim.seed, 0)), Resources{float64(sim.cores), uint64(sim.cores) << 30}
	lanes, byID := sim.lanes(limit), map[string]*simLane{}
	s := Situation{Now: policyNow, Served: map[string]time.Time{}}
	for s.Now.Sub(policyNow) < simHorizon {
		s.Holders, s.Waiters = s.Holders[:0], s.Waiters[:0]
		for _, l := range lanes {
			if l.unit == nil {
				l.unit, l.Since, byID[l.ID] = l.units[random.IntN(len(l.units))], s.Now, l
			}
			if l.running {
				s.Holders = append(s.Holders, l.Holder)
				continue
			}
			o.longestWait, l.Weight = max(o.longestWait, s.Now.Sub(l.Since)), l.unit.weight
			r := l.Request
			if sim.hideAge {
				r.Since = s.Now
			}
			s.Waiters = append(s.Waiters, r)
		}
		for _, d := range Decide(s) {
			if l := byID[d.Request.ID]; d.Obstacle == "" {
				threads := float64(min(d.Share.Workers, l.unit.threads))
				l.running, l.Share, l.left = true, d.Share, l.unit.seconds/threads*(0.5+random.Float64())
				l.uses = Resources{l.unit.cpu * threads, uint64(l.unit.memoryMiB * threads * (0.95 + random.Float64()/10) * (1 << 20))}
				s.Served[l.Lane], s.Served[l.Repository] = s.Now, s.Now
			}
		}
		running := slices.DeleteFunc(slices.Clone(lanes), func(l *simLane) bool { return !l.running })
		used, step := Resources{}, math.Inf(1)
		for _, l := range running {
			used, step = Resources{used.CPU + l.uses.CPU, used.Memory + l.uses.Memory}, min(step, l.left)
		}
		if len(running) == 0 {
			return simOutcome{longestWait: math.MaxInt64}
		}
		if s.Now.Sub(policyNow) > simHorizon/2 {
			o.peak = max(o.peak, float64(used.Memory)/float64(limit.Memory))
		}
		// Time moves to the next end, though by enough to keep the events few. Overcommitted CPUs slow everyone.
		step = max(step, 0.25)
		s.Now = s.Now.Add(time.Duration(step * max(1, used.CPU/limit.CPU) * float64(time.Second)))
		for _, l := range running {
			if l.left -= step; l.left <= 0 {
				if !sim.neverLearn {
					l.unit.weight = l.unit.weight.Learn(Point{l.Share.Workers, l.uses}, true)
				}
				l.unit, l.running = nil, false
				o.finished++
			}
		}
	}
	return o
}

func TestSimulatedHosts(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		before := 0
		for _, cores := range []int{2, 16, 128} {
			o := simulation{cores: cores, seed: seed}.run()
			t.Logf("seed %d, %d cores: %+v", seed, cores, o)
			// Eight times the machine must do at least six times the work.
			if o.finished <= 6*before || o.longestWait > simPatience || o.peak > 1 {
				t.Errorf("seed %d, %d cores: %+v, after %d finished on an eighth as many", seed, cores, o, before)
			}
			before = o.finished
		}
	}
}

func TestSimulationSeesStarvation(t *testing.T) {
	if o := (simulation{cores: 16, hideAge: true}).run(); o.longestWait <= simPatience {
		t.Errorf("nothing starved with ages hidden from the policy: %+v", o)
	}
}

func TestSimulationSeesThePassedCap(t *testing.T) {
	if o := (simulation{cores: 2, neverLearn: true}).run(); o.peak <= 1 {
		t.Errorf("the cap held on guesses alone: %+v", o)
	}
}
