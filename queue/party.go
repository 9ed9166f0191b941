package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Party lands changes. While it waits it serves the queue: it takes custody if
// nobody has it, grants windows, and recovers from others' silence. It makes one
// call at a time.
type Party struct {
	Client *Client
	Target Target
	// Settings returns those in force, given the ones agreed in the log. Nil means DefaultSettings.
	Settings func(agreed map[string]string) Settings
	// Process identifies this process to others, and Dead reports whether another
	// is provably gone. Either may be nil.
	Process json.RawMessage
	Dead    func(process json.RawMessage) bool
	// Waiting, if set, is told the party's place whenever that changes.
	Waiting func(place string)

	conduct conduct
	job     *job
	// orphans are detached entries that lost their place, and that nobody else will signal again.
	orphans []Entry
}

// Result is what became of a change.
type Result struct {
	// Fate is OnTarget, AlreadyLanded, Failed, Conflict, Diverged, Rejected or
	// Withdrawn, or empty while the change is still queued.
	Fate   Fate
	Signal Seq
	// Commit is the target's tip as of the landing.
	Commit string
	// Fault says why it did not land.
	Fault *Fault
	// Window is set by Await once it is the change's turn.
	Window *Window
}

// job is a window being served.
type job struct {
	window Seq
	cancel context.CancelFunc
	done   chan struct{}
	// These are set before done is closed.
	pushed string
	err    error
}

// Announce declares a change's names ahead of its signal, so that a custodian
// knows to let it into the next batch.
func (p *Party) Announce(ctx context.Context, e Entry) error {
	_, err := p.Client.Do(ctx, func(*State) *Record { return p.declaration(e) })
	return err
}

func (p *Party) declaration(e Entry) *Record {
	return &Record{Type: Declare, Units: []string{e.Unit}, Initiatives: append([]string{}, e.Initiatives...), Advice: Advice{Process: p.Process}}
}

// Land queues a change and sees it through. If it returns an error, it has
// withdrawn the change as far as the log could be reached.
func (p *Party) Land(ctx context.Context, e Entry) (Result, error) {
	e.Process = p.Process
	return p.pursue(ctx, &errand{Entry: e, until: settled})
}

// Submit queues a change and returns. Unless it is Detached, the party must come
// back for its window.
func (p *Party) Submit(ctx context.Context, e Entry) (Result, error) {
	return p.pursue(ctx, &errand{Entry: e, until: queued})
}

// Await waits until a submitted change has its window, which is then the caller's
// to use, or has left the queue. An error leaves it queued.
func (p *Party) Await(ctx context.Context, e Entry) (Result, error) {
	return p.pursue(ctx, &errand{Entry: e, until: granted})
}

// Serve holds custody and lands detached changes until ctx ends.
func (p *Party) Serve(ctx context.Context) error {
	_, err := p.pursue(ctx, &errand{until: never})
	return err
}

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
	place string
}

func (p *Party) pursue(ctx context.Context, own *errand) (res Result, err error) {
	p.conduct = conduct{name: p.Client.Party(), process: p.Process, dead: p.Dead}
	if p.Dead == nil {
		p.conduct.dead = func(json.RawMessage) bool { return false }
	}
	for done := false; !done && err == nil; {
		if res, done, err = p.step(ctx, own); err == nil && !done {
			err = context.Cause(ctx)
		}
	}
	p.endJob()
	// Leaving is owed even when the caller has given up.
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), p.conduct.Patience+leaveLimit)
	defer cancel()
	if err != nil && own.until == settled && own.Signal != 0 && !errors.Is(err, ErrLost) && !errors.Is(err, ErrUnreachable) {
		if late, lateErr := p.Withdraw(last, own.Entry); lateErr == nil && late.Fate != Withdrawn {
			res, err = late, nil
		}
	}
	if !errors.Is(err, ErrUnreachable) {
		p.leave(last)
	}
	return res, err
}

