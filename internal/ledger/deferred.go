package ledger

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/machine"
)

// Inbound is a message as it came. One is stored when its replica does not know
// the operation, or no longer has the key recipe in force, and when an intent starts another.
type Inbound struct {
	Body           []byte          `json:"body"`
	Subject        string          `json:"subject,omitzero"`
	Properties     json.RawMessage `json:"properties,omitzero"`
	ReplyTo        string          `json:"replyTo,omitzero"`
	ReplySessionID string          `json:"replySessionId,omitzero"`
	Origin         machine.Origin  `json:"origin"`
	// These two are set if an intent has started it. Operation then outranks what the body says.
	Operation string `json:"operation,omitzero"`
	Parent    *Link  `json:"parent,omitzero"`
	// Unreadable says why it has no usable body. Such a message is never stored.
	Unreadable string `json:"-"`
}

// An hour outlasts a deploy.
const servedLatelySQL = `
SELECT name FROM semel.operations
WHERE scope = $1 AND lower(name) = lower($2 COLLATE "C") AND seen_at > now() - interval '1 hour'
ORDER BY seen_at DESC LIMIT 1`

// ServedLately reports whether some replica has served an operation within an hour.
func (l *Ledger) ServedLately(ctx context.Context, operation string) (served bool, err error) {
	err = l.read(ctx, "look for the operation", func(b *pgx.Batch) {
		each(b, func(pgx.Rows) error { served = true; return nil }, servedLatelySQL, l.Scope, operation)
	})
	return served, err
}

// Defer stores a message if its operation has been served lately, and reports whether it has.
func (l *Ledger) Defer(ctx context.Context, operation string, m Inbound) (stored bool, err error) {
	const sql = `
		WITH known AS (` + servedLatelySQL + `), stored AS (
			INSERT INTO semel.deferred (id, scope, operation, message) SELECT $3, $1, name, $4::text::json FROM known
			ON CONFLICT DO NOTHING)
		SELECT EXISTS (SELECT FROM known)`
	e := &encoder{}
	message := string(encode(e, &m))
	if e.err != nil {
		return false, fmt.Errorf("%w: %w", ErrUnstorable, e.err)
	}
	err = l.once(ctx, "store a message for another replica", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error { return row.Scan(&stored) }, sql, l.Scope, operation, nullUUID(m.Origin.ID), message)
	})
	return stored, err
}

const (
	// pageRows and pageBytes bound a page of deferred messages. Its first may be of any size.
	pageRows  = 256
	pageBytes = 4 << 20
)

// An Adopter is an operation that a worker can record deferred messages for.
type Adopter struct {
	Name, Recipe string
	// Group is shared by the operations whose messages are taken in one order.
	Group int
}

// Taken is a deferred message that a worker has in hand.
type Taken struct {
	Inbound
	ID           uuid.UUID
	Group, Bytes int
	// Retaken says that a worker has had it before, and may have died of it.
	Retaken bool
}

// A page is always the oldest that its group has, so even two workers that hold one at once keep its order.
// Where the bytes do not reach, the groups share them.
const takeDeferredSQL = `
WITH oldest AS (
	SELECT d.*, grp, row_number() OVER in_order AS turn, sum(bytes) OVER in_order - bytes AS before,
	       bool_and(due_at <= now()) OVER (PARTITION BY grp) AS free
	FROM unnest($2::text[], $3::text[], $4::integer[]) mine (name, recipe, grp)
	JOIN semel.operations head ON head.scope = $1 AND head.name = mine.name AND NOT head.rekeying
	     AND head.key_recipe IN (mine.recipe, '` + guardPrefix + `' || mine.recipe)
	JOIN semel.operations o ON o.scope = $1 AND coalesce(o.successor, o.name) = head.name, LATERAL (
		SELECT id, stored_at, due_at, bytes FROM semel.deferred
		WHERE scope = $1 AND operation = o.name AND refusal IS NULL ORDER BY stored_at, id LIMIT $5) d
	WHERE current_setting('semel.locked') <> '{}'
	WINDOW in_order AS (PARTITION BY grp ORDER BY stored_at, id)
), page AS MATERIALIZED (
	SELECT * FROM (
		SELECT id, grp, turn, due_at > stored_at AS retaken, sum(bytes) OVER (ORDER BY turn, stored_at, id) - bytes AS before
		FROM oldest WHERE free AND turn <= $5 AND before < $6) shared
	WHERE before < $7
), taken AS (
	UPDATE semel.deferred SET due_at = now() + $8::interval WHERE id = ANY (ARRAY(SELECT id FROM page)) RETURNING id, message)
SELECT id, grp, retaken, message FROM page JOIN taken USING (id) ORDER BY turn`

// TakeDeferred returns a page of the oldest stored messages for each group that has none out, about maxBytes
// in all, and hides them for a lease. It looks under each name that an operation has had, unless its name
// or recipe is no longer in force. busy says that another worker was taking some, so that nothing was looked at.
func (l *Ledger) TakeDeferred(ctx context.Context, adopters []Adopter, maxBytes int) (taken []Taken, busy bool, err error) {
	err = l.once(ctx, "read stored messages", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			var locked string
			err := row.Scan(&locked)
			busy = locked == "{}"
			return err
		}, tryLocksSQL, []int64{int64(l.lock('d', "", ""))})
		each(b, func(row pgx.Rows) error {
			var d Taken
			var text []byte
			if err := row.Scan((*[16]byte)(&d.ID), &d.Group, &d.Retaken, &text); err != nil {
				return err
			}
			if decode(text, &d.Inbound) != nil {
				d.Inbound = Inbound{Unreadable: "the stored message is damaged"}
			}
			d.Bytes = len(text)
			taken = append(taken, d)
			return nil
		}, takeDeferredSQL, l.Scope,
			column(adopters, func(a Adopter) string { return a.Name }),
			column(adopters, func(a Adopter) string { return a.Recipe }),
			column(adopters, func(a Adopter) int { return a.Group }),
			pageRows, pageBytes, maxBytes, l.Lease)
	})
	return taken, busy, err
}

// SettleDeferred deletes the stored messages that are now recorded, notes
// why the refused ones are not, and offers those that are left again.
func (l *Ledger) SettleDeferred(ctx context.Context, recorded []uuid.UUID, refused map[uuid.UUID]string, left []uuid.UUID) error {
	return l.once(ctx, "settle stored messages", func(b *pgx.Batch) {
		b.Queue(`DELETE FROM semel.deferred WHERE id = ANY($1::uuid[])`, column(recorded, nullUUID))
		b.Queue(`UPDATE semel.deferred SET due_at = now() WHERE id = ANY($1::uuid[])`, column(left, nullUUID))
		for id, why := range refused {
			b.Queue(`UPDATE semel.deferred SET refusal = $2 WHERE id = $1`, nullUUID(id), why)
		}
	})
}
