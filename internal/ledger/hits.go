package ledger

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/machine"
)

// An Ending is how a receipt's work ended. The letters are stored.
type Ending string

// The endings.
const (
	EndedDone       Ending = "d"
	EndedSuperseded Ending = "s"
	EndedObserved   Ending = "o"
	EndedCancelled  Ending = "c"
	// EndedImported is for work that was done before semel had the operation.
	EndedImported Ending = "i"
)

// A Keying is what one recipe makes of a message.
type Keying struct {
	Digest   envelope.Digest
	Spelling int32
	// Fingerprint is nil for what matches any content.
	Fingerprint []byte
}

// A Hit is an intent or a receipt, with the keying that stands for it.
type Hit struct {
	Keying
	Recipe string
	// Intent and Operation are zero for a receipt, whose Key only Seek and Meanings fill in.
	Intent         uuid.UUID
	Operation, Key string
	// Ending is empty for an intent, unless it was cancelled.
	Ending Ending
	// Round and At are a receipt's.
	Round  int
	At     time.Time
	recipe int32
}

// IsReceipt reports whether its history has gone.
func (h *Hit) IsReceipt() bool { return h.Intent == uuid.Nil }

func (h *Hit) sameWork(other Meaning) bool {
	return h.Digest == other.Digest && h.Recipe == other.Recipe
}

// A Search asks for what a keyspace holds under some keys.
type Search struct {
	In   *Keyspace
	Keys []string
	// Intents adds those to the receipts.
	Intents bool
}

// Hits is what a Search has found.
type Hits struct {
	ByDigest map[envelope.Digest][]Hit
	// ByKey holds the intents under the keys that they are stored with.
	ByKey map[string][]Hit
}

// keyingSQL joins, as k, the keying that stands for the intent i among the recipes
// of a parameter. Its digest and spelling are null if that is the intent's own.
func keyingSQL(recipes string) string {
	return `LEFT JOIN LATERAL (
	SELECT made.* FROM (
		SELECT coalesce(i.recipe, (SELECT min(id) FROM semel.recipes WHERE scope = i.scope AND operation = i.operation)) AS recipe,
		       NULL::uuid AS digest, NULL::integer AS spelling, i.fingerprint
		UNION ALL
		SELECT recipe, digest, spelling, fingerprint FROM semel.aliases WHERE intent_id = i.id) made
	WHERE made.recipe = ANY(` + recipes + `::integer[])
	ORDER BY (SELECT since FROM semel.recipes WHERE id = made.recipe) DESC, made.digest NULLS LAST LIMIT 1) k ON true`
}

// keyingColumns are what a keyingRow reads. course is matched as text, since JSON operators refuse \u0000.
const keyingColumns = `coalesce(k.recipe, 0), k.digest, coalesce(k.spelling, 0), CASE WHEN k.digest IS NULL THEN i.fingerprint ELSE k.fingerprint END, i.origin,
	CASE WHEN k.digest IS NULL AND i.course::text LIKE '%"observed":true%' THEN i.body END`

type keyingRow struct {
	Keying
	recipe int32
	alias  pgtype.UUID
	origin []byte
	// observation is the message of an intent that was only observed.
	observation []byte
}

func (r *keyingRow) columns(more ...any) []any {
	return append([]any{&r.recipe, &r.alias, &r.Spelling, &r.Fingerprint, &r.origin, &r.observation}, more...)
}

// keying completes what was read for the intent with that key.
func (r *keyingRow) keying(key string) Keying {
	if r.alias.Valid {
		r.Digest = r.alias.Bytes
		return r.Keying
	}
	if r.observation != nil && onlyObserves(r.observation) {
		r.Fingerprint = nil
	}
	var origin machine.Origin
	_ = decode(r.origin, &origin) // A damaged one has no spelling, and its intent is refused when it is read.
	return Keying{envelope.DigestOf(key), envelope.ShortSpelling(origin.Spelling.Key), r.Fingerprint}
}

// Of intents that have become one, the first row is the one that a copy should hear of.
var hitsSQL = `
SELECT ` + keyingColumns + `, i.id, i.operation, i.key, coalesce(i.reason = 'cancelled', false)
FROM (SELECT operation COLLATE "C", key COLLATE "C" FROM unnest($2::text[]) operation, unnest($3::text[]) key
      UNION SELECT operation, key FROM semel.aliases WHERE digest = ANY($4::uuid[]) AND (recipe = ANY($5::integer[])) IS TRUE) u,
LATERAL (SELECT id, scope, operation, key, state, reason, arrived_at, recipe, fingerprint, origin, course, body FROM semel.intents
         WHERE key = u.key AND operation = u.operation AND scope = $1 OFFSET 0) i ` + keyingSQL("$5") + `
ORDER BY i.state <> 'completed', i.state = 'failed_final', i.arrived_at`

// Both give the digest that was asked for, and then the receipt.
const (
	receiptColumns = `digest, recipe, spelling, fingerprint, ending::text, round, at`
	receiptsSQL    = `SELECT digest, ` + receiptColumns + ` FROM semel.receipts WHERE digest = ANY($1::uuid[])`
	byFirstKeySQL  = `SELECT first_key, ` + receiptColumns + ` FROM semel.receipts, unnest(first_keys) first_key WHERE first_keys && $1::uuid[]`
)

