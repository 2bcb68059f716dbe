package opsfile

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/worker"
)

// waitKeys are the keys of a step that an undo does not have, since it cannot wait.
var waitKeys = []string{"sleep", "wait", "hold_entity"}

// waitAction is nil for a step that is no sleep and no wait.
func (l *loader) waitAction(f fields, at site) worker.Action {
	if f.get("sleep") == nil && f.get("wait") == nil {
		f.forbid("a step that does not wait", "it keeps an entity's line during a sleep or a wait", "hold_entity")
		return nil
	}
	kind := f.oneOf("a step does one thing; make each a step of its own", "sleep", "wait")
	f.forbid(kind, "it only lets time pass; a wait's output is its signal's body, and its timeout goes under wait", append([]string{"undo", "read_only"}, actionKeys...)...)
	hold := l.flag(f.get("hold_entity"), false)
	if kind == "sleep" {
		return l.sleep(f.get("sleep"), at.scope, hold)
	}
	const hint = "write wait: {signal: NAME, match: VALUE, timeout: 3d}"
	w := l.fields(f.get("wait"), "wait", "signal", "match", "timeout", "hold_entity", "external")
	name := w.need("signal", hint)
	if !l.flag(w.get("external"), false) {
		l.awaited = append(l.awaited, name)
	}
	return worker.Wait{
		Signal: l.signalName(name), Match: l.match(w.need("match", hint), at.scope), HoldEntity: hold || l.flag(w.get("hold_entity"), false),
		Timeout: l.duration(w.need("timeout", "say how long to wait at most, such as timeout: 3d")),
	}
}

func (l *loader) sleep(n *yaml.Node, scope expr.Scope, hold bool) worker.Sleep {
	if n.Kind == yaml.ScalarNode && readsLikePath(n.Value) {
		l.fail(n, "a sleep's length is written out, as in 2h", "to sleep until a time in the message, write sleep: {until: "+n.Value+"}")
		return worker.Sleep{}
	}
	if n.Kind != yaml.MappingNode {
		return worker.Sleep{For: l.durationOrZero(n), HoldEntity: hold}
	}
	f := l.fields(n, "sleep", "until", "hold_entity")
	until := l.value(f.need("until", "write sleep: 2h, or sleep: {until: body.data.dueAt}"), scope)
	return worker.Sleep{HoldEntity: hold || l.flag(f.get("hold_entity"), false), Until: func(in *worker.Intent) (time.Time, error) {
		value, err := until.Eval(expr.Of(in))
		if err != nil {
			return time.Time{}, worker.Final(err)
		}
		text, _ := value.(string)
		at, ok := envelope.ReadTime(strings.TrimSpace(text))
		if !ok {
			return at, worker.Final(until.Errorf("this is not a time with its zone, such as 2026-09-24T08:00:00Z"))
		}
		return at, nil
	}}
}

func (l *loader) signalName(n *yaml.Node) string {
	name, ok := l.scalar(n)
	if ok && (!operationName.MatchString(name) || readsLikePath(name)) {
		l.fail(n, "this cannot be a signal's name", "write a plain name such as invoice-paid; what comes with the message goes in match")
	}
	return name
}

// readsLikePath reports whether text that could be a name was meant as an expression.
func readsLikePath(text string) bool {
	root, _, _ := strings.Cut(text, ".")
	return text == "item" || root != text && (root == "body" || root == "properties" || root == "item" || root == "steps")
}

func (l *loader) match(n *yaml.Node, scope expr.Scope) func(*worker.Intent) (any, error) {
	value := l.value(n, scope)
	if n != nil && (n.Kind == yaml.MappingNode || n.Kind == yaml.SequenceNode && len(n.Content) == 0) {
		l.fail(n, "a match is one expression, or a list of them", "write match: [body.data.site, body.data.id]")
	}
	return func(in *worker.Intent) (any, error) {
		match, err := value.Eval(expr.Of(in))
		return match, worker.Final(err)
	}
}

func (l *loader) signal(step fields, scope expr.Scope) worker.Statement {
	const hint = "write signal: {name: NAME, match: VALUE}"
	f := l.fields(step.get("signal"), "signal", "name", "match", "body")
	name, match, body := l.signalName(f.need("name", hint)), l.match(f.need("match", hint), scope), l.value(f.value("body"), scope)
	l.raised = append(l.raised, name)
	l.handOver(handover{value: f.value("body"), signal: name})
	loops := step.get("for_each") != nil
	statement := l.statement(step, nil, l.value(step.value("output"), scope))
	statement.Build = func(in *worker.Intent) (_ worker.Effect, err error) {
		s := worker.Signal{Name: name}
		s.Match, err = match(in)
		if err == nil && body != nil {
			s.Body, err = body.Eval(expr.Of(in))
		}
		return worker.Effect{Signal: []worker.Signal{s}}, ofItem(loops, in, err)
	}
	return statement
}

// checkSignals finds the waits that could only time out.
func (l *loader) checkSignals() {
	for _, n := range l.awaited {
		if n == nil || slices.ContainsFunc(l.raised, func(name string) bool { return strings.EqualFold(name, n.Value) }) {
			continue
		}
		hint := "add a step with signal: {name: " + n.Value + "}; if another file or a person ends the wait, say external: true under wait"
		if l.raised != nil {
			hint = expr.Suggest(n.Value, l.raised) + "; otherwise " + hint
		}
		l.file.Doubts = append(l.file.Doubts, Problem{Position: l.position(n), Message: fmt.Sprintf("no operation signals %s, so this wait would time out", n.Value), Hint: hint})
	}
}
