package sqlrun

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type tokenKind int

const (
	symbol tokenKind = iota
	// word is a keyword or a bare name, in lower case.
	word
	quotedName
	literal
	// namedArg is @name and numberedArg is $1.
	namedArg
	numberedArg
	// variable is one of the server's own: @@name, MySQL's @`name`, or a name that T-SQL declares.
	variable
)

// A token's text has no quotes. start and end are its place in the source.
type token struct {
	kind       tokenKind
	text       string
	start, end int
}

// is reports whether t is one of these keywords or symbols.
func (t token) is(texts ...string) bool {
	return (t.kind == word || t.kind == symbol) && slices.Contains(texts, t.text)
}

func (t token) isName() bool { return t.kind == word || t.kind == quotedName }

// Text is SQL split into tokens, without its comments.
type Text struct {
	dialect Dialect
	source  string
	tokens  []token
	// LineComments are those that run to the end of their line.
	LineComments []string
	// unclosed says that a quote or a comment is left open.
	unclosed bool
}

// Postgres takes every character outside ASCII for a letter.
const letter = `A-Za-z_\x{80}-\x{10FFFF}`

var (
	nextToken = [...]*regexp.Regexp{
		Postgres: regexp.MustCompile(`(?s)^(?:[\s\v]+|--[^\r\n]*|/\*|[eE]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|"(?:[^"]|"")*"` +
			`|\$(?:[` + letter + `][\d` + letter + `]*)?\$|\$\d+|@[A-Za-z_]\w*|[` + letter + `][\d$` + letter + `]*|.)`),
		MySQL: regexp.MustCompile(`(?s)^(?:[\s\v]+|(?:--[ \t]|#)[^\r\n]*|--\r?(?m:$)|/\*M?!|/\*.*?\*/|/\*|'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*"` +
			`|@?\x60(?:[^\x60]|\x60\x60)*\x60|@@?[A-Za-z_]\w*|[` + letter + `][\d$` + letter + `]*|.)`),
		SQLServer: regexp.MustCompile(`(?s)^(?:[\s\v]+|--[^\r\n]*|/\*|'(?:[^']|'')*'|"(?:[^"]|"")*"|\[(?:[^\]]|\]\])*\]` +
			`|@@?[A-Za-z_]\w*|[#` + letter + `][\d$#@` + letter + `]*|.)`),
	}
	startsWord = regexp.MustCompile(`^[` + letter + `]`)
)

// Scan splits SQL into tokens as Postgres does.
func Scan(source string) Text { return Postgres.Scan(source) }

// Scan splits SQL into tokens as the dialect's server does.
func (d Dialect) Scan(source string) Text {
	t := Text{dialect: d, source: source}
	for rest := source; rest != "" && !t.unclosed; {
		start, text := len(source)-len(rest), nextToken[d].FindString(rest)
		rest = rest[len(text):]
		kind, closed := symbol, true
		switch first, last := text[0], text[len(text)-1]; {
		case first <= ' ':
			continue
		case strings.HasPrefix(text, "--"), first == '#' && d == MySQL:
			t.LineComments = append(t.LineComments, text)
			continue
		case text == "/*":
			rest, closed = skipComment(rest)
			t.unclosed = !closed
			continue
		case text == "/*!", text == "/*M!":
			text = executableComment
		case strings.HasPrefix(text, "/*"):
			continue
		case len(text) == 1 && !startsWord.MatchString(text):
			closed = !strings.Contains(d.quotes(), text)
		case first == '$' && last == '$':
			kind = literal
			text, rest, closed = strings.Cut(rest, text)
		case first == '$':
			kind = numberedArg
		case first == '@' && (text[1] == '@' || text[1] == '`'):
			kind = variable
		case first == '@':
			kind, text = namedArg, text[1:]
		case last == '\'':
			kind, text = literal, strings.ReplaceAll(text[strings.IndexByte(text, '\'')+1:len(text)-1], "''", "'")
		case last == '"', last == '`', last == ']':
			quote := string(last)
			kind, text = quotedName, strings.ReplaceAll(text[1:len(text)-1], quote+quote, quote)
		default:
			kind, text = word, strings.Map(lowerASCII, text)
		}
		t.tokens, t.unclosed = append(t.tokens, token{kind, text, start, len(source) - len(rest)}), !closed
	}
	for t.at(0).is(";") {
		t.tokens = t.tokens[1:]
	}
	for t.at(len(t.tokens) - 1).is(";") {
		t.tokens = t.tokens[:len(t.tokens)-1]
	}
	if d == SQLServer {
		t.markVariables()
	}
	return t
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}

// skipComment skips to the end of a block comment. They nest.
func skipComment(text string) (rest string, closed bool) {
	for depth := 1; len(text) >= 2; {
		switch text[:2] {
		case "/*":
			depth, text = depth+1, text[2:]
		case "*/":
			depth, text = depth-1, text[2:]
			if depth == 0 {
				return text, true
			}
		default:
			text = text[1:]
		}
	}
	return "", false
}

// at returns an empty token outside the text.
func (t Text) at(i int) token {
	if i < 0 || i >= len(t.tokens) {
		return token{}
	}
	return t.tokens[i]
}

func (t Text) has(texts ...string) bool {
	return slices.ContainsFunc(t.tokens, func(k token) bool { return k.is(texts...) })
}

// Source is the SQL as it was written.
func (t Text) Source() string { return t.source }

// Args returns the name of each argument once, in the order of their first uses.
func (t Text) Args() (names []string) {
	for _, k := range t.tokens {
		if k.kind == namedArg && !slices.Contains(names, k.text) {
			names = append(names, k.text)
		}
	}
	return names
}

// Replace returns the SQL with each use of an argument, in turn, replaced by what with returns.
func (t Text) Replace(with func(name string) string) string {
	var out strings.Builder
	done := 0
	for _, k := range t.tokens {
		if k.kind == namedArg {
			out.WriteString(t.source[done:k.start] + with(k.text))
			done = k.end
		}
	}
	return out.String() + t.source[done:]
}

// Numbered turns @name into $1, $2 and so on, and returns the names in that order.
func (t Text) Numbered() (sql string, names []string) {
	names = t.Args()
	return t.Replace(func(name string) string { return "$" + strconv.Itoa(slices.Index(names, name)+1) }), names
}

// loneInList returns the numbers of the parameters that are all of an IN (...).
func (t Text) loneInList() map[int]bool {
	numbers := map[int]bool{}
	for i, k := range t.tokens {
		if k.kind == numberedArg && t.at(i-2).is("in") && t.at(i-1).is("(") && t.at(i+1).is(")", ":") {
			n, _ := strconv.Atoi(k.text[1:]) // Postgres has accepted the number.
			numbers[n] = true
		}
	}
	return numbers
}
