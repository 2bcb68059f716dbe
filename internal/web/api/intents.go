package api

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/worker"
)

func (s *server) submit(w http.ResponseWriter, r *http.Request) error {
	m, _, err := s.message(w, r)
	if err != nil {
		return err
	}
	until := time.Now().Add(s.Wait)
	ctx, cancel := s.whileAccepting(r.Context(), max(s.LedgerTimeout, s.Wait))
	defer cancel()
	receipt, err := s.Worker.Submit(ctx, m)
	if err != nil {
		return err
	}
	if receipt.Key == "" {
		return unavailable("the message is stored for a newer replica, which will run it; send it again to get its result")
	}
	if wait := time.Until(until); !receipt.Status.Ended() && wait > 0 {
		// The ledger holds the message, so 202 is true whatever stops the wait.
		if result, err := s.Worker.Lookup(ctx, receipt.Operation, receipt.Key, wait); err == nil {
			result.Correlation = receipt.Correlation
			receipt.Result = result
		}
	}
	return s.reply(w, r, receipt, "")
}

func (s *server) lookup(w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithTimeout(r.Context(), s.LedgerTimeout)
	defer cancel()
	asked, signature := pollOf(r), signatureOf(r)
	result, err := s.Worker.Lookup(ctx, asked.operation, asked.key, 0)
	// Once an intent is gone, Lookup may read its key as another's.
	another := err == nil && signature != "" && pathKey(result.Key) != asked.key
	if errors.Is(err, worker.ErrNotFound) || another {
		return refuse(http.StatusNotFound, "not_found", "there is no intent with that operation and key; it was never sent, or its retention has passed")
	}
	if err != nil {
		return err
	}
	receipt := worker.Receipt{Result: result}
	if asked.duplicate == "true" {
		correlation, err := base64.RawURLEncoding.DecodeString(asked.correlation)
		if value := jsontext.Value(correlation); err != nil || len(value) > 0 && (!value.IsValid() || value.Kind() != '{') {
			return invalid("the correlation parameter is damaged; use the Location as it was given, or leave its query out")
		}
		receipt.Duplicate, receipt.Correlation = true, nil
		if len(correlation) > 0 {
			receipt.Correlation = correlation
		}
	}
	return s.reply(w, r, receipt, signature)
}

// A failedReply is both a reply and a problem. Its status is the reply's text,
// which RFC 9457 has a reader of problems ignore, as it is no number.
type failedReply struct {
	heading
	worker.Receipt
}

// reply answers with receipt. signature is the one that admitted the request, if one did.
func (s *server) reply(w http.ResponseWriter, r *http.Request, receipt worker.Receipt, signature string) error {
	switch receipt.Status {
	case worker.Completed:
		writeJSON(w, http.StatusOK, jsonType, receipt)
	case worker.FailedFinal:
		const status = http.StatusUnprocessableEntity
		writeJSON(w, status, problemType, failedReply{headingOf(status, string(receipt.Error.Reason)+": "+receipt.Error.Message), receipt})
	default:
		location, err := s.location(r, receipt, signature)
		if err != nil {
			return err
		}
		w.Header().Set("Location", location)
		w.Header().Set("Retry-After", pollAfter)
		writeJSON(w, http.StatusAccepted, jsonType, receipt)
	}
	return nil
}

// location is where to poll. A duplicate's carries its own correlation, so that
// any replica can give the answer that the POST would have had.
func (s *server) location(r *http.Request, receipt worker.Receipt, signature string) (string, error) {
	// A request that came with a signature gets the same one back. A new one for each poll would never expire.
	if signature != "" {
		return s.address(r, pollOf(r), signature), nil
	}
	p := poll{operation: receipt.Operation, key: pathKey(receipt.Key)}
	if receipt.Duplicate {
		p.duplicate, p.correlation = "true", base64.RawURLEncoding.EncodeToString(receipt.Correlation)
	}
	signer, err := s.keys.signer()
	if err != nil {
		return "", err
	}
	return s.address(r, p, signer.sign(p, time.Now().Add(s.PollLifetime).Unix())), nil
}

func (s *server) address(r *http.Request, p poll, signature string) string {
	address := s.base(r).String() + "/v1/intents/" + url.PathEscape(p.operation) + "/" + url.PathEscape(p.key) + "?"
	if p.duplicate != "" {
		address += "duplicate=true&correlation=" + p.correlation + "&"
	}
	return address + "sig=" + signature
}

var escapeSlashes = strings.NewReplacer("/", "%2F", `\`, "%5C")

// pathKey escapes slashes and dot segments before the path's own escaping, because clients and
// proxies normalise them even when they are escaped once. Lookup reads a key's own escapes.
func pathKey(key string) string {
	if key == "." || key == ".." {
		key = strings.ReplaceAll(key, ".", "%2E")
	}
	return escapeSlashes.Replace(key)
}
