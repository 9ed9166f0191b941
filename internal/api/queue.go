package api

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"net/http"
	"time"

	"github.com/tollgate-ci/tollgate/internal/land"
	"github.com/tollgate-ci/tollgate/queue"
)

// callLimit bounds a dealing with the queue that is not a job.
const callLimit = time.Minute

func (s *Server) readQueue(w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithTimeout(r.Context(), callLimit)
	defer cancel()
	var data json.RawMessage
	if err := s.onQueue(ctx, actor{Checkout: r.URL.Query().Get("checkout")}, nil, func(session *land.Session) (err error) {
		session.Survey(func(o land.Overview) { data, err = json.Marshal(o) })
		return err
	}); err != nil {
		return err
	}
	return write(w, http.StatusOK, data)
}

type (
	landedRequest struct {
		actor
		Commit  string   `json:"commit"`
		Entries []string `json:"entries"`
	}
	applied struct {
		Outcome string    `json:"outcome"`
		Seq     queue.Seq `json:"seq"`
	}
)

func (s *Server) inWindow(kind queue.Type) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		who, err := decode[actor](w, r)
		if err != nil {
			return err
		}
		return s.asGrantee(w, r, who, func(ctx context.Context, session *land.Session, window queue.Seq) (queue.Seq, error) {
			return session.InWindow(ctx, kind, window)
		})
	}
}

func (s *Server) landed(w http.ResponseWriter, r *http.Request) error {
	body, err := decode[landedRequest](w, r)
	if err = cmp.Or(err, checkNames("commit", body.Commit)); err != nil {
		return err
	}
	return s.asGrantee(w, r, body.actor, func(ctx context.Context, session *land.Session, window queue.Seq) (queue.Seq, error) {
		return session.Report(ctx, window, body.Commit, body.Entries)
	})
}

// asGrantee answers with the record that send appends for the window in the path.
func (s *Server) asGrantee(w http.ResponseWriter, r *http.Request, who actor, send func(context.Context, *land.Session, queue.Seq) (queue.Seq, error)) error {
	window, err := number("the window", r.PathValue("window"), 1, math.MaxInt64)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), callLimit)
	defer cancel()
	doc := applied{Outcome: "applied"}
	if err := s.onQueue(ctx, who, nil, func(session *land.Session) (err error) {
		doc.Seq, err = send(ctx, session, queue.Seq(window))
		return err
	}); err != nil {
		return err
	}
	return write(w, http.StatusOK, doc)
}
