package opsfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/internal/redact"
	"github.com/semel/semel/worker"
)

// A redactCheck finds the redact paths that can never match. Such a path would let its value show, with no warning.
type redactCheck struct {
	*loader
	steps []stepSource
	// schema is the body's JSON Schema, or nil.
	schema any
	// reads has the names, in lower case, along each path into the body that the operation reads.
	reads [][]string
}

func (l *loader) checkRedact(f fields, op worker.Operation, steps []stepSource) {
	if f.get("redact") == nil {
		return
	}
	c := redactCheck{loader: l, steps: steps}
	if n := f.get("schema"); n != nil {
		c.schema = l.plainJSON(n)
	}
	for name, e := range f.entries {
		if name != "redact" && name != "description" {
			c.reads = append(c.reads, bodyReads(textsIn(e.value)...)...)
		}
	}
	for _, n := range oneOrMany(f.get("redact")) {
		path := namesOf(n.Value)
		if len(path) == 0 {
			continue
		}
		if why, hint := c.mistake(strings.TrimSpace(n.Value), path); why != "" {
			l.fail(n, "the redact path "+n.Value+" can never match: "+why, hint)
		} else if !op.HashKey {
			l.checkKeyShows(n, path, op)
		}
	}
}

// namesOf returns the names along a path in lower case, or none if it cannot be read.
func namesOf(path string) []string {
	parsed, err := envelope.ParseIgnore([]string{path})
	if err != nil {
		return nil
	}
	names := parsed.Names()[0]
	for i, name := range names {
		names[i] = strings.ToLower(name)
	}
	return names
}

func bodyReads(expressions ...string) (reads [][]string) {
	for _, path := range redact.PathsIn(strings.Join(expressions, "\n")) {
		if redact.Root(path) == "" {
			reads = append(reads, namesOf(path))
		}
	}
	return reads
}

// readsUnder reports whether the operation reads the body at these names, or below them.
func (c redactCheck) readsUnder(names ...string) bool {
	return slices.ContainsFunc(c.reads, func(read []string) bool { return len(read) >= len(names) && slices.Equal(read[:len(names)], names) })
}

func (c redactCheck) step(name string) int {
	return slices.IndexFunc(c.steps, func(s stepSource) bool { return strings.EqualFold(s.name, name) })
}

func (c redactCheck) mistake(text string, path []string) (why, hint string) {
	root, inBody := redact.Root(text), "for a member of the body, write body."+text
	certain := c.readsUnder(path[0]) || strings.HasPrefix(text, "body") && !strings.HasPrefix(path[0], "body") || strings.HasPrefix(text, "$")
	switch {
	case certain:
	case root == redact.Steps:
		return c.stepMistake(path[1:])
	case root == redact.Response:
		return c.responseMistake(path[1:])
	case root != "":
		return "", ""
	case c.step(path[0]) >= 0 && len(path) > 1:
		return path[0] + " is a step", "write steps." + text + "; " + inBody
	case len(path) > 1 && c.step(path[1]) >= 0 && path[0] != "data" && path[0] != "*":
		return "a step's output is under steps", "start it with steps; " + inBody
	case c.readsUnder("data", path[0]) && !envelope.IsOwnName(path[0]):
		return "the operation reads " + path[0] + " under data", "write data." + text + "; " + inBody
	case len(path) > 1 && (isTypo(path[0], "body") || isTypo(path[0], "data") && c.readsUnder("data")):
		return "nothing is called " + path[0], expr.Suggest(path[0], []string{"body", "data"}) + " Or, " + inBody
	}
	if name, allowed := ruledOut(c.schema, path); name != "" && root == "" {
		return "the operation's schema allows no member " + name + " there", expr.Suggest(name, allowed)
	}
	return "", ""
}

// isTypo reports whether typed is name with one letter wrong, or with its letters in another order.
func isTypo(typed, name string) bool {
	return levenshtein.ComputeDistance(typed, name) == 1 ||
		typed != name && slices.Equal(slices.Sorted(slices.Values([]byte(typed))), slices.Sorted(slices.Values([]byte(name))))
}

func (c redactCheck) stepMistake(path []string) (why, hint string) {
	if len(path) == 0 || path[0] == "*" {
		return "", ""
	}
	i := c.step(path[0])
	if i < 0 {
		var known []string
		for _, s := range c.steps {
			known = append(known, s.name)
		}
		if known == nil {
			return "the operation has no steps", "for what the workflow reports, start the path with result"
		}
		return "there is no step named " + path[0], expr.Suggest(path[0], known)
	}
	s := c.steps[i]
	switch {
	case s.silent && s.output == nil:
		return "step " + s.name + " has no output", "name the value where it comes from, as in data.email"
	case len(path) == 1 || path[1] == "*" || s.output == nil || s.output.Kind != yaml.MappingNode || wordsIn(s.lookupOutput)[path[1]]:
		return "", ""
	}
	var members []string
	for _, e := range c.entries(s.output, "output") {
		if strings.EqualFold(e.name, path[1]) {
			return "", ""
		}
		members = append(members, e.name)
	}
	return "the output of step " + s.name + " has no member " + path[1], expr.Suggest(path[1], members)
}

// responseMistake finds an output that takes the value out of the answer, which is then not kept.
func (c redactCheck) responseMistake(path []string) (why, hint string) {
	for _, s := range c.steps {
		if s.output == nil || strings.TrimSpace(s.output.Value) == "response" {
			continue
		}
		words := wordsIn(s.output)
		whole := slices.Contains(textsIn(s.output), "response")
		if whole || words["response"] && (len(path) == 0 || path[0] == "*" || words[path[0]]) {
			return "the output of step " + s.name + " gives the value another place", "write its path in that output: steps." + s.name + ".MEMBER"
		}
	}
	return "", ""
}

// ruledOut returns the first of path's names that a closed schema forbids, and the names that it allows there.
func ruledOut(schema any, path []string) (name string, allowed []string) {
	rules, _ := schema.(map[string]any)
	if rules == nil || len(path) == 0 || path[0] == "*" {
		return "", nil
	}
	if rules["type"] == "array" && rules["prefixItems"] == nil {
		return ruledOut(rules["items"], path)
	}
	properties, _ := rules["properties"].(map[string]any)
	for name, inner := range properties {
		if strings.EqualFold(name, path[0]) {
			return ruledOut(inner, path[1:])
		}
	}
	if rules["additionalProperties"] == false && rules["patternProperties"] == nil {
		return path[0], slices.Sorted(maps.Keys(properties))
	}
	return "", nil
}

// checkKeyShows finds a redacted value in a key that is not hashed. Keys are
// how intents are named, in logs and results too, so they cannot be masked.
func (l *loader) checkKeyShows(n *yaml.Node, path []string, op worker.Operation) {
	policy, _ := redact.Parse([]string{n.Value}) // namesOf has read it.
	for _, part := range keyPaths(op) {
		message := fmt.Sprintf("%s is redacted but is part of the key, which is shown and logged as it is", part)
		switch names := namesOf(part); {
		case slices.Equal(names, path):
			l.fail(n, message, "add hash_key: true, or take the path out of redact")
		case policy.Covers(names...):
			l.warn(n, message, "add hash_key: true, or list narrower paths")
		}
	}
}

// keyPaths returns the paths that an operation's key reads.
func keyPaths(op worker.Operation) (paths []string) {
	if len(op.Key) == 0 {
		return []string{"body.eventId", "body.idempotencyKey"}
	}
	for _, field := range op.Key {
		paths = append(paths, redact.PathsIn(field.Name)...)
	}
	return paths
}
