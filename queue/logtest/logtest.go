// Package logtest is the conformance suite for implementations of queue.Log.
package logtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tollgate-ci/tollgate/queue"
)

// Opener opens a new connection to the named log of one store.
type Opener func(ctx context.Context, name string) (queue.Log, error)

// settle gives a reader time to block. The tests hold if it has not.
const settle = 30 * time.Millisecond

// Run tests a store, which must not have been tested before.
func Run(t *testing.T, open Opener) {
	for name, test := range map[string]func(*testing.T, func(suffix string) queue.Log){
		"OrderAndChain":     orderAndChain,
		"ConditionalAppend": conditionalAppend,
		"IdempotentAppend":  idempotentAppend,
		"RacingAppenders":   racingAppenders,
		"BlockingRead":      blockingRead,
		"BoundedWait":       boundedWait,
		"Cancellation":      cancellation,
		"LostPositions":     lostPositions,
		"Snapshots":         snapshots,
		"Restart":           restart,
		"LargeRecords":      largeRecords,
		"OddNames":          oddNames,
		"IndependentLogs":   independentLogs,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(suffix string) queue.Log {
				if suffix != anonymous {
					return Open(t, open, name+suffix)
				}
				return Open(t, open, "")
			})
		})
	}
}

// anonymous is the suffix that asks for the log with the empty name.
const anonymous = "(no name)"

// Open opens a log until the test ends.
func Open(t *testing.T, open Opener, name string) queue.Log {
	t.Helper()
	log, err := open(t.Context(), name)
	Want(t, err, nil)
	t.Cleanup(func() { Want(t, log.Close(), nil) })
	equal(t, log.Name(), name)
	return log
}

