package ledger

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/machine"
)

// A Standing is an intent's reason if it has one, and otherwise its state.
type Standing string

// Waiting is the standing of an intent that is in progress, and sleeps or waits for a signal.
const Waiting Standing = "waiting"

// Every standing is in one of these.
var (
	Unfinished = []Standing{Standing(machine.InProgress), Standing(machine.FailedRetryable), Waiting}
	// Parked intents wait for a person.
	Parked = []Standing{
		Standing(machine.Rejected), Standing(machine.AttemptsExhausted), Standing(machine.OutcomeUnknown),
		Standing(machine.OutputFailed), Standing(machine.UndoFailed), Standing(machine.DefinitionChanged), Standing(machine.VersionConflict),
		Standing(machine.TooLarge), Standing(machine.TimedOut), Standing(machine.Undone)}
	Closed = []Standing{Standing(machine.Completed), Standing(machine.Cancelled)}
)

// Standings lists them all.
func Standings() []Standing { return slices.Concat(Unfinished, Parked, Closed) }

// Served is an operation that some replica has served.
type Served struct {
	Scope, Name string
	Registration
	// ProposedRecipe is that of the last replica that was refused.
	ProposedRecipe string
}

// Served returns the operations of every scope, by name, and the database's time.
func (l *Ledger) Served(ctx context.Context) (all []Served, now time.Time, err error) {
	err = l.read(ctx, "list the operations", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			var s Served
			err := scanRegistration(row, &s.Registration, &s.Scope, &s.Name, &s.ProposedRecipe)
			all = append(all, s)
			return err
		}, `SELECT `+registrationColumns+`, scope, name, coalesce(proposed_recipe, '') FROM semel.operations o ORDER BY name, scope`)
		each(b, func(row pgx.Rows) error { return row.Scan(&now) }, `SELECT now()`)
	})
	return all, now.UTC(), err
}

// Address is where an intent is.
type Address struct{ Scope, Operation, Key string }

// Locate returns the intents that have one of keys, in any scope and operation.
func (l *Ledger) Locate(ctx context.Context, keys []string) (found []Address, err error) {
	err = l.read(ctx, "look for the key", func(b *pgx.Batch) {
		collect(b, &found, `SELECT scope, operation, key FROM semel.intents WHERE key = ANY($1)`, keys)
	})
	return found, err
}

// Place is an intent's place in a list, which has the latest first.
type Place struct {
	ArrivedAt      time.Time
	Operation, Key string
}

// Query selects intents. Operations, Standings and Limit are required; texts are as stored.
type Query struct {
	Operations             []string
	Standings              []Standing
	Key                    string
	Entity, EventID, RunID string
	// Superseded keeps only the intents that a newer version kept from running.
	Superseded bool
	// DueBefore, if set, keeps only the intents that were due before then.
	DueBefore time.Time
	// Since and Until bound the first arrival. Until itself is left out.
	Since, Until time.Time
	// After is the last place of the page before.
	After Place
	Limit int
}

// Listed is an intent in a list.
type Listed struct {
	machine.Row
	EventID, RunID string
	Arrivals       int
}

const matchSQL = `
	    i.scope = @scope AND i.arrived_at >= @since
	AND i.arrived_at <= @after_at AND (i.arrived_at, i.operation, i.key) < (@after_at, @after_operation, @after_key)
	AND (@key = '' OR i.key = @key) AND (@entity = '' OR i.entity = @entity)
	AND (@event = '' OR i.event_id = @event AND hashtext(i.event_id) = hashtext(@event))
	AND (@due_before = 'infinity'::timestamptz OR i.due_at < @due_before)
	AND (NOT @superseded OR i.course::text LIKE '%"superseded":true%')`

