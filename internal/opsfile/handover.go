package opsfile

import (
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/internal/redact"
	"github.com/semel/semel/worker"
)

// A value that one operation hides must stay hidden in those that get it by a start, a signal or
// on_result. This file follows each redact path through the file's expressions to them.

// A namePath is the names along a path, in lower case, from its root: body, properties, steps, item and so on.
// Lists have no part in it, since a path matches in each item.
type namePath []string

// An operation that starts itself could nest a value without end. Past these limits, a path is cut
// short, which hides more.
const (
	maxPathNames = 10
	maxPaths     = 200
)

// A handover is a value that a step gives to other operations.
type handover struct {
	from        int
	value, loop *yaml.Node
	// signal is the name of the signal whose body it is. Otherwise it becomes root in the operations started.
	signal, root string
	// started is nil if the message chooses the operation.
	started []string
}

// An operationSource is an operation as it is written.
type operationSource struct {
	steps  []stepSource
	result *yaml.Node
}

func (l *loader) handOver(h handover) {
	h.from = len(l.file.Operations)
	l.handovers = append(l.handovers, h)
}

// passOnRedactPaths adds to each operation the paths at which it gets what another hides.
func (l *loader) passOnRedactPaths() {
	for grew := true; grew; {
		grew = false
		for from := range l.file.Operations {
			l.eachHandedSecret(from, func(to int, p namePath, by *yaml.Node) {
				grew = l.inherit(to, p, by) || grew
			})
		}
	}
}

func (l *loader) eachHandedSecret(from int, visit func(to int, p namePath, by *yaml.Node)) {
	secrets := l.secrets(from)
	for _, h := range l.handovers {
		if h.from != from {
			continue
		}
		for _, inner := range l.carried(h.value, l.withItem(secrets, h.loop)) {
			for to, root := range l.receivers(h) {
				visit(to, slices.Concat(root, inner), h.value)
			}
		}
	}
	if to := l.resultGoesTo(from); to >= 0 {
		for _, inner := range below(secrets, namePath{redact.Result}) {
			visit(to, slices.Concat(namePath{"body", "data", "result"}, inner), nil)
		}
	}
}

// receivers yields each operation that may get h's value, and where it has it.
func (l *loader) receivers(h handover) iter.Seq2[int, namePath] {
	return func(yield func(int, namePath) bool) {
		for to, op := range l.file.Operations {
			named := slices.ContainsFunc(h.started, func(name string) bool { return IndexOf(l.file.Operations, strings.TrimSpace(name)) == to })
			if h.signal == "" && op.External == nil && (named || h.started == nil) && !yield(to, namePath{h.root}) {
				return
			}
			for _, s := range l.sources[to].steps {
				if h.signal != "" && strings.EqualFold(s.awaits, h.signal) && !yield(to, namePath{redact.Steps, strings.ToLower(s.name)}) {
					return
				}
			}
		}
	}
}

// secrets returns the places that an operation hides: those of its paths, and where its outputs and result repeat them.
func (l *loader) secrets(operation int) (secrets []namePath) {
	for _, path := range l.file.Operations[operation].Redact {
		if redact.Root(path) != "" {
			secrets = append(secrets, namesOf(path))
		}
		secrets = append(secrets, slices.Concat(namePath{"body"}, namesOf(path)))
	}
	add := func(root namePath, inner []namePath) {
		for _, p := range inner {
			secrets = append(secrets, slices.Concat(root, p))
		}
	}
	source, last := l.sources[operation], namePath(nil)
	for _, s := range source.steps {
		last = namePath{redact.Steps, strings.ToLower(s.name)}
		if s.output == nil && !s.silent {
			add(last, below(secrets, namePath{redact.Response}))
		}
		known := l.withItem(secrets, s.loop)
		add(last, append(l.carried(s.output, known), l.carried(s.lookupOutput, known)...))
	}
	if source.result == nil && last != nil {
		add(namePath{redact.Result}, below(secrets, last))
	}
	add(namePath{redact.Result}, l.carried(source.result, secrets))
	return secrets
}

func (l *loader) withItem(secrets []namePath, loop *yaml.Node) []namePath {
	all := slices.Clip(secrets)
	for _, inner := range l.carried(loop, secrets) {
		all = append(all, slices.Concat(namePath{"item"}, inner))
	}
	return all
}

