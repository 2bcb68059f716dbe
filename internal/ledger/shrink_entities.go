package ledger

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/machine"
)

// entityDigest is the key of an entity's row in semel.version_receipts. It can never change.
func (l *Ledger) entityDigest(entity string) envelope.Digest {
	return envelope.DigestOf(l.Scope + "\x00" + entity)
}

// An occasion is why something shrinks.
type occasion bool

const (
	inTime occasion = false
	// onRequest is for an erasure. It also shrinks an entity whose version a person set lately, and
	// it guards an operation that only old replicas may be serving.
	onRequest occasion = true
)

// inUseSQL takes an entity as e, and the occasion as $2. All unfinished intents of an entity are in its line.
// A change of version is kept for its own operation's history. OFFSET keeps the planner from hashing whole tables.
const inUseSQL = `(
	EXISTS (SELECT FROM semel.intents WHERE entity = e AND finished_at IS NOT NULL AND scope = $1 OFFSET 0)
	OR EXISTS (SELECT FROM semel.intents WHERE entity = e AND position IS NOT NULL AND scope = $1 OFFSET 0)
	OR NOT $2::boolean AND EXISTS (
		SELECT FROM semel.version_changes c WHERE entity = e AND scope = $1 AND (changed_at <= now() - interval '1 microsecond' * (
			SELECT (declaration #>> '{retention,history}')::bigint / 1000 FROM semel.operations WHERE scope = $1 AND name = c.operation)) IS NOT TRUE
		OFFSET 0))`

const shrinkableSQL = `
SELECT e, v.version, v.marks, (SELECT marks FROM semel.version_receipts WHERE digest = d), ` + inUseSQL + `
FROM unnest($3::text[], $4::uuid[]) u (e, d), LATERAL (SELECT version, marks FROM semel.versions WHERE entity = e AND scope = $1 OFFSET 0) v`

// shrinkEntities takes the keys of the transaction's operation out of their entities' marks,
// and moves the marks of those with no history left under a digest. It counts those.
func (tx *Tx) shrinkEntities(ctx context.Context, goneKeys map[string][]string, why occasion) (moved int, _ error) {
	if len(goneKeys) == 0 {
		return 0, nil
	}
	l, entities := tx.ledger, slices.Collect(maps.Keys(goneKeys))
	read, write := &pgx.Batch{}, &pgx.Batch{}
	var operations []Served
	var needed unguarded
	l.queueServed(read, &operations, "true")
	each(read, func(row pgx.Rows) error {
		var entity, latest string
		var own, shrunk []byte
		var inUse bool
		if err := row.Scan(&entity, &latest, &own, &shrunk, &inUse); err != nil {
			return err
		}
		marks, err := readMarks(latest, own, shrunk)
		if err != nil {
			return err
		}
		guards, foreign := guardsFor(marks, operations)
		moves, changed := !inUse && (why == onRequest || !foreign), false
		for n, m := range marks {
			if m.Key != "" && (!inUse || m.Operation == tx.operation && slices.Contains(goneKeys[entity], m.Key)) {
				marks[n].Key, marks[n].Gone, changed = "", true, true
			}
		}
		text := string(encode(&encoder{}, &marks))
		if moves {
			moved, needed = moved+1, append(needed, guards...)
			write.Queue(`
				WITH readable AS (DELETE FROM semel.versions WHERE entity = $2 AND scope = $1),
				     changes  AS (DELETE FROM semel.version_changes WHERE entity = $2 AND scope = $1)
				INSERT INTO semel.version_receipts VALUES ($3, $4::text::json) ON CONFLICT (digest) DO UPDATE SET marks = excluded.marks`,
				l.Scope, entity, l.entityDigest(entity), text)
		} else if changed {
			write.Queue(`
				WITH shrunk AS (DELETE FROM semel.version_receipts WHERE digest = $3)
				UPDATE semel.versions SET marks = $4::text::json WHERE entity = $2 AND scope = $1`, l.Scope, entity, l.entityDigest(entity), text)
		}
		return nil
	}, shrinkableSQL, l.Scope, bool(why), entities, column(entities, l.entityDigest))
	if err := tx.send(ctx, "read entities' versions", read); err != nil {
		return 0, err
	}
	if needed != nil {
		return 0, unguarded(slices.Compact(slices.Sorted(slices.Values(needed))))
	}
	return moved, tx.send(ctx, "shrink entities' versions", write)
}

// guardsFor names the operations whose old replicas would miss these marks under a digest.
// foreign says that one of them may have no other replicas.
func guardsFor(marks []machine.Mark, operations []Served) (names []string, foreign bool) {
	for _, op := range operations {
		set := slices.ContainsFunc(marks, func(m machine.Mark) bool { return m.Operation == op.Name || m.Operation == "" && !op.Declared })
		if !op.Guarded && (set || op.Versioned) {
			names, foreign = append(names, op.Name), foreign || !op.Declared && !op.IsRetired
		}
	}
	return names, foreign
}

// readMarks joins an entity's marks from its row and its receipt. It has both if an old replica has added the row.
func readMarks(latest string, own, shrunk []byte) ([]machine.Mark, error) {
	var marks, earlier []machine.Mark
	err := errors.Join(decode(own, &marks), decode(shrunk, &earlier))
	if earlier != nil {
		marks = append(earlier, marks...)
	}
	// Schema 3 kept this column alone, and the intent that set it may have gone.
	if latest != "" && !slices.ContainsFunc(marks, func(m machine.Mark) bool { return m.Version == latest }) {
		marks = append(marks, machine.Mark{Version: latest, Trimmed: true})
	}
	return marks, err
}

// sampleSQL reads about so many pages of a table, or all of a small one. It needs no
// index and no cursor, so workers that never run for long still come to every row.
func sampleSQL(table, pages string) string {
	return table + ` TABLESAMPLE SYSTEM (least(100, ` + pages + ` * 8192 * 100.0 / greatest(pg_relation_size('` + table + `'), 1)))`
}

// SweepEntities shrinks some of the entities that no intent's end will: those whose history
// went under schema 3, or whose version a person set. It reports whether to call it again at once.
func (l *Ledger) SweepEntities(ctx context.Context) (more bool, err error) {
	var entities []string
	err = l.once(ctx, "find entities with no history", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error { return row.Scan(&entities) }, `
			SELECT ARRAY(SELECT e FROM (SELECT entity FROM `+sampleSQL("semel.versions", "4")+` WHERE scope = $1) v (e) WHERE NOT `+inUseSQL+` LIMIT $3)`,
			l.Scope, bool(inTime), sweepKeys)
	})
	if err != nil || len(entities) == 0 {
		return false, err
	}
	moved, err := l.shrinkUnused(ctx, entities, inTime)
	return moved > 0, err
}

func (l *Ledger) shrinkUnused(ctx context.Context, entities []string, why occasion) (moved int, err error) {
	err = l.guarding(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, l.Lease)
		defer cancel()
		open := l.Begin
		if why == onRequest {
			open = l.await
		}
		tx, err := open(ctx, Opening{Locks: column(entities, l.EntityLock)})
		if err != nil {
			return err
		}
		defer tx.Close(ctx)
		free := map[string][]string{}
		for _, entity := range entities {
			if !tx.Busy[l.EntityLock(entity)] {
				free[entity] = nil
			}
		}
		moved, err = tx.shrinkEntities(ctx, free, why)
		if err != nil {
			return err
		}
		return tx.Commit(ctx, &Writes{})
	})
	return moved, err
}
