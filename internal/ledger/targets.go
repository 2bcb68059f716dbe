package ledger

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/pacing"
)

// A Target is a target's stored state. Revision is 0 for one that has no row.
type Target struct {
	Name     string
	Revision int64
	State    pacing.State
}

// Targets returns the scope's targets by name, and the database's time.
func (l *Ledger) Targets(ctx context.Context) (targets map[string]Target, now time.Time, err error) {
	targets = map[string]Target{}
	err = l.readForWork(ctx, "read the targets", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			var t Target
			var state []byte
			if err := row.Scan(&t.Name, &t.Revision, &state); err != nil {
				return err
			}
			if decode(state, &t.State) != nil {
				// The replicas write it anew, where an error would hold up the calls to every target.
				t.State = pacing.State{}
			}
			targets[t.Name] = t
			return nil
		}, `SELECT name, revision, state FROM semel.targets WHERE scope = $1`, l.Scope)
		each(b, func(row pgx.Rows) error { return row.Scan(&now) }, `SELECT clock_timestamp()`)
	})
	return targets, now, err
}

// StoreTarget writes t's state, unless someone has written since t's revision. It reports whether it did.
func (l *Ledger) StoreTarget(ctx context.Context, t Target) (stored bool, err error) {
	const sql = `
		INSERT INTO semel.targets AS t (scope, name, revision, state) VALUES ($1, $2, $3::bigint + 1, $4::text::json)
		ON CONFLICT (scope, name) DO UPDATE SET revision = excluded.revision, state = excluded.state WHERE t.revision = $3
		RETURNING true`
	state, err := json.Marshal(t.State)
	if err != nil {
		return false, err
	}
	err = l.once(ctx, "store a target's state", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error { return row.Scan(&stored) }, sql, l.Scope, t.Name, t.Revision, string(state))
	})
	return stored, err
}

// An Outage is a target whose breaker is open.
type Outage struct {
	Target string
	Since  time.Time
	// OnlyUnrepeatable says that calls which are safe to repeat go through.
	OnlyUnrepeatable bool
}

// Outages lists the targets whose breakers are open, by name.
func (l *Ledger) Outages(ctx context.Context) (outages []Outage, err error) {
	targets, now, err := l.Targets(ctx)
	for _, name := range slices.Sorted(maps.Keys(targets)) {
		state := targets[name].State
		if since := state.DownSince(now); !since.IsZero() {
			outages = append(outages, Outage{name, since, state.Repeatable == pacing.Circuit{}})
		}
	}
	return outages, err
}

// WakeWaiting makes due the first of the intents that wait out an outage, up to limit, which
// is at most MaxLocks. It counts those that it found; one that is being written stays as it is.
func (l *Ledger) WakeWaiting(ctx context.Context, o machine.Outage, limit int) (found int, err error) {
	const findSQL = `
		SELECT operation, key FROM semel.intents
		WHERE course::text LIKE '%"outage":{%' AND scope = $1 AND course->'outage'->>'target' = $2 AND course->'outage'->>'repeatable' = $3
		  AND due_at > now() AND fence = 0
		ORDER BY due_at LIMIT $4`
	const wakeSQL = `
		UPDATE semel.intents SET due_at = now() WHERE ctid = ANY (ARRAY(
			SELECT (SELECT ctid FROM semel.intents WHERE key = u.key AND operation = u.operation AND scope = $1
			        AND fence = 0 AND due_at > now() AND strpos(course::text, '"outage":{') > 0)
			FROM unnest($2::text[], $3::text[], $4::bigint[]) u (operation, key, lock)
			WHERE lock IN (SELECT unnest(current_setting('semel.locked')::bigint[]))))`
	type waiting struct{ Operation, Key string }
	var all []waiting
	err = l.readForWork(ctx, "find the intents that wait for a target", func(b *pgx.Batch) {
		collect(b, &all, findSQL, l.Scope, o.Target, strconv.FormatBool(o.Repeatable), limit)
	})
	if err != nil || len(all) == 0 {
		return 0, err
	}
	locks := column(all, func(w waiting) int64 { return int64(l.KeyLock(w.Operation, w.Key)) })
	return len(all), l.once(ctx, "wake the intents that wait for a target", func(b *pgx.Batch) {
		b.Queue(tryLocksSQL, locks)
		b.Queue(wakeSQL, l.Scope, column(all, func(w waiting) string { return w.Operation }), column(all, func(w waiting) string { return w.Key }), locks)
	})
}
