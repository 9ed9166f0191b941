package main

import (
	"crypto/sha512"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/shirou/gopsutil/v3/cpu"
	"github.com/shirou/gopsutil/v3/process"

	"github.com/tollgate-ci/tollgate/internal/reexec"
)

// crowdUnit does one unit's work. Its arguments are a unitKind and a file for its pid.
const crowdUnit reexec.Helper = "bench-unit"

type unitKind string

const (
	cpuUnit    unitKind = "cpu"
	memoryUnit unitKind = "memory"
	idleUnit   unitKind = "idle"

	hashedMiB = 512
	filledMiB = 256
	heldFor   = time.Second
	idleFor   = 2 * time.Second

	watchEvery = 20 * time.Millisecond
)

func init() {
	crowdUnit.Handle(func(args []string) int {
		if err := os.WriteFile(args[1], []byte(strconv.Itoa(os.Getpid())), 0o600); err != nil {
			log.Println(err)
			return 1
		}
		switch unitKind(args[0]) {
		case cpuUnit:
			hash, block := sha512.New(), make([]byte, 1<<20)
			for range hashedMiB {
				hash.Write(block)
			}
		case memoryUnit:
			held := make([]byte, filledMiB<<20)
			for i := 0; i < len(held); i += os.Getpagesize() {
				held[i] = 1
			}
			time.Sleep(heldFor)
			runtime.KeepAlive(held)
		case idleUnit:
			time.Sleep(idleFor)
		}
		return 0
	})
}

// crowdRound is what one way of running the crowd came to.
type crowdRound struct {
	peak       uint64
	mean, last time.Duration
	// These are the CPU seconds, while a CPU-heavy unit had yet to start, that
	// the host had, that it used, and that the units used.
	offered, busy, unitCPU float64
}

// waited reports whether CPU-heavy work waited for long enough to be measured in clock ticks.
func (r *crowdRound) waited() bool { return r.offered > 0.25*float64(runtime.NumCPU()) }

func (r *crowdRound) share(used float64) string {
	if !r.waited() {
		return "none waited"
	}
	return fmt.Sprintf("%.0f%%", 100*used/r.offered)
}

// watch samples the units from outside, so that no figure is Tollgate's own.
func (r *crowdRound) watch(members []member, done <-chan struct{}) error {
	var first cpu.TimesStat
	spent := make([]float64, len(members))
	for began := true; ; began = false {
		resident, waiting := uint64(0), false
		for i, m := range members {
			text, _ := os.ReadFile(m.pidFile)
			pid, err := strconv.ParseInt(string(text), 10, 32)
			if err != nil {
				waiting = waiting || m.kind == cpuUnit
				continue
			}
			// A unit that cannot be read has ended.
			unit := &process.Process{Pid: int32(pid)}
			if memory, err := unit.MemoryInfo(); err == nil {
				resident += memory.RSS
			}
			if times, err := unit.Times(); err == nil {
				spent[i] = times.User + times.System
			}
		}
		if r.peak = max(r.peak, resident); waiting {
			host, err := cpu.Times(false)
			if len(host) == 0 {
				return errors.Join(errors.New("the host's CPU times cannot be read"), err)
			}
			if began {
				first = host[0]
			}
			r.busy, r.unitCPU = busyTime(host[0])-busyTime(first), 0
			r.offered = r.busy + host[0].Idle + host[0].Iowait - first.Idle - first.Iowait
			for _, s := range spent {
				r.unitCPU += s
			}
		}
		select {
		case <-done:
			return nil
		case <-time.After(watchEvery):
		}
	}
}

func busyTime(t cpu.TimesStat) float64 { return t.User + t.Nice + t.System + t.Irq + t.Softirq }
