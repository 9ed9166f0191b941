package queue

import (
	"context"
	"time"
)

// job is a window being served, while the party's own loop shows that it is alive.
type job struct {
	window Seq
	signal Seq
	began  time.Time
	cancel context.CancelFunc
	done   chan struct{}
	// These are set before done is closed. stopped means that it was cancelled,
	// so that err says nothing about the target.
	pushed  string
	err     error
	stopped bool
}

func (p *Party) startJob(ctx context.Context, w Window) {
	ctx, cancel := context.WithCancel(ctx)
	p.conduct.window.age(w.ID, time.Now())
	j := &job{window: w.ID, signal: w.Signal, began: p.conduct.window.at, cancel: cancel, done: make(chan struct{})}
	t := &turn{Client: p.Client, Target: p.Target, Settings: p.conduct.Settings, window: w, began: j.began, process: p.conduct.process}
	p.job, p.conduct.serving = j, w.ID
	go func() {
		defer close(j.done)
		j.err = t.serve(ctx)
		j.pushed, j.stopped = t.pushed, ctx.Err() != nil
	}()
}

func (p *Party) jobIsOver() (over bool) {
	select {
	case <-p.job.done:
		return true
	default:
		p.Client.View(func(s *State) { over = !s.servedBy(p.job.window, p.conduct.process) })
		return over
	}
}

// endJob stops the job at its next safe point, and waits for it. A push is not
// interrupted, so the window is kept alive meanwhile.
func (p *Party) endJob(ctx context.Context) {
	if p.job != nil {
		p.job.cancel()
	}
	for p.job != nil {
		select {
		case <-p.job.done:
			p.job, p.conduct.serving = nil, 0
		case <-time.After(p.conduct.Patience / 4):
			// If this fails, the window is lost, which the target's fence allows for.
			_, _ = p.Client.Do(context.WithoutCancel(ctx), func(s *State) *Record {
				if !s.servedBy(p.job.window, p.conduct.process) {
					return nil
				}
				return p.conduct.heartbeat()
			})
		}
	}
}
