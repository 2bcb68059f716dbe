package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// sweepKeys bounds a sweep's locks, and so how many keys a duplicate may find busy.
	sweepKeys = 200
	// sweepArrivals ends a batch early where keys were repeated very often.
	sweepArrivals = 20_000
)

// Retention says how long a completed or cancelled intent is kept, from its end or
// its last arrival, whichever is later. 0 is for ever. The JSON names are stored.
type Retention struct {
	// Keys is for its receipt, History for its record, and Bodies for its message.
	Keys    time.Duration `json:"keys,omitzero"`
	History time.Duration `json:"history,omitzero"`
	Bodies  time.Duration `json:"bodies,omitzero"`
}

// Expired reports whether a key that has been idle for so long no longer protects.
func (r Retention) Expired(idle time.Duration) bool { return r.Keys > 0 && idle >= r.Keys }

// within is the shorter of two periods.
func within(d, limit time.Duration) time.Duration { return min(cmp.Or(d, limit), cmp.Or(limit, d)) }

// An intent is looked at when its first arrival is old enough. If it must stay,
// idle_since takes it out of that range, and it is next read when it may be due.
// The sub-select keeps the planner from rewriting the test into one that the index lacks.
const expiredSQL = `
SELECT key, coalesce(entity, '') FROM unnest('{completed,cancelled}'::text[]) s, LATERAL (
	SELECT key, entity FROM semel.intents
	WHERE round > 0 AND scope = $1 AND operation = $2 AND coalesce(reason, state) = s
	  AND (idle_since IS NOT NULL) = (SELECT false) AND arrived_at < now() - $3::interval
	ORDER BY arrived_at LIMIT $5) unseen
UNION ALL
SELECT key, coalesce(entity, '') FROM (VALUES (false, $3::interval), (true, nullif($4::interval, '0'))) v (swept, age), LATERAL (
	SELECT key, entity FROM semel.intents
	WHERE scope = $1 AND operation = $2 AND coalesce(reason, state) IN ('completed', 'cancelled')
	  AND body_swept = swept AND idle_since < now() - age
	ORDER BY idle_since LIMIT $5) seen
LIMIT $5`

const keepSQL = `
UPDATE semel.intents i
SET idle_since = u.since, body_swept = u.swept OR i.body IS NULL,
    body = CASE WHEN NOT u.strip THEN i.body END, properties = CASE WHEN NOT u.strip THEN i.properties END
FROM unnest($3::text[], $4::timestamptz[], $5::boolean[], $6::boolean[]) u (key, since, swept, strip)
WHERE i.key = u.key AND i.key = ANY($3) AND i.operation = $2 AND i.scope = $1`

// A Ref is an intent of a known operation, with what its locks are made from.
type Ref struct{ Key, Entity string }

func (l *Ledger) locksOf(operation string, r Ref) []Lock {
	if r.Entity == "" {
		return []Lock{l.KeyLock(operation, r.Key)}
	}
	return []Lock{l.KeyLock(operation, r.Key), l.EntityLock(r.Entity)}
}

// sweepLock is held by whoever removes an operation's intents, or gives them aliases.
func (l *Ledger) sweepLock(operation string) Lock { return l.lock('r', operation, "") }

// Sweep applies an operation's retention to one small batch of intents, and
// reports whether to call it again at once. Any number of replicas may call it.
//
// An observed intent keeps its message for all of its history, because a person
// may still have it run. keyer may be nil.
//
// Sweep also compacts the operation's tallies, so call it even if all is kept for ever.
func (l *Ledger) Sweep(ctx context.Context, operation string, r Retention, keyer *Keyer) (more bool, err error) {
	if min(r.Keys, r.History, r.Bodies) < 0 {
		return false, fmt.Errorf("sweep %s: a retention is negative", operation)
	}
	r.History = within(r.History, r.Keys)
	r.Bodies = within(r.Bodies, r.History)
	err = l.guarding(ctx, func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, l.Lease)
		defer cancel()
		var due []Ref
		if r.Bodies > 0 {
			err = l.read(ctx, "find what has expired", func(b *pgx.Batch) { collect(b, &due, expiredSQL, l.Scope, operation, r.Bodies, r.History, sweepKeys) })
		}
		if err == nil {
			more, err = l.sweep(ctx, operation, due, r, keyer, 0)
		}
		if errors.Is(err, errCrowdedOut) {
			// An entity with steady traffic is seldom free, and its intents would hold up all later ones.
			more, err = l.sweep(ctx, operation, due, r, keyer, l.EntityLock(due[0].Entity))
		}
		return err
	})
	if err != nil {
		return false, fmt.Errorf("sweep %s: %w", operation, err)
	}
	return more, nil
}

