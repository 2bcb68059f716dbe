package envelope

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxKeyBytes = 200
	hashPrefix  = "sha256:"
)

// KeyRule is an operation's choice of how keys are compared and stored.
type KeyRule struct {
	CaseSensitive, Hash bool
	// AllowPlaceholders takes ids such as "null" and "order-" at their word. It changes no key.
	AllowPlaceholders bool
	// Times is set only to find the keys of schema 3.
	Times TimeForm
}

// KeyRules lists the ways in which a key can be stored.
var KeyRules = [...]KeyRule{{}, {CaseSensitive: true}, {Hash: true}, {CaseSensitive: true, Hash: true}}

// Key identifies an intent within its operation.
type Key struct {
	// Stored is in normal form, at most 200 bytes, and free of control characters.
	Stored string
	// Spelling digests the letter case of parts in which that may matter. Two
	// keys with one Stored and different Spelling may be different keys.
	Spelling string
	// HasTime says that a part holds a time.
	HasTime bool
}

// Key joins parts into a key. Parts that differ in normal form never give one key.
func (r KeyRule) Key(parts []Part) (Key, error) {
	if len(parts) == 0 {
		return Key{}, invalid("the key has no parts; give the operation at least one")
	}
	pieces, hasTime := make([]string, 0, 4), false
	for _, part := range parts {
		text, err := r.idWithTimes(part, len(parts) == 1, &hasTime)
		if err != nil {
			return Key{}, err
		}
		pieces = append(pieces, text)
	}
	return r.join(pieces, hasTime), nil
}

// idWithTimes is id with its times in the rule's form. It sets hasTime if there are any.
func (r KeyRule) idWithTimes(part Part, whole bool, hasTime *bool) (string, error) {
	text, err := r.id(part, whole)
	text, found := r.Times.write(text)
	*hasTime = *hasTime || found
	return text, err
}

// DefaultKey returns the key of an operation with no recipe of its own:
// idempotencyKey, else eventId:operation:vN. Both are split at every colon, so
// a sender that writes the second form out by itself gets the same key, also if it
// writes one of the operation's otherNames. A null idempotencyKey or entityVersion
// counts as absent; a blank one is refused.
func (r KeyRule) DefaultKey(e *Envelope, operation string, otherNames ...string) (Key, error) {
	if value := e.Body["idempotencyKey"]; value != nil {
		return r.explicitKey(value, operation, otherNames)
	}
	if e.Body["eventId"] == nil {
		return Key{}, invalid("eventId is missing or null, and there is no idempotencyKey; send one of them, or give the operation a key")
	}
	hasTime := false
	event, err := r.idWithTimes(Part{"eventId", e.Body["eventId"]}, true, &hasTime)
	if err != nil {
		return Key{}, err
	}
	pieces := append(slices.AppendSeq(make([]string, 0, 4), strings.SplitSeq(event, ":")), operation)
	if value := e.Body["entityVersion"]; value != nil {
		version, err := r.idWithTimes(Part{"entityVersion", value}, true, &hasTime)
		if err != nil {
			return Key{}, err
		}
		pieces = appendVersion(pieces, "v"+normal(version), operation)
	}
	return r.join(pieces, hasTime), nil
}

// nameAt finds the piece in which a default key has one of these names. It is 0 if there is none.
func nameAt(pieces []string, operation string, otherNames []string) int {
	for i := len(pieces) - 1; i > 0; i-- {
		if i < len(pieces)-1 && !strings.HasPrefix(lower(trim(pieces[i+1])), "v") {
			continue
		}
		if isName(pieces[i], operation) || slices.ContainsFunc(otherNames, func(name string) bool { return isName(pieces[i], name) }) {
			return i
		}
	}
	return 0
}

func isName(piece, name string) bool { return lower(normal(piece)) == lower(normal(name)) }

// rename puts operation in place of one of otherNames, where a default key has its name.
func rename(pieces []string, operation string, otherNames []string) []string {
	if len(otherNames) == 0 {
		return pieces
	}
	i := nameAt(pieces, operation, otherNames)
	if i == 0 || isName(pieces[i], operation) {
		return pieces
	}
	return slices.Concat(pieces[:i], []string{operation}, pieces[i+1:])
}

// Renamed is a typed default key as it would be if the operation had that name, and not one of otherNames.
func Renamed(key, operation string, otherNames []string) string {
	return strings.Join(rename(strings.Split(key, ":"), operation, otherNames), ":")
}

// Apart returns a second key, for work whose usual key is held by different work from another recipe.
func (r KeyRule) Apart(key Key, recipe string) Key {
	tag := DigestOf(recipe)
	key.Stored = shorten(key.Stored+":~"+hex.EncodeToString(tag[:3]), r.Hash)
	return key
}

