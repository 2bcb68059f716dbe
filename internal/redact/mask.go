package redact

import (
	"cmp"
	"encoding/json"
	"html"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/semel/semel/internal/envelope"
)

const (
	// A value shorter than this is masked only as a whole word, or it would match inside most texts.
	shortValue = 4
	// Errors cut long values short. This much of a value's start is masked before an ellipsis,
	// and longStart of it anywhere.
	cutStart  = 8
	longStart = 32
)

var (
	word    = regexp.MustCompile(`[\pL\pN]+`)
	number  = regexp.MustCompile(`^-?[\d.]+$`)
	xmlText = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	// typeset matches a number as the schema validator prints it: 1,234.5 or 1.234567×10⁰⁶.
	typeset = regexp.MustCompile(`\d(\.\d+)?×10[⁻\p{No}]+|\d{1,3}(,\d{3})+(\.\d+)?`)
)

// figures returns a number's first significant digits, as many as survive a float.
func figures(number string) string {
	number, _, _ = strings.Cut(number, "×")
	digits := strings.TrimLeft(strings.NewReplacer(",", "", ".", "", "-", "").Replace(number), "0")
	return strings.TrimRight(digits[:min(len(digits), 12)], "0")
}

// A Mask hides one intent's secret values wherever they appear. It is not for concurrent use.
type Mask struct {
	policy Policy
	// blind says that the secret values are not known, so any text might hold one.
	blind bool
	// values has every spelling of every secret value.
	values map[string]bool
	// numbers has the figures of those that are numbers.
	numbers map[string]bool
	// sorted and long are made from values when they are first needed.
	sorted []string
	long   *strings.Replacer
}

// LearnOutput adds the secrets in a step's output or answer.
func (m *Mask) LearnOutput(step string, output any) {
	output = plain(output)
	m.learnAt(m.policy.outside, map[string]any{Steps: map[string]any{step: output}, Response: output})
}

// LearnAnswer adds the secrets in what is stored of an answer that has not become an output.
func (m *Mask) LearnAnswer(answer any) {
	answer = plain(answer)
	m.learnCredentials(answer)
	members(answer, func(name string, _ any) bool { return m.policy.answerNames[strings.ToLower(name)] }, m.learn)
}

// LearnRequest adds the credentials in a stored request.
func (m *Mask) LearnRequest(request any) { m.learnCredentials(plain(request)) }

// LearnResult adds the secrets in the intent's result.
func (m *Mask) LearnResult(result any) {
	m.learnAt(m.policy.outside, map[string]any{Result: plain(result)})
}

// LearnProperties adds the secrets in the message's application properties.
func (m *Mask) LearnProperties(properties any) {
	m.learnAt(m.policy.outside, map[string]any{Properties: plain(properties)})
}

// plain turns stored JSON, or a Go handler's own type, into users' JSON.
func plain(value any) any {
	text, err := envelope.Encode(value)
	if err != nil {
		return value
	}
	value, _ = envelope.Decode(text) // What Encode wrote can be read.
	return value
}

func (m *Mask) learnAt(paths envelope.Ignore, value map[string]any) {
	paths.Replace(value, func(secret any) any {
		leaves(secret, m.learn)
		return secret
	})
	m.learnCredentials(value)
}

func (m *Mask) learnCredentials(value any) {
	members(value, isCredential, func(secret string) {
		// Hiding a PIN of 1 wherever a 1 appears would tell what it is.
		if len(secret) >= shortValue {
			m.learn(secret)
		}
	})
}

// leaves visits each text and number in value.
func leaves(value any, visit func(string)) {
	switch v := value.(type) {
	case map[string]any:
		for _, member := range v {
			leaves(member, visit)
		}
	case []any:
		for _, item := range v {
			leaves(item, visit)
		}
	case json.Number:
		digits, _ := envelope.PlainNumber(string(v)) // One that has no plain form is known as written.
		visit(digits)
		visit(string(v))
	case string:
		visit(v)
		if inner, ok := envelope.JSONIn(v); ok {
			leaves(inner, visit)
		}
	}
}

