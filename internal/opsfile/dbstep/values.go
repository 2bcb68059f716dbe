package dbstep

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/sqlrun"
)

// A kind is a family of SQL types that take the same values.
type kind int

const (
	kindUnknown kind = iota
	kindText
	kindJSON
	kindUUID
	kindBytes
	kindInteger
	kindDecimal
	kindFloat
	kindDate
	kindClock
	kindDateTime
	// kindInstant is a time with a zone, and kindStamp is MySQL's TIMESTAMP, which takes one or the server's local time.
	kindInstant
	kindStamp
)

func (k kind) numeric() bool { return k == kindInteger || k == kindDecimal || k == kindFloat }

func kindOf(d sqlrun.Dialect, typeName string) kind {
	switch name := strings.ToLower(typeName); name {
	case "char", "varchar", "nchar", "nvarchar", "text", "ntext", "tinytext", "mediumtext", "longtext", "enum", "set", "xml", "sysname":
		return kindText
	case "json":
		return kindJSON
	case "uniqueidentifier", "uuid":
		return kindUUID
	case "binary", "varbinary", "blob", "tinyblob", "mediumblob", "longblob", "image", "rowversion":
		return kindBytes
	case "bit", "tinyint", "smallint", "mediumint", "int", "integer", "bigint", "signed", "unsigned", "year":
		return kindInteger
	case "decimal", "numeric", "money", "smallmoney":
		return kindDecimal
	case "float", "real", "double":
		return kindFloat
	case "date":
		return kindDate
	case "time":
		return kindClock
	case "datetime", "datetime2", "smalldatetime":
		return kindDateTime
	case "datetimeoffset":
		return kindInstant
	case "timestamp":
		if d == sqlrun.SQLServer {
			return kindBytes // Its old name for rowversion.
		}
		return kindStamp
	}
	return kindUnknown
}

// A slot is a use of an argument, with the type that it must fit.
type slot struct {
	sqlrun.Use
	kind kind
	// length, if positive, is where the server would silently cut text.
	length int
	// narrow is the collation of a type of SQL Server that lacks some characters.
	narrow string
	// choices is the type of an ENUM or SET, which lists its values.
	choices string
	utc     bool
}

// A value is an argument as it is sent. Its kind is set only where the SQL must name its type.
type value struct {
	// arg is nil, a string, an int64, a float64 or bytes.
	arg  any
	kind kind
	// whole and scale count a decimal's digits before and after the point.
	whole, scale int
	time         time.Time
	name, narrow string
}

// maxDigits before the point leave MySQL's decimal its 30 after it. SQL Server's has 38 in all.
const maxDigits = 35

var wholeNumber = regexp.MustCompile(`^\s*\+?\d+\s*$`)

// bind refuses what the server would accept but might misread. Its errors quote no value, since one may be redacted.
func (s slot) bind(arg any) (value, error) {
	if arg == nil {
		if s.kind == kindBytes {
			return value{kind: kindBytes}, nil
		}
		return value{}, nil
	}
	if s.kind == kindBytes && envelope.IsFile(arg) {
		file, err := envelope.FileIn(arg)
		return value{arg: file.Content, kind: kindBytes}, err
	}
	text, isText := arg.(string)
	inner, holdsJSON := envelope.JSONIn(text)
	if holdsJSON && s.kind == kindJSON {
		arg = inner
	}
	if _, isList := arg.([]any); s.WholeList && (isList || holdsJSON && strings.HasPrefix(strings.TrimSpace(text), "[")) {
		return value{}, errors.New("it is a list, which IN would take for one value: select its items with JSON_TABLE on MySQL, or OPENJSON on SQL Server")
	}
	if !isText || s.kind == kindJSON {
		encoded, err := envelope.Encode(arg)
		if err != nil {
			return value{}, err
		}
		text = string(encoded)
	}
	_, isNumber := arg.(json.Number)
	_, isBool := arg.(bool)
	switch {
	case s.kind.numeric(), s.kind == kindUnknown && (isNumber || isBool):
		return s.number(text)
	case s.kind >= kindDate:
		return s.time(strings.TrimSpace(text))
	case s.kind == kindUUID:
		id, err := uuid.Parse(strings.TrimSpace(text))
		if err != nil {
			return value{}, errors.New("it is not a GUID")
		}
		return value{arg: id.String()}, nil
	case s.kind == kindBytes:
		digits, marked := strings.CutPrefix(text, `\x`)
		bytes, err := hex.DecodeString(digits)
		if err != nil || !marked && text != "" {
			return value{}, errors.New(`text could stand for bytes in several ways: send \x and hex, or decode it in the SQL`)
		}
		return value{arg: bytes, kind: kindBytes}, nil
	case s.choices != "" && wholeNumber.MatchString(text) && !strings.Contains(s.choices, "'"+text+"'"):
		return value{}, errors.New("it is none of the values of its ENUM or SET, which would take a number for a place in its list")
	case s.length > 0 && len(text) > s.length && len(utf16.Encode([]rune(text))) > s.length:
		return value{}, fmt.Errorf("it is longer than the %d characters of its parameter, which would cut it", s.length)
	}
	return value{arg: text, name: s.Arg, narrow: s.narrow}, nil
}

