package opsfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/internal/text"
)

const (
	maxFileBytes = 4 << 20
	// These bound a file with its aliases written out.
	maxNodes         = 200_000
	maxExpandedBytes = 4 * maxFileBytes
	maxNesting       = 100
)

func (l *loader) position(n *yaml.Node) Position {
	return Position{File: l.name, Line: max(n.Line, 1), Column: max(n.Column, 1)}
}

func (l *loader) problem(n *yaml.Node, message, hint string) Problem {
	return Problem{Position: l.position(n), Message: text.VisibleSource(message), Hint: text.VisibleSource(hint)}
}

func (l *loader) fail(n *yaml.Node, message, hint string) {
	if n.FootComment != refused {
		l.problems = append(l.problems, l.problem(n, message, hint))
	}
}

func (l *loader) warn(n *yaml.Node, message, hint string) {
	l.file.Warnings = append(l.file.Warnings, l.problem(n, message, hint))
}

// document returns the file's one document with its aliases resolved, or nil.
func (l *loader) document(data []byte, emptyHint string) *yaml.Node {
	start := &yaml.Node{}
	if len(data) > maxFileBytes {
		l.fail(start, "the file is larger than 4 MiB", "check that this is the right file")
		return nil
	}
	var root *yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			l.fail(start, "the file is empty", emptyHint)
			return nil
		case errors.Is(err, io.EOF):
			fits := new(expansion).resolve(root, 0)
			if !fits {
				l.fail(root, "the file is too large or too deeply nested once its aliases are written out",
					fmt.Sprintf("the limits are %d values and %d levels, and an anchor cannot hold an alias of itself", maxNodes, maxNesting))
				return nil
			}
			return root
		case err != nil:
			l.syntaxError(err, data)
			return nil
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
		case root != nil:
			l.fail(doc.Content[0], "the file holds a second YAML document", "remove the --- line and merge the two")
			return nil
		default:
			root = doc.Content[0]
		}
	}
}

func (l *loader) syntaxError(err error, data []byte) {
	at, message := &yaml.Node{}, err.Error()
	hint := `indent with spaces, not tabs, and put double quotes around a value that holds ": " or " #", starts with a quote or a symbol, or has ${NAME}, ? or brackets inside {...} or [...]`
	if e, ok := errors.AsType[*yaml.LoadError](err); ok {
		at.Line, at.Column, message = e.Mark.Line, e.Mark.Column, e.Message
		if e.ContextMsg != "" && e.ContextMark.Line != e.Mark.Line {
			message += fmt.Sprintf(" (%s from line %d)", e.ContextMsg, e.ContextMark.Line)
		}
		if e.Stage == yaml.ReaderStage {
			hint = "save the file as UTF-8, without control characters"
		}
	}
	switch {
	case bytes.HasPrefix(data, []byte("```")):
		hint = "remove the ``` lines around the file"
	case bytes.Contains(data, []byte(":\u00a0")), bytes.Contains(data, []byte("\n\u00a0")):
		hint = "the file has no-break spaces, as text pasted from a page does; replace them with plain spaces"
	}
	l.fail(at, "this is not valid YAML: "+message, hint)
}

type expansion struct{ nodes, bytes int }

// resolve puts each alias's anchor in its place, and reports whether the limits hold.
func (e *expansion) resolve(n *yaml.Node, depth int) bool {
	e.nodes++
	e.bytes += len(n.Value)
	if e.nodes > maxNodes || e.bytes > maxExpandedBytes || depth > maxNesting {
		return false
	}
	for i, child := range n.Content {
		if child.Kind == yaml.AliasNode {
			n.Content[i] = child.Alias
		}
		if !e.resolve(n.Content[i], depth+1) {
			return false
		}
	}
	return true
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

type entry struct {
	name       string
	key, value *yaml.Node
}

// entries returns a map's members in order, followed by those that << merges in.
func (l *loader) entries(n *yaml.Node, what string) []entry {
	if n == nil || isNull(n) {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		l.fail(n, what+" must be a map", "write name: value, with a space after the colon and no dash in front")
		return nil
	}
	var own, merged []entry
	lines := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := pair[0], pair[1]
		switch line, repeated := lines[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			l.fail(key, "a name must be text", "a value is a bare expression such as body.eventId, with no braces around it")
		case key.ShortTag() == "!!merge":
			for _, source := range oneOrMany(value) {
				merged = append(merged, l.entries(source, "what << merges")...)
			}
		case repeated:
			l.fail(key, fmt.Sprintf("%s is given twice, here and on line %d", key.Value, line), "remove one; a new step starts with a dash")
		default:
			lines[key.Value] = key.Line
			own = append(own, entry{key.Value, key, value})
		}
	}
	for _, e := range merged {
		if _, overridden := lines[e.name]; !overridden {
			lines[e.name] = e.key.Line
			own = append(own, e)
		}
	}
	return own
}

