package opsfile

import (
	"slices"
	"strings"
	"testing"
)

func TestMistakesInWaitsAndStartsHaveTheirCause(t *testing.T) {
	const step = "{steps: [{name: s, sql: SELECT 1}]"
	for _, c := range [][2]string{
		{withStep("wait: {signal: paid, match: body.id}"), "how long to wait"},
		{withStep("wait: {signal: paid, timeout: 1d}"), "match"},
		{withStep("wait: {signal: paid, match: [], timeout: 1d}"), "one expression, or a list"},
		{withStep("wait: {signal: paid, match: {id: body.id}, timeout: 1d}"), "one expression, or a list"},
		{withStep("wait: {signal: body.data.name, match: body.id, timeout: 1d}"), "cannot be a signal's name"},
		{withStep("wait: {signal: paid, match: body.id, timeout: 1d}, timeout: 1d"), "goes under wait"},
		{withStep("wait: 3d"), "must be a map"},
		{withStep("sleep: 30"), "30s"},
		{withStep("sleep: body.data.dueAt"), "until"},
		{withStep("sleep: {}"), "until"},
		{withStep("sleep: 1h, sql: SELECT 1"), "only lets time pass"},
		{withStep("sleep: 1h, undo: {sql: SELECT 1}"), "only lets time pass"},
		{withStep("sql: SELECT 1, undo: {sleep: 1h}"), `unknown key "sleep"`},
		{withStep("sql: SELECT 1, hold_entity: true"), "during a sleep or a wait"},
		{withStep("signal: {match: body.id}"), "name"},
		{withStep("start: {operation: op}"), "body"},
		{withStep("start: {operation: po, body: body}"), "no operation named po"},
		{withStep(`start: {operation: "{'a': 'op', 'b': 'gone'}[body.type]", body: body}`), "no operation named gone"},
		{withStep(`start: {operation: "{'a': 'op'}[?body.type].orValue('gone')", body: body}`), "no operation named gone"},
		{withStep("start: {operation: {a: op}, body: body}"), "double quotes"},
		{withStep("start: {operation: mail, body: body}") + "  mail: {external: true}", "cannot be started"},
		{withStep("for_each: body.lines, parallel: 2, sql: SELECT 1"), "http or database"},
		{withStep("parallel: 2, http: {target: t, path: /}"), "with for_each"},
		{withStep("for_each: body.lines, parallel: 257, http: {target: t, path: /}"), "at most 256"},
		{withOperation("on_result: op"), "would start itself"},
		{"on_result: gone\n" + withOperation(""), "no operation named gone"},
		{"on_result: a\noperations: {a: " + step + ", on_result: b}, b: " + step + "}}", "without end: a, b, a"},
	} {
		mustFail(t, c[0], c[1])
	}
}

func TestAWaitThatNothingSignalsIsADoubt(t *testing.T) {
	const raiser = "  pay: {steps: [{name: s, signal: {name: Invoice-Paid, match: body.id}}]}"
	for wait, doubts := range map[string]int{"signal: invoice-paid": 0, "signal: invoice-settled": 1, "signal: other, external: true": 0} {
		if f := parsed(t, withStep("wait: {match: body.id, timeout: 1d, "+wait+"}")+raiser); len(f.Doubts) != doubts {
			t.Errorf("%s: got %v", wait, f.Doubts)
		}
	}
}

func TestRedactPathsFollowAValueToOtherOperations(t *testing.T) {
	const to = `
  to: {key: [body.id], steps: [{name: w, wait: {signal: go, match: body.id, timeout: 1d, external: true}}]}`
	for _, c := range []struct{ redact, from, want string }{
		{"data.iban", "steps: [{name: s, signal: {name: go, match: body.id, body: body.data}}]", "steps.w.iban"},
		{"data.iban", "steps: [{name: s, signal: {name: go, match: body.id, body: body.data.iban}}]", "steps.w"},
		{"data.iban", "steps: [{name: s, signal: {name: go, match: body.id, body: {n: body.data.name}}}]", ""},
		{"data.iban", "steps: [{name: s, signal: {name: other, match: body.id, body: body}}]", ""},
		{"data.iban", "steps: [{name: s, start: {operation: to, body: body}}]", "body.data.iban"},
		{"data.iban", "steps: [{name: s, start: {operation: body.type, body: {a b: [body.data]}}}]", `body["a b"].iban`},
		{"data.iban", `steps: [{name: s, start: {operation: to, body: {a: "'x' + body.data.?iban.orValue('')"}}}]`, "body.a"},
		{"data.iban", "steps: [{name: s, start: {operation: to, body: {}, properties: {p: body.data.iban}}}]", "properties.p"},
		{"data.iban", "steps: [{name: s, start: {operation: to, body: {pw: body.data.password}}}]", "body.pw"},
		{"data.iban", "steps: [{name: s, sql: SELECT 1, undo: {start: {operation: to, body: body.data}}}]", "body.iban"},
		{"data.all[*].iban", "steps: [{name: s, for_each: 'body.data.all.filter(e, e.ok)', start: {operation: to, body: {data: item}}}]", "body.data.iban"},
		{"data.all[*].iban", "steps: [{name: s, start: {operation: to, body: {x: 'body.data.all.map(e, e.iban)'}}}]", "body.x"},
		{"steps.a.ssn", "steps: [{name: a, sql: SELECT 1}, {name: s, start: {operation: to, body: {who: steps.a}}}]", "body.who.ssn"},
		{"response.ssn", "on_result: to, steps: [{name: a, sql: SELECT 1}]", "body.data.result.ssn"},
		{"data.iban", "on_result: to, result: {x: steps.a.y}, steps: [{name: a, sql: SELECT 1, output: {y: body.data.iban}}]", "body.data.result.x"},
		{"result.pin", "on_result: to, external: true", "body.data.result.pin"},
	} {
		f := parsed(t, "results: r\noperations:\n  from: {redact: ['"+c.redact+"'], "+c.from+"}"+to)
		if got := f.Operations[1].Redact; strings.Join(got, " ") != c.want || !slices.Equal(got, f.Policies["to"].Redact) {
			t.Errorf("%s\ngot %q, want %q", c.from, got, c.want)
		}
	}
}

func TestARedactedValueThatBecomesAKeyIsAWarning(t *testing.T) {
	f := parsed(t, `
results: r
operations:
  from: {redact: [data.email], steps: [{name: s, start: {operation: to, body: {id: body.data.email}}}]}
  to: {key: [body.id], steps: [{name: s, sql: SELECT 1}]}`)
	if len(f.Warnings) != 1 || !strings.Contains(f.Warnings[0].Hint, "hash_key") {
		t.Errorf("got %v", f.Warnings)
	}
}

func TestRedactPathsEndInAnOperationThatNestsItsOwnMessage(t *testing.T) {
	f := parsed(t, withOperation("")+"  nest: {redact: [data.x], steps: [{name: s, start: {operation: nest, body: {a: body, b: body, c: body}}}]}")
	if n := len(f.Operations[1].Redact); n > 2*maxPaths {
		t.Errorf("it has %d paths", n)
	}
}
