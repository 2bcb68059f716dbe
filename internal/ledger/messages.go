package ledger

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// FirstMessages passes visit the first message of each of these intents, one at a time. A body that was dropped is nil.
func (l *Ledger) FirstMessages(ctx context.Context, operation string, keys []string, visit func(key string, body, properties []byte)) error {
	return l.read(ctx, "read the intents' messages", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			var key string
			var body, properties []byte
			if err := row.Scan(&key, &body, &properties); err != nil {
				return err
			}
			visit(key, body, properties)
			return nil
		}, `SELECT key, body, properties FROM semel.intents WHERE key = ANY($3) AND operation = $2 AND scope = $1`, l.Scope, operation, keys)
	})
}

// FirstMessage is FirstMessages for one intent.
func (l *Ledger) FirstMessage(ctx context.Context, operation, key string) (body, properties []byte, err error) {
	err = l.FirstMessages(ctx, operation, []string{key}, func(_ string, b, p []byte) { body, properties = b, p })
	return body, properties, err
}
