package queue

import (
	"fmt"
	"slices"
	"strings"
)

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
