package opsfile

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/worker"
)

// checkIdentity finds keys, entities and versions that could never work.
func (l *loader) checkIdentity(f fields) {
	f.notBlank("key", "fingerprint", "entity", "entity_type", "version", "version_format")
	for _, rule := range []struct{ key, needs, hint string }{
		{"version", "entity", "versions are compared within one entity: add entity: body.entityId"},
		{"entity_type", "entity", "it says what kind of record the entity is: add entity: body.entityId"},
		{"version_format", "version", "it says how versions are ordered: add version: body.entityVersion"},
	} {
		if n := f.get(rule.key); n != nil && f.get(rule.needs) == nil {
			l.fail(n, rule.key+" needs "+rule.needs, rule.hint)
		}
	}
	// An expression here would be read as a plain name, giving every message the same type.
	n := f.get("entity_type")
	if name, ok := l.scalar(n); ok && (!operationName.MatchString(name) || strings.HasPrefix(name, "body.") || strings.HasPrefix(name, "properties.")) {
		l.fail(n, "this cannot be an entity type", "write a plain name such as customer; if the type comes with the message, make it part of entity")
	}
	for _, n := range append(slices.Clone(oneOrMany(f.get("key"))), f.get("entity"), f.get("version")) {
		if n != nil && n.Kind != yaml.ScalarNode {
			l.fail(n, "this must be one expression", "join parts with +, as in body.site + '/' + string(body.id)")
		}
	}
}

// checkPeers compares an operation with the earlier ones that share its entities.
func (l *loader) checkPeers(f fields, op worker.Operation) {
	for _, other := range l.file.Operations {
		versioned := op.Version.Read != nil && other.Version.Read != nil
		switch {
		case !strings.EqualFold(op.EntityType, other.EntityType):
			continue
		case op.EntityType == "" && versioned:
			l.warn(f.get("version"), other.Name+" and "+op.Name+" both have a version and no entity_type, so an intent parks where the other has set a newer version for its id",
				"give both an entity_type, such as customer: the same one only if they change the same records")
		case op.EntityType != "" && op.CaseSensitive != other.CaseSensitive:
			l.fail(f.get("entity_type"), op.Name+" has the entity_type of "+other.Name+", and only one of them is case_sensitive",
				"they share their entities, so give both the same case_sensitive")
		case versioned && op.VersionFormat != other.VersionFormat:
			l.fail(f.get("entity_type"), op.Name+" has the entity_type of "+other.Name+", and another version_format",
				"they share their versions, so give both the same version_format")
		default:
			continue
		}
		return
	}
}

// parts reads the expressions of a key or a fingerprint.
func (l *loader) parts(n *yaml.Node, scope expr.Scope) (parts []*expr.Value) {
	readsMessage := false
	for _, item := range oneOrMany(n) {
		v := l.value(item, scope)
		readsMessage = readsMessage || v == unreadable || v.Reads(messageNames)
		parts = append(parts, v)
	}
	if n != nil && !readsMessage && (scope.IsKey || parts == nil) {
		l.fail(n, "this reads nothing from the message, so all messages would look alike", "list expressions such as body.eventId, or leave the key out")
	}
	return parts
}

func (l *loader) field(n *yaml.Node, scope expr.Scope) worker.Field {
	if n == nil {
		return worker.Field{}
	}
	return asField(l.value(n, scope))
}

// asField reads a missing member as null, as worker.Path does: the worker then
// refuses it by name where it is required.
func asField(v *expr.Value) worker.Field {
	return worker.Field{Name: v.String(), Read: func(r *worker.Request) (any, error) {
		return v.EvalOrNull(&expr.Vars{Request: r})
	}}
}

func asFields(parts []*expr.Value) (list []worker.Field) {
	for _, v := range parts {
		list = append(list, asField(v))
	}
	return list
}

// withSomePart adds to validate, which may be nil, that a message has some part of the
// fingerprint. Without any, all messages of one key would pass for duplicates.
func withSomePart(fingerprint []*expr.Value, validate func(*worker.Request) error) func(*worker.Request) error {
	if fingerprint == nil {
		return validate
	}
	return func(r *worker.Request) error {
		if validate != nil {
			if err := validate(r); err != nil {
				return err
			}
		}
		var missing []string
		for _, v := range fingerprint {
			if !isMissingPath(v, &expr.Vars{Request: r}) {
				return nil
			}
			missing = append(missing, v.String())
		}
		return fmt.Errorf("the message has no part of the fingerprint (%s), so other content would pass for a duplicate; "+
			"correct the path or, if it may be absent, write .? before its last name", strings.Join(missing, ", "))
	}
}

// isMissingPath reports whether v is a plain path that is missing.
func isMissingPath(v *expr.Value, vars *expr.Vars) bool {
	if value, err := v.EvalOrNull(vars); value != nil || err != nil {
		return false
	}
	_, err := v.Eval(vars)
	return err != nil
}

// traceProperties differ with each sending, and never decide the work.
var traceProperties = []string{"traceparent", "tracestate", "diagnostic-id"}

// outsideData lists what the expressions read of a message that the default fingerprint could leave out.
func outsideData(op worker.Operation, expressions []*expr.Value) (also []worker.Field) {
	if op.Fingerprint != nil {
		return nil
	}
	ignore, _ := envelope.ParseIgnore(op.FingerprintIgnore) // Their mistakes have been noted.
	for _, v := range expressions {
		for _, m := range v.MessageReads() {
			field := memberField(m)
			named := func(f worker.Field) bool { return f.Name == m.String() || f.Name == field.Name }
			switch {
			case m.Of == expr.Body && envelope.IsOwnName(m.Name):
			case m.Of == expr.Properties && slices.Contains(traceProperties, strings.ToLower(m.Name)):
			// The key has compared its own parts, in normal form.
			case slices.ContainsFunc(op.Key, named), slices.ContainsFunc(also, named), ignored(m, ignore):
			default:
				also = append(also, field)
			}
		}
	}
	// The order of the steps is no part of the fingerprint's recipe.
	slices.SortFunc(also, func(a, b worker.Field) int { return strings.Compare(a.Name, b.Name) })
	return also
}

func ignored(m expr.Member, ignore envelope.Ignore) bool {
	content := func(value string) map[string]any {
		if m.Of == expr.Properties {
			return map[string]any{"properties": map[string]any{m.Name: value}}
		}
		return map[string]any{m.Name: value}
	}
	return len(envelope.Diff(content("one"), content("another"), ignore)) == 0
}

// memberField never fails: whether the member may be absent is for the expression that reads it to say.
func memberField(m expr.Member) worker.Field {
	name := m.String()
	// Under its bare name, a member such as x-site is named in a conflict as fingerprint_ignore takes it.
	if m.Of == expr.Body && !expr.IsIdentifier(m.Name) && m.Name != "" && !strings.Contains(m.Name, ".") {
		name = m.Name
	}
	return worker.Field{Name: name, Read: func(r *worker.Request) (any, error) {
		if m.Of == expr.Properties {
			return r.Properties[m.Name], nil
		}
		return r.Body[m.Name], nil
	}}
}
