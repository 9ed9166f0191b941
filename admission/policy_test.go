package admission

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var policyNow = time.Unix(1e9, 0)

// asking is a measured request on 4 cores and 4 GiB. Its id is "repository/lane/name".
func asking(id string, cpu float64, memoryMiB uint64) Request {
	parts := strings.Split(id, "/")
	return Request{ID: id, Repository: parts[0], Lane: strings.Join(parts[:min(2, len(parts))], "/") + "/", Since: policyNow,
		Limit: Resources{4, 4 << 30}, Weight: weightOf(Measured, pointMiB(workersFor(cpu), cpu, memoryMiB))}
}

func (r Request) aged(d time.Duration) Request { r.Since = policyNow.Add(-d); return r }
func (r Request) landing() Request             { r.Class = Landing; return r }
func (r Request) weighing(w Weight) Request    { r.Weight = w; return r }
func (r Request) on(cpu float64, memoryMiB uint64) Request {
	r.Limit = Resources{cpu, memoryMiB << 20}
	return r
}

func holdingMiB(id string, cpu float64, reserved, resident uint64) []Holder {
	r := asking(id, cpu, reserved)
	return []Holder{{Request: r, Share: Share{r.Weight.Points[0].Resources, workersFor(cpu)}, Resident: resident << 20}}
}

