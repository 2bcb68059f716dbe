package ledger

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// termBytes is as much of a term as is stored. What it finds is compared in full.
	termBytes = 24
	// fillIntents bounds the time for which FillTerms holds the sweep's lock.
	fillIntents = 2000
	// MaxMatches is how many of an operation's terms a search reads, and how many of its intents that have none yet.
	MaxMatches = 200
)

const (
	filledSQL = `coalesce((SELECT until FROM semel.terms_filled WHERE scope = $1 AND operation = $2), '-infinity')`

	// An intent has the time at which its transaction began, so the terms stop short of those that may be open.
	// Another role's transaction shows no start, and is taken to be as old as it may get.
	settledSQL = `
SELECT least(now() - $1::interval, min(coalesce(xact_start, now() - 2 * substring(application_name FROM '=(\d+ms)$')::interval)) - interval '1 second')
FROM pg_stat_activity WHERE datname = current_database() AND application_name ~ '^semel lease=\d+ms$'`

	idColumns = `key, coalesce(entity, '') AS entity, coalesce(event_id, '') AS event_id, coalesce(run_id, '') AS run_id`

	// A batch of intents shares one time, hence WITH TIES.
	unfilledSQL = `
WITH page AS (
	SELECT found.* FROM unnest($3::text[]) s, unnest('{false,true}'::boolean[]) seen, LATERAL (
		SELECT arrived_at, ` + idColumns + ` FROM semel.intents
		WHERE round > 0 AND scope = $1 AND operation = $2 AND coalesce(reason, state) = s AND (idle_since IS NOT NULL) = seen
		  AND arrived_at > ` + filledSQL + ` AND arrived_at <= $4
		ORDER BY arrived_at FETCH FIRST ($5) ROWS WITH TIES) found)
SELECT * FROM page ORDER BY arrived_at FETCH FIRST ($5) ROWS WITH TIES`

	addTermsSQL = `
WITH added AS (
	INSERT INTO semel.terms (scope, operation, arrived_at, key, term) SELECT $1, $2, unnest($4::timestamptz[]), unnest($5::text[]), unnest($6::text[]))
INSERT INTO semel.terms_filled (scope, operation, until) VALUES ($1, $2, $3) ON CONFLICT (scope, operation) DO UPDATE SET until = excluded.until`

	// removeTermsSQL must come before the intents' removal.
	removeTermsSQL = `
DELETE FROM semel.terms WHERE ctid = ANY (ARRAY(
	SELECT t.ctid FROM (SELECT DISTINCT arrived_at FROM semel.intents WHERE key = ANY($3) AND operation = $2 AND scope = $1) i, LATERAL (
		SELECT ctid, key, operation, scope FROM semel.terms WHERE arrived_at = i.arrived_at OFFSET 0) t
	WHERE t.key IN (SELECT unnest($3::text[])) AND t.operation = $2 AND t.scope = $1))`
)

type timedIDs struct {
	ArrivedAt time.Time
	IDs
}

// FillTerms gives terms to the oldest of an operation's intents that have none, and reports whether to call it again at once.
func (l *Ledger) FillTerms(ctx context.Context, operation string) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, l.Lease)
	defer cancel()
	// The sweep's lock keeps an erasure from passing between the reading and the writing.
	tx, err := l.Begin(ctx, Opening{Operation: operation, Locks: []Lock{l.sweepLock(operation)}})
	if err != nil {
		return false, fmt.Errorf("index %s: %w", operation, err)
	}
	defer tx.Close(ctx)
	if len(tx.Busy) > 0 {
		return false, nil
	}
	var settled time.Time
	b := &pgx.Batch{}
	each(b, func(row pgx.Rows) error { return row.Scan(&settled) }, settledSQL, l.Lease)
	if err := tx.send(ctx, "find the open transactions", b); err != nil {
		return false, err
	}
	var intents []timedIDs
	b = &pgx.Batch{}
	b.Queue(`SELECT set_config('enable_bitmapscan', 'off', true), set_config('plan_cache_mode', 'force_custom_plan', true)`)
	collect(b, &intents, unfilledSQL, l.Scope, operation, Standings(), settled, fillIntents)
	if err := tx.send(ctx, "read the intents to index", b); err != nil || len(intents) == 0 {
		return false, err
	}
	var times []time.Time
	var keys, terms []string
	for _, i := range intents {
		for _, term := range i.terms(operation) {
			times, keys, terms = append(times, i.ArrivedAt), append(keys, i.Key), append(terms, term)
		}
	}
	b = &pgx.Batch{}
	b.Queue(addTermsSQL, l.Scope, operation, intents[len(intents)-1].ArrivedAt, times, keys, terms)
	b.Queue(`COMMIT`)
	return len(intents) >= fillIntents, tx.send(ctx, "index intents", b)
}

