package ledger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/envelope"
)

// Registration is what the ledger knows of an operation.
type Registration struct {
	KeyRecipe string
	Results   string
	Paused    bool
	// EntityType and Declaration are those of the worker that started last.
	EntityType string
	Declaration
	// Declared is false until a worker has stored a Declaration.
	Declared bool
	// Guarded says that only replicas which know receipts record its arrivals.
	Guarded bool
	// RecipeID is that of KeyRecipe, or 0 before the first move towards a guard.
	RecipeID int32
	// KeyRevision grows with each change to its [Keyspace].
	KeyRevision int64
	// Rekeying says that nobody may record arrivals.
	Rekeying bool
	// Successor is the name that it has now, if that is another.
	Successor string
	IsRetired bool
}

// A Declaration is what commands must know of an operation without its file.
// The JSON names are a stored format.
type Declaration struct {
	Owner  string   `json:"owner,omitzero"`
	Redact []string `json:"redact,omitzero"`
	// Needs holds, by step, the paths in its output that later steps read.
	Needs map[string][]string `json:"needs,omitzero"`
	// Targets holds, by step, where its calls go. An undo's name is the step's and " undo".
	Targets       map[string]string      `json:"targets,omitzero"`
	VersionFormat envelope.VersionFormat `json:"versionFormat,omitzero"`
	// Retired names the operations with no entity type that the worker did not serve. Declare fills it in.
	Retired    []string `json:"retired,omitzero"`
	IgnoreCase bool     `json:"ignoreCase,omitzero"`
	OnResult   string   `json:"onResult,omitzero"`
	Versioned  bool     `json:"versioned,omitzero"`
	// Subject and Entity say what those are read from.
	Subject   string    `json:"subject,omitzero"`
	Entity    string    `json:"entity,omitzero"`
	Retention Retention `json:"retention,omitzero"`
}

// registrationColumns are what scanRegistration reads, from the table o or its absence.
const registrationColumns = `
	coalesce(o.key_recipe, ''), coalesce(o.results, ''), coalesce(o.paused, false), coalesce(o.entity_type, ''), o.declaration,
	coalesce(o.guard = 'set', false), coalesce(o.recipe, 0), coalesce(o.key_revision, 0), coalesce(o.rekeying, false), coalesce(o.successor, ''), coalesce(o.retired, false)`

func scanRegistration(row pgx.Row, r *Registration, more ...any) error {
	var declaration []byte
	err := row.Scan(append([]any{&r.KeyRecipe, &r.Results, &r.Paused, &r.EntityType, &declaration,
		&r.Guarded, &r.RecipeID, &r.KeyRevision, &r.Rekeying, &r.Successor, &r.IsRetired}, more...)...)
	if err != nil {
		return err
	}
	r.KeyRecipe, r.Declared = strings.TrimPrefix(r.KeyRecipe, guardPrefix), declaration != nil
	return decode(declaration, &r.Declaration)
}

// Operation returns the operation that has this name in any letter case, or nil.
// Of two that schema 3 kept apart, it is the one served last.
func (l *Ledger) Operation(ctx context.Context, name string) (found *Served, err error) {
	err = l.once(ctx, "look for the operation", func(b *pgx.Batch) { l.queueOperation(b, name, &found) })
	return found, err
}

// Go compares the names, as it does a message's: Postgres's idea of letter case depends on its locale.
func (l *Ledger) queueOperation(b *pgx.Batch, name string, found **Served) {
	each(b, func(row pgx.Rows) error {
		s := Served{Scope: l.Scope}
		err := scanRegistration(row, &s.Registration, &s.Name)
		if strings.EqualFold(s.Name, name) {
			*found = &s
		}
		return err
	}, `SELECT `+registrationColumns+`, name FROM semel.operations o WHERE scope = $1 ORDER BY seen_at`, l.Scope)
}

func (l *Ledger) queueServed(b *pgx.Batch, all *[]Served, condition string) {
	each(b, func(row pgx.Rows) error {
		s := Served{Scope: l.Scope}
		err := scanRegistration(row, &s.Registration, &s.Name)
		*all = append(*all, s)
		return err
	}, `SELECT `+registrationColumns+`, name FROM semel.operations o WHERE scope = $1 AND `+condition, l.Scope)
}

