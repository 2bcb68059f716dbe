package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/machine"
)

// Opening says what a transaction locks and looks up. All keys are of one operation.
type Opening struct {
	Operation string
	// Queue, if not zero, is waited for before anything else.
	Queue Lock
	// Locks are tried, not waited for.
	Locks []Lock
	// Keys are looked up in full, and Owned only for their leases.
	Keys, Owned []string
	Entities    []string
	// Search is made if it has Keys.
	Search Search
	// inTurn says that it is for a request from outside.
	inTurn bool
}

// Tx is an open transaction with what it found. What it found under a Busy
// lock means nothing.
type Tx struct {
	// Now is the database's time, once the locks were tried.
	Now  time.Time
	Busy map[Lock]bool
	Registration
	Intents  map[string]*Found
	Leases   map[string]Lease
	Entities map[string]machine.Entity
	Hits     Hits

	ledger    *Ledger
	operation string
	conn      *pgxpool.Conn
	lent      bool
	// identity is the server's. judged is nil unless the ledger is a worker's.
	identity string
	judged   *judged
	// shrunk holds the entities whose marks came from a receipt.
	shrunk map[string]bool
}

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

// Begin opens a transaction in one round trip. The caller must Close it.
func (l *Ledger) Begin(ctx context.Context, o Opening) (*Tx, error) {
	for {
		tx, err := l.open(ctx, o)
		if err != nil || tx.judged == nil || tx.judged.identity == tx.identity {
			return tx, err
		}
		tx.Close(ctx)
		if err := l.Attend(ctx); err != nil {
			return nil, err
		}
	}
}

func (l *Ledger) open(ctx context.Context, o Opening) (*Tx, error) {
	acquire := l.Pool.Acquire
	if o.inTurn {
		acquire = l.acquireInTurn
	}
	conn, err := acquire(ctx)
	if err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	tx := &Tx{ledger: l, operation: o.Operation, conn: conn, judged: l.attendance.judged.Load()}
	b := l.begin()
	if o.Queue != 0 {
		b.Queue(`SELECT pg_advisory_xact_lock($1)`, int64(o.Queue))
	}
	tx.queueLocks(b, o.Locks)
	// Each look-up is a statement of its own, so that its snapshot is newer than the locks.
	if len(o.Keys) > 0 {
		tx.queueFind(b, o.Keys)
	}
	if len(o.Search.Keys) > 0 {
		tx.Hits = l.queueSearch(b, o.Search)
	}
	if len(o.Owned) > 0 {
		tx.queueLeases(b, o.Owned)
	}
	if len(o.Entities) > 0 {
		tx.queueEntities(b, o.Entities)
	}
	if err := conn.SendBatch(ctx, b).Close(); err != nil {
		tx.Close(ctx)
		return nil, fmt.Errorf("look up intents: %w", err)
	}
	return tx, nil
}

