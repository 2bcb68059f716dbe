package expr

import (
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
)

// StepReads returns, for each step, the sorted dotted paths in its output without
// which the value may fail. The path "" is the output itself. A path ends before
// an index, a name with a dot in it, or an optional member. A read that is
// guarded, as by has(), needs nothing. A nil Value reads nothing.
func (v *Value) StepReads() map[string][]string {
	reads := map[string][]string{}
	v.addStepReads(reads)
	for step, paths := range reads {
		slices.Sort(paths)
		reads[step] = slices.Compact(paths)
	}
	return reads
}

func (v *Value) addStepReads(reads map[string][]string) {
	if v == nil {
		return
	}
	for _, path := range v.needs {
		names := path[1:]
		if i := slices.IndexFunc(names, func(name string) bool { return strings.Contains(name, ".") }); i >= 0 {
			names = names[:i]
		}
		reads[path[0]] = append(reads[path[0]], strings.Join(names, "."))
	}
	for _, item := range v.items {
		item.addStepReads(reads)
	}
}

// A stepPath is a step's name, followed by members of its output.
type stepPath []string

func (p stepPath) within(outer stepPath) bool {
	return len(p) >= len(outer) && slices.Equal(p[:len(outer)], outer)
}

// readOfStep takes apart a chain of members that starts at steps. The first
// required names of the path come before any optional one.
func readOfStep(e ast.Expr) (path stepPath, required int, ok bool) {
	of, name, optional, isMember := member(e)
	if !isMember {
		return nil, 0, named(e.AsIdent()) == Steps
	}
	path, required, ok = readOfStep(of)
	if required == len(path) && !optional {
		required++
	}
	return append(path, name), required, ok
}

// neededPaths lists what e reads of steps, but for what is within a guarded path.
func neededPaths(e ast.Expr, guarded []stepPath) (needs []stepPath) {
	if path, required, ok := readOfStep(e); ok {
		// An optional member of the output needs no output.
		if required == 0 || required == 1 && len(path) > 1 || slices.ContainsFunc(guarded, path[:required].within) {
			return nil
		}
		return []stepPath{path[:required]}
	}
	if path, _, ok := presenceTest(e); ok && len(path) == 1 { // the output, compared with null
		return nil
	}
	if e.Kind() == ast.ComprehensionKind && named(e.AsComprehension().IterVar()) == Steps {
		return neededPaths(e.AsComprehension().IterRange(), guarded)
	}
	args := e.AsCall().Args()
	for i, child := range children(e) {
		var more []stepPath
		switch {
		case isCall(e, operators.Conditional) && i > 0:
			more = present(args[0], i == 1)
		case isCall(e, operators.LogicalAnd, operators.LogicalOr):
			// Either side decides alone, even if the other fails.
			more = present(args[1-i], isCall(e, operators.LogicalAnd))
		}
		needs = append(needs, neededPaths(child, slices.Concat(guarded, more))...)
	}
	return needs
}

// presenceTest recognises an expression that has the value when only if path is there.
func presenceTest(e ast.Expr) (path stepPath, when, ok bool) {
	args := e.AsCall().Args()
	switch {
	case e.Kind() == ast.SelectKind && e.AsSelect().IsTestOnly():
		path, _, ok = readOfStep(e)
		// A step that a person called done is in steps, with or without an output.
		return path, true, ok && len(path) > 1
	case isCall(e, "hasValue") && e.AsCall().IsMemberFunction():
		path, _, ok = readOfStep(e.AsCall().Target())
		return path, true, ok && len(path) > 1
	case isCall(e, operators.Equals, operators.NotEquals):
		for i, arg := range args {
			if _, isNull := arg.AsLiteral().(types.Null); isNull {
				path, _, ok = readOfStep(args[1-i])
				return path, isCall(e, operators.NotEquals), ok && len(path) > 0
			}
		}
	}
	return nil, false, false
}

// present lists the paths that are there whenever condition has the given value.
func present(condition ast.Expr, value bool) []stepPath {
	args := condition.AsCall().Args()
	switch {
	case isCall(condition, operators.LogicalNot):
		return present(args[0], !value)
	case value && isCall(condition, operators.LogicalAnd), !value && isCall(condition, operators.LogicalOr):
		return append(present(args[0], value), present(args[1], value)...)
	case value && isCall(condition, operators.In):
		name, isText := literalText(args[0])
		if path, _, ok := readOfStep(args[1]); ok && isText && len(path) > 0 {
			return []stepPath{append(path, name)}
		}
	}
	if path, when, ok := presenceTest(condition); ok && when == value {
		return []stepPath{path}
	}
	return nil
}

// useOfSteps matches steps in an expression's normal form, and the step that it names, if any.
var useOfSteps = regexp.MustCompile(`\bsteps\b(?:\.\??(\w+)|\[\??"(\w+)"\])?`)

// MayRead reports whether v can depend on a step's output. Unlike [Value.StepReads], it counts
// optional and guarded reads, and a use of steps as a whole.
func (v *Value) MayRead(step string) bool {
	return v.Reads(Steps) && slices.ContainsFunc(useOfSteps.FindAllStringSubmatch(v.text, -1), func(m []string) bool {
		return m[1]+m[2] == "" || m[1]+m[2] == step
	})
}
