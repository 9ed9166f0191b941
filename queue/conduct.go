package queue

import (
	"encoding/json"
	"slices"
	"time"
)

const (
	// A custodian lets a burst of signals settle for settleLimit at most. It waits
	// for a unit that was declared within settleFresh, and for an older one only
	// while records keep coming within settleQuiet.
	settleLimit = 850 * time.Millisecond
	settleFresh = 2 * time.Second
	settleQuiet = 200 * time.Millisecond
	settleStep  = 20 * time.Millisecond
	// lookEvery is how often a waiting party checks on processes and clocks.
	lookEvery = 250 * time.Millisecond
)

// Settings are the wall times and sizes that a party goes by.
type Settings struct {
	// Patience is how long a silent grantee or custodian is waited for.
	Patience time.Duration
	// MaxHold is how long a window may last.
	MaxHold  time.Duration
	MaxBatch int
}

// DefaultSettings are in force unless the config or the log says otherwise.
var DefaultSettings = Settings{Patience: 30 * time.Second, MaxHold: 30 * time.Minute, MaxBatch: 64}

// conduct decides what a party owes the queue, apart from its own entry. It does
// no I/O, and keeps only the times at which it first saw things.
type conduct struct {
	name    string
	process json.RawMessage
	dead    func(process json.RawMessage) bool
	Settings

	// serving is the window that this process holds, and granted the last that it
	// granted to itself for an absent party.
	serving, granted Seq
	// signal is the party's own, if it is queued.
	signal Seq

	log, window, grantee, custodian, owed since
}

// since is how long a value has been what it is.
type since struct {
	value Seq
	at    time.Time
}

func (s *since) age(value Seq, now time.Time) time.Duration {
	if s.value != value || s.at.IsZero() {
		s.value, s.at = value, now
	}
	return now.Sub(s.at)
}

func (c *conduct) gone(p Presence) bool { return p.Leaving || p.Process != nil && c.dead(p.Process) }

func (c *conduct) heartbeat() *Record {
	return &Record{Type: Heartbeat, Advice: Advice{Process: c.process}}
}

// MayClose reports whether a party's closing record would leave a live grantee its window.
func (s *State) MayClose(party string) bool {
	w := s.Window
	return w == nil || w.Grantee == party || w.Seen == s.Epoch && s.Epoch < w.Expiry
}

// servedBy reports whether a window is open, and has not passed to another process of its party.
func (s *State) servedBy(window Seq, process json.RawMessage) bool {
	return s.isOpen(window) && slices.Equal(s.Window.Process, process)
}

// pushing reports whether a push is under way that has the entry, or that would
// lose its window with it.
func (s *State) pushing(signal Seq) bool {
	w := s.Window
	return w != nil && len(w.Pushing) > 0 && (w.Signal == signal || slices.Contains(w.Pushing, signal))
}

// holds reports whether the open window is this process's to use.
func (c *conduct) holds(s *State) bool {
	w := s.Window
	return s.isGrantee(c.name) && s.servedBy(w.ID, c.process) && (c.process != nil || w.Signal == c.signal || w.ID == c.granted)
}

// next returns the record that is due, or else how long until one may be. base is for a grant.
func (c *conduct) next(s *State, now time.Time, base string) (*Record, time.Duration) {
	quiet := c.log.age(s.Seq, now)
	pause := min(lookEvery, c.Patience/8)
	if w := s.Window; w != nil {
		c.owed.age(0, now)
		return c.duringWindow(s, w, now), pause
	}
	front, expired := s.Front(), s.find(func(e *Entry) bool { return e.Expired })
	var owing Seq
	if front != nil && s.Halted() == "" || expired != nil {
		owing = 1
	}
	owed, keeper := c.owed.age(owing, now), s.Custodian
	switch {
	case keeper == nil || keeper.Party != c.name && s.holdsLease(c.name) && !s.holdsLease(keeper.Party):
		return c.claim(keeper), 0
	case keeper.Party != c.name:
		if silent := min(owed, c.custodian.age(keeper.Shown, now)); owing == 0 || silent < c.Patience && !c.gone(keeper.Presence) {
			return nil, pause
		} else if s.lapsed(keeper.Presence) {
			return c.claim(keeper), 0
		}
		return &Record{Type: Nudge}, 0
	case keeper.Seen < s.Epoch && owing == 0 || keeper.Leaving:
		return c.heartbeat(), 0
	case expired != nil:
		return retire(expired.Signal, Expired, nil), 0
	case owing == 0:
		return nil, pause
	case owed < min(settleLimit, c.Patience/3) && c.expecting(s, quiet):
		return nil, settleStep
	}
	r := &Record{Type: Grant, Signal: front.Signal, Grantee: front.Party, Base: base}
	if front.Detached || c.gone(Presence{Process: front.Process, Leaving: front.Leaving}) {
		r.Grantee, r.Process, r.Detached = c.name, c.process, true
	}
	return r, 0
}

func (c *conduct) claim(replaced *Custodian) *Record {
	r := &Record{Type: Claim, Advice: Advice{Process: c.process}}
	if replaced != nil {
		r.Replaces = replaced.Claim
	}
	return r
}

// expecting reports whether a signal is about to arrive.
func (c *conduct) expecting(s *State, quiet time.Duration) bool {
	for _, d := range s.Units {
		age := time.Duration(s.At-d.At)*time.Millisecond + quiet
		if d.Coming && (age < settleFresh || quiet < settleQuiet && age < c.MaxHold) && !c.dead(d.Process) {
			return true
		}
	}
	return false
}

func (c *conduct) duringWindow(s *State, w *Window, now time.Time) *Record {
	held, silent := c.window.age(w.ID, now), c.grantee.age(w.Shown, now)
	switch {
	case s.servedBy(c.serving, c.process):
		if w.Seen < s.Epoch || silent > c.Patience/4 {
			return c.heartbeat()
		}
	case w.Grantee == c.name && w.Signal == c.signal && w.Process == nil && w.Shown == w.ID && c.process != nil:
		return c.heartbeat() // No process stands behind the signal yet.
	case silent < c.Patience && held < c.MaxHold && !c.gone(w.Presence):
		// Speaking for another process of the same name would hide its silence.
		if s.isCustodian(c.name) && s.Custodian.Seen < s.Epoch && w.Grantee != c.name {
			return c.heartbeat()
		}
	case w.Grantee == c.name && held < c.MaxHold && (c.process != nil || w.Signal == c.signal):
		// Its nudges would not move the clock, and a returned window would only be
		// granted to the silent process again. It takes the window over.
		return c.heartbeat()
	case w.Grantee == c.name:
		return &Record{Type: Return, Window: w.ID, Advice: Advice{Batch: s.Batch}}
	case s.isCustodian(c.name) && s.lapsed(w.Presence):
		return &Record{Type: Revoke, Window: w.ID}
	default:
		return &Record{Type: Nudge}
	}
	return nil
}

func retire(signal Seq, why Fate, f *Fault) *Record {
	r := &Record{Type: Retire, Signal: signal, Reason: string(why)}
	if f != nil {
		r.Detail, _ = json.Marshal(f) // Plain data always encodes.
	}
	return r
}
