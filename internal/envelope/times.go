package envelope

import (
	"regexp"
	"strings"
	"time"
)

// A TimeForm is a way to write the times in a key. The zero value is the normal
// form: UTC, with Z, and no trailing zeros.
type TimeForm struct {
	asSent bool
	// digits is the least in a fraction.
	digits int
	zone   zoneForm
}

type zoneForm int

const (
	zulu zoneForm = iota
	zeroOffset
	ownOffset
)

// OldTimeForms are those that a key of schema 3, which kept a time as it was
// sent, is likely to have: this message's own, and those of the usual serialisers.
var OldTimeForms = func() []TimeForm {
	forms := []TimeForm{{asSent: true}}
	for _, digits := range []int{0, 3, 6, 7} {
		forms = append(forms, TimeForm{digits: digits}, TimeForm{digits: digits, zone: zeroOffset}, TimeForm{digits: digits, zone: ownOffset})
	}
	return forms
}()

const (
	wallClock = `(\d{4}-\d\d-\d\d)([Tt ])(\d\d:\d\d:\d\d)`
	// Other minutes, or a bare -01, are more likely an id that was joined to the time.
	zoneText = `([Zz]|[+-]\d\d:(?:00|15|30|45))`
)

var (
	// joinedTime finds a time within other text. Its first and last groups are what stands around it.
	joinedTime = regexp.MustCompile(`(^|\D)` + wallClock + `(?:\.(\d+))?` + zoneText + `($|[^\pL\d])`)
	// loneTime has the same groups, and matches the forms that are certain only with nothing around them.
	loneTime = regexp.MustCompile(`^()` + wallClock + `(?:\.(\d+))? ?(|Z|[+-]\d\d:\d\d|[+-]\d\d(?:00|15|30|45)?)()$`)
)

// write returns text with its times in this form, and reports whether it has any.
func (f TimeForm) write(text string) (string, bool) {
	if strings.Count(text, ":") < 2 && !strings.Contains(text, "/Date(") {
		return text, false
	}
	sent := text
	text = trim(text)
	if at, ok := ReadTime(text); ok && jsonDate.MatchString(text) {
		text = at.UTC().Format(time.RFC3339Nano)
	}
	pattern := joinedTime
	if loneTime.MatchString(text) {
		pattern = loneTime
	}
	var out strings.Builder
	found := false
	for m := pattern.FindStringSubmatchIndex(text); m != nil; m = pattern.FindStringSubmatchIndex(text) {
		group := func(n int) string { return text[max(m[2*n], 0):max(m[2*n+1], 0)] }
		start, end := m[3], m[14]
		written, ok := f.format(group(2), group(3), group(4), group(5), group(6))
		if !ok || endsSpan(group(6), text[end:]) {
			ok, written = false, text[start:end]
		}
		out.WriteString(text[:start] + written)
		text, found = text[end:], found || ok
	}
	if !found || f.asSent {
		return sent, found
	}
	return out.String() + text, true
}

// endsSpan reports whether what looks like an offset is the end of a span, as in 09:00:00-17:00
// or 09:00:00-11:00:00. Read as offsets, different spans would become one instant.
func endsSpan(zone, rest string) bool {
	return strings.HasPrefix(zone, "-") && (zone[1:3] > "12" || strings.HasPrefix(rest, ":00"))
}

func (f TimeForm) format(date, separator, clock, fraction, zone string) (string, bool) {
	at, ok := ReadTime(date + "T" + clock + zone)
	switch {
	case zone == "":
		// Serialisers pad to these lengths. Any other may be a number that was joined to the time.
		return date + "T" + clock + f.fraction(fraction), len(fraction)%3 == 0 || len(fraction) == 7
	case zone[0] == '-' && !strings.Contains(zone, ":") && separator != " ":
		return "", false
	case f.zone != ownOffset:
		at = at.UTC()
	}
	zone = "Z"
	if f.zone != zulu {
		zone = at.Format("-07:00")
	}
	return at.Format("2006-01-02T15:04:05") + f.fraction(fraction) + zone, ok
}

func (f TimeForm) fraction(digits string) string {
	digits = strings.TrimRight(digits, "0")
	digits += strings.Repeat("0", max(f.digits-len(digits), 0))
	return strings.TrimSuffix("."+digits, ".")
}

// Content returns a copy of content with its times in this form, and reports whether it has any.
func (f TimeForm) Content(content map[string]any) (_ map[string]any, hasTime bool) {
	written := make(map[string]any, len(content))
	for name, member := range content {
		written[name] = mapText(member, func(text string) any {
			timed, found := f.write(text)
			hasTime = hasTime || found
			if found && (name == "entityId" || name == "entityVersion") && text == lower(text) {
				return lower(timed) // As Envelope.Content has them.
			}
			return timed
		})
	}
	return written, hasTime
}

// Plain returns content without the differences that serialisers make: with its
// times in normal form, and the objects and lists that came as text opened.
func Plain(content any) any {
	return mapText(content, func(text string) any {
		if held, ok := JSONIn(text); ok {
			return Plain(held)
		}
		text, _ = TimeForm{}.write(text)
		return text
	})
}

// mapText copies a value, with each text in it replaced.
func mapText(value any, replace func(string) any) any {
	switch v := asJSON(value).(type) {
	case string:
		return replace(v)
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = mapText(item, replace)
		}
		return items
	case map[string]any:
		members := make(map[string]any, len(v))
		for name, member := range v {
			members[name] = mapText(member, replace)
		}
		return members
	default:
		return v
	}
}