// SweepTerms removes some of the terms whose intents a replica of schema 3 has removed.
func (l *Ledger) SweepTerms(ctx context.Context) error {
	return l.once(ctx, "remove terms with no intent", func(b *pgx.Batch) {
		b.Queue(`
			DELETE FROM semel.terms WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM (SELECT ctid, * FROM `+sampleSQL("semel.terms", "16")+`) t WHERE scope = $1
				AND (SELECT arrived_at FROM semel.intents WHERE key = t.key AND operation = t.operation AND scope = $1) IS DISTINCT FROM arrived_at))`, l.Scope)
	})
}

const (
	// The terms of whole words sort first, since a space comes before all letters and digits.
	byTermSQL = `
SELECT t.n, i.* FROM (
	SELECT key, count(*) OVER () AS n FROM (
		SELECT key FROM semel.terms WHERE scope = $1 AND operation = $2 AND term >= $3 AND term < $3 || chr(1114111) ORDER BY term LIMIT $4) some_of) t,
LATERAL (SELECT ` + idColumns + `, coalesce(reason, state) FROM semel.intents WHERE key = t.key AND operation = $2 AND scope = $1 OFFSET 0) i`

	// Intents that have no terms yet are read one by one, the latest first.
	byWalkSQL = `
SELECT count(*) OVER (PARTITION BY s, seen), found.*, s FROM unnest($3::text[]) s, unnest('{false,true}'::boolean[]) seen, LATERAL (
	SELECT ` + idColumns + ` FROM semel.intents
	WHERE round > 0 AND scope = $1 AND operation = $2 AND coalesce(reason, state) = s AND (idle_since IS NOT NULL) = seen
	  AND arrived_at > ` + filledSQL + ` AND lower(concat_ws(' ', key, entity, event_id, run_id)) ~ $4
	ORDER BY arrived_at DESC LIMIT $5) found`
)

// Match returns, by operation, the keys of the intents with one of q's standings whose ids fit words.
// partial says that it stopped at MaxMatches, having taken whole words first.
func (l *Ledger) Match(ctx context.Context, q Query, words string) (keys map[string][]string, partial bool, err error) {
	keys = map[string][]string{}
	err = l.read(ctx, "search the intents", func(b *pgx.Batch) {
		for _, operation := range q.Operations {
			read := func(row pgx.Rows) error {
				var i IDs
				var n int
				var standing Standing
				if err := row.Scan(&n, &i.Key, &i.Entity, &i.EventID, &i.RunID, (*string)(&standing)); err != nil {
					return err
				}
				partial = partial || n >= MaxMatches
				if slices.Contains(q.Standings, standing) && i.Fit(words) != NoFit {
					keys[operation] = append(keys[operation], i.Key)
				}
				return nil
			}
			for _, term := range lookups(words) {
				each(b, read, byTermSQL, l.Scope, operation, term, MaxMatches)
			}
			each(b, read, byWalkSQL, l.Scope, operation, q.Standings, roughly(words), MaxMatches)
		}
	})
	return keys, partial, err
}