// listSQL takes a page from each index range that can hold a match, and merges them.
// A batch of intents shares one time, hence WITH TIES.
const listSQL = `
WITH page AS (
	SELECT found.* FROM unnest(@operations::text[]) o, unnest(@walk::text[]) s, unnest('{false,true}'::boolean[]) seen, LATERAL (
		SELECT arrived_at, operation, key FROM semel.intents i
		WHERE round > 0 AND operation = o AND coalesce(reason, state) = s AND (idle_since IS NOT NULL) = seen
		  AND (@run = '' OR run_id = @run) AND ` + matchSQL + `
		ORDER BY arrived_at DESC FETCH FIRST (@limit) ROWS WITH TIES) found
	UNION (
		SELECT arrived_at, operation, key FROM semel.intents i
		WHERE @by_id AND (@key <> '' OR finished_at IS NOT NULL) AND operation = ANY(@operations) AND coalesce(reason, state) = ANY(@standings)
		  AND (@run = '' OR run_id = @run) AND ` + matchSQL + `
		ORDER BY arrived_at DESC FETCH FIRST (@limit) ROWS WITH TIES)
	UNION
	SELECT found.* FROM (
		SELECT DISTINCT operation, key FROM semel.arrivals
		WHERE @run <> '' AND run_id = @run AND scope = @scope AND operation = ANY(@operations)) a, LATERAL (
		SELECT arrived_at, operation, key FROM semel.intents i
		WHERE key = a.key AND operation = a.operation AND coalesce(reason, state) = ANY(@standings) AND ` + matchSQL + `
		OFFSET 0) found
	ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT @limit)
SELECT listed.* FROM page, LATERAL (
	SELECT ` + listedColumns + ` FROM semel.intents i
	WHERE i.key = page.key AND i.operation = page.operation AND i.scope = @scope OFFSET 0) listed
ORDER BY page.arrived_at DESC, page.operation DESC, page.key DESC`

// listedColumns are what scanListed reads. They leave out what can be large.
const listedColumns = `
	i.id, i.operation, i.key, i.state, i.round, i.course, i.arrived_at, i.finished_at, i.due_at, i.fence, coalesce(i.entity, ''),
	coalesce(i.event_id, ''), coalesce(i.run_id, ''),
	coalesce((SELECT n FROM semel.arrivals WHERE intent_id = i.id ORDER BY n DESC LIMIT 1), 1)`

func scanListed(row pgx.Row) (i Listed, err error) {
	var course []byte
	var finished, due pgtype.Timestamptz
	err = row.Scan((*[16]byte)(&i.ID), &i.Operation, &i.Key, (*string)(&i.State), &i.Round, &course, &i.ArrivedAt, &finished, &due, &i.Fence, &i.Entity,
		&i.EventID, &i.RunID, &i.Arrivals)
	if err != nil {
		return i, err
	}
	i.FinishedAt, i.DueAt = finished.Time, due.Time
	return i, decode(course, &i.Detail)
}

// List returns a page of intents, without their results and origins.
func (l *Ledger) List(ctx context.Context, q Query) (page []Listed, err error) {
	// Ids are indexed once an intent has ended, so the unfinished ones are walked.
	walk, byID := q.Standings, q.Key+q.Entity+q.EventID+q.RunID != ""
	if byID {
		walk = slices.DeleteFunc(slices.Clone(walk), func(s Standing) bool { return q.Key != "" || !slices.Contains(Unfinished, s) })
	}
	// Of two upper bounds, a scan may start at the wrong one.
	if !q.Until.IsZero() && (q.After.ArrivedAt.IsZero() || !q.After.ArrivedAt.Before(q.Until)) {
		q.After = Place{ArrivedAt: q.Until}
	}
	args := pgx.NamedArgs{
		"scope": l.Scope, "operations": q.Operations, "standings": q.Standings, "walk": walk, "by_id": byID,
		"key": q.Key, "entity": q.Entity, "event": q.EventID, "run": q.RunID, "limit": q.Limit, "superseded": q.Superseded,
		"since": q.Since, "due_before": orForever(q.DueBefore),
		"after_at": orForever(q.After.ArrivedAt), "after_operation": q.After.Operation, "after_key": q.After.Key,
	}
	err = l.read(ctx, "list intents", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			i, err := scanListed(row)
			page = append(page, i)
			return err
		}, listSQL, args)
	})
	return page, err
}

// ListKeys returns those of an operation's intents that have one of keys, in no order.
func (l *Ledger) ListKeys(ctx context.Context, operation string, keys []string) (found []Listed, err error) {
	err = l.read(ctx, "list intents", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			i, err := scanListed(row)
			found = append(found, i)
			return err
		}, `SELECT listed.* FROM (SELECT DISTINCT unnest($3::text[])) u (key), LATERAL (
			SELECT `+listedColumns+` FROM semel.intents i WHERE i.key = u.key AND i.operation = $2 AND i.scope = $1 OFFSET 0) listed`, l.Scope, operation, keys)
	})
	return found, err
}
