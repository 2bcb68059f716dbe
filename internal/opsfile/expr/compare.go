package expr

import (
	"regexp"
	"time"

	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"github.com/semel/semel/internal/envelope"
)

// A workflow's @{...} turns numbers and booleans into text. Text that meets one
// is read as one. Where it could mean two things, the expression fails.

const (
	errDoubtfulNumber plainError = "text is used as a number, and is not written as JSON writes one; send it like 1234.5, or convert with int() or string()"
	errDoubtfulBool   plainError = "a value is used as true or false, and is neither; send true or false, or compare string(value) with the text to expect"
	errNumbersOrTexts plainError = "two texts give one result as numbers and another as text; convert both with double() or with string()"
	errUnorderedDates plainError = "these dates or times do not sort as text; send them in ISO 8601, as 2026-01-31 or 09:30"
	errDoubtfulText   plainError = "text is compared with a time, a duration or bytes, and is not one; convert one side"
)

var (
	// hasFigure matches text with a word that has digits and no letters: 007, 1,5 or 19.90 EUR.
	hasFigure = regexp.MustCompile(`(^|\s)[^\pL\s]*\d[^\pL\s]*(\s|$)`)
	// unsorted matches a date whose year comes last, and a time whose hour has one digit or is AM or PM.
	unsorted = regexp.MustCompile(`(?i)^\d\d?[-/.]\d\d?[-/.]\d{4}\b|^\d\d?/\d\d?/\d\d\b|^\d:\d\d\b|^[\d:]{4,8} ?[AP]M$`)
	// figure matches what someone may mean as a number, whatever the separators.
	figure = regexp.MustCompile(`^\s*[-+]?[.,]?\d[\d.,' \x{a0}\x{202f}]*([eE][-+]?\d+)?\s*$`)
)

// unwrapped makes null of an optional that is absent.
func unwrapped(value ref.Val) ref.Val {
	optional, ok := value.(*types.Optional)
	switch {
	case !ok:
		return value
	case optional.HasValue():
		return unwrapped(optional.GetValue())
	}
	return types.NullValue
}

// asNumber reads text as a number. Text that nobody could mean as one stays text.
func asNumber(value ref.Val) ref.Val {
	text, ok := value.(types.String)
	if !ok {
		return value
	}
	if n, ok := envelope.NumberIn(string(text)); ok {
		return number(string(n))
	}
	if hasFigure.MatchString(string(text)) {
		return types.WrapErr(errDoubtfulNumber)
	}
	return value
}

// asBool reads a condition.
func asBool(value ref.Val) ref.Val {
	text, ok := value.(types.String)
	if !ok {
		return value
	}
	if b, ok := envelope.BoolIn(string(text)); ok {
		return types.Bool(b)
	}
	return types.WrapErr(errDoubtfulBool)
}

// readLike reads value, if it is text, as a value of other's type.
func readLike(value, other ref.Val) ref.Val {
	text, ok := value.(types.String)
	if !ok || text == "" {
		return value
	}
	switch other.(type) {
	case types.Int, types.Uint, decimal:
		return asNumber(text)
	case types.Bool:
		return asBool(text)
	case traits.Mapper, traits.Lister:
		if held := parseJSON(text); !types.IsError(held) || startsAsJSON.MatchString(string(text)) {
			return held
		}
	case types.Timestamp, types.Duration:
		if held := text.ConvertToType(other.Type()); !types.IsError(held) {
			return held
		}
		return types.WrapErr(errDoubtfulText)
	case types.Bytes:
		return types.WrapErr(errDoubtfulText)
	}
	return value
}

// align reads each of two values like the other.
func align(a, b ref.Val) (x, y, failure ref.Val) {
	a, b = unwrapped(a), unwrapped(b)
	x, y = readLike(a, b), readLike(b, a)
	switch {
	case types.IsError(x):
		return nil, nil, x
	case types.IsError(y):
		return nil, nil, y
	}
	return x, y, nil
}

func bothTexts(a, b ref.Val) (x, y string, ok bool) {
	first, isText := a.(types.String)
	second, ok := b.(types.String)
	return string(first), string(second), isText && ok
}

// equal is CEL's equality, with 3 equal to 3.0 and to "3" at any depth.
func equal(a, b ref.Val) ref.Val {
	a, b, failure := align(a, b)
	if failure != nil {
		return failure
	}
	if x, y, ok := bothTexts(a, b); ok {
		return equalTexts(x, y)
	}
	if isNumber(a) && isNumber(b) {
		c, err := compare(a, b)
		if err != nil {
			return types.WrapErr(err)
		}
		return types.Bool(c == 0)
	}
	if standsForBool(a, b) || standsForBool(b, a) {
		return types.WrapErr(errDoubtfulBool)
	}
	if isNumber(a) || isNumber(b) {
		return types.False
	}
	switch x := a.(type) {
	case traits.Mapper:
		return equalMaps(x, b)
	case traits.Lister:
		return equalLists(x, b)
	}
	return types.Equal(a, b)
}

// standsForBool reports whether other is a boolean, and value a number that some systems send for one.
func standsForBool(value, other ref.Val) bool {
	n, ok := value.(types.Int)
	return ok && other.Type() == types.BoolType && -1 <= n && n <= 1
}

// sameWords is true of equal texts, and of "True" and "true".
func sameWords(x, y string) bool {
	p, isBool := envelope.BoolIn(x)
	q, ok := envelope.BoolIn(y)
	return x == y || isBool && ok && p == q
}

