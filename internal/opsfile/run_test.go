package opsfile_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/semel/semel/internal/testing/opstest"
	"github.com/semel/semel/internal/testing/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// oneOperation begins a file whose messages all go to op. The keys that follow it start on line 6.
const oneOperation = `
results: results
default_operation: op
operations:
  op:`

// startOp runs an operation with these keys, after the SQL in setup.
func startOp(t *testing.T, keys, setup string) *opstest.Stack {
	t.Helper()
	return opstest.Start(t, oneOperation+keys, setup)
}

// startOpCalling is startOp with a target t, which handler serves.
func startOpCalling(t *testing.T, handler http.HandlerFunc, keys, setup string) *opstest.Stack {
	t.Helper()
	return startOp(t, keys+"targets: {t: {url: '"+opstest.Serve(t, handler)+"'}}", setup)
}

func TestNumbersKeepEveryDigitToSQLHTTPAndResult(t *testing.T) {
	t.Parallel()
	const id, long, amount = "9007199254740993", "123456789012345678901234567890", "0.12345678901234567890123456789"
	url := opstest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, `{"uri": %q, "got": %s}`, r.RequestURI, body)
	})
	s := opstest.Start(t, `
results: results
targets: {t: {url: "${URL}"}}
operations:
  pay:
    key: body.data.id
    steps:
      - name: record
        sql: INSERT INTO payments VALUES (@id, @amount, @cents, @ids, @doc, @two) RETURNING id, amount
        args: {id: body.data.id, amount: body.data.amount, cents: body.data.price * 100, ids: [body.data.id, 1], doc: body.data, two: "'2'"}
      - name: call
        http: {target: t, method: POST, path: "/p/{id}", args: {id: body.data.long}, query: {a: body.data.amount}, body: steps.record}
      - name: announce
        publish: {to: events, body: [steps.call.got.id], subject: "'paid'", session: key, properties: {long: body.data.long}}
    result: [steps.call, string(body.data.amount)]
`, `CREATE TABLE payments (id bigint, amount numeric, cents int, ids bigint[], doc jsonb, two int)`, "URL", url)

	s.Do(fmt.Sprintf(`{"operation": "pay", "data": {"id": %s, "long": %s, "amount": %s, "price": 19.99}}`, id, long, amount)).
		Completed(fmt.Sprintf(`[{"got":{"amount":%[3]s,"id":%[1]s},"uri":"/p/%[2]s?a=%[3]s"},"%[3]s"]`, id, long, amount))
	if s.DB.Int(t, fmt.Sprintf(`SELECT count(*) FROM payments WHERE id = %[1]s AND amount = %[3]s AND cents = 1999
		AND ids = '{%[1]s,1}' AND doc->>'long' = '%[2]s' AND two = 2`, id, long, amount)) != 1 {
		t.Error("the row does not hold the message's numbers")
	}
	event := s.Bus.Receive(t, "events", 1)[0]
	if string(event.Body) != "["+id+"]" || *event.Subject != "paid" || *event.SessionID != id || event.ApplicationProperties["long"] != long {
		t.Errorf("published %s with %v", event.Body, event.ApplicationProperties)
	}
}

func TestUnusableMessagesAreRefusedByName(t *testing.T) {
	t.Parallel()
	s := opstest.Start(t, `
default_operation: op
operations:
  op:
    key: [body.order.id, body.site.lowerAscii()]
    schema: {properties: {quantity: {type: integer, minimum: 1}}}
    steps: [{name: s, sql: SELECT 1}]
`, "")
	for body, want := range map[string]string{
		`{"site": "a"}`:        "body.order.id is missing",
		`{"order": {"id": 1}}`: "site is missing",
		`{"order": {"id": 1}, "site": "a", "quantity": 0}`:        "/quantity",
		`{"order": {"id": 1}, "site": "a", "quantity": 1e999999}`: "too long",
	} {
		s.Send(body)
		letter := s.Bus.DeadLetters(t, "intents", 1)[0]
		if *letter.DeadLetterReason != "invalid" || !strings.Contains(*letter.DeadLetterErrorDescription, want) {
			t.Errorf("%s: %s: %s", body, *letter.DeadLetterReason, *letter.DeadLetterErrorDescription)
		}
	}
}

