package jobs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"
)

// held is work that waits as its kind says, until it is released.
type held struct {
	release   chan struct{}
	abandoned sync.Map
}

func (h *held) Work(ctx context.Context, j Job, waits func(Wait, string)) (*Result, error) {
	waits(Wait(j.Kind), "")
	select {
	case <-h.release:
		return &Result{"pass", []byte(`{"n":1}`)}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (h *held) Abandon(j Job) (*Result, error) {
	h.abandoned.Store(j.ID, true)
	return nil, nil
}

type site struct {
	*testing.T
	*Runner
	*held
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, l Limits) *Store {
	t.Helper()
	s, err := Open(t.Context(), t.TempDir(), l)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func start(t *testing.T, s *Store) site {
	t.Helper()
	h := &held{release: make(chan struct{})}
	r, err := Start(t.Context(), s, h, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(r.Stop)
	return site{t, r, h}
}

func (s site) submit(o Order) string {
	s.Helper()
	if o.Request = []byte("{}"); o.Timeout == 0 {
		o.Timeout = time.Hour
	}
	j, err := s.Submit(s.Context(), o)
	must(s.T, err)
	return j.ID
}

func (s site) await(id string, state State, what Wait) Job {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		j, err := s.store.Job(s.Context(), id)
		if must(s.T, err); j.State == state && j.WaitingFor == what {
			return j
		} else if time.Now().After(deadline) || !j.Ended.IsZero() {
			s.Fatalf("got %+v, want %s %s", j, state, what)
		}
	}
}

func (s site) cancel(id string) {
	s.Helper()
	_, err := s.Cancel(s.Context(), id)
	must(s.T, err)
	s.await(id, Cancelled, "")
}

func TestSlotsAndLanes(t *testing.T) {
	s := start(t, open(t, Limits{Slots: 1, Open: 5}))
	queued := s.submit(Order{Kind: Kind(ForQueue), Lane: "a"})
	s.await(queued, Waiting, ForQueue)
	running := s.submit(Order{})
	s.await(running, Running, "") // The first has given up the slot.
	slotless, second, third := s.submit(Order{}), s.submit(Order{Lane: "a"}), s.submit(Order{Lane: "a"})
	s.await(slotless, Waiting, ForSlot)
	if _, err := s.Submit(t.Context(), Order{}); !errors.Is(err, ErrFull) {
		t.Errorf("past the limit: %v", err)
	}
	s.cancel(second)
	s.cancel(running)
	s.await(slotless, Running, "")
	s.await(third, Waiting, ForLane)
	for id, want := range map[string]bool{second: false, running: true} {
		if _, got := s.abandoned.Load(id); got != want {
			t.Errorf("abandoned: %t, want %t", got, want)
		}
	}
	close(s.release)
	if j := s.await(third, Done, ""); string(j.Result) != `{"n":1}` {
		t.Errorf("got %s", j.Result)
	}
}

func TestRacingRepeatsMakeOneJob(t *testing.T) {
	s := start(t, open(t, Limits{}))
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() { s.submit(Order{Key: "k", Digest: "a"}) })
	}
	wg.Wait()
	_, err := s.Submit(t.Context(), Order{Key: "k", Digest: "b"})
	if all, _ := s.store.Jobs(t.Context(), "", Page{Limit: 9}); len(all) != 1 || !errors.Is(err, ErrKeyTaken) {
		t.Errorf("%d jobs, and then %v", len(all), err)
	}
}

func TestWhatARestartResumes(t *testing.T) {
	store, later := open(t, Limits{}), time.Now().Add(time.Hour)
	s := start(t, store)
	stopped := s.submit(Order{})
	s.await(stopped, Running, "")
	s.Stop()
	left := map[State]record{
		Running:   {Job: Job{Deadline: later}, Crashes: maxCrashes - 2},
		Failed:    {Job: Job{Deadline: later}, Crashes: maxCrashes - 1},
		Cancelled: {Job: Job{Deadline: later, Cancelling: true}},
		Expired:   {Job: Job{Deadline: time.Now()}},
	}
	for want, rec := range left {
		rec.ID, rec.State, rec.Attempts, rec.Working = string(want), Running, 1, true
		must(t, store.insert(t.Context(), &rec, ""))
	}
	s = start(t, store)
	for want := range left {
		s.await(string(want), want, "")
		if _, abandoned := s.abandoned.Load(string(want)); abandoned == (want == Running) {
			t.Errorf("%s: abandoned is %t", want, abandoned)
		}
	}
	close(s.release)
	for _, id := range []string{stopped, string(Running)} {
		if j := s.await(id, Done, ""); j.Attempts != 2 {
			t.Errorf("got %+v", j)
		}
	}
}

func TestPruning(t *testing.T) {
	store := open(t, Limits{Kept: 2, Age: time.Hour})
	end := func(id string, ago time.Duration) {
		rec := record{Job: Job{ID: id, State: Accepted}}
		must(t, store.insert(t.Context(), &rec, id))
		if ago > 0 {
			rec.State, rec.Ended, rec.Result = Done, time.Now().Add(-ago), []byte("{}")
			must(t, store.update(rec))
		}
	}
	kept := func(p Page, want string) {
		t.Helper()
		all, err := store.Jobs(t.Context(), "", p)
		must(t, err)
		var got []string
		for _, j := range all {
			got = append(got, j.ID)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("kept %q, want %q", got, want)
		}
	}
	end("open", 0)
	end("old", 2*time.Hour)
	kept(Page{Limit: 9}, "open")
	for i := range 3 {
		end(fmt.Sprint("j", i), time.Minute)
	}
	kept(Page{Limit: 9}, "j2 j1 open")
	kept(Page{Before: 5, Limit: 1}, "j1")
}

func TestAReaderIsToldWhatItMissed(t *testing.T) {
	store := open(t, Limits{Events: 2})
	for i := range 5 {
		must(t, store.insert(t.Context(), &record{Job: Job{ID: fmt.Sprint(i)}}, ""))
	}
	for after, want := range map[int64]string{0: "gap3 job4 job5 ", 3: "job4 job5 ", 5: "", 9: "gap3 job4 job5 "} {
		events, _, err := store.Events(t.Context(), after)
		must(t, err)
		var got string
		for _, e := range events {
			got += fmt.Sprintf("%s%d ", e.Type, e.ID)
		}
		if got != want {
			t.Errorf("after %d: got %q, want %q", after, got, want)
		}
	}
}

func TestTheSweepBudget(t *testing.T) {
	store, zero := open(t, Limits{}), time.Now()
	for _, step := range []struct {
		repo, tip         string
		at, allowed, took time.Duration // in minutes
	}{
		{"r", "a", 0, 10, 2},
		{"r", "a", 3, 0, 0}, // once a tip
		{"r", "b", 4, 8, 3},
		{"r", "c", 8, 0, 0}, // 5 are left, and twice the last is 6
		{"other", "c", 8, 10, 1},
		{"r", "d", 63, 7, 7},
		{"r", "e", 71, 0, 0},
		{"r", "e", 131, 10, 1},
		{"r", "a", 999, 0, 0},
	} {
		now := zero.Add(step.at * time.Minute)
		sweep, err := store.BeginSweep(t.Context(), step.repo, step.tip, 10*time.Minute, now)
		must(t, err)
		var allowed time.Duration
		if sweep != nil {
			allowed, sweep.Ended = sweep.Deadline.Sub(now), now.Add(step.took*time.Minute)
			_, err := store.EndSweep(t.Context(), *sweep, nil)
			must(t, err)
		}
		if allowed != step.allowed*time.Minute {
			t.Errorf("%v: allowed %v", step, allowed)
		}
	}
}