// equalTexts compares two texts of which either may have been another value.
func equalTexts(x, y string) ref.Val {
	if sameWords(x, y) {
		return types.True
	}
	if m, ok := envelope.NumberIn(x); ok {
		if n, ok := envelope.NumberIn(y); ok && equal(number(string(m)), number(string(n))) == types.True {
			return types.WrapErr(errNumbersOrTexts)
		}
	}
	if p, ok := envelope.JSONIn(x); ok {
		if q, ok := envelope.JSONIn(y); ok {
			return equal(adapter{}.NativeToValue(p), adapter{}.NativeToValue(q))
		}
	}
	return types.False
}

// equalToFixed is equal where the expression itself says that one side is text.
func equalToFixed(a, b ref.Val) ref.Val {
	if x, y, ok := bothTexts(unwrapped(a), unwrapped(b)); ok {
		return types.Bool(sameWords(x, y))
	}
	return equal(a, b)
}

// A member that differs decides, even if another cannot be compared. So the order of a map never counts.
func equalMaps(x traits.Mapper, b ref.Val) ref.Val {
	y, ok := b.(traits.Mapper)
	var result ref.Val = types.Bool(ok && x.Size() == y.Size())
	for it := x.Iterator(); result != types.False && it.HasNext() == types.True; {
		key := it.Next()
		other, found := y.Find(key)
		if !found {
			return types.False
		}
		if same := equal(x.Get(key), other); same != types.True {
			result = same
		}
	}
	return result
}

func equalLists(x traits.Lister, b ref.Val) ref.Val {
	y, ok := b.(traits.Lister)
	var result ref.Val = types.Bool(ok && x.Size() == y.Size())
	for i := types.IntZero; result != types.False && i < x.Size().(types.Int); i++ {
		if same := equal(x.Get(i), y.Get(i)); same != types.True {
			result = same
		}
	}
	return result
}

type equality func(a, b ref.Val) ref.Val

func (eq equality) equal(_ functions.FunctionOp, a []ref.Val) ref.Val { return eq(a[0], a[1]) }

func (eq equality) notEqual(_ functions.FunctionOp, a []ref.Val) ref.Val {
	same := eq(a[0], a[1])
	if b, ok := same.(types.Bool); ok {
		return !b
	}
	return same
}

// An item that is equal decides, even if another cannot be compared.
func (eq equality) in(_ functions.FunctionOp, a []ref.Val) ref.Val {
	list, ok := a[1].(traits.Lister)
	if !ok {
		return nil
	}
	var result ref.Val = types.False
	for it := list.Iterator(); result != types.True && it.HasNext() == types.True; {
		if same := eq(a[0], it.Next()); same != types.False {
			result = same
		}
	}
	return result
}

// An ordering says for which results of a comparison its operator holds.
type ordering func(int) bool

func (holds ordering) values(standard functions.FunctionOp, args []ref.Val) ref.Val {
	a, b, failure := align(args[0], args[1])
	if failure != nil {
		return failure
	}
	if x, y, ok := bothTexts(a, b); ok {
		return holds.texts(x, y, standard(a, b))
	}
	if !isNumber(a) || !isNumber(b) {
		return standard(a, b)
	}
	c, err := compare(a, b)
	if err != nil {
		return types.WrapErr(err)
	}
	return types.Bool(holds(c))
}

// texts orders two times by their instants, and two figures only where it does not matter how they are read.
func (holds ordering) texts(x, y string, asText ref.Val) ref.Val {
	if from, err := time.Parse(time.RFC3339Nano, x); err == nil {
		if to, err := time.Parse(time.RFC3339Nano, y); err == nil {
			return types.Bool(holds(from.Compare(to)))
		}
	}
	if x != y && x != "" && y != "" && (unsorted.MatchString(x) || unsorted.MatchString(y)) {
		return types.WrapErr(errUnorderedDates)
	}
	if x == y || !figure.MatchString(x) || !figure.MatchString(y) {
		return asText
	}
	m, n := toDouble(types.String(x)), toDouble(types.String(y))
	if c, err := compare(m, n); err != nil || types.Bool(holds(c)) != asText {
		return types.WrapErr(errNumbersOrTexts)
	}
	return asText
}

// addOrJoin is + in a key.
func addOrJoin(standard functions.FunctionOp, args []ref.Val) ref.Val {
	if _, _, ok := bothTexts(args[0], args[1]); ok {
		return nil
	}
	return add(standard, args)
}

// add is + where nothing says whether it sums or joins.
func add(standard functions.FunctionOp, args []ref.Val) ref.Val {
	x, y, ok := bothTexts(args[0], args[1])
	switch {
	case ok && figure.MatchString(x) && figure.MatchString(y):
		return types.WrapErr(errNumbersOrTexts)
	case ok:
		if first, ok := parseJSON(args[0]).(traits.Lister); ok {
			if second, ok := parseJSON(args[1]).(traits.Lister); ok {
				return first.Add(second)
			}
		}
		return nil
	}
	if _, isList := args[0].(traits.Lister); isList || args[1].Type() == types.ListType {
		a, b, failure := align(args[0], args[1])
		if failure != nil {
			return failure
		}
		return standard(a, b)
	}
	return exactly(arithmetic.Add, true)(standard, args)
}
