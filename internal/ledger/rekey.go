package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/envelope"
)

// A Rekeying puts a recipe in force for an operation, and makes other names its former ones.
type Rekeying struct {
	// Names has the operation's own first.
	Names  []string
	Recipe string

	ledger *Ledger
	// id is the recipe's row, or 0 until Prepare has made it.
	id int32
	// revision is the sum of the names' revisions after Close.
	revision int64
	held     time.Time
}

// Rekeying changes nothing yet.
func (l *Ledger) Rekeying(names []string, recipe string) *Rekeying {
	return &Rekeying{Names: names, Recipe: recipe, ledger: l}
}

// Prepare guards the names, which must be registered, and lets intents have aliases under the recipe.
func (r *Rekeying) Prepare(ctx context.Context) error {
	l := r.ledger
	if err := l.Guard(ctx, r.Names...); err != nil {
		return err
	}
	return l.once(ctx, "add the key recipe", func(b *pgx.Batch) {
		const row = `FROM semel.recipes WHERE scope = $1 AND operation = $2 AND recipe = $3`
		b.Queue(`SELECT FROM semel.operations WHERE scope = $1 AND name = $2 FOR UPDATE`, l.Scope, r.Names[0])
		b.Queue(`INSERT INTO semel.recipes (scope, operation, recipe) SELECT $1, $2, $3 WHERE NOT EXISTS (SELECT `+row+`)`, l.Scope, r.Names[0], r.Recipe)
		each(b, func(row pgx.Rows) error { return row.Scan(&r.id) }, `SELECT id `+row, l.Scope, r.Names[0], r.Recipe)
	})
}

// Keyed is a stored intent as a Rekeying sees it.
type Keyed struct {
	ID             uuid.UUID
	Operation, Key string
	Standing       Standing
	// Recipe made the keying that stands for it. If Done, that keying is under the new recipe, and has this Digest.
	Recipe string
	Done   bool
	Digest envelope.Digest
	// Body is nil if it is Done, or has been dropped.
	Body, Properties []byte
}

// An intent with no message is done as well if the recipe that comes back made its own key.
var keyedSQL = `
SELECT i.key, i.operation, i.id, coalesce(i.reason, i.state), made_by, done, coalesce(alias.digest, CASE WHEN made_by = $7 THEN k.digest END),
       CASE WHEN wanted AND NOT done THEN i.body END, CASE WHEN wanted AND NOT done THEN i.properties END, wanted
FROM ` + pageSQL + ` ` + keyingSQL(`ARRAY(SELECT id FROM semel.recipes WHERE scope = $1 AND operation = ANY($5) AND since IS NOT NULL)`) + `
LEFT JOIN LATERAL (SELECT digest FROM semel.aliases WHERE intent_id = i.id
	AND recipe = (SELECT min(id) FROM semel.recipes WHERE scope = $1 AND operation = $6 AND recipe = $7) OFFSET 0) alias ON true,
LATERAL (SELECT i.operation = ANY($5), coalesce((SELECT recipe FROM semel.recipes WHERE id = k.recipe),
                (SELECT key_recipe FROM semel.operations WHERE scope = $1 AND name = i.operation), '')) made (wanted, made_by),
LATERAL (SELECT made_by = $7 OR alias.digest IS NOT NULL OR i.body IS NULL AND ($7 = (
	SELECT recipe FROM semel.recipes WHERE scope = $1 AND operation = $6 AND operation = i.operation AND (id = i.recipe OR i.recipe IS NULL)
	ORDER BY id LIMIT 1)) IS TRUE) state (done)`

// Walk passes visit each intent of the names, and calls paged after each page of them. visit must not wait for the pool.
func (r *Rekeying) Walk(ctx context.Context, visit func(*Keyed), paged func() error) error {
	var w walk
	read := func(row pgx.Rows) error {
		var i Keyed
		var alias pgtype.UUID
		var wanted bool
		err := row.Scan(&w.key, &w.operation, (*[16]byte)(&i.ID), (*string)(&i.Standing), &i.Recipe, &i.Done, &alias, &i.Body, &i.Properties, &wanted)
		i.Key, i.Operation, i.Digest = w.key, w.operation, alias.Bytes
		if !alias.Valid {
			i.Digest = envelope.DigestOf(i.Key)
		}
		if err == nil && wanted {
			visit(&i)
		}
		return err
	}
	return w.run(ctx, r.ledger, read, paged, keyedSQL, r.Names, r.Names[0], r.Recipe)
}