// step does the next thing that is due, or else waits for a while.
func (p *Party) step(ctx context.Context, own *errand) (Result, bool, error) {
	if j := p.job; j != nil {
		open := false
		p.Client.View(func(s *State) { open = s.isOpen(j.window) })
		select {
		case <-j.done:
			open = false
		default:
		}
		if !open {
			if p.endJob(); j.err != nil && !errors.Is(j.err, context.Canceled) {
				return Result{}, false, j.err
			}
			if res, landed := p.landedBy(j, own); landed {
				return res, true, nil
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
		if left, window = p.observe(s, own); left && p.job == nil || window != nil || own.until == queued && own.Signal != 0 {
			return nil
		}
		if sent = p.signal(s, own); sent == nil {
			sent, pause = p.conduct.next(s, time.Now(), p.Target.Known())
			p.adopt(s, sent)
		}
		return sent
	})
	if p.Waiting != nil && err == nil && id == 0 && window == nil && !left {
		p.tell(own)
	}
	switch {
	case err != nil || id != 0:
		if id != 0 && sent.Type == Ready && sent.Unit == own.Unit {
			own.Signal = id
		}
		return Result{}, false, err
	case left && p.job == nil:
		return p.conclude(ctx, own)
	case own.until == queued && own.Signal != 0, window != nil && own.until == granted && window.Signal == own.Signal:
		return Result{Signal: own.Signal, Window: window}, true, nil
	case window != nil:
		p.startJob(ctx, *window)
		return Result{}, false, nil
	}
	return Result{}, false, p.wait(ctx, own, seen, pause)
}

func (p *Party) settings(s *State) Settings {
	if p.Settings == nil {
		return DefaultSettings
	}
	return p.Settings(s.Settings)
}

// observe reports whether the party's change has left the queue, and returns a
// window that this process should take up.
func (p *Party) observe(s *State, own *errand) (left bool, window *Window) {
	name := p.Client.Party()
	if e := s.EntryOf(own.Unit); own.Signal == 0 && e != nil && e.Party == name && e.Head == own.Head && !e.Leaving && slices.Equal(e.Detail, own.Detail) &&
		e.Authorization == s.WaiverFor(e.Unit, e.Head) && (e.Detached || !own.Detached) {
		own.Signal = e.Signal // An earlier attempt got this far.
	}
	if w := s.Window; p.job == nil && s.isGrantee(name) && (w.Signal == own.Signal || w.ID == p.conduct.granted) {
		// Another live process of this party may have granted it to itself.
		if e := s.Entry(w.Signal); slices.Equal(w.Process, p.Process) || slices.Equal(w.Process, e.Process) && !e.Detached || p.conduct.gone(w.Presence) || own.until == granted && w.Signal == own.Signal {
			copied := *w
			window = &copied
		}
	}
	return own.Signal != 0 && s.Entry(own.Signal) == nil, window
}

// signal returns the record that brings a change nearer to the queue, if it may be sent now.
func (p *Party) signal(s *State, own *errand) *Record {
	p.orphans = slices.DeleteFunc(p.orphans, func(e Entry) bool {
		queued := s.EntryOf(e.Unit)
		return queued != nil && queued.Signal != e.Signal
	})
	var e Entry
	switch i := slices.IndexFunc(p.orphans, func(e Entry) bool { return s.Entry(e.Signal) == nil }); {
	case i >= 0:
		e = p.orphans[i]
	case own.Signal == 0 && own.until != never:
		e = own.Entry
	default:
		return nil
	}
	name, earlier := p.Client.Party(), s.EntryOf(e.Unit)
	switch {
	case s.Units[e.Unit] == nil || slices.ContainsFunc(e.Initiatives, func(i string) bool { _, ok := s.Leases[i]; return !ok }):
		return p.declaration(e)
	case !s.MayClose(name) || earlier != nil && (earlier.Party != name || s.Window != nil && slices.Contains(s.Window.Pushing, earlier.Signal)):
		return nil
	case earlier != nil:
		return retire(earlier.Signal, Diverged, &Fault{Refused: true, Message: "a later signal for " + e.Unit + " replaced it"})
	}
	return &Record{Type: Ready, Unit: e.Unit, Head: e.Head, Priority: e.Priority, Initiatives: append([]string{}, e.Initiatives...),
		Records: e.Records, Authorization: s.WaiverFor(e.Unit, e.Head), Advice: e.Advice}
}

// adopt takes on a detached entry that r is about to put out of the queue.
func (p *Party) adopt(s *State, r *Record) {
	var e *Entry
	switch {
	case r == nil:
	case r.Type == Revoke:
		e = s.Entry(s.Window.Signal)
	case r.Type == Retire:
		e = s.Entry(r.Signal)
	}
	if e != nil && e.Detached && !e.Leaving && !slices.ContainsFunc(p.orphans, func(o Entry) bool { return o.Signal == e.Signal }) {
		p.orphans = append(p.orphans, *e)
	}
}

func (p *Party) startJob(ctx context.Context, w Window) {
	ctx, cancel := context.WithCancel(ctx)
	j := &job{window: w.ID, cancel: cancel, done: make(chan struct{})}
	t := &turn{Client: p.Client, Target: p.Target, Settings: p.conduct.Settings, window: w, process: p.Process}
	p.job, p.conduct.serving = j, w.ID
	go func() {
		defer close(j.done)
		j.err = t.serve(ctx)
		j.pushed = t.pushed
	}()
}

// endJob stops the job at its next safe point, and waits for it.
func (p *Party) endJob() {
	if p.job != nil {
		p.job.cancel()
		<-p.job.done
		p.job, p.conduct.serving = nil, 0
	}
}

// landedBy reports a landing that this party has itself read back.
func (p *Party) landedBy(j *job, own *errand) (Result, bool) {
	var exit Exit
	p.Client.View(func(s *State) { exit, _ = s.Exit(own.Signal) })
	return Result{Fate: OnTarget, Signal: own.Signal, Commit: j.pushed}, exit.Fate == OnTarget && exit.Commit == j.pushed
}

// conclude finds out what became of a change that has left the queue. If that was
// through no fault of its own, it will be signalled again.
func (p *Party) conclude(ctx context.Context, own *errand) (Result, bool, error) {
	res, err := p.outcome(ctx, own.Entry)
	if err == nil && res.Fate == "" {
		own.Signal = 0
	}
	return res, res.Fate != "", err
}

// outcome believes the target before the log.
func (p *Party) outcome(ctx context.Context, e Entry) (Result, error) {
	var exit Exit
	p.Client.View(func(s *State) { exit, _ = s.Exit(e.Signal) })
	tip, err := p.Target.Tip(ctx)
	if err != nil {
		return Result{}, err
	}
	found, err := p.Target.Contains(ctx, tip, e)
	res := Result{Fate: exit.Fate, Signal: e.Signal, Fault: &Fault{Fate: exit.Fate, Message: fmt.Sprintf("%s retired it as %s", exit.By, exit.Fate)}}
	switch {
	case err != nil:
		return Result{}, err
	case found && exit.Fate == OnTarget:
		return Result{Fate: OnTarget, Signal: e.Signal, Commit: exit.Commit}, nil
	case found || exit.Fate == AlreadyLanded && exit.Detail != nil:
		return Result{Fate: AlreadyLanded, Signal: e.Signal, Commit: tip}, nil
	case exit.Fate == Rejected:
		res.Fault.Refused, res.Fault.Message = true, fmt.Sprintf("%s rejected it: %s", exit.By, exit.Reason)
	case exit.Fate == Withdrawn || exit.Fate == Diverged || exit.Fate == Failed || exit.Fate == Conflict:
		res.Fault.Refused = exit.Detail == nil && exit.Fate != Failed && exit.Fate != Conflict
		_ = json.Unmarshal(exit.Detail, res.Fault) // Without it, the plain message stands.
	default:
		return Result{}, nil
	}
	return res, nil
}

// wait blocks until the log grows, the job ends or pause has passed.
func (p *Party) wait(ctx context.Context, own *errand, seen Seq, pause time.Duration) error {
	if p.job != nil {
		pause = min(pause, lookEvery/5) // A job that fails appends nothing.
	}
	if err := p.Client.Wait(ctx, seen, pause); err != nil || p.Client.Position().Seq > seen || own.until != settled || p.job != nil {
		return err
	}
	// A grantee on another host cannot see this party's branch.
	f, err := faultOf(p.Target.Check(ctx, own.Entry))
	if f != nil {
		return f
	}
	return err
}

func (p *Party) tell(own *errand) {
	var place string
	p.Client.View(func(s *State) { place = s.Place(own.Signal) })
	if place != own.place && own.until != never && (p.job == nil || own.place == "") {
		own.place = place
		p.Waiting(place)
	}
}

// Place says where a signal stands, and what it waits for.
func (s *State) Place(signal Seq) string {
	e, w := s.Entry(signal), s.Window
	where, why := "not queued yet", "waiting for the next window"
	if e != nil {
		where = fmt.Sprintf("place %d of %d", slices.Index(s.Entries, e)+1, len(s.Entries))
	}
	switch {
	case e != nil && e.Expired:
		why = "its window expired"
	case e != nil && s.HeldBy(e) != nil:
		why = "waiting to be accepted by " + strings.Join(s.HeldBy(e), " and ")
	case w != nil && w.Signal == signal:
		why = "its window is open"
	case w != nil:
		why = fmt.Sprintf("%s holds the window for %s", w.Grantee, s.Entry(w.Signal).Unit)
	case s.Halted() != "":
		why = s.Halted()
	case s.Custodian == nil:
		why = "no party is serving the queue"
	}
	return where + ": " + why
}
