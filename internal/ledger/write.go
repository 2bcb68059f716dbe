package ledger

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel/semel/internal/bulk"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/outbox"
)

// Writes is all that a transaction adds to the ledger and the outbox. Intents
// get in through [Tx.Create] and [Tx.Update].
type Writes struct {
	Arrivals []Arrival
	Waiters  []Waiter
	Messages []outbox.Message
	Copies   []Copy
	Signals  []Signal
	Starts   []Start
	Links    []Link
	// SentSince holds, by id, the messages that may have been sent already, with the time from which.
	SentSince map[string]time.Time

	// created intents join their entities' lines in this order.
	created   []newRow
	changed   []changedRow
	steps     []stepRow
	attempts  []machine.Attempt
	decisions []machine.Decision
	// marks holds all the marks of each entity whose marks have changed.
	marks         map[string][]machine.Mark
	versionChange *VersionChange
	// watched are the digests of the signals that intents now wait for.
	watched []string
	// wake names the entities whose first in line should become due.
	wake []string
}

// Wakes reports whether some intent may become due by these writes.
func (w *Writes) Wakes() bool { return len(w.wake) > 0 }

// CommitError is Postgres refusing the COMMIT itself, as for a deferred constraint.
type CommitError struct{ *pgconn.PgError }

func (e CommitError) Unwrap() error { return e.PgError }

// ErrUnstorable wraps the error for a record that cannot be written or read back, however often it is tried.
var ErrUnstorable = errors.New("it cannot be stored")

// Commit writes w and commits, in one round trip. After an error other than a
// CommitError, the transaction may have committed.
func (tx *Tx) Commit(ctx context.Context, w *Writes) error {
	b, e := bulk.New(), encoders.Get().(*encoder)
	defer b.Free()
	defer e.free()
	tx.reclaim(b.Queue)
	tx.queueNew(b, e, w.created)
	tx.queueChanged(b, e, w.changed)
	queueProgress(b, e, w)
	tx.queueArrivals(b, e, w)
	tx.queueCopies(b, w.Copies)
	tx.queueDecisions(b, w)
	tx.queueEntityWrites(b, e, w)
	tx.queueStarts(b, e, w.Starts)
	tx.queueSignals(b, e, w)
	tx.queueLinks(b, w.Links)
	tx.queueTally(b, w)
	if err := errors.Join(e.err, outbox.Add(ctx, queuer(b.Queue), w.Messages...)); err != nil {
		return fmt.Errorf("%w: %w", ErrUnstorable, err)
	}
	tx.queueSentSince(b, w.SentSince)
	commit := b.Len()
	b.Queue(`COMMIT`)
	if tx.judged != nil && tx.judged.hasLog {
		b.Queue(`SELECT pg_current_wal_flush_lsn() - '0/0'`)
	}
	tags, value, err := b.Send(ctx, tx.conn.Conn())
	if flushed, err := strconv.ParseUint(value, 10, 64); err == nil && len(tags) > commit+1 {
		tx.ledger.attendance.committed(flushed)
	}
	if err == nil && tags[commit].String() != "COMMIT" {
		err = pgx.ErrTxCommitRollback
	}
	pgErr, _ := errors.AsType[*pgconn.PgError](err)
	switch {
	case err == nil:
		return nil
	case pgErr != nil && len(tags) == commit && pgErr.SeverityUnlocalized == "ERROR":
		return CommitError{pgErr}
	case pgErr != nil && blamesRow(pgErr):
		return fmt.Errorf("%w: %w", ErrUnstorable, err)
	}
	return fmt.Errorf("write the ledger: %w", err)
}

// blamesRow reports whether an error comes of what was written, and not of the server's state.
func blamesRow(err *pgconn.PgError) bool {
	const uniqueViolation = "23505" // Another writer has the key, and the next try will find it.
	switch err.Code[:2] {
	case "22", "54", "P0": // bad data; past a limit; raised by somebody's trigger
		return true
	case "23":
		return err.Code != uniqueViolation
	}
	return false
}

// A queuer is an [outbox.Execer] that leaves the statement to a pipeline.
type queuer func(sql string, args ...any)

func (q queuer) Exec(_ context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	q(sql, args...)
	return pgconn.CommandTag{}, nil
}

// changeableSQL reads the arrays of changeable. In a select list they advance in
// step, without the copy that each would get in FROM.
const changeableSQL = `
	unnest($3::text[]) AS key, unnest($4::text[]) AS state, unnest($5::text[]) AS reason, unnest($6::int[]) AS round,
	unnest($7::json[]) AS course, unnest($8::json[]) AS result, unnest($9::timestamptz[]) AS finished_at,
	unnest($10::timestamptz[]) AS due_at, unnest($11::bigint[]) AS fence, unnest($12::bigint[]) AS revision,
	unnest($13::int[]) AS weight, unnest($14::boolean[]) AS holds, unnest($15::json[]) AS steps`

