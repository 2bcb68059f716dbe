package opsfile_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/worker"
)

// withOperations loads operations named a, b and so on, the first on line 4. Each has these keys, and one step.
func withOperations(keys ...string) (*opsfile.File, error) {
	text := "results: results\nx-steps: &steps [{name: s, sql: SELECT 1}]\noperations:\n"
	for i, own := range keys {
		text += fmt.Sprintf("  %c: {steps: *steps, %s}\n", 'a'+i, own)
	}
	return opsfile.Parse("f", []byte(text), opsfile.Options{})
}

const versioned = "entity: body.entityId, version: body.entityVersion, "

func TestEntitySettingsThatCannotWorkStopAtTheirLine(t *testing.T) {
	for _, c := range []struct {
		operations []string
		want       string
	}{
		{[]string{"entity_type: customer"}, "entity_type needs entity"},
		{[]string{"entity: body.id, version_format: label"}, "version_format needs version"},
		{[]string{versioned + "version_format: semver"}, `version_format cannot be "semver"`},
		{[]string{versioned + "entity_type: a/b"}, "cannot be an entity type"},
		{[]string{versioned + "entity_type: body.type"}, "cannot be an entity type"},
		{[]string{versioned + "entity_type: null"}, "entity_type has no value"},
		{[]string{"external: true, entity_type: customer"}, "entity_type does not go with an external"},
		{[]string{"external: true, version_format: time"}, "version_format does not go with an external"},
		{[]string{versioned + "entity_type: c", "entity: body.id, entity_type: C, case_sensitive: true"}, "only one of them is case_sensitive"},
		{[]string{versioned + "entity_type: c", versioned + "entity_type: c, version_format: time"}, "another version_format"},
	} {
		_, err := withOperations(c.operations...)
		line := fmt.Sprintf("f:%d:", 3+len(c.operations))
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), line) {
			t.Errorf("%q gave %v, want %q at %s", c.operations, err, c.want, line)
		}
	}
}

func TestVersionsThatMayClashAreWarnedOf(t *testing.T) {
	for _, c := range []struct {
		operations []string
		warnings   int
	}{
		{[]string{versioned, versioned + "version_format: time", versioned}, 2},
		{[]string{versioned, "entity: body.id"}, 0},
		{[]string{versioned, versioned + "entity_type: order"}, 0},
		{[]string{versioned + "entity_type: c", versioned + "entity_type: c", versioned + "entity_type: o, version_format: time"}, 0},
	} {
		f, err := withOperations(c.operations...)
		if err != nil {
			t.Fatal(err)
		}
		if len(f.Warnings) != c.warnings || c.warnings > 0 && !strings.Contains(f.Warnings[0].Message, "a and b both have a version and no entity_type") {
			t.Errorf("%q warned of %v", c.operations, f.Warnings)
		}
	}
}

func TestOnlyAStatedCaseSensitiveSettlesLetterCase(t *testing.T) {
	f, err := withOperations("allow_placeholders: true", "case_sensitive: false", "case_sensitive: true")
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{"false false true", "false true false", "true false false"} {
		if op := f.Operations[i]; fmt.Sprint(op.CaseSensitive, op.IgnoreCase, op.AllowPlaceholders) != want {
			t.Errorf("%s is %+v, want %s", op.Name, op, want)
		}
	}
}

