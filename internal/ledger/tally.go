package ledger

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/bulk"
	"github.com/semel/semel/internal/machine"
)

// What is tallied, beside each duplicate's cause and each state that ends a round.
const (
	TallyNew      = "new"
	TallyConflict = "conflict"
	// TallySuperseded intents are tallied as completed too.
	TallySuperseded = "superseded"
)

const (
	// TallyMinutesFor is how long tallies stay by the minute. Older ones are summed by TallySpan.
	TallyMinutesFor = 2 * time.Hour
	TallySpan       = 15 * time.Minute
	// TalliesFor is how long tallies are kept.
	TalliesFor = 90 * 24 * time.Hour
)

const tallySQL = `
INSERT INTO semel.tallies AS t (scope, operation, at, writer, kind, n)
SELECT $1, $2, $3, pg_backend_pid(), * FROM unnest($4::text[], $5::bigint[])
ON CONFLICT (scope, operation, at, writer, kind) DO UPDATE SET n = t.n + excluded.n`

// queueTally counts what w records, in one statement however large w is.
func (tx *Tx) queueTally(b *bulk.Batch, w *Writes) {
	counts := map[string]int64{}
	ended := func(i *machine.Row) {
		if i.State.Ended() {
			counts[string(i.State)]++
		}
		if i.Superseded {
			counts[TallySuperseded]++
		}
	}
	for _, n := range w.created {
		counts[TallyNew]++
		ended(n.Row)
	}
	for _, i := range w.changed {
		ended(i.Row)
	}
	for _, a := range w.Arrivals {
		counts[a.Cause]++
		if a.Conflict != "" {
			counts[TallyConflict]++
		}
	}
	for _, c := range w.Copies {
		counts[c.Cause]++
		if c.Conflict {
			counts[TallyConflict]++
		}
	}
	if kinds := slices.Collect(maps.Keys(counts)); kinds != nil {
		b.Queue(tallySQL, tx.ledger.Scope, tx.operation, tx.Now.Truncate(time.Minute),
			kinds, column(kinds, func(kind string) int64 { return counts[kind] }))
	}
}

// foldSQL replaces rows of level $6 (1 for a backend's, 0 for a minute's) by sums of the level below.
const foldSQL = `
WITH parts AS (
	DELETE FROM ONLY semel.tallies WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM semel.tallies
		WHERE writer >= 0 AND least(writer, 1) = $6 AND scope = $1 AND operation = $2 AND at < $3
		ORDER BY at LIMIT $5 FOR UPDATE SKIP LOCKED))
	RETURNING at, kind, n
), summed AS (
	INSERT INTO semel.tallies AS t (scope, operation, at, writer, kind, n)
	SELECT $1, $2, date_bin($4, at, 'epoch'), $6 - 1, kind, sum(n) FROM parts GROUP BY 3, kind
	ON CONFLICT (scope, operation, at, writer, kind) DO UPDATE SET n = t.n + excluded.n)
SELECT count(*) = $5 FROM parts`

const forgetTalliesSQL = `
DELETE FROM ONLY semel.tallies WHERE ctid = ANY (ARRAY(
	SELECT ctid FROM semel.tallies WHERE scope = $1 AND operation = $2 AND at < $3 ORDER BY at LIMIT $4))`

// queueFold sums some old tallies, and sets more if others may be left. It needs the sweep's lock.
func (tx *Tx) queueFold(b *pgx.Batch, more *bool) {
	const rows = 2000
	b.Queue(forgetTalliesSQL, tx.ledger.Scope, tx.operation, tx.Now.Add(-TalliesFor), rows)
	fold := func(level int, age, span time.Duration) {
		each(b, func(row pgx.Rows) error {
			var full bool
			err := row.Scan(&full)
			*more = *more || full
			return err
		}, foldSQL, tx.ledger.Scope, tx.operation, tx.Now.Add(-age), span, rows, level)
	}
	fold(1, 2*time.Minute, time.Minute)
	fold(0, TallyMinutesFor, TallySpan)
}

// Tally is how often something happened in the span that starts At.
type Tally struct {
	Operation, Kind string
	At              time.Time
	N               int
}

// Backlog is how many of an operation's intents have one standing.
type Backlog struct {
	Operation string
	Standing  Standing
	N         int
}

// Pulse is what an overview is made of.
type Pulse struct {
	Tallies  []Tally
	Backlogs []Backlog
	// Failed counts the intents that first arrived in the period, and are parked or cancelled.
	Failed []Backlog
	// Held counts the outbox rows that wait for a person.
	Held int
	// StuckDeferred counts the deferred messages that do. LettersChangedAt is when a replay or a drop last ended.
	StuckDeferred    int
	LettersChangedAt time.Time
}

const talliesSQL = `
SELECT o, t.kind, t.at, t.n FROM unnest($2::text[]) o, LATERAL (
	SELECT kind, date_bin($4, at, $3) AS at, sum(n)::bigint AS n FROM semel.tallies
	WHERE scope = $1 AND operation = o AND at >= $3 GROUP BY 1, 2) t`

const backlogsSQL = `
SELECT o, s, (SELECT count(*) FROM (
	SELECT FROM semel.intents WHERE round > 0 AND scope = $1 AND operation = o AND coalesce(reason, state) = s LIMIT $4) some_of)
FROM unnest($2::text[]) o, unnest($3::text[]) s`

const failedSQL = `
SELECT o, '', (SELECT count(*) FROM (
	SELECT FROM unnest($3::text[]) s, unnest('{false,true}'::boolean[]) seen, LATERAL (
		SELECT FROM semel.intents WHERE round > 0 AND scope = $1 AND operation = o AND coalesce(reason, state) = s
		AND (idle_since IS NOT NULL) = seen AND arrived_at >= $5 LIMIT $4) i LIMIT $4) some_of)
FROM unnest($2::text[]) o`

const lettersChangedSQL = `
SELECT ended_at FROM semel.acts WHERE scope = $1 AND at > now() - interval '1 day' AND verb IN ('replay', 'drop_letter') AND ended_at IS NOT NULL
ORDER BY ended_at DESC LIMIT 1`

// Pulse sums the tallies from since on by span, and counts what is not closed, each count up to limit.
func (l *Ledger) Pulse(ctx context.Context, operations []string, since time.Time, span time.Duration, limit int) (p Pulse, err error) {
	err = l.read(ctx, "read the tallies", func(b *pgx.Batch) {
		collect(b, &p.Tallies, talliesSQL, l.Scope, operations, since, span)
		collect(b, &p.Backlogs, backlogsSQL, l.Scope, operations, slices.Concat(Unfinished, Parked), limit)
		collect(b, &p.Failed, failedSQL, l.Scope, operations, append(slices.Clone(Parked), Standing(machine.Cancelled)), limit, since)
		each(b, func(row pgx.Rows) error { return row.Scan(&p.Held) }, heldSQL, l.Scope, limit)
		each(b, func(row pgx.Rows) error { return row.Scan(&p.StuckDeferred) }, stuckSQL, l.Scope, StuckAfter, limit)
		each(b, func(row pgx.Rows) error { return row.Scan(&p.LettersChangedAt) }, lettersChangedSQL, l.Scope)
	})
	return p, err
}
