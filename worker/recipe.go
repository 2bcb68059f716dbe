package worker

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
)

// A recipe is a way to key messages: an operation's own, or a previous one.
type recipe struct {
	// text is how the ledger knows it.
	text   string
	fields []Field
	rule   envelope.KeyRule
	// contents holds, by their tags, the ways in which a fingerprint may have been made beside this key.
	contents map[contentTag]contentRule
}

// A contentTag starts each fingerprint, to show whether two can be compared.
type contentTag [4]byte

// A contentRule is a way to make a fingerprint.
type contentRule struct {
	tag    contentTag
	also   []Field
	ignore envelope.Ignore
	// plain is for receipts, which have no message to compare more closely with.
	plain bool
	// stricter says that it lacks some paths that are now ignored, so only equality proves anything.
	stricter bool
}

func (op *operation) compileRecipes() error {
	own := PreviousKey{op.Key, op.CaseSensitive, op.HashKey, nil}
	for _, given := range append([]PreviousKey{own}, op.PreviousKeys...) {
		if slices.ContainsFunc(slices.Concat(given.Key, given.FingerprintAlso), Field.incomplete) {
			return errors.New("each Field of a key needs a Name and a Read")
		}
		// What was keyed before placeholders were refused must still be found.
		r := &recipe{fields: given.Key, contents: map[contentTag]contentRule{}, rule: envelope.KeyRule{
			CaseSensitive: given.CaseSensitive, Hash: given.HashKey, AllowPlaceholders: op.AllowPlaceholders || op.recipes != nil}}
		r.text = ledger.KeyRecipe(fieldNames(r.fields), r.rule)
		for _, ignored := range earlierLists(op.FingerprintIgnore) {
			for _, plain := range []bool{false, true} {
				for _, also := range [][]Field{op.FingerprintAlso, given.FingerprintAlso}[:min(len(op.recipes)+1, 2)] {
					c, err := op.contentRule(also, ignored, plain)
					if err != nil {
						return err
					}
					r.contents[c.tag] = c
				}
			}
		}
		op.recipes = append(op.recipes, r)
	}
	op.rule, op.recipe = op.recipes[0].rule, op.recipes[0].text
	op.fingerprinting, _ = op.contentRule(op.FingerprintAlso, op.FingerprintIgnore, false) // Both were made above.
	op.receipting, _ = op.contentRule(op.FingerprintAlso, op.FingerprintIgnore, true)
	return nil
}

// earlierLists returns a list, and what it was before a run of its items was added anywhere.
func earlierLists(list []string) [][]string {
	all := [][]string{list}
	for from := range list {
		for to := from + 1; to <= len(list); to++ {
			all = append(all, slices.Concat(list[:from], list[to:]))
		}
	}
	return all
}

// contentRule leaves out the ignored paths, which are some of FingerprintIgnore. Tags are stored, so their derivation is fixed.
func (op *operation) contentRule(also []Field, ignored []string, plain bool) (c contentRule, err error) {
	text := fmt.Appendf(nil, "%q %q", fieldNames(op.Fingerprint), ignored)
	if len(op.Fingerprint) == 0 && len(also) > 0 {
		text = fmt.Appendf(text, " %q", fieldNames(also))
	}
	if plain {
		text = append(text, " plain"...)
	}
	sum := sha256.Sum256(text)
	c = contentRule{tag: contentTag(sum[:4]), also: also, plain: plain, stricter: len(ignored) < len(op.FingerprintIgnore)}
	c.ignore, err = envelope.ParseIgnore(ignored)
	return c, err
}

func (op *operation) fingerprint(r *Request, env *envelope.Envelope, c contentRule) ([]byte, error) {
	members, err := op.content(r, env, c.also)
	var content any = members
	if c.plain {
		content = envelope.Plain(content)
	}
	sum := envelope.Fingerprint(content, c.ignore)
	return slices.Concat(c.tag[:], sum[:]), err
}

// sameContent compares the arrival with a fingerprint that was stored beside a key
// of that recipe. known is false if the two are not made alike.
func (a *arrival) sameContent(r *recipe, stored []byte) (same, known bool) {
	if stored == nil || a.env.OnlyObserves() || bytes.Equal(a.fingerprint, stored) {
		return true, true
	}
	var tag contentTag
	copy(tag[:], stored)
	c, known := r.contents[tag]
	if !known {
		return false, false
	}
	own, err := guard(a.op.log, func() ([]byte, error) { return a.op.fingerprint(new(requestOf(a.message)), a.env, c) })
	same = err == nil && (bytes.Equal(own, stored) || a.sameButForTimes(r, c, stored))
	return same, same || err == nil && !c.stricter
}

// sameButForTimes tries the usual forms of a time, where one may be in the key. An intent's
// fingerprint is of its times as they were sent, and its message may have been dropped.
func (a *arrival) sameButForTimes(r *recipe, c contentRule, stored []byte) bool {
	if c.plain || !a.key.HasTime && r == a.op.recipes[0] {
		return false
	}
	content, err := guard(a.op.log, func() (map[string]any, error) { return a.op.content(new(requestOf(a.message)), a.env, c.also) })
	if err != nil {
		return false
	}
	for _, form := range envelope.OldTimeForms {
		written, hasTime := form.Content(content)
		if !hasTime {
			return false
		}
		if sum := envelope.Fingerprint(written, c.ignore); bytes.Equal(sum[:], stored[len(c.tag):]) {
			return true
		}
	}
	return false
}

// parts reads a message's key, and is nil for the default one.
func (r *recipe) parts(req *Request) (parts []envelope.Part, err error) {
	for _, f := range r.fields {
		part, err := f.part(req)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	return parts, nil
}

// key makes a key of those parts. names are the operation's, with the one that goes into a default key first.
func (r *recipe) key(parts []envelope.Part, env *envelope.Envelope, times envelope.TimeForm, names []string) (envelope.Key, error) {
	rule := r.rule
	rule.Times = times
	if len(r.fields) == 0 {
		return rule.DefaultKey(env, names[0], names[1:]...)
	}
	return rule.Key(parts)
}

func (op *operation) keyOf(req *Request, env *envelope.Envelope) (envelope.Key, error) {
	parts, err := op.recipes[0].parts(req)
	if err != nil {
		return envelope.Key{}, err
	}
	return op.recipes[0].key(parts, env, envelope.TimeForm{}, op.names)
}

// keying is what a copy of a stored message would be looked up by. ok is false if it would have no key.
func (op *operation) keying(body, properties []byte) (_ ledger.Keying, ok bool) {
	k, err := guard(op.log, func() (k ledger.Keying, _ error) {
		message, env, err := reread(&ledger.Stored{Body: body, Properties: properties})
		if err != nil {
			return k, err
		}
		req := new(requestOf(message))
		made, err := op.keyOf(req, env)
		if err != nil {
			return k, err
		}
		k.Digest, k.Spelling = envelope.DigestOf(made.Stored), envelope.ShortSpelling(made.Spelling)
		if !env.OnlyObserves() {
			k.Fingerprint, err = op.fingerprint(req, env, op.receipting)
		}
		return k, err
	})
	return k, err == nil
}

func (op *operation) keyer() *ledger.Keyer {
	return &ledger.Keyer{Recipe: op.recipe, Key: op.keying}
}
