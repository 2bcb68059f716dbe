package opsfile

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/worker"
)

func env(pairs ...string) Options {
	return Options{LookupEnv: func(name string) (string, bool) {
		if i := slices.Index(pairs, name); i >= 0 {
			return pairs[i+1], true
		}
		return "", false
	}}
}

var erp = env("ERP_URL", "http://127.0.0.1:1", "ERP_TOKEN", "s3cret-token")

func parsed(t *testing.T, text string) *File {
	t.Helper()
	file, err := Parse("ops.yaml", []byte(text), erp)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// mustFail checks that a file is refused with want in the error, and with no secret there.
func mustFail(t *testing.T, text, want string) {
	t.Helper()
	_, err := Parse("ops.yaml", []byte(text), erp)
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("%s\n got %v\nwant %q and no secret", text, err, want)
	}
}

// withStep is a file whose one step, on line 6, has the given keys beside its name.
func withStep(keys string) string {
	return "results: r\ntargets: {t: {url: 'http://127.0.0.1:1'}}\noperations:\n  op:\n    steps:\n      - {name: s, " + keys + "}\n"
}

func withOperation(keys string) string {
	return "operations:\n  op: {steps: [{name: s, sql: SELECT 1}], " + keys + "}\n"
}

func withTarget(keys string) string { return "targets: {t: {" + keys + "}}\n" + withOperation("") }

func TestLoadsEveryPartOfAFile(t *testing.T) {
	file, err := Load("testdata/full.yaml", erp)
	if err != nil {
		t.Fatal(err)
	}
	op, undo := file.Operations[0], file.Statements[1]
	ship := op.Steps[1].Do.(worker.Call)
	for name, pair := range map[string][2]any{
		"top":          {[]string{file.Scope, file.DefaultOperation}, []string{"prod", "create-fulfillment"}},
		"destinations": {file.Destinations(), []string{"events", "replies", "results"}},
		"policy":       {file.Policies[op.Name], diagnose.Policy{Owner: "Zoë's team", Redact: []string{"data.card"}}},
		"retention":    {op.Retention, 90 * 24 * time.Hour},
		"key":          {[]string{op.Key[0].Name, op.Entity.Name}, []string{worker.Path("eventId").Name, "body.entityId"}},
		"retry":        {op.Retry, worker.Retry{Attempts: 12, First: 5 * time.Second, Max: 15 * time.Minute}},
		"call":         {[]time.Duration{ship.Timeout, ship.Window, ship.Settle}, []time.Duration{30 * time.Second, 36 * time.Hour, 30 * time.Second}},
		"undo": {
			[]any{undo.Position, undo.Operation, undo.Step, undo.SQL, undo.Args, undo.Batch, undo.Last},
			[]any{Position{"testdata/full.yaml", 32, 16}, op.Name, "record", "DELETE FROM fulfillments WHERE id = $1", []string{"id"}, BatchIfPlain, true}},
		"warnings": {len(file.Warnings), 0},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("%s: got %v, want %v", name, pair[0], pair[1])
		}
	}
}

