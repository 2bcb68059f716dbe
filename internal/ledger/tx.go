package ledger

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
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

// Lend hands out the connection for users' SQL. The ledger's next write puts the settings back.
func (tx *Tx) Lend() *pgx.Conn {
	tx.lent = true
	return tx.conn.Conn()
}

// reclaim queues what undoes the settings of users' SQL, if the connection has been lent.
func (tx *Tx) reclaim(queue queuer) {
	if tx.lent {
		tx.lent = false
		queue(`SELECT set_config('statement_timeout', '0', true), `+settingsSQL, tx.ledger.lockWait())
	}
}

// Close rolls back what was not committed and returns the connection.
func (tx *Tx) Close(ctx context.Context) {
	if pg := tx.conn.Conn().PgConn(); !pg.IsClosed() && !pg.IsBusy() && pg.TxStatus() != 'I' {
		// If this fails, Release closes the connection, which also rolls back.
		_ = pg.Exec(ctx, `ROLLBACK`).Close()
	}
	tx.conn.Release()
}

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