func TestDecideOrderAndObstacles(t *testing.T) {
	type (
		all    = []Request
		answer struct {
			ID       string
			Obstacle Obstacle
		}
		answers = []answer
	)
	a, small, three := asking("a", 1, 1000), holdingMiB("h", 1, 100, 100), holdingMiB("h", 3, 100, 100)
	server := holdingMiB("server", 0.1, 100, 100)
	server[0].Endless = true
	starts := answers{{"a", ""}}
	const plenty, almost = 64 << 30, Backfill - time.Nanosecond
	for _, c := range []struct {
		name    string
		s       Situation
		waiters all
		want    answers
	}{
		{"CPU is summed", Situation{Holders: three}, all{a, asking("b", 1, 1)}, answers{{"a", ""}, {"b", NoCPU}}},
		{"measured CPU has slack", Situation{Holders: three}, all{asking("a", 1.4, 1)}, starts},
		{"of under half a core", Situation{Holders: three}, all{asking("a", 1.5, 1)}, answers{{"a", NoCPU}}},
		{"declared CPU fits exactly", Situation{Holders: three}, all{a.weighing(Guess(Resources{CPU: 1}))}, starts},
		{"declared CPU has no slack", Situation{Holders: three}, all{a.weighing(Guess(Resources{CPU: 1.1}))}, answers{{"a", NoCPU}}},
		{"memory is summed", Situation{Holders: small}, all{asking("a", 1, 3996), asking("b", 1, 1)}, answers{{"a", ""}, {"b", NoMemory}}},
		{"a holder that outgrew its weight counts in full", Situation{Holders: holdingMiB("h", 1, 100, 3500)}, all{a}, answers{{"a", NoMemory}}},
		{"each run has its own caps", Situation{Holders: small}, all{asking("b", 1, 1).on(1, 4096), a}, answers{{"b", NoCPU}, {"a", ""}}},

		{"small requests backfill", Situation{Holders: three}, all{a, asking("big", 4, 1).aged(almost)}, answers{{"big", NoCPU}, {"a", ""}}},
		{"capacity accumulates at 60 s", Situation{Holders: three}, all{a, asking("big", 4, 1).aged(time.Minute)}, answers{{"big", NoCPU}, {"a", OlderRequest}}},
		{"even against a landing", Situation{Holders: three}, all{a.landing(), asking("big", 4, 1).aged(Backfill)}, answers{{"big", NoCPU}, {"a", OlderRequest}}},
		{"the oldest of the starved is first", Situation{Holders: three}, all{a.aged(Backfill), asking("big", 4, 1).aged(2 * Backfill)}, answers{{"big", NoCPU}, {"a", OlderRequest}}},
		{"others follow once it starts", Situation{Holders: small}, all{a, asking("big", 2, 1).aged(Backfill)}, answers{{"big", ""}, {"a", ""}}},

		{"a landing goes before a prep", Situation{Holders: three}, all{a.aged(almost), asking("h", 1, 1).landing()}, answers{{"h", ""}, {"a", NoCPU}}},
		{"the repository that holds least", Situation{Holders: three}, all{asking("h/2", 1, 1).aged(almost), a}, answers{{"a", ""}, {"h/2", NoCPU}}},
		{"memory is part of what is held", Situation{Holders: slices.Concat(holdingMiB("m", 1, 3500, 0), holdingMiB("c", 2, 1, 0))},
			all{asking("m", 1, 1), asking("c", 1, 1)}, answers{{"c", ""}, {"m", NoCPU}}},
		{"the lane that holds least", Situation{Holders: holdingMiB("r/1", 3, 1, 1)}, all{asking("r/1", 1, 1).aged(almost), asking("r/2", 1, 1)}, answers{{"r/2", ""}, {"r/1", NoCPU}}},
		{"on a tie, the one served longest ago", Situation{Holders: three, Served: map[string]time.Time{"b": policyNow, "a": policyNow.Add(-time.Second)}},
			all{asking("b", 1, 1).aged(almost), a}, answers{{"a", ""}, {"b", NoCPU}}},
		{"many lanes earn a repository no more", Situation{},
			all{asking("r/1", 1, 1), asking("r/2", 1, 1), asking("r/3", 1, 1), asking("s/1/x", 1, 1), asking("s/1/y", 1, 1)},
			answers{{"r/1", ""}, {"s/1/x", ""}, {"r/2", ""}, {"s/1/y", ""}, {"r/3", NoCPU}}},

		{"enough is available", Situation{Holders: small, Gauges: &Gauges{Available: 1205 << 20}}, all{a}, starts},
		{"other programs hold memory", Situation{Holders: small, Gauges: &Gauges{Available: 1204 << 20}}, all{a}, answers{{"a", LowMemory}}},
		{"headroom stops at 512 MiB", Situation{Holders: small, Gauges: &Gauges{Available: 1512 << 20}}, all{a.on(4, 1<<20)}, starts},
		{"a holder has yet to ramp up", Situation{Holders: holdingMiB("h", 1, 2000, 100), Gauges: &Gauges{Available: 2 << 30}}, all{a}, answers{{"a", LowMemory}}},
		{"a holder has ramped up", Situation{Holders: holdingMiB("h", 1, 2000, 1900), Gauges: &Gauges{Available: 2 << 30}}, all{a}, starts},
		{"a start has yet to ramp up", Situation{Gauges: &Gauges{Available: 2 << 30}}, all{a, asking("b", 1, 1000)}, answers{{"a", ""}, {"b", LowMemory}}},
		{"memory pressure", Situation{Holders: small, Gauges: &Gauges{Available: plenty, MemoryPressure: 21}}, all{a}, answers{{"a", MemoryPressure}}},
		{"mild memory pressure", Situation{Holders: small, Gauges: &Gauges{Available: plenty, MemoryPressure: 19}}, all{a}, starts},
		{"overrun CPUs hold only CPU-bound work", Situation{Holders: small, Gauges: &Gauges{Available: plenty, CPUPressure: 95, Runnable: 7}},
			all{a, asking("idle", 0.1, 1)}, answers{{"a", CPUPressure}, {"idle", ""}}},
		{"CPU pressure that has passed", Situation{Holders: small, Gauges: &Gauges{Available: plenty, CPUPressure: 95, Runnable: 1}}, all{a}, starts},
		{"a burst of threads", Situation{Holders: small, Gauges: &Gauges{Available: plenty, CPUPressure: 50, Runnable: 7}}, all{a}, starts},
		{"each start needs disk", Situation{Holders: small, Disk: &Disk{Free: 80 << 20}}, all{a, asking("b", 1, 1)}, answers{{"a", ""}, {"b", LowDisk}}},
		{"a run beside only a server is lone", Situation{Holders: server}, all{asking("a", 4, 4096), asking("b", 1, 1)}, answers{{"a", ""}, {"b", NoCPU}}},
		{"but the server is counted", Situation{Holders: server}, all{a, asking("b", 1, 3000)}, answers{{"a", ""}, {"b", NoMemory}}},
		{"a lone run passes every guard", Situation{Disk: &Disk{}, Gauges: &Gauges{MemoryPressure: 100, CPUPressure: 100, Runnable: 99}},
			all{asking("a", 64, 1<<20), asking("b", 0.1, 1)}, answers{{"a", ""}, {"b", NoMemory}}},
	} {
		c.s.Now, c.s.Waiters = policyNow, slices.Clone(c.waiters)
		var got answers
		for _, d := range Decide(c.s) {
			got = append(got, answer{d.Request.ID, d.Obstacle})
		}
		if diff := cmp.Diff(c.want, got) + cmp.Diff(c.waiters, c.s.Waiters); diff != "" {
			t.Errorf("%s:\n%s", c.name, diff)
		}
	}
}

