package ledger

import (
	"context"
	"fmt"
)

// TryWrite writes a row to the table that a worker must write for intake to go on, and rolls it back.
func (l *Ledger) TryWrite(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, l.Lease)
	defer cancel()
	b := l.begin()
	b.Queue(`INSERT INTO semel.operations (scope, name, key_recipe, results, seen_at) VALUES ($1, gen_random_uuid(), '', '', now())`, l.Scope)
	b.Queue(`ROLLBACK`)
	if err := l.Pool.SendBatch(ctx, b).Close(); err != nil {
		return fmt.Errorf("try a write: %w", err)
	}
	return nil
}
