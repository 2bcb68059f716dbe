package opsfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/worker"
)

// A Test is one of a test file's, with what the file gives all of them merged in.
type Test struct {
	Position
	Name string
	// SharedSetup is the file's SQL, and Setup the test's own.
	SharedSetup, Setup string
	Env                map[string]string
	Send               []Send
	// Later, if set, are the copies that a second run of the workflow would send.
	Later     []worker.Message
	Targets   map[string][]ScriptedCall
	Databases map[string]ScriptedDatabase
	Expect    Expect
	NoFaults  bool
}

// A Send is one thing that happens to the worker: a message, a signal, or time passing.
type Send struct {
	Position
	Message *worker.Message
	Signal  *worker.Signal
	Skip    time.Duration
}

// maxTestBytes bounds a file that a test names. It is more than any limit of a message or an answer, so that those can be tested.
const maxTestBytes = 128 << 20

// LoadTests reads the test file at path, for the operations in file. setup is the SQL for a file that names none.
func LoadTests(path string, file *File, setup string) ([]Test, error) {
	data, err := readAtMost(path, maxFileBytes+1)
	if err != nil {
		return nil, fmt.Errorf("reading the test file: %w", err)
	}
	l := &testLoader{loader: &loader{name: path, source: data, file: &File{}}, tested: file}
	var tests []Test
	if root := l.document(data, "add tests: with a list of them, each with a name and messages to send"); root != nil {
		tests = l.tests(root, setup)
	}
	if len(l.problems) > 0 {
		return nil, l.problems.sorted()
	}
	return tests, nil
}

func readAtMost(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit))
}

// A testLoader reads a test file. Its values are data, and never expressions.
type testLoader struct {
	*loader
	tested *File
}

func (l *testLoader) tests(root *yaml.Node, setup string) (tests []Test) {
	f := l.fields(root, "the test file", "setup", "env", "targets", "databases", "tests")
	shared := Test{SharedSetup: setup, Env: l.texts(f.get("env"), "env"), Targets: l.scripts(f.get("targets")), Databases: l.scriptedDatabases(f.get("databases"))}
	if n := f.get("setup"); n != nil {
		shared.SharedSetup = l.setup(n)
	}
	list := f.need("tests", "add tests: with a list of them, each with a name and messages to send")
	for _, n := range oneOrMany(list) {
		t := l.test(n, shared)
		if t.Name != "" && slices.ContainsFunc(tests, func(other Test) bool { return other.Name == t.Name }) {
			l.fail(n, fmt.Sprintf("two tests are named %q", t.Name), "rename one")
		}
		tests = append(tests, t)
	}
	if list != nil && tests == nil {
		l.fail(list, "there are no tests", "add one, with a name and messages to send")
	}
	return tests
}

func (l *testLoader) test(n *yaml.Node, shared Test) Test {
	f := l.fields(n, "a test", "name", "setup", "send", "later", "targets", "databases", "expect", "faults")
	t := shared
	t.Position, t.Name = l.position(n), l.text(f.need("name", "say what the test proves, as in name: ships once"))
	t.Setup, t.NoFaults = l.setup(f.get("setup")), !l.flag(f.get("faults"), true)
	send := f.need("send", "add send: with messages, or the names of files that hold them")
	t.Send = l.sends(send)
	if send != nil && len(l.problems) == 0 && !slices.ContainsFunc(t.Send, func(s Send) bool { return s.Message != nil }) {
		l.fail(send, "the test sends no message", "add one, or the name of a file that holds one")
	}
	for _, s := range l.sends(f.get("later")) {
		if s.Message == nil {
			l.fail(f.get("later"), "later takes messages only", "put signals and skips under send")
			continue
		}
		t.Later = append(t.Later, *s.Message)
	}
	t.Targets = l.scripts(f.get("targets"))
	for name, calls := range shared.Targets {
		t.Targets[name] = append(t.Targets[name], calls...)
	}
	t.Databases = l.scriptedDatabases(f.get("databases"))
	for name, db := range shared.Databases {
		own, has := t.Databases[name]
		if has && own.Local != db.Local {
			continue
		}
		t.Databases[name] = ScriptedDatabase{Local: db.Local, Setup: db.Setup + "\n;" + own.Setup, Rows: append(own.Rows, db.Rows...)}
	}
	t.Expect = l.expect(cmp.Or(f.get("expect"), &yaml.Node{Kind: yaml.MappingNode, Line: n.Line, Column: n.Column}), t)
	return t
}

// read returns the content of the file that n names, from the test file's folder.
func (l *testLoader) read(n *yaml.Node) []byte {
	path := l.text(n)
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(l.name), path)
	}
	data, err := readAtMost(path, maxTestBytes+1)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		l.fail(n, fmt.Sprintf("cannot read %.200s: %v", path, failure.Err), "a file's path starts at the test file's folder")
	} else if len(data) > maxTestBytes {
		l.fail(n, path+" is larger than 128 MiB", "use a smaller file")
		return nil
	}
	return data
}

// SetupSQL decodes a file of setup SQL, which may be UTF-16 or start with a byte order mark.
func SetupSQL(file []byte) string {
	sql, _ := io.ReadAll(envelope.UTF8(bytes.NewReader(file))) // Reading from memory cannot fail.
	return string(sql)
}

