package opsfile

import (
	"cmp"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/internal/verdict"
	"github.com/semel/semel/worker"
)

// actionKeys are the keys that a step shares with its undo.
var actionKeys = []string{"sql", "database", "http", "publish", "signal", "start", "args", "output", "outcomes", "idempotency", "verify", "poll", "pages", "timeout", "batch"}

var stepKeys = slices.Concat([]string{"name", "description", "if", "for_each", "parallel", "undo", "on_failure", "retry", "read_only"}, actionKeys, waitKeys)

const (
	maxStepName = 100
	maxParallel = 256
)

// A site is the step that an action belongs to.
type site struct {
	operation, step string
	scope           expr.Scope
	// database is the step's, and so that of an undo which names none.
	database *Database
	undo     bool
}

func (l *loader) step(n *yaml.Node, operation string, scope expr.Scope) (worker.Step, stepSource) {
	f := l.fields(n, "a step", stepKeys...)
	nameNode := f.need("name", "progress is stored under the name: add name: record")
	name, named := l.scalar(nameNode)
	switch {
	case named && (!expr.IsIdentifier(name) || len(name) > maxStepName):
		l.fail(nameNode, fmt.Sprintf("the step name %q is not an identifier", name), "use up to 100 letters, digits and underscores, as in send_mail, so that steps.NAME can read it")
	case named && slices.Contains(scope.Steps, name):
		l.fail(nameNode, "two steps are named "+name, "progress is stored by name; rename one")
	}
	step := worker.Step{Name: name, Retry: l.retry(f.get("retry"))}
	switch l.choice(f.get("on_failure"), "on_failure", "undo", "park", "continue") {
	case "park":
		step.OnFailure = worker.Park
	case "continue":
		step.OnFailure = worker.Continue
	}
	if condition := l.condition(f.value("if"), scope); condition != nil {
		step.If = final[bool](condition)
	}
	if list := l.value(f.value("for_each"), scope); list != nil {
		step.ForEach = final[[]any](list)
		scope = scope.With(expr.Item | expr.Index)
	}

	at := site{operation: operation, step: name, scope: scope.With(expr.CallKey), database: l.databaseAt(f.get("database"))}
	step.Parallel = l.count(f.get("parallel"))
	if n := f.get("parallel"); n != nil && (step.Parallel > maxParallel || step.ForEach == nil || f.get("http") == nil && f.get("database") == nil) {
		l.fail(n, fmt.Sprintf("parallel is for a step with for_each and http or database, and at most %d", maxParallel), "the items of other steps commit together anyway")
	}
	step.Do = l.waitAction(f, at)
	if step.Do != nil {
		return step, l.sourceOf(name, f)
	}
	before := len(l.handovers)
	step.Do, step.ReadOnly = l.action(f, at)
	if undo := f.get("undo"); undo != nil {
		at.scope.Steps, at.undo = append(slices.Clip(scope.Steps), name), true
		step.Undo, _ = l.action(l.fields(undo, "undo", actionKeys...), at)
		step.ReadOnly = false
	}
	step.ReadOnly = l.flag(f.get("read_only"), step.ReadOnly)
	for i := before; i < len(l.handovers); i++ {
		l.handovers[i].loop = f.value("for_each")
	}
	if f.get("start") != nil {
		l.file.starting[len(l.file.Operations)] = append(l.file.starting[len(l.file.Operations)], name)
	}
	return step, l.sourceOf(name, f)
}

// final evaluates v for a step. The same data would fail the same way again.
func final[T bool | []any](v *expr.Value) func(*worker.Intent) (T, error) {
	return func(in *worker.Intent) (T, error) {
		value, err := expr.As[T](v, expr.Of(in))
		return value, worker.Final(err)
	}
}

func (l *loader) action(f fields, at site) (action worker.Action, readOnly bool) {
	const httpOnly = "it is for http steps; SQL and publish commit with the key, so their outcome is always known"
	kind := f.oneOf("a step does one thing: sql, http, publish, signal, start, sleep or wait", "sql", "http", "publish", "signal", "start")
	if kind != "sql" && kind != "" {
		f.forbid(kind, "database says where sql runs", "database")
	}
	switch kind {
	case "sql":
		f.forbid("sql", httpOnly, "idempotency", "verify", "poll", "pages")
		at.database = cmp.Or(l.databaseAt(f.get("database")), at.database)
		return l.sql(f, at)
	case "publish", "signal", "start":
		f.forbid(kind, httpOnly, "idempotency", "verify", "poll", "pages")
		f.forbid(kind, kind+" has no arguments and no answer", "args", "outcomes")
		read := map[string]func(fields, expr.Scope) worker.Statement{"publish": l.publish, "signal": l.signal, "start": l.start}
		return read[kind](f, at.scope), false
	case "http":
		f.forbid("http", "a call never runs inside a transaction", "batch")
		f.forbid("http", "indent it under http, beside path", "args")
		return l.call(f, at.scope)
	}
	return nil, false
}

func (l *loader) rules(n *yaml.Node, scope expr.Scope, verdicts ...string) (rules []expr.Rule) {
	const hint = "write - {when: CONDITION, then: done}"
	for _, item := range oneOrMany(n) {
		f := l.fields(item, "a rule", "when", "then")
		when, then := l.condition(f.need("when", hint), scope), l.choice(f.need("then", hint), "then", verdicts...)
		if when != nil {
			rules = append(rules, expr.Rule{When: when, Then: verdict.Verdict(then)})
		}
	}
	return rules
}
