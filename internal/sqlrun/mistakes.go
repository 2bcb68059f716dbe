package sqlrun

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// controlsTransaction reports whether the statement would end the transaction or
// disturb its savepoints, which would part effects from their keys.
func (t Text) controlsTransaction() bool {
	return t.at(0).is("begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release") ||
		t.at(0).is("prepare") && t.at(1).is("transaction")
}

// refusal says why the statement can never run in a step.
func (t Text) refusal() error {
	switch {
	case t.controlsTransaction(), t.at(0).is("prepare", "copy"):
		return fmt.Errorf("a step cannot run %s: semel begins and commits its transaction", strings.ToUpper(t.at(0).text))
	case strings.IndexByte(t.source, 0) >= 0:
		return errors.New("the SQL holds a NUL character")
	}
	return nil
}

const (
	ownTransaction        = "a step cannot control the transaction"
	ownTransactionHint    = "semel commits the effect together with its key; list statements under sql to commit them together"
	severalStatements     = "this holds more than one statement"
	severalStatementsHint = "make sql a list with one statement in each item; they commit together"
	byNameHint            = "write @name, and give its value under args"
)

// Mistake says why the statement cannot be a step of an operations file, if it cannot.
func (t Text) Mistake() (message, hint string) {
	calls := t.mentions().calls
	escape := slices.IndexFunc(calls, func(name string) bool { return slices.Contains(escapingByName, name) })
	switch first := t.at(0); {
	case t.unclosed:
		return "the statement has a quote or comment that is never closed", `YAML cuts an unquoted value at " #": write long SQL under sql: |`
	case len(t.tokens) == 0:
		return "the statement is empty", "write one SQL statement"
	case t.dialect == MySQL:
		return t.mysqlMistake()
	case t.dialect == SQLServer:
		return t.sqlServerMistake()
	case t.controlsTransaction(), first.is("set") && t.at(1).is("transaction"):
		return ownTransaction, ownTransactionHint
	case t.has(";"):
		return severalStatements, severalStatementsHint
	case first.is("set") && !t.at(1).is("local", "constraints"), first.is("reset", "discard"):
		return "this would change the connection for every later step", "use SET LOCAL"
	case slices.ContainsFunc(t.tokens, func(k token) bool { return k.kind == numberedArg }):
		return "arguments go by name, not by $1", byNameHint
	case escape >= 0:
		return "this calls " + calls[escape] + escapeHarm, EscapeCure
	case t.refusal() != nil:
		return t.refusal().Error(), "write a SELECT, INSERT, UPDATE, DELETE, MERGE or CALL"
	}
	return "", ""
}

// harmless lists the keywords, types and built-in functions that may come before
// a bracket in a statement that only reads.
var harmless = strings.Fields(`select from where and or not in exists any all some as on using join lateral values by having
	when then else case between like ilike distinct union except intersect over filter array row cast limit offset
	numeric decimal varchar char timestamp timestamptz
	count sum min max avg bool_and bool_or array_agg string_agg json_agg jsonb_agg coalesce nullif greatest least
	lower upper trim length substring concat replace round abs floor ceil now extract date_trunc to_char unnest
	to_json to_jsonb row_to_json json_build_object jsonb_build_object jsonb_build_array jsonb_array_length jsonb_array_elements`)

// OnlyReads errs towards false: any other function might write.
func (t Text) OnlyReads() bool {
	if !t.at(0).is("select") || t.has("into") {
		return false
	}
	if t.dialect == SQLServer {
		// Its functions cannot write, but a second statement needs no semicolon.
		return !t.has(sqlServerWrites...) && !t.has("openquery", "openrowset") && (!t.has("next") || !t.has("value"))
	}
	for i, k := range t.tokens {
		known := k.is(harmless...) || t.dialect == MySQL && k.is(harmlessInMySQL...)
		if t.at(i+1).is("(") && k.kind != symbol && (!known || t.at(i-1).is(".")) {
			return false
		}
	}
	return true
}