func TestFilesSavedOnWindowsReadTheSame(t *testing.T) {
	data, err := os.ReadFile("testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	want, crlf := parsed(t, string(data)), strings.ReplaceAll(string(data), "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for name, text := range map[string]string{"CRLF": crlf, "BOM": "\uFEFF" + crlf, "UTF-16": utf16} {
		if got := parsed(t, text); got.Scope != want.Scope || !reflect.DeepEqual(got.Statements, want.Statements) || !reflect.DeepEqual(got.Policies, want.Policies) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestEachMistakeHasItsCauseAndAHint(t *testing.T) {
	bomb := "x-0: &a0 [1, 1]\n"
	for i := 1; i < 60; i++ {
		bomb += fmt.Sprintf("x-%d: &a%d [*a%d, *a%d]\n", i, i, i-1, i-1)
	}
	for _, c := range [][2]string{
		{"# nothing\n", "the file is empty"},
		{"operations:\n\top: {}\n", "2:1: this is not valid YAML"},
		{"scope: caf\xe9\n", "save the file as UTF-8"},
		{withOperation("") + "---\nscope: x\n", "second YAML document"},
		{"```yaml\n" + withOperation("") + "```\n", "remove the ``` lines"},
		{"scope:\u00a0a\n" + withOperation(""), "no-break spaces"},
		{"scope:\n" + withOperation(""), "scope has no value"},
		{"scope: ${STAGE}\n" + withOperation(""), "under targets and databases only"},
		{withOperation("key: null"), "key has no value"},
		{bomb, "too large"},
		{"operations: &a {op: *a}", "alias"},
		{"scope: a\nscope: b\n" + withOperation(""), "2:1: scope is given twice"},
		{"operation: {}", "did you mean operations?"},
		{"default_operation: po\n" + withOperation(""), "no operation named po"},
		{"results: ${QUEUE}\n" + withOperation(""), "under targets and databases only"},
		{withOperation("") + "  OP: {steps: [{name: s, sql: SELECT 1}]}", "two operations"},
		{withOperation("key: [body.correlation.workflowRun]"), "must not read body.correlation"},
		{withOperation(`key: "body[?'correlation'].orValue('')"`), "must not read body.correlation"},
		{withOperation("key: []"), "reads nothing from the message"},
		{withOperation("key: [callKey]"), "there is no callKey here"},
		{withOperation("version: body.v"), "version needs entity"},
		{withOperation("retention: 90"), "not a duration"},
		{withOperation("retention: 999999999d"), "not a duration"},
		{withOperation("retry: {attempts: 0}"), "1 or more"},
		{withOperation("caseSensitive: true"), "did you mean case_sensitive?"},
		{withOperation("hash_key: perhaps"), "true or false"},
		{withOperation("redact: ['a[']"), "write a path"},
		{withOperation("schema: {type: objct}"), "not a usable JSON Schema"},
		{withOperation("schema: {$ref: 'file:///schema.json'}"), "not a usable JSON Schema"},
		{withOperation("result: steps.t.id"), "steps.t names no earlier step"},
		{withOperation("result: EUR"), `"'EUR'"`},
		{withOperation("result: 'EUR'"), `"'EUR'"`},
		{withOperation("result: Thank you"), `"'Thank you'"`},
		{withOperation("result: application/json"), `"'application/json'"`},
		{withOperation("result: list"), `"'list'"`},
		{withOperation("result: 007"), `"'007'"`},
		{withOperation("result: 2026-01-31"), `"'2026-01-31'"`},
		{withOperation("result: bdy.id"), "did you mean body?"},
		{withOperation("result: now()"), "no clock"},
		{withOperation("result: {a:body.id}"), "space after the colon"},
		{withStep(""), "needs sql or http or publish"},
		{withStep("sql: SELECT 1, publish: {to: q, body: 1}"), "both sql and publish"},
		{strings.Replace(withStep("sql: SELECT 1"), "name: s", "name: send-mail", 1), "not an identifier"},
		{withStep("sql: SELECT 1") + "      - {name: s, sql: SELECT 2}", "two steps are named s"},
		{withStep("sql: SELECT @a"), "@a has no value in args"},
		{withStep("sql: SELECT 1, args: {a: 1}"), "argument a is not used"},
		{withStep("sql: SELECT $1"), "by name"},
		{withStep("sql: SELECT 1; SELECT 2"), "more than one statement"},
		{withStep("sql: '/* /* */ */ Commit'"), "cannot control the transaction"},
		{withStep("sql: SET search_path = x"), "SET LOCAL"},
		{withStep("sql: SELECT 'a"), "never closed"},
		{withStep("sql: SELECT @a, args: {a: item}"), "there is no item here"},
		{withStep("sql: SELECT 1, for_each: body.l, if: item.ok"), "once for the whole step"},
		{withStep("sql: SELECT 1, if: !body.ok "), "double quotes"},
		{withStep("sql: SELECT 1, if: \"'yes'\""), "must be true or false"},
		{withStep("sql: SELECT @a, args: {a: steps.s}"), "names no earlier step"},
		{withStep("sql: SELECT 1, output: status"), "there is no status here"},
		{withStep("sql: SELECT 1, outcomes: [{when: sqlstate == 23505, then: done}]"), "are text"},
		{withStep("sql: SELECT 1, outcomes: [{when: true, then: verify}]"), `then cannot be "verify"`},
		{withStep("sql: SELECT 1, idempotency: header"), "does not go with sql"},
		{withStep("sql: SELECT 1, on_failure: stop"), "undo, park, continue"},
		{withStep("publish: {to: q}"), "publish needs body"},
		{withStep("http: {target: erp}"), "no target named erp"},
		{withStep("http: {target: t, path: '/a/{id}'}"), "{id} has no value in args"},
		{withStep("http: {target: t, path: 'http://elsewhere.invalid/a'}"), "cannot name a host"},
		{withStep("http: {target: t, body: 1}"), "http needs method"},
		{withStep("http: {target: t, method: POST, body: 1, form: {a: 1}}"), "one body"},
		{withStep("http: {target: t, query: true}"), "must be a map"},
		{withStep("http: {target: t, query: body.a == 1}"), "must be a map"},
		{withStep("http: {target: t, query: [body.a]}"), "must be a map"},
		{withStep("http: {target: t, headers: body.headers}"), "must be written in the file"},
		{withStep("http: {target: t, headers: {host: body.h}}"), "cannot be set"},
		{withStep("http: {target: t}, outcomes: [{when: status == 409, then: verify}]"), "has no verify"},
		{withStep("http: {target: t}, verify: {http: {target: t}}"), "verify needs found"},
		{withTarget(`url: "${NOPE}"`), "NOPE is not set"},
		{withTarget(`url: "${ERP_TOKEN}"`), "not an http or https address"},
		{withTarget(`url: "http://me:${ERP_TOKEN}@127.0.0.1"`), "user name or password"},
		{withTarget(`url: "${ERP_URL}", rate: 50`), "not a rate"},
		{withTarget(`url: "${ERP_URL}", auth: {oauth2: {token_url: "${ERP_URL}", client_id: a}}`), "needs client_secret"},
	} {
		_, err := Parse("ops.yaml", []byte(c[0]), erp)
		problems, _ := errors.AsType[Problems](err)
		if len(problems) != 1 || problems[0].Hint == "" || !strings.Contains(err.Error(), c[1]) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%.300s\n got %v\nwant one mistake with %q", c[0], err, c[1])
		}
	}
}

func TestAllMistakesComeAtOnceInOrder(t *testing.T) {
	_, err := Parse("ops.yaml", []byte(`operations:
  op:
    steps:
      - name: a
        sql: SELECT @x
        args: {x: EUR}
        retrys: {}
    key: [body.correlation.run]
targets:
  t: {url: nowhere}
`), erp)
	problems, _ := errors.AsType[Problems](err)
	var got []string
	for _, p := range problems {
		got = append(got, p.Position.String())
	}
	if want := []string{"ops.yaml:6:19", "ops.yaml:7:9", "ops.yaml:8:11", "ops.yaml:10:12"}; !slices.Equal(got, want) {
		t.Fatalf("got %v, want mistakes at %v", err, want)
	}
}

func TestUnsetVariablesCanBeAllowed(t *testing.T) {
	opts := env()
	opts.AllowUnset = true
	file, err := Load("testdata/full.yaml", opts)
	if err != nil || file.Scope != "prod" || len(file.Warnings) != 2 {
		t.Fatalf("got %+v, %v", file, err)
	}
}

func TestArgumentsAreConstantsOrExpressions(t *testing.T) {
	file := parsed(t, `
x-shared: &shared {a: 1, n: 0.10000000000000000001}
operations:
  op:
    steps:
      - name: s
        sql:
          - SELECT @n, '@text;', $$ @body; $$, E'\'@x', j @> @a::jsonb, "@col", @n
          - SELECT @b, @c, @d
        args: {<<: *shared, a: {list: [true, ~, "'EUR'", 12345678901234567890123]}, b: False, c: null, d: body.id}
`)
	effect, err := file.Operations[0].Steps[0].Do.(worker.Statement).Build(&worker.Intent{Request: &worker.Request{Body: map[string]any{"id": "x"}}})
	if err != nil {
		t.Fatal(err)
	}
	args, _ := envelope.Encode(slices.Concat(effect.SQL[0].Args, effect.SQL[1].Args))
	if want := `[0.10000000000000000001,{"list":[true,null,"EUR",12345678901234567890123]},false,null,"x"]`; string(args) != want {
		t.Errorf("got %s, want %s", args, want)
	}
	if want := `SELECT $1, '@text;', $$ @body; $$, E'\'@x', j @> $2::jsonb, "@col", $1`; effect.SQL[0].Text != want {
		t.Errorf("got %s, want %s", effect.SQL[0].Text, want)
	}
}

func TestOnlyPlainReadsAreReadOnly(t *testing.T) {
	for keys, want := range map[string]bool{
		`sql: "SELECT count(*) FROM t WHERE a IN (1, (2)) AND b = 'f(x) into'"`: true,
		`sql: SELECT charge(1)`:                            false,
		`sql: SELECT app.count(1)`:                         false,
		`sql: 'SELECT "count"(1)'`:                         false,
		`sql: SELECT 1 INTO t`:                             false,
		`sql: WITH d AS (DELETE FROM t) SELECT 1`:          false,
		`sql: [SELECT 1, DELETE FROM t]`:                   false,
		`sql: SELECT price(1), read_only: true`:            true,
		`http: {target: t}`:                                true,
		`http: {target: t}, read_only: false`:              false,
		`http: {target: t, method: delete}`:                false,
		`http: {target: t, method: POST}, read_only: true`: true,
	} {
		if got := parsed(t, withStep(keys)).Operations[0].Steps[0].ReadOnly; got != want {
			t.Errorf("%s: ReadOnly is %t", keys, got)
		}
	}
}

func TestSettingsGetATransactionOfTheirOwn(t *testing.T) {
	for keys, want := range map[string]bool{`sql: SELECT 1`: false, `sql: SELECT 1, batch: false`: true, `sql: SELECT 1, batch: true`: false} {
		if got := parsed(t, withStep(keys)).Operations[0].Steps[0].Do.(worker.Statement).Alone; got != want {
			t.Errorf("%s: Alone is %t", keys, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	data, err := os.ReadFile("testdata/full.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(data))
	f.Add(withStep(`sql: SELECT @a, args: {a: "body.l.map(x, x * 1.5)"}`))
	f.Add(withTarget(`url: "${ERP_URL}", auth: {header: {name: a, value: b}}`))
	f.Fuzz(func(t *testing.T, text string) {
		file, err := Parse("ops.yaml", []byte(text), erp)
		if problems, _ := errors.AsType[Problems](err); len(problems) == 0 && len(file.Operations) == 0 {
			t.Fatal("neither operations nor mistakes")
		}
	})
}
