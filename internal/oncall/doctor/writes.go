package doctor

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel/semel/internal/ledger"
)

const tooManyConnections = "raise the limit, or lower pool_max_conns or the number of replicas"

// cures are by SQLSTATE.
var cures = map[string]string{
	"25006": "the server is read-only; point SEMEL_DATABASE_URL at the primary, and check default_transaction_read_only, which Azure turns on when the disk is nearly full",
	"42501": "the role lacks a right; grant it",
	"53100": "the disk is full; add storage, and then consider a shorter retention",
	"53200": "the server is out of memory or of locks; see its log",
	"53300": "there are too many connections; " + tooManyConnections,
	"55P03": "another session has locked semel's tables; find it in pg_locks",
	"57P03": "the server is starting, stopping or recovering; wait for it",
}

// NoWrites is the finding for an error in connecting or writing. If Postgres gave the error, it says why intake is paused.
func NoWrites(check string, err error) Finding {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && cures[refusal.Code] != "" {
		return found(check, Failed, "workers that meet this pause intake: %s (%v)", cures[refusal.Code], err)
	}
	return found(check, Failed, "%v", err)
}

func writes(ctx context.Context, l *ledger.Ledger) Finding {
	if err := l.TryWrite(ctx); err != nil {
		return NoWrites("writes", err)
	}
	return found("writes", OK, "the server took one, which was rolled back")
}
