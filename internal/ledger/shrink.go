package ledger

import (
	"context"
	"math"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/machine"
)

// A Keyer keys stored messages as a worker's operation would key a copy today.
type Keyer struct {
	Recipe string
	// Key reports false for a message that the operation would refuse.
	Key func(body, properties []byte) (Keying, bool)
}

// closed is a completed or cancelled intent, as it stands under its locks.
type closed struct {
	id          uuid.UUID
	key, entity string
	since       time.Time
	arrivals    int
	// asker names its first delivery.
	asker uuid.UUID
	machine.Detail
	// receipt is what would be left of it.
	receipt Hit
}

var closedSQL = `
SELECT ` + keyingColumns + `, i.id, i.key, coalesce(i.entity, ''), i.course, i.round, i.state = 'completed', since, coalesce(a.n, 1),
       CASE WHEN since <= $5 OR i.course::text LIKE '%"observed":true%' THEN i.body END, CASE WHEN since <= $5 THEN i.properties END
FROM semel.intents i LEFT JOIN LATERAL (
	SELECT n, arrived_at FROM semel.arrivals WHERE intent_id = i.id ORDER BY n DESC LIMIT 1) a ON true ` + keyingSQL("$4") + `,
LATERAL (SELECT greatest(i.arrived_at, i.finished_at, a.arrived_at)) idle (since)
WHERE i.key = ANY($3) AND i.operation = $2 AND i.scope = $1 AND (i.state = 'completed' OR i.reason = 'cancelled')`

// readClosed returns those of keys that are closed. The ones that have been idle since
// rekeyBefore are keyed anew, so that their receipts fit today's recipe and fingerprint.
func (tx *Tx) readClosed(ctx context.Context, k *Keyspace, keys []string, keyer *Keyer, rekeyBefore time.Time) (found []closed, _ error) {
	if keyer == nil || keyer.Recipe != k.KeyRecipe {
		rekeyBefore = time.Time{}
	}
	b := &pgx.Batch{}
	each(b, func(row pgx.Rows) error {
		var c closed
		var stored keyingRow
		var course, body, properties []byte
		var completed bool
		err := row.Scan(stored.columns((*[16]byte)(&c.id), &c.key, &c.entity, &course, &c.receipt.Round, &completed, &c.since, &c.arrivals, &body, &properties)...)
		if err != nil {
			return err
		}
		// A damaged record must not hold up the intents behind it.
		var origin machine.Origin
		_, _ = decode(course, &c.Detail), decode(stored.origin, &origin)
		c.asker = AskerOf(origin)
		c.receipt.Keying, c.receipt.recipe, c.receipt.Ending, c.receipt.At = stored.keying(c.key), stored.recipe, c.ending(completed), c.since
		if c.Observed && onlyObserves(body) {
			c.receipt.Fingerprint = nil
		}
		if body != nil && !c.since.After(rekeyBefore) {
			if keying, ok := keyer.Key(body, properties); ok {
				c.receipt.Keying, c.receipt.recipe = keying, k.RecipeID
			}
		}
		found = append(found, c)
		return nil
	}, closedSQL, tx.ledger.Scope, tx.operation, keys, k.recipeIDs(), rekeyBefore)
	return found, tx.send(ctx, "read finished intents", b)
}

// onlyObserves reports whether a stored message has no content for a copy to differ from.
func onlyObserves(body []byte) bool {
	env, err := envelope.Read(body, envelope.Limits{MaxBytes: math.MaxInt32, MaxDepth: math.MaxInt32})
	return err == nil && env.OnlyObserves()
}

func (c *closed) ending(completed bool) Ending {
	switch {
	case !completed:
		return EndedCancelled
	case c.Superseded:
		return EndedSuperseded
	case c.Observed:
		return EndedObserved
	}
	return EndedDone
}

const removeSQL = `
WITH steps     AS (DELETE FROM semel.steps     WHERE intent_id = ANY($4::uuid[])),
     attempts  AS (DELETE FROM semel.attempts  WHERE intent_id = ANY($4::uuid[])),
     arrivals  AS (DELETE FROM semel.arrivals  WHERE intent_id = ANY($4::uuid[])),
     waiters   AS (DELETE FROM semel.waiters   WHERE intent_id = ANY($4::uuid[])),
     decisions AS (DELETE FROM semel.decisions WHERE intent_id = ANY($4::uuid[])),
     signals   AS (DELETE FROM semel.signals   WHERE intent_id = ANY($4::uuid[])),
     links     AS (DELETE FROM semel.links     WHERE from_id = ANY($4::uuid[]) OR to_id = ANY($4::uuid[])),
     acted     AS (DELETE FROM semel.act_items WHERE target = ANY($4::uuid[]) AND kind = 'intent'),
     aliases   AS (DELETE FROM semel.aliases   WHERE intent_id = ANY($4::uuid[]))
DELETE FROM semel.intents WHERE key = ANY($3) AND operation = $2 AND scope = $1`

