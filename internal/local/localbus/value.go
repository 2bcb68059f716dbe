package localbus

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"time"
)

// A value is one AMQP value, still encoded, so that what a client sent can be
// passed on untouched. An empty value is null. Its accessors expect bytes that
// passed validate, and give a zero result for a value of another type.
type value []byte

// Format codes, from part 1 of the AMQP 1.0 standard.
const (
	codeDescribed = 0x00
	codeNull      = 0x40
	codeTrue      = 0x41
	codeFalse     = 0x42
	codeUint0     = 0x43
	codeUbyte     = 0x50
	codeUint8     = 0x52
	codeUlong8    = 0x53
	codeInt8      = 0x54
	codeLong8     = 0x55
	codeBool      = 0x56
	codeUshort    = 0x60
	codeUint      = 0x70
	codeInt       = 0x71
	codeUlong     = 0x80
	codeLong      = 0x81
	codeTimestamp = 0x83
	codeUUID      = 0x98
	codeBinary8   = 0xa0
	codeString8   = 0xa1
	codeSymbol8   = 0xa3
	codeString32  = 0xb1
	codeSymbol32  = 0xb3
	codeList8     = 0xc0
	codeMap8      = 0xc1
	codeList32    = 0xd0
	codeMap32     = 0xd1
	codeArray8    = 0xe0
	codeArray32   = 0xf0
)

// maxNesting bounds the recursion that a client's bytes can cause.
const maxNesting = 64

var (
	errTruncated = errors.New("a value is cut short")
	errTooDeep   = fmt.Errorf("values are nested more than %d deep", maxNesting)
)

// sizeWidth is the width of the size, and of any count, after a format code.
func sizeWidth(code byte) int {
	switch code >> 4 {
	case 0xa, 0xc, 0xe:
		return 1
	case 0xb, 0xd, 0xf:
		return 4
	}
	return 0
}

func bigEndian(b []byte) (n uint64) {
	for _, c := range b {
		n = n<<8 | uint64(c)
	}
	return n
}

// cutPayload splits b, the bytes after a format code, at the end of the value.
func cutPayload(code byte, b []byte) (payload, rest []byte, err error) {
	var size uint64
	switch width := sizeWidth(code); {
	case code < codeNull:
		return nil, nil, fmt.Errorf("0x%02x is not a format code", code)
	case width > len(b):
		return nil, nil, errTruncated
	case width > 0:
		size, b = bigEndian(b[:width]), b[width:]
	case code >= codeUbyte:
		size = 1 << (code>>4 - 5)
	}
	if size > uint64(len(b)) {
		return nil, nil, errTruncated
	}
	return b[:size], b[size:], nil
}

// validate checks the value at the start of b and returns what follows it.
func validate(b []byte, depth int) (rest []byte, err error) {
	switch {
	case len(b) == 0:
		return nil, errTruncated
	case depth > maxNesting:
		return nil, errTooDeep
	case b[0] != codeDescribed:
		return validatePayload(b[0], b[1:], depth)
	}
	rest, err = validate(b[1:], depth+1)
	if err != nil {
		return nil, err
	}
	return validate(rest, depth+1)
}

func validatePayload(code byte, b []byte, depth int) ([]byte, error) {
	items, rest, err := cutPayload(code, b)
	if err != nil || code < codeList8 {
		return rest, err
	}
	width := sizeWidth(code)
	if len(items) < width {
		return nil, errTruncated
	}
	count, items := bigEndian(items[:width]), items[width:]
	if code >= codeArray8 {
		return rest, validateArray(count, items, depth+1)
	}
	if (code == codeMap8 || code == codeMap32) && count%2 != 0 {
		return nil, errors.New("a map has a key without a value")
	}
	for range count {
		items, err = validate(items, depth+1)
		if err != nil {
			return nil, err
		}
	}
	if len(items) > 0 {
		return nil, errors.New("a list or map is longer than its count")
	}
	return rest, nil
}

func validateArray(count uint64, b []byte, depth int) (err error) {
	if depth > maxNesting {
		return errTooDeep
	}
	if count == 0 {
		return nil
	}
	if len(b) > 0 && b[0] == codeDescribed {
		b, err = validate(b[1:], depth)
		if err != nil {
			return err
		}
	}
	if count > uint64(len(b)) { // also bounds elements that take no bytes
		return errTruncated
	}
	code, b := b[0], b[1:]
	for range count {
		b, err = validatePayload(code, b, depth)
		if err != nil {
			return err
		}
	}
	return nil
}

// cut splits validated bytes after their first value.
func cut(b []byte) (first value, rest []byte) {
	if len(b) == 0 {
		return nil, nil
	}
	if b[0] == codeDescribed {
		_, rest = cut(b[1:])
		_, rest = cut(rest)
	} else {
		_, rest, _ = cutPayload(b[0], b[1:])
	}
	n := len(b) - len(rest)
	return b[:n:n], rest
}

func (v value) code() byte {
	if len(v) == 0 {
		return codeNull
	}
	return v[0]
}

func (v value) isNull() bool { return v.code() == codeNull }

func (v value) isTrue() bool {
	return v.code() == codeTrue || v.code() == codeBool && v[1] != 0
}

func (v value) isText() bool {
	c := v.code()
	return c == codeString8 || c == codeString32 || c == codeSymbol8 || c == codeSymbol32
}

