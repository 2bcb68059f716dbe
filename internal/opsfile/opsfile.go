// Package opsfile owns the operations file: it reads the YAML, reports every
// mistake in it, and turns it into operations for the worker's public API. It
// reads the test file that goes with it in the same way.
package opsfile

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/httpsend"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/internal/sqlrun"
	"github.com/semel/semel/worker"
)

// Options say what a file's targets draw on. The zero value is ready to use.
type Options struct {
	// LookupEnv expands ${NAME} under targets and databases. The default is os.LookupEnv.
	LookupEnv func(string) (string, bool)
	// AllowUnset makes an unset variable a warning, for commands that make no
	// calls. A target that lacks one sends nothing.
	AllowUnset bool
	// Credential is called when a target with entra authentication first needs a token.
	Credential func() (azcore.TokenCredential, error)
	// MaxAnswerBytes limits an HTTP answer, after decompression. The default is 1 MiB.
	MaxAnswerBytes int
	// StandIns is set for a test.
	StandIns StandIns
}

// A File is an operations file that has no mistakes.
type File struct {
	Scope, Results, DefaultOperation, OnResult string
	ReplyTo                                    []string
	// Operations are in the file's order.
	Operations []worker.Operation
	// Policies has an entry for each operation, under each of its names as spelt in the file.
	Policies map[string]diagnose.Policy
	// Databases are those besides the ledger's. They connect when first used, and until [File.Close].
	Databases []*Database
	// Statements lists all of the file's SQL.
	Statements []Statement
	Warnings   []Problem
	// Doubts are mistakes unless something outside the file makes up for them. They stop no worker.
	Doubts []Problem

	published []string
	targets   map[string]*httpsend.Target
	logins    []targetCall
	// starting has the names of the steps that start others, by their operation's position.
	starting map[int][]string
	// positions are those of the operations' names.
	positions []Position
}

// IndexOf finds the operation that has or had that name, in any letter case. It is -1 for none.
func IndexOf(all []worker.Operation, name string) int {
	same := func(other string) bool { return strings.EqualFold(other, name) }
	return slices.IndexFunc(all, func(op worker.Operation) bool { return same(op.Name) || slices.ContainsFunc(op.RenamedFrom, same) })
}

// Where returns the position of an operation or, if the file has none such, of its first.
func (f *File) Where(operation string) Position {
	if i := IndexOf(f.Operations, operation); i >= 0 {
		return f.positions[i]
	}
	return f.positions[0]
}

// A Statement is one item of a step's sql.
type Statement struct {
	Position
	Operation, Step string
	// Database is nil for the ledger's.
	Database *Database
	Text     sqlrun.Text
	// SQL is what Postgres is sent. Args names $1, $2 and so on.
	SQL   string
	Args  []string
	Batch Batch
	// Last says that it ends its step.
	Last bool
}

// Batch is what a step says about sharing its transaction.
type Batch int

// A step says nothing, batch: true or batch: false.
const (
	BatchIfPlain Batch = iota
	BatchAlways
	BatchNever
)

// Destinations returns, sorted, every queue or topic that the file sends to.
func (f *File) Destinations() []string {
	all := slices.Concat([]string{f.Results}, f.ReplyTo, f.published)
	for _, op := range f.Operations {
		all = append(all, op.Results)
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(name string) bool { return name == "" })
}

// A Position is a place in a file. Lines and columns count from 1.
type Position struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Column int    `json:"column"`
}

func (p Position) String() string { return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column) }

// A Problem is one mistake or warning.
type Problem struct {
	Position
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
}

func (p Problem) String() string {
	text := p.Position.String() + ": " + p.Message
	if p.Hint != "" {
		text += "\n    hint: " + p.Hint
	}
	return text
}

