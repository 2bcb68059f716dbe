package ledger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/backoff"
)

// A Keyspace is all that an operation's keys may be stored under: the names and the recipes that it has had.
type Keyspace struct {
	// Served is the operation under the name that it has now.
	Served
	// Names has that name first.
	Names   []string
	Recipes map[int32]Recipe
	// OldTimes says that some key may hold a time as it was sent.
	OldTimes bool
}

// A Recipe is a way in which keys were made.
type Recipe struct {
	Text string
	// ReliedOn says that some of its keys protect only through previous_keys.
	ReliedOn bool
	Imported bool
}

// Single reports whether all of its intents have one name and one recipe.
func (k *Keyspace) Single() bool { return len(k.Names) == 1 && len(k.Recipes) <= 1 }

// MayHaveReceipts is true from the first move towards a guard, which may be complete by the time that a key is locked.
func (k *Keyspace) MayHaveReceipts() bool { return k.RecipeID != 0 }

func (k *Keyspace) recipeIDs() []int32 { return slices.Collect(maps.Keys(k.Recipes)) }

// idsOf lists the rows of a recipe, which has one for each name that the operation had under it.
func (k *Keyspace) idsOf(recipe string) []int32 {
	return slices.DeleteFunc(k.recipeIDs(), func(id int32) bool { return k.Recipes[id].Text != recipe })
}

// familySQL selects, as o, the operation $2 and all names that it has had, or has now.
const familySQL = `
	o.scope = $1 AND coalesce(o.successor, o.name) = (SELECT coalesce(successor, name) FROM semel.operations WHERE scope = $1 AND name = $2)`

func (l *Ledger) queueKeyspace(b *pgx.Batch, name string) *Keyspace {
	k := &Keyspace{Recipes: map[int32]Recipe{}}
	each(b, func(row pgx.Rows) error {
		s, oldTimes := Served{Scope: l.Scope}, false
		err := scanRegistration(row, &s.Registration, &s.Name, &oldTimes)
		if k.Names == nil {
			k.Served = s
		}
		k.Names, k.OldTimes = append(k.Names, s.Name), k.OldTimes || oldTimes
		return err
	}, `SELECT `+registrationColumns+`, name, old_times FROM semel.operations o WHERE `+familySQL+` ORDER BY successor NULLS FIRST, name`, l.Scope, name)
	each(b, func(row pgx.Rows) error {
		var id int32
		var r Recipe
		err := row.Scan(&id, &r.Text, &r.ReliedOn, &r.Imported)
		k.Recipes[id] = r
		return err
	}, `SELECT id, r.recipe, relied_on, imported FROM semel.operations o JOIN semel.recipes r ON r.scope = o.scope AND r.operation = o.name
	    WHERE since IS NOT NULL AND `+familySQL, l.Scope, name)
	return k
}

// Keyspace returns that of an operation, by any of its stored names. It has no Names if there is no such operation.
func (l *Ledger) Keyspace(ctx context.Context, name string) (k *Keyspace, err error) {
	err = l.read(ctx, "read how keys are stored", func(b *pgx.Batch) { k = l.queueKeyspace(b, name) })
	return k, err
}

// Keyspace returns that of the transaction's operation, as it is now.
func (tx *Tx) Keyspace(ctx context.Context) (*Keyspace, error) {
	b := &pgx.Batch{}
	k := tx.ledger.queueKeyspace(b, tx.operation)
	return k, tx.send(ctx, "read how keys are stored", b)
}

// guardPrefix starts the stored recipe of an operation with a guard, so that it matches none of schema 3's.
const guardPrefix = "schema 7: "

// fenceSQL stops schema 3's replicas from recording for the operations that fit a condition.
func fenceSQL(condition string) string {
	return `
	WITH open AS (SELECT scope, name, key_recipe FROM semel.operations o WHERE guard = 'none' AND ` + condition + ` ORDER BY scope, name FOR UPDATE),
	added AS (
		INSERT INTO semel.recipes (scope, operation, recipe, since) SELECT scope, name, key_recipe, clock_timestamp() FROM open
		RETURNING id, scope, operation)
	UPDATE semel.operations o
	SET guard = 'pending', key_recipe = '` + guardPrefix + `' || key_recipe, recipe = added.id, key_revision = key_revision + 1
	FROM added WHERE o.scope = added.scope AND o.name = added.operation`
}

const hasIntentsSQL = `EXISTS (SELECT FROM semel.intents WHERE round > 0 AND scope = o.scope AND operation = o.name)`

// Guard shuts out the replicas that would not find these operations' receipts, aliases
// or normal times, and waits for their last transactions. It is safe to repeat.
func (l *Ledger) Guard(ctx context.Context, names ...string) error {
	const named = `scope = $1 AND name = ANY($2)`
	pending := false
	err := l.once(ctx, "shut out older replicas", func(b *pgx.Batch) {
		b.Queue(fenceSQL(named), l.Scope, names)
		each(b, func(pgx.Rows) error { pending = true; return nil }, `SELECT FROM semel.operations WHERE guard = 'pending' AND `+named, l.Scope, names)
	})
	if err != nil || !pending {
		return err
	}
	if err := l.Drain(ctx); err != nil {
		return err
	}
	return l.once(ctx, "shut out older replicas", func(b *pgx.Batch) {
		b.Queue(`UPDATE semel.operations o SET guard = 'set', key_revision = key_revision + 1, old_times = `+hasIntentsSQL+`
		         WHERE guard = 'pending' AND `+named, l.Scope, names)
	})
}

// unguarded is the error of work that must wait until these operations have a guard.
type unguarded []string

func (u unguarded) Error() string { return fmt.Sprintf("operations %q have no guard", []string(u)) }

// guarding repeats work until it has all the guards that it needs.
func (l *Ledger) guarding(ctx context.Context, work func() error) error {
	for {
		err := work()
		names, needs := errors.AsType[unguarded](err)
		if !needs {
			return err
		}
		if err := l.Guard(ctx, names...); err != nil {
			return err
		}
	}
}

// Each transaction of a worker reads semel.operations first, and keeps that lock. The
// last condition leaves out others that do, such as a dump.
const readersSQL = `
SELECT coalesce(array_agg(DISTINCT virtualtransaction), '{}') FROM pg_locks l
WHERE relation = 'semel.operations'::regclass AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND pid <> pg_backend_pid() AND ($1::text[] IS NULL OR virtualtransaction = ANY($1))
  AND (pid IN (SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'semel lease=%')
       OR pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory'))`

var drainBackoff = backoff.Policy{First: 5 * time.Millisecond, Max: 250 * time.Millisecond}

// Drain waits until the workers' transactions that are open now have ended. All
// later ones see what has been committed to semel.operations.
func (l *Ledger) Drain(ctx context.Context) error {
	var open []string
	for looks := 1; ; looks++ {
		err := l.once(ctx, "wait for the workers' transactions", func(b *pgx.Batch) {
			each(b, func(row pgx.Rows) error { return row.Scan(&open) }, readersSQL, open)
		})
		if err != nil || len(open) == 0 {
			return err
		}
		if looks > 10 {
			_, _ = l.Reap(ctx) // A frozen worker would hold this up. Without the right to end it, there is only waiting.
		}
		if !backoff.Sleep(ctx, drainBackoff.Wait(looks, nil)) {
			return fmt.Errorf("wait for the workers' transactions: %w", ctx.Err())
		}
	}
}
