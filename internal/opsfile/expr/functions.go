package expr

import (
	"slices"
	"strconv"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/ext"
)

// Functions that only rewriting can call: no source can spell their names.
const (
	fnNumber    = "@number"
	fnOrdered   = "@ordered"
	fnQuotient  = "@quotient"
	fnInQuotes  = "@inQuotes"
	fnContainer = "@container"
	fnDotted    = "@dotted"
	fnSized     = "@sized"
	fnBool      = "@bool"
	fnFile      = "@file"
	fnWritten   = "@written"
)

// varEvaluation is likewise a variable that only rewriting can read.
const varEvaluation = "@evaluation"

var environment = sync.OnceValues(func() (*cel.Env, error) {
	function := func(name string, arity int, result *cel.Type, op functions.FunctionOp) cel.EnvOption {
		args := slices.Repeat([]*cel.Type{cel.DynType}, arity)
		return cel.Function(name, cel.Overload(name+strconv.Itoa(arity), args, result, cel.FunctionBinding(op)))
	}
	// A reader leaves its argument's type as the checker found it.
	reader := func(name string, read func(*evaluation, ref.Val) ref.Val) cel.EnvOption {
		t := cel.TypeParamType("T")
		return cel.Function(name, cel.Overload(name, []*cel.Type{t, cel.DynType}, t,
			cel.BinaryBinding(func(value, e ref.Val) ref.Val { return read(e.(*evaluation), value) })))
	}
	options := []cel.EnvOption{
		cel.OptionalTypes(), ext.Strings(), cel.EnableMacroCallTracking(), cel.CrossTypeNumericComparisons(true),
		cel.CustomTypeAdapter(adapter{}),
		function("odata", 1, cel.StringType, func(a ...ref.Val) ref.Val { return odata(a[0], "'") }),
		function("round", 1, cel.DynType, func(a ...ref.Val) ref.Val { return round(a[0], types.IntZero) }),
		function("round", 2, cel.DynType, func(a ...ref.Val) ref.Val { return round(a[0], a[1]) }),
		function("divide", 3, cel.DynType, divide),
		function("json", 1, cel.DynType, func(a ...ref.Val) ref.Val { return parseJSON(a[0]) }),
		function("xpath", 2, cel.DynType, xpathOne),
		function("xpathAll", 2, cel.ListType(cel.DynType), xpathEach(matchText)),
		function("xpathElements", 2, cel.ListType(cel.StringType), xpathEach(matchXML)),
		function("base64.encode", 1, cel.StringType, base64Encode),
		function("base64.decode", 1, cel.DynType, base64Text),
		function("sha256", 1, cel.StringType, sha256Hex),
		function("parseTime", 3, cel.TimestampType, parseTime),
		function("formatTime", 3, cel.StringType, formatTime),
		function("pairs", 1, cel.DynType, pairs),
		function(fnFile, 1, cel.DynType, base64File),
		function(fnWritten, 2, cel.DynType, asWritten),
		cel.Variable(varEvaluation, cel.DynType),
		reader(fnContainer, func(e *evaluation, value ref.Val) ref.Val { return e.container(value, false) }),
		reader(fnDotted, func(e *evaluation, value ref.Val) ref.Val { return e.container(value, true) }),
		reader(fnSized, (*evaluation).sized),
		reader(fnBool, func(_ *evaluation, value ref.Val) ref.Val { return asBool(value) }),
		function(fnInQuotes, 1, cel.StringType, func(a ...ref.Val) ref.Val { return odata(a[0], "") }),
		function(fnNumber, 1, cel.DynType, func(a ...ref.Val) ref.Val { return toDouble(a[0]) }),
		function(fnOrdered, 1, cel.DynType, func(a ...ref.Val) ref.Val { return ordered(a[0]) }),
		function(fnQuotient, 2, cel.DynType, func(a ...ref.Val) ref.Val { return compute(arithmetic.QuoInteger, a[0], a[1]) }),
	}
	for _, v := range variables {
		options = append(options, cel.Variable(v.name, v.kind))
	}
	return cel.NewEnv(options...)
})

func odata(value ref.Val, quote string) ref.Val {
	text, ok := value.(types.String)
	if digits, isNumber := numberText(value); isNumber {
		plain, err := plainNumber(digits)
		text, ok = types.String(plain), err == nil
	}
	if !ok {
		return types.WrapErr(plainError("odata() takes text or a number"))
	}
	return types.String(quote + strings.ReplaceAll(string(text), "'", "''") + quote)
}

// ordered makes a loop over a map visit its names in order.
func ordered(value ref.Val) ref.Val {
	m, ok := value.(traits.Mapper)
	if !ok {
		return value
	}
	var keys []ref.Val
	for it := m.Iterator(); it.HasNext() == types.True; {
		keys = append(keys, it.Next())
	}
	slices.SortFunc(keys, func(a, b ref.Val) int {
		if x, ok := a.(traits.Comparer); ok {
			if c, ok := x.Compare(b).(types.Int); ok {
				return int(c)
			}
		}
		return strings.Compare(a.Type().TypeName(), b.Type().TypeName())
	})
	return types.NewRefValList(adapter{}, keys)
}
