package expr

import (
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// costLimit lets a loop do about twenty things to each item of the longest list
// that fits in 1 MiB.
const costLimit = 10_000_000

// coster charges a call by the size of what it reads and writes. CEL's own
// estimates need static types, which JSON does not have.
type coster struct{}

func (coster) CallCost(function, _ string, args []ref.Val, result ref.Val) *uint64 {
	const bytesPerUnit, decimalUnits = 16, 8
	switch function {
	case fnContainer, fnDotted, fnSized, fnBool:
		if content, ok := result.(types.Bytes); ok {
			return new(uint64(len(content) / bytesPerUnit))
		}
		// A text is parsed once, and after that only hashed.
		return new(uint64(length(args[0]) / 1024))
	}
	bytes := length(result)
	for _, arg := range args {
		bytes += length(arg)
		if _, ok := arg.(decimal); ok {
			bytes += decimalUnits * bytesPerUnit
		}
	}
	switch function {
	case operators.Equals, operators.NotEquals:
		if args[0].Type() == args[1].Type() {
			bytes += weight(args[0], weight(args[1], maxValueBytes))
		}
	case operators.In:
		if _, ok := args[1].(traits.Lister); ok {
			bytes += weight(args[1], maxValueBytes)
		}
	case operators.Divide, "divide":
		bytes += 8 * decimalUnits * bytesPerUnit
	case "join", "format", "sha256":
		bytes += weight(args[0], maxValueBytes)
	case "pairs":
		if m, ok := result.(traits.Mapper); ok {
			bytes += int(m.Size().(types.Int)) * bytesPerUnit
		}
	case fnOrdered:
		if m, ok := args[0].(traits.Mapper); ok {
			bytes += int(m.Size().(types.Int)) * bytesPerUnit
		}
	}
	cost := uint64(1 + bytes/bytesPerUnit)
	return &cost
}
