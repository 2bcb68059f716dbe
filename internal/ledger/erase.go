package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/machine"
)

// Subjected is a stored intent as an erasure sees it.
type Subjected struct {
	Operation string
	Ref
	// Subject is as stored. Body is nil if that has the operation's tag, or if it has been dropped.
	Subject, Body, Properties []byte
	// Spelling is that of its entity's id. It is read only with a Subject that lacks the tag.
	Spelling string
}

// WalkSubjects passes visit each intent of the operations in tags, and calls paged after each page. A stored
// subject is up to date if it starts with its operation's tag. visit must not wait for the pool.
func (l *Ledger) WalkSubjects(ctx context.Context, tags map[string][]byte, visit func(*Subjected), paged func() error) error {
	const sql = `
		SELECT i.key, i.operation, coalesce(i.entity, ''), i.subject, CASE WHEN stale THEN i.body END, CASE WHEN stale THEN i.properties END,
		       CASE WHEN stale THEN i.origin END
		FROM ` + pageSQL + `, LATERAL (SELECT ($6::bytea[])[array_position($5::text[], i.operation::text)]) known (tag),
		LATERAL (SELECT tag IS NOT NULL AND substring(i.subject FOR 4) IS DISTINCT FROM tag) state (stale)`
	names := slices.Collect(maps.Keys(tags))
	var w walk
	read := func(row pgx.Rows) error {
		var i Subjected
		var text []byte
		var origin machine.Origin
		err := row.Scan(&w.key, &w.operation, &i.Entity, &i.Subject, &i.Body, &i.Properties, &text)
		_ = decode(text, &origin) // A damaged one has no spelling.
		i.Key, i.Operation, i.Spelling = w.key, w.operation, origin.Spelling.Entity
		if err == nil && tags[i.Operation] != nil {
			visit(&i)
		}
		return err
	}
	return w.run(ctx, l, read, paged, sql, names, column(names, func(name string) []byte { return tags[name] }))
}

// An Erasure is an erasure's row in semel.erasures. Each of its transactions adds to the counts there.
type Erasure struct {
	ID       uuid.UUID
	Who, Why string
	// DryRun rolls everything back.
	DryRun bool
}

func (e Erasure) queueRecord(b *pgx.Batch, scope string, intents, messages int) {
	b.Queue(`
		INSERT INTO semel.erasures AS e (id, erased_at, scope, who, why, intents, messages) VALUES ($1, now(), $2, $3, $4, $5, $6)
		ON CONFLICT (id) DO UPDATE SET intents = e.intents + excluded.intents, messages = e.messages + excluded.messages`,
		[16]byte(e.ID), scope, e.Who, e.Why, intents, messages)
}

// EraseBatch is the most intents for one call of EraseIntents, which needs all of their locks at once.
const EraseBatch = 20

// A Kept is an intent that an erasure has left alone.
type Kept struct {
	Key      string
	Standing Standing
	// Unsent is an outbox row of an intent that is closed.
	Unsent int64
}

// ErrRekeying means that nothing can shrink, since the operation's keys are being counted.
var ErrRekeying = errors.New("a new key recipe is being put in force; wait for `semel keys accept`, or run it again if it was cut off")

// EraseIntents shrinks those of the intents that are closed, and have nothing in the outbox, to receipts. keyer may be nil.
func (l *Ledger) EraseIntents(ctx context.Context, e Erasure, operation string, intents []Ref, keyer *Keyer) (erased int, kept []Kept, err error) {
	locks := slices.Concat(column(intents, func(i Ref) []Lock { return l.locksOf(operation, i) })...)
	keys := column(intents, func(i Ref) string { return i.Key })
	err = l.guarding(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, l.Lease)
		defer cancel()
		erased, kept = 0, nil
		// Replicas with a backlog pass the sweep's lock from one to the next, so trying for it would not do.
		tx, err := l.await(ctx, Opening{Operation: operation, Queue: l.sweepLock(operation), Locks: locks})
		if err != nil {
			return err
		}
		defer tx.Close(ctx)
		if tx.Rekeying {
			return ErrRekeying
		}
		b := &pgx.Batch{}
		space := l.queueKeyspace(b, operation)
		collect(b, &kept, keptSQL, l.Scope, operation, keys, column(keys, func(key string) []byte { return []byte(KeyMember(key)) }), Closed)
		if err := tx.send(ctx, "read the intents", b); err != nil {
			return err
		}
		gone, err := tx.readClosed(ctx, space, keys, keyer, tx.Now.Add(time.Hour))
		gone = slices.DeleteFunc(gone, func(c closed) bool { return slices.ContainsFunc(kept, func(k Kept) bool { return k.Key == c.key }) })
		erased = len(gone)
		if err != nil || e.DryRun || erased == 0 {
			return err
		}
		if err := tx.shrink(ctx, gone, tx.Retention, onRequest); err != nil {
			return err
		}
		b = &pgx.Batch{}
		members := map[string][]string{}
		for _, c := range gone {
			if c.entity != "" {
				members[c.entity] = append(members[c.entity], KeyMember(c.key))
			}
		}
		for entity, quoted := range members {
			b.Queue(unnameSQL, l.Scope, entity, strings.Join(column(quoted, regexp.QuoteMeta), "|"))
		}
		e.queueRecord(b, l.Scope, erased, 0)
		b.Queue(`COMMIT`)
		return tx.send(ctx, "erase", b)
	})
	return erased, kept, err
}