// Problems is the error for a file with mistakes. It lists them all, in order.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// sorted drops the repeats that come from using an anchor twice.
func (ps Problems) sorted() Problems {
	slices.SortFunc(ps, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(ps)
}

// Load reads the file at path. If it has mistakes, the error is [Problems].
func Load(path string, opts Options) (*File, error) {
	data, err := readAtMost(path, maxFileBytes+1)
	if err != nil {
		return nil, fmt.Errorf("reading the operations file: %w", err)
	}
	return Parse(path, data, opts)
}

// Parse is like [Load] for a file's content. name is for messages.
func Parse(name string, data []byte, opts Options) (*File, error) {
	if opts.LookupEnv == nil {
		opts.LookupEnv = os.LookupEnv
	}
	l := &loader{
		name: name, source: data, opts: opts,
		file:      &File{Policies: map[string]diagnose.Policy{}, targets: map[string]*httpsend.Target{}, starting: map[int][]string{}},
		databases: map[string]*Database{}, expressions: map[int][]*expr.Value{}, sources: map[int]operationSource{},
	}
	if root := l.document(data, "add operations: with a name, and steps under it"); root != nil {
		l.top(l.withoutVariables(root, inFile))
	}
	if len(l.problems) > 0 {
		return nil, l.problems.sorted()
	}
	l.file.Warnings = Problems(l.file.Warnings).sorted()
	return l.file, nil
}

// A loader reads one file. Its methods note a mistake and carry on with a
// harmless value, so that one pass finds every mistake. They take a nil node
// for a key that is absent.
type loader struct {
	name      string
	source    []byte
	opts      Options
	file      *File
	problems  Problems
	databases map[string]*Database
	// expressions holds those of each operation, by its position.
	expressions map[int][]*expr.Value
	// awaited and raised are the names of signals, and mentions those of operations.
	awaited  []*yaml.Node
	raised   []string
	mentions []mention
	// sources holds each operation that has steps, by its position.
	sources   map[int]operationSource
	handovers []handover
}

func (l *loader) top(root *yaml.Node) {
	f := l.fields(root, "the file", "scope", "results", "on_result", "reply_to", "default_operation", "targets", "databases", "operations")
	f.notBlank("scope")
	l.file.Scope = l.text(f.get("scope"))
	if strings.Contains(l.file.Scope, "${") {
		l.fail(f.get("scope"), "${NAME} is expanded under targets and databases only", "write the scope itself, such as prod")
	}
	l.file.Results = l.destination(f.get("results"))
	l.file.OnResult = l.onResult(f.get("on_result"))
	for _, n := range oneOrMany(f.get("reply_to")) {
		l.file.ReplyTo = append(l.file.ReplyTo, l.destination(n))
	}
	l.readTargets(f.get("targets"))
	l.readDatabases(f.get("databases"))

	operations := f.need("operations", "add operations: with a name, and steps under it")
	var names []string
	for _, e := range l.entries(operations, "operations") {
		if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, e.name) }) {
			l.fail(e.key, "two operations are named "+e.name, "names match in any letter case; rename one")
		}
		names, l.file.positions = append(names, e.name), append(l.file.positions, l.position(e.key))
		l.file.Operations = append(l.file.Operations, l.operation(e))
	}
	if operations != nil && operations.Kind == yaml.MappingNode && names == nil {
		l.fail(operations, "there are no operations", "add a name, and steps under it")
	}
	l.checkSignals()
	l.checkMentions(names)
	l.checkResultCycles()
	if len(l.problems) == 0 {
		l.passOnRedactPaths()
	}
	if n := f.get("default_operation"); n != nil {
		name := l.text(n)
		if i := IndexOf(l.file.Operations, name); i >= 0 {
			l.file.DefaultOperation = names[i]
		} else {
			l.fail(n, "there is no operation named "+name, expr.Suggest(name, names))
		}
	}
}

var entityName = regexp.MustCompile(`^[A-Za-z0-9][\w./~-]{0,259}$`)

func (l *loader) destination(n *yaml.Node) string {
	name := l.text(n)
	if n != nil && n.Kind == yaml.ScalarNode && !entityName.MatchString(name) {
		l.fail(n, fmt.Sprintf("%q is not the name of a queue or topic", name),
			"write the name itself, such as results; it is not an expression, and ${NAME} is expanded under targets and databases only")
	}
	return name
}