// An Alias is an intent's keying under the new recipe.
type Alias struct {
	ID             uuid.UUID
	Operation, Key string
	Keying
}

// AddAliases stores them for the intents that are still there. They count once the recipe is in force.
func (r *Rekeying) AddAliases(ctx context.Context, aliases []Alias) error {
	if len(aliases) == 0 {
		return nil
	}
	l := r.ledger
	return l.once(ctx, "store the new keys", func(b *pgx.Batch) {
		b.Queue(`SELECT pg_advisory_xact_lock(l) FROM unnest($1::bigint[]) l`, column(r.Names, func(name string) int64 { return int64(l.sweepLock(name)) }))
		b.Queue(`
			INSERT INTO semel.aliases (recipe, intent_id, operation, key, digest, spelling, fingerprint)
			SELECT $2, u.* FROM unnest($3::uuid[], $4::text[], $5::text[], $6::uuid[], $7::integer[], $8::bytea[]) u (id, operation, key)
			WHERE id = (SELECT id FROM semel.intents WHERE key = u.key AND operation = u.operation AND scope = $1)
			ON CONFLICT DO NOTHING`,
			l.Scope, r.id,
			column(aliases, func(a Alias) [16]byte { return a.ID }),
			column(aliases, func(a Alias) string { return a.Operation }),
			column(aliases, func(a Alias) string { return a.Key }),
			column(aliases, func(a Alias) [16]byte { return a.Digest }),
			column(aliases, func(a Alias) int32 { return a.Spelling }),
			column(aliases, func(a Alias) []byte { return a.Fingerprint }))
	})
}

// Receipts counts those of the names, by recipe.
func (r *Rekeying) Receipts(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	err := r.ledger.read(ctx, "count the receipts", func(b *pgx.Batch) {
		b.Queue(`SELECT set_config('enable_seqscan', 'on', true)`)
		each(b, func(row pgx.Rows) error {
			var recipe string
			var n int
			err := row.Scan(&recipe, &n)
			counts[recipe] = n
			return err
		}, `SELECT r.recipe, count(*) FROM semel.recipes r JOIN semel.receipts ON receipts.recipe = r.id
		    WHERE scope = $1 AND operation = ANY($2) GROUP BY 1`, r.ledger.Scope, r.Names)
	})
	return counts, err
}

// Close stops all recording under the names, and waits until no more intents can appear. Replicas store what they receive.
// The caller must then call Hold at least once in each lease.
func (r *Rekeying) Close(ctx context.Context) error {
	l := r.ledger
	err := l.once(ctx, "stop recording", func(b *pgx.Batch) {
		b.Queue(`SELECT `+membersSQL, l.Scope, r.Names)
		each(b, func(row pgx.Rows) error { return row.Scan(&r.revision) }, `
			WITH closed AS (
				UPDATE semel.operations SET rekeying = true, rekeying_until = now() + $3::interval, key_revision = key_revision + 1
				WHERE scope = $1 AND name = ANY($2) RETURNING key_revision)
			SELECT sum(key_revision)::bigint FROM closed`, l.Scope, r.Names, heldLeases*l.Lease)
	})
	if err != nil {
		return err
	}
	return l.Drain(ctx)
}

// membersSQL locks the rows of the names $2, always in one order.
const membersSQL = `FROM semel.operations WHERE scope = $1 AND name = ANY($2) ORDER BY name FOR UPDATE`

// heldLeases outlasts the longest step between two calls of Hold, which is a wait for a frozen worker.
const heldLeases = 3

// Hold shows that whoever called Close is still at work. Without Close it does nothing.
func (r *Rekeying) Hold(ctx context.Context) error {
	l := r.ledger
	if r.revision == 0 || time.Since(r.held) < l.Lease/4 {
		return nil
	}
	r.held = time.Now()
	return l.once(ctx, "keep recording stopped", func(b *pgx.Batch) {
		b.Queue(`SELECT `+membersSQL, l.Scope, r.Names)
		b.Queue(`UPDATE semel.operations SET rekeying_until = now() + $3::interval WHERE scope = $1 AND name = ANY($2)`, l.Scope, r.Names, heldLeases*l.Lease)
	})
}

// Reopen takes Close back, whoever made it.
func (r *Rekeying) Reopen(ctx context.Context) error {
	return r.ledger.once(ctx, "go on recording", func(b *pgx.Batch) {
		b.Queue(`SELECT `+membersSQL, r.ledger.Scope, r.Names)
		b.Queue(`UPDATE semel.operations SET rekeying = false, key_revision = key_revision + 1 WHERE scope = $1 AND name = ANY($2) AND rekeying`,
			r.ledger.Scope, r.Names)
	})
}

