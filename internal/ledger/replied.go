package ledger

import (
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/bulk"
	"github.com/semel/semel/outbox"
)

// repliedFor is longer than a message is likely to stay between two deliveries.
const repliedFor = 14 * 24 * time.Hour

// repliedSQL notes the askers $1, which no journal holds, and forgets some from before $2.
const repliedSQL = `
WITH expired AS (
	DELETE FROM semel.replied WHERE asker = ANY (ARRAY(
		SELECT asker FROM semel.replied WHERE at < $2 ORDER BY at LIMIT 8 * cardinality($1::uuid[]) FOR UPDATE SKIP LOCKED)))
INSERT INTO semel.replied (asker, at) SELECT unnest($1::uuid[]), now() ON CONFLICT DO NOTHING`

// ReplyToRefused adds the reply to a refused message to the outbox, in a
// transaction of its own, unless an earlier delivery of that message has had it.
func (l *Ledger) ReplyToRefused(ctx context.Context, asker uuid.UUID, reply outbox.Message) error {
	ctx, cancel := context.WithTimeout(ctx, l.Lease)
	defer cancel()
	tx, err := l.Begin(ctx, Opening{})
	if err != nil {
		return err
	}
	defer tx.Close(ctx)
	tag, err := tx.conn.Exec(ctx, repliedSQL, [][16]byte{asker}, tx.Now.Add(-repliedFor))
	if err != nil {
		return fmt.Errorf("record a refusal: %w", err)
	}
	if tag.RowsAffected() == 0 {
		return nil
	}
	return tx.Commit(ctx, &Writes{Messages: []outbox.Message{reply}})
}

// redeliveredWithin is longer than a broker takes to hand out again a message that was not settled.
const redeliveredWithin = time.Hour

// queueAnswered notes the latest deliveries of intents whose journals are about to go. Nothing says
// whether a first one asked for a reply, so they are dated to be forgotten after redeliveredWithin.
func (tx *Tx) queueAnswered(b *pgx.Batch, gone []closed) {
	var intents, firsts [][16]byte
	for _, c := range gone {
		if tx.Now.Sub(c.since) < redeliveredWithin {
			intents, firsts = append(intents, c.id), append(firsts, c.asker)
		}
	}
	if intents == nil {
		return
	}
	const sql = `
		WITH answered AS (SELECT unnest($1::uuid[]) UNION SELECT asker FROM semel.arrivals WHERE intent_id = ANY($2::uuid[]) AND asker IS NOT NULL),
		expired AS (
			DELETE FROM semel.replied WHERE asker = ANY (ARRAY(
				SELECT asker FROM semel.replied WHERE at < $3 ORDER BY at LIMIT 8 * cardinality($1::uuid[]) FOR UPDATE SKIP LOCKED)))
		INSERT INTO semel.replied (asker, at) SELECT *, $4::timestamptz FROM answered ON CONFLICT DO NOTHING`
	b.Queue(sql, firsts, intents, tx.Now.Add(-repliedFor), tx.Now.Add(redeliveredWithin-repliedFor))
}

// A Copy is an arrival that was found to repeat a receipt's work.
type Copy struct {
	Of       Hit
	Cause    string
	Conflict bool
	// Asker is set if it gets a reply.
	Asker uuid.UUID
}

// A receipt that is being written has just been touched, or is going.
const touchReceiptsSQL = `
UPDATE ONLY semel.receipts SET at = $3 WHERE ctid = ANY (ARRAY(
	SELECT (SELECT ctid FROM semel.receipts WHERE digest = u.digest AND recipe = u.recipe FOR UPDATE SKIP LOCKED)
	FROM unnest($1::uuid[], $2::integer[]) u (digest, recipe)))`

// queueCopies starts their receipts' retention again.
func (tx *Tx) queueCopies(b *bulk.Batch, copies []Copy) {
	var askers []uuid.UUID
	for _, c := range copies {
		if c.Asker != uuid.Nil {
			askers = append(askers, c.Asker)
		}
	}
	if copies != nil {
		b.Queue(touchReceiptsSQL, column(copies, func(c Copy) uuid.UUID { return c.Of.Digest }), column(copies, func(c Copy) int32 { return c.Of.recipe }), tx.Now)
	}
	if askers != nil {
		b.Queue(repliedSQL, askers, tx.Now.Add(-repliedFor))
	}
}

// TakeWaiters removes and returns the arrivals that wait for these intents.
func (tx *Tx) TakeWaiters(ctx context.Context, intents []uuid.UUID) ([]Waiter, error) {
	if len(intents) == 0 {
		return nil, nil
	}
	var waiters []Waiter
	b := &pgx.Batch{}
	tx.reclaim(func(sql string, args ...any) { b.Queue(sql, args...) })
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
	if err := tx.send(ctx, "read who waits for a reply", b); err != nil {
		return nil, err
	}
	return waiters, nil
}