// send runs b, if it has anything.
func (tx *Tx) send(ctx context.Context, what string, b *pgx.Batch) error {
	if b.Len() == 0 {
		return nil
	}
	if err := tx.conn.SendBatch(ctx, b).Close(); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

var locksSQL = `
SELECT ` + registrationColumns + `,
       ARRAY(SELECT l FROM unnest($3::bigint[]) l WHERE NOT pg_try_advisory_xact_lock(l)), clock_timestamp(), ` + identitySQL + `
FROM (SELECT) one LEFT JOIN semel.operations o ON o.scope = $1 AND o.name = $2`

func (tx *Tx) queueLocks(b *pgx.Batch, locks []Lock) {
	each(b, func(row pgx.Rows) error {
		var busy []int64
		err := scanRegistration(row, &tx.Registration, &busy, &tx.Now, &tx.identity)
		tx.Now = tx.Now.UTC()
		tx.Busy = make(map[Lock]bool, len(busy))
		for _, lock := range busy {
			tx.Busy[Lock(lock)] = true
		}
		return err
	}, locksSQL, tx.ledger.Scope, tx.operation, column(locks, func(l Lock) int64 { return int64(l) }))
}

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

// Env is what the transaction has found, as the rules need it for an intent of
// that entity. The caller adds what it knows itself.
func (tx *Tx) Env(entity string) machine.Env {
	env := machine.Env{Now: tx.Now, Paused: tx.Paused, Needs: tx.Needs}
	if tx.judged != nil {
		env.Restores = tx.judged.times
	}
	if entity != "" {
		env.Entity = tx.Entities[entity]
	}
	return env
}

// Lend hands out the connection for users' SQL. Commit puts the settings back.
func (tx *Tx) Lend() *pgx.Conn {
	tx.lent = true
	return tx.conn.Conn()
}

// Close rolls back what was not committed and returns the connection.
func (tx *Tx) Close(ctx context.Context) {
	if pg := tx.conn.Conn().PgConn(); !pg.IsClosed() && !pg.IsBusy() && pg.TxStatus() != 'I' {
		// If this fails, Release closes the connection, which also rolls back.
		_ = pg.Exec(ctx, `ROLLBACK`).Close()
	}
	tx.conn.Release()
}

// Stored is the large part of an intent.
type Stored struct {
	// Body is nil if it has been dropped.
	Body, Properties []byte
	// Steps may name one step twice; the later record counts.
	Steps []*machine.StepRecord
}

// Intent returns the intent with this row, to be decided on. Its message is not parsed, so it cannot run.
func (s *Stored) Intent(def *machine.Definition, row machine.Row) *machine.Intent {
	if s.Body == nil {
		return machine.Load(def, row, s.Steps, nil)
	}
	return machine.Load(def, row, s.Steps, &machine.Message{JSON: s.Body})
}

const loadSQL = `
SELECT key, body, properties, steps, (SELECT json_agg(record) FROM semel.steps WHERE intent_id = i.id)
FROM semel.intents i WHERE key = ANY($3) AND operation = $2 AND scope = $1`

func (l *Ledger) queueLoad(b *pgx.Batch, operation string, keys []string) map[string]*Stored {
	all := make(map[string]*Stored, len(keys))
	each(b, func(row pgx.Rows) error {
		var key string
		var inline, table []byte
		var later []*machine.StepRecord
		s := &Stored{}
		if err := row.Scan(&key, &s.Body, &s.Properties, &inline, &table); err != nil {
			return err
		}
		err := errors.Join(decode(inline, &s.Steps), decode(table, &later))
		for _, r := range later {
			r.HasOwnRow = true
		}
		s.Steps = append(s.Steps, later...)
		all[key] = s
		return err
	}, loadSQL, l.Scope, operation, keys)
	return all
}

// Load reads the bodies and progress of keys, and which of askers have had their reply, or wait for it.
func (tx *Tx) Load(ctx context.Context, keys []string, askers []uuid.UUID) (map[string]*Stored, map[uuid.UUID]bool, error) {
	b := &pgx.Batch{}
	var stored map[string]*Stored
	if len(keys) > 0 {
		stored = tx.ledger.queueLoad(b, tx.operation, keys)
	}
	asked := map[uuid.UUID]bool{}
	if len(askers) > 0 {
		each(b, func(row pgx.Rows) error {
			var id [16]byte
			err := row.Scan(&id)
			asked[id] = true
			return err
		}, `SELECT asker FROM semel.arrivals WHERE asker = ANY($1::uuid[]) UNION ALL SELECT asker FROM semel.replied WHERE asker = ANY($1::uuid[])`,
			column(askers, nullUUID))
	}
	return stored, asked, tx.send(ctx, "load intents", b)
}

// TakeWaiters removes and returns the arrivals that wait for these intents.
func (tx *Tx) TakeWaiters(ctx context.Context, intents []uuid.UUID) ([]Waiter, error) {
	if len(intents) == 0 {
		return nil, nil
	}
	var waiters []Waiter
	b := &pgx.Batch{}
	if tx.lent {
		tx.lent = false
		b.Queue(reclaimSQL, tx.ledger.lockWait())
	}
	each(b, func(row pgx.Rows) error {
		var w Waiter
		var reply []byte
		if err := row.Scan((*[16]byte)(&w.Intent), &reply); err != nil {
			return err
		}
		err := decode(reply, &w)
		waiters = append(waiters, w)
		return err
	}, `DELETE FROM semel.waiters WHERE intent_id = ANY($1::uuid[]) RETURNING intent_id, reply`, column(intents, nullUUID))
	if err := tx.conn.SendBatch(ctx, b).Close(); err != nil {
		return nil, fmt.Errorf("read who waits for a reply: %w", err)
	}
	return waiters, nil
}

// reclaimSQL undoes what users' SQL may have set.
const reclaimSQL = `SELECT set_config('statement_timeout', '0', true), ` + settingsSQL

func nullUUID(id uuid.UUID) pgtype.UUID { return pgtype.UUID{Bytes: id, Valid: id != uuid.Nil} }

func nullTime(t time.Time) pgtype.Timestamptz { return pgtype.Timestamptz{Time: t, Valid: !t.IsZero()} }

// Lock opens a transaction on one intent, waiting for its key and its entity.
// The intent, if there is one, is in Intents.
func (l *Ledger) Lock(ctx context.Context, operation, key string) (*Tx, error) {
	o := Opening{Operation: operation, Locks: []Lock{l.KeyLock(operation, key)}, Keys: []string{key}}
	tx, err := l.await(ctx, o)
	if err != nil || tx.Intents[key] == nil || tx.Intents[key].Entity == "" {
		return tx, err
	}
	entity := tx.Intents[key].Entity
	tx.Close(ctx)
	o.Locks, o.Entities = append(o.Locks, l.EntityLock(entity)), []string{entity}
	return l.await(ctx, o)
}

// await is Begin, repeated until no lock is busy.
func (l *Ledger) await(ctx context.Context, o Opening) (*Tx, error) {
	o.inTurn = true
	for {
		tx, err := l.Begin(ctx, o)
		if err != nil || len(tx.Busy) == 0 {
			return tx, err
		}
		tx.Close(ctx)
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for a lock: %w", ctx.Err())
		case <-time.After(10 * time.Millisecond):
		}
	}
}
