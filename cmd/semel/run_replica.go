package main

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/opsfile"
)

var startBackoff = backoff.Policy{First: 100 * time.Millisecond, Max: 5 * time.Second}

// A replica answers HTTP from its start, and runs a worker as soon as Postgres lets it.
type replica struct {
	*app
	file      *opsfile.File
	telemetry *telemetry
	// standby answers while no worker runs. Its own worker is never run, and its pool connects only when asked.
	standby       *service
	pages, probes handlerSwitch
}

// A handlerSwitch passes each request to the routes that it was last given.
type handlerSwitch struct{ atomic.Pointer[http.ServeMux] }

func (h *handlerSwitch) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.Load().ServeHTTP(w, r) }

// newReplica does not touch the network. The caller closes the standby, which closes file.
func (a *app) newReplica(ctx context.Context, file *opsfile.File, tel *telemetry) (*replica, error) {
	cfg, err := a.poolConfig()
	if err != nil {
		return nil, err
	}
	cfg.MinConns, cfg.MinIdleConns = 0, 0
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return nil, err
	}
	r := &replica{app: a, file: file, telemetry: tel}
	r.standby, err = a.serviceOn(pool, file, tel)
	if err != nil {
		return nil, err
	}
	r.answerFrom(r.standby)
	return r, nil
}

func (r *replica) answerFrom(s *service) {
	pages := r.telemetry.route(r.routes(s))
	if r.ProbeAddr == "" {
		r.addProbes(pages, s)
	}
	r.pages.Store(pages)
	r.probes.Store(r.addProbes(http.NewServeMux(), s))
}

// run works until ctx ends, or until the start fails for a reason that waiting cannot cure.
// It returns the service whose worker ran, if one did, and the caller closes its pool.
func (r *replica) run(ctx context.Context) (*service, error) {
	complaints := rate.Sometimes{Interval: time.Minute}
	for tries := 1; ; tries++ {
		s, err := r.newService(ctx, r.file, r.telemetry)
		if err == nil {
			err = r.work(ctx, s)
		}
		if !isOutage(err) {
			return s, err
		}
		if ctx.Err() != nil {
			return s, nil // The signal may itself have cut the connection.
		}
		r.standby.postgresAway.Store(&err)
		r.answerFrom(r.standby)
		if s != nil {
			s.closePool()
		}
		complaints.Do(func() { r.telemetry.log.Error("cannot start while Postgres is away; trying again", "error", err) })
		if !backoff.Sleep(ctx, startBackoff.Wait(tries, nil)) {
			return nil, nil
		}
	}
}

func (r *replica) work(ctx context.Context, s *service) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go s.noteReady(ctx)
	r.answerFrom(s)
	r.standby.pool.Reset()
	return s.worker.Run(ctx)
}

// outageClasses are the SQLSTATE classes of a lost connection, of a lack of resources and of a shutdown.
var outageClasses = []string{"08", "53", "57"}

// isOutage tells a Postgres that is away or takes no writes from a mistake, such as a wrong password or certificate.
func isOutage(err error) bool {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		const readOnly = "25006"
		return refusal.Code == readOnly || len(refusal.Code) > 2 && slices.Contains(outageClasses, refusal.Code[:2])
	}
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, errNoToken) || pgconn.SafeToRetry(err)
}
