package api

import (
	"context"
	"errors"
	"time"

	"github.com/tollgate-ci/tollgate/internal/git"
	"github.com/tollgate-ci/tollgate/internal/jobs"
	"github.com/tollgate-ci/tollgate/internal/land"
)

const (
	// A duty that fails is tried again after a pause that doubles between these.
	leastBackoff = 500 * time.Millisecond
	mostBackoff  = time.Minute
	// These say how often the target is looked at for a sweep.
	localPoll  = time.Second
	remotePoll = 30 * time.Second
	// renewEvery is how often a custodian asks whether its session is spent.
	renewEvery = 30 * time.Second
)

// keep repeats a duty for one repository, each time in a new session, until ctx ends.
func (s *Server) keep(ctx context.Context, name string, repo *git.Repo, duty func(context.Context, *land.Session) error) {
	once := func() error {
		generation, err := repo.Generation()
		if err != nil {
			return err
		}
		// Under the checkout's own name it would be taken for whoever lands from there.
		session, err := land.Open(ctx, land.Options{Dir: repo.Root, Env: s.o.Env, Party: "service@" + generation})
		if err != nil {
			return err
		}
		defer session.Close()
		return duty(ctx, session)
	}
	for backoff := leastBackoff; ctx.Err() == nil; {
		began := time.Now()
		err := once()
		if err == nil || time.Since(began) > 2*mostBackoff {
			backoff = leastBackoff
		}
		if err != nil && ctx.Err() == nil {
			s.o.Logger.Error(name+" failed", "repository", repo.Root, "error", err, "retry_in", backoff.String())
			pause(ctx, backoff)
			backoff = min(2*backoff, mostBackoff)
		}
	}
}

// pause reports whether d passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// holdCustody serves the queue until the session is spent.
func (s *Server) holdCustody(ctx context.Context, session *land.Session) error {
	if err := session.Connect(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for pause(ctx, renewEvery) {
			if session.Spent() {
				cancel()
			}
		}
	}()
	if err := session.Party().Serve(ctx); ctx.Err() == nil {
		return land.Explain(err)
	}
	return nil
}

// sweepNext waits until the target's tip may be swept, and sweeps it.
func (s *Server) sweepNext(ctx context.Context, session *land.Session) error {
	poll := localPoll
	if session.Target.Remote != "" {
		poll = remotePoll
	}
	for {
		look, cancel := context.WithTimeout(ctx, 10*callLimit)
		tip, err := session.Tip(look)
		if cancel(); err != nil {
			return err
		}
		sweep, err := s.store.BeginSweep(ctx, session.Repo.Root, tip, s.o.SweepBudget, time.Now())
		if err != nil {
			return err
		} else if sweep != nil {
			return s.sweep(ctx, session, *sweep)
		} else if !pause(ctx, poll) {
			return nil
		}
	}
}

func (s *Server) sweep(ctx context.Context, session *land.Session, sweep jobs.Sweep) error {
	budgeted, cancel := context.WithDeadline(ctx, sweep.Deadline)
	defer cancel()
	failures, err := outwait(budgeted, func() ([]land.Finding, error) { return session.Sweep(budgeted, sweep.Tip) })
	switch sweep.Ended = time.Now().UTC(); {
	case err == nil:
		sweep.State = jobs.Swept
	case errors.Is(budgeted.Err(), context.DeadlineExceeded):
		sweep.State = jobs.OverBudget
	case ctx.Err() != nil:
		sweep.State = jobs.Interrupted
	default:
		sweep.State, sweep.Error = jobs.SweepFailed, err.Error()
	}
	var found []jobs.Finding
	for _, f := range failures {
		found = append(found, jobs.Finding{Unit: f.Gate + ":" + f.Unit, Signature: f.Signature, Output: f.Output})
	}
	news, err := s.store.EndSweep(context.WithoutCancel(ctx), sweep, found)
	if err != nil {
		return err
	}
	for _, f := range news {
		s.o.Logger.Warn("sweep finding", "repository", f.Repository, "tip", f.Tip, "unit", f.Unit, "signature", f.Signature)
	}
	s.o.Logger.Info("sweep ended", "repository", sweep.Repository, "tip", sweep.Tip, "state", sweep.State, "failures", len(found), "error", sweep.Error)
	return nil
}
