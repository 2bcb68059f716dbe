package opsfile

import (
	"cmp"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/worker"
)

var operationName = regexp.MustCompile(`^[\pL\pN][\pL\pN._ -]{0,99}$`)

const (
	messageNames = expr.Body | expr.Properties
	intentNames  = messageNames | expr.Key | expr.Steps
)

func (l *loader) operation(e entry) worker.Operation {
	if !operationName.MatchString(e.name) {
		l.fail(e.key, "this cannot be an operation's name", "use up to 100 letters, digits, dashes, dots and underscores, starting with a letter or digit")
	}
	f := l.fields(e.value, "operation "+e.name, "description", "renamed_from", "key", "previous_keys", "case_sensitive", "hash_key", "allow_placeholders",
		"fingerprint", "fingerprint_ignore", "entity", "entity_type", "version", "version_format", "schema", "retry", "retention", "history", "body_retention",
		"subject", "ledger", "owner", "redact", "steps", "result", "results", "on_result", "external", "claim_timeout", "repeats_safe")
	message := expr.Scope{Names: messageNames}
	key, fingerprint := l.parts(f.get("key"), expr.Scope{Names: messageNames, IsKey: true}), l.parts(f.get("fingerprint"), message)
	previous, subject := l.previousKeys(f.get("previous_keys")), l.subject(f.get("subject"), message)
	afterKey := len(l.compiled())
	op := worker.Operation{
		Name:              e.name,
		RenamedFrom:       l.formerNames(f.get("renamed_from"), e.name),
		Key:               asFields(key),
		PreviousKeys:      previous,
		Subject:           subject,
		CaseSensitive:     l.flag(f.get("case_sensitive"), false),
		IgnoreCase:        !l.flag(f.get("case_sensitive"), true),
		AllowPlaceholders: l.flag(f.get("allow_placeholders"), false),
		HashKey:           l.flag(f.get("hash_key"), false),
		Fingerprint:       asFields(fingerprint),
		FingerprintIgnore: l.paths(f.get("fingerprint_ignore")),
		Entity:            l.field(f.get("entity"), message),
		EntityType:        l.text(f.get("entity_type")),
		Version:           l.field(f.get("version"), message),
		VersionFormat:     worker.VersionFormat(l.choice(f.get("version_format"), "version_format", "label", "number", "time")),
		Validate:          withSomePart(fingerprint, l.schema(f.get("schema"))),
		Retry:             l.retry(f.get("retry")),
		Results:           l.destination(f.get("results")),
		OnResult:          l.onResult(f.get("on_result")),
		Retention:         l.period(f.get("retention")),
		History:           l.period(f.get("history")),
		BodyRetention:     l.duration(f.get("body_retention")),
		Ledger:            l.text(f.get("ledger")),
		Owner:             l.text(f.get("owner")),
		Redact:            l.paths(f.get("redact")),
	}
	l.file.Policies[e.name] = diagnose.Policy{Owner: op.Owner, Redact: op.Redact}
	for _, name := range op.RenamedFrom {
		l.file.Policies[name] = l.file.Policies[e.name]
	}
	l.checkIdentity(f)
	l.checkPeers(f, op)
	l.checkLifetime(e, f, op)
	if IndexOf([]worker.Operation{op}, op.OnResult) == 0 {
		l.fail(f.get("on_result"), "its result would start itself, without end", "name another operation")
	}
	if cmp.Or(op.Results, l.file.Results, op.OnResult, l.file.OnResult) == "" {
		l.warn(e.key, "the results of "+e.name+" are stored but not published", "add results: with the name of a queue or topic")
	}

	if l.flag(f.get("external"), false) {
		f.forbid("an external operation", "the workflow does the work, and gives the result when it completes its claim",
			"steps", "result", "entity", "entity_type", "version", "version_format")
		op.External = &worker.External{Timeout: l.duration(f.get("claim_timeout")), RepeatsSafe: l.flag(f.get("repeats_safe"), false)}
		l.checkRedact(f, op, nil)
		return op
	}
	f.forbid("an operation with steps", "add external: true if the workflow does the work itself", "claim_timeout", "repeats_safe")

	steps := f.need("steps", "add steps: with a list, each item with a name and what it does, such as sql or http")
	if steps != nil && (steps.Kind != yaml.SequenceNode || len(steps.Content) == 0) {
		l.fail(steps, "steps must be a list of one step or more", "start each step with a dash: - name: record")
		return op
	}
	sources := l.stepsAndResult(&op, steps, f.value("result"))
	op.FingerprintAlso = outsideData(op, l.compiled()[afterKey:])
	for i, previous := range op.PreviousKeys {
		was := op
		was.Key = previous.Key
		op.PreviousKeys[i].FingerprintAlso = outsideData(was, l.compiled()[afterKey:])
	}
	l.checkRedact(f, op, sources)
	return op
}

// stepsAndResult sets op's Steps and Result, and returns the steps as they are written.
func (l *loader) stepsAndResult(op *worker.Operation, steps, result *yaml.Node) (sources []stepSource) {
	scope := expr.Scope{Names: intentNames}
	for _, n := range oneOrMany(steps) {
		before := len(l.compiled())
		step, source := l.step(n, op.Name, scope)
		addNeeds(op.Steps, l.compiled()[before:])
		op.Steps, sources = append(op.Steps, step), append(sources, source)
		scope.Steps = append(slices.Clip(scope.Steps), step.Name)
	}
	l.sources[len(l.file.Operations)] = operationSource{sources, result}
	before := len(l.compiled())
	op.Result = l.result(result, scope, sources)
	addNeeds(op.Steps, l.compiled()[before:])
	return sources
}

// compiled lists the expressions of the operation being read, so far.
func (l *loader) compiled() []*expr.Value { return l.expressions[len(l.file.Operations)] }

// addNeeds notes what later expressions read of the earlier steps' outputs.
func addNeeds(earlier []worker.Step, later []*expr.Value) {
	for _, v := range later {
		reads := v.StepReads()
		for i, step := range earlier {
			if paths := reads[step.Name]; paths != nil {
				earlier[i].Needs = slices.Compact(slices.Sorted(slices.Values(append(step.Needs, paths...))))
			}
		}
	}
}

func (l *loader) paths(n *yaml.Node) (paths []string) {
	for _, item := range oneOrMany(n) {
		path, ok := l.scalar(item)
		if _, err := envelope.ParseIgnore([]string{path}); ok && err != nil {
			l.fail(item, err.Error(), `write a path such as data.sentAt or "data.lines[*].at"`)
		}
		paths = append(paths, path)
	}
	return paths
}

func (l *loader) retry(n *yaml.Node) worker.Retry {
	f := l.fields(n, "retry", "attempts", "first", "max")
	return worker.Retry{Attempts: l.count(f.get("attempts")), First: l.durationOrZero(f.get("first")), Max: l.durationOrZero(f.get("max"))}
}
