// Package ledger owns the SQL for the tables of intents, their progress, their
// arrivals and the decisions about them. It stores what it is given; the rules
// are the machine's.
//
// Whoever writes an intent holds the advisory lock of its key and, if it has
// one, of its entity. All locks and settings are local to a transaction, so
// everything here works through PgBouncer in transaction mode.
package ledger

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Ledger is one scope's part of the tables.
type Ledger struct {
	Pool  *pgxpool.Pool
	Scope string
	// Lease bounds a transaction: after it, Reap may end the backend.
	Lease time.Duration
	// Describe, if set, says how this worker stands, with each sign of life.
	Describe func() Replica

	floors     lineFloors
	attendance attendance
	requests   turn
	peeks      peeks
}

// A Lock is the number of an advisory lock. Replicas of different releases
// must agree on it, so its derivation can never change.
type Lock int64

// MaxLocks is the most that a batch takes. They share a table of fixed size with all other locks.
const MaxLocks = 512

// KeyLock guards an intent.
func (l *Ledger) KeyLock(operation, key string) Lock { return l.lock('k', operation, key) }

// EntityLock guards an entity's line and version.
func (l *Ledger) EntityLock(entity string) Lock { return l.lock('e', "", entity) }

// StepLock lets one batch of a step run at a time, where batches get in each other's way.
func (l *Ledger) StepLock(operation, step string) Lock { return l.lock('s', operation, step) }

func (l *Ledger) lock(kind byte, operation, name string) Lock {
	text := append(make([]byte, 0, 256), kind)
	for _, part := range [...]string{l.Scope, operation, name} {
		text = append(append(text, part...), 0)
	}
	sum := sha256.Sum256(text)
	return Lock(binary.BigEndian.Uint64(sum[:]))
}

// settingsSQL takes lockWait as $1. Plans are made once and kept, so sequential scans
// are off: a plan made for an empty table must still do when the table has grown.
// A commit that a crash could take back would lose keys, so it is never asynchronous.
const settingsSQL = `set_config('lock_timeout', $1, true), set_config('enable_seqscan', 'off', true),
	set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true),
	CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`

func (l *Ledger) lockWait() string { return millis(l.Lease / 4) }

// begin starts a pipeline's transaction.
//
// The isolation level is spelt out because a look-up must see what committed
// before its locks were granted. The name tells Reap whose transaction this is
// and how long it may last.
func (l *Ledger) begin() *pgx.Batch {
	b := &pgx.Batch{}
	b.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
	b.Queue(`SELECT set_config('application_name', $2, true), `+settingsSQL, l.lockWait(), "semel lease="+millis(l.Lease))
	return b
}

func millis(d time.Duration) string { return strconv.FormatInt(max(d.Milliseconds(), 1), 10) + "ms" }

// once runs the statements that queue adds as one transaction, in one round trip.
func (l *Ledger) once(ctx context.Context, what string, queue func(*pgx.Batch)) error {
	ctx, cancel := context.WithTimeout(ctx, l.Lease)
	defer cancel()
	b := l.begin()
	queue(b)
	b.Queue(`COMMIT`)
	if err := l.Pool.SendBatch(ctx, b).Close(); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// each queues a query and calls row for each row that it returns.
func each(b *pgx.Batch, row func(pgx.Rows) error, sql string, args ...any) {
	b.Queue(sql, args...).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			if err := row(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	})
}

// column is one field of every row, as an array for unnest.
func column[R, V any](rows []R, field func(R) V) []V {
	values := make([]V, len(rows))
	for i, row := range rows {
		values[i] = field(row)
	}
	return values
}
