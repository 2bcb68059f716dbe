package diagnose

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/redact"
)

// The JSON names in this file are a contract: add to them, never change them.

// A Mark is a version that bars its entity's older ones.
type Mark struct {
	// Operation is empty if nobody knows which set it. Key is empty then, and if a person set it.
	Operation string `json:"operation"`
	Key       string `json:"key,omitempty"`
	Version   string `json:"version"`
	// Gone says that Key is empty because the intent's history has gone.
	Gone bool `json:"gone,omitempty"`
	// HalfDone says that its intent may yet be undone.
	HalfDone bool `json:"halfDone,omitempty"`
	Observed bool `json:"observed,omitempty"`
}

// Ref names the intent that set it.
func (m Mark) Ref() Ref { return Ref{m.Operation, m.Key} }

func markOf(m machine.Mark) *Mark {
	return &Mark{Operation: m.Operation, Key: m.Key, Version: m.Version, Gone: m.Gone, HalfDone: m.Open, Observed: m.Observed}
}

func supersedingMarks(intents ...Summary) (marks []*Mark) {
	for _, i := range intents {
		if i.SupersededBy != nil {
			marks = append(marks, i.SupersededBy)
		}
	}
	return marks
}

// Versions is how an entity stands for an operation and those of its entity type. Its lists are never nil.
type Versions struct {
	Operation  string  `json:"operation"`
	EntityType string  `json:"entityType,omitempty"`
	Entity     string  `json:"entity"`
	Versions   []*Mark `json:"versions"`
	// Changes has the oldest first.
	Changes []VersionChange `json:"changes"`
}

// A VersionChange is a version that a person has set or cleared.
type VersionChange struct {
	At time.Time `json:"at"`
	// Version is empty if it was cleared.
	Mark
	Who      string  `json:"who"`
	Why      string  `json:"why"`
	Replaced []*Mark `json:"replaced"`
}

// Versions reads those of an entity, which is given as a message would give it.
func (ps Policies) Versions(ctx context.Context, l *ledger.Ledger, op ledger.Served, entity string) (*Versions, error) {
	rule := op.KeyRule()
	rule.AllowPlaceholders = true
	id, err := rule.SpeltEntity(envelope.Part{Name: "the entity", Value: entity})
	if err != nil {
		return nil, complain(ErrBadQuery, "%v", err)
	}
	tx, err := l.LockEntity(ctx, op.Name, id.Stored)
	if err != nil {
		return nil, err
	}
	tx.Close(ctx)
	changes, err := l.VersionChanges(ctx, id.Stored)
	if err != nil {
		return nil, err
	}
	ofType := func(stored []machine.Mark) []*Mark {
		marks := []*Mark{}
		for _, m := range stored {
			if entity := tx.Entities[id.Stored]; entity.Bars(m) {
				marks = append(marks, markOf(m))
			}
		}
		return marks
	}
	v := &Versions{op.Name, op.EntityType, id.Stored, ofType(tx.Entities[id.Stored].Marks), []VersionChange{}}
	for _, c := range changes {
		if slices.Contains(tx.Entities[id.Stored].Peers, c.Operation) {
			v.Changes = append(v.Changes, VersionChange{c.ChangedAt.UTC(), Mark{Operation: c.Operation, Version: c.Version}, c.Who, c.Why, ofType(c.Replaced)})
		}
	}
	if err := ps.maskVersions(ctx, l, op, v); err != nil {
		return nil, err
	}
	return v, nil
}

func (ps Policies) maskVersions(ctx context.Context, l *ledger.Ledger, op ledger.Served, v *Versions) error {
	marks := slices.Clone(v.Versions)
	for i := range v.Changes {
		marks = append(append(marks, &v.Changes[i].Mark), v.Changes[i].Replaced...)
	}
	masks, err := ps.hideVersions(ctx, l, marks)
	if err != nil {
		return err
	}
	if masks == nil {
		secrecy, err := ps.Secrecy(op)
		if err != nil {
			return err
		}
		masks = []mask{secrecy.stored(nil, nil)}
	}
	for _, m := range masks {
		v.Entity = m.Text(v.Entity)
		for i := range v.Changes {
			v.Changes[i].Why = m.ID(v.Changes[i].Why)
		}
	}
	return nil
}

// hideVersions masks each version as the intent that set it would show it, and
// returns those intents' masks. One that a person set is as secret as the rest.
func (ps Policies) hideVersions(ctx context.Context, l *ledger.Ledger, marks []*Mark) ([]mask, error) {
	keys := map[string][]string{}
	for _, m := range marks {
		if m.Key != "" {
			keys[m.Operation] = append(keys[m.Operation], m.Key)
		}
	}
	masks := map[Ref]mask{}
	for name, keys := range keys {
		op, err := Operation(ctx, l, name)
		if err != nil {
			return nil, err
		}
		if err := ps.eachMask(ctx, l, op, keys, func(key string, m mask) { masks[Ref{name, key}] = m }); err != nil {
			return nil, err
		}
	}
	secret := false
	for _, m := range marks {
		if own, ok := masks[m.Ref()]; ok {
			shown := own.Text(m.Version)
			m.Version, secret = shown, secret || shown != m.Version && !own.blind
		}
	}
	for _, m := range marks {
		if secret && m.Version != "" {
			m.Version = redact.Masked
		}
	}
	return slices.Collect(maps.Values(masks)), nil
}
