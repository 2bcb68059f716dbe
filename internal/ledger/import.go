package ledger

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/envelope"
)

// An Imported is a key from elsewhere.
type Imported struct {
	Line     int
	Digest   envelope.Digest
	Spelling int32
	// Also, unless zero, is a second reading of the same line.
	Also         envelope.Digest
	AlsoSpelling int32
	// Replaces, unless zero, is an imported receipt that says less about the same work.
	Replaces envelope.Digest
}

// A CaseClash is the error for two keys that differ only in letter case, where that may matter.
type CaseClash struct{ Line, Other int }

func (c *CaseClash) Error() string {
	return fmt.Sprintf("line %d: this key differs only in letter case from that on line %d, and looks like an id in which case matters; "+
		"set case_sensitive to true if they are different work, and to false if they are the same", c.Line, c.Other)
}

// importChunk bounds the keys in memory.
const importChunk = 10_000

// An Import is keys from elsewhere, for one operation.
type Import struct {
	Keys iter.Seq2[Imported, error]
	// SpellingMatters refuses two keys that have one Digest and differ in Spelling.
	SpellingMatters bool
	// Retention is that of the operation's keys, or 0 for ever.
	Retention time.Duration
	// Accept is called once all keys are read and sound, and before anything changes. It says where they go.
	Accept func() (*Keyspace, error)
}

// ErrMayHaveImported matches the error of an import whose commit went unanswered.
var ErrMayHaveImported = errors.New("either all keys were imported or none; import them again, which is safe")

// Import gives an operation a receipt for each key that has none, all of them or none, and counts those.
func (l *Ledger) Import(ctx context.Context, in Import) (added int64, err error) {
	tx, err := l.Pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback(ctx) }()
	if err := stage(ctx, tx, in.Keys); err != nil {
		return 0, err
	}
	if in.SpellingMatters {
		if err := caseClash(ctx, tx); err != nil {
			return 0, err
		}
	}
	k, err := in.Accept()
	if err != nil {
		return 0, err
	}
	added, err = l.storeStaged(ctx, tx, k, in.Retention)
	if err != nil {
		return 0, fmt.Errorf("store the receipts: %w", err)
	}
	if err := tx.Commit(ctx); err != nil {
		return 0, fmt.Errorf("%w: %w", ErrMayHaveImported, err)
	}
	return added, nil
}

func caseClash(ctx context.Context, tx pgx.Tx) error {
	var clash CaseClash
	err := tx.QueryRow(ctx, `
		SELECT max(line), min(line) FROM (SELECT digest, min(line) AS line FROM pg_temp.imported GROUP BY digest, spelling) spelt
		GROUP BY digest HAVING count(*) > 1 ORDER BY 1 LIMIT 1`, pgx.QueryExecModeExec).Scan(&clash.Line, &clash.Other)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil
	case err != nil:
		return fmt.Errorf("compare the keys: %w", err)
	}
	return &clash
}

func (l *Ledger) storeStaged(ctx context.Context, tx pgx.Tx, k *Keyspace, retention time.Duration) (added int64, _ error) {
	b := &pgx.Batch{}
	b.Queue(`DELETE FROM semel.receipts WHERE recipe = ANY($1) AND ending = 'i' AND digest IN (
	             SELECT replaces FROM pg_temp.imported i WHERE replaces IS NOT NULL AND NOT EXISTS (SELECT FROM pg_temp.imported WHERE digest = i.replaces))`,
		k.idsOf(k.KeyRecipe))
	if retention > 0 {
		// One that has expired, and that no sweep has reached yet, would stand in the way and protect nothing.
		b.Queue(`DELETE FROM semel.receipts WHERE recipe = $1 AND at <= clock_timestamp() - $2::interval AND digest IN (SELECT digest FROM pg_temp.imported)`,
			k.RecipeID, retention)
	}
	b.Queue(`INSERT INTO semel.receipts (digest, recipe, at, spelling, round, ending)
	         SELECT digest, $1, statement_timestamp(), spelling, 1, 'i' FROM pg_temp.imported ORDER BY digest ON CONFLICT DO NOTHING`, k.RecipeID).
		Exec(func(tag pgconn.CommandTag) error { added = tag.RowsAffected(); return nil })
	b.Queue(`INSERT INTO semel.receipts (digest, recipe, at, spelling, round, ending)
	         SELECT second, $1, statement_timestamp(), second_spelling, 1, 'i' FROM pg_temp.imported WHERE second IS NOT NULL ORDER BY second ON CONFLICT DO NOTHING`, k.RecipeID)
	// A new recipe that came in meanwhile has not counted these. Like that, this locks the operation before its recipes.
	b.Queue(`UPDATE semel.operations SET key_revision = key_revision + 1 WHERE scope = $1 AND name = $2 AND recipe = $3 AND NOT rekeying AND successor IS NULL
	         RETURNING true`, l.Scope, k.Name, k.RecipeID).QueryRow(func(row pgx.Row) error {
		if err := row.Scan(nil); !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
		return errOvertaken
	})
	b.Queue(`UPDATE semel.recipes SET imported = true WHERE id = $1`, k.RecipeID)
	err := tx.SendBatch(ctx, b).Close()
	return added, err
}

// stage copies the keys into a temporary table.
func stage(ctx context.Context, tx pgx.Tx, keys iter.Seq2[Imported, error]) error {
	const createSQL = `
		SET LOCAL statement_timeout = 0; SET LOCAL enable_seqscan = on; SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL synchronous_commit = on;
		CREATE TEMPORARY TABLE imported (digest uuid, replaces uuid, second uuid, spelling integer, second_spelling integer, line bigint) ON COMMIT DROP`
	if _, err := tx.Exec(ctx, createSQL); err != nil {
		return fmt.Errorf("make a temporary table: %w", err)
	}
	chunk := make([]Imported, 0, importChunk)
	flush := func() error {
		_, err := tx.Exec(ctx, `INSERT INTO pg_temp.imported SELECT * FROM unnest($1::uuid[], $2::uuid[], $3::uuid[], $4::integer[], $5::integer[], $6::bigint[])`,
			column(chunk, func(k Imported) [16]byte { return k.Digest }),
			column(chunk, func(k Imported) pgtype.UUID { return nullUUID(k.Replaces) }),
			column(chunk, func(k Imported) pgtype.UUID { return nullUUID(k.Also) }),
			column(chunk, func(k Imported) int32 { return k.Spelling }),
			column(chunk, func(k Imported) int32 { return k.AlsoSpelling }),
			column(chunk, func(k Imported) int { return k.Line }))
		chunk = chunk[:0]
		return err
	}
	for key, err := range keys {
		chunk = append(chunk, key)
		if err == nil && len(chunk) == importChunk {
			err = flush()
		}
		if err != nil {
			return err
		}
	}
	if err := flush(); err != nil {
		return err
	}
	// Nothing else analyses a temporary table.
	_, err := tx.Exec(ctx, `ANALYZE pg_temp.imported (digest, replaces)`)
	return err
}
