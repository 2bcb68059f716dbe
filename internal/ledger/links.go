package ledger

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/bulk"
	"github.com/semel/semel/internal/machine"
)

// An End is an intent at one end of a link. The JSON names are a stored format.
type End struct {
	ID        uuid.UUID `json:"id"`
	Operation string    `json:"operation"`
	Key       string    `json:"key"`
}

// EndOf returns the intent as a link names it.
func EndOf(i *machine.Row) End { return End{i.ID, i.Operation, i.Key} }

// A LinkKind says what one intent did for another. The words are stored.
type LinkKind string

// The kinds of link.
const (
	LinkStart  LinkKind = "start"
	LinkResult LinkKind = "result"
	LinkSignal LinkKind = "signal"
)

// A Link says that an intent started another, or ended its wait. The JSON names are a stored format.
type Link struct {
	Kind LinkKind `json:"kind"`
	// Label is the step that started it, or the signal's name.
	Label string `json:"label,omitzero"`
	From  End    `json:"from"`
	To    End    `json:"-"`
}

// The first intent may have been erased meanwhile.
const linkSQL = `
INSERT INTO semel.links (kind, label, from_id, from_operation, from_key, to_id, to_operation, to_key)
SELECT * FROM unnest($2::text[], $3::text[], $4::uuid[], $5::text[], $6::text[], $7::uuid[], $8::text[], $9::text[]) u (kind, label, id, operation, key)
WHERE id = (SELECT id FROM semel.intents WHERE key = u.key AND operation = u.operation AND scope = $1)
ON CONFLICT DO NOTHING`

func (tx *Tx) queueLinks(b *bulk.Batch, links []Link) {
	if len(links) > 0 {
		b.Queue(linkSQL, tx.ledger.Scope,
			column(links, func(l Link) string { return string(l.Kind) }),
			column(links, func(l Link) string { return l.Label }),
			column(links, func(l Link) uuid.UUID { return l.From.ID }),
			column(links, func(l Link) string { return l.From.Operation }),
			column(links, func(l Link) string { return l.From.Key }),
			column(links, func(l Link) uuid.UUID { return l.To.ID }),
			column(links, func(l Link) string { return l.To.Operation }),
			column(links, func(l Link) string { return l.To.Key }))
	}
}

// Linked is the intent at the other end of a link.
type Linked struct {
	Kind                  LinkKind
	Label, Operation, Key string
	Standing              Standing
}

// Raised is a signal that stands.
type Raised struct {
	Name string
	At   time.Time
}

// Relations are an intent's links and signals, up to a limit for each list.
type Relations struct {
	// Before led to it, and After are those that it led to.
	Before, After []Linked
	Signals       []Raised
}

func linkedSQL(own, other string) string {
	return `SELECT kind, label, l.` + other + `_operation, l.` + other + `_key, standing FROM (
		SELECT * FROM semel.links WHERE ` + own + `_id = $2 ORDER BY ` + other + `_id LIMIT $3) l, LATERAL (
		SELECT coalesce(reason, state) FROM semel.intents WHERE key = l.` + other + `_key AND operation = l.` + other + `_operation AND scope = $1 OFFSET 0) i (standing)`
}

// Relations reads those of an intent.
func (l *Ledger) Relations(ctx context.Context, intent uuid.UUID, limit int) (r Relations, err error) {
	id := nullUUID(intent)
	err = l.read(ctx, "read the intent's links", func(b *pgx.Batch) {
		collect(b, &r.Before, linkedSQL("to", "from"), l.Scope, id, limit)
		collect(b, &r.After, linkedSQL("from", "to"), l.Scope, id, limit)
		collect(b, &r.Signals, `SELECT name, raised_at FROM semel.signals WHERE intent_id = $1 LIMIT $2`, id, limit)
	})
	return r, err
}

// A Follower is an intent that the one with the key From started or woke.
type Follower struct{ From, Operation, Key, Entity string }

// ofRefsSQL selects, as i, the intents of the operation $2 with the keys $3.
const ofRefsSQL = `unnest($3::text[]) u (key), LATERAL (SELECT id, key FROM semel.intents WHERE key = u.key AND operation = $2 AND scope = $1 OFFSET 0) i`

func keysOf(refs []Ref) []string { return column(refs, func(r Ref) string { return r.Key }) }

// Followers returns those of an operation's intents.
func (l *Ledger) Followers(ctx context.Context, operation string, of []Ref) (all []Follower, err error) {
	err = l.read(ctx, "follow the intents' links", func(b *pgx.Batch) {
		collect(b, &all, `
			SELECT i.key, to_operation, to_key, entity FROM `+ofRefsSQL+`,
			LATERAL (SELECT to_operation, to_key FROM semel.links WHERE from_id = i.id OFFSET 0) l,
			LATERAL (SELECT coalesce(entity, '') FROM semel.intents WHERE key = to_key AND operation = to_operation AND scope = $1 OFFSET 0) f (entity)`,
			l.Scope, operation, keysOf(of))
	})
	return all, err
}

// A Raiser is an intent with a signal that stands. Awaited says that some wait has yet to take it.
type Raiser struct {
	Key     string
	Awaited bool
}

// Raisers returns those among an operation's intents.
func (l *Ledger) Raisers(ctx context.Context, operation string, among []Ref) (all []Raiser, err error) {
	err = l.read(ctx, "read the intents' signals", func(b *pgx.Batch) {
		collect(b, &all, `
			SELECT i.key, bool_or(EXISTS (
				SELECT FROM semel.intents WHERE reason = 'waiting' AND course::text LIKE '%"match":"%' AND course->'waiting'->>'match' = s.digest COLLATE "default" OFFSET 0))
			FROM `+ofRefsSQL+`, LATERAL (SELECT digest FROM semel.signals WHERE intent_id = i.id OFFSET 0) s GROUP BY i.key`,
			l.Scope, operation, keysOf(among))
	})
	return all, err
}
