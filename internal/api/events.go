package api

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"time"
)

// A quiet stream gets a comment every keepAlive, and one that is not read for stall is dropped.
const (
	keepAlive = 15 * time.Second
	stall     = 30 * time.Second
)

// follow streams server-sent events straight from the store.
func (s *Server) follow(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	after, err := s.store.LastEvent(ctx)
	if text := cmp.Or(r.Header.Get("Last-Event-ID"), r.URL.Query().Get("after")); text != "" {
		after, err = number("the last event's id", text, 0, math.MaxInt64)
	}
	if err != nil {
		return err
	}
	setType(w, "text/event-stream")
	out := http.NewResponseController(w)
	// The id lets a reader that is cut off before its first event resume.
	text := fmt.Appendf(nil, "id: %d\n\n", after)
	for {
		events, more, err := s.store.Events(ctx, after)
		if err != nil {
			return nil // The reader reconnects, and is told then.
		}
		for _, e := range events {
			text, after = fmt.Appendf(text, "id: %d\nevent: %s\ndata: %s\n\n", e.ID, e.Type, e.Data), e.ID
		}
		_ = out.SetWriteDeadline(time.Now().Add(stall)) // Every real connection has one.
		if _, err := w.Write(text); err != nil || out.Flush() != nil {
			return nil
		}
		if text = text[:0]; len(events) > 0 {
			continue
		}
		select {
		case <-more:
		case <-time.After(keepAlive):
			text = append(text, ":\n\n"...)
		case <-s.stopping:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}
