package api

import (
	"errors"
	"net/http"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/web/auth"
	"github.com/semel/semel/worker"
)

// The types have no charset, which would keep a workflow from parsing the body.
const (
	jsonType    = "application/json"
	problemType = "application/problem+json"
)

// Seconds for Retry-After.
const (
	pollAfter  = "2"
	retryAfter = "5"
)

func writeJSON[T any](w http.ResponseWriter, status int, contentType string, body T) {
	// The options are those under which users' JSON was stored.
	text, _ := jsonv2.Marshal(body, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), jsonv2.Deterministic(true))
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(append(text, '\n')) // A client that has gone will ask again.
}

// A heading is what RFC 9457 asks of every problem, less the status.
type heading struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Detail string `json:"detail"`
}

func headingOf(status int, detail string) heading {
	return heading{Type: "about:blank", Title: http.StatusText(status), Detail: detail}
}

// A problem is an error as the client sees it. Its error member is a reply's,
// so one expression in a workflow reads either.
type problem struct {
	heading
	Status  int            `json:"status"`
	Failure worker.Failure `json:"error"`
	// Decision is how the intent stands, where a claim is over.
	Decision string `json:"decision,omitempty"`
}

func (p *problem) Error() string { return p.Detail }

func refuse(status int, reason worker.Reason, detail string) *problem {
	return &problem{heading: headingOf(status, detail), Status: status, Failure: worker.Failure{Reason: reason, Message: detail}}
}

func invalid(detail string) *problem {
	return refuse(http.StatusBadRequest, worker.ReasonInvalid, detail)
}

func unavailable(detail string) *problem {
	return refuse(http.StatusServiceUnavailable, "unavailable", detail)
}

func (p *problem) write(w http.ResponseWriter) {
	switch p.Status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="semel"`)
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", retryAfter)
	}
	writeJSON(w, p.Status, problemType, p)
}

func refusalStatus(reason worker.Reason) int {
	switch reason {
	case worker.ReasonUnknownOperation:
		return http.StatusNotFound
	case worker.ReasonConflict:
		return http.StatusConflict
	case worker.ReasonTooLarge:
		return http.StatusRequestEntityTooLarge
	}
	return http.StatusBadRequest
}

// problemOf turns an error into an answer. The cause of an internal one is logged, and not sent.
func (s *server) problemOf(r *http.Request, err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	if refusal, ok := errors.AsType[*worker.Refusal](err); ok {
		return refuse(refusalStatus(refusal.Reason), refusal.Reason, refusal.Description)
	}
	switch {
	case errors.Is(err, auth.ErrUnauthenticated):
		return refuse(http.StatusUnauthorized, "unauthenticated", err.Error())
	case errors.Is(err, auth.ErrNoRole):
		return refuse(http.StatusForbidden, "forbidden", err.Error())
	case errors.Is(err, auth.ErrUnavailable):
		s.Logger.Warn("cannot check Entra tokens", "error", err)
		return unavailable("the token could not be checked, because semel cannot get its issuer's keys; send the request again")
	case errors.Is(err, worker.ErrPaused):
		return unavailable("the operation is paused; claim again after `semel resume`")
	}
	// The worker has logged why it is not accepting.
	if r.Context().Err() == nil && s.Worker.Accepting() {
		s.Logger.Warn("cannot answer a request", "route", r.Pattern, "error", err)
	}
	return unavailable("semel cannot reach its database in time, has a backlog, or is starting or stopping; it is safe to send the request again")
}
