package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/machine"
)

// failoverWithin is more than a managed failover takes, and less than a person needs to promote a remote replica.
const failoverWithin = 5 * time.Minute

// A server is what can be seen of the one that the database is on, or was on.
// timeline and baseBackup are zero where the role may not see them.
type server struct {
	written    string
	timeline   int64
	baseBackup time.Time
	started    time.Time
}

// evidence is all that shows whether commits have been lost.
type evidence struct {
	// was is nil if no worker has used the database.
	was *server
	is  server
	now time.Time
	// lastBeat is the last sign of life that the database holds from any worker.
	// beatBeforeStart is the last from before the server started, if there is one.
	lastBeat, beatBeforeStart time.Time
	// synchronous says that commits then waited for a standby.
	synchronous bool
	// wasStandby says that the server was running before the last commit that it replayed.
	wasStandby bool
	// vouched says that some worker has found all its commits on this timeline.
	// silent says that another, which was at work, has not said so.
	vouched, silent bool
	// witness says that this worker has used the database before. The other three then say that its last
	// beat is missing, that the replayed log ends before its last commit, and that the timeline has changed.
	witness, beatLost, commitsLost, newTimeline bool
}

// witnessMissing is the one loss that waiting can disprove.
const witnessMissing = "a standby was promoted that may have lagged, and a worker that was at work has not come back to say"

// loss says why the database has lost commits, or may have. It is empty if it has not.
func (e evidence) loss() string {
	switch {
	case e.witness && e.beatLost:
		return "it lacks what this worker had committed"
	case e.witness && e.newTimeline && e.commitsLost && !e.synchronous:
		return "a standby was promoted before it had all of this worker's commits"
	case e.was == nil:
		return ""
	case e.is.written != e.was.written:
		return "it was loaded from a dump, or copied from another database"
	case e.was.timeline != 0 && e.is.timeline > e.was.timeline:
		// A lower one is no promotion: a major upgrade starts again at 1.
		return e.lossByPromotion()
	case !e.was.baseBackup.IsZero() && e.is.baseBackup.After(e.was.baseBackup):
		return "its server was started from a base backup"
	}
	return ""
}

// lossByPromotion is loss for a server that has left recovery, and has all that this worker committed.
func (e evidence) lossByPromotion() string {
	seen := e.witness || e.vouched
	prompt := seen || e.now.Sub(e.lastBeat) < failoverWithin
	switch {
	case !seen && !e.wasStandby:
		return "its server was rolled forward from a backup"
	case e.synchronous && (prompt || !e.silent):
		return ""
	case e.silent:
		return witnessMissing
	case !prompt:
		// Workers that started later would have left no trace.
		return "a standby was promoted that has heard from no worker for a long time, and may have lagged"
	}
	return ""
}

// reported is the restore that a person reports, where nothing shows one. It is zero if that is known
// already. Only a copy of a disk leaves no trace, so it began when the server started.
func (e evidence) reported(known []Restore) Restore {
	from := cmp.Or(e.beatBeforeStart, e.lastBeat)
	if slices.ContainsFunc(known, func(r Restore) bool { return r.NoticedAt.After(e.is.started) || r.From.Equal(from) }) {
		return Restore{}
	}
	return Restore{machine.Restore{From: from, NoticedAt: e.now}, "a person said so"}
}

// serverIsNew reports whether semel.server is out of date. What the role cannot see does not count.
func (e evidence) serverIsNew() bool {
	return e.was == nil || e.is.written != e.was.written ||
		e.is.timeline != 0 && e.is.timeline != e.was.timeline || e.is.baseBackup.After(e.was.baseBackup)
}

// writtenSQL is the column written of semel.server, for a row that the transaction xid wrote.
func writtenSQL(xid string) string {
	return `concat_ws(' ', ` + xid + `, 'semel.server'::regclass::oid, (SELECT oid FROM pg_database WHERE datname = current_database()))`
}

const (
	startedSQL    = `SELECT pg_postmaster_start_time(), has_function_privilege('pg_stat_file(text, boolean)', 'EXECUTE')`
	timelineSQL   = `SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint`
	baseBackupSQL = `SELECT coalesce((pg_stat_file('backup_label.old', true)).modification, 'epoch')`
)

// readServer leaves out what the role may not see, or the server does not have.
func readServer(ctx context.Context, conn *pgx.Conn) (s server, _ error) {
	var mayStat bool
	err := conn.QueryRow(ctx, startedSQL).Scan(&s.started, &mayStat)
	if err == nil && mayStat {
		err = conn.QueryRow(ctx, baseBackupSQL).Scan(&s.baseBackup)
	}
	if err != nil {
		return s, err
	}
	err = conn.QueryRow(ctx, timelineSQL).Scan(&s.timeline)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && slices.Contains([]string{"0A000", "42501", "55000"}, pgErr.Code) {
		return s, nil
	}
	return s, err
}

// Beats after this worker's last, $2, do not count: they may be of workers that took the copy for whole.
const evidenceSQL = `
WITH last AS (SELECT seen_at, synchronous FROM semel.replicas WHERE seen_at <= $2 ORDER BY seen_at DESC LIMIT 1)
SELECT clock_timestamp(), pg_postmaster_start_time(),
       coalesce(seen_at, (SELECT least(max(seen_at), $2, now()) FROM semel.operations)),
       (SELECT max(seen_at) FROM semel.replicas WHERE seen_at < pg_postmaster_start_time()),
       coalesce(synchronous, false),
       coalesce(pg_postmaster_start_time() < greatest(seen_at, pg_last_xact_replay_timestamp()), false),
       EXISTS (SELECT FROM semel.replicas WHERE vouches = $4),
       EXISTS (SELECT FROM semel.replicas r WHERE NOT stopped AND r.seen_at > last.seen_at - interval '1 minute'
               AND id IS DISTINCT FROM $1 AND vouches IS DISTINCT FROM $4),
       NOT EXISTS (SELECT FROM semel.replicas WHERE id = $1 AND seen_at >= $2),
       coalesce(pg_last_wal_replay_lsn() - '0/0' < $3, true),
       EXISTS (SELECT FROM semel.restores WHERE noticed_at > $2)
FROM (SELECT) one LEFT JOIN last ON true`

// queueEvidence fills in e, whose server has been read.
func (a *attendance) queueEvidence(b *pgx.Batch, e *evidence) {
	each(b, func(row pgx.Rows) error {
		var baseBackup pgtype.Timestamptz
		e.was = &server{}
		err := row.Scan(&e.was.written, &e.was.timeline, &baseBackup, &e.is.written)
		e.was.baseBackup = baseBackup.Time
		return err
	}, `SELECT written, timeline, base_backup, `+writtenSQL("xmin")+` FROM semel.server`)
	each(b, func(row pgx.Rows) error {
		var (
			started     time.Time
			beforeStart pgtype.Timestamptz
			noticed     bool
		)
		err := row.Scan(&e.now, &started, &e.lastBeat, &beforeStart, &e.synchronous, &e.wasStandby,
			&e.vouched, &e.silent, &e.beatLost, &e.commitsLost, &noticed)
		if err == nil && !started.Equal(e.is.started) {
			// A pooler keeps a connection open through a failover.
			return errors.New("the server changed meanwhile")
		}
		e.beatBeforeStart = beforeStart.Time
		e.witness, e.newTimeline = e.now.Sub(a.last.at) < forgetReplicas && !noticed, e.is.timeline != a.last.timeline
		return err
	}, evidenceSQL, nullUUID(a.id), orForever(a.last.at), a.flushed.Load(), e.is.timeline)
}
