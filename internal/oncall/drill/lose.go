package drill

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/worker"
)

var (
	errLost       = errors.New("the drill dropped the answer")
	errNotReached = errors.New("the step did not run")
)

// loseAnswer runs a new intent whose step loses the answer to its first write.
func (d *Drill) loseAnswer(ctx context.Context, p *Proof, step int) error {
	m, err := d.newIntent()
	if err != nil {
		return err
	}
	p.Keys = append(p.Keys, m.Key)
	fault := &loss{}
	intent, err := d.runApart(ctx, m, step, fault)
	if err != nil {
		return err
	}
	if err := d.recount(ctx, p); err != nil {
		return err
	}
	completed := intent.State == machine.Completed
	switch {
	case p.Effects > d.each:
		return fmt.Errorf("the effect doubled: the count rose by %d, and one intent raises it by %d. %s", p.Effects, d.each, advice(d.op.Steps[step]))
	case !completed && (!fault.lost.Load() || intent.Failure.Reason != machine.OutcomeUnknown):
		return fmt.Errorf("it neither converged nor parked, but failed as %s: %s", intent.Failure.Reason, intent.Failure.Message)
	case !fault.lost.Load():
		return errNotReached
	case !completed:
		return p.holds("parked as outcome_unknown, where a person would decide")
	case p.Effects < d.each:
		return fmt.Errorf("it completed, but the count rose by %d, and one intent raises it by %d", p.Effects, d.each)
	}
	return p.holds("converged on the existing result")
}

func advice(step worker.Step) string {
	call, isCall := step.Do.(worker.Call)
	switch {
	case !isCall:
		return "Count only the drill's effects."
	case call.Idempotency == worker.Keyed:
		return "The target ignores the idempotency header: correct idempotency_header, or use idempotency: none with verify."
	case call.Idempotency == worker.Natural:
		return "The call is not naturally idempotent: use idempotency: none with verify."
	}
	return "verify found nothing although the call had taken effect: correct it, or lengthen settle."
}

// runApart runs m in this process and in a scope of its own, which it erases. The deployment's
// workers look only at their scope, so neither side can take the other's intents or registrations.
func (d *Drill) runApart(ctx context.Context, m message, step int, fault *loss) (_ *machine.Row, err error) {
	cfg, op := d.on.Worker, d.op
	op.Results, op.Steps = "", slices.Clone(op.Steps)
	op.Steps[step] = fault.inject(op.Steps[step])
	cfg.Scope, cfg.Operations, cfg.DefaultOperation, cfg.Results = "drill-"+uuid.NewString(), []worker.Operation{op}, op.Name, ""
	cfg.Input, cfg.OnResult, cfg.Operations[0].OnResult = cfg.Scope, "", ""
	cfg.Pool, err = pgxpool.NewWithConfig(ctx, fault.watch(cfg.Pool.Config()))
	if err != nil {
		return nil, err
	}
	defer cfg.Pool.Close()
	w, err := worker.New(cfg)
	if err != nil {
		return nil, err
	}
	apart := &ledger.Ledger{Pool: d.ledger.Pool, Scope: cfg.Scope, Lease: cfg.Lease}
	waiting, done := d.withTimeout(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- w.Run(waiting) }()
	defer func() {
		done()
		err = errors.Join(err, <-stopped, apart.DropScope(context.WithoutCancel(ctx), op.Name))
	}()
	if _, err := w.Submit(waiting, worker.Message{Body: m.body}); err != nil {
		return nil, err
	}
	return d.ended(waiting, apart, m.Key)
}

// A loss drops one answer: a call's, or that of the COMMIT of a step's SQL.
type loss struct {
	lost atomic.Bool
	// readers maps each connection's *pgproto3.Frontend to its *lossyReader.
	readers sync.Map
}

// marker makes the server name the connection whose transaction holds the step's SQL.
const marker = "semel drill"

func (f *loss) inject(step worker.Step) worker.Step {
	// The same attempts, sooner.
	step.Retry.First, step.Retry.Max = 250*time.Millisecond, 10*time.Second
	switch action := step.Do.(type) {
	case worker.Call:
		do, accepted := action.Do, worker.Pending(nil, 0).Error()
		action.Do = func(ctx context.Context, in *worker.Intent) (any, error) {
			answer, err := do(ctx, in)
			if (err == nil || err.Error() == accepted) && !f.lost.Swap(true) {
				return nil, worker.Unknown(errLost)
			}
			return answer, err
		}
		step.Do = action
	case worker.Statement:
		build := action.Build
		action.Build = func(in *worker.Intent) (worker.Effect, error) {
			effect, err := build(in)
			effect.SQL = slices.Concat([]worker.SQL{{Text: `DO $$BEGIN RAISE INFO '` + marker + `'; END$$`}}, effect.SQL)
			return effect, err
		}
		step.Do = action
	}
	return step
}

// watch puts a lossyReader on each connection, above TLS.
func (f *loss) watch(cfg *pgxpool.Config) *pgxpool.Config {
	cfg.ConnConfig.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		reader := &lossyReader{Reader: r, fault: f}
		frontend := pgproto3.NewFrontend(reader, w)
		f.readers.Store(frontend, reader)
		return frontend
	}
	cfg.ConnConfig.OnNotice = func(conn *pgconn.PgConn, notice *pgconn.Notice) {
		if reader, ok := f.readers.Load(conn.Frontend()); ok && notice.Message == marker {
			reader.(*lossyReader).armed = true
		}
	}
	return cfg
}

// The server's CommandComplete messages.
var committed, rolledBack = []byte("C\x00\x00\x00\x0bCOMMIT\x00"), []byte("C\x00\x00\x00\x0dROLLBACK\x00")

// A lossyReader, once armed, fails in place of passing on that the transaction has committed.
type lossyReader struct {
	io.Reader
	fault *loss
	armed bool
	// tail is kept in case a message is split between reads.
	tail []byte
}

func (r *lossyReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if !r.armed {
		return n, err
	}
	seen := slices.Concat(r.tail, p[:n])
	r.tail = seen[max(len(seen)-len(rolledBack), 0):]
	switch {
	case bytes.Contains(seen, committed) && !r.fault.lost.Swap(true):
		return 0, errLost
	case r.fault.lost.Load() || bytes.Contains(seen, rolledBack):
		r.armed, r.tail = false, nil
	}
	return n, err
}
