package diagnose

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/redact"
)

// A Policy is what an operations file says about showing an operation's intents.
type Policy struct {
	Owner string
	// Redact holds paths that redact.Parse accepts.
	Redact []string
}

// Policies are an operations file's, by operation in any letter case. They add to those in the ledger.
type Policies map[string]Policy

func (ps Policies) of(operation string) (_ Policy, found bool) {
	for name, policy := range ps {
		if strings.EqualFold(name, operation) {
			return policy, true
		}
	}
	return Policy{}, false
}

// Secrecy is what an operation hides.
type Secrecy struct {
	policy redact.Policy
	// unknown says that neither the ledger nor a file has the operation's paths.
	unknown bool
}

// Secrecy joins the paths in the ledger, those in the file, and those that hash_key implies.
func (ps Policies) Secrecy(op ledger.Served) (Secrecy, error) {
	inFile, found := ps.of(op.Name)
	paths := slices.Concat(op.Redact, inFile.Redact)
	if op.KeyRule().Hash {
		paths = append(paths, redact.KeyPaths(op.KeyParts()...)...)
	}
	policy, err := redact.Parse(paths)
	return Secrecy{policy, !op.Declared && !found}, err
}

// Mask returns the mask for a message.
func (s Secrecy) Mask(body, properties map[string]any) *redact.Mask {
	m := s.policy.Mask(body, nil)
	m.LearnProperties(properties)
	return m
}

// A mask is that of a stored intent.
type mask struct {
	*redact.Mask
	// blind says that its secret values cannot be recognised, and eventIsSecret that its event id is one of them.
	blind, eventIsSecret bool
}

// stored returns the mask for a stored message, whose body may have been dropped.
func (s Secrecy) stored(body, properties []byte) mask {
	m := mask{blind: s.unknown || body == nil && !s.policy.Empty(), eventIsSecret: s.policy.Covers("eventId")}
	if m.blind {
		m.Mask = s.policy.Blind()
	} else {
		m.Mask = s.Mask(object(body), object(properties))
	}
	return m
}

func object(text []byte) map[string]any {
	decoded, _ := envelope.Decode(text) // No text is no members.
	members, _ := decoded.(map[string]any)
	return members
}

// story returns the mask that knows every secret in an intent's records.
func (s Secrecy) story(story *ledger.Story) mask {
	m := s.stored(story.Body, story.Properties)
	m.LearnResult(story.Result)
	for _, step := range story.Steps {
		m.LearnOutput(step.Name, step.Output)
		for _, try := range []machine.Try{step.Do, step.Undo} {
			m.LearnAnswer(try.Answer)
			m.LearnRequest(requestOf(try))
		}
	}
	for _, d := range story.Decisions {
		m.LearnOutput(d.Step, d.Output)
		if d.Step == "" {
			m.LearnResult(d.Output)
		}
	}
	return m
}

// event masks an event id, or a text that may well hold it.
func (m mask) event(text string) string {
	if m.eventIsSecret {
		return m.Text(text)
	}
	return m.ID(text)
}

func (m mask) hideIDs(i *ledger.Listed) {
	i.Entity, i.EventID, i.RunID = m.Text(i.Entity), m.event(i.EventID), m.ID(i.RunID)
}

// maskPage hides what is secret in the ids of a page.
func maskPage(ctx context.Context, l *ledger.Ledger, page []ledger.Listed, operations []ledger.Served, file Policies) error {
	for _, op := range operations {
		rows := map[string]*ledger.Listed{}
		for i := range page {
			if page[i].Operation == op.Name {
				rows[page[i].Key] = &page[i]
			}
		}
		if err := file.eachMask(ctx, l, op, slices.Collect(maps.Keys(rows)), func(key string, m mask) { m.hideIDs(rows[key]) }); err != nil {
			return err
		}
	}
	return nil
}

// eachMask passes visit the mask of each of an operation's intents, once. It reads bodies only if the operation has paths.
func (ps Policies) eachMask(ctx context.Context, l *ledger.Ledger, op ledger.Served, keys []string, visit func(key string, m mask)) error {
	secrecy, err := ps.Secrecy(op)
	if err != nil {
		return err
	}
	visited := map[string]bool{}
	if len(keys) > 0 && !secrecy.policy.Empty() {
		err = l.FirstMessages(ctx, op.Name, keys, func(key string, body, properties []byte) {
			visited[key] = true
			visit(key, secrecy.stored(body, properties))
		})
		if err != nil {
			return err
		}
	}
	bodiless := secrecy.stored(nil, nil)
	for _, key := range keys {
		if !visited[key] {
			visited[key] = true
			visit(key, bodiless)
		}
	}
	return nil
}

// maskError masks an intent's error as explain does.
func (ps Policies) maskError(ctx context.Context, l *ledger.Ledger, op ledger.Served, key, message string) (string, error) {
	secrecy, err := ps.Secrecy(op)
	if err != nil {
		return "", err
	}
	m := secrecy.stored(nil, nil)
	// The worker has masked the credentials. Only a path can be newer than the error.
	if !secrecy.policy.Empty() {
		story, err := l.Story(ctx, op.Name, key, 0, func(ledger.Arrival) {})
		if err != nil {
			return "", err
		}
		if story != nil {
			m = secrecy.story(story)
		}
	}
	return m.Text(message), nil
}

// HideCredentials masks a text that belongs to no intent.
func HideCredentials(text string) string { return Secrecy{}.Mask(nil, nil).ID(text) }
