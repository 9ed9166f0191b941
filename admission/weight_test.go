package admission

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// pointMiB is a Point with its memory in MiB.
func pointMiB(workers int, cpu float64, memory uint64) Point {
	return Point{workers, Resources{cpu, memory << 20}}
}

func weightOf(basis Basis, points ...Point) Weight { return Weight{basis, points} }

var withinAByte = cmp.Comparer(func(a, b uint64) bool { return max(a, b)-min(a, b) <= 1 })

func TestGuess(t *testing.T) {
	for declared, want := range map[Resources]Weight{
		{}:                 weightOf(Guessed, pointMiB(1, 1, 256)),
		{CPU: 4}:           weightOf(Declared, pointMiB(4, 4, 1024)),
		{Memory: 50 << 20}: weightOf(Declared, pointMiB(1, 1, 50)),
		{2.5, 50 << 20}:    weightOf(Declared, pointMiB(3, 2.5, 50)),
	} {
		if diff := cmp.Diff(want, Guess(declared)); diff != "" {
			t.Errorf("Guess(%v):\n%s", declared, diff)
		}
	}
}

func TestLearn(t *testing.T) {
	p := pointMiB
	one := weightOf(Measured, p(1, 1, 115))
	two := weightOf(Measured, p(1, 1, 115), p(4, 4, 460))
	build := weightOf(Elastic, p(1, 1, 200))
	for _, c := range []struct {
		name   string
		before Weight
		used   Point
		failed bool
		want   Weight
	}{
		{"a measurement replaces the default", Weight{}, p(1, 0.1, 20), false, weightOf(Measured, p(1, 0.1, 23))},
		{"a measurement replaces a declaration", Guess(Resources{8, 8 << 30}), p(1, 1, 100), false, one},
		{"a damaged weight is a guess", weightOf(Measured, p(0, 9, 9)), p(1, 1, 100), false, one},
		{"no workers is one", Weight{}, p(0, 1, 100), false, one},
		{"a pass lowers", one, p(1, 0.5, 20), false, weightOf(Measured, p(1, 0.5, 23))},
		{"a failure does not lower", one, p(1, 0.1, 20), true, one},
		{"a failure raises", one, p(1, 0.1, 200), true, weightOf(Measured, p(1, 1, 230))},
		{"unknown memory keeps the declared", Guess(Resources{1, 1 << 30}), p(1, 0.5, 0), false, weightOf(Measured, p(1, 0.5, 1024))},
		{"unknown memory does not grow", Weight{}, p(8, 1, 0), false, weightOf(Measured, p(8, 1, 256))},
		{"each pool size has a point", one, p(4, 4, 400), false, two},
		{"work that grew forgets other sizes", two, p(1, 1, 200), false, weightOf(Measured, p(1, 1, 230))},
		{"work that shrank forgets other sizes", two, p(4, 4, 200), false, weightOf(Measured, p(4, 4, 230))},
		{"noise keeps a smaller pool", weightOf(Measured, p(1, 1, 120)), p(4, 4, 100), false, weightOf(Measured, p(1, 1, 115), p(4, 4, 115))},
		{"noise keeps a larger pool", weightOf(Measured, p(4, 1, 110)), p(1, 1, 100), false, weightOf(Measured, p(1, 1, 115), p(4, 1, 115))},
		{"the largest pool is never forgotten", weightOf(Measured, p(1, 1, 115), p(2, 1, 115), p(3, 1, 115), p(9, 1, 115)), p(4, 1, 100), false,
			weightOf(Measured, p(1, 1, 115), p(2, 1, 115), p(4, 1, 115), p(9, 1, 115))},
		{"a build is learned per worker", build, p(4, 4, 1600), false, weightOf(Elastic, p(1, 1, 460))},
		{"a small build lowers by degrees", build, p(4, 4, 4), false, weightOf(Elastic, p(1, 1, 150))},
		{"a cancelled build does not lower", build, p(4, 4, 4), true, build},
		{"an unmeasured build does not lower", build, p(4, 4, 0), false, build},
	} {
		if diff := cmp.Diff(c.want, c.before.Learn(c.used, !c.failed), withinAByte); diff != "" {
			t.Errorf("%s:\n%s", c.name, diff)
		}
	}
}

func TestMarginIsAtMostAQuarterAfterAnyHistory(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var w Weight
	for range 5000 {
		used, whole := pointMiB(1+random.IntN(8), random.Float64()*8, 100+random.Uint64N(60)), random.IntN(4) > 0
		before := w.orGuess().at(used.Workers)
		w = w.Learn(used, whole)
		got, most := w.at(used.Workers), used.Memory*5/4
		if whole && (got.Memory < used.Memory || got.Memory > most || got.CPU != used.CPU) {
			t.Fatalf("a pass that used %v reserves %v", used, got)
		}
		if !whole && (got.Memory < max(before.Memory, used.Memory) || got.CPU < before.CPU) {
			t.Fatalf("a failure that used %v took %v to %v", used, before, got)
		}
		for i, p := range w.Points[1:] {
			if smaller := w.Points[i]; smaller.Workers >= p.Workers || smaller.Memory > p.Memory || len(w.Points) > keptPoints {
				t.Fatalf("too many points, or out of order: %v", w.Points)
			}
		}
	}
}

func TestWorkersWorthGiving(t *testing.T) {
	for name, c := range map[string]struct {
		weight       Weight
		fewest, most int
	}{
		"guessed":         {Guess(Resources{}), 1, math.MaxInt},
		"declared":        {Guess(Resources{CPU: 4}), 4, 4},
		"idle":            {weightOf(Measured, pointMiB(1, 0.01, 1)), 1, 1},
		"single-threaded": {weightOf(Measured, pointMiB(8, 1.05, 1)), 1, 8},
		"parallel":        {weightOf(Measured, pointMiB(2, 2, 1), pointMiB(8, 7, 1)), 2, math.MaxInt},
	} {
		if fewest, most := c.weight.span(); fewest != c.fewest || most != c.most {
			t.Errorf("%s: %d to %d workers, want %d to %d", name, fewest, most, c.fewest, c.most)
		}
	}
}
