package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/internal/jobs"
	"github.com/tollgate-ci/tollgate/queue"
)

const maxBody = 64 << 10

// handler returns an error only if it has written nothing.
type handler func(http.ResponseWriter, *http.Request) error

// handle serves h, which takes these query parameters.
func (s *Server) handle(h handler, parameters ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := checkQuery(r.URL.RawQuery, parameters)
		select {
		case <-s.stopping:
			err = jobs.ErrStopping
		default:
		}
		if err == nil {
			err = h(w, r)
		}
		if err == nil {
			return
		}
		status := statusOf(err)
		if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
			w.Header().Set("Retry-After", "5")
		} else if status == http.StatusInternalServerError && r.Context().Err() == nil {
			s.o.Logger.Error("request failed", "route", r.Pattern, "error", err)
		}
		WriteError(w, status, err.Error())
	})
}

func checkQuery(raw string, known []string) error {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return fault.Usagef("the query is malformed: %w; percent-encode its values", err)
	}
	for name := range query {
		if !slices.Contains(known, name) {
			return fault.Usagef("there is no parameter %q; this takes %s", name, cmp.Or(strings.Join(known, ", "), "none"))
		}
	}
	return nil
}

func statusOf(err error) int {
	_, large := errors.AsType[*http.MaxBytesError](err)
	switch class, _ := fault.ClassOf(err); {
	case large:
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, jobs.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, jobs.ErrFull):
		return http.StatusTooManyRequests
	case errors.Is(err, jobs.ErrStopping), errors.Is(err, queue.ErrUnreachable), errors.Is(err, context.DeadlineExceeded):
		return http.StatusServiceUnavailable
	case class == fault.Usage:
		return http.StatusBadRequest
	case class == fault.Refused, errors.Is(err, jobs.ErrKeyTaken):
		return http.StatusConflict
	}
	return http.StatusInternalServerError
}

// WriteError answers with the API's error document.
func WriteError(w http.ResponseWriter, status int, message string) {
	_ = write(w, status, map[string]string{"error": message}) // Plain data always encodes.
}

func write[T any](w http.ResponseWriter, status int, document T) error {
	data, err := json.Marshal(document)
	if err == nil {
		writeRaw(w, status, append(data, '\n'))
	}
	return err
}

func writeRaw(w http.ResponseWriter, status int, data []byte) {
	setType(w, "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(data) // A caller that has gone needs no answer.
}

func setType(w http.ResponseWriter, mediaType string) {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
}

// decode reads a request's body, of which an empty one is an empty object.
func decode[T any](w http.ResponseWriter, r *http.Request) (body T, err error) {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		return body, fault.Usagef("%w; send one JSON object of at most %d bytes", err, maxBody)
	} else if data = bytes.TrimSpace(data); len(data) == 0 {
		return body, nil
	} else if data[0] != '{' || !json.Valid(data) {
		return body, fault.Usagef("the body is not one JSON object; see /v1/openapi.json")
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	err = dec.Decode(&body)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return body, fault.Usagef("%s cannot be %s; see /v1/openapi.json for its type", wrong.Field[strings.LastIndex(wrong.Field, ".")+1:], wrong.Value)
	} else if err != nil {
		return body, fault.Usagef("%s; this takes %s", strings.TrimPrefix(err.Error(), "json: "), strings.Join(fieldsOf(reflect.TypeFor[T]()), ", "))
	}
	return body, nil
}

// fieldsOf returns a struct's names in JSON.
func fieldsOf(t reflect.Type) (names []string) {
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			names = append(names, name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// number reads a whole number within bounds.
func number(name, text string, least, most int64) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		return 0, fault.Usagef("%s is %q; give a whole number from %d to %d", name, text, least, most)
	}
	return n, nil
}