// number reads any integer or timestamp.
func (v value) number() int64 {
	switch v.code() {
	case codeUbyte, codeUshort, codeUint8, codeUint, codeUlong8, codeUlong, codeLong, codeTimestamp:
		return int64(bigEndian(v[1:]))
	case codeInt8, codeLong8:
		return int64(int8(v[1]))
	case codeInt:
		return int64(int32(bigEndian(v[1:])))
	}
	return 0
}

func (v value) uint32() uint32 { return uint32(v.number()) }

// bytes reads a binary, string or symbol without copying it.
func (v value) bytes() []byte {
	if c := v.code(); c >= codeBinary8 && c < codeList8 {
		return v[1+sizeWidth(c):]
	}
	return nil
}

func (v value) text() string { return string(v.bytes()) }

// described returns v's numeric descriptor and inner value; 0 and v if it has none.
func (v value) described() (descriptor, value) {
	if v.code() != codeDescribed {
		return 0, v
	}
	d, inner := cut(v[1:])
	return descriptor(d.number()), inner
}

// items returns the encoded elements of a list or map, one after another.
func (v value) items() []byte {
	if c := v.code(); c >= codeList8 && c < codeArray8 {
		return v[1+2*sizeWidth(c):]
	}
	return nil
}

// fields holds the elements of a composite type; none that is used has more.
type fields [14]value

// fields reads a list, described or not. Missing elements are null.
func (v value) fields() (f fields) {
	_, v = v.described()
	rest := v.items()
	for i := 0; i < len(f) && len(rest) > 0; i++ {
		f[i], rest = cut(rest)
	}
	return f
}

// entries walks a map, described or not.
func (v value) entries() iter.Seq2[value, value] {
	return func(yield func(k, v value) bool) {
		_, inner := v.described()
		for rest := inner.items(); len(rest) > 0; {
			var key, val value
			key, rest = cut(rest)
			val, rest = cut(rest)
			if !yield(key, val) {
				return
			}
		}
	}
}

// get looks up a string or symbol key in a map. It returns nil if the key is absent.
func (v value) get(key string) value {
	for k, val := range v.entries() {
		if string(k.bytes()) == key {
			return val
		}
	}
	return nil
}

// uuids reads an array of UUIDs.
func (v value) uuids() (ids [][16]byte) {
	if v.code() < codeArray8 {
		return nil
	}
	b := v[1+2*sizeWidth(v.code()):]
	if len(b) == 0 || b[0] != codeUUID {
		return nil
	}
	for b = b[1:]; len(b) >= 16; b = b[16:] {
		ids = append(ids, [16]byte(b))
	}
	return ids
}

var null = value{codeNull}

func boolOf(b bool) value {
	if b {
		return value{codeTrue}
	}
	return value{codeFalse}
}

func fixed32(code byte, n uint32) value {
	return binary.BigEndian.AppendUint32(append(make(value, 0, 5), code), n)
}

func fixed64(code byte, n int64) value {
	return binary.BigEndian.AppendUint64(append(make(value, 0, 9), code), uint64(n))
}

func ushortOf(n uint16) value  { return value{codeUshort, byte(n >> 8), byte(n)} }
func uintOf(n uint32) value    { return fixed32(codeUint, n) }
func intOf(n int32) value      { return fixed32(codeInt, uint32(n)) }
func longOf(n int64) value     { return fixed64(codeLong, n) }
func timeOf(t time.Time) value { return fixed64(codeTimestamp, t.UnixMilli()) }
func stringOf(s string) value  { return sized(codeString8, s) }
func symbolOf(s string) value  { return sized(codeSymbol8, s) }
func binaryOf(b []byte) value  { return sized(codeBinary8, b) }

func sized[T string | []byte](shortCode byte, s T) value {
	v := make(value, 0, 5+len(s))
	if len(s) < 256 {
		return append(append(v, shortCode, byte(len(s))), s...)
	}
	return append(binary.BigEndian.AppendUint32(append(v, shortCode+0x10), uint32(len(s))), s...)
}

// appendCompound appends a list or map of items, of which an empty one is written as null.
func appendCompound(b []byte, code byte, items []value) []byte {
	b = append(b, code, 0, 0, 0, 0)
	start := len(b)
	b = binary.BigEndian.AppendUint32(b, uint32(len(items)))
	for _, item := range items {
		if len(item) == 0 {
			item = null
		}
		b = append(b, item...)
	}
	binary.BigEndian.PutUint32(b[start-4:], uint32(len(b)-start))
	return b
}

func appendDescribed(b []byte, d descriptor, code byte, items ...value) []byte {
	return appendCompound(append(b, codeDescribed, codeUlong8, byte(d)), code, items)
}

func listOf(items ...value) value        { return appendCompound(nil, codeList32, items) }
func mapOf(keysAndValues ...value) value { return appendCompound(nil, codeMap32, keysAndValues) }

func composite(d descriptor, items ...value) value {
	return appendDescribed(nil, d, codeList32, items...)
}

func describedOf(d descriptor, v value) value {
	return append(value{codeDescribed, codeUlong8, byte(d)}, v...)
}

// arrayOf packs one or more values that share a format code.
func arrayOf(items ...value) value {
	b := append(binary.BigEndian.AppendUint32(nil, uint32(len(items))), items[0].code())
	for _, item := range items {
		b = append(b, item[1:]...)
	}
	return append(fixed32(codeArray32, uint32(len(b))), b...)
}