func (s slot) number(text string) (value, error) {
	if truth, ok := envelope.BoolIn(text); ok && (s.kind == kindInteger || s.kind == kindUnknown) {
		text = map[bool]string{false: "0", true: "1"}[truth]
	}
	plain, err := envelope.PlainNumber(strings.TrimPrefix(strings.TrimSpace(text), "+"))
	if err != nil {
		return value{}, errors.New("it is not a plain number, such as 1234.50")
	}
	whole, fraction, _ := strings.Cut(strings.TrimPrefix(plain, "-"), ".")
	integer, notInteger := strconv.ParseInt(plain, 10, 64)
	switch {
	case s.kind == kindFloat:
		f, err := strconv.ParseFloat(plain, 64)
		if err != nil {
			return value{}, errors.New("it is too large for a float")
		}
		return value{arg: f}, nil
	case s.kind == kindInteger && fraction != "":
		return value{}, errors.New("it has a fraction, which its integer type would round away")
	case len(whole) > maxDigits:
		return value{}, fmt.Errorf("it has more than %d digits before the point", maxDigits)
	case notInteger == nil && s.kind != kindDecimal:
		return value{arg: integer}, nil
	}
	return value{arg: plain, kind: kindDecimal, whole: len(whole), scale: len(fraction)}, nil
}

var isoTime = regexp.MustCompile(`(?i)^(\d{4}-\d\d-\d\d)?(?:(?:^|[t ])(\d\d:\d\d)(:\d\d(?:\.\d+)?)? ?(z|[-+]\d\d:\d\d)?)?$`)

const (
	// SQL Server keeps seven digits of a second, and MySQL rounds or cuts the last.
	clockLayout    = "15:04:05.9999999"
	dateTimeLayout = "2006-01-02T" + clockLayout
)

var errUnclearTime = errors.New("it is not a date or time in ISO form, such as 2026-09-04 or 2026-09-04T10:00:00; read another form with parseTime")

// time follows the rules that hold for Postgres.
func (s slot) time(text string) (value, error) {
	m := isoTime.FindStringSubmatch(text)
	if m == nil || m[1] == "" && s.kind != kindClock || m[2] == "" && s.kind == kindClock {
		return value{}, errUnclearTime
	}
	zone := strings.ToUpper(m[4])
	t, err := time.Parse(time.RFC3339Nano, cmp.Or(m[1], "2000-01-01")+"T"+cmp.Or(m[2], "00:00")+cmp.Or(m[3], ":00")+cmp.Or(zone, "Z"))
	_, offset := t.Zone()
	switch midnight := t.Format(clockLayout) == "00:00:00"; {
	case err != nil:
		return value{}, errUnclearTime
	case zone != "" && (s.kind == kindInstant || s.kind == kindStamp):
		return value{arg: t.Format(dateTimeLayout + "-07:00"), kind: kindInstant, time: t}, nil
	case s.kind == kindInstant:
		return value{}, errors.New("it has no time zone, and its type needs one; add Z or an offset, or name the zone in parseTime")
	case s.kind == kindDate && (zone == "" || midnight):
		return value{arg: t.Format(time.DateOnly), kind: kindDate}, nil
	case zone != "" && (s.kind == kindDate || offset != 0 || !s.utc):
		return value{}, errors.New("it has a time zone, which its type would drop; name the zone to keep it in, as in formatTime(TIME, 'yyyy-MM-dd HH:mm:ss', 'Europe/Berlin')")
	case s.kind == kindClock:
		return value{arg: t.Format(clockLayout), kind: kindClock}, nil
	}
	return value{arg: t.Format(dateTimeLayout), kind: kindDateTime}, nil
}
