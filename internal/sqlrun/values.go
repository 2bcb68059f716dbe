package sqlrun

import (
	"database/sql/driver"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/envelope"
)

// bind writes arguments in Postgres's text format, so that Postgres itself
// judges whether a value fits its parameter.
func (p *params) bind(conn *pgx.Conn, args []any) ([][]byte, error) {
	if len(args) != len(p.shapes) {
		return nil, fmt.Errorf("the statement has %d parameters and was given %d arguments", len(p.shapes), len(args))
	}
	b := binder{conn.TypeMap(), conn.PgConn().ParameterStatus("TimeZone"), p.moneyPoint}
	values := make([][]byte, len(args))
	for i, arg := range args {
		if p.loneInList[i+1] && isList(arg) && !isJSON(p.shapes[i].base) && !p.shapes[i].array {
			return nil, &refusedError{fmt.Errorf("argument $%d is a list, which IN would take for one value: write = ANY(@name), or <> ALL(@name) for NOT IN", i+1)}
		}
		var err error
		values[i], err = b.text(p.oids[i], p.shapes[i], arg)
		if err != nil {
			return nil, &refusedError{fmt.Errorf("argument $%d: %w", i+1, err)}
		}
	}
	return values, nil
}

func isList(value any) bool {
	if text, ok := value.(string); ok {
		value, _ = envelope.JSONIn(text)
	}
	_, ok := value.([]any)
	return ok
}

func isJSON(oid uint32) bool { return oid == pgtype.JSONOID || oid == pgtype.JSONBOID }

func isInteger(oid uint32) bool {
	return oid == pgtype.Int2OID || oid == pgtype.Int4OID || oid == pgtype.Int8OID
}

// A binder writes values for a session with these settings.
type binder struct {
	types            *pgtype.Map
	zone, moneyPoint string
}

// text returns nil for NULL. It refuses what Postgres would accept but might misread.
func (b binder) text(oid uint32, sh shape, value any) ([]byte, error) {
	if text, ok := value.(string); ok {
		// A workflow's "@{...}" turns an object or a list into text. {} is also an empty array.
		if isJSON(sh.base) && !sh.array || sh.array && isList(text) {
			if inner, ok := envelope.JSONIn(text); ok {
				value = inner
			}
		} else if sh.base == pgtype.ByteaOID && !sh.array && text != "" && !strings.HasPrefix(text, `\x`) {
			return nil, errors.New("text could stand for bytes in several ways: write decode(@name, 'base64') or convert_to(@name, 'UTF8')")
		}
	}
	if sh.base == pgtype.ByteaOID && !sh.array && envelope.IsFile(value) {
		file, err := envelope.FileIn(value)
		return hex.AppendEncode([]byte(`\x`), file.Content), err
	}
	text, err := b.encode(oid, sh, value)
	_, itemsChecked := value.([]any)
	switch {
	case err != nil || text == nil || itemsChecked && sh.array:
		return text, err
	case sh.base == moneyOID && !sh.array:
		return b.money(string(text))
	case !slices.Contains(timeTypes, sh.base) && boundType[sh.base] == 0 && sh.base != moneyOID:
		return text, nil
	case !sh.array:
		return text, checkTimes(sh.base, string(text), b.zone)
	}
	list, ok := arrayToJSON(b.types, pgtype.TextArrayOID, text)
	if !ok {
		return nil, errors.New("it is not a list")
	}
	return b.appendArray(nil, sh.base, list)
}

// money writes an amount as lc_monetary reads it: in some locales 12.50 is 1250.
func (b binder) money(text string) ([]byte, error) {
	plain, err := envelope.PlainNumber(strings.TrimSpace(text))
	switch {
	case err != nil:
		return nil, errors.New("an amount of money must be a plain number, such as 1234.50")
	case b.moneyPoint == "" && strings.Contains(plain, "."):
		return nil, errors.New("it has a fraction, which the server's currency would round away")
	}
	return []byte(strings.Replace(plain, ".", b.moneyPoint, 1)), nil
}

func (b binder) encode(oid uint32, sh shape, value any) ([]byte, error) {
	if value == nil {
		return nil, nil
	}
	if text, ok := value.([]byte); ok && isJSON(sh.base) {
		return text, nil
	}
	if isJSON(sh.base) && !sh.array {
		return envelope.Encode(value)
	}
	switch v := value.(type) {
	case string:
		if isInteger(sh.base) && !sh.array && strings.Contains(v, ".") {
			// A workflow's "@{...}" turns 2.0 into this.
			if plain, err := envelope.PlainNumber(v); err == nil {
				v = plain
			}
		}
		return append([]byte{}, v...), nil
	case json.Number:
		if isInteger(sh.base) {
			plain, err := envelope.PlainNumber(string(v))
			return []byte(plain), err
		}
		return []byte(v), nil
	case bool:
		return strconv.AppendBool(nil, v), nil
	case int:
		return strconv.AppendInt(nil, int64(v), 10), nil
	case int64:
		return strconv.AppendInt(nil, v, 10), nil
	case []any:
		if sh.array {
			return b.appendArray(nil, sh.base, v)
		}
		return envelope.Encode(v)
	case map[string]any, json.RawMessage:
		return envelope.Encode(v)
	}
	return b.encodeGo(oid, sh, value)
}

// encodeGo writes a value that is not JSON's. Left to itself, pgx would drop a
// fraction for an integer and a zone for a timestamp.
func (b binder) encodeGo(oid uint32, sh shape, value any) ([]byte, error) {
	v := reflect.ValueOf(value)
	_, custom := value.(driver.Valuer)
	switch t, isTime := value.(time.Time); {
	case custom:
	case isTime && (sh.base == pgtype.TimestampOID || sh.base == pgtype.TimeOID):
		if _, offset := t.Zone(); offset != 0 {
			return nil, errZoneDropped
		}
	case v.CanFloat() && isInteger(sh.base):
		return strconv.AppendFloat(nil, v.Float(), 'f', -1, 64), nil
	case v.Kind() == reflect.Pointer && !v.IsNil() && (v.Elem().CanFloat() || v.Elem().Type() == reflect.TypeFor[time.Time]()):
		return b.encodeGo(oid, sh, v.Elem().Interface())
	case v.Kind() == reflect.Slice && !v.IsNil() && sh.array && (isInteger(sh.base) || sh.base == pgtype.TimestampOID):
		list := make([]any, v.Len())
		for i := range list {
			list[i] = v.Index(i).Interface()
			if v.Index(i).Kind() == reflect.Slice {
				return b.types.Encode(oid, pgtype.TextFormatCode, value, []byte{})
			}
		}
		return b.appendArray(nil, sh.base, list)
	}
	if !sh.array {
		oid = sh.base // pgx knows no domain.
	}
	return b.types.Encode(oid, pgtype.TextFormatCode, value, []byte{})
}

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func appendElement(text []byte, value string) []byte {
	return append(append(append(text, '"'), arrayEscaper.Replace(value)...), '"')
}

func (b binder) appendArray(text []byte, element uint32, list []any) ([]byte, error) {
	text = append(text, '{')
	for i, item := range list {
		if i > 0 {
			text = append(text, ',')
		}
		var err error
		if inner, ok := item.([]any); ok && !isJSON(element) {
			text, err = b.appendArray(text, element, inner)
			if err != nil {
				return nil, err
			}
			continue
		}
		value, err := b.text(element, shape{base: element}, item)
		switch {
		case err != nil:
			return nil, err
		case value == nil:
			text = append(text, "NULL"...)
		default:
			text = appendElement(text, string(value))
		}
	}
	return append(text, '}'), nil
}