// setup reads SQL, or the names of files that hold it.
func (l *testLoader) setup(n *yaml.Node) string {
	var parts []string
	for _, item := range oneOrMany(n) {
		sql := l.text(item)
		if strings.EqualFold(filepath.Ext(sql), ".sql") && !strings.Contains(sql, "\n") {
			sql = SetupSQL(l.read(item))
		}
		parts = append(parts, sql)
	}
	return strings.Join(parts, "\n;")
}

func (l *testLoader) sends(n *yaml.Node) (all []Send) {
	for _, item := range oneOrMany(n) {
		if item.Kind == yaml.ScalarNode {
			for _, body := range l.messagesIn(item) {
				all = append(all, Send{Position: l.position(item), Message: &worker.Message{Body: body}})
			}
			continue
		}
		all = append(all, l.send(item)...)
	}
	return all
}

// sendKeys are those of a map that is not itself a message.
var sendKeys = []string{"message", "subject", "properties", "signal", "skip"}

func (l *testLoader) send(n *yaml.Node) []Send {
	s, entries := Send{Position: l.position(n)}, l.entries(n, "a message")
	if !slices.ContainsFunc(entries, func(e entry) bool { return e.name == "message" || e.name == "signal" || e.name == "skip" }) ||
		slices.ContainsFunc(entries, func(e entry) bool { return !slices.Contains(sendKeys, e.name) }) {
		s.Message = &worker.Message{Body: l.encoded(n)}
		return []Send{s}
	}
	f := l.fields(n, "an item of send", sendKeys...)
	switch kind := f.oneOf("give each an item of its own", "message", "signal", "skip"); kind {
	case "skip":
		f.forbid(kind, "it belongs to a message", "subject", "properties")
		s.Skip = l.duration(f.get(kind))
	case "signal":
		const hint = "write signal: {name: NAME, match: ID}"
		f.forbid(kind, "it belongs to a message", "subject", "properties")
		signal := l.fields(f.get(kind), kind, "name", "match", "body")
		name := signal.need("name", hint)
		s.Signal = &worker.Signal{Name: l.known(name, "signal that a step waits for", l.awaitedSignals()), Match: l.data(signal.need("match", hint)), Body: l.data(signal.get("body"))}
	case "message":
		bodies := [][]byte{l.encoded(f.get(kind))}
		if f.get(kind).Kind == yaml.ScalarNode {
			bodies = l.messagesIn(f.get(kind))
		}
		properties := map[string]any{}
		for _, e := range l.entries(f.get("properties"), "properties") {
			properties[e.name] = l.data(e.value)
		}
		var all []Send
		for _, body := range bodies {
			s.Message = &worker.Message{Body: body, Subject: l.text(f.get("subject")), Properties: properties}
			all = append(all, s)
		}
		return all
	}
	return []Send{s}
}

func (l *testLoader) messagesIn(n *yaml.Node) (bodies [][]byte) {
	data := l.read(n)
	for m, err := range envelope.ReadFile(bytes.NewReader(data), maxTestBytes) {
		if err != nil {
			l.fail(n, fmt.Sprintf("%s: %v", n.Value, err), "")
			return nil
		}
		bodies = append(bodies, m.Body)
	}
	if data != nil && bodies == nil {
		l.fail(n, n.Value+" holds no message", "a message is one JSON object")
	}
	return bodies
}

func (l *testLoader) awaitedSignals() (names []string) {
	for _, op := range l.tested.Operations {
		for _, step := range op.Steps {
			if wait, ok := step.Do.(worker.Wait); ok {
				names = append(names, wait.Signal)
			}
		}
	}
	return names
}

// known returns the one of names that n spells, in any letter case.
func (l *testLoader) known(n *yaml.Node, what string, names []string) string {
	name, given := l.scalar(n)
	if i := slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) }); i >= 0 && !slices.Contains(names, name) {
		return names[i]
	}
	if given && !slices.Contains(names, name) {
		hint := "the operations file has none"
		if len(names) > 0 {
			hint = expr.Suggest(name, slices.Compact(slices.Sorted(slices.Values(names))))
		}
		l.fail(n, fmt.Sprintf("%q is not a %s", name, what), hint)
	}
	return name
}

// data reads a JSON value. An absent one is null.
func (l *testLoader) data(n *yaml.Node) any {
	if n == nil {
		return nil
	}
	l.refuseBareNames(n)
	return l.plainJSON(n)
}

// refuseBareNames reports the likes of {a:1}, which YAML reads as a name with no value.
func (l *testLoader) refuseBareNames(n *yaml.Node) {
	inBraces := n.Kind == yaml.MappingNode && n.Style&yaml.FlowStyle != 0
	for i, child := range n.Content {
		if inBraces && i%2 == 1 && isNull(child) && child.Value == "" {
			key := n.Content[i-1]
			l.fail(key, fmt.Sprintf("%q has no value", key.Value), `put a space after the colon, and double quotes around text that has a comma or a "{name}"; for null, write null`)
		}
		l.refuseBareNames(child)
	}
}

func (l *testLoader) encoded(n *yaml.Node) []byte {
	text, _ := envelope.Encode(l.data(n)) // It is JSON, and no deeper than the file.
	return text
}

func (l *testLoader) texts(n *yaml.Node, what string) map[string]string {
	texts := map[string]string{}
	for _, e := range l.entries(n, what) {
		texts[e.name] = l.text(e.value)
	}
	return texts
}

func (l *testLoader) targetNames() []string { return slices.Sorted(maps.Keys(l.tested.targets)) }

func (l *testLoader) databaseNames() (names []string) {
	for _, db := range l.tested.Databases {
		names = append(names, db.Name)
	}
	return names
}