// queueReceipts adds to found those of the keyspace's receipts that sql finds.
func queueReceipts(b *pgx.Batch, k *Keyspace, found map[envelope.Digest][]Hit, sql string, digests []envelope.Digest) {
	each(b, func(row pgx.Rows) error {
		var asked envelope.Digest
		var h Hit
		err := row.Scan(&asked, &h.Digest, &h.recipe, &h.Spelling, &h.Fingerprint, (*string)(&h.Ending), &h.Round, &h.At)
		if r, ours := k.Recipes[h.recipe]; ours {
			h.Recipe = r.Text
			found[asked] = append(found[asked], h)
		}
		return err
	}, sql, digests)
}

// queueSearch reads receipts last, so that an intent which shrinks meanwhile is found as one or the other.
func (l *Ledger) queueSearch(b *pgx.Batch, s Search) Hits {
	hits := Hits{map[envelope.Digest][]Hit{}, map[string][]Hit{}}
	digests := column(s.Keys, envelope.DigestOf)
	if s.Intents {
		each(b, func(row pgx.Rows) error {
			var h Hit
			var k keyingRow
			var cancelled bool
			err := row.Scan(k.columns((*[16]byte)(&h.Intent), &h.Operation, &h.Key, &cancelled)...)
			h.Keying, h.Recipe = k.keying(h.Key), cmp.Or(s.In.Recipes[k.recipe].Text, s.In.KeyRecipe)
			if cancelled {
				h.Ending = EndedCancelled
			}
			hits.ByDigest[h.Digest], hits.ByKey[h.Key] = append(hits.ByDigest[h.Digest], h), append(hits.ByKey[h.Key], h)
			return err
		}, hitsSQL, l.Scope, s.In.Names, s.Keys, digests, s.In.recipeIDs())
	}
	queueReceipts(b, s.In, hits.ByDigest, receiptsSQL, digests)
	return hits
}

// Seek finds what a key means that a person typed, or that semel gave out. An intent that
// is stored under it comes first. The result is nil if there is neither intent nor receipt.
func (l *Ledger) Seek(ctx context.Context, k *Keyspace, typed string) (*Hit, error) {
	meanings, err := l.Meanings(ctx, k, typed)
	if len(meanings) == 0 {
		return nil, err
	}
	return &meanings[0].Hit, nil
}

// typedKeys returns what a typed key may be stored as, under any of the names and recipes.
func (k *Keyspace) typedKeys(typed string) (keys []string) {
	rules := []envelope.KeyRule{k.KeyRule()}
	for _, id := range slices.Sorted(slices.Values(k.recipeIDs())) {
		if rule := (Registration{KeyRecipe: k.Recipes[id].Text}).KeyRule(); !slices.Contains(rules, rule) {
			rules = append(rules, rule)
		}
	}
	for _, rule := range rules {
		keys = append(keys, rule.Typed(typed)...)
		for _, name := range k.Names {
			if renamed := envelope.Renamed(typed, name, k.Names); renamed != typed {
				keys = append(keys, rule.Typed(renamed)...)
			}
		}
	}
	for _, key := range keys {
		keys = append(keys, rules[0].Apart(envelope.Key{Stored: key}, k.KeyRecipe).Stored)
	}
	return keys
}

// A Meaning is a piece of work that a typed key may mean.
type Meaning struct {
	Hit
	// Earlier says that the key was its own under an earlier recipe only.
	Earlier bool
}

// Meanings returns them all, in Seek's order. One work's old key can be another's new one.
func (l *Ledger) Meanings(ctx context.Context, k *Keyspace, typed string) (meanings []Meaning, _ error) {
	keys := k.typedKeys(typed)
	var hits Hits
	byFirstKey := map[envelope.Digest][]Hit{}
	err := l.read(ctx, "look for the key", func(b *pgx.Batch) {
		hits = l.queueSearch(b, Search{k, keys, true})
		b.Queue(`SELECT set_config('enable_bitmapscan', 'on', true)`) // A GIN index has no other scan.
		queueReceipts(b, k, byFirstKey, byFirstKeySQL, column(keys, envelope.DigestOf))
	})
	if err != nil {
		return nil, err
	}
	for _, fits := range []func(key string) []Hit{
		func(key string) []Hit { return hits.ByKey[key] },
		func(key string) []Hit {
			return slices.DeleteFunc(slices.Clone(hits.ByDigest[envelope.DigestOf(key)]), func(h Hit) bool { return h.Recipe != k.KeyRecipe })
		},
		func(key string) []Hit { return hits.ByDigest[envelope.DigestOf(key)] },
		func(key string) []Hit { return byFirstKey[envelope.DigestOf(key)] },
	} {
		for _, key := range keys {
			for _, cancelled := range []bool{false, true} {
				for _, h := range fits(key) {
					if (h.Ending == EndedCancelled) == cancelled && !slices.ContainsFunc(meanings, h.sameWork) {
						h.Key = cmp.Or(h.Key, key)
						meanings = append(meanings, Meaning{h, h.Recipe != k.KeyRecipe || h.Digest != envelope.DigestOf(key)})
					}
				}
			}
		}
	}
	return meanings, nil
}
