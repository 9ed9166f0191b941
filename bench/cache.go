package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"time"
)

func cacheBenchmark(flags *flag.FlagSet) benchmark {
	ours := flags.String("ours", "", "measure the cache at `ADDR` (default: start tollgate serve)")
	peer := flags.String("peer", "", "compare with bazel-remote, in its uncompressed mode, at `ADDR`")
	phase := flags.Duration("phase", 700*time.Millisecond, "how long one cache is given one kind of load")
	rounds := flags.Int("rounds", 3, "how many times each phase is run")
	million := flags.Bool("million", false, "measure the start and the memory of tollgate serve on a full store instead")
	blobs := flags.Int("blobs", millionBlobs, "how many blobs -million stores")
	return func(ctx context.Context, l *lab) (err error) {
		switch {
		case *phase <= 0 || *phase > 5*time.Second || *rounds < 1 || *blobs < findDigests:
			return fmt.Errorf("give a -phase of up to 5s, at least one round and at least %d blobs", findDigests)
		case *million && *ours+*peer != "":
			return errors.New("-million starts its own server; leave out -ours and -peer")
		case *million:
			return fullStore(ctx, l, *blobs, *phase*time.Duration(*rounds))
		case *ours == "":
			s, err := startCache(ctx, l)
			if err != nil {
				return err
			}
			defer s.stop()
			*ours = s.address
		}
		var caches []*cacheClients
		for _, address := range slices.DeleteFunc([]string{*ours, *peer}, func(a string) bool { return a == "" }) {
			c, err := dialCache(address)
			if err != nil {
				return err
			}
			defer c.close()
			caches = append(caches, c)
		}
		t, err := compareCaches(ctx, caches, *phase, *rounds)
		if err != nil {
			return err
		}
		fmt.Printf("%s\n\n%s\nEach rate is the median of %d phases of up to %s, with %d clients on a connection each, and no compression.\n",
			hardware(ctx, place{env: l.env}), t, *rounds, *phase, clientCount)
		return nil
	}
}

// compareCaches gives each load to each cache in turn. The first cache is ours.
func compareCaches(ctx context.Context, caches []*cacheClients, phase time.Duration, rounds int) (table, error) {
	stored := newCorpus(5000, smallBlob)
	results, streams := newResults(stored, 1000), newStreams(4)
	for _, c := range caches {
		log.Println("seeding", c.address)
		for _, calls := range [][]cacheCall{stored.writes(batchBlobs), results.writes(), streams.writes()} {
			if err := c.complete(ctx, calls); err != nil {
				return nil, err
			}
		}
	}
	// A write is new only once, so a phase ends early if it outruns what was prepared.
	enough := func(perSecond float64) int { return max(clientCount, int(perSecond*phase.Seconds())) }
	loads := []struct {
		name, unit string
		target     float64
		perCall    float64
		repeats    bool
		prepare    func() []cacheCall
	}{
		{fmt.Sprintf("write %d B blobs, %d a call", smallBlob, batchBlobs), "blobs/s", 4, batchBlobs, false,
			func() []cacheCall { return newCorpus(enough(1500)*batchBlobs, smallBlob).writes(batchBlobs) }},
		{fmt.Sprintf("read %d B blobs, %d a call", smallBlob, batchBlobs), "blobs/s", 2, batchBlobs, true, stored.reads},
		{fmt.Sprintf("FindMissingBlobs of %d digests, half of them missing", findDigests), "calls/s", 2, 1, true, stored.finds},
		{"write results that name two blobs", "results/s", 2, 1, false, func() []cacheCall { return newResults(stored, enough(40_000)).writes() }},
		{"read those results", "results/s", 1, 1, true, results.reads},
		{fmt.Sprintf("write %d MiB streams", largeBlob>>20), "MiB/s", 1, largeBlob >> 20, false, func() []cacheCall { return newStreams(enough(200)).writes() }},
		{fmt.Sprintf("read %d MiB streams", largeBlob>>20), "MiB/s", 1, largeBlob >> 20, true, streams.reads},
	}
	t := table{{"load", "unit", "Tollgate", "peer", "ratio", "target", ""}}
	for _, load := range loads {
		log.Println(load.name)
		rates := make([][]float64, len(caches))
		for round := range rounds {
			calls := load.prepare()
			for turn := range caches {
				i := (round + turn) % len(caches)
				rate, err := caches[i].rate(ctx, calls, load.repeats, phase)
				if err != nil {
					return nil, fmt.Errorf("%s: %w", load.name, err)
				}
				rates[i] = append(rates[i], rate*load.perCall)
			}
		}
		cell := func(r []float64) string { return fmt.Sprintf("%.0f (%s)", median(r), span("%.0f", r)) }
		theirs, ratio, outcome := "", "", "no peer"
		if len(rates) > 1 {
			r := median(rates[0]) / median(rates[1])
			theirs, ratio, outcome = cell(rates[1]), fmt.Sprintf("%.2f", r), met(r >= load.target)
		}
		t.add(load.name, load.unit, cell(rates[0]), theirs, ratio, fmt.Sprintf("≥ %g", load.target), outcome)
	}
	return t, nil
}
