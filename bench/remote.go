package main

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"time"
)

const remoteTarget = 1.8

func remoteBenchmark(flags *flag.FlagSet) benchmark {
	units := flags.Int("units", 48, "the number of units")
	idle := flags.Duration("idle", 3*time.Second, "how long each unit waits")
	return func(ctx context.Context, l *lab) error {
		results := table{{"workers", "units", "run on a worker", "wall"}}
		var walls []time.Duration
		for workers := 1; workers <= 2; workers++ {
			wall, afar, err := overflow(ctx, l, workers, *units, *idle)
			if err != nil {
				return err
			}
			walls = append(walls, wall)
			results.add(fmt.Sprint(workers), fmt.Sprint(*units), fmt.Sprint(afar), seconds(wall))
		}
		ratio := walls[0].Seconds() / walls[1].Seconds()
		fmt.Printf("%s\n\n%s\nTwo workers finish %.2f times sooner (target %g): %s.\n", hardware(ctx, place{env: l.env}), results, ratio, remoteTarget, met(ratio >= remoteTarget))
		fmt.Printf("Each unit sleeps for %s and declares a quarter of a core. A worker has two cores, and the sending host is full.\n", *idle)
		return nil
	}
}

// overflow times a first run of idle units on a full host, with so many workers.
func overflow(ctx context.Context, l *lab, workers, units int, idle time.Duration) (wall time.Duration, afar int, err error) {
	binary, err := l.binary()
	if err != nil {
		return 0, 0, err
	}
	farm, err := l.host(fmt.Sprint("farm-", workers), "")
	if err != nil {
		return 0, 0, err
	}
	tokens := l.path(fmt.Sprint("tokens-", workers))
	token, err := farm.output(ctx, binary, "token", "bench", "--access", "read,write,execute", "--tokens", tokens)
	if err != nil {
		return 0, 0, err
	}
	var addresses []string
	for i := range workers {
		host, err := l.host(fmt.Sprint("worker-", workers, "-", i), "")
		if err != nil {
			return 0, 0, err
		}
		s, err := startServer(ctx, l, host.with("TOLLGATE_MAX_CPU=2"), "--execute", "--tokens", tokens)
		if err != nil {
			return 0, 0, err
		}
		defer s.stop()
		addresses = append(addresses, "grpc://"+s.address)
	}
	files := map[string]string{"tollgate.yaml": fmt.Sprintf("gates:\n  idle: {each: 'p/*', run: sleep %g, cpu: 0.25}\n", idle.Seconds())}
	for i := range units {
		files[fmt.Sprintf("p/%d/file", i)] = ""
	}
	repo := farm.in("repo").with("TOLLGATE_MAX_CPU=1", "TOLLGATE_REMOTE="+strings.Join(addresses, ","), "TOLLGATE_TOKEN="+token)
	if err := repo.create(ctx, files); err != nil {
		return 0, 0, err
	}
	filler := repo.command(ctx, binary, "exec", "--cpu=1", "--", "sleep", "3600")
	if err := filler.Start(); err != nil {
		return 0, 0, err
	}
	defer func() { _, _ = filler.Process.Kill(), filler.Wait() }()
	if err := settle(ctx); err != nil {
		return 0, 0, err
	}
	_, report, err := l.gate(ctx, repo, "run")
	if err != nil {
		return 0, 0, err
	} else if report.Summary.Executed != units || report.Summary.Failed > 0 {
		return 0, 0, fmt.Errorf("the run did not execute and pass every unit: %+v", report.Summary)
	}
	for _, u := range report.Units {
		if u.Remote != "" {
			afar++
		}
	}
	return report.Summary.Wall.Duration(), afar, nil
}
