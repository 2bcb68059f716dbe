package envelope

import (
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A typed key with n colons can be read in 2^n ways; past this, only the two extremes are tried.
const maxGuessedColons = 6

// Typed returns the stored keys that a key typed by a person may mean, the
// likeliest first: as semel prints it, or as the sender wrote it, where any
// colon may be inside a part or between two.
func (r KeyRule) Typed(key string) []string {
	key = strings.ToValidUTF8(trim(key), "\uFFFD")
	if key == "" {
		return nil
	}
	var keys []string
	add := func(stored string) {
		if !slices.Contains(keys, stored) {
			keys = append(keys, stored)
		}
	}
	if hash := strings.ToLower(key); looksHashed(hash) && !strings.ContainsFunc(hash, unicode.IsControl) {
		add(hash)
	}
	normalTimes, _ := TimeForm{}.write(key)
	for _, key := range slices.Compact([]string{key, normalTimes}) {
		pieces := strings.Split(key, ":")
		if printed, ok := unescape(pieces); ok {
			add(r.join(printed, false).Stored)
		}
		add(r.join(pieces, false).Stored)
		add(r.join([]string{key}, false).Stored)
		if colons := len(pieces) - 1; colons <= maxGuessedColons {
			for inside := range 1 << colons {
				add(r.join(regroup(pieces, inside), false).Stored)
			}
		}
	}
	return keys
}

func unescape(pieces []string) ([]string, bool) {
	plain := make([]string, len(pieces))
	for i, piece := range pieces {
		text, err := url.PathUnescape(piece)
		if err != nil || !utf8.ValidString(text) {
			return nil, false
		}
		plain[i] = text
	}
	return plain, true
}

// regroup puts back each colon whose bit is set in inside.
func regroup(pieces []string, inside int) []string {
	groups := []string{pieces[0]}
	for i, piece := range pieces[1:] {
		if inside&(1<<i) != 0 {
			groups[len(groups)-1] += ":" + piece
		} else {
			groups = append(groups, piece)
		}
	}
	return groups
}
