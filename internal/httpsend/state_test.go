package httpsend

import (
	"testing"

	"github.com/semel/semel/internal/envelope"
)

func TestStatusPageWithoutAPlainWordIsNotTakenForTheResult(t *testing.T) {
	for body, want := range map[string]progress{
		`{"error": {"code": "Boom"}}`:            failed,
		`{"errors": ["no stock"]}`:               failed,
		`{"success": false}`:                     failed,
		`{"status": {"code": "failed"}}`:         failed,
		`{"status": {"phase": "Running"}}`:       running,
		`{"status": 3}`:                          unrecognised,
		`"<!DOCTYPE html><p>Sign in"`:            unrecognised,
		`{"status": 200, "id": 1}`:               finished,
		`{"id": 1, "error": null, "errors": []}`: finished,
		`{"status": "CompletedWithoutErrors"}`:   finished,
		`{"status": "CompletedWithErrors"}`:      failed,
	} {
		response, err := envelope.Decode([]byte(body))
		if got := stateOf(response); err != nil || got.progress != want {
			t.Errorf("%s: got progress %d (%v), want %d", body, got.progress, err, want)
		}
	}
}
