package land

import "github.com/tollgate-ci/tollgate/gates"

// Wait names what holds a party up.
type Wait string

// The waits.
const (
	Nothing      Wait = ""
	ForLane      Wait = "lane"
	ForAdmission Wait = "admission"
	ForQueue     Wait = "queue"
)

// tell reports a landing's place or step.
func (s *Session) tell(what Wait, text string) {
	s.Waits(what, text)
	s.Progress(gates.Event{Kind: gates.Queued, Text: text})
}

// Watch passes one run's events on to next, and tells waits when the host holds
// up the whole run, and when it goes on.
func Watch(waits func(Wait, string), next func(gates.Event)) func(gates.Event) {
	running, held := map[string]bool{}, false
	return func(e gates.Event) {
		switch e.Kind {
		case gates.Started:
			running[e.Unit.ID()] = true
		case gates.Finished:
			delete(running, e.Unit.ID())
		}
		if e.Kind == gates.Waiting && len(running) == 0 && !held {
			held = true
			waits(ForAdmission, e.Text)
		} else if held && (e.Kind == gates.Started || e.Kind == gates.Finished) {
			held = false
			waits(Nothing, "")
		}
		next(e)
	}
}
