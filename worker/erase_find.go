package worker

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
)

// An eraseTarget selects the intents, entities and messages to erase.
type eraseTarget struct {
	isDeferred func(ledger.Deferred) bool
	// intents finds them by operation.
	intents  func(context.Context) (map[string][]ledger.Ref, error)
	entities []string
	isUnsent func(text string) bool
	// missing, if set, is the error unless a deferred message is meant.
	missing error
}

// A subjectSearch looks for one subject in the operations that have any.
type subjectSearch struct {
	*erasure
	who subject
	// tags are by operation. Where its subject is its entity too, entities has the subject as it would be stored.
	tags     map[string][]byte
	entities map[string]envelope.Key
}

func (e *erasure) bySubject(context.Context) (t eraseTarget, _ error) {
	who, err := subjectNamed(e.Subject)
	if err != nil {
		return t, fmt.Errorf("%w: %w", ErrInvalidDecision, err)
	}
	s := subjectSearch{e, who, map[string][]byte{}, map[string]envelope.Key{}}
	for _, served := range e.served {
		s.add(served)
	}
	if len(s.tags) == 0 {
		return t, fmt.Errorf("%w: no operation in scope %q has a subject; add one, or erase by operation and key", ErrInvalidDecision, e.Scope)
	}
	for _, entity := range s.entities {
		t.entities = append(t.entities, entity.Stored)
	}
	t.intents, t.isUnsent = s.intents, func(text string) bool { return mentions(text, e.Subject) }
	t.isDeferred = func(d ledger.Deferred) bool {
		if s.tags[d.Operation] == nil {
			return false
		}
		stored, known := e.ops[d.Operation].storedSubjects(d.Body, d.Properties)
		if !known {
			e.Unexamined++
		}
		return who.isIn(stored)
	}
	return t, nil
}

func (s subjectSearch) add(served ledger.Served) {
	subject, entity, rule := served.Subject, served.Entity, served.KeyRule()
	if op := s.ops[served.Name]; op != nil && op.Subject.Read != nil {
		subject, entity = op.Subject.Name, op.Entity.Name
	}
	if subject == "" {
		s.WithoutSubject = append(s.WithoutSubject, served.Name)
		return
	}
	s.tags[served.Name], rule.AllowPlaceholders = subjectTag(subject), true
	if id, err := rule.SpeltEntity(envelope.Part{Value: s.Subject}); err == nil && subject == entity {
		if served.IgnoreCase {
			id.Spelling = ""
		}
		s.entities[served.Name] = id
	}
}

func (s subjectSearch) intents(ctx context.Context) (map[string][]ledger.Ref, error) {
	found, read := map[string][]ledger.Ref{}, 0
	err := s.ledger.WalkSubjects(ctx, s.tags, func(i *ledger.Subjected) {
		read++
		if s.means(i) {
			found[i.Operation] = append(found[i.Operation], i.Ref)
		}
	}, func() error {
		if s.Progress != nil {
			s.Progress(read)
		}
		return nil
	})
	return found, err
}

// means reports whether the intent is the subject's. It counts or lists one of which it cannot tell.
func (s subjectSearch) means(i *ledger.Subjected) bool {
	was := s.who.isIn(i.Subject)
	if bytes.HasPrefix(i.Subject, s.tags[i.Operation]) {
		return was
	}
	// It was recorded under another subject, or none.
	stored, known := s.ops[i.Operation].storedSubjects(i.Body, i.Properties)
	is, namesSomeone := s.who.isIn(stored), len(stored) > subjectTagBytes
	if id, isEntity := s.entities[i.Operation]; !known && isEntity && i.Entity != "" {
		otherCase := i.Spelling != "" && id.Spelling != "" && i.Spelling != id.Spelling
		is, known, namesSomeone = i.Entity == id.Stored && !otherCase, true, true
	}
	switch {
	case is:
		return true
	case was && namesSomeone:
		// The earlier subject may have been a mistake, such as an order's number for a customer's.
		s.Left = append(s.Left, Left{i.Operation, i.Key, "only the subject that its operation used to have matches; if it is meant, erase it by its key"})
		return false
	case !was && !known:
		s.Unexamined++
	}
	return was
}

