package ledger

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// walkPage bounds the time for which a walk holds a snapshot.
const walkPage = 1000

// pageSQL selects, as i, the page of a scope's intents after the key $2 and the operation $3.
const pageSQL = `(
	SELECT * FROM semel.intents WHERE (key, operation) > ($2::text, $3::text) AND scope = $1 ORDER BY key, operation LIMIT $4) i`

// A walk goes through a scope's intents in the order of their keys. Its query takes pageSQL's parameters first.
type walk struct{ key, operation string }

// run passes read each row, and calls paged after each page. read must leave the row's key and operation in w.
func (w *walk) run(ctx context.Context, l *Ledger, read func(pgx.Rows) error, paged func() error, sql string, args ...any) error {
	for {
		rows := 0
		err := l.read(ctx, "read the stored intents", func(b *pgx.Batch) {
			each(b, func(row pgx.Rows) error { rows++; return read(row) }, sql+` ORDER BY i.key, i.operation`,
				append([]any{l.Scope, w.key, w.operation, walkPage}, args...)...)
		})
		if err == nil {
			err = paged()
		}
		if err != nil || rows < walkPage {
			return err
		}
	}
}
