package ledger

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/bulk"
)

// Package outbox owns its tables. This is all the SQL that the ledger has on them.

const heldSQL = `SELECT count(*) FROM (SELECT FROM semel.outbox WHERE scope = $1 AND state = 'held' LIMIT $2) some_of`

const unsentSQL = `SELECT count(*) FROM (SELECT FROM semel.outbox WHERE scope = $1 AND state <> 'held' LIMIT $2) some_of`

const unsentForSQL = `
SELECT greatest(now() - (SELECT created_at FROM semel.outbox WHERE scope = $1 AND state = 'ready' ORDER BY id LIMIT 1), '0')`

const eraseOutboxSQL = `
WITH claims AS (DELETE FROM semel.outbox_claims WHERE scope = $1) DELETE FROM semel.outbox WHERE scope = $1`

// Unsent is a message that is still in the outbox.
type Unsent struct {
	Row                                                  int64
	MessageID, Destination, State, HeldReason, LastError string
}

// Unsent returns those of the messages that have not left the outbox.
func (l *Ledger) Unsent(ctx context.Context, messageIDs []string) (rows []Unsent, err error) {
	err = l.read(ctx, "read the outbox", func(b *pgx.Batch) {
		collect(b, &rows, `
			SELECT id, message_id, destination, state, coalesce(held_reason, ''), coalesce(last_error, '')
			FROM semel.outbox WHERE scope = $1 AND message_id = ANY($2)`, l.Scope, messageIDs)
	})
	return rows, err
}

// DefaultMaxBacklog is how many unsent rows make a destination full, unless a setting says otherwise.
const DefaultMaxBacklog = 50_000

// A FullDestination has at least the limit of rows that a relay has yet to send.
type FullDestination struct {
	Name   string
	Unsent int
}

// FullDestinations reads the whole of the scope's outbox, so ask only when that is large.
func (l *Ledger) FullDestinations(ctx context.Context, limit int) (full []FullDestination, err error) {
	err = l.readForWork(ctx, "count the outbox", func(b *pgx.Batch) {
		collect(b, &full, `
			SELECT destination, count(*) FROM semel.outbox WHERE scope = $1 AND state <> 'held'
			GROUP BY destination HAVING count(*) >= $2 ORDER BY destination`, l.Scope, limit)
	})
	return full, err
}

// doubtOutboxSQL is for a restore, which is of every scope. A claim in the copy may be older than $1.
const doubtOutboxSQL = `
UPDATE semel.outbox SET in_doubt_since = least(in_doubt_since, $1,
	CASE WHEN id IN (SELECT unnest(ids) FROM semel.outbox_claims) THEN (SELECT min(claimed_at) FROM semel.outbox_claims) END)`

// queueSentSince puts rows in doubt that the transaction has added. Their xmin may be a savepoint's.
func (tx *Tx) queueSentSince(b *bulk.Batch, since map[string]time.Time) {
	if ids := slices.Collect(maps.Keys(since)); ids != nil {
		b.Queue(`
			UPDATE semel.outbox SET in_doubt_since = least(in_doubt_since, ($3::timestamptz[])[array_position($2::text[], message_id)])
			WHERE state = 'ready' AND scope = $1 AND message_id = ANY($2::text[]) AND created_at >= now()`,
			tx.ledger.Scope, ids, column(ids, func(id string) time.Time { return since[id] }))
	}
}

// keptSQL finds the intents that an erasure must leave alone. A row of the outbox does not say whose it is.
// It counts if it is a result or a reply with the intent's key, as written in $4; if it is another result
// of its entity that quotes that; or if it has the intent's session or entity, and was added before its end.
const keptSQL = `
WITH asked AS MATERIALIZED (
	SELECT u.*, i.* FROM unnest($3::text[], $4::bytea[]) u (key, member), LATERAL (
		SELECT coalesce(reason, state) AS standing, entity, finished_at FROM semel.intents
		WHERE key = u.key AND operation = $2 AND scope = $1 OFFSET 0) i),
unsent AS MATERIALIZED (
	SELECT id, session_id, created_at, substring(body FROM starts + 1 FOR greatest(position(',"status":'::bytea IN body) - starts - 1, 0)) AS member
	FROM semel.outbox, position(',"key":'::bytea IN body) starts WHERE scope = $1),
theirs AS (
	SELECT key, id FROM asked JOIN unsent USING (member)
	UNION ALL
	SELECT key, id FROM asked JOIN unsent ON session_id = key AND created_at <= finished_at
	UNION ALL
	SELECT key, id FROM asked a JOIN semel.outbox o ON o.entity = a.entity AND o.entity <> '' AND o.scope = $1
	WHERE o.created_at <= a.finished_at OR position(a.member IN o.body) > 0)
SELECT key, standing, CASE WHEN standing = ANY($5) THEN id ELSE 0 END
FROM asked LEFT JOIN (SELECT key, min(id) AS id FROM theirs GROUP BY key) first USING (key)
WHERE standing <> ALL($5) OR id IS NOT NULL ORDER BY key`

// EachUnsent passes visit the text of each of the scope's rows. visit must not wait for the pool.
func (l *Ledger) EachUnsent(ctx context.Context, visit func(row int64, text string)) error {
	return l.read(ctx, "read the outbox", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			var id int64
			var head string
			var body []byte
			err := row.Scan(&id, &head, &body)
			visit(id, head+" "+string(body))
			return err
		}, `SELECT id, concat_ws(' ', entity, message_id, subject, session_id, correlation_id, properties), body FROM semel.outbox WHERE scope = $1`, l.Scope)
	})
}

// OutboxItems describes, for an act, those of the rows that are in the scope's outbox.
func (l *Ledger) OutboxItems(ctx context.Context, rows []int64) (items []Item, err error) {
	err = l.read(ctx, "read the outbox", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			item, messageID := Item{Kind: OutboxItem, Outcome: Pending}, ""
			err := row.Scan(&item.Number, &item.Label, &messageID)
			item.Target = OutboxTarget(messageID)
			items = append(items, item)
			return err
		}, `SELECT id, destination, message_id FROM semel.outbox WHERE scope = $1 AND id = ANY($2) ORDER BY id`, l.Scope, rows)
	})
	return items, err
}

// OutboxOwners returns, for those of the rows that are results or replies, the intents that they name.
func (l *Ledger) OutboxOwners(ctx context.Context, rows []int64) (owners map[int64]Address, err error) {
	owners = map[int64]Address{}
	err = l.read(ctx, "read the outbox", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			var id int64
			var head []byte
			var named struct{ Operation, Key string }
			err := row.Scan(&id, &head)
			if json.Unmarshal(append(head, '}'), &named) == nil && named.Key != "" {
				owners[id] = Address{l.Scope, named.Operation, named.Key}
			}
			return err
		}, `SELECT id, substring(body FOR least(greatest(position(',"status":'::bytea IN body) - 1, 0), 4096)) FROM semel.outbox WHERE scope = $1 AND id = ANY($2)`, l.Scope, rows)
	})
	return owners, err
}