// Where a new recipe has made several intents one, the one that did most speaks for them all, and
// the latest arrival counts. A receipt from before $8 has expired, and speaks for nothing.
const addReceiptsSQL = `
INSERT INTO semel.receipts AS r (digest, recipe, at, spelling, round, ending, fingerprint, first_keys)
SELECT DISTINCT ON (digest, recipe) digest, recipe, max(at) OVER as_one, spelling, round, ending::"char", fingerprint,
       array_agg(first_key) FILTER (WHERE first_key <> digest) OVER as_one
FROM unnest($1::uuid[], $2::integer[], $3::timestamptz[], $4::integer[], $5::smallint[], $6::text[], $7::bytea[], $9::uuid[])
     u (digest, recipe, at, spelling, round, ending, fingerprint, first_key)
WINDOW as_one AS (PARTITION BY digest, recipe)
ORDER BY digest, recipe, strpos(` + endingRanks + `, ending), u.at DESC
ON CONFLICT (digest, recipe) DO UPDATE SET at = greatest(r.at, excluded.at),
	first_keys = CASE WHEN r.at > $8 THEN r.first_keys END || excluded.first_keys, (spelling, round, ending, fingerprint) = (
	SELECT spelling, round, ending, fingerprint FROM (VALUES
		(false, true, excluded.spelling, excluded.round, excluded.ending, excluded.fingerprint),
		(r.at <= $8, false, r.spelling, r.round, r.ending, r.fingerprint)) v (expired, new, spelling, round, ending, fingerprint)
	ORDER BY expired, strpos(` + endingRanks + `, ending::text), new DESC LIMIT 1)`

const endingRanks = `'idosc'`

// shrink removes the intents that are gone, and leaves the receipts of those whose keys still
// protect under r. It needs the sweep's lock, and those of their keys and entities.
func (tx *Tx) shrink(ctx context.Context, gone []closed, r Retention, why occasion) error {
	var protecting []closed
	var receipts []Hit
	keys := map[string][]string{}
	for _, c := range gone {
		if !r.Expired(tx.Now.Sub(c.since)) {
			protecting, receipts = append(protecting, c), append(receipts, c.receipt)
		}
		if c.entity != "" {
			keys[c.entity] = append(keys[c.entity], c.key)
		}
	}
	switch {
	case receipts == nil:
	case tx.KeyRecipe == "":
		return errNoOperation
	case !tx.Guarded:
		return unguarded{tx.operation}
	}
	var expiredBy time.Time
	if r.Keys > 0 {
		expiredBy = tx.Now.Add(-r.Keys)
	}
	b := &pgx.Batch{}
	tx.queueAnswered(b, protecting)
	if gone != nil {
		b.Queue(removeTermsSQL, tx.ledger.Scope, tx.operation, column(gone, func(c closed) string { return c.key }))
		b.Queue(removeSQL, tx.ledger.Scope, tx.operation, column(gone, func(c closed) string { return c.key }), column(gone, func(c closed) [16]byte { return c.id }))
	}
	if receipts != nil {
		b.Queue(addReceiptsSQL,
			column(receipts, func(r Hit) [16]byte { return r.Digest }),
			column(receipts, func(r Hit) int32 { return r.recipe }),
			column(receipts, func(r Hit) time.Time { return r.At }),
			column(receipts, func(r Hit) int32 { return r.Spelling }),
			column(receipts, func(r Hit) int16 { return int16(min(r.Round, math.MaxInt16)) }),
			column(receipts, func(r Hit) string { return string(r.Ending) }),
			column(receipts, func(r Hit) []byte { return r.Fingerprint }), expiredBy,
			column(protecting, func(c closed) [16]byte { return envelope.DigestOf(c.key) }))
	}
	if err := tx.send(ctx, "shrink intents", b); err != nil {
		return err
	}
	_, err := tx.shrinkEntities(ctx, keys, why)
	return err
}