// fields is a map whose keys the format defines.
type fields struct {
	l       *loader
	node    *yaml.Node
	what    string
	entries map[string]entry
	// misspelt holds the keys that an unknown key was taken to mean.
	misspelt []string
}

func (l *loader) fields(n *yaml.Node, what string, known ...string) fields {
	f := fields{l: l, node: n, what: what, entries: map[string]entry{}}
	for _, e := range l.entries(n, what) {
		switch {
		case slices.Contains(known, e.name):
			f.entries[e.name] = e
		case strings.HasPrefix(e.name, "x-"): // a place for anchors
		default:
			hint := expr.Suggest(e.name, known)
			f.misspelt = append(f.misspelt, strings.TrimSuffix(strings.TrimPrefix(hint, "did you mean "), "?"))
			l.fail(e.key, fmt.Sprintf("unknown key %q in %s", e.name, what), hint)
		}
	}
	return f
}

// get returns a key's value, or nil if it is absent or null.
func (f fields) get(name string) *yaml.Node {
	if n := f.value(name); n != nil && !isNull(n) {
		return n
	}
	return nil
}

// value is like get for a key where null means something.
func (f fields) value(name string) *yaml.Node { return f.entries[name].value }

// need is like get for a key that is required.
func (f fields) need(name, hint string) *yaml.Node {
	n := f.get(name)
	if n == nil {
		f.lacks(hint, name)
	}
	return n
}

// lacks notes that one of names is required, unless the cause is already noted.
func (f fields) lacks(hint string, names ...string) {
	if f.node == nil || f.node.Kind != yaml.MappingNode && !isNull(f.node) {
		return
	}
	if !slices.ContainsFunc(names, func(name string) bool { return slices.Contains(f.misspelt, name) }) {
		f.l.fail(f.node, f.what+" needs "+strings.Join(names, " or "), hint)
	}
}

// notBlank notes each of the keys that has lost its value, where falling back on
// the default would change which messages are duplicates.
func (f fields) notBlank(names ...string) {
	for _, name := range names {
		if e, ok := f.entries[name]; ok && isNull(e.value) {
			f.l.fail(e.key, name+" has no value", "give it one, or remove the key")
		}
	}
}

// oneOf returns which of the keys is present; exactly one must be.
func (f fields) oneOf(hint string, names ...string) (chosen string) {
	for _, name := range names {
		switch {
		case f.get(name) == nil:
		case chosen != "":
			f.l.fail(f.entries[name].key, f.what+" has both "+chosen+" and "+name, hint)
		default:
			chosen = name
		}
	}
	if chosen == "" {
		f.lacks(hint, names...)
	}
	return chosen
}

// forbid notes each of the keys that is present, since it has no meaning with kind.
func (f fields) forbid(kind, hint string, names ...string) {
	for _, name := range names {
		if e, ok := f.entries[name]; ok {
			f.l.fail(e.key, name+" does not go with "+kind, hint)
		}
	}
}

// oneOrMany lets a single item stand for a list of one.
func oneOrMany(n *yaml.Node) []*yaml.Node {
	switch {
	case n == nil:
		return nil
	case n.Kind == yaml.SequenceNode:
		return n.Content
	}
	return []*yaml.Node{n}
}
