package envelope

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
)

// A conflict's description must fit a dead-letter property of 4,096 characters.
const (
	maxDiffPaths     = 12
	maxDiffPathBytes = 200
)

var canonicalBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Fingerprint digests content. Member order and the spelling of a number don't
// count; every digit and character does.
//
// Fingerprints are stored, so the canonical form must never change.
func Fingerprint(content any, ignore Ignore) [16]byte {
	buffer := canonicalBuffers.Get().(*[]byte)
	defer canonicalBuffers.Put(buffer)
	*buffer = appendCanonical((*buffer)[:0], content, ignore)
	sum := sha256.Sum256(*buffer)
	return [16]byte(sum[:16])
}

// appendCanonical starts each value with a tag and ends it by a length or a
// mark, so that no two values have one form.
func appendCanonical(dst []byte, value any, ignore Ignore) []byte {
	if ignore.everything() {
		return append(dst, '_')
	}
	switch v := asJSON(value).(type) {
	case bool:
		if v {
			return append(dst, 't')
		}
		return append(dst, 'f')
	case string:
		return appendCounted(dst, 's', v)
	case json.Number:
		if d, ok := parseDecimal(string(v)); ok {
			return append(d.appendScientific(append(dst, '#')), ';')
		}
		return appendCounted(dst, '?', string(v)) // an exponent beyond 18 digits counts as it is written
	case []any:
		dst = append(dst, '[')
		for i, item := range v {
			dst = appendCanonical(dst, item, ignore.below(step{index: i, inList: true}))
		}
		return append(dst, ']')
	case map[string]any:
		return appendCanonicalObject(dst, v, ignore)
	}
	return append(dst, 'n')
}

func appendCanonicalObject(dst []byte, object map[string]any, ignore Ignore) []byte {
	dst = append(dst, '{')
	var room [16]string
	for _, name := range sortedNames(room[:0], object) {
		if inner := ignore.below(step{name: name}); !inner.everything() {
			dst = appendCanonical(appendCounted(dst, 's', name), object[name], inner)
		}
	}
	return append(dst, '}')
}

func appendCounted(dst []byte, tag byte, text string) []byte {
	return append(binary.AppendUvarint(append(dst, tag), uint64(len(text))), text...)
}

// asJSON turns a Go value into the users' JSON that Encode would make of it.
func asJSON(value any) any {
	switch value.(type) {
	case nil, bool, string, json.Number, []any, map[string]any:
		return value
	}
	if text, ok := integerText(value); ok {
		return json.Number(text)
	}
	if text, err := Encode(value); err == nil {
		if decoded, err := Decode(text); err == nil {
			return decoded
		}
	}
	return fmt.Sprintf("%#v", value)
}

// Diff returns up to 12 sorted paths at which a and b differ, and none if their
// fingerprints agree. Unlike a fingerprint, it takes text for the number,
// boolean, object or list that it holds. It never returns a value. Lists of
// different lengths differ as a whole, a path of over 200 bytes gives way to its
// parent, and "$" is the whole content. ParseIgnore reads every such path.
func Diff(a, b any, ignore Ignore) []string {
	var d differ
	d.compare(a, b, ignore, location{})
	slices.Sort(d.paths)
	return d.paths
}

type differ struct{ paths []string }

// location is a path that stops growing once it would be too long.
type location struct {
	path string
	full bool
}

func (l location) to(next step) location {
	if !l.full && len(next.name) <= maxDiffPathBytes {
		if path := next.appendTo(l.path); len(path) <= maxDiffPathBytes {
			return location{path: path}
		}
	}
	return location{path: l.path, full: true}
}

func (d *differ) add(at location) {
	if at.path == "" {
		at.path = "$"
	}
	if len(d.paths) < maxDiffPaths && !slices.Contains(d.paths, at.path) {
		d.paths = append(d.paths, at.path)
	}
}

func (d *differ) compare(a, b any, ignore Ignore, at location) {
	if ignore.everything() || len(d.paths) == maxDiffPaths {
		return
	}
	a, b = asJSON(a), asJSON(b)
	if text, ok := a.(string); ok && b == text {
		return
	}
	a, b = readLike(a, b), readLike(b, a)
	switch a := a.(type) {
	case map[string]any:
		if b, ok := b.(map[string]any); ok {
			d.compareObjects(a, b, ignore, at)
			return
		}
	case []any:
		if b, ok := b.([]any); ok && len(a) == len(b) {
			for i := range a {
				item := step{index: i, inList: true}
				d.compare(a[i], b[i], ignore.below(item), at.to(item))
			}
			return
		}
	default:
		if isScalar(b) && bytes.Equal(appendCanonical(nil, a, Ignore{}), appendCanonical(nil, b, Ignore{})) {
			return
		}
	}
	d.add(at)
}

func (d *differ) compareObjects(a, b map[string]any, ignore Ignore, at location) {
	for _, name := range slices.Compact(sortedNames(sortedNames(nil, a), b)) {
		member := step{name: name}
		inner := ignore.below(member)
		valueA, inA := a[name]
		valueB, inB := b[name]
		if inA && inB {
			d.compare(valueA, valueB, inner, at.to(member))
		} else if !inner.everything() {
			d.add(at.to(member))
		}
	}
}
