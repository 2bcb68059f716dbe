package testbed

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/testhook"
	"github.com/semel/semel/worker"
)

const (
	defaultLease = 30 * time.Second
	// poolSize leaves two connections for commits.
	poolSize = 4
)

var errCrashed = errors.New("the worker has crashed")

// A replica is one worker, from its start to its crash.
type replica struct {
	config  worker.Config
	worker  *worker.Worker
	skipped func(time.Duration)
	// life ends with a crash. Its connections then close, and it calls and sends nothing more.
	life  context.Context
	crash context.CancelFunc
	ended chan struct{}
}

func (b *Bed) addReplica(ctx context.Context) error {
	cfg, err := b.Worker()
	if err != nil {
		return err
	}
	r := &replica{ended: make(chan struct{})}
	r.life, r.crash = context.WithCancel(context.WithoutCancel(ctx))
	cfg.Pool, err = r.connect(b.Pool.Config())
	if err != nil {
		return err
	}
	context.AfterFunc(r.life, cfg.Pool.Close)
	r.config = b.adapt(cfg, r)
	r.worker, err = worker.New(r.config)
	if err != nil {
		r.crash()
		return err
	}
	started := make(chan struct{})
	hooks := &testhook.Hooks{
		Started: func(skipped func(time.Duration)) { r.skipped = skipped; close(started) },
		Commit: func(recorded []testhook.Record, commit func() error) error {
			return b.striker.commit(r, recorded, commit)
		},
	}
	var runErr error
	go func() {
		defer close(r.ended)
		defer cfg.Pool.Close()
		runErr = r.worker.Run(testhook.With(r.life, hooks))
	}()
	select {
	case <-started:
		b.replicas = append(b.replicas, r)
		return nil
	case <-r.ended:
		return runErr
	case <-ctx.Done():
		r.stop()
		return ctx.Err()
	}
}

func (r *replica) connect(cfg *pgxpool.Config) (*pgxpool.Pool, error) {
	dial := cfg.ConnConfig.DialFunc
	cfg.MaxConns, cfg.MinConns = poolSize, 0
	cfg.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if r.life.Err() != nil {
			return nil, errCrashed
		}
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(r.life, func() { _ = conn.Close() })
		return crashableConn{conn, r.life}, nil
	}
	return pgxpool.NewWithConfig(r.life, cfg)
}

// A crashableConn writes nothing after a crash, not even in the moment before it is closed.
type crashableConn struct {
	net.Conn
	life context.Context
}

func (c crashableConn) Write(p []byte) (int, error) {
	if c.life.Err() != nil {
		return 0, errCrashed
	}
	return c.Conn.Write(p)
}

func (r *replica) stop() {
	r.crash()
	<-r.ended
}

func (b *Bed) crashed() bool { return b.replicas[0].life.Err() != nil }

// recover replaces a worker that has crashed, once its leases have run out.
func (b *Bed) recover(ctx context.Context) error {
	if !b.crashed() {
		return nil
	}
	dead := b.replicas[0]
	dead.stop()
	// A transaction that it had sent may still commit, and must do so before the clock moves.
	const sql = `SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
	             WHERE datname = current_database() AND application_name LIKE 'semel %' AND xact_start IS NOT NULL`
	if _, err := b.Pool.Exec(ctx, sql); err != nil {
		return err
	}
	if err := b.jump(ctx, dead.config.Lease+time.Second); err != nil {
		return err
	}
	if err := b.addReplica(ctx); err != nil {
		return err
	}
	b.replicas = b.replicas[1:]
	return nil
}

// adapt puts the bed's broker and faults into a worker's configuration.
func (b *Bed) adapt(cfg worker.Config, r *replica) worker.Config {
	cfg.ServiceBus, cfg.Queue, cfg.Sessions = nil, "", false
	cfg.Sender, cfg.DedupWindow, cfg.ReadDedupWindow, cfg.ResendInDoubt = sender{&b.broker, r.life}, 0, nil, true
	cfg.Lease, cfg.ShutdownGrace = cmp.Or(cfg.Lease, defaultLease), time.Millisecond
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	cfg.Operations = slices.Clone(cfg.Operations)
	var handlers []string
	for i := range cfg.Operations {
		op := &cfg.Operations[i]
		op.Results, op.Ledger = resultsQueue, ""
		// OnResult moves from the worker to each operation, so that it does not apply to the signalling operation.
		if !isNamed(*op, cfg.OnResult) {
			op.OnResult = cmp.Or(op.OnResult, cfg.OnResult)
		}
		handlers = append(handlers, op.OnResult)
		op.Steps = slices.Clone(op.Steps)
		for j := range op.Steps {
			s := &op.Steps[j]
			if b.InTurn && s.Parallel > 1 {
				s.Parallel = 0
			}
			s.Do = b.striker.wrap(r, Place{Operation: op.Name, Step: s.Name}, s.Do)
			s.Undo = b.striker.wrap(r, Place{Operation: op.Name, Step: s.Name, Undo: true}, s.Undo)
		}
	}
	for i, op := range cfg.Operations {
		if b.Fault.strikesAPlace() && slices.ContainsFunc(handlers, func(name string) bool { return isNamed(op, name) }) {
			cfg.Operations[i].Validate = refuseParked(op.Validate)
		}
	}
	if len(cfg.Operations) > 0 {
		cfg.Operations = append(cfg.Operations, signalling)
	}
	cfg.OnResult = ""
	return cfg
}

func isNamed(op worker.Operation, name string) bool {
	return slices.ContainsFunc(append([]string{op.Name}, op.RenamedFrom...), func(own string) bool { return strings.EqualFold(own, name) })
}

// refuseParked makes an on_result operation refuse a parked intent's result. The clean run parks nothing, so its effects would count as extra.
func refuseParked(validate func(*worker.Request) error) func(*worker.Request) error {
	return func(r *worker.Request) error {
		var started struct{ Data worker.Result }
		if r.Bind(&started) == nil && isParked(started.Data) {
			return errors.New("a parking's result is not followed")
		}
		if validate == nil {
			return nil
		}
		return validate(r)
	}
}

// isParked reports whether an intent waits for a person because of a doubt.
func isParked(r worker.Result) bool {
	return r.Error != nil && (r.Error.Reason == worker.ReasonOutcomeUnknown || r.Error.Reason == worker.ReasonUndoFailed)
}