// below returns what is left of each of the secrets that lie at, under or around p.
func below(secrets []namePath, p namePath) (inner []namePath) {
	for _, s := range secrets {
		n := min(len(s), len(p))
		if slices.EqualFunc(s[:n], p[:n], func(a, b string) bool { return a == b || a == "*" }) {
			inner = append(inner, s[n:])
		}
	}
	return inner
}

// pathRead matches a variable with the members that follow it. Its second group is the ( of a method.
var pathRead = regexp.MustCompile(`(?:^|[^\w.'"?])((?:body|properties|steps|item|response)\b(?:\.\??\w+|\[\??(?:"[^"]*"|'[^']*'|\d+)\])*)(\(?)`)

// carried returns the places in the value at n that hold one of the secrets.
func (l *loader) carried(n *yaml.Node, secrets []namePath) (inner []namePath) {
	switch {
	case n == nil:
	case n.Kind == yaml.MappingNode:
		for _, e := range l.entries(n, "this") {
			for _, p := range l.carried(e.value, secrets) {
				// A credential is masked under its own name anyway.
				if len(p) > 0 || !redact.NamesCredential(e.name) {
					inner = append(inner, slices.Concat(namePath{strings.ToLower(e.name)}, p))
				}
			}
		}
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			inner = append(inner, l.carried(item, secrets)...)
		}
	default:
		return carriedByExpression(n, secrets)
	}
	return inner
}

func carriedByExpression(n *yaml.Node, secrets []namePath) (inner []namePath) {
	words := wordsIn(n)
	for _, match := range pathRead.FindAllStringSubmatch(n.Value, -1) {
		read := namePath(namesOf("$." + strings.NewReplacer(".?", ".", "[?", "[").Replace(match[1])))
		if match[2] != "" && len(read) > 1 {
			read = read[:len(read)-1]
		}
		if len(read) == 0 {
			continue
		}
		isPath := match[1] == strings.TrimSpace(n.Value)
		if isPath && redact.NamesCredential(read[len(read)-1]) {
			return []namePath{{}}
		}
		for _, p := range below(secrets, read) {
			// An expression that names the secret, or builds something around it, may put it anywhere.
			if len(p) > 0 && !isPath && (words[p[len(p)-1]] || words["map"] || strings.Contains(n.Value, "{")) {
				p = nil
			}
			inner = append(inner, p)
		}
	}
	return inner
}

// inherit adds a path to an operation unless it has one around it, and reports whether it did.
func (l *loader) inherit(to int, p namePath, by *yaml.Node) bool {
	op := &l.file.Operations[to]
	p = p[:min(len(p), maxPathNames)]
	if len(op.Redact) >= maxPaths {
		p = p[:min(len(p), 2)]
	}
	path := p.String()
	covers := func(own string) bool {
		names := namesOf(own)
		return redact.Root(own) == redact.Root(path) && len(names) <= len(namesOf(path)) && below([]namePath{names}, namesOf(path)) != nil
	}
	if slices.ContainsFunc(op.Redact, covers) {
		return false
	}
	op.Redact = append(slices.Clip(op.Redact), path)
	for _, name := range append([]string{op.Name}, op.RenamedFrom...) {
		l.file.Policies[name] = diagnose.Policy{Owner: op.Owner, Redact: op.Redact}
	}
	if by != nil && !op.HashKey {
		l.checkInheritedKey(by, path, *op)
	}
	return true
}

func (l *loader) checkInheritedKey(by *yaml.Node, path string, op worker.Operation) {
	policy, _ := redact.Parse([]string{path}) // String writes what it reads.
	for _, part := range keyPaths(op) {
		if policy.Covers(namesOf(part)...) {
			l.warn(by, fmt.Sprintf("this gives %s a redacted value as %s, and its key is shown and logged as it is", op.Name, part), "add hash_key: true to "+op.Name)
		}
	}
}

// String returns p as a redact path.
func (p namePath) String() string {
	if len(p) == 1 {
		return p[0] + ".*"
	}
	path := p[0]
	for _, name := range p[1:] {
		quoted := "[" + strconv.Quote(name) + "]"
		if name == "*" || expr.IsIdentifier(name) {
			quoted = "." + name
		}
		path += quoted
	}
	return path
}
