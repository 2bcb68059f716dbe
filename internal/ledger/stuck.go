package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
)

// StuckAfter is how long a deferred message may wait before a person should know. It outlasts a rolling deploy.
const StuckAfter = 5 * time.Minute

// A StuckDeferred is a deferred message that was refused, or has waited longer than StuckAfter.
type StuckDeferred struct {
	ID        uuid.UUID
	StoredAt  time.Time
	Operation string
	// Refusal is "reason: description", or empty for one that waits.
	Refusal string
	Message Inbound
}

const isStuck = `scope = $1 AND (refusal IS NOT NULL OR stored_at < now() - $2::interval)`

const stuckSQL = `SELECT count(*) FROM (SELECT FROM semel.deferred WHERE ` + isStuck + ` LIMIT $3) some_of`

// EachStuckDeferred calls visit for each, oldest first, until it returns false. visit must not wait for the pool.
func (l *Ledger) EachStuckDeferred(ctx context.Context, visit func(StuckDeferred) bool) error {
	const sql = `SELECT id, stored_at, operation, coalesce(refusal, ''), message FROM semel.deferred WHERE ` + isStuck + ` ORDER BY stored_at, id`
	return l.read(ctx, "read the deferred messages", func(b *pgx.Batch) {
		more := true
		each(b, func(row pgx.Rows) error {
			if !more {
				return nil
			}
			var s StuckDeferred
			var text []byte
			if err := row.Scan(&s.ID, &s.StoredAt, &s.Operation, &s.Refusal, &text); err != nil {
				return err
			}
			if decode(text, &s.Message) != nil {
				s.Message = Inbound{} // It must still be listed, so that it can be dropped.
			}
			more = visit(s)
			return nil
		}, sql, l.Scope, StuckAfter)
	})
}

// ErrNotDeferred is the error for a deferred message that cannot be changed.
var ErrNotDeferred = errors.New("it is no longer deferred")

// RetryDeferred offers a deferred message to the workers again.
func (l *Ledger) RetryDeferred(ctx context.Context, id uuid.UUID) error {
	const sql = `
		WITH known AS (
			SELECT name FROM semel.operations, semel.deferred d
			WHERE operations.scope = $1 AND id = $2 AND lower(name COLLATE "default") = lower(d.operation COLLATE "default") ORDER BY seen_at DESC LIMIT 1)
		UPDATE semel.deferred SET refusal = NULL, due_at = now(), operation = coalesce((TABLE known), operation)
		WHERE scope = $1 AND id = $2 AND (EXISTS (TABLE known) OR starts_with(refusal, 'unknown_operation') IS NOT TRUE)`
	return l.changeOne(ctx, "replay a deferred message", fmt.Errorf("%w, or no worker has served its operation yet", ErrNotDeferred), sql, l.Scope, nullUUID(id))
}

// DropDeferred deletes a deferred message.
func (l *Ledger) DropDeferred(ctx context.Context, id uuid.UUID) error {
	return l.changeOne(ctx, "drop a deferred message", ErrNotDeferred, `DELETE FROM semel.deferred WHERE scope = $1 AND id = $2`, l.Scope, nullUUID(id))
}
