package expr

import (
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// An override stands in for one of CEL's functions. It returns nil to leave the
// call to CEL.
type override func(standard functions.FunctionOp, args []ref.Val) ref.Val

var overrides = map[string]override{
	operators.Add:           add,
	operators.Subtract:      exactly(arithmetic.Sub, true),
	operators.Multiply:      exactly(arithmetic.Mul, true),
	operators.Divide:        exactly(arithmetic.Quo, false),
	operators.Modulo:        exactly(arithmetic.Rem, true),
	operators.Less:          ordering(func(c int) bool { return c < 0 }).values,
	operators.LessEquals:    ordering(func(c int) bool { return c <= 0 }).values,
	operators.Greater:       ordering(func(c int) bool { return c > 0 }).values,
	operators.GreaterEquals: ordering(func(c int) bool { return c >= 0 }).values,
	operators.Equals:        equality(equal).equal,
	operators.NotEquals:     equality(equal).notEqual,
	operators.Negate:        negate,
	operators.In:            equality(equal).in,
	"double":                func(_ functions.FunctionOp, a []ref.Val) ref.Val { return toDouble(a[0]) },
	"int":                   truncate,
	"uint":                  truncate,
	"string":                toString,
	"timestamp":             toTimestamp,
	"format":                format,
	"join":                  boundJoin,
	"replace":               boundReplace,
}

func leaveToCEL(functions.FunctionOp, []ref.Val) ref.Val { return nil }

// decorate puts the overrides into a program as it is planned. special replaces them for single calls.
func decorate(env *cel.Env, special map[int64]override) interpreter.InterpretableDecoratorV2 {
	return func(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
		call, ok := node.(interpreter.InterpretableCall)
		if !ok || overrides[call.Function()] == nil {
			return node, nil
		}
		name := call.Function()
		bindings, err := env.Functions()[name].Bindings()
		if err != nil {
			return nil, err
		}
		own, standard := overrides[name], dispatch(name, bindings)
		if special[call.ID()] != nil {
			own = special[call.ID()]
		}
		return interpreter.NewCall(call.ID(), name, call.OverloadID(), call.Args(), func(args ...ref.Val) ref.Val {
			if result := own(standard, args); result != nil {
				return result
			}
			return standard(args...)
		}), nil
	}
}

// dispatch calls CEL's own binding, which picks the overload by the arguments' types.
func dispatch(name string, bindings []*functions.Overload) functions.FunctionOp {
	var b functions.Overload
	if i := slices.IndexFunc(bindings, func(b *functions.Overload) bool { return b.Operator == name }); i >= 0 {
		b = *bindings[i]
	}
	return func(args ...ref.Val) ref.Val {
		_, isDecimal := args[0].(decimal)
		switch {
		case isDecimal, b.OperandTrait != 0 && !args[0].Type().HasTrait(b.OperandTrait):
		case len(args) == 1 && b.Unary != nil:
			return b.Unary(args[0])
		case len(args) == 2 && b.Binary != nil:
			return b.Binary(args[0], args[1])
		case b.Function != nil:
			return b.Function(args...)
		}
		return types.WrapErr(errType)
	}
}

// exactly computes op on numbers. If intsAgree, CEL's quicker integer
// arithmetic gives the same result unless it overflows.
func exactly(op operator, intsAgree bool) override {
	return func(standard functions.FunctionOp, a []ref.Val) ref.Val {
		x, y := asNumber(a[0]), asNumber(a[1])
		switch {
		case types.IsError(x):
			return x
		case types.IsError(y):
			return y
		case !isNumber(x) || !isNumber(y):
			return nil
		}
		if intsAgree && x.Type() == types.IntType && y.Type() == types.IntType {
			if result := standard(x, y); !types.IsError(result) {
				return result
			}
		}
		return compute(op, x, y)
	}
}

func negate(_ functions.FunctionOp, a []ref.Val) ref.Val {
	if !isNumber(a[0]) && a[0].Type() != types.StringType {
		return nil
	}
	return compute(arithmetic.Sub, types.IntZero, a[0])
}

func truncate(standard functions.FunctionOp, a []ref.Val) ref.Val {
	if _, ok := asNumber(a[0]).(decimal); !ok {
		return nil
	}
	whole := compute(arithmetic.QuoInteger, a[0], types.IntOne)
	if whole.Type() == types.IntType {
		return standard(whole)
	}
	return whole
}

// toString writes a number in one spelling, so that a key built with it does not
// depend on whether the sender wrote 3 or 3.0.
func toString(_ functions.FunctionOp, a []ref.Val) ref.Val {
	d, ok := a[0].(decimal)
	if !ok {
		return nil
	}
	text, err := plainNumber(string(d))
	if err != nil {
		return types.WrapErr(err)
	}
	return types.String(text)
}

var clause = regexp.MustCompile(`%(?:\.(\d+))?([a-zA-Z%])`)

// format writes numbers itself, since CEL would pass them through a float.
func format(standard functions.FunctionOp, a []ref.Val) ref.Val {
	layout, isText := a[0].(types.String)
	list, isList := a[1].(traits.Lister)
	if !isText || !isList {
		return nil
	}
	if weight(list, maxValueBytes) > maxValueBytes {
		return types.WrapErr(errTooLarge)
	}
	var args []ref.Val
	var failure ref.Val
	items := list.Iterator()
	text := clause.ReplaceAllStringFunc(string(layout), func(c string) string {
		if c == "%%" || items.HasNext() != types.True {
			return c
		}
		arg := items.Next()
		if written := formatNumber(c, arg); written != nil {
			arg, c = written, "%s"
			if types.IsError(written) {
				failure = written
			}
		}
		args = append(args, arg)
		return c
	})
	if failure != nil {
		return failure
	}
	return standard(types.String(text), types.NewRefValList(adapter{}, args))
}

func formatNumber(c string, arg ref.Val) ref.Val {
	parts := clause.FindStringSubmatch(c)
	switch verb := parts[2]; {
	case verb == "d" && arg.Type() == types.StringType && isNumber(asNumber(arg)):
		return toString(nil, []ref.Val{decimal(strings.TrimSpace(string(arg.(types.String))))})
	case verb == "s" || verb == "d":
		return toString(nil, []ref.Val{arg})
	case verb != "f" || !isNumber(asNumber(arg)):
		return nil
	}
	var places ref.Val = types.Int(6)
	if parts[1] != "" {
		places = number(parts[1])
	}
	d, err := rounded(arg, places)
	if err != nil {
		return types.WrapErr(err)
	}
	return types.String(d.Text('f'))
}

// boundJoin and boundReplace refuse a huge result before it is allocated.
func boundJoin(_ functions.FunctionOp, a []ref.Val) ref.Val {
	list, ok := a[0].(traits.Lister)
	if ok && weight(list, maxValueBytes)+int(list.Size().(types.Int))*length(a[len(a)-1]) > maxValueBytes {
		return types.WrapErr(errTooLarge)
	}
	return nil
}

func boundReplace(_ functions.FunctionOp, a []ref.Val) ref.Val {
	text, _ := a[0].(types.String)
	old, _ := a[1].(types.String)
	count := strings.Count(string(text), string(old))
	if most, ok := a[len(a)-1].(types.Int); ok && most >= 0 {
		count = min(count, int(most))
	}
	if count*length(a[2]) > maxValueBytes {
		return types.WrapErr(errTooLarge)
	}
	return nil
}