func TestRulesJudgeSQLErrorsAndRows(t *testing.T) {
	t.Parallel()
	s := startOp(t, `
    key: body.id
    retry: {attempts: 2, first: 1ms}
    steps:
      - name: add
        sql: INSERT INTO people VALUES (@name, @age) RETURNING age
        args: body.data
        output: response.age
        outcomes:
          - {when: "sqlstate == '23505' && constraint == 'people_pkey'", then: done}
          - {when: "sqlstate != '23514'", then: retry}
          - {when: response.age > 150, then: fail}
`, `CREATE TABLE people (name text PRIMARY KEY, age int NOT NULL CHECK (age >= 0))`)
	do := func(id int, data string) opstest.Result { return s.Do(fmt.Sprintf(`{"id": %d, "data": %s}`, id, data)) }
	do(1, `{"name": "Ann", "age": 40}`).Completed(`40`)
	do(2, `{"name": "Ann", "age": 41}`).Completed(`null`)
	do(3, `{"name": "Bo", "age": 200}`).Failed("rejected", "response.age > 150")
	do(4, `{"name": "Cy", "age": -1}`).Failed("rejected", "people_age_check")
	do(5, `{"name": "Di", "age": null}`).Failed("attempts_exhausted", "23502")
	do(6, `{"name": "Ed"}`).Failed("rejected", "operations.yaml:11: body.data: age is missing")
	if got := s.DB.Int(t, `SELECT sum(age) FROM people`); got != 40 {
		t.Errorf("the ages add up to %d, want Ann's alone", got)
	}
}

func TestLoopsConditionsAndUndo(t *testing.T) {
	t.Parallel()
	s := startOp(t, `
    key: body.id
    steps:
      - name: lines
        for_each: body.lines
        sql: INSERT INTO lines (sku, position) VALUES (@sku, @position) RETURNING sku
        args: {sku: item, position: index}
        undo: {sql: DELETE FROM lines WHERE sku = @sku, args: {sku: steps.lines.sku}}
      - {name: count, sql: SELECT count(*) AS n FROM lines}
      - {name: skipped, if: has(body.never), sql: DELETE FROM lines}
      - {name: tolerated, sql: SELECT 1 / 0, on_failure: continue}
      - {name: divide, sql: SELECT 6 / @by AS n, args: {by: body.by}}
    result: [steps.lines, steps.count.n, steps.skipped, steps.tolerated, steps.divide.n]
`, `CREATE TABLE lines (sku text, position int)`)
	s.Do(`{"id": 1, "lines": ["a", "b"], "by": 2}`).Completed(`[[{"sku":"a"},{"sku":"b"}],2,null,null,3]`)
	s.Do(`{"id": 2, "lines": ["c", "d"], "by": 0}`).Failed("rejected", "division by zero")
	s.Do(`{"id": 3, "lines": "e"}`).Failed("rejected", "must be a list")
	if s.DB.Int(t, `SELECT (string_agg(sku || position, ',' ORDER BY sku) = 'a0,b1')::int FROM lines`) != 1 {
		t.Error("the table should hold the first message's lines alone")
	}
}

func TestAnExpressionMayChooseBetweenMaps(t *testing.T) {
	t.Parallel()
	s := startOpCalling(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) }, `
    key: body.id
    steps:
      - name: call
        http: {target: t, path: /, query: "has(body.tag) ? {'tag': body.tag} : {}"}
`, "")
	s.Do(`{"id": 1, "tag": "a"}`).Completed(`"/?tag=a"`)
	s.Do(`{"id": 2}`).Completed(`"/"`)
}

func TestRowsThatALoopStagesAreWrittenOnce(t *testing.T) {
	t.Parallel()
	s := startOp(t, `
    steps:
      - {name: post, for_each: body.data.lines, sql: SELECT post(@n) AS n, args: {n: item}, output: response.n}
`, `CREATE TABLE lines (n int);
		CREATE FUNCTION post(p int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
			CREATE TEMP TABLE IF NOT EXISTS staged (n int) ON COMMIT DELETE ROWS;
			INSERT INTO staged VALUES (p); INSERT INTO lines TABLE staged; RETURN p; END $$`)
	s.Do(`{"operation": "op", "eventId": "e1", "entityVersion": 1, "data": {"lines": [1, 2, 3]}}`).Completed(`[1,2,3]`)
	if got := s.DB.Int(t, `SELECT count(*) FROM lines`); got != 3 {
		t.Errorf("got %d rows, want 3", got)
	}
}
