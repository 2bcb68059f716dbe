package doctor

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/schema"
)

const (
	oldestPostgres = 15
	// countLimit keeps the checks quick when much has gone wrong.
	countLimit = 10_000
	// restoreMatters is about as long as Power Automate can resubmit a run.
	restoreMatters = 30 * 24 * time.Hour
)

type server struct {
	Version, LockSlots, FreeConnections int
	Fsync, Autovacuum, MayEndBackends   bool
	// Denied lists the tables of semel's that the role cannot both read and write.
	Denied []string
}

const serverSQL = `
SELECT current_setting('server_version_num')::int / 10000,
       current_setting('max_locks_per_transaction')::bigint * (current_setting('max_connections')::int + current_setting('max_prepared_transactions')::int),
       current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
       - (SELECT count(*) FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL AND pid <> pg_backend_pid()),
       current_setting('fsync')::bool, current_setting('autovacuum')::bool,
       EXISTS (SELECT FROM pg_proc WHERE proname = 'pg_terminate_backend' AND has_function_privilege(oid, 'EXECUTE')),
       ARRAY(SELECT relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE nspname = 'semel' AND relkind = 'r' AND relname <> 'schema_version'
               AND EXISTS (SELECT FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) verb WHERE NOT has_table_privilege(c.oid, verb))
             ORDER BY 1)`

// Database checks the server and, if it is migrated, the work that waits in the ledger's scope.
// maxBacklog is the worker's, and zero for its default.
func Database(ctx context.Context, l *ledger.Ledger, policies diagnose.Policies, maxBacklog int) []Finding {
	findings, err := checkServer(ctx, l.Pool)
	if err != nil {
		findings = []Finding{found("database", Unchecked, "it is reachable, but its settings cannot be read: %v", err)}
	}
	if err := schema.Check(ctx, l.Pool); err != nil {
		return append(findings, found("migrations", Failed, "%v", err), found("waiting work", Unchecked, "the tables cannot be read"))
	}
	findings = append(findings, found("migrations", OK, "all applied"), writes(ctx, l),
		failedIf("tables", "plain, and on this server", schema.CheckTables(ctx, l.Pool)),
		failedIf("advisory locks", "new connections share them", l.CheckOneServer(ctx)))
	work, err := ReadWork(ctx, l, policies, countLimit)
	if err != nil {
		return append(findings, found("waiting work", Unchecked, "%v", err))
	}
	return append(append(findings, work.Findings()...), backlog(ctx, l, cmp.Or(maxBacklog, ledger.DefaultMaxBacklog)), restores(ctx, l))
}

func backlog(ctx context.Context, l *ledger.Ledger, limit int) Finding {
	full, err := l.FullDestinations(ctx, limit)
	if err != nil {
		return found("backlog", Unchecked, "%v", err)
	}
	var parts []string
	for _, d := range full {
		parts = append(parts, fmt.Sprintf("%d for %s", d.Unsent, d.Name))
	}
	return unless(parts != nil, "backlog", "no destination has SEMEL_MAX_BACKLOG unsent rows", Warning,
		"unsent rows: %s; operations that send there wait until there are fewer than SEMEL_MAX_BACKLOG, which is %d; see `semel outbox list --all`", strings.Join(parts, ", "), limit)
}

func checkServer(ctx context.Context, pool *pgxpool.Pool) ([]Finding, error) {
	pooled, err := Pooled(ctx, pool)
	if err != nil {
		return nil, err
	}
	rows, _ := pool.Query(ctx, serverSQL, pgx.QueryExecModeExec)
	s, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[server])
	if err != nil {
		return nil, err
	}
	cfg := pool.Config()
	locks := int(cfg.MaxConns) * ledger.MaxLocks
	pooling := found("pooler", OK, "none seen")
	if pooled {
		pooling = unless(cfg.ConnConfig.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement, "pooler", "there is one, and no named statements are used", Warning,
			"there is one, and the URL asks for named statements; remove default_query_exec_mode, or set the pooler's max_prepared_statements")
	}
	return []Finding{
		unless(s.Version < oldestPostgres, "database", fmt.Sprint("Postgres ", s.Version), Failed, "Postgres %d; semel needs %d or newer", s.Version, oldestPostgres),
		unless(!pooled && s.FreeConnections < int(cfg.MaxConns), "connections", fmt.Sprint(s.FreeConnections, " are free"), Warning,
			"%d are free, and a replica can want %d; %s", max(s.FreeConnections, 0), cfg.MaxConns, tooManyConnections),
		unless(len(s.Denied) > 0, "table rights", "none is missing", Failed, "the role cannot read and write %s in schema semel", strings.Join(s.Denied, ", ")),
		unless(!s.Fsync, "fsync", "on", Warning, "off: if the machine fails, keys can be lost; that suits only a database that you can throw away"),
		unless(!s.Autovacuum, "autovacuum", "on", Warning, "off: the outbox and the list of due work will slow down; turn it on"),
		unless(!s.MayEndBackends, "ending backends", "allowed", Warning, "the role may not call pg_terminate_backend, so a frozen worker keeps its locks; grant EXECUTE on it"),
		unless(s.LockSlots < locks, "max_locks_per_transaction", fmt.Sprintf("%d locks in all; a replica takes up to %d", s.LockSlots, locks), Warning,
			"%d locks in all, and a replica can want %d, so batches will shrink under load; raise it, or lower pool_max_conns", s.LockSlots, locks),
		pooling,
	}, nil
}

func restores(ctx context.Context, l *ledger.Ledger) Finding {
	const check = "restores"
	all, _, err := l.Judge(ctx, ledger.OnlyLook)
	if err != nil {
		return found(check, Unchecked, "%v", err)
	}
	if len(all) == 0 || time.Since(all[len(all)-1].NoticedAt) > restoreMatters {
		return found(check, OK, "none within 30 days")
	}
	last := all[len(all)-1]
	return found(check, Warning, "the database is a restored copy, as %s; %s", last.Evidence, last.Advice())
}
