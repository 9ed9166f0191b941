//go:build amd64 || arm64

package observe

import (
	"bytes"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxStretch bounds how much slower than the wall clock a tree's clock runs.
const maxStretch = 20

// clock tells how long a tree would have been running on an idle host.
//
// The kernel counts each thread's time on a CPU and in the queue for one. In
// each interval the tree loses its threads' queueing time, divided by the
// number that wanted a CPU at once. The supervisor's tracing thread counts as
// one of them, since the tree waits for it.
type clock struct {
	began  time.Time
	tracer int // thread id

	mu            sync.Mutex
	threads       map[int]*thread
	round         int
	wall, running time.Duration // as of the last round
	cores         float64
	// seen is the CPU time read from the tree's threads, and unseen is that of
	// threads which ended unread, as an untraced grandchild does.
	seen, unseen time.Duration
	tracing      time.Duration // the tracing thread's CPU time
	// lately is what the threads that were read did, with earlier rounds fading.
	lately  struct{ ran, queued, atOnce float64 }
	stopped bool
}

// reading is what /proc says of one thread.
type reading struct {
	tid         int
	ran, queued time.Duration
	runnable    bool
	sleeps      uint64
}

// thread is one thread's account.
type thread struct {
	reading
	wanted  time.Duration                       // to run, all told
	counted struct{ ran, wanted time.Duration } // in earlier rounds
	round   int                                 // when it was last read
	born    time.Duration                       // the tree's running time before it was first read
	ended   bool
}

// newClock must be called on the tracing thread.
func newClock() *clock {
	c := &clock{began: time.Now(), tracer: unix.Gettid(), threads: map[int]*thread{}}
	if t := c.note(c.readTracer()); t != nil {
		t.counted.ran, t.counted.wanted = t.ran, t.wanted
	}
	return c
}

func taskDir(pid int) string { return "/proc/" + strconv.Itoa(pid) + "/task/" }

// readTimes returns a zero reading if the thread is gone, or the kernel does not count.
func readTimes(pid, tid int) reading {
	var buf [96]byte
	fields := bytes.Fields(readProc(taskDir(pid)+strconv.Itoa(tid)+"/schedstat", buf[:]))
	if len(fields) < 2 {
		return reading{}
	}
	ran, _ := strconv.ParseInt(string(fields[0]), 10, 64)
	queued, _ := strconv.ParseInt(string(fields[1]), 10, 64)
	return reading{tid: tid, ran: time.Duration(ran), queued: time.Duration(queued)}
}

func (c *clock) readTracer() reading { return readTimes(c.tracer, c.tracer) }

func readThreads(tree []process) (all []reading) {
	var buf [8192]byte
	for _, p := range tree {
		for _, tid := range numbered(taskDir(p.pid)) {
			r := readTimes(p.pid, tid)
			status := readProc(taskDir(p.pid)+strconv.Itoa(tid)+"/status", buf[:])
			r.runnable = bytes.Contains(status, []byte("\nState:\tR"))
			_, sleeps, _ := bytes.Cut(status, []byte("\nvoluntary_ctxt_switches:\t"))
			sleeps, _, _ = bytes.Cut(sleeps, []byte("\n"))
			r.sleeps, _ = strconv.ParseUint(string(sleeps), 10, 64)
			all = append(all, r)
		}
	}
	return all
}

func (c *clock) note(r reading) *thread {
	if r.tid == 0 {
		return nil
	}
	t := c.threads[r.tid]
	if t == nil {
		t = &thread{born: c.running}
		c.threads[r.tid] = t
	}
	// A sample may be noted after the thread's last reading.
	r.ran = max(r.ran, t.ran)
	t.reading, t.wanted, t.round = r, max(t.wanted, r.ran+r.queued), c.round
	return t
}

// ended takes the last reading of a thread that is about to be reaped.
func (c *clock) ended(tid int) {
	r := readTimes(tid, tid)
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.note(r); t != nil {
		t.ended = true
	}
}

// sample returns the running time so far, and the cores used since the last
// sample. The processes that are no longer in the tree have used cpu.
func (c *clock) sample(tree []process, cpu time.Duration) (running time.Duration, cores float64) {
	for _, p := range tree {
		cpu += p.cpu
	}
	readings := append(readThreads(tree), c.readTracer())
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stopped {
		c.advance(time.Since(c.began), readings, cpu)
	}
	return c.read(), c.cores
}

// stop is called once the main process has been reaped. Tracing is the CPU time
// that the supervisor has spent on the tree.
func (c *clock) stop() (wall, running, tracing time.Duration) {
	wall = time.Since(c.began)
	cpu, _ := reaped()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
	c.advance(max(wall, c.wall), []reading{c.readTracer()}, cpu)
	return c.wall, c.read(), c.tracing
}

func (c *clock) used() time.Duration { return c.seen + c.unseen + c.tracing }

func (c *clock) read() time.Duration {
	fastest := c.used() / time.Duration(runtime.NumCPU())
	return min(max(c.running, fastest, c.wall/maxStretch), c.wall)
}

// advance ends a round at wall, by when the tree has used cpu in all.
func (c *clock) advance(wall time.Duration, readings []reading, cpu time.Duration) {
	span := max(wall-c.wall, 1)
	var runnable bool
	for _, r := range readings {
		// The kernel adds up a wait only once it is over, but a thread that has not
		// slept since it was last seen runnable has wanted a CPU all along.
		if t := c.threads[r.tid]; t != nil && t.runnable && r.runnable && t.sleeps == r.sleeps {
			t.wanted += span
		}
		c.note(r)
		runnable = runnable || r.runnable
	}
	// In busy, no thread counts for more than the span: the rest was a wait that began earlier.
	var ran, queued, busy, least time.Duration
	var missed bool
	before := c.used()
	for tid, t := range c.threads {
		if t.round < c.round {
			missed = missed || !t.ended
			delete(c.threads, tid)
			continue
		}
		used, wanted := t.ran-t.counted.ran, t.wanted-t.counted.wanted
		ran, queued, busy = ran+used, queued+wanted-used, busy+min(wanted, span)
		t.counted.ran, t.counted.wanted = t.ran, t.wanted
		if tid == c.tracer {
			c.tracing += used
		} else {
			c.seen, least = c.seen+used, max(least, t.born+t.ran)
		}
	}
	c.lately.ran, c.lately.queued = c.lately.ran/2+float64(ran), c.lately.queued/2+float64(queued)
	// Threads that went unread are taken to have queued as the others did. On a
	// contended host, a tree found runnable is taken to have been so throughout.
	if unseen := max(cpu-c.seen-c.unseen, 0); unseen > 0 || missed {
		const contended = 0.25
		ratio := max(c.lately.queued, 0) / max(c.lately.ran, 1)
		most := time.Duration(float64(span)*max(c.lately.atOnce, 1)) - busy - unseen
		guess := max(min(time.Duration(float64(unseen)*ratio), most), 0)
		if rest := span - busy - unseen; ratio > contended && runnable && rest > guess {
			guess = rest
		}
		c.unseen += unseen
		ran, queued, busy = ran+unseen, queued+guess, busy+unseen+guess
	}
	c.lately.atOnce = float64(busy) / float64(span)
	if cpus := runtime.NumCPU(); c.lately.atOnce > float64(cpus) {
		// Even an idle host would have made them queue.
		c.running += min(ran/time.Duration(cpus), span)
	} else {
		c.running += span - time.Duration(float64(queued)/max(c.lately.atOnce, 1))
	}
	// No thread runs faster than the clock. This keeps a runtime's helper threads,
	// which queue for long to do little, from passing for demand.
	c.running = max(c.running, least)
	c.cores = min(float64(c.used()-before)/float64(span), float64(runtime.NumCPU()))
	c.wall = wall
	c.round++
}
