package testbed

import (
	"context"
	"fmt"
	"time"
)

// The ledger takes all its time from the database. The search path puts these functions before
// Postgres's own, so one row moves the clock, for the user's SQL too.
const (
	searchPath = `"$user", public, semel_clock, pg_catalog`
	clockSQL   = `
CREATE SCHEMA semel_clock;
CREATE TABLE semel_clock.lead AS SELECT interval '0' AS by;
CREATE FUNCTION semel_clock.now() RETURNS timestamptz STABLE LANGUAGE sql RETURN (SELECT pg_catalog.now() + by FROM semel_clock.lead);
CREATE FUNCTION semel_clock.transaction_timestamp() RETURNS timestamptz STABLE LANGUAGE sql RETURN semel_clock.now();
CREATE FUNCTION semel_clock.statement_timestamp() RETURNS timestamptz STABLE LANGUAGE sql RETURN (SELECT pg_catalog.statement_timestamp() + by FROM semel_clock.lead);
CREATE FUNCTION semel_clock.clock_timestamp() RETURNS timestamptz LANGUAGE sql RETURN (SELECT pg_catalog.clock_timestamp() + by FROM semel_clock.lead)`
)

// Now reads the clock.
func (b *Bed) Now(ctx context.Context) (now time.Time, err error) {
	err = b.Pool.QueryRow(ctx, `SELECT semel_clock.now()`).Scan(&now)
	return now, err
}

func (b *Bed) jump(ctx context.Context, d time.Duration) error {
	for _, pool := range b.pools() {
		// In microseconds, since a day of an interval is not always 24 hours.
		if _, err := pool.Exec(ctx, `UPDATE semel_clock.lead SET by = by + $1 * interval '1 microsecond'`, d.Microseconds()); err != nil {
			return fmt.Errorf("move the clock: %w", err)
		}
	}
	b.skipped += d
	for _, r := range b.replicas {
		r.skipped(d)
	}
	return nil
}

// lookEvery is how often settle looks at work that commits no intent, such as sending.
const lookEvery = 10 * time.Millisecond

// One statement, so that work which passes from one table to another is seen in one of them.
const outlookSQL = `
SELECT now(),
       EXISTS (SELECT FROM semel.intents i WHERE fence <> 0 OR due_at <= now()
                 AND NOT EXISTS (SELECT FROM semel.operations o WHERE o.name = i.operation AND o.paused))
       OR EXISTS (SELECT FROM semel.deferred WHERE refusal IS NULL)
       OR EXISTS (SELECT FROM semel.wakes)
       OR EXISTS (SELECT FROM semel.outbox WHERE state <> 'held'),
       (SELECT min(due_at) FROM semel.intents WHERE due_at > now()),
       EXISTS (SELECT FROM semel.intents WHERE due_at > now() AND reason IS DISTINCT FROM 'waiting')`

// never is the time until which to settle so that everything ends.
var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// settle lets the workers do all that they can. Whenever they are idle it moves the clock to the
// next thing due: through every back-off, and through sleeps and waits as far as until.
func (b *Bed) settle(ctx context.Context, until time.Time) error {
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	for {
		if err := b.recover(ctx); err != nil {
			return err
		}
		var now time.Time
		var next *time.Time
		var busy, retries bool
		if err := b.Pool.QueryRow(ctx, outlookSQL).Scan(&now, &busy, &next, &retries); err != nil {
			return err
		}
		var err error
		switch {
		case b.crashed():
		case busy:
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-look.C:
				b.replicas[0].skipped(0)
			}
		case next != nil && (retries || !next.After(until)):
			err = b.jump(ctx, next.Sub(now))
		case now.Before(until) && !until.Equal(never):
			err = b.jump(ctx, until.Sub(now))
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}