const insertSQL = `
INSERT INTO semel.intents (scope, operation, arrived_at, key, state, reason, round, course, result, finished_at,
                           due_at, fence, revision, weight, position, steps,
                           id, entity, version, event_id, run_id, fingerprint, origin, properties, body, subject, recipe)
SELECT $1, $2, $25, key, state, reason, round, course, result, finished_at,
       due_at, fence, revision, weight, CASE WHEN holds THEN nextval('semel.positions') END, steps,
       id, entity, version, event_id, run_id, fingerprint, origin, properties, body, nullif(subject, ''), nullif(($27::integer[])[1], 0)
FROM (SELECT ` + changeableSQL + `,
	unnest($16::uuid[]) AS id, unnest($17::text[]) AS entity, unnest($18::text[]) AS version, unnest($19::text[]) AS event_id,
	unnest($20::text[]) AS run_id, unnest($21::bytea[]) AS fingerprint, unnest($22::json[]) AS origin,
	unnest($23::json[]) AS properties, unnest($24::text[]) AS body, unnest($26::bytea[]) AS subject) u`

// Joining by ctid leaves the planner one plan, whatever it believes of the table's
// size. The rows cannot move meanwhile, since their locks are held. A ctid repeats
// in each partition, should someone partition the table under a running worker, so
// the key is compared too, in a form that no index serves.
const updateSQL = `
UPDATE semel.intents i
SET state = u.state, reason = u.reason, round = u.round, course = u.course, result = u.result,
    finished_at = u.finished_at, due_at = u.due_at, fence = u.fence, revision = u.revision, weight = u.weight,
    steps = coalesce(u.steps, i.steps), position = CASE WHEN u.holds THEN coalesce(i.position, nextval('semel.positions')) END
FROM (SELECT *, (SELECT ctid FROM semel.intents WHERE key = u.key AND operation = $2 AND scope = $1) AS place
      FROM (SELECT ` + changeableSQL + `) u OFFSET 0) u
WHERE i.ctid = u.place AND (i.key = u.key AND i.operation = $2 AND i.scope = $1) IS TRUE`

// changeable gives $1 to $15 of insertSQL and updateSQL.
func (tx *Tx) changeable(e *encoder, rows []changedRow) []any {
	return []any{
		tx.ledger.Scope, tx.operation,
		column(rows, func(i changedRow) string { return i.Key }),
		column(rows, func(i changedRow) string { return string(i.State) }),
		optional(rows, func(i changedRow) string {
			if i.IsWaiting() {
				return string(Waiting)
			}
			if i.State != machine.FailedFinal {
				return ""
			}
			return string(i.Failure.Reason)
		}),
		column(rows, func(i changedRow) int32 { return int32(i.Round) }),
		jsons(rows, func(i changedRow) []byte {
			if i.Detail == (machine.Detail{}) {
				return nil
			}
			return encode(e, &i.Detail)
		}),
		jsons(rows, func(i changedRow) []byte { return i.Result }),
		column(rows, func(i changedRow) time.Time { return i.FinishedAt }),
		column(rows, func(i changedRow) time.Time { return i.DueAt }),
		column(rows, func(i changedRow) int64 { return i.Fence }),
		column(rows, func(i changedRow) int64 { return i.Revision }),
		column(rows, func(i changedRow) int32 { return int32(min(i.SizeBytes, 1<<30)) }),
		column(rows, func(i changedRow) bool { return i.Holds }),
		jsons(rows, func(i changedRow) []byte { return e.steps(i.steps) }),
	}
}

func optional[R any](rows []R, field func(R) string) bulk.Optional { return column(rows, field) }

func jsons[R any](rows []R, field func(R) []byte) bulk.JSON { return column(rows, field) }

func (tx *Tx) queueNew(b *bulk.Batch, e *encoder, rows []newRow) {
	if len(rows) == 0 {
		return
	}
	var origin machine.Origin
	b.Queue(insertSQL, append(tx.changeable(e, column(rows, func(n newRow) changedRow { return n.changedRow })),
		column(rows, func(n newRow) uuid.UUID { return n.ID }),
		optional(rows, func(n newRow) string { return n.Entity }),
		optional(rows, func(n newRow) string { return n.Version }),
		optional(rows, func(n newRow) string { return n.EventID }),
		optional(rows, func(n newRow) string { return n.RunID }),
		column(rows, func(n newRow) []byte { return n.Fingerprint }),
		jsons(rows, func(n newRow) []byte {
			origin = n.Origin
			origin.ID = uuid.Nil // It is the intent's.
			return encode(e, &origin)
		}),
		jsons(rows, func(n newRow) []byte { return n.Properties }),
		bulk.Text(column(rows, func(n newRow) []byte { return n.Body })),
		tx.Now, column(rows, func(n newRow) []byte { return n.Subject }), []int32{tx.RecipeID})...)
}

