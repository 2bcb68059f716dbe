package main

import (
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/internal/web/auth"
	"github.com/semel/semel/worker"
)

// A service is a worker with its pool, its API and its console.
type service struct {
	pool   *pgxpool.Pool
	file   *opsfile.File
	log    *slog.Logger
	worker *worker.Worker
	auth   *auth.Authenticator
	api    http.Handler
	// These two are nil until the console is on.
	console     http.Handler
	stopConsole func()

	// postgresAway is set on a standby, to the error that keeps a worker from starting.
	postgresAway atomic.Pointer[error]
	wasReady     atomic.Bool
}

// newService makes a worker that is not yet running. The caller closes the result, which closes file.
func (a *app) newService(ctx context.Context, file *opsfile.File, tel *telemetry) (*service, error) {
	pool, err := a.openLedger(ctx)
	if err != nil {
		return nil, err
	}
	return a.serviceOn(pool, file, tel)
}

// serviceOn is newService without a look at the database. It takes pool over.
func (a *app) serviceOn(pool *pgxpool.Pool, file *opsfile.File, tel *telemetry) (_ *service, err error) {
	cfg := a.workerConfig(pool, file, tel.log)
	cfg.ServiceBus, cfg.Queue, cfg.Sessions = a.newBusClient, a.Queue, a.Sessions
	cfg.TracerProvider, cfg.MeterProvider = tel.tracers, tel.meters
	cfg.ReadDedupWindow = a.windowReader()
	s := &service{pool: pool, file: file, log: tel.log}
	s.worker, err = worker.New(cfg)
	if err == nil {
		err = a.addAPI(s)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *service) close() {
	s.file.Close()
	s.closePool()
}

// closePool first ends the console's work, which needs the pool to hand back what it has begun.
func (s *service) closePool() {
	if s.stopConsole != nil {
		s.stopConsole()
	}
	closePool(s.pool)
}

func (a *app) routes(s *service) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("/v1/", s.api)
	mux.Handle(auth.SignInPath, s.auth.SignIn(s.log))
	mux.Handle("/", a.console(s))
	return mux
}
