package opsfile

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/internal/redact"
	"github.com/semel/semel/worker"
)

// A stepSource is a step as it is written, for what its result and redact paths depend on.
type stepSource struct {
	name string
	// output is nil for a step whose output is its whole answer.
	output *yaml.Node
	// lookupOutput is the output under verify.
	lookupOutput *yaml.Node
	// silent says that the step never has an answer.
	silent bool
	loop   *yaml.Node
	// awaits is the name of the signal that a wait waits for.
	awaits string
}

var (
	writesOnly = regexp.MustCompile(`(?i)^\s*(insert|update|delete|merge)\b`)
	// A name is an identifier, or anything between quotes.
	writtenName = regexp.MustCompile(`\w+|'[^']*'|"[^"]*"`)
)

func (l *loader) sourceOf(name string, f fields) stepSource {
	s := stepSource{name: name, output: f.value("output"), loop: f.value("for_each"), lookupOutput: l.member(f, "verify", "output")}
	if signal := l.member(f, "wait", "signal"); signal != nil {
		s.awaits = signal.Value
	}
	mayReturn := func(n *yaml.Node) bool {
		return !writesOnly.MatchString(n.Value) || strings.Contains(strings.ToLower(n.Value), "returning")
	}
	s.silent = cmp.Or(f.get("publish"), f.get("signal"), f.get("start"), f.get("sleep")) != nil ||
		f.get("sql") != nil && f.get("database") == nil && !slices.ContainsFunc(oneOrMany(f.get("sql")), mayReturn)
	return s
}

// member returns the value of name in the map under f's key, or nil.
func (l *loader) member(f fields, key, name string) *yaml.Node {
	if n := f.get(key); n != nil && n.Kind == yaml.MappingNode {
		for _, e := range l.entries(n, key) {
			if e.name == name {
				return e.value
			}
		}
	}
	return nil
}

// result makes what is published: the value at n, else the last step's output, with the
// credentials masked that the file does not name. The outputs themselves keep them.
func (l *loader) result(n *yaml.Node, scope expr.Scope, steps []stepSource) func(*worker.Intent) (any, error) {
	if value := l.value(n, scope); value != nil {
		named := l.named(n, steps)
		return func(in *worker.Intent) (any, error) {
			result, err := value.Eval(expr.Of(in))
			return named.Publish(result), err
		}
	}
	if len(steps) == 0 {
		return nil
	}
	last := steps[len(steps)-1]
	if last.silent && last.output == nil {
		return nil
	}
	named := l.namedBy(last, steps[:len(steps)-1])
	return func(in *worker.Intent) (any, error) { return named.Publish(in.Outputs()[last.name]), nil }
}

// namedBy finds what a step's output asks for by name, whether its call or its look-up gave the answer.
func (l *loader) namedBy(step stepSource, earlier []stepSource) redact.Named {
	named := l.named(step.output, earlier)
	if step.lookupOutput == nil {
		return named
	}
	return named.Or(l.named(step.lookupOutput, earlier))
}

// named finds what the value at n asks for by name, itself or through the outputs of the earlier steps that it reads.
func (l *loader) named(n *yaml.Node, earlier []stepSource) redact.Named {
	if n == nil || strings.TrimSpace(n.Value) == "response" {
		return redact.Named{}
	}
	if n.Kind == yaml.MappingNode {
		members := map[string]redact.Named{}
		for _, e := range l.entries(n, "this") {
			members[e.name] = l.named(e.value, earlier)
		}
		return redact.Named{Members: members}
	}
	source := strings.TrimSpace(n.Value)
	mentioned, words := wordsIn(n), wordsIn(n)
	for i, step := range earlier {
		switch {
		case source == "steps."+step.name:
			return l.namedBy(step, earlier[:i])
		case source == "steps", mentioned["steps"] && mentioned[strings.ToLower(step.name)]:
			maps.Copy(words, wordsIn(step.output))
			maps.Copy(words, wordsIn(step.lookupOutput))
		}
	}
	return redact.Named{Itself: true, Words: words}
}

// wordsIn returns, in lower case, every name that is written under n.
func wordsIn(n *yaml.Node) map[string]bool {
	words := map[string]bool{}
	for _, text := range textsIn(n) {
		text = strings.ToLower(text)
		words[text] = true
		for _, name := range writtenName.FindAllString(text, -1) {
			words[strings.Trim(name, `'"`)] = true
		}
	}
	return words
}

// textsIn returns the scalars under n.
func textsIn(n *yaml.Node) []string {
	if n == nil {
		return nil
	}
	texts := []string{n.Value}
	for _, child := range n.Content {
		texts = append(texts, textsIn(child)...)
	}
	return texts
}
