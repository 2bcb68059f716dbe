package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/worker"
)

// A claimAnswer is a reply with what the workflow should do next.
type claimAnswer struct {
	Decision string    `json:"decision"`
	Token    string    `json:"token,omitempty"`
	Deadline time.Time `json:"deadline,omitzero"`
	worker.Receipt
}

func decision(c worker.Claim) string {
	switch {
	case c.Token != "":
		return "proceed"
	case c.Status.Ended():
		return string(c.Status)
	}
	return string(worker.InProgress)
}

func writeClaim(w http.ResponseWriter, c worker.Claim) {
	writeJSON(w, http.StatusOK, jsonType, claimAnswer{decision(c), c.Token, c.Deadline.UTC(), c.Receipt})
}

func (s *server) claim(w http.ResponseWriter, r *http.Request) error {
	m, claimant, err := s.message(w, r)
	if err != nil {
		return err
	}
	ctx, cancel := s.whileAccepting(r.Context(), s.LedgerTimeout)
	defer cancel()
	c, err := s.Worker.Claim(ctx, m, claimant)
	if err == nil {
		writeClaim(w, c)
	}
	return err
}

// complete takes any body but {"result": ...} as the result itself: the work is done, and to
// refuse the request over its shape would leave the outcome unknown.
func (s *server) complete(w http.ResponseWriter, r *http.Request) error {
	body, err := s.object(w, r, `{"result": ...}`)
	if err != nil {
		return err
	}
	var result json.RawMessage
	if value, found := member(body, "result"); found && len(body) == 1 {
		result, _ = envelope.Encode(value) // It was JSON.
	} else if len(body) > 0 {
		result, _ = envelope.Encode(body)
	}
	return s.withToken(w, r, func(ctx context.Context, token string) (worker.Claim, error) {
		c, err := s.Worker.CompleteClaim(ctx, token, result)
		if err == nil && c.Status != worker.Completed {
			err = claimOver(c, "the completion was not recorded, because this claim has failed for good or a person has cancelled the intent")
		}
		return c, err
	})
}

func (s *server) fail(w http.ResponseWriter, r *http.Request) error {
	body, err := s.object(w, r, `{"message": "...", "retry": false}`)
	if err != nil {
		return err
	}
	// A workflow's @{...} makes "True" of a boolean.
	retry := strings.ToLower(cmp.Or(text(body, "retry"), text(body, "retryable"), "false"))
	if retry != "true" && retry != "false" {
		return invalid("retry is neither true nor false; send one of them, or leave it out")
	}
	return s.withToken(w, r, func(ctx context.Context, token string) (worker.Claim, error) {
		return s.Worker.FailClaim(ctx, token, worker.ClaimFailure{Message: cmp.Or(text(body, "message"), text(body, "error")), Retry: retry == "true"})
	})
}

func (s *server) renew(w http.ResponseWriter, r *http.Request) error {
	return s.withToken(w, r, func(ctx context.Context, token string) (worker.Claim, error) {
		c, err := s.Worker.RenewClaim(ctx, token)
		if err == nil && c.Token == "" {
			err = claimOver(c, "the claim has expired or been settled, so start no more work; if the work is done, complete it with the same token")
		}
		return c, err
	})
}

func claimOver(c worker.Claim, detail string) *problem {
	p := refuse(http.StatusConflict, "claim_over", detail)
	p.Decision = decision(c)
	return p
}

// withToken does not wait for intake: a backlog is no reason to let a claim expire.
func (s *server) withToken(w http.ResponseWriter, r *http.Request, act func(ctx context.Context, token string) (worker.Claim, error)) error {
	ctx, cancel := context.WithTimeout(r.Context(), s.LedgerTimeout)
	defer cancel()
	c, err := act(ctx, r.PathValue("token"))
	if errors.Is(err, worker.ErrNotFound) {
		return refuse(http.StatusNotFound, "not_found", "there is no claim with that token; use the token of an answer whose decision was proceed")
	}
	if err == nil {
		writeClaim(w, c)
	}
	return err
}

// object reads an optional JSON object, in any wrapping that a message may have.
func (s *server) object(w http.ResponseWriter, r *http.Request, shape string) (map[string]any, error) {
	body, err := s.body(w, r)
	if text := bytes.TrimSpace(body); err != nil || len(text) == 0 || string(text) == "null" {
		return nil, err
	}
	env, err := envelope.Read(body, envelope.Limits{MaxBytes: s.MaxBodyBytes, MaxDepth: s.MaxDepth})
	if refusal, ok := errors.AsType[*envelope.Refusal](err); ok {
		// An object that would not do as a message is still a fine result.
		if refusal.Reason == envelope.Invalid {
			value, _ := envelope.Decode(body)
			if object, ok := value.(map[string]any); ok {
				return object, nil
			}
		}
		return nil, &worker.Refusal{Reason: worker.Reason(refusal.Reason), Description: fmt.Sprintf("this route takes %s or no body, and %s", shape, refusal.Description)}
	}
	if err != nil {
		return nil, err
	}
	// Body has a message's names respelt, which would alter a result.
	value, err := envelope.Decode(env.JSON)
	object, _ := value.(map[string]any)
	return object, err
}

// member finds a name in any letter case. Its exact spelling comes first.
func member(object map[string]any, name string) (value any, found bool) {
	best := ""
	for spelt, v := range object {
		// Lower case sorts last.
		if strings.EqualFold(spelt, name) && spelt > best {
			best, value = spelt, v
		}
	}
	return value, best != ""
}

// text is a member as text: a string itself, and any other value, such as an action's error, as JSON.
func text(object map[string]any, name string) string {
	switch value, _ := member(object, name); v := value.(type) {
	case nil:
		return ""
	case string:
		return strings.TrimSpace(v)
	default:
		encoded, _ := envelope.Encode(v) // It was JSON.
		return string(encoded)
	}
}
