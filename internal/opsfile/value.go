package opsfile

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/opsfile/expr"
)

// value reads an expression, or a map or list of them.
func (l *loader) value(n *yaml.Node, scope expr.Scope) *expr.Value {
	if n == nil {
		return nil
	}
	// Errors at run time are published in results, so they leave out the folder.
	where := fmt.Sprintf("%s:%d", filepath.Base(l.name), n.Line)
	var items []*expr.Value
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!") || n.Tag == "!" {
		l.fail(n, "YAML reads the ! in front as a tag", `put the expression in double quotes: "!has(body.x)"`)
		return unreadable
	}
	switch n.Kind {
	case yaml.SequenceNode:
		for _, item := range n.Content {
			items = append(items, l.value(item, scope))
		}
		return expr.List(where, items)
	case yaml.MappingNode:
		var names []string
		for _, e := range l.entries(n, "this") {
			if n.Style&yaml.FlowStyle != 0 && isNull(e.value) && e.value.Value == "" {
				l.fail(e.key, fmt.Sprintf("%q has no value", e.name),
					"put a space after the colon, and double quotes around an expression that has a comma; for null, write null")
			}
			names, items = append(names, e.name), append(items, l.value(e.value, scope))
		}
		if scope.InOrder {
			return expr.OrderedMap(where, names, items)
		}
		return expr.Map(where, names, items)
	}
	if constant, ok := literal(n); ok {
		return expr.Constant(where, constant)
	}
	v, mistakes := expr.Compile(where, n.Value, scope)
	for _, m := range mistakes {
		l.fail(n, m.Message, m.Hint)
	}
	if v == nil {
		return unreadable
	}
	l.expressions[len(l.file.Operations)] = append(l.compiled(), v)
	return v
}

// unreadable stands in for an expression whose mistake has been noted.
var unreadable = expr.Constant("", false)

func (l *loader) condition(n *yaml.Node, scope expr.Scope) *expr.Value {
	v := l.value(n, scope)
	if v != nil && v.NeverBool() {
		l.fail(n, "this must be true or false", "write a comparison, such as status == 200 or has(body.data.email)")
	}
	return v
}

// mapValue reads a value that must come out as a map.
func (l *loader) mapValue(n *yaml.Node, scope expr.Scope) *expr.Value {
	v := l.value(n, scope)
	if v == nil || v == unreadable {
		return v
	}
	if v.NeverMap() {
		l.fail(n, "this must be a map", "write {name: expression}")
		return unreadable
	}
	return v
}

// matchArgs checks that args gives exactly the names used. A name that is
// missing is reported where it is used, and spelt by the format in written.
func (l *loader) matchArgs(n *yaml.Node, args *expr.Value, used map[string]*yaml.Node, written, advice string) {
	var given []string
	if args != nil {
		var known bool
		given, known = args.Members()
		if !known {
			return
		}
	}
	for name, at := range used {
		if !slices.Contains(given, name) {
			l.fail(at, fmt.Sprintf(written+" has no value in args", name), fmt.Sprintf("add args: {%s: EXPRESSION}%s", name, advice))
		}
	}
	for _, name := range given {
		if used[name] != nil {
			continue
		}
		at := n
		if i := slices.IndexFunc(n.Content, func(key *yaml.Node) bool { return key.Value == name }); i >= 0 {
			at = n.Content[i]
		}
		l.fail(at, "the argument "+name+" is not used", fmt.Sprintf("remove it, or use it as "+written, name))
	}
}
