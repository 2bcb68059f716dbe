package expr

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"github.com/semel/semel/internal/envelope"
)

// CEL finds no members in text, and so would call each of them absent. Here a
// member is absent only if nothing in the value could have been meant.

// startsAsJSON tells broken JSON from prose such as "[urgent] call back".
var startsAsJSON = regexp.MustCompile(`^\s*(\{\s*"|\[\s*["{])`)

// inside is envelope.Inside for CEL.
func inside(text string) ref.Val {
	held, err := envelope.Inside(text)
	if err != nil {
		return failure(err)
	}
	return adapter{}.NativeToValue(held)
}

// An evaluation is what one run of a program remembers. Rewritten calls get it as a hidden argument.
type evaluation struct {
	ref.Val
	spellings []string
	// opened spares a loop from parsing one text for each item.
	opened      map[string]ref.Val
	openedBytes int
}

func (e *evaluation) inside(text string) ref.Val {
	if value, ok := e.opened[text]; ok {
		return value
	}
	e.openedBytes += len(text)
	if e.openedBytes > maxValueBytes {
		return types.WrapErr(errTooLarge)
	}
	value := inside(text)
	if e.opened == nil {
		e.opened = map[string]ref.Val{}
	}
	e.opened[text] = value
	return value
}

// container prepares a value for reading its members: by a dot if dotted, else by index, in or a loop.
func (e *evaluation) container(value ref.Val, dotted bool) ref.Val {
	switch v := value.(type) {
	case types.String:
		return e.container(e.inside(string(v)), dotted)
	case *types.Optional:
		if !v.HasValue() {
			return v
		}
		held := e.container(v.GetValue(), dotted)
		if types.IsError(held) {
			return held
		}
		return types.OptionalOf(held)
	case traits.Mapper:
		return lookup{v, e.spellings, dotted}
	}
	return value
}

// sized is for size(), which counts the bytes of a file and the characters of other text.
func (e *evaluation) sized(value ref.Val) ref.Val {
	if m, ok := value.(traits.Mapper); ok && envelope.IsFile(m.Value()) {
		content, err := bytesOf(m)
		if err != nil {
			return failure(err)
		}
		return types.Bytes(content)
	}
	text, ok := value.(types.String)
	if start := strings.TrimSpace(string(text)); !ok || start == "" || !strings.Contains(`{["`, start[:1]) {
		return value
	}
	if held := e.inside(string(text)); !types.IsError(held) || startsAsJSON.MatchString(string(text)) {
		return held
	}
	return value
}

// lookup is a map in which 3 finds "3", and "3" finds 3.
type lookup struct {
	traits.Mapper
	spellings []string
	dotted    bool
}

func (m lookup) Find(key ref.Val) (ref.Val, bool) {
	if value, found := m.Mapper.Find(key); found {
		return value, true
	}
	object, isJSON := m.Value().(map[string]any)
	if !isJSON {
		return m.findEqual(key)
	}
	switch k := key.(type) {
	case types.String:
		if err := envelope.DoubtAbsence(object, string(k), m.spellings); err != nil && (m.dotted || errors.Is(err, envelope.ErrWrapped)) {
			return failure(err), false
		}
	case types.Bool:
		return m.Mapper.Find(types.String(strconv.FormatBool(bool(k))))
	}
	if text, ok := numberText(key); ok {
		return m.Mapper.Find(types.String(text))
	}
	return nil, false
}

// findEqual searches a map that the expression wrote, whose keys can be of any type.
func (m lookup) findEqual(key ref.Val) (ref.Val, bool) {
	var doubt ref.Val
	for it := ordered(m.Mapper).(traits.Lister).Iterator(); it.HasNext() == types.True; {
		other := it.Next()
		switch same := equalToFixed(key, other); {
		case same == types.True:
			return m.Mapper.Find(other)
		case types.IsError(same):
			doubt = same
		}
	}
	return doubt, false
}

func (m lookup) Contains(key ref.Val) ref.Val {
	value, found := m.Find(key)
	if types.IsError(value) {
		return value
	}
	return types.Bool(found)
}

// parseJSON is json(): it reads text that holds an object or a list, and leaves any other value as it is.
func parseJSON(value ref.Val) ref.Val {
	value = unwrapped(value)
	text, ok := value.(types.String)
	if !ok {
		return value
	}
	return inside(string(text))
}