// appendVersion keeps a key readable in one way only: the last piece that
// equals the operation is the operation. A version that would break that rule
// stays whole, behind a mark that makes it differ.
func appendVersion(pieces []string, version, operation string) []string {
	operation = lower(normal(operation))
	for piece := range strings.SplitSeq(version, ":") {
		if lower(normal(piece)) == operation {
			return append(pieces, "v:"+version)
		}
	}
	return slices.AppendSeq(pieces, strings.SplitSeq(version, ":"))
}

func (r KeyRule) explicitKey(value any, operation string, otherNames []string) (Key, error) {
	text, err := Part{"idempotencyKey", value}.text()
	if err != nil {
		return Key{}, err
	}
	pieces := strings.Split(text, ":")
	// A null that a workflow joins into text leaves a gap, and events with that gap would merge.
	if i := slices.IndexFunc(pieces, func(piece string) bool { return trim(piece) == "" }); i >= 0 {
		return Key{}, invalid("part %d of idempotencyKey, which is split at colons, is blank; check the value that the sender puts there", i+1)
	}
	for i, piece := range pieces {
		if _, err := r.id(Part{"idempotencyKey", piece}, i == 0); err != nil {
			return Key{}, err
		}
	}
	if _, err := r.id(Part{"idempotencyKey", text}, true); err != nil {
		return Key{}, err
	}
	pieces, hasTime := r.Times.writePieces(pieces, operation, otherNames)
	return r.join(rename(pieces, operation, otherNames), hasTime), nil
}

// writePieces is write for a key that was split at every colon, those of its times too.
// Where it has the form of a default key, its event and its version each stand alone, as they do there.
func (f TimeForm) writePieces(pieces []string, operation string, otherNames []string) (_ []string, hasTime bool) {
	write := func(mark string, pieces []string) []string {
		text, found := f.write(strings.TrimPrefix(strings.Join(pieces, ":"), mark))
		if !found {
			return pieces
		}
		hasTime = true
		return strings.Split(mark+text, ":")
	}
	i := nameAt(pieces, operation, otherNames)
	if i == 0 {
		pieces = write("", pieces)
		return pieces, hasTime
	}
	event, version := write("", pieces[:i]), pieces[i+1:]
	if len(version) > 0 {
		version = write(version[0][:strings.IndexAny(version[0], "vV")+1], version)
	}
	return slices.Concat(event, pieces[i:i+1], version), hasTime
}

func (r KeyRule) join(pieces []string, hasTime bool) Key {
	spelt, stored := make([]string, 0, 4), make([]byte, 0, 128)
	for i, piece := range pieces {
		if i > 0 {
			stored = append(stored, ':')
		}
		piece = normal(piece)
		spelt = append(spelt, piece)
		if !r.CaseSensitive {
			piece = lower(piece)
		}
		stored = appendEscaped(stored, piece, ":%")
	}
	return Key{Stored: shorten(string(stored), r.Hash), Spelling: spelling(spelt...), HasTime: hasTime}
}

// appendEscaped writes control characters and those of special as URLs do.
func appendEscaped(dst []byte, text, special string) []byte {
	if !strings.ContainsAny(text, special) && !strings.ContainsFunc(text, unicode.IsControl) {
		return append(dst, text...)
	}
	for _, r := range text {
		if !unicode.IsControl(r) && !strings.ContainsRune(special, r) {
			dst = utf8.AppendRune(dst, r)
			continue
		}
		for _, b := range []byte(string(r)) {
			dst = fmt.Appendf(dst, "%%%02X", b)
		}
	}
	return dst
}

// shorten also hashes text that looks like a hash, so that it cannot pass for another key's.
func shorten(text string, always bool) string {
	if !always && len(text) <= maxKeyBytes && !looksHashed(text) {
		return text
	}
	sum := sha256.Sum256([]byte(text))
	return hashPrefix + hex.EncodeToString(sum[:])
}

// IsHash reports whether text is a hashed key as semel prints it.
func IsHash(text string) bool {
	_, err := hex.DecodeString(text[min(len(hashPrefix), len(text)):])
	return looksHashed(text) && err == nil
}

func looksHashed(text string) bool {
	return len(text) == len(hashPrefix)+2*sha256.Size && strings.HasPrefix(text, hashPrefix)
}

// Entity returns an id in normal form and lower case, hashed if over 200 bytes.
func Entity(part Part) (string, error) { return KeyRule{}.Entity(part) }

// Entity is like the function Entity, but keeps letter case if the rule does.
func (r KeyRule) Entity(part Part) (string, error) {
	text, err := r.id(part, true)
	if err != nil {
		return "", err
	}
	text = normal(text)
	if !r.CaseSensitive {
		text = lower(text)
	}
	return shorten(string(appendEscaped(nil, text, "%")), false), nil
}

// SpeltEntity is Entity with the id's spelling.
func (r KeyRule) SpeltEntity(part Part) (Key, error) {
	stored, err := r.Entity(part)
	if err != nil {
		return Key{}, err
	}
	text, _ := scalarText(part) // Entity has read it.
	return Key{Stored: stored, Spelling: spelling(normal(text))}, nil
}
