package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/tollgate-ci/tollgate/admission"
	"github.com/tollgate-ci/tollgate/internal/reexec"
)

// successor queues for the core in the given directory, prints a line, and then
// prints when it was admitted.
const successor reexec.Helper = "bench-successor"

const admissions, handovers = 200, 20

func init() {
	successor.Handle(func(args []string) int {
		release, err := takeCore(context.Background(), args[0], func() { fmt.Println("queued") })
		if err != nil {
			log.Println(err)
			return 1
		}
		fmt.Println(time.Now().UnixNano())
		release()
		return 0
	})
}

// takeCore is admitted to a budget of one core, kept in dir.
func takeCore(ctx context.Context, dir string, queued func()) (release func(), err error) {
	core := admission.Resources{CPU: 1}
	host := admission.Open(admission.Options{Dir: dir, Repository: dir, Lane: fmt.Sprint(os.Getpid()), Caps: core, Writes: []string{dir}, MaxWait: 10 * time.Second})
	tickets, err := host.Queue(admission.Work{Label: "bench", Weight: admission.Guess(core)})
	if err == nil {
		queued()
		_, err = tickets[0].Wait(ctx, nil)
	}
	if err != nil {
		host.Close()
		return nil, err
	}
	return func() { tickets[0].Release(); host.Close() }, nil
}

// admissionLatencies adds the cost of an admission and of a handover to t.
func admissionLatencies(ctx context.Context, l *lab, t *table) error {
	log.Println("latencies")
	dir := l.path("latency")
	var admitted, closed, handed []time.Duration
	for range admissions {
		began := time.Now()
		release, err := takeCore(ctx, dir, func() {})
		if err != nil {
			return err
		}
		admitted = append(admitted, time.Since(began))
		release()
		closed = append(closed, time.Since(began))
	}
	for range handovers {
		took, err := handOver(ctx, l, dir)
		if err != nil {
			return err
		}
		handed = append(handed, took)
	}
	add := func(name string, all []time.Duration, limit time.Duration) {
		figure := fmt.Sprintf("%.2f ms (median of %d, worst %.2f)", median(all).Seconds()*1e3, len(all), slices.Max(all).Seconds()*1e3)
		t.add(name, figure, fmt.Sprintf("< %d ms", limit.Milliseconds()), met(median(all) < limit))
	}
	add("uncontended Open, Queue and Wait", admitted, 2*time.Millisecond)
	add("with Release and Close", closed, 2*time.Millisecond)
	add("from Release to another process's start", handed, 20*time.Millisecond)
	return nil
}

// handOver times one share's passing between two processes. The successor is
// orphaned first, since a holder's descendant would run inside its grant.
func handOver(ctx context.Context, l *lab, dir string) (time.Duration, error) {
	argv, err := successor.Argv(dir)
	if err != nil {
		return 0, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer r.Close()
	defer w.Close()
	release, err := takeCore(ctx, dir, func() {})
	if err != nil {
		return 0, err
	}
	cmd := place{env: l.env}.command(ctx, slices.Concat([]string{"sh", "-c", `(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; exec "$@") &`, "sh"}, argv)...)
	cmd.Stdout, cmd.Stderr = w, os.Stderr
	err = errors.Join(cmd.Run(), w.Close())
	lines := bufio.NewReader(r)
	_, queueErr := lines.ReadString('\n')
	time.Sleep(30 * time.Millisecond) // It must be asleep, and be woken.
	released := time.Now()
	release()
	var started int64
	_, startErr := fmt.Fscanln(lines, &started)
	_, _ = lines.ReadString(0) // Until it has ended.
	took := time.Unix(0, started).Sub(released)
	if err = errors.Join(err, queueErr, startErr); err == nil && took < 0 {
		err = errors.New("a second process was admitted to a core that was held")
	}
	return took, err
}
