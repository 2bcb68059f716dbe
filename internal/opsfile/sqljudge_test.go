package opsfile_test

import (
	"testing"

	"github.com/semel/semel/internal/testing/opstest"
)

func TestSQLRuleThatCannotBeEvaluatedRollsBackAndUndoesNothing(t *testing.T) {
	t.Parallel()
	s := startOp(t, `
    key: body.id
    steps:
      - {name: note, sql: INSERT INTO notes VALUES (1), undo: {sql: DELETE FROM notes}}
      - name: take
        sql:
          - INSERT INTO movements VALUES (@sku)
          - UPDATE stock SET quantity = quantity - 1 WHERE sku = @sku RETURNING quantity
        args: {sku: body.sku}
        outcomes:
          - {when: "sqlstate == '23505' && body.strict", then: fail}
          - {when: "sqlstate == '23505'", then: done}
          - {when: response.quantity < 0, then: fail}
`, `CREATE TABLE notes (n int); CREATE TABLE movements (sku text PRIMARY KEY); CREATE TABLE stock AS SELECT 'a' AS sku, 5 AS quantity`)
	s.Do(`{"id": 1, "sku": "a"}`).Completed(`{"quantity":4}`)
	noRow := s.Do(`{"id": 2, "sku": "b"}`)
	noRow.Failed("outcome_unknown", "operations.yaml:17: response.quantity < 0")
	noRow.Failed("outcome_unknown", "the step was rolled back")
	s.Do(`{"id": 3, "sku": "a"}`).Failed("outcome_unknown", "operations.yaml:15")
	if notes, movements := s.DB.Int(t, `SELECT count(*) FROM notes`), s.DB.Int(t, `SELECT count(*) FROM movements`); notes != 3 || movements != 1 {
		t.Errorf("%d notes and %d movements, want 3 and 1", notes, movements)
	}
}

func TestOnlyTheLackOfARowMakesAnOutputNull(t *testing.T) {
	t.Parallel()
	s := opstest.Start(t, `
results: results
operations:
  path: {key: body.n, steps: [{name: s, sql: SELECT 1 AS id WHERE false, output: {id: response.id}}]}
  sum: {key: body.n, steps: [{name: s, sql: SELECT 1 AS id WHERE false, output: "response['id'] + 1"}]}
  choice: {key: body.n, steps: [{name: s, sql: SELECT 1 AS id WHERE false, output: "response == null ? body.id : response.id"}]}
  optional: {key: body.n, steps: [{name: s, sql: SELECT 1 AS id WHERE false, output: "response.?id.orValue(body.id)"}]}
  beside: {key: body.n, steps: [{name: s, sql: SELECT 1 AS id WHERE false, output: [response, body.id]}]}
`, "")
	do := func(operation string) opstest.Result { return s.Do(`{"n": 1, "operation": "` + operation + `"}`) }
	do("path").Completed("null")
	do("sum").Completed("null")
	for _, operation := range []string{"choice", "optional", "beside"} {
		do(operation).Failed("rejected", "id is missing")
	}
}
