package diagnose

import (
	"context"
	"time"

	"github.com/semel/semel/internal/ledger"
)

// Log returns what people did before a time, which may be zero, the latest first. A decision's reason is masked as explain masks it.
func (ps Policies) Log(ctx context.Context, l *ledger.Ledger, before time.Time, limit int) ([]ledger.Entry, error) {
	entries, err := l.Log(ctx, before, limit, "")
	if err != nil {
		return nil, err
	}
	all, _, err := l.Served(ctx)
	if err != nil {
		return nil, err
	}
	for _, op := range all {
		var keys []string
		for _, e := range entries {
			if op.Scope == l.Scope && e.Operation == op.Name && e.Key != "" {
				keys = append(keys, e.Key)
			}
		}
		err := ps.eachMask(ctx, l, op, keys, func(key string, m mask) {
			for n, e := range entries {
				if e.Operation == op.Name && e.Key == key {
					entries[n].Why = m.ID(e.Why)
				}
			}
		})
		if err != nil {
			return nil, err
		}
	}
	for n, e := range entries {
		entries[n].At, entries[n].Why = e.At.UTC(), HideCredentials(e.Why)
	}
	return entries, nil
}
