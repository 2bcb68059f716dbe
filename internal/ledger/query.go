package ledger

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
)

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

// read runs the queries that queue adds on one snapshot, in one round trip.
//
// Each is planned for its arguments, so that a filter which is not set drops
// out. Only plain index scans are left on, because they stop at a LIMIT whether
// or not the table has statistics.
func (l *Ledger) read(ctx context.Context, what string, queue func(*pgx.Batch)) error {
	return readOn(ctx, l.acquireInTurn, what, queue)
}

// readForWork is read for what the worker's own work waits on, and so does not wait behind requests.
func (l *Ledger) readForWork(ctx context.Context, what string, queue func(*pgx.Batch)) error {
	return readOn(ctx, l.Pool.Acquire, what, queue)
}

func readOn(ctx context.Context, acquire func(context.Context) (*pgxpool.Conn, error), what string, queue func(*pgx.Batch)) error {
	b := &pgx.Batch{}
	b.Queue(`BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`)
	b.Queue(`SELECT set_config('plan_cache_mode', 'force_custom_plan', true), set_config('jit', 'off', true),
	                set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	                set_config('max_parallel_workers_per_gather', '0', true)`)
	queue(b)
	b.Queue(`COMMIT`)
	conn, err := acquire(ctx)
	if err == nil {
		defer conn.Release()
		err = conn.SendBatch(ctx, b).Close()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// changeOne runs a statement, and returns missing if it finds no row.
func (l *Ledger) changeOne(ctx context.Context, what string, missing error, sql string, args ...any) error {
	found := false
	err := l.once(ctx, what, func(b *pgx.Batch) {
		b.Queue(sql, args...).Exec(func(tag pgconn.CommandTag) error { found = tag.RowsAffected() > 0; return nil })
	})
	if err == nil && !found {
		return missing
	}
	return err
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

// collect queues a query whose columns are the fields of T.
func collect[T any](b *pgx.Batch, into *[]T, sql string, args ...any) {
	b.Queue(sql, args...).Query(func(rows pgx.Rows) (err error) {
		*into, err = pgx.CollectRows(rows, pgx.RowToStructByPos[T])
		return err
	})
}

func nullUUID(id uuid.UUID) pgtype.UUID { return pgtype.UUID{Bytes: id, Valid: id != uuid.Nil} }

func nullTime(t time.Time) pgtype.Timestamptz { return pgtype.Timestamptz{Time: t, Valid: !t.IsZero()} }

func orForever(t time.Time) pgtype.Timestamptz {
	if t.IsZero() {
		return pgtype.Timestamptz{InfinityModifier: pgtype.Infinity, Valid: true}
	}
	return nullTime(t)
}