// members visits the texts and numbers of the members, at any depth, that are secret.
func members(value any, secret func(name string, value any) bool, visit func(string)) {
	switch v := value.(type) {
	case map[string]any:
		for name, member := range v {
			if secret(name, member) {
				leaves(member, visit)
			} else {
				members(member, secret, visit)
			}
		}
	case []any:
		for _, item := range v {
			members(item, secret, visit)
		}
	case string:
		if inner, ok := envelope.JSONIn(v); ok {
			members(inner, secret, visit)
		}
	}
}

// learn notes a value in the spellings that it has in keys, URLs, SQL, XML and quoted JSON.
func (m *Mask) learn(value string) {
	value = strings.TrimSpace(value)
	if value == "" || value == Masked {
		return
	}
	if number.MatchString(value) {
		m.numbers[figures(value)] = true
	}
	quoted, _ := envelope.Encode(value) // A string always encodes.
	forHTML, _ := json.Marshal(value)
	query, goQuoted := url.QueryEscape(value), strconv.Quote(value)
	asID, _ := envelope.Entity(envelope.Part{Value: value}) // One that is no id is never stored as one.
	inner := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	for _, text := range []string{
		value, cmp.Or(asID, value), strings.ToLower(value), strings.ToUpper(value), query, strings.ReplaceAll(query, "+", "%20"), url.PathEscape(value),
		inner(string(quoted)), inner(string(forHTML)), inner(goQuoted), strings.ReplaceAll(value, "'", "''"),
		strings.NewReplacer(`\"`, `"`, "'", `\'`).Replace(inner(goQuoted)), // as the schema validator quotes
		xmlText.Replace(value), html.EscapeString(value),
		strings.NewReplacer(`"`, "&quot;").Replace(xmlText.Replace(value)), strings.NewReplacer(`"`, "&quot;", "'", "&apos;").Replace(xmlText.Replace(value)),
	} {
		m.values[text] = true
	}
	m.long = nil
}

func (m *Mask) prepare() {
	if m.long != nil {
		return
	}
	m.sorted = slices.Sorted(maps.Keys(m.values))
	var pairs []string
	// The longest goes first, so that no value leaves the rest of one that it begins.
	for _, text := range slices.SortedFunc(slices.Values(m.sorted), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		if utf8.RuneCountInString(text) >= shortValue {
			pairs = append(pairs, text, Masked)
		}
	}
	// A text may have been masked before.
	m.long = strings.NewReplacer(append([]string{Masked, Masked}, pairs...)...)
}

// Text hides the values at the paths, and those of members named like credentials, wherever they appear.
func (m *Mask) Text(text string) string {
	if m.blind && text != "" {
		return Masked
	}
	return m.ID(text)
}

// ID is Text for an id that intents are searched by, which even a blind mask lets through.
func (m *Mask) ID(text string) string {
	if m.values[text] {
		return Masked
	}
	text = inText(text, m.policy.answerNames)
	if len(m.values) == 0 {
		return text
	}
	m.prepare()
	if len(m.numbers) > 0 {
		text = typeset.ReplaceAllStringFunc(text, func(n string) string {
			if m.numbers[figures(n)] {
				return Masked
			}
			return n
		})
	}
	return word.ReplaceAllStringFunc(m.long.Replace(m.starts(text)), func(w string) string {
		if m.values[w] && "["+w+"]" != Masked {
			return Masked
		}
		return w
	})
}

// starts hides the starts of values that were cut short.
func (m *Mask) starts(text string) string {
	var out strings.Builder
	for text != "" {
		n := m.sharedStart(text)
		rest := strings.TrimLeft(text[n:], `"'`)
		if n >= longStart || n >= cutStart && (strings.HasPrefix(rest, "...") || strings.HasPrefix(rest, "…")) {
			out.WriteString(Masked)
		} else {
			_, n = utf8.DecodeRuneInString(text)
			out.WriteString(text[:n])
		}
		text = text[n:]
	}
	return out.String()
}

// sharedStart returns how many bytes at the start of text are also the start of a value.
func (m *Mask) sharedStart(text string) (longest int) {
	at, _ := slices.BinarySearch(m.sorted, text)
	for _, value := range m.sorted[max(at-1, 0):min(at+1, len(m.sorted))] {
		n := 0
		for n < min(len(value), len(text)) && value[n] == text[n] {
			n++
		}
		longest = max(longest, n)
	}
	for longest > 0 && longest < len(text) && !utf8.RuneStart(text[longest]) {
		longest--
	}
	return longest
}
