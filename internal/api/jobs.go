package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"slices"

	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/internal/jobs"
)

const maxPage = 500

// submit makes a job of a body of type T.
func submit[T any, P interface {
	*T
	request
}](s *Server, kind jobs.Kind) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		body, err := decode[T](w, r)
		key := r.Header.Get("Idempotency-Key")
		if err = cmp.Or(err, checkNames("Idempotency-Key", key)); err != nil {
			return err
		}
		j, err := s.accept(r.Context(), kind, key, P(&body))
		if err != nil {
			return err
		}
		w.Header().Set("Location", "/v1/jobs/"+j.ID)
		return write(w, http.StatusAccepted, j)
	}
}

func (s *Server) accept(ctx context.Context, kind jobs.Kind, key string, body request) (j jobs.Job, err error) {
	asked, _ := json.Marshal(body) // Plain data always encodes.
	o := jobs.Order{Kind: kind, Key: key, Digest: cas.Sum(append(asked, kind...)).Hash.String()}
	// A repeat is answered first, since its checkout may have moved on or gone.
	if j, err := s.store.Repeat(ctx, key, o.Digest); !errors.Is(err, jobs.ErrNotFound) {
		return j, err
	}
	if o.Timeout, err = body.timeout(); err != nil {
		return j, err
	}
	if o.Lane, err = body.pin(ctx, s); err != nil {
		return j, err
	}
	o.Request, _ = json.Marshal(body)
	return s.runner.Submit(ctx, o)
}

func (s *Server) readJob(w http.ResponseWriter, r *http.Request) error {
	j, err := s.store.Job(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	return write(w, http.StatusOK, j)
}

func (s *Server) cancelJob(w http.ResponseWriter, r *http.Request) error {
	j, err := s.runner.Cancel(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	return write(w, http.StatusAccepted, j)
}

func (s *Server) listJobs(w http.ResponseWriter, r *http.Request) error {
	state := jobs.State(r.URL.Query().Get("state"))
	if state != "" && !slices.Contains(jobs.States(), state) {
		return fault.Usagef("there is no state %q; choose from %s", state, jobs.States())
	}
	return list("jobs", func(ctx context.Context, p jobs.Page) ([]jobs.Job, error) { return s.store.Jobs(ctx, state, p) })(w, r)
}

// list answers with a page of rows under a name.
func list[T jobs.Job | jobs.Sweep | jobs.Finding](name string, read func(context.Context, jobs.Page) ([]T, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		before, beforeErr := number("before", cmp.Or(r.URL.Query().Get("before"), "0"), 0, math.MaxInt64)
		limit, limitErr := number("limit", cmp.Or(r.URL.Query().Get("limit"), "100"), 1, maxPage)
		if err := cmp.Or(beforeErr, limitErr); err != nil {
			return err
		}
		rows, err := read(r.Context(), jobs.Page{Before: before, Limit: int(limit)})
		if err != nil {
			return err
		}
		return write(w, http.StatusOK, map[string][]T{name: rows})
	}
}
