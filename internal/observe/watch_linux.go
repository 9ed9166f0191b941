//go:build amd64 || arm64

package observe

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// A tree is sampled often while it is young, and then at the usual pause. One
// that is costly to sample gets the longest, which still catches a peak of 300 ms.
const (
	shortestPause = 10 * time.Millisecond
	usualPause    = 100 * time.Millisecond
	longestPause  = 200 * time.Millisecond
	// thrift is the time that should pass for each unit of CPU spent on sampling.
	thrift = 50
)

// sample is the tree's use of the host at one moment.
type sample struct {
	Resident uint64
	Cores    float64
}

// watch samples the tree for its peak memory, its clock and its timeout.
func (s *supervisor) watch(o order) {
	time.Sleep(shortestPause)
	runtime.LockOSThread() // Its cost is read from the thread's clock.
	samples := make(chan sample, 1)
	go func() {
		for latest := range samples {
			s.tell(report{Sample: &latest})
		}
	}()
	var (
		strangers           map[int]bool
		tree                []process
		cores               float64
		threadsDue, earlier time.Duration
		running             time.Duration
	)
	for first := true; ; first = false {
		// Read first, so that a process reaped during the scan is not counted twice.
		cpu, _ := reaped()
		cost := costOf(func() { tree, strangers = descendants(strangers) })
		resident := residentSum(tree)
		s.peak.Store(max(s.peak.Load(), resident))

		age := time.Since(s.clock.began)
		pause := min(max(age/8, shortestPause), usualPause)
		// The first scan reads every process on the host, and the rest only new ones.
		if !first {
			pause = max(pause, min(thrift*cost, age/2, longestPause))
		}
		left := o.Timeout - running - (age - earlier)
		if age >= threadsDue || o.Timeout > 0 && left <= 0 {
			cost = costOf(func() { running, cores = s.clock.sample(tree, cpu) })
			earlier, threadsDue, left = age, age+min(thrift*cost, age/4), o.Timeout-running
		}
		if o.Timeout > 0 && left <= 0 {
			s.timeOut()
			o.Timeout = 0
		} else if o.Timeout > 0 {
			pause = min(pause, max(left, shortestPause))
		}
		// A caller that is slow or stopped misses samples, and holds nothing up.
		if o.Samples && len(samples) == 0 {
			samples <- sample{resident, cores}
		}
		time.Sleep(pause)
	}
}

// reaped returns the CPU time of the processes that are gone, and the most
// memory that any one of them held.
func reaped() (cpu time.Duration, largest uint64) {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &usage) // It fails only on bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), uint64(usage.Maxrss) * 1024
}

func costOf(work func()) time.Duration {
	before := cpuClock(unix.CLOCK_THREAD_CPUTIME_ID)
	work()
	return cpuClock(unix.CLOCK_THREAD_CPUTIME_ID) - before
}

func cpuClock(id int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(id, &now) // Every kernel has the CPU clocks.
	return time.Duration(now.Nano())
}
