package worker

import (
	"bytes"
	"reflect"
	"slices"

	"github.com/semel/semel/internal/envelope"
)

// A stored subject starts with a tag of subjectTagBytes, which is a digest of the Field's name.
const subjectTagBytes = 4

func subjectTag(name string) []byte {
	digest := envelope.DigestOf(name)
	return digest[:subjectTagBytes]
}

// subjectsOf returns what is stored of whom a message is about, or nil if the operation does not say.
func (op *operation) subjectsOf(r *Request) ([]byte, error) {
	if op.Subject.Read == nil {
		return nil, nil
	}
	part, err := op.Subject.part(r)
	if err != nil {
		return nil, err
	}
	rule := envelope.CaseUnstated
	if op.CaseSensitive {
		rule = envelope.CaseMatters
	} else if op.IgnoreCase {
		rule = envelope.CaseIgnored
	}
	stored := subjectTag(op.Subject.Name)
	for _, value := range appendIDs(nil, part.Value) {
		digest, err := rule.Subject(envelope.Part{Name: part.Name, Value: value})
		if err != nil {
			return nil, err
		}
		stored = append(stored, digest[:]...)
	}
	return stored, nil
}

// appendIDs adds those in a value, which may be a list of lists.
func appendIDs(ids []any, value any) []any {
	list := reflect.ValueOf(value)
	switch {
	case envelope.Blank(value):
	case list.Kind() == reflect.Slice && list.Type().Elem().Kind() != reflect.Uint8:
		for _, item := range list.Seq2() {
			ids = appendIDs(ids, item.Interface())
		}
	default:
		ids = append(ids, value)
	}
	return ids
}

// A subject is one that a person has named, as each rule would have stored it.
type subject []envelope.Digest

func subjectNamed(value string) (s subject, _ error) {
	for _, rule := range envelope.CaseRules {
		digest, err := rule.Subject(envelope.Part{Name: "the subject", Value: value})
		if err != nil {
			return nil, err
		}
		s = append(s, digest)
	}
	return s, nil
}

func (s subject) isIn(stored []byte) bool {
	for one := range slices.Chunk(stored[min(subjectTagBytes, len(stored)):], len(envelope.Digest{})) {
		if slices.ContainsFunc(s, func(d envelope.Digest) bool { return bytes.Equal(d[:], one) }) {
			return true
		}
	}
	return false
}