// Register adds an operation, if it is new, and returns the name as the ledger spells it.
// The caller's key recipe comes into force, unless keys made by another are stored.
func (l *Ledger) Register(ctx context.Context, name string, r Registration) (stored string, err error) {
	ctx, cancel := context.WithTimeout(ctx, l.Lease)
	defer cancel()
	// The lock keeps two replicas from each adding a spelling of their own.
	tx, err := l.Begin(ctx, Opening{Queue: l.lock('o', strings.ToLower(name), "")})
	if err != nil {
		return "", fmt.Errorf("register %s: %w", name, err)
	}
	defer tx.Close(ctx)
	known := &Served{Name: name}
	b := &pgx.Batch{}
	l.queueOperation(b, name, &known)
	if err := tx.conn.SendBatch(ctx, b).Close(); err != nil {
		return "", fmt.Errorf("register %s: %w", name, err)
	}
	stored = known.Name

	b = &pgx.Batch{}
	b.Queue(`INSERT INTO semel.operations (scope, name, key_recipe, results, seen_at) VALUES ($1, $2, $3, $4, now()) ON CONFLICT DO NOTHING`,
		l.Scope, stored, r.KeyRecipe, r.Results)
	b.Queue(`
		UPDATE semel.operations o SET key_recipe = $3, key_revision = key_revision + 1, proposed_recipe = nullif(proposed_recipe, $3)
		WHERE scope = $1 AND name = $2 AND key_recipe <> $3 AND guard = 'none' AND NOT `+hasIntentsSQL, l.Scope, stored, r.KeyRecipe)
	b.Queue(`COMMIT`)
	if err := tx.conn.SendBatch(ctx, b).Close(); err != nil {
		return "", fmt.Errorf("register %s: %w", name, err)
	}
	return stored, nil
}

// Propose notes the recipe of a worker that was refused, for doctor. An empty one clears it.
func (l *Ledger) Propose(ctx context.Context, name, recipe string) error {
	return l.once(ctx, "note the key recipe", func(b *pgx.Batch) {
		b.Queue(`UPDATE semel.operations SET proposed_recipe = nullif($3, '') WHERE scope = $1 AND name = $2`, l.Scope, name, recipe)
	})
}

// Declare stores the entity types and declarations of all of a worker's operations,
// by name, at once: with only some of them changed, peers would stop seeing each other.
func (l *Ledger) Declare(ctx context.Context, input string, all map[string]Registration) error {
	names := slices.Sorted(maps.Keys(all))
	var retired []string
	err := l.once(ctx, "list the other operations", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error { return row.Scan(&retired) },
			`SELECT array_agg(name) FROM semel.operations WHERE scope = $1 AND entity_type = '' AND name <> ALL($2)`, l.Scope, names)
	})
	if err != nil {
		return err
	}
	return l.once(ctx, "declare the operations", func(b *pgx.Batch) {
		for _, name := range names {
			r := all[name]
			r.Retired = retired
			b.Queue(`
				UPDATE semel.operations SET entity_type = $3, declaration = $4::text::json, results = $5, input = $6, retired = false, seen_at = now()
				WHERE scope = $1 AND name = $2`,
				l.Scope, name, r.EntityType, string(encode(&encoder{}, &r.Declaration)), r.Results, input)
		}
	})
}

// Denied lists semel's tables that the role cannot both read and write.
func (l *Ledger) Denied(ctx context.Context) (tables []string, err error) {
	const sql = `
		SELECT array_agg(relname::text ORDER BY relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE nspname = 'semel' AND relkind = 'r' AND relname <> 'schema_version'
		  AND EXISTS (SELECT FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) verb WHERE NOT has_table_privilege(c.oid, verb))`
	err = l.read(ctx, "read the role's rights", func(b *pgx.Batch) { each(b, func(row pgx.Rows) error { return row.Scan(&tables) }, sql) })
	return tables, err
}

// errNoOperation is the error for an operation that no worker has registered.
var errNoOperation = errors.New("no worker has served that operation in this scope")

// SetPaused pauses or resumes an operation, under all of its names, on every replica. If that changes anything, it records who did it.
func (l *Ledger) SetPaused(ctx context.Context, name string, paused bool, by Actor) error {
	verb := Resume
	if paused {
		verb = Pause
	}
	by = by.Stored()
	return l.changeOne(ctx, "pause or resume "+name, errNoOperation, `
		WITH changed AS (UPDATE semel.operations o SET paused = $3 WHERE paused <> $3 AND `+familySQL+` RETURNING coalesce(successor, name) AS name),
		recorded AS (
			INSERT INTO semel.acts (id, at, ended_at, preview, scope, verb, operation, who, why)
			SELECT gen_random_uuid(), now(), now(), false, $1, $4, name, $5, $6 FROM changed LIMIT 1)
		SELECT FROM semel.operations WHERE scope = $1 AND name = $2`, l.Scope, name, paused, string(verb), by.Who, by.Why)
}

// Touch records that these operations are still served. As a write, it also
// shows that the database takes writes.
func (l *Ledger) Touch(ctx context.Context, names []string) error {
	return l.once(ctx, "reach the database", func(b *pgx.Batch) {
		b.Queue(`
			UPDATE semel.operations SET seen_at = now() WHERE scope = $1 AND name IN (
				SELECT name FROM semel.operations WHERE scope = $1 AND name = ANY($2) FOR UPDATE SKIP LOCKED)`,
			l.Scope, names)
	})
}