// unnameSQL takes the keys that match $3 out of the marks that other rows of their entity quote.
const unnameSQL = `
WITH changes AS (
	UPDATE semel.version_changes SET replaced = regexp_replace(replaced::text, $3, '"gone":true', 'g')::json
	WHERE entity = $2 AND scope = $1 AND replaced::text ~ $3)
UPDATE semel.intents SET course = regexp_replace(course::text, $3, '"gone":true', 'g')::json
WHERE entity = $2 AND finished_at IS NOT NULL AND scope = $1 AND course::text ~ $3`

// KeyMember writes a key as the stored records and the results do.
func KeyMember(key string) string { return `"key":` + string(encode(&encoder{}, &key)) }

// EraseEntities takes the readable id from those of the entities that have no intent left.
func (l *Ledger) EraseEntities(ctx context.Context, entities []string) error {
	if len(entities) == 0 {
		return nil
	}
	_, err := l.shrinkUnused(ctx, entities, onRequest)
	return err
}

// A Deferred is a stored message that no replica has recorded.
type Deferred struct {
	ID        uuid.UUID
	Operation string
	Refused   bool
	Body      []byte
	// Properties is JSON, or nil.
	Properties json.RawMessage
	// Parent is nil unless an intent started it.
	Parent *Link
}

// EachDeferred passes visit all of the scope's. visit must not wait for the pool.
func (l *Ledger) EachDeferred(ctx context.Context, visit func(Deferred)) error {
	return l.read(ctx, "read the deferred messages", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			var d Deferred
			var text []byte
			var m Inbound
			if err := errors.Join(row.Scan((*[16]byte)(&d.ID), &d.Operation, &d.Refused, &text), decode(text, &m)); err != nil {
				return err
			}
			d.Body, d.Properties, d.Parent = m.Body, m.Properties, m.Parent
			visit(d)
			return nil
		}, `SELECT id, operation, refusal IS NOT NULL, message FROM semel.deferred WHERE scope = $1`, l.Scope)
	})
}

// EraseDeferred deletes those of the messages that are refused. It records the erasure even if there are none.
func (l *Ledger) EraseDeferred(ctx context.Context, e Erasure, ids []uuid.UUID) error {
	return l.once(ctx, "erase deferred messages", func(b *pgx.Batch) {
		b.Queue(`DELETE FROM semel.deferred WHERE id = ANY($1::uuid[]) AND refusal IS NOT NULL`, column(ids, nullUUID))
		e.queueRecord(b, l.Scope, 0, len(ids))
	})
}

// Twins returns, by operation, the intent of a hit and those that a new recipe has made one with it.
func (l *Ledger) Twins(ctx context.Context, k *Keyspace, h *Hit) (map[string][]Ref, error) {
	const sql = `
		SELECT operation, key, entity FROM (
			SELECT operation, key FROM semel.aliases WHERE digest = $4 AND recipe = ANY($5) UNION SELECT $2, $3) u, LATERAL (
			SELECT coalesce(entity, '') FROM semel.intents WHERE key = u.key AND operation = u.operation AND scope = $1 OFFSET 0) i (entity)`
	var inForce []int32
	if h.Recipe == k.KeyRecipe {
		inForce = k.idsOf(k.KeyRecipe)
	}
	twins := map[string][]Ref{}
	err := l.read(ctx, "read the intent", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			var operation string
			var r Ref
			err := row.Scan(&operation, &r.Key, &r.Entity)
			twins[operation] = append(twins[operation], r)
			return err
		}, sql, l.Scope, h.Operation, h.Key, h.Digest, inForce)
	})
	return twins, err
}
