package opsfile_test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/worker"
)

func echo(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }

func TestValuesSentAsTextHaveTheEffectsOfTheCleanMessage(t *testing.T) {
	t.Parallel()
	s := startOpCalling(t, echo, `
    schema: {properties: {data: {type: object, required: [lines]}}}
    steps:
      - name: order
        if: body.data.approved == true
        sql: INSERT INTO orders VALUES (@id, @note, @doc)
        args: {id: body.eventId, note: "body.data.?note", doc: body.data}
      - name: lines
        if: body.data.approved
        for_each: body.data.lines
        sql: INSERT INTO lines VALUES (@cents)
        args: {cents: item.price * 100}
      - {name: forward, http: {target: t, method: POST, body: body.data}, output: "[type(response) == map, response.note]"}
`, `CREATE TABLE orders (id text, note text, doc jsonb); CREATE TABLE lines (cents int)`)

	const clean = `{"approved": true, "note": "fragile", "lines": [{"price": 19.90}]}`
	texts := `{"approved": "True", "note": "fragile", "lines": ` + strconv.Quote(`[{"price": "19.90"}]`) + `}`
	for i, data := range []string{clean, strconv.Quote(clean), texts, strconv.Quote(texts)} {
		s.Do(fmt.Sprintf(`{"eventId": "e%d", "data": %s}`, i, data)).Completed(`[true,"fragile"]`)
	}
	s.Do(`{"eventId": "unsure", "data": {"approved": "yes", "lines": []}}`).Failed("rejected", "send true or false")
	if got := s.DB.Int(t, `SELECT count(*) FROM orders WHERE note = 'fragile' AND doc->>'note' = note`); got != 4 {
		t.Errorf("%d orders have their note, want 4", got)
	}
	if got := s.DB.Int(t, `SELECT sum(cents) FROM lines`); got != 4*1990 {
		t.Errorf("the lines add up to %d", got)
	}
}

func TestAnotherSystemsNamesAreReadInEitherSpellingAndForwardedAsSent(t *testing.T) {
	t.Parallel()
	s := startOpCalling(t, echo, `
    key: [body.EventId]
    schema: {required: [EventId], additionalProperties: false, properties: {EventId: {type: string}, Correlation: {required: [Workflow]}}}
    steps: [{name: forward, http: {target: t, method: POST, body: body}}]
    result:
      - steps.forward
      - "[body][0]"
      - body.correlation
      - "[body.eventId, body.?EventId, body['EVENTID'], has(body.EventId), 'EventId' in body, body.Correlation.?workflow]"
      - body.map(name, name)
`, "")
	const event = `{"Correlation":{"Workflow":"w"},"EventId":"A1"}`
	s.Do(event).Completed(`[` + event + `,` + event + `,{"Workflow":"w"},["A1","A1","A1",true,true,"w"],["Correlation","EventId"]]`)
}

func identify(t *testing.T, keys, body string) (worker.Identity, error) {
	t.Helper()
	file, err := opsfile.Parse("ops.yaml", []byte("operations: {op: {steps: [{name: s, sql: SELECT 1}], "+keys+"}}"), opsfile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return worker.Identify(file.Operations[0], worker.Message{Body: []byte(body), Subject: "op"})
}

func TestTheSpellingOfTheEnvelopesNamesIsNoPartOfAFingerprint(t *testing.T) {
	for _, keys := range []string{`fingerprint: [body]`, `fingerprint: ["[body]"]`, `fingerprint: [{all: body}]`} {
		a, errA := identify(t, keys, `{"EventId": "e1", "Data": 1}`)
		b, errB := identify(t, keys, `{"eventId": "e1", "data": 1}`)
		if errA != nil || errB != nil || string(a.Fingerprint) != string(b.Fingerprint) {
			t.Errorf("%s: the fingerprints differ: %v, %v", keys, errA, errB)
		}
	}
}

func TestASchemaChecksWhatTextHolds(t *testing.T) {
	const keys = `schema: {properties: {data: {properties: {total: {$ref: "#/$defs/cap"}, zip: {type: string}, count: {type: integer},
		lines: {items: {required: [sku]}}}, if: {required: [rush], properties: {rush: {const: true}}}, then: {required: [phone]}}}, $defs: {cap: {maximum: 100}}}`
	for data, want := range map[string]string{
		`{"total": "99.50", "zip": "12345", "lines": "[{\"sku\": 1}]", "rush": "False"}`: "",
		`{"total": "5000"}`:     "/data/total",
		`"{\"total\": 5000}"`:   "/data/total",
		`{"total": "1e999999"}`: "too long",
		`{"count": "3"}`:        "/data/count",
		`{"lines": "[{}]"}`:     "sku",
		`{"rush": "True"}`:      "phone",
	} {
		_, err := identify(t, keys, `{"eventId": "e1", "data": `+data+`}`)
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", data, err, want)
		}
	}
}

func TestBindReadsDataSentAsText(t *testing.T) {
	var typed struct{ Data struct{ Note string } }
	var loose struct{ Data any }
	var text struct{ EventID, Data string }
	var eventID any
	op := worker.Operation{Name: "op", External: &worker.External{}, Validate: func(r *worker.Request) error {
		eventID = r.Body["eventId"]
		for _, v := range []any{&typed, &loose, &text} {
			if err := r.Bind(v); err != nil {
				return err
			}
		}
		return nil
	}}
	if _, err := worker.Identify(op, worker.Message{Subject: "op", Body: []byte(`{"Data": "{\"note\":\"fragile\"}", "EventId": "e1"}`)}); err != nil {
		t.Fatal(err)
	}
	if got, want := fmt.Sprint(typed, loose, text, eventID), `{{fragile}} {map[note:fragile]} {e1 {"note":"fragile"}}e1`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
