package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/tollgate-ci/tollgate/internal/redistest"
)

const (
	maxBatchRuns   = 4
	minSooner      = 4
	maxLoneLanding = 300 * time.Millisecond
	minReplayRate  = 500_000
)

// logStore is where a fleet keeps its landing log. The embedded one has no URL.
type logStore struct{ name, url string }

func landBenchmark(flags *flag.FlagSet) benchmark {
	gate := flags.Duration("gate", 5*time.Second, "make the gate sleep for `D`")
	records := flags.Int("records", 1_000_000, "replay at least `N` records")
	return func(ctx context.Context, l *lab) error {
		if *gate < 0 || *records < 1 {
			return errors.New("give a -gate of 0s or more, and -records of 1 or more")
		}
		if err := os.Mkdir(l.path("redis"), 0o755); err != nil {
			return err
		}
		server, err := redistest.StartIn(l.path("redis"), redistest.Durable()...)
		if err != nil {
			return err
		}
		defer server.Kill()
		b := landings{lab: l, gate: *gate, records: *records,
			rushes:  table{{fmt.Sprint(fleetSize, " changes at once"), "queue", "gate runs", "pushes to the target", "wall"}},
			targets: table{{"Tollgate", "store", "figure", "target", "result"}}}
		if err := b.serial(ctx); err != nil {
			return err
		}
		for _, store := range []logStore{{name: "embedded"}, {"Redis", server.URL}} {
			for _, scenario := range []func(context.Context, logStore) error{b.batch, b.unrelated, b.lone} {
				if err := scenario(ctx, store); err != nil {
					return fmt.Errorf("%s store: %w", store.name, err)
				}
			}
		}
		fmt.Printf("%s\n\n%s\n%s\n", hardware(ctx, place{env: l.env}), b.rushes, b.targets)
		fmt.Printf("The gate reads its files and sleeps for %s; the target for wall time is meant for 5s. Every change is gated beforehand, and the remote is a local bare repository.\n", *gate)
		fmt.Println("The serial queue locks, fetches, rebases, runs the bare gate unless the rebase changed nothing, and pushes.")
		fmt.Println("Redis is on loopback and syncs every write. With it, each party also pushes its head to a ref of Tollgate's own, which is timed but not counted.")
		fmt.Println("The replayed log repeats that of the whole-repository scenario, and the states are written to a file.")
		return nil
	}
}

// landings plays the scenarios, and gathers their figures.
type landings struct {
	lab             *lab
	gate            time.Duration
	records         int
	serialWall      time.Duration
	rushes, targets table
}

func (b *landings) addRush(s scope, queue string, r rush) {
	b.rushes.add(string(s), queue, fmt.Sprint(r.runs), fmt.Sprint(r.pushes), seconds(r.wall))
}

func (b *landings) serial(ctx context.Context) error {
	f, err := newFleet(ctx, b.lab, "serial", logStore{}, wholeRepository, b.gate)
	if err != nil {
		return err
	}
	r, err := f.rush(ctx, f.landSerially)
	b.addRush(wholeRepository, "serial", r)
	b.serialWall = r.wall
	return err
}

// together gates every lane of a new fleet, and then lands them all at once.
func (b *landings) together(ctx context.Context, name string, store logStore, s scope) (*fleet, rush, error) {
	f, err := newFleet(ctx, b.lab, name, store, s, b.gate)
	if err != nil {
		return nil, rush{}, err
	}
	if err := errors.Join(f.gate(ctx, f.clone), f.everyLane(ctx, f.gate), settle(ctx)); err != nil {
		return nil, rush{}, err
	}
	// Otherwise a count of none would prove nothing.
	if runs, err := f.runs(); err != nil || runs < fleetSize {
		return nil, rush{}, errors.Join(err, fmt.Errorf("gating %d lanes counted only %d runs", fleetSize, runs))
	}
	r, err := f.rush(ctx, func(ctx context.Context, lane place) error {
		_, err := f.land(ctx, lane)
		return err
	})
	b.addRush(s, "Tollgate, "+store.name, r)
	return f, r, err
}

func (b *landings) batch(ctx context.Context, store logStore) error {
	f, r, err := b.together(ctx, "batch", store, wholeRepository)
	if err != nil {
		return err
	}
	sooner := b.serialWall.Seconds() / r.wall.Seconds()
	b.targets.add("gate runs, "+string(wholeRepository), store.name, fmt.Sprint(r.runs), fmt.Sprint("≤ ", maxBatchRuns), met(r.runs <= maxBatchRuns))
	b.targets.add("times sooner than the serial queue", store.name, fmt.Sprintf("%.2f", sooner), fmt.Sprint("≥ ", minSooner), met(sooner >= minSooner))
	log.Println("replay", store.name)
	records, wall, err := f.replay(ctx, b.records)
	if err != nil {
		return err
	}
	rate := float64(records) / wall.Seconds()
	b.targets.add(fmt.Sprintf("records a second, replaying %d", records), store.name, fmt.Sprintf("%.0f", rate), fmt.Sprint("≥ ", minReplayRate), met(rate >= minReplayRate))
	return nil
}

func (b *landings) unrelated(ctx context.Context, store logStore) error {
	_, r, err := b.together(ctx, "unrelated", store, perPackage)
	b.targets.add("gate runs, "+string(perPackage), store.name, fmt.Sprint(r.runs), "0", met(r.runs == 0))
	return err
}

// lone lands the changes one by one, each gated on the target's tip. Its gate
// does not sleep, since no landing may run it.
func (b *landings) lone(ctx context.Context, store logStore) error {
	f, err := newFleet(ctx, b.lab, "lone", store, wholeRepository, 0)
	if err != nil {
		return err
	}
	var walls []time.Duration
	for _, lane := range f.lanes {
		if _, err := rebaseLane(ctx, lane); err != nil {
			return err
		}
		if err := f.gate(ctx, lane); err != nil {
			return err
		}
		wall, err := f.land(ctx, lane)
		if err != nil {
			return err
		}
		walls = append(walls, wall)
	}
	if runs, err := f.runs(); err != nil || runs != fleetSize {
		return errors.Join(err, fmt.Errorf("gating and landing %d changes one by one ran the gate %d times, not once each", fleetSize, runs))
	}
	wall := median(walls)
	b.targets.add(fmt.Sprintf("a lone landing, median of %d", len(walls)), store.name, seconds(wall), "< "+seconds(maxLoneLanding), met(wall < maxLoneLanding))
	return f.verify(ctx)
}
