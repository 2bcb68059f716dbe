package ledger

import (
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/machine"
)

// Found is an intent with its latest arrivals.
type Found struct {
	machine.Row
	// Arrivals counts them all. Recent holds the latest of those after the first.
	Arrivals int
	Recent   []machine.Origin
}

// Lease is the intent's, as it was found.
func (f *Found) Lease() Lease { return Lease{f.Fence, f.Revision, f.DueAt, f.Awaited} }

// Lease is how an intent's ownership stands.
type Lease struct {
	Fence, Revision int64
	Until           time.Time
	Awaited         bool
}

// intentColumns are what scanIntent reads.
const intentColumns = `
	i.id, i.operation, i.key, coalesce(i.entity, ''), coalesce(i.version, ''), i.fingerprint, i.origin, i.arrived_at,
	i.state, i.round, i.course, i.result, i.finished_at, i.due_at, i.fence, i.revision,
	i.position IS NOT NULL, i.weight, EXISTS (SELECT FROM semel.waiters w WHERE w.intent_id = i.id OFFSET 0)`

func scanIntent(row pgx.Row, i *machine.Row, more ...any) error {
	var origin, course []byte
	var finished, due pgtype.Timestamptz
	err := row.Scan(append([]any{
		(*[16]byte)(&i.ID), &i.Operation, &i.Key, &i.Entity, &i.Version, &i.Fingerprint, &origin, &i.ArrivedAt,
		(*string)(&i.State), &i.Round, &course, (*[]byte)(&i.Result), &finished, &due, &i.Fence, &i.Revision,
		&i.Holds, &i.SizeBytes, &i.Awaited}, more...)...)
	if err != nil {
		return err
	}
	i.FinishedAt, i.DueAt = finished.Time, due.Time
	return errors.Join(decode(origin, &i.Origin), decode(course, &i.Detail))
}

// Only the latest arrivals are read, so that a key's millionth copy costs what its hundredth did.
const findSQL = `
SELECT ` + intentColumns + `, coalesce(a.n, 1), a.origins
FROM semel.intents i, LATERAL (
	SELECT max(n) AS n, json_agg(origin) AS origins
	FROM (SELECT n, origin FROM semel.arrivals WHERE intent_id = i.id ORDER BY n DESC LIMIT 32) recent) a
WHERE i.key = ANY($3) AND i.operation = $2 AND i.scope = $1`

const leasesSQL = `
SELECT key, fence, revision, due_at, EXISTS (SELECT FROM semel.waiters w WHERE w.intent_id = i.id OFFSET 0)
FROM semel.intents i WHERE key = ANY($3) AND operation = $2 AND scope = $1`

func (tx *Tx) queueFind(b *pgx.Batch, keys []string) {
	tx.Intents = map[string]*Found{}
	each(b, func(row pgx.Rows) error {
		found := &Found{}
		var recent []byte
		if err := scanIntent(row, &found.Row, &found.Arrivals, &recent); err != nil {
			return err
		}
		tx.Intents[found.Key] = found
		return decode(recent, &found.Recent)
	}, findSQL, tx.ledger.Scope, tx.operation, keys)
}

func (tx *Tx) queueLeases(b *pgx.Batch, keys []string) {
	tx.Leases = make(map[string]Lease, len(keys))
	var (
		key   string
		lease Lease
		until pgtype.Timestamptz
	)
	each(b, func(row pgx.Rows) error {
		err := row.Scan(&key, &lease.Fence, &lease.Revision, &until, &lease.Awaited)
		lease.Until = until.Time
		tx.Leases[key] = lease
		return err
	}, leasesSQL, tx.ledger.Scope, tx.operation, keys)
}