// errCrowdedOut says that every intent of a full batch was locked, the first of them through its entity.
var errCrowdedOut = errors.New("all that is due is locked")

// sweep first waits for the lock await, unless that is 0.
func (l *Ledger) sweep(ctx context.Context, operation string, due []Ref, r Retention, keyer *Keyer, await Lock) (more bool, err error) {
	tx, err := l.Begin(ctx, Opening{Operation: operation, Queue: await, Locks: []Lock{l.sweepLock(operation)}})
	if err != nil {
		return false, err
	}
	defer tx.Close(ctx)
	if len(tx.Busy) > 0 || tx.Rekeying {
		return false, nil // Another replica is at it, or its keys are being counted.
	}
	if len(due) > 0 {
		more, err = tx.retain(ctx, due, r, keyer)
		if err != nil {
			return false, err
		}
	}
	b := &pgx.Batch{}
	if r.Keys > 0 && tx.Guarded {
		each(b, func(row pgx.Rows) error { more = true; return nil }, `
			WITH expired AS (
				DELETE FROM ONLY semel.receipts WHERE at <= $3 AND ctid = ANY (ARRAY(
					SELECT ctid FROM `+sampleSQL("semel.receipts", "16")+`
					WHERE at <= $3 AND recipe IN (SELECT id FROM semel.recipes WHERE scope = $1 AND operation = $2)))
				RETURNING 1)
			SELECT FROM expired HAVING count(*) >= 16`, l.Scope, operation, tx.Now.Add(-r.Keys))
	}
	tx.queueFold(b, &more)
	b.Queue(`COMMIT`)
	return more, tx.send(ctx, "commit", b)
}

// retain applies the retention to those of due that are not locked. It reports whether more may be due.
func (tx *Tx) retain(ctx context.Context, due []Ref, r Retention, keyer *Keyer) (more bool, _ error) {
	l, b := tx.ledger, &pgx.Batch{}
	locks := func(i Ref) []Lock { return l.locksOf(tx.operation, i) }
	tx.queueLocks(b, slices.Concat(column(due, locks)...))
	space := l.queueKeyspace(b, tx.operation)
	if err := tx.send(ctx, "lock intents", b); err != nil {
		return false, err
	}
	full, first := len(due) == sweepKeys, due[0]
	due = slices.DeleteFunc(slices.Clone(due), func(i Ref) bool { return slices.ContainsFunc(locks(i), func(l Lock) bool { return tx.Busy[l] }) })
	if full && len(due) == 0 && tx.Busy[l.EntityLock(first.Entity)] {
		return false, errCrowdedOut
	}
	var historyEnd, rekeyBefore time.Time
	if r.History > 0 {
		historyEnd = tx.Now.Add(-r.History)
	}
	if r.History != r.Keys {
		rekeyBefore = historyEnd
	}
	found, err := tx.readClosed(ctx, space, column(due, func(i Ref) string { return i.Key }), keyer, rekeyBefore)
	if err != nil {
		return false, err
	}
	var gone, kept []closed
	arrivals := 0
	for _, c := range found {
		switch {
		case c.since.After(historyEnd):
			kept = append(kept, c)
		case arrivals >= sweepArrivals:
			more = true
		default:
			gone, arrivals = append(gone, c), arrivals+c.arrivals
		}
	}
	if err := tx.shrink(ctx, gone, r, inTime); err != nil {
		return false, err
	}
	b = &pgx.Batch{}
	if kept != nil {
		stale := func(c closed) bool { return tx.Now.Sub(c.since) >= r.Bodies }
		b.Queue(keepSQL, l.Scope, tx.operation, column(kept, func(c closed) string { return c.key }), column(kept, func(c closed) time.Time { return c.since }),
			column(kept, stale), column(kept, func(c closed) bool { return stale(c) && !c.Observed }))
	}
	// Keys that are all busy are left for later, so that the caller does not spin.
	return more || full && len(due) > 0, tx.send(ctx, "drop messages", b)
}