func TestDecideWorkers(t *testing.T) {
	unknown := asking("a", 1, 1).weighing(Weight{})
	build := unknown.weighing(weightOf(Elastic, pointMiB(1, 1, 500)))
	behind := unknown
	behind.Behind = 3
	for _, c := range []struct {
		name string
		s    Situation
		want []int // 0 for one that waits
	}{
		{"idle cores are lent", Situation{Waiters: []Request{unknown}}, []int{4}},
		{"with no fixed maximum", Situation{Waiters: []Request{unknown.on(1024, 1<<20)}}, []int{1024}},
		{"and divided among waiters", Situation{Waiters: []Request{unknown, unknown}}, []int{2, 2}},
		{"unlisted ones too", Situation{Waiters: []Request{behind}}, []int{1}},
		{"extra workers leave memory for others", Situation{Waiters: slices.Repeat([]Request{unknown.on(128, 4096)}, 4)}, []int{4, 4, 4, 4}},
		{"a declaration is not exceeded", Situation{Waiters: []Request{unknown.weighing(Guess(Resources{CPU: 2}))}}, []int{2}},
		{"nor is the machine", Situation{Waiters: []Request{unknown.weighing(Guess(Resources{64, 1}))}}, []int{4}},
		{"a cap under one core", Situation{Waiters: []Request{unknown.on(0.5, 4096)}}, []int{1}},
		{"a lone run over the cap has fewer", Situation{Waiters: []Request{asking("a", 4, 8192)}}, []int{2}},
		{"a lone run with nothing available has one", Situation{Waiters: []Request{asking("a", 4, 100)}, Gauges: &Gauges{}}, []int{1}},
		{"a build gets its lane's part", Situation{Waiters: []Request{build}, Holders: holdingMiB("h", 3, 1, 1)}, []int{2}},
		{"as far as memory goes", Situation{Waiters: []Request{build.on(16, 1600)}}, []int{3}},
	} {
		c.s.Now = policyNow
		got := make([]int, len(c.s.Waiters))
		for i, d := range Decide(c.s) {
			if d.Obstacle == "" {
				got[i] = d.Share.Workers
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: %v workers, want %v", c.name, got, c.want)
		}
	}
}

// crowdOf is 500 waiters from 100 lanes of 7 repositories.
func crowdOf(cpu, cores float64) Situation {
	s := Situation{Now: policyNow}
	for i := range 500 {
		s.Waiters = append(s.Waiters, asking(fmt.Sprintf("%d/%d/%d", i%100%7, i%100, i), cpu, 10).on(cores, 1<<20))
	}
	return s
}

func TestStartsFollowTheMachine(t *testing.T) {
	for _, c := range []struct {
		cpu, cores float64
		want       int
	}{{1, 2, 2}, {1, 16, 16}, {1, 128, 128}, {1, 512, 500}, {1.0 / 64, 2, 159}} {
		started := slices.DeleteFunc(Decide(crowdOf(c.cpu, c.cores)), func(d Decision) bool { return d.Obstacle != "" })
		if len(started) != c.want {
			t.Errorf("%d units of %g CPU start on %g cores, want %d", len(started), c.cpu, c.cores, c.want)
		}
	}
}

func BenchmarkDecide(b *testing.B) {
	for name, s := range map[string]Situation{"1 starts": crowdOf(128, 128), "128 start": crowdOf(1, 128), "500 start": crowdOf(0.01, 128)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Decide(s)
			}
		})
	}
}
