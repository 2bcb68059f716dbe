package diagnose

import (
	"context"
	"slices"

	"github.com/semel/semel/internal/ledger"
)

// A hit is an intent that fits a filter. Those that fit only as a prefix come after all others.
type hit struct {
	ledger.Listed
	prefix bool
}

// place is where a page ends.
type place struct {
	ledger.Place
	Prefix bool `json:",omitempty"`
}

func (h hit) place() place {
	return place{ledger.Place{ArrivedAt: h.ArrivedAt.UTC(), Operation: h.Operation, Key: h.Key}, h.prefix}
}

// search finds intents by a part of their ids, and masks them. An id that is masked is found
// only as a whole, or its prefixes would spell it out.
func (ps Policies) search(ctx context.Context, l *ledger.Ledger, q ledger.Query, typed string, operations []ledger.Served) (hits []hit, partial bool, err error) {
	words := ledger.Words(verbatim(typed))
	if words == "" {
		return nil, false, nil
	}
	keys, partial, err := l.Match(ctx, q, words)
	if err != nil {
		return nil, false, err
	}
	var found []ledger.Listed
	for operation, keys := range keys {
		some, err := l.ListKeys(ctx, operation, keys)
		if err != nil {
			return nil, false, err
		}
		found = append(found, some...)
	}
	found = slices.DeleteFunc(found, func(i ledger.Listed) bool {
		return q.Superseded && !i.Superseded || i.ArrivedAt.Before(q.Since) || !q.Until.IsZero() && !i.ArrivedAt.Before(q.Until) ||
			!q.DueBefore.IsZero() && (i.DueAt.IsZero() || !i.DueAt.Before(q.DueBefore))
	})
	if err := maskPage(ctx, l, found, operations, ps); err != nil {
		return nil, false, err
	}
	for _, i := range found {
		if fit := (ledger.IDs{Key: i.Key, Entity: i.Entity, EventID: i.EventID, RunID: i.RunID}).Fit(words); fit != ledger.NoFit {
			hits = append(hits, hit{i, fit == ledger.Prefix})
		}
	}
	return hits, partial, nil
}