// ReopenAbandoned has recording go on, under the old recipe, where a Rekeying has died after Close.
// One that was only slow then fails at Finish.
func (l *Ledger) ReopenAbandoned(ctx context.Context) (names []string, err error) {
	err = l.once(ctx, "look for an abandoned change of keys", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error { return row.Scan(&names) }, `
			WITH reopened AS (
				UPDATE semel.operations SET rekeying = false, key_revision = key_revision + 1 WHERE scope = $1 AND name IN (
					SELECT name FROM semel.operations WHERE scope = $1 AND rekeying AND rekeying_until < now() FOR UPDATE SKIP LOCKED)
				RETURNING name)
			SELECT array_agg(name) FROM reopened`, l.Scope)
	})
	return names, err
}

// Twin finds an intent that has become one with this one, and has completed or came first. Its Key is empty if there is none.
func (r *Rekeying) Twin(ctx context.Context, i Alias) (twin Address, err error) {
	err = r.ledger.read(ctx, "look for the same work under another key", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error { return row.Scan(&twin.Scope, &twin.Operation, &twin.Key) }, `
			SELECT other.scope, other.operation, other.key FROM semel.aliases a, LATERAL (
				SELECT * FROM semel.intents WHERE key = a.key AND operation = a.operation AND scope = $1 OFFSET 0) other
			WHERE a.digest = $5 AND a.recipe = $4 AND other.id = a.intent_id AND other.id <> $6 AND other.reason IS DISTINCT FROM 'cancelled'
			  AND (other.state = 'completed' OR (other.arrived_at, other.id) < ((SELECT arrived_at `+thisIntent+`), $6))
			ORDER BY other.arrived_at, other.id LIMIT 1`, r.ledger.Scope, i.Operation, i.Key, r.id, i.Digest, [16]byte(i.ID))
	})
	return twin, err
}

var errOvertaken = errors.New("someone else has changed the operation's keys or names meanwhile; try again")

// finishSQL changes nothing unless all is as the caller found it. The names must be whole families.
// After Close, nobody has reopened any. Without it, their keys are of this recipe already.
const finishSQL = `
WITH allowed AS (
	SELECT bool_or(paused) AS paused FROM semel.operations o
	WHERE scope = $1 AND (name = ANY($2) OR successor = ANY($2))
	HAVING bool_and(name = ANY($2) AND coalesce(successor, name) = ANY($2)) AND CASE WHEN $5 THEN sum(key_revision) = $6::bigint
	       ELSE bool_and(NOT rekeying AND (successor IS NOT NULL OR key_recipe = '` + guardPrefix + `' || $4 OR NOT ` + hasIntentsSQL + `)) END),
recipes AS (
	UPDATE semel.recipes SET since = CASE WHEN id = $3 THEN clock_timestamp() ELSE since END,
	       relied_on = CASE WHEN $5 THEN coalesce(recipe = ANY($7), false) ELSE relied_on END
	FROM allowed WHERE scope = $1 AND operation = ANY($2))
UPDATE semel.operations o
SET successor = nullif($8, name), rekeying = false, proposed_recipe = NULL, key_revision = key_revision + 1, paused = allowed.paused,
    recipe = CASE WHEN name = $8 THEN $3 ELSE recipe END,
    key_recipe = CASE WHEN name = $8 THEN '` + guardPrefix + `' || $4 ELSE key_recipe END
FROM allowed WHERE scope = $1 AND name = ANY($2)`

// Finish puts the recipe in force under the first name, and has recording go on. reliedOn are the recipes whose
// keys then protect only through previous_keys. Without Close it changes names alone, and ignores reliedOn.
func (r *Rekeying) Finish(ctx context.Context, reliedOn []string) error {
	l, changed := r.ledger, false
	err := l.once(ctx, "put the key recipe in force", func(b *pgx.Batch) {
		b.Queue(`SELECT `+membersSQL, l.Scope, r.Names)
		b.Queue(finishSQL, l.Scope, r.Names, r.id, r.Recipe, r.revision != 0, r.revision, reliedOn, r.Names[0]).
			Exec(func(tag pgconn.CommandTag) error { changed = tag.RowsAffected() > 0; return nil })
	})
	if err == nil && !changed {
		return errOvertaken
	}
	return err
}
