package admission

import (
	"math"
	"slices"
)

const (
	// margin is added to measured memory. Less, and ordinary variation passes the
	// cap; more, and memory lies idle.
	margin = 1.15
	// saturated is the CPU per worker above which more workers would probably help.
	saturated = 0.75
	// guessedMemory is what one worker is taken to need until it has been measured.
	guessedMemory = 256 << 20
	keptPoints    = 4
	// noise is the ratio beyond which two measurements of memory are of different work.
	noise = 1.25
)

// Resources is an amount of CPU, in cores, and of memory, in bytes.
type Resources struct {
	CPU    float64 `json:"cpu"`
	Memory uint64  `json:"memory"`
}

// Point is what some work needs when its pools have so many workers.
type Point struct {
	Workers int `json:"workers"`
	Resources
}

// Basis says where a weight came from.
type Basis string

// The bases.
const (
	Guessed  Basis = "guessed"
	Declared Basis = "declared"
	Measured Basis = "measured"
	// Elastic work, such as compiling many packages, uses as many workers as it
	// is given. Its one point is for a single worker.
	Elastic Basis = "elastic"
)

// Weight is what some work is expected to need. The zero Weight is a default guess.
type Weight struct {
	Basis Basis `json:"basis"`
	// Points are in order of workers.
	Points []Point `json:"points"`
}

// Guess returns a first weight. A zero amount is one that nobody declared.
func Guess(declared Resources) Weight {
	w := Weight{Declared, []Point{{workersFor(declared.CPU), declared}}}
	if declared == (Resources{}) {
		w.Basis = Guessed
	}
	p := &w.Points[0]
	if p.CPU == 0 {
		p.CPU = 1
	}
	if p.Memory == 0 {
		p.Memory = uint64(guessedMemory * p.CPU)
	}
	return w
}

// Learn returns the weight after an attempt that used so much. An attempt that
// did not run to its end may not have reached its peak, and only raises the weight.
// Zero memory is memory that could not be measured.
func (w Weight) Learn(used Point, whole bool) Weight {
	w, used.Workers = w.orGuess(), max(used.Workers, 1)
	used.Memory = uint64(float64(used.Memory) * margin)
	expected := w.at(used.Workers)
	if (!whole || w.Basis == Elastic && used.Memory == 0) && used.Memory <= expected.Memory {
		return w
	}
	if w.Basis == Elastic {
		// Batches differ in size, so a small one lowers the figure only by degrees.
		perWorker := max(used.Memory/uint64(used.Workers), w.Points[0].Memory*3/4)
		return Weight{Elastic, []Point{{1, Resources{1, perWorker}}}}
	}
	if !whole {
		used.CPU = max(used.CPU, expected.CPU)
	}
	if used.Memory == 0 {
		// Scaled up for idle cores, a guess would grow with every attempt.
		used.Memory = min(expected.Memory, w.Points[len(w.Points)-1].Memory)
	}
	points := append(w.consistent(used), used)
	slices.SortFunc(points, func(a, b Point) int { return a.Workers - b.Workers })
	return Weight{Measured, points}
}

// consistent returns the older measurements that still hold beside a new one,
// adjusted so that more workers never need less memory.
func (w Weight) consistent(used Point) (points []Point) {
	if w.Basis != Measured {
		return nil
	}
	for _, p := range w.Points {
		grew := float64(used.Memory) > noise*float64(p.Memory)
		shrank := float64(p.Memory) > noise*float64(used.Memory)
		switch {
		case p.Workers >= used.Workers && grew, p.Workers <= used.Workers && shrank:
			return nil
		case p.Workers < used.Workers:
			p.Memory = min(p.Memory, used.Memory)
		case p.Workers > used.Workers:
			p.Memory = max(p.Memory, used.Memory)
		default:
			continue
		}
		points = append(points, p)
	}
	if n := len(points); n >= keptPoints {
		// The largest stays: without it, what more workers do would be tried again and again.
		points = slices.Delete(points, keptPoints-2, n-1)
	}
	return points
}

func (w Weight) orGuess() Weight {
	if len(w.Points) == 0 || slices.ContainsFunc(w.Points, func(p Point) bool { return p.Workers < 1 }) {
		return Guess(Resources{})
	}
	return w
}

// at returns the need with so many workers: that of the nearest point with at
// least as many, or else the largest point's, scaled up.
func (w Weight) at(workers int) Resources {
	for _, p := range w.Points {
		if p.Workers >= workers {
			return p.Resources
		}
	}
	p := w.Points[len(w.Points)-1]
	scale := float64(workers) / float64(p.Workers)
	return Resources{p.CPU * scale, uint64(float64(p.Memory) * scale)}
}

// span returns the fewest and the most workers that are worth giving.
func (w Weight) span() (fewest, most int) {
	first, last := w.Points[0], w.Points[len(w.Points)-1]
	fewest, most = min(first.Workers, workersFor(first.CPU)), last.Workers
	if w.Basis != Declared && last.CPU >= saturated*float64(last.Workers) {
		most = math.MaxInt
	}
	return fewest, most
}

// workersFor rounds up, but not for a measurement's last few percent.
func workersFor(cpu float64) int { return max(1, int(math.Ceil(cpu-0.1))) }