func TestAStepNeedsWhatLaterExpressionsRead(t *testing.T) {
	f, err := opsfile.Parse("f", []byte(`
targets: {erp: {url: "http://127.0.0.1:1"}}
operations:
  op:
    steps:
      - name: ship
        http: {target: erp, method: POST, path: /}
        undo: {sql: SELECT @a, args: {a: steps.ship.ownUndo}}
      - name: lines
        if: steps.ship.insured
        for_each: steps.ship.parcels
        http: {target: erp, method: POST, path: "/{id}", args: {id: steps.ship.id}, body: {note: steps.ship.?note, again: steps.ship.id}}
        outcomes: {when: response.ref == steps.ship.rule, then: done}
        verify: {http: {target: erp, query: {q: steps.ship.look}}, found: status == 200}
        undo: {sql: SELECT @a, args: {a: steps.ship.laterUndo}}
      - name: tell
        publish: {to: events, body: steps.lines}
    result: {carrier: steps.ship.carrier.name}
`), opsfile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	steps := f.Operations[0].Steps
	const want = `["carrier.name" "id" "insured" "laterUndo" "look" "parcels" "rule"] [""] []`
	if got := fmt.Sprintf("%q %q %q", steps[0].Needs, steps[1].Needs, steps[2].Needs); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestWhatAnOperationReadsOutsideDataIsCompared(t *testing.T) {
	t.Parallel()
	s := startOp(t, `
    key: [body.id]
    entity: body.subject
    fingerprint_ignore: [sentAt, properties.hop]
    steps:
      - name: record
        sql: INSERT INTO effects VALUES (@read)
        args:
          read:
            - body.id
            - "body.data.all(n, n > 0) ? body.tenant : 'body.quoted'"
            - body[?'x-region']
            - properties.site
            - [body.sentAt, properties.hop, properties.traceparent, body.correlation.workflowRun]
`, `CREATE TABLE effects (read jsonb)`)
	submit := func(replace ...string) (worker.Receipt, error) {
		with := strings.NewReplacer(replace...).Replace
		return s.Worker.Submit(t.Context(), worker.Message{
			Body: []byte(with(`{"id":"order-1","subject":"s-1","tenant":"north","x-region":"eu","quoted":"q1","sentAt":"t1","data":[1],` +
				`"correlation":{"workflowRun":"r1"}}`)),
			Properties: map[string]any{"site": with("leeds"), "hop": with("h1"), "traceparent": with("p1"), "unread": with("u1")},
		})
	}
	if _, err := submit(); err != nil {
		t.Fatal(err)
	}
	s.Results(1)["order-1"].Completed("null")
	for old, path := range map[string]string{"north": "tenant", "leeds": "site", "s-1": "subject", "eu": "x-region"} {
		_, err := submit(old, "other")
		if refusal, ok := errors.AsType[*worker.Refusal](err); !ok || refusal.Reason != worker.ReasonConflict ||
			!strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "body[") {
			t.Errorf("another %s gave %v, want a conflict that names it", path, err)
		}
	}
	if r, err := submit("order", "ORDER", "q1", "q2", "t1", "t2", "r1", "r2", "h1", "h2", "p1", "p2", "u1", "u2"); err != nil || !r.Duplicate {
		t.Errorf("a copy gave %+v, %v", r, err)
	}
	if n := s.DB.Int(t, `SELECT count(*) FROM effects`); n != 1 {
		t.Errorf("there are %d effects, want 1", n)
	}
}

func TestAMessageWithNoPartOfItsFingerprintIsRefused(t *testing.T) {
	for _, c := range []struct{ keys, data, refusal string }{
		{"fingerprint: [body.data.amount]", `{"total":5}`, "(body.data.amount)"},
		{"fingerprint: [body.data.amount, properties.site], schema: {type: object}", `{}`, "(body.data.amount, properties.site)"},
		{"fingerprint: [body.data.amount], schema: {required: [tenant]}", `{"amount":5}`, "tenant"},
		{"fingerprint: [body.data.amount, body.data.total]", `{"total":5}`, ""},
		{"fingerprint: [body.data.amount]", `{"amount":null}`, ""},
		{`fingerprint: ["body.data.?amount"]`, `{"total":5}`, ""},
	} {
		f, err := withOperations(c.keys)
		if err != nil {
			t.Fatal(err)
		}
		_, err = worker.Identify(f.Operations[0], worker.Message{Body: []byte(`{"eventId":"e","data":` + c.data + `}`)})
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s on %s gave %v, want %q", c.keys, c.data, err, c.refusal)
		}
	}
}
