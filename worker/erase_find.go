package worker

import (
	"bytes"
	"context"
	"fmt"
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
