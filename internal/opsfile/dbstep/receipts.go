package dbstep

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
)

// receiptSQL is a server's statements about receipts.
type receiptSQL struct {
	table, create string
	// insert takes the outcome, the answer and the call key, as update does. read takes the call key.
	insert, update, read string
	rollback             string
}

// An outcome is what a receipt says of its call. These words are stored.
type outcome string

const (
	// started is replaced before the transaction commits. Others see it only if the step's own SQL committed.
	started outcome = "started"
	done    outcome = "done"
	// unchanged is an error that a rule accepted.
	unchanged outcome = "unchanged"
	rejected  outcome = "rejected"
)

// A receipt is the last word on a call. Its answer is the output, or the text of the rejection.
type receipt struct {
	outcome outcome
	answer  json.RawMessage
}

var errHasReceipt = errors.New("the call has a receipt")

// insertReceipt waits for another attempt that holds the key, and returns errHasReceipt if that one commits.
func (tx *transaction) insertReceipt(ctx context.Context, key string, r receipt) error {
	_, err := tx.ExecContext(ctx, tx.db.sql.insert, string(r.outcome), string(r.answer), key)
	if refusal := tx.db.classify(err); refusal != nil && refusal.duplicate {
		return errHasReceipt
	}
	return err
}

func (tx *transaction) updateReceipt(ctx context.Context, key string, r receipt) error {
	result, err := tx.ExecContext(ctx, tx.db.sql.update, string(r.outcome), string(r.answer), key)
	if err != nil {
		return err
	}
	n, err := result.RowsAffected()
	if err == nil && n == 0 {
		return errEndedTransaction
	}
	return err
}

func (tx *transaction) selectReceipt(ctx context.Context, key string) (r receipt, err error) {
	err = tx.QueryRowContext(ctx, tx.db.sql.read, key).Scan(&r.outcome, (*[]byte)(&r.answer))
	return r, err
}

// readReceipt returns one with no outcome if there is none.
func (d *Database) readReceipt(ctx context.Context, key string) (r receipt, err error) {
	err = d.within(ctx, func(tx *transaction) (err error) {
		r, err = tx.selectReceipt(ctx, key)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		}
		return err
	})
	return r, err
}

// settle stores r unless the call has a receipt, and returns the one that stands.
func (d *Database) settle(ctx context.Context, key string, r receipt) (receipt, error) {
	err := d.within(ctx, func(tx *transaction) error { return tx.insertReceipt(ctx, key, r) })
	if errors.Is(err, errHasReceipt) {
		return d.readReceipt(ctx, key)
	}
	return r, err
}

// DDL returns the statement that makes the table of receipts.
func (d *Database) DDL() string { return d.sql.create }

func (d *Database) noReceipts(err error) error {
	return fmt.Errorf("cannot keep receipts in %s: %w; run `semel migrate`, and let the login select, insert and update that table", d.Receipts, err)
}

// probeKey is no call's, since those are UUIDs of version 5.
const probeKey = "00000000-0000-0000-0000-000000000000"

// FindReceipts reports whether receipts can be read.
func (d *Database) FindReceipts(ctx context.Context) error {
	_, err := d.readReceipt(ctx, probeKey)
	if d.classify(err) != nil {
		return d.noReceipts(err)
	}
	return err
}

// CheckReceipts reports whether receipts can be written and read. It rolls back what it writes.
func (d *Database) CheckReceipts(ctx context.Context) error {
	tx, err := d.begin(ctx, d.Timeout)
	if err != nil {
		return err
	}
	defer tx.end(ctx)
	r := receipt{started, null}
	err = tx.insertReceipt(ctx, probeKey, r)
	if err == nil {
		err = tx.updateReceipt(ctx, probeKey, receipt{done, null})
	}
	if err == nil {
		r, err = tx.selectReceipt(ctx, probeKey)
	}
	if err != nil {
		return d.noReceipts(err)
	}
	// A table that was made by hand may lack its primary key, without which no repeat is recognised.
	if err := tx.insertReceipt(ctx, probeKey, r); !errors.Is(err, errHasReceipt) {
		return fmt.Errorf("%s takes one call key twice, so steps could run twice: make call_key its primary key", d.Receipts)
	}
	return nil
}

// Migrate makes the table of receipts, unless it is there. Several may do so at once.
func (d *Database) Migrate(ctx context.Context) error {
	_, err := d.readReceipt(ctx, probeKey)
	if d.classify(err) == nil {
		return err
	}
	err = d.within(ctx, func(tx *transaction) error {
		_, err := tx.ExecContext(ctx, d.sql.create)
		return err
	})
	if _, unread := d.readReceipt(ctx, probeKey); unread != nil {
		return fmt.Errorf("making %s: %w", d.Receipts, errors.Join(err, unread))
	}
	return nil
}
