package ledger

import (
	"bytes"
	"fmt"
	"reflect"
	"strconv"
	"sync"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/semel/semel/internal/machine"
)

// lenient keeps a record storable whatever text a target or a sender put in it.
var lenient = jsonv2.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), jsonv1.FormatDurationAsNano(true))

// encoder writes records as JSON, end to end in one buffer, and remembers its first error.
type encoder struct {
	err  error
	text bytes.Buffer
	// rest is scratch space, which would otherwise be allocated for each step.
	rest machine.StepRecord
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// free lets a later commit have the buffer, unless it has grown large.
func (e *encoder) free() {
	if e.text.Cap() <= 1<<20 {
		e.text.Reset()
		e.err, e.rest = nil, machine.StepRecord{}
		encoders.Put(e)
	}
}

func encode[T any](e *encoder, record *T) []byte {
	start := e.text.Len()
	if err := jsonv2.MarshalWrite(&e.text, record, lenient); e.err == nil {
		e.err = err
	}
	return e.text.Bytes()[start:]
}

// steps encodes a list, or returns nil for an empty one.
func (e *encoder) steps(all []*machine.StepRecord) []byte {
	if len(all) == 0 {
		return nil
	}
	start, mark := e.text.Len(), byte('[')
	for _, s := range all {
		e.text.WriteByte(mark)
		e.step(s)
		mark = ','
	}
	e.text.WriteByte(']')
	return e.text.Bytes()[start:]
}

// step encodes a record. Nearly all are of a step that was simply done, which
// is worth writing out by hand: the library would look at forty empty fields.
func (e *encoder) step(s *machine.StepRecord) []byte {
	rest := &e.rest
	*rest = *s
	rest.Name, rest.Item, rest.Position, rest.State, rest.Output = "", 0, 0, "", nil
	rest.FinishedAt, rest.Stamp, rest.HasOwnRow, rest.Do.Attempts = time.Time{}, 0, false, 0
	if s.State != machine.StepDone || s.Output == nil || !reflect.ValueOf(rest).Elem().IsZero() {
		return encode(e, s)
	}
	b, _ := jsontext.AppendQuote(append(e.text.AvailableBuffer(), `{"name":`...), s.Name)
	b = strconv.AppendInt(append(b, `,"item":`...), int64(s.Item), 10)
	b = strconv.AppendInt(append(b, `,"position":`...), int64(s.Position), 10)
	b = append(append(b, `,"state":"done","output":`...), s.Output...)
	b = s.FinishedAt.AppendFormat(append(b, `,"finishedAt":"`...), time.RFC3339Nano)
	b = strconv.AppendInt(append(b, `","do":{"attempts":`...), int64(s.Do.Attempts), 10)
	b = append(b, '}')
	if s.Stamp != 0 {
		b = strconv.AppendInt(append(b, `,"stamp":`...), s.Stamp, 10)
	}
	b = append(b, '}')
	e.text.Write(b)
	return b
}

// decode reads a record; NULL leaves it as it is.
func decode[T any](text []byte, record *T) error {
	if text == nil {
		return nil
	}
	if err := jsonv2.Unmarshal(text, record, lenient); err != nil {
		return fmt.Errorf("%w: a stored record is damaged: %w", ErrUnstorable, err)
	}
	return nil
}
