package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/machine"
)

// Story is all that the ledger holds of an intent, but for its later arrivals.
type Story struct {
	machine.Row
	Stored
	EventID string
	// ReadAt is the database's time.
	ReadAt time.Time
	// Attempts holds the latest of AttemptCount lines, oldest first.
	Attempts     []machine.Attempt
	AttemptCount int
	Decisions    []machine.Decision
	// Ahead is the first in its entity's line, if it waits for that one.
	Ahead *Address
}

// JSON columns are only ever passed on whole: Postgres's operators fail on \u0000.
const (
	thisIntent = `FROM semel.intents i WHERE i.key = $3 AND i.operation = $2 AND i.scope = $1`

	storySQL = `
SELECT ` + intentColumns + `, coalesce(i.event_id, ''), now(), (SELECT count(*) FROM semel.attempts WHERE intent_id = i.id),
       (SELECT json_agg(record ORDER BY id) FROM (
            SELECT id, record FROM semel.attempts WHERE intent_id = i.id ORDER BY id DESC LIMIT $4) latest)
` + thisIntent

	decisionsSQL = `
SELECT round, decision, who, why, step, output, decided_at FROM semel.decisions
WHERE intent_id = (SELECT id ` + thisIntent + `) ORDER BY round`

	aheadSQL = `
SELECT scope, operation, key FROM semel.intents
WHERE scope = $1 AND position IS NOT NULL AND operation = ANY(` + peersSQL + `)
  AND entity = (SELECT entity ` + thisIntent + ` AND position IS NOT NULL)
ORDER BY position LIMIT 1`

	laterSQL = `
SELECT ` + arrivalColumns + ` FROM semel.arrivals WHERE intent_id = (SELECT id ` + thisIntent + `) ORDER BY n`

	arrivalColumns = `key, n, arrived_at, cause, overlapped, coalesce(conflict, ''), origin`
)

func scanArrival(row pgx.Row, more ...any) (a Arrival, err error) {
	var origin []byte
	if err := row.Scan(append([]any{&a.Key, &a.N, &a.ArrivedAt, &a.Cause, &a.Overlapped, &a.Conflict, &origin}, more...)...); err != nil {
		return a, err
	}
	return a, decode(origin, &a.Origin)
}

// Story reads an intent from one snapshot, with at most attempts lines of its
// journal, and passes every arrival to arrived, in order. It is nil if there is none.
func (l *Ledger) Story(ctx context.Context, operation, key string, attempts int, arrived func(Arrival)) (*Story, error) {
	s, found := &Story{}, false
	var stored map[string]*Stored
	var first []Address
	err := l.read(ctx, "read the intent", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			var journal []byte
			if err := scanIntent(row, &s.Row, &s.EventID, &s.ReadAt, &s.AttemptCount, &journal); err != nil {
				return err
			}
			found = true
			arrived(Arrival{Key: key, N: 1, ArrivedAt: s.ArrivedAt, Origin: s.Origin})
			return decode(journal, &s.Attempts)
		}, storySQL, l.Scope, operation, key, attempts)
		stored = l.queueLoad(b, operation, []string{key})
		each(b, func(row pgx.Rows) error {
			var d machine.Decision
			err := row.Scan(&d.Round, (*string)(&d.As), &d.Who, &d.Why, &d.Step, (*[]byte)(&d.Output), &d.DecidedAt)
			s.Decisions = append(s.Decisions, d)
			return err
		}, decisionsSQL, l.Scope, operation, key)
		collect(b, &first, aheadSQL, l.Scope, operation, key)
		each(b, func(row pgx.Rows) error {
			a, err := scanArrival(row)
			arrived(a)
			return err
		}, laterSQL, l.Scope, operation, key)
	})
	if err != nil || !found {
		return nil, err
	}
	s.Stored = *stored[key]
	if len(first) > 0 && first[0] != (Address{l.Scope, operation, key}) {
		s.Ahead = &first[0]
	}
	return s, nil
}

// Begun is an intent as a report sees it.
type Begun struct {
	Operation, EventID string
	Standing           Standing
	Origin             machine.Origin
	machine.Detail
	// Steps may name one step twice; the later record counts.
	Steps    []*machine.StepRecord
	Attempts []machine.Attempt
}

// Repeated is a later arrival as a report sees it.
type Repeated struct {
	Arrival
	Operation, EventID string
}

const begunSQL = `
SELECT o, s, coalesce(i.event_id, ''), i.origin, i.course, i.steps,
       (SELECT json_agg(record) FROM semel.steps WHERE intent_id = i.id),
       (SELECT json_agg(record) FROM semel.attempts WHERE intent_id = i.id)
FROM unnest($2::text[]) o, unnest($5::text[]) s, unnest('{false,true}'::boolean[]) seen, LATERAL (
	SELECT id, event_id, origin, course, steps FROM semel.intents
	WHERE round > 0 AND scope = $1 AND operation = o AND coalesce(reason, state) = s AND (idle_since IS NOT NULL) = seen
	  AND arrived_at >= $3 AND arrived_at < $4 OFFSET 0) i`

const repeatedSQL = `
SELECT ` + arrivalColumns + `, operation,
       coalesce((SELECT event_id FROM semel.intents i WHERE i.key = a.key AND i.operation = a.operation AND i.scope = $1), '')
FROM semel.arrivals a WHERE scope = $1 AND operation = ANY($2) AND arrived_at >= $3 AND arrived_at < $4`

// Period passes on, in no order, the first and the later arrivals from since up to until.
func (l *Ledger) Period(ctx context.Context, operations []string, since, until time.Time, begun func(Begun), repeated func(Repeated)) error {
	return l.read(ctx, "read the period's arrivals", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			var i Begun
			var origin, course, inline, table, journal []byte
			if err := row.Scan(&i.Operation, (*string)(&i.Standing), &i.EventID, &origin, &course, &inline, &table, &journal); err != nil {
				return err
			}
			var err error
			i.Steps, err = decodeSteps(inline, table)
			err = errors.Join(err, decode(origin, &i.Origin), decode(course, &i.Detail), decode(journal, &i.Attempts))
			begun(i)
			return err
		}, begunSQL, l.Scope, operations, since, until, Standings())
		each(b, func(row pgx.Rows) (err error) {
			var r Repeated
			r.Arrival, err = scanArrival(row, &r.Operation, &r.EventID)
			repeated(r)
			return err
		}, repeatedSQL, l.Scope, operations, since, until)
	})
}
