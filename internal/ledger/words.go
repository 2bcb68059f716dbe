package ledger

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// escape is the pattern for a colon, a percent sign or a control character, as a key or an entity holds it.
const escape = `%(?:3a|25|[01][0-9a-f]|7f|c2%[89][0-9a-f])`

var escapes = regexp.MustCompile(escape)

// Words is text as a search compares it: in lower case, with one space for each run of other signs than letters and digits.
func Words(text string) string {
	text = strings.ToLower(text)
	if strings.Contains(text, "%") {
		text = escapes.ReplaceAllString(text, " ")
	}
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) && !unicode.IsMark(r) }), " ")
}

// opaque matches a GUID or a digest, whose inner words nobody searches for.
var opaque = regexp.MustCompile(`^(?:[0-9a-f]{8}(?: [0-9a-f]{4}){3} [0-9a-f]{12}|[0-9a-f]{32,})\b`)

// appendTails adds the words of text from each word on, and from the number in a word such as so001042.
func appendTails(tails []string, text string) []string {
	for rest := Words(text); rest != ""; {
		tails = append(tails, rest)
		word, _, _ := strings.Cut(rest, " ")
		if id := opaque.FindString(rest); id != "" {
			word = id
		} else if digits := strings.TrimLeftFunc(word, unicode.IsLetter); strings.Trim(digits, "0123456789") == "" {
			for _, number := range []string{digits, strings.TrimLeft(digits, "0")} {
				if number != "" && number != word {
					tails = append(tails, rest[len(word)-len(number):])
				}
			}
		}
		rest = strings.TrimPrefix(rest[len(word):], " ")
	}
	return tails
}

// IDs are what an intent is searched by.
type IDs struct{ Key, Entity, EventID, RunID string }

// tails are the texts whose starts find the intent.
func (i IDs) tails() []string {
	return append(appendTails(appendTails(nil, i.Key), i.Entity), Words(i.EventID), Words(i.RunID))
}

// A Fit is how well ids fit a search.
type Fit int

// The fits, the worst first.
const (
	NoFit Fit = iota
	// Prefix is a fit that ends inside a word.
	Prefix
	WholeWords
)

// Fit compares the ids with what Words has made of a search.
func (i IDs) Fit(words string) (best Fit) {
	for _, tail := range i.tails() {
		switch rest, found := strings.CutPrefix(tail, words); {
		case found && (rest == "" || rest[0] == ' '):
			return WholeWords
		case found:
			best = Prefix
		}
	}
	return best
}

func cutTerm(text string) string { return strings.ToValidUTF8(text[:min(len(text), termBytes)], "") }

// terms are the fewest by which all of the tails are found. The operation's name, which is in each default key, has a filter of its own.
func (i IDs) terms(operation string) []string {
	all, name := i.tails(), Words(operation)
	var ignored []string
	if at := strings.LastIndex(Words(i.Key)+" ", " "+name+" "); at > 0 && strings.Contains(strings.ToLower(i.Key), ":"+strings.ToLower(operation)) {
		if tail := Words(i.Key)[at+1:]; tail == name || strings.HasPrefix(tail, name+" v") {
			ignored = appendTails(nil, tail)
		}
	}
	for _, tail := range ignored {
		if at := slices.Index(all, tail); at >= 0 {
			all[at] = ""
		}
	}
	all = column(all, cutTerm)
	slices.Sort(all)
	var terms []string
	for n, term := range all {
		if term != "" && (n == len(all)-1 || !strings.HasPrefix(all[n+1]+" ", term+" ")) {
			terms = append(terms, term)
		}
	}
	return terms
}

// roughly is a regular expression for all ids that may fit words, and few others. Postgres's lower() knows only ASCII here.
func roughly(words string) string {
	const between = "[^0-9a-z]|" + escape
	pattern := regexp.MustCompile(`[^0-9a-z]+`).ReplaceAllString(words, "(?:"+between+")+")
	if strings.ContainsFunc(words, func(r rune) bool { return r > unicode.MaxASCII }) {
		return pattern
	}
	if words[0] <= '9' {
		return "(^|" + between + ")[a-z]*0*" + pattern
	}
	return "(^|" + between + ")" + pattern
}

// lookups are the terms under which to look for words. Long keys often start alike, so
// those words that a term would cut off are also looked for by themselves.
func lookups(words string) []string {
	all, tails := []string{cutTerm(words)}, appendTails(nil, words)
	if at := slices.IndexFunc(tails, func(tail string) bool { return len(tail) <= termBytes }); at > 0 {
		all = append(all, tails[at])
	}
	return all
}