// Want ends the test unless err is want, which may be nil.
func Want(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %.300s, want %.300s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

// Fill appends n records to an empty log.
func Fill(t *testing.T, log queue.Log, n int) []queue.Stored {
	t.Helper()
	var records []queue.Stored
	var last queue.Stored
	for i := range n {
		var err error
		last, err = log.Append(t.Context(), last.Position, fmt.Sprint("key", i), fmt.Appendf(nil, `{"n":%d,"log":%q}`, i, log.Name()))
		Want(t, err, nil)
		records = append(records, last)
	}
	return records
}

// Holds checks that a log reads as exactly those records.
func Holds(t *testing.T, log queue.Log, want ...queue.Stored) {
	t.Helper()
	equal(t, readAll(t, log), want)
}

// Lost checks that both Read and Append refuse a position.
func Lost(t *testing.T, log queue.Log, at queue.Position) {
	t.Helper()
	_, err := log.Read(t.Context(), at, time.Minute)
	Want(t, err, queue.ErrLost)
	_, err = log.Append(t.Context(), at, "lost", body)
	Want(t, err, queue.ErrLost)
}

var (
	body  = []byte(`{"a":1}`)
	start queue.Position
)

func readAll(t *testing.T, log queue.Log) (all []queue.Stored) {
	t.Helper()
	for at := start; ; at = all[len(all)-1].Position {
		some, err := log.Read(t.Context(), at, 0)
		Want(t, err, nil)
		if len(some) == 0 {
			return all
		}
		all = append(all, some...)
	}
}

// block starts a long Read, and returns a function that waits for its result.
func block(ctx context.Context, log queue.Log, after queue.Position) func() ([]queue.Stored, error) {
	read := sync.OnceValues(func() ([]queue.Stored, error) { return log.Read(ctx, after, time.Minute) })
	go func() { _, _ = read() }()
	time.Sleep(settle)
	return read
}

func orderAndChain(t *testing.T, open func(string) queue.Log) {
	last := queue.Stored{At: time.Now().Add(-time.Minute).UnixMilli()}
	records := Fill(t, open(""), 530) // More than one Read returns.
	for _, r := range records {
		equal(t, r.Position, last.Next(r.Body))
		if r.At < last.At || r.At > time.Now().Add(time.Minute).UnixMilli() {
			t.Fatalf("record %d is stamped %d, after %d", r.Seq, r.At, last.At)
		}
		last = r
	}
	Holds(t, open(""), records...)
}

func conditionalAppend(t *testing.T, open func(string) queue.Log) {
	log := open("")
	records := Fill(t, log, 2)
	for _, at := range []queue.Position{start, records[0].Position} {
		_, err := log.Append(t.Context(), at, "another", records[at.Seq].Body)
		Want(t, err, queue.ErrConflict)
	}
	Holds(t, log, records...)
}

func idempotentAppend(t *testing.T, open func(string) queue.Log) {
	records := Fill(t, open(""), 3)
	time.Sleep(settle) // A second stamp would differ.
	equal(t, Fill(t, open(""), 3), records)
	Holds(t, open(""), records...)
}

func racingAppenders(t *testing.T, open func(string) queue.Log) {
	const parties, rounds = 6, 10
	won := make([]queue.Stored, rounds)
	var logs []queue.Log
	for range parties {
		logs = append(logs, open(""))
	}
	at := start
	for round := range rounds {
		winners := make(chan queue.Stored, parties)
		var wg sync.WaitGroup
		for i, log := range logs {
			wg.Go(func() {
				if r, err := log.Append(t.Context(), at, fmt.Sprint(i), fmt.Appendf(nil, `{"party":%d}`, i)); err == nil {
					winners <- r
				} else if !errors.Is(err, queue.ErrConflict) {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		equal(t, len(winners), 1)
		won[round] = <-winners
		at = won[round].Position
	}
	Holds(t, logs[0], won...)
}

func blockingRead(t *testing.T, open func(string) queue.Log) {
	reader, writer, at := open(""), open(""), start
	for _, by := range []queue.Log{writer, reader} {
		first, second := block(t.Context(), reader, at), block(t.Context(), reader, at)
		record, err := by.Append(t.Context(), at, "key", body)
		Want(t, err, nil)
		for _, result := range []func() ([]queue.Stored, error){first, second} {
			got, err := result()
			Want(t, err, nil)
			equal(t, got, []queue.Stored{record})
		}
		at = record.Position
	}
}

func boundedWait(t *testing.T, open func(string) queue.Log) {
	log := open("")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, wait := range []time.Duration{-time.Second, 0, time.Microsecond, settle, 1200 * time.Millisecond} {
		began := time.Now()
		got, err := log.Read(ctx, start, wait)
		Want(t, err, nil)
		if len(got) > 0 || time.Since(began) < wait {
			t.Fatalf("a wait of %v gave %d records after %v", wait, len(got), time.Since(began))
		}
	}
}

func cancellation(t *testing.T, open func(string) queue.Log) {
	log := open("")
	ctx, cancel := context.WithCancel(t.Context())
	result := block(ctx, log, start)
	cancel()
	_, err := result()
	Want(t, err, context.Canceled)
	_, err = log.Append(ctx, start, "cancelled", body)
	Want(t, err, context.Canceled)
	for range 100 { // More than a pool has connections.
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		_, err := log.Read(ctx, start, time.Minute)
		cancel()
		Want(t, err, context.DeadlineExceeded)
	}
	Holds(t, log, Fill(t, log, 1)...)
}

func lostPositions(t *testing.T, open func(string) queue.Log) {
	log := open("")
	other := start.Next(body)
	Lost(t, log, other)
	records := Fill(t, log, 2)
	for _, at := range []queue.Position{other, other.Next(body), records[1].Next(body), {Seq: 2}, {Hash: other.Hash}} {
		Lost(t, log, at)
	}
	Holds(t, log, records...)
}

func hasSnapshot(t *testing.T, log queue.Log, want []byte) {
	t.Helper()
	got, err := log.Snapshot(t.Context())
	Want(t, err, nil)
	equal(t, got, want)
}

func snapshots(t *testing.T, open func(string) queue.Log) {
	log, other := open(""), open("")
	hasSnapshot(t, log, nil)
	for _, step := range []struct {
		at         queue.Seq
		save, want string
	}{{9, "a\x00\xff", "a\x00\xff"}, {10, "b", "b"}, {9, "c", "b"}, {10, "d", "d"}} {
		Want(t, log.SaveSnapshot(t.Context(), step.at, []byte(step.save)), nil)
		hasSnapshot(t, other, []byte(step.want))
	}
}

func restart(t *testing.T, open func(string) queue.Log) {
	log, other := open(""), open("")
	again := func() string {
		where, err := log.Restart(t.Context())
		Want(t, err, nil)
		Holds(t, other)
		hasSnapshot(t, other, nil)
		return where
	}
	equal(t, again(), "")
	old := Fill(t, log, 1)[0].Position
	Want(t, log.SaveSnapshot(t.Context(), 1, body), nil)
	waiting := block(t.Context(), other, old)
	first := again()
	_, err := waiting()
	Want(t, err, queue.ErrLost)

	_, err = log.Append(t.Context(), start, "regrown", body)
	Want(t, err, nil)
	Lost(t, other, old)
	second := again()
	Want(t, log.SaveSnapshot(t.Context(), 1, body), nil)
	if third := again(); first == "" || second == "" || third == "" || first == second {
		t.Errorf("set aside as %q, %q and %q", first, second, third)
	}
}

func largeRecords(t *testing.T, open func(string) queue.Log) {
	log := open("")
	large := fmt.Appendf(nil, `{"a":"%s"}`, bytes.Repeat([]byte("é\x00\r\n\xff"), 1<<19))
	record, err := log.Append(t.Context(), start, strings.Repeat("k", 1000), large)
	Want(t, err, nil)
	equal(t, record.Body, large)
	Holds(t, log, record)
	Want(t, log.SaveSnapshot(t.Context(), 1, large), nil)
	hasSnapshot(t, log, large)
}

func oddNames(t *testing.T, open func(string) queue.Log) {
	for _, suffix := range []string{anonymous, "", "{}", "}{", "%7B%7D", " ", "+", "a", "A", "\x00a", "\x00b", "\xff", "*?[\r\n", `'";--`, "}:records", strings.Repeat("é", 2000)} {
		log := open(suffix)
		Holds(t, log)
		Holds(t, log, Fill(t, log, 1)...)
	}
}

func independentLogs(t *testing.T, open func(string) queue.Log) {
	a, b := open("a"), open("b")
	records := Fill(t, a, 2)
	Want(t, a.SaveSnapshot(t.Context(), 2, body), nil)
	hasSnapshot(t, b, nil)
	Holds(t, b, Fill(t, b, 3)...)
	_, err := b.Restart(t.Context())
	Want(t, err, nil)
	Holds(t, a, records...)
	hasSnapshot(t, a, body)
}
