package opsfile

import (
	"fmt"
	"strings"
	"testing"
)

func redacting(path, more string) string {
	return fmt.Sprintf(`
results: r
targets: {t: {url: 'http://127.0.0.1:1'}}
operations:
  op:
    redact: [%q]
    steps:
      - {name: lookup, http: {target: t, path: /, query: {q: body.data.email}}}
      - {name: pick, http: {target: t, path: /}, output: {tax: response.person.tin}}
      - {name: record, sql: INSERT INTO t VALUES (1)}
    %s`, path, more)
}

const closed = `schema: {properties: {data: {additionalProperties: false, properties: {email: {}, free: {},
      lines: {type: array, items: {additionalProperties: false, properties: {iban: {}}}}}}}}`

func TestARedactPathThatWouldHideNothingStopsTheLoad(t *testing.T) {
	for _, c := range []struct{ path, more, want string }{
		{"steps.lokup.ssn", "", "did you mean lookup?"},
		{"steps.pick.tin", "", "has no member tin"},
		{"steps.record.id", "", "has no output"},
		{"response.person.tin", "", "steps.pick.MEMBER"},
		{"lookup.ssn", "", "write steps.lookup.ssn"},
		{"step.lookup.ssn", "", "under steps"},
		{"email", "", "write data.email"},
		{"dtaa.email", "", "nothing is called dtaa"},
		{"boy.data.email", "", "nothing is called boy"},
		{"data.emial", closed, "did you mean email?"},
		{"body.data.lines[*].bic", closed, "allows no member bic"},
		{"data.email", "key: ['body.data.email.lowerAscii()']", "hash_key"},
		{"eventId", "", "hash_key"},
	} {
		mustFail(t, redacting(c.path, c.more), c.want)
	}
}

func TestARedactPathThatMayMatchLoads(t *testing.T) {
	for _, path := range []string{
		"steps.lookup.ssn", "steps.pick.tax", "steps.*.ssn", "response.ssn", "result.x", "properties.user", "body.email", "body.steps.x",
		"meta.user", "data.Email", "data.free.x", "data.lines[*].iban", "data.*", "entityId",
	} {
		if f := parsed(t, redacting(path, closed)); len(f.Warnings) > 0 {
			t.Errorf("%s: got %v", path, f.Warnings)
		}
	}
	parsed(t, redacting("eventId", "hash_key: true"))
	if f := parsed(t, redacting("data", "key: [body.data.id]")); len(f.Warnings) != 1 || !strings.Contains(f.Warnings[0].Hint, "hash_key") {
		t.Errorf("a path around the key gave %v", f.Warnings)
	}
}

func TestAWriteThatReturnsNothingNeedsNoResultFunction(t *testing.T) {
	if parsed(t, withStep("sql: INSERT INTO t VALUES (1)")).Operations[0].Result != nil {
		t.Error("it has one")
	}
}