func (tx *Tx) queueChanged(b *bulk.Batch, e *encoder, rows []changedRow) {
	if len(rows) > 0 {
		b.Queue(updateSQL, tx.changeable(e, rows)...)
	}
}

func queueProgress(b *bulk.Batch, e *encoder, w *Writes) {
	if len(w.steps) > 0 {
		b.Queue(`
			INSERT INTO semel.steps (intent_id, name, item, record)
			SELECT unnest($1::uuid[]), unnest($2::text[]), unnest($3::int[]), unnest($4::json[])
			ON CONFLICT (intent_id, name, item) DO UPDATE SET record = excluded.record`,
			column(w.steps, func(s stepRow) uuid.UUID { return s.intent }),
			column(w.steps, func(s stepRow) string { return s.Name }),
			column(w.steps, func(s stepRow) int32 { return int32(s.Item) }),
			jsons(w.steps, func(s stepRow) []byte { return e.step(s.StepRecord) }))
	}
	if len(w.attempts) > 0 {
		b.Queue(`INSERT INTO semel.attempts (intent_id, record) SELECT unnest($1::uuid[]), unnest($2::json[])`,
			column(w.attempts, func(a machine.Attempt) uuid.UUID { return a.Intent }),
			jsons(w.attempts, func(a machine.Attempt) []byte { return encode(e, &a) }))
	}
}

func (tx *Tx) queueArrivals(b *bulk.Batch, e *encoder, w *Writes) {
	if len(w.Arrivals) > 0 {
		b.Queue(`
			INSERT INTO semel.arrivals (scope, operation, arrived_at, intent_id, key, n, cause, overlapped, run_id, conflict, asker, origin)
			SELECT $1, $2, $3, unnest($4::uuid[]), unnest($5::text[]), unnest($6::int[]), unnest($7::text[]), unnest($8::boolean[]),
			       unnest($9::text[]), unnest($10::text[]), unnest($11::uuid[]), unnest($12::json[])`,
			tx.ledger.Scope, tx.operation, tx.Now,
			column(w.Arrivals, func(a Arrival) uuid.UUID { return a.Intent }),
			column(w.Arrivals, func(a Arrival) string { return a.Key }),
			column(w.Arrivals, func(a Arrival) int32 { return int32(a.N) }),
			column(w.Arrivals, func(a Arrival) string { return a.Cause }),
			column(w.Arrivals, func(a Arrival) bool { return a.Overlapped }),
			optional(w.Arrivals, func(a Arrival) string { return a.RunID }),
			optional(w.Arrivals, func(a Arrival) string { return a.Conflict }),
			column(w.Arrivals, func(a Arrival) uuid.UUID { return a.Asker }),
			jsons(w.Arrivals, func(a Arrival) []byte { return encode(e, &a.Origin) }))
	}
	if len(w.Waiters) > 0 {
		b.Queue(`
			INSERT INTO semel.waiters (intent_id, asker, reply)
			SELECT unnest($1::uuid[]), unnest($2::uuid[]), unnest($3::json[]) ON CONFLICT DO NOTHING`,
			column(w.Waiters, func(w Waiter) uuid.UUID { return w.Intent }),
			column(w.Waiters, func(w Waiter) uuid.UUID { return w.Asker }),
			jsons(w.Waiters, func(w Waiter) []byte { return encode(e, &w) }))
	}
}

func (tx *Tx) queueDecisions(b *bulk.Batch, w *Writes) {
	if all := w.decisions; len(all) > 0 {
		keys := map[uuid.UUID]string{}
		for _, i := range w.changed {
			keys[i.ID] = i.Key
		}
		b.Queue(`
			INSERT INTO semel.decisions (decided_at, intent_id, round, decision, who, why, step, output, scope, operation, key)
			SELECT $1, unnest($2::uuid[]), unnest($3::int[]), unnest($4::text[]), unnest($5::text[]), unnest($6::text[]),
			       unnest($7::text[]), unnest($8::json[]), $9, $10, unnest($11::text[])`,
			tx.Now,
			column(all, func(d machine.Decision) uuid.UUID { return d.Intent }),
			column(all, func(d machine.Decision) int32 { return int32(d.Round) }),
			column(all, func(d machine.Decision) string { return string(d.As) }),
			column(all, func(d machine.Decision) string { return d.Who }),
			column(all, func(d machine.Decision) string { return d.Why }),
			column(all, func(d machine.Decision) string { return d.Step }),
			jsons(all, func(d machine.Decision) []byte { return d.Output }),
			tx.ledger.Scope, tx.operation, column(all, func(d machine.Decision) string { return keys[d.Intent] }))
	}
}
