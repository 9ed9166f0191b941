package queue

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"
)

const (
	// checkEvery is how often a waiting party looks at its own branch.
	checkEvery = time.Second
	// maxOverruns is how many whole windows a change may use up before it gives up.
	maxOverruns = 3
)

// goal is how far a party sees its change.
type goal int

const (
	queued goal = iota
	granted
	settled
	never
)

// errand is the party's own change. Its Signal is zero while it is not queued.
type errand struct {
	Entry
	until goal
	// lost is the signal that it had when it last lost its place.
	lost     Seq
	overruns int
	place    string
	checked  time.Time
}

// asLogged returns JSON as it reads back from the log, so that the two compare equal.
func asLogged(raw json.RawMessage) json.RawMessage {
	if logged, err := json.Marshal(raw); err == nil && len(raw) > 0 {
		return logged
	}
	return raw
}

func (p *Party) pursue(ctx context.Context, own *errand) (res Result, err error) {
	p.conduct = conduct{name: p.Client.Party(), process: asLogged(p.Process), dead: p.Dead}
	if p.Dead == nil {
		p.conduct.dead = func(json.RawMessage) bool { return false }
	}
	own.Detail, own.checked = asLogged(own.Detail), time.Now()
	if err := p.Client.Sync(ctx); err != nil {
		return Result{}, err
	}
	for done := false; !done && err == nil; {
		if res, done, err = p.step(ctx, own); err == nil && !done {
			err = context.Cause(ctx)
		}
	}
	p.endJob(ctx)
	if errors.Is(err, ErrLost) || errors.Is(err, ErrUnreachable) {
		return Result{}, err
	}
	// Leaving is owed even when the caller has given up.
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), p.conduct.Patience+leaveLimit)
	defer cancel()
	if err != nil && own.until == settled {
		res, err = p.abandon(last, own, err)
	}
	p.leave(last, res.Window != nil)
	return res, err
}

// step does the next thing that is due, or else waits for a while.
func (p *Party) step(ctx context.Context, own *errand) (Result, bool, error) {
	if j := p.job; j != nil && p.jobIsOver() {
		p.endJob(ctx)
		if res, landed := p.landedBy(j, own); landed {
			return res, true, nil
		} else if j.err != nil && !j.stopped {
			return Result{}, false, j.err
		} else if j.stopped && j.signal == own.Signal && time.Since(j.began) > p.conduct.MaxHold*9/10 {
			if own.overruns++; own.overruns == maxOverruns {
				return Result{}, false, &Fault{Fate: Failed, Refused: true, Message: "its gates take longer than queue.max_hold (" + p.conduct.MaxHold.String() + "); raise that"}
			}
		}
	}
	var left bool
	var window *Window
	var pause time.Duration
	var seen Seq
	var sent *Record
	id, err := p.Client.Do(ctx, func(s *State) *Record {
		p.conduct.Settings, seen, sent = p.settings(s), s.Seq, nil
		if left, window = p.observe(s, own); left || window != nil || own.until == queued && own.Signal != 0 {
			return nil
		}
		if sent = p.signal(s, own); sent == nil {
			sent, pause = p.conduct.next(s, time.Now(), p.Target.Known())
		}
		return sent
	})
	switch {
	case err != nil || id != 0:
		if id != 0 && sent.Type == Grant && sent.Detached { // It stands in for an absent party.
			p.conduct.granted = id
		}
		if id != 0 && sent.Type == Ready && sent.Unit == own.Unit && sent.Head == own.Head && slices.Equal(sent.Detail, own.Detail) {
			own.Signal = id
		}
		return Result{}, false, err
	case left:
		return p.conclude(ctx, own)
	case own.until == queued && own.Signal != 0:
		return Result{Signal: own.Signal}, true, nil
	case window != nil && own.until == granted && window.Signal == own.Signal:
		return Result{Signal: own.Signal, Window: window}, true, nil
	case window != nil:
		p.startJob(ctx, *window)
		return Result{}, false, nil
	case p.Waiting != nil:
		p.tell(own)
	}
	return Result{}, false, p.wait(ctx, own, seen, pause)
}

func (p *Party) settings(s *State) Settings {
	if p.Settings == nil {
		return DefaultSettings
	}
	return p.Settings(s.Settings)
}

// observe reports whether the party's change has left the queue for good, and
// returns a window that this process should take up.
func (p *Party) observe(s *State, own *errand) (left bool, window *Window) {
	c := &p.conduct
	if own.Signal == 0 && own.until != never {
		if e := s.EntryOf(own.Unit); e != nil && e.belongsTo(c.name) && e.Head == own.Head && !e.Leaving && slices.Equal(e.Detail, own.Detail) &&
			e.Authorization == s.WaiverFor(e.Unit, e.Head) && (e.Detached || !own.Detached) {
			own.Signal = e.Signal // An earlier attempt got this far.
		} else if x, _ := s.Exit(own.lost); x.Leaving {
			own.Signal = own.lost // It was withdrawn while it had no place.
		}
	}
	if c.signal = own.Signal; p.job != nil {
		return false, nil
	}
	if w := s.Window; c.holds(s) || own.until == granted && s.isGrantee(c.name) && w.Signal == own.Signal && slices.Equal(w.Process, s.Entry(w.Signal).Process) {
		window = new(*w)
	}
	return own.Signal != 0 && s.Entry(own.Signal) == nil && !s.pushing(own.Signal), window
}

// signal returns the record that brings an orphan or the party's own change nearer
// to the queue, if it may be sent now.
func (p *Party) signal(s *State, own *errand) *Record {
	var e Entry
	switch {
	case own.Signal == 0 && own.until != never:
		e = own.Entry
	case len(s.Orphans) > 0:
		e = *s.Orphans[0]
	default:
		return nil
	}
	name, earlier := p.Client.Party(), s.EntryOf(e.Unit)
	switch {
	case s.Units[e.Unit] == nil || slices.ContainsFunc(e.Initiatives, func(i string) bool { _, ok := s.Leases[i]; return !ok }):
		return p.declaration(e)
	case !s.MayClose(name) || earlier != nil && (earlier.Party != name || s.pushing(earlier.Signal)):
		return nil
	case earlier != nil:
		return retire(earlier.Signal, Diverged, &Fault{Refused: true, Message: "a later signal for " + e.Unit + " replaced it"})
	}
	return &Record{Type: Ready, Unit: e.Unit, Head: e.Head, Priority: e.Priority, Initiatives: append([]string{}, e.Initiatives...),
		Records: e.Records, Authorization: s.WaiverFor(e.Unit, e.Head), Advice: e.Advice}
}

// wait blocks until the log grows, the job ends or pause has passed.
func (p *Party) wait(ctx context.Context, own *errand, seen Seq, pause time.Duration) error {
	if p.job != nil {
		return p.Client.Wait(ctx, seen, min(pause, lookEvery/5)) // A job that fails appends nothing.
	}
	if err := p.Client.Wait(ctx, seen, pause); err != nil || p.Client.Position().Seq > seen || own.until != settled || time.Since(own.checked) < checkEvery {
		return err
	}
	// A grantee on another host cannot see this party's branch.
	own.checked = time.Now()
	return p.Target.Check(ctx, own.Entry)
}