// storedSubjects is subjectsOf for a stored message. op may be nil.
func (op *operation) storedSubjects(body, properties []byte) (stored []byte, known bool) {
	if op == nil {
		return nil, false
	}
	stored, err := guard(op.log, func() ([]byte, error) {
		message, _, err := reread(&ledger.Stored{Body: body, Properties: properties})
		if err != nil {
			return nil, err
		}
		return op.subjectsOf(new(requestOf(message)))
	})
	return stored, err == nil && stored != nil
}

// byKey selects the intents that the key stands for, and their copies.
func (e *erasure) byKey(ctx context.Context) (t eraseTarget, _ error) {
	at := slices.IndexFunc(e.served, func(s ledger.Served) bool { return strings.EqualFold(s.Name, strings.TrimSpace(e.Operation)) })
	if at < 0 {
		return t, fmt.Errorf("%w: no worker has served an operation %.100q in scope %q", ErrNotFound, e.Operation, e.Scope)
	}
	k, err := e.ledger.Keyspace(ctx, e.served[at].Name)
	if err != nil {
		return t, err
	}
	hit, err := e.meant(ctx, k)
	if err != nil {
		return t, err
	}
	if hit == nil {
		hit = &ledger.Hit{Key: k.KeyRule().Typed(e.Key)[0]}
		t.missing = fmt.Errorf("%w: %s has neither an intent nor a receipt with that key in scope %q", ErrNotFound, k.Name, e.Scope)
	}
	// A new recipe may have made several intents one.
	t.intents = func(ctx context.Context) (map[string][]ledger.Ref, error) { return e.ledger.Twins(ctx, k, hit) }
	t.isUnsent = func(text string) bool { return strings.Contains(text, ledger.KeyMember(hit.Key)) }
	t.isDeferred = func(d ledger.Deferred) bool {
		op := e.ops[d.Operation]
		if !slices.Contains(k.Names, d.Operation) {
			return false
		}
		if op == nil {
			e.Unexamined++
			return false
		}
		keying, key, _ := op.keying(d.Body, d.Properties)
		switch {
		case key == "":
			return false
		case hit.Recipe != op.recipe:
			return keying.Digest == hit.Digest || key == hit.Key
		}
		// The hit's stored key may be an old one, and equal this by chance.
		return keying.Digest == hit.Digest || envelope.DigestOf(op.rule.Apart(envelope.Key{Stored: key}, op.recipe).Stored) == hit.Digest
	}
	return t, nil
}

// meant finds the work that the key names, or nil. An erasure cannot be undone, so it does not guess between two.
func (e *erasure) meant(ctx context.Context, k *ledger.Keyspace) (*ledger.Hit, error) {
	hits, err := e.ledger.Meanings(ctx, k, e.Key)
	if err != nil {
		return nil, err
	}
	if e.ID != "" {
		hits = slices.DeleteFunc(hits, func(h ledger.Hit) bool {
			return h.IsReceipt() || !strings.EqualFold(h.Intent.String(), strings.TrimSpace(e.ID))
		})
	}
	switch {
	case len(hits) == 0 && e.ID != "":
		return nil, fmt.Errorf("%w: no intent that the key names has that id; it may be erased already", ErrNotFound)
	case len(hits) == 0:
		return nil, nil
	case len(hits) == 1 || !slices.ContainsFunc(hits, func(h ledger.Hit) bool { return !h.IsReceipt() }):
		return &hits[0], nil
	}
	var choices []string
	for _, h := range hits {
		if h.IsReceipt() {
			choices = append(choices, "a receipt, which has nothing left to erase")
		} else {
			choices = append(choices, fmt.Sprintf("intent %s, stored with the key %q", h.Intent, h.Key))
		}
	}
	return nil, fmt.Errorf("%w: the key names more than one piece of work: %s; to erase an intent, give its id with --id",
		ErrInvalidDecision, strings.Join(slices.Compact(choices), ", and "))
}

// minMentionBytes leaves out values so short that other text may hold them by chance.
const minMentionBytes = 5

// mentions reports whether text holds the value, in any letter case, and not as part of a longer word.
func mentions(text, value string) bool {
	if len(value) < minMentionBytes {
		return false
	}
	text, value = strings.ToLower(text), strings.ToLower(value)
	inWord := func(r rune, _ int) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	for from := 0; ; from++ {
		at := strings.Index(text[from:], value)
		if at < 0 {
			return false
		}
		from += at
		if !inWord(utf8.DecodeLastRuneInString(text[:from])) && !inWord(utf8.DecodeRuneInString(text[from+len(value):])) {
			return true
		}
	}
}
