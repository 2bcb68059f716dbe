package opsfile

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel/semel/internal/opsfile/dbstep"
	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/internal/verdict"
	"github.com/semel/semel/worker"
)

const (
	sqlErrorNames = expr.SQLState | expr.Constraint | expr.ErrorNumber
	// success is the SQLSTATE of a statement that worked.
	success = "00000"
)

// judge has s apply a step's rules and output to what Postgres answers.
func judge(s *worker.Statement, rules []expr.Rule, output *expr.Value) {
	j := newSQLJudge(rules, output)
	if output != nil || len(j.onRow) > 0 {
		s.Output = j.row
	}
	if len(j.onError) > 0 {
		s.OnError = func(in *worker.Intent, err *pgconn.PgError) (any, error) {
			vars := expr.Of(in)
			vars.SQLState, vars.Constraint = err.Code, err.ConstraintName
			return j.error(vars, err)
		}
	}
}

// sqlJudge applies a step's outcomes and output to what a database answered.
type sqlJudge struct {
	onRow, onError []expr.Rule
	output         *expr.Value
}

func newSQLJudge(rules []expr.Rule, output *expr.Value) sqlJudge {
	// A rule about errors, such as sqlstate != '23505', must not catch a success.
	only := func(own, other expr.Names) []expr.Rule {
		return slices.DeleteFunc(slices.Clone(rules), func(r expr.Rule) bool { return r.When.Reads(other) && !r.When.Reads(own) })
	}
	return sqlJudge{onRow: only(expr.Response, sqlErrorNames), onError: only(sqlErrorNames, expr.Response), output: output}
}

func (j sqlJudge) row(in *worker.Intent, row map[string]any) (any, error) {
	vars := expr.Of(in)
	vars.SQLState = success
	if row != nil {
		vars.Response = row
	}
	rule, doubts := expr.Match(j.onRow, vars)
	if doubt := doubts.Unless(cmp.Or(rule.Then, verdict.Done)); doubt != nil {
		return nil, worker.Undecided(fmt.Errorf("%w; the step was rolled back: correct the rule and retry", doubt))
	}
	switch rule.Then {
	case verdict.Fail:
		return nil, worker.Final(rule.When.Errorf("the rule says fail"))
	case verdict.Retry:
		return nil, worker.RetryAfter(rule.When.Errorf("the rule says retry"), 0)
	}
	return j.result(vars)
}

func (j sqlJudge) errorElsewhere(in *worker.Intent, err *dbstep.Error) (any, error) {
	vars := expr.Of(in)
	vars.SQLState, vars.Constraint, vars.ErrorNumber = err.SQLState, err.Constraint, err.Number
	return j.error(vars, err)
}

func (j sqlJudge) error(vars *expr.Vars, err error) (any, error) {
	rule, doubts := expr.Match(j.onError, vars)
	if doubt := doubts.Unless(rule.Then); doubt != nil {
		return nil, worker.Undecided(fmt.Errorf("%w; the step was rolled back: correct the rule and retry; the database said: %w", doubt, err))
	}
	switch rule.Then {
	case verdict.Done:
		return j.result(vars)
	case verdict.Fail:
		return nil, worker.Final(err)
	case verdict.Retry:
		return nil, worker.RetryAfter(err, 0)
	}
	return nil, err
}

func (j sqlJudge) result(vars *expr.Vars) (any, error) {
	if j.output == nil {
		return vars.Response, nil
	}
	output, err := j.output.Eval(vars)
	if err != nil && vars.Response == nil && j.output.NeedsResponse() {
		return nil, nil // no row, no output
	}
	return output, worker.Final(err)
}
