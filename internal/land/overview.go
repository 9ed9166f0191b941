package land

import "github.com/tollgate-ci/tollgate/queue"

const recentExits = 10

// Overview is the queue as a party sees it.
type Overview struct {
	Target string `json:"target"`
	Party  string `json:"party"`
	*queue.State
	Front *queue.Seq `json:"front"`
}

// Name returns the party that the session acts as.
func (s *Session) Name() string { return s.party }

// Survey lends an overview to read. Nothing of it may be kept.
func (s *Session) Survey(read func(Overview)) {
	s.Client.View(func(state *queue.State) {
		recent := *state
		recent.Exits = append([]queue.Exit{}, state.Exits[max(0, len(state.Exits)-recentExits):]...)
		recent.Entries = append([]*queue.Entry{}, state.Entries...)
		o := Overview{Target: s.Target.String(), Party: s.party, State: &recent}
		if front := state.Front(); front != nil {
			o.Front = &front.Signal
		}
		read(o)
	})
}

// Spent reports whether the target has moved since the session was opened, and nothing
// is queued. One who serves for long then opens another, to go by the new config
// and to drop what this one remembers.
func (s *Session) Spent() (spent bool) {
	s.Client.View(func(state *queue.State) { spent = len(state.Entries) == 0 && state.Window == nil })
	return spent && s.trunk.Known() != s.Target.Commit
}
