package sqlrun

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/envelope"
)

// unnamed is what Postgres calls a column that was given no name.
const unnamed = "?column?"

func (s *Session) firstRow(reader *pgconn.ResultReader, fields []pgconn.FieldDescription) Row {
	row := Row{Returns: len(fields) > 0}
	if reader.NextRow() {
		row.Values = make(map[string]any, len(fields))
		for i, text := range reader.Values() {
			name, value := fields[i].Name, toJSON(s.conn.TypeMap(), fields[i].DataTypeOID, text)
			if other, taken := row.Values[name]; taken && name != unnamed && !reflect.DeepEqual(other, value) {
				row.Ambiguous = &refusedError{fmt.Errorf("the statement returns two columns named %s: give each a name of its own with AS", name)}
			}
			row.Values[name] = value
		}
	}
	return row
}

// toJSON reads a value in Postgres's text format. What JSON has no type for stays text.
func toJSON(m *pgtype.Map, oid uint32, text []byte) any {
	if text == nil {
		return nil
	}
	switch oid {
	case pgtype.BoolOID:
		return text[0] == 't'
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID, pgtype.NumericOID, pgtype.Float4OID, pgtype.Float8OID:
		if last := text[len(text)-1]; '0' <= last && last <= '9' { // not NaN or Infinity
			return json.Number(text)
		}
	case pgtype.JSONOID, pgtype.JSONBOID:
		if value, err := envelope.Decode(text); err == nil {
			return value
		}
	case pgtype.TimestamptzOID:
		var t time.Time
		if m.Scan(oid, pgtype.TextFormatCode, text, &t) == nil {
			return t.UTC().Format(time.RFC3339Nano)
		}
	case pgtype.TimestampOID:
		return strings.Replace(string(text), " ", "T", 1)
	default:
		if list, ok := arrayToJSON(m, oid, text); ok {
			return list
		}
	}
	return string(text)
}

func arrayToJSON(m *pgtype.Map, oid uint32, text []byte) ([]any, bool) {
	t, known := m.TypeForOID(oid)
	if !known {
		return nil, false
	}
	codec, isArray := t.Codec.(*pgtype.ArrayCodec)
	var array pgtype.Array[pgtype.Text]
	if !isArray || m.Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, text, &array) != nil {
		return nil, false
	}
	list := make([]any, len(array.Elements))
	for i, element := range array.Elements {
		if element.Valid {
			list[i] = toJSON(m, codec.ElementType.OID, append([]byte{}, element.String...))
		}
	}
	for d := len(array.Dims) - 1; d > 0; d-- {
		var outer []any
		for n := int(array.Dims[d].Length); len(list) > 0; list = list[n:] {
			outer = append(outer, list[:n:n])
		}
		list = outer
	}
	return list, true
}
