package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	crowdCapMiB = 800
	minBusy     = 0.9
)

// crowdMix interleaves the kinds, so that the order favours none at the semaphore.
var crowdMix = slices.Repeat([]unitKind{cpuUnit, idleUnit, memoryUnit, cpuUnit, idleUnit, memoryUnit, cpuUnit, idleUnit}, 2)

// member is one of the simultaneous runs: a repository with a single unit.
type member struct {
	kind unitKind
	repo place
	argv []string
	// pidFile is written by the unit when it starts.
	pidFile string
}

func admissionBenchmark(*flag.FlagSet) benchmark {
	return func(ctx context.Context, l *lab) error {
		members, err := newCrowd(ctx, l)
		if err != nil {
			return err
		}
		gated := func(m member) error {
			s, err := l.run(ctx, m.repo, "--force")
			if err == nil && (s.code != 0 || s.executed != 1) {
				err = fmt.Errorf("in %s, units executed / reused / failed were %s; -keep leaves it to look at", m.repo.dir, samples{s}.counts())
			}
			return err
		}
		bare := func(m member) error {
			_, err := m.repo.output(ctx, m.argv...)
			return err
		}
		t := table{{"16 runs at once", "peak memory of the units", "CPUs busy while CPU-heavy work waits", "with the units alone", "mean completion", "last completion"}}
		var rounds []crowdRound
		for _, way := range []struct {
			name  string
			slots int
			run   func(member) error
		}{{"Tollgate, learning", len(members), gated}, {"Tollgate", len(members), gated}, {"no coordination", len(members), bare}, {"two-slot semaphore", 2, bare}} {
			log.Println(way.name)
			r, err := runCrowd(members, way.slots, way.run)
			if err != nil {
				return err
			}
			rounds = append(rounds, r)
			t.add(way.name, fmt.Sprintf("%d MiB", r.peak>>20), r.share(r.busy), r.share(r.unitCPU), seconds(r.mean), seconds(r.last))
		}
		ours, semaphore := rounds[1], rounds[3]
		targets := table{{"Tollgate", "figure", "target", "result"}}
		targets.add("peak memory", fmt.Sprintf("%d MiB", ours.peak>>20), fmt.Sprintf("≤ %d MiB", crowdCapMiB), met(ours.peak <= crowdCapMiB<<20))
		busy := "not measured"
		if ours.waited() {
			busy = met(ours.busy >= minBusy*ours.offered)
		}
		targets.add("CPUs busy", ours.share(ours.busy), fmt.Sprintf("≥ %g%%", 100*minBusy), busy)
		targets.add(append([]string{"mean completion, over the semaphore's"}, ratioCells(ours.mean, semaphore.mean, 0.5)...)...)
		if err := admissionLatencies(ctx, l, &targets); err != nil {
			return err
		}
		fmt.Printf("%s\n\n%s\n%s\n", hardware(ctx, members[0].repo), t, targets)
		fmt.Printf("Each run is a repository with one unit: 6 hash %d MiB on one thread, 4 fill %d MiB and hold it for %s, and 6 sleep for %s. The cap is %d MiB.\n",
			hashedMiB, filledMiB, heldFor, idleFor, crowdCapMiB)
		fmt.Println("The baselines run the units' commands bare, so only Tollgate's times include planning, observing and recording.")
		fmt.Println("Busy CPUs are the whole host's, other programs included. The ratio to the semaphore depends on how much of the mix waits.")
		return nil
	}
}

func newCrowd(ctx context.Context, l *lab) ([]member, error) {
	host, err := l.host("admission", "")
	if err != nil {
		return nil, err
	}
	host = host.with(fmt.Sprintf("TOLLGATE_MAX_MEMORY=%dMiB", crowdCapMiB))
	var members []member
	for i, kind := range crowdMix {
		m := member{kind: kind, repo: host.in(fmt.Sprint(kind, "-", i))}
		m.pidFile = m.repo.dir + ".pid"
		if m.argv, err = crowdUnit.Argv(string(kind), m.pidFile); err != nil {
			return nil, err
		}
		words := each(m.argv, func(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" })
		config := fmt.Sprintf("gates:\n  work:\n    run: %q\n", "exec "+strings.Join(words, " "))
		if err := m.repo.create(ctx, map[string]string{"tollgate.yaml": config}); err != nil {
			return nil, err
		}
		members = append(members, m)
	}
	_, err = l.binary() // Its build must not be timed.
	return members, err
}

// runCrowd submits every member at once, and runs so many at a time, in order.
func runCrowd(members []member, slots int, run func(member) error) (r crowdRound, err error) {
	queue := make(chan int, len(members))
	for i, m := range members {
		if err := os.RemoveAll(m.pidFile); err != nil {
			return r, err
		}
		queue <- i
	}
	close(queue)
	errs, took := make([]error, len(members)), make([]time.Duration, len(members))
	began, done := time.Now(), make(chan struct{})
	var wg sync.WaitGroup
	for range slots {
		wg.Go(func() {
			for i := range queue {
				errs[i] = run(members[i])
				took[i] = time.Since(began)
			}
		})
	}
	go func() {
		wg.Wait()
		close(done)
	}()
	err = r.watch(members, done)
	<-done
	for _, d := range took {
		r.mean, r.last = r.mean+d/time.Duration(len(took)), max(r.last, d)
	}
	return r, errors.Join(append(errs, err)...)
}
