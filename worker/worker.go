package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/batching"
	"github.com/semel/semel/internal/bus"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/sqlrun"
	"github.com/semel/semel/internal/testhook"
	"github.com/semel/semel/internal/tracing"
	"github.com/semel/semel/outbox"
)

// A Worker records and runs intents. It keeps no state of its own, so any
// number of them can share a queue and a database.
type Worker struct {
	cfg     Config
	log     *slog.Logger
	tracer  trace.Tracer
	metrics *metrics
	ledger  *ledger.Ledger
	// runtimes is keyed by lower-case name, those of RenamedFrom included. names has the operations' own, as they are spelt.
	runtimes map[string]*runtime
	names    []string
	// defined is like runtimes, but holds copies that adopt does not change, so they can be read while Run starts.
	defined map[string]*operation
	// all has a runtime for each name that intents are stored under.
	all []*runtime
	// elsewhere holds, by lower-case name, the ledgers of other databases' operations.
	elsewhere map[string]string
	// renamed is like runtimes, for the former names that the ledger knows. It is nil until adopt has run.
	renamed  atomic.Pointer[map[string]*runtime]
	adopting sync.Once
	// restoreLogged belongs to attend.
	restoreLogged time.Time

	consumer *bus.Consumer
	relay    *outbox.Relay
	// sender is set if the worker made it, and so must close it.
	sender *outbox.ServiceBusSender

	admission                       admission
	queue                           *batching.Queue[*job]
	capacity                        capacity
	runs                            runs
	kept                            keptIntents
	alarm                           alarm
	targets                         targets
	types                           sqlrun.Types
	submitting, parsing, loneWrites *semaphore.Weighted
	// signalled and deferred say that a commit has left signals to pass on, or messages to record.
	signalled, deferred nudge
	// damage keeps the log to a line now and then about a row that fails each time.
	damage rate.Sometimes
	// separatesItems says that the session is reset between the items of an SQL loop.
	separatesItems bool
	// work counts the arrivals and runs in hand.
	work sync.WaitGroup

	// hooks is nil outside the test bed.
	hooks *testhook.Hooks

	ran atomic.Bool
	// The phases of a shutdown. Nothing new begins after stopping, calls are cut
	// off with calls, and nothing more is written after commits.
	stopping, calls, commits context.Context
}

// New checks cfg and returns a worker. It does not touch the network.
func New(cfg Config) (*Worker, error) {
	cfg = cfg.withDefaults()
	if err := cfg.check(); err != nil {
		return nil, err
	}
	w := &Worker{
		cfg: cfg, log: cfg.Logger, tracer: tracing.Tracer(cfg.TracerProvider), runtimes: map[string]*runtime{}, defined: map[string]*operation{},
		ledger:    &ledger.Ledger{Pool: cfg.Pool, Scope: cfg.Scope, Lease: cfg.Lease},
		admission: admission{log: cfg.Logger, changed: make(chan struct{})},
		queue:     batching.NewQueue[*job](cfg.committers(), ledger.MaxLocks),
		runs:      runs{byFence: map[int64]*run{}},
		alarm:     alarm{timer: time.NewTimer(cfg.Lease)},
		kept:      keptIntents{timers: map[intentKey]*time.Timer{}}, damage: rate.Sometimes{Interval: 10 * time.Second},
		parsing: semaphore.NewWeighted(parsingBytes), submitting: semaphore.NewWeighted(submitBytes), loneWrites: semaphore.NewWeighted(1),
		signalled: newNudge(), deferred: newNudge(),
		separatesItems: !sqlrun.Hooked(cfg.Pool),
	}
	w.ledger.Describe = w.describer()
	var err error
	w.metrics, err = newMetrics(cfg.MeterProvider, cfg.Queue)
	if err != nil {
		return nil, err
	}
	own, elsewhere, err := cfg.ownOperations()
	if err != nil {
		return nil, err
	}
	w.elsewhere = elsewhere
	for _, given := range own {
		if err := w.add(given); err != nil {
			return nil, fmt.Errorf("operation %q: %w", given.Name, err)
		}
	}
	if cfg.DefaultOperation != "" && w.find(cfg.DefaultOperation) == nil && elsewhere[strings.ToLower(cfg.DefaultOperation)] == "" {
		return nil, fmt.Errorf("the default operation %q is not defined", cfg.DefaultOperation)
	}
	for _, rt := range w.all {
		if rt.onResult != "" && w.find(rt.onResult) == nil {
			return nil, fmt.Errorf("operation %q: its results start %q, which is not defined, or has its ledger elsewhere", rt.name, rt.onResult)
		}
	}
	if err := w.addTargets(); err != nil {
		return nil, err
	}
	return w, w.connect()
}

func (w *Worker) add(given Operation) error {
	op, err := compile(given, w.cfg)
	if err != nil {
		return err
	}
	for _, name := range w.names {
		if err := op.checkBeside(w.find(name).op); err != nil {
			return err
		}
	}
	rt := w.newRuntime(op.Name, op)
	w.all, w.names = append(w.all, rt), append(w.names, op.Name)
	defined := *op
	for _, name := range op.names {
		w.runtimes[strings.ToLower(name)], w.defined[strings.ToLower(name)] = rt, &defined
	}
	return nil
}

func (w *Worker) connect() (err error) {
	cfg, sender := w.cfg, w.cfg.Sender
	if sender == nil && cfg.ServiceBus != nil {
		w.sender = outbox.NewServiceBusSender(cfg.ServiceBus)
		sender = w.sender
	}
	if sender != nil {
		w.relay = outbox.NewRelay(cfg.Pool, judgedSender{sender, w.ledger}, outbox.Config{
			Scope: cfg.Scope, Lease: cfg.Lease,
			DedupWindow: cfg.DedupWindow, ReadDedupWindow: cfg.ReadDedupWindow, ResendInDoubt: cfg.ResendInDoubt,
			Logger: w.log, TracerProvider: cfg.TracerProvider, MeterProvider: cfg.MeterProvider})
	}
	if cfg.Queue != "" {
		w.consumer, err = bus.NewConsumer(bus.Config{
			Connect: cfg.ServiceBus, Source: cfg.Queue, Sessions: cfg.Sessions, Grace: w.callGrace(),
			Logger: w.log, TracerProvider: cfg.TracerProvider, MeterProvider: cfg.MeterProvider}, receiver{w})
	}
	return err
}

// callGrace leaves the rest of the grace for recording outcomes and sending results.
func (w *Worker) callGrace() time.Duration { return w.cfg.ShutdownGrace * 3 / 4 }

// Run works until ctx ends. It then stops intake, lets started work reach its
// next commit, hands its leases back, sends what is in the outbox, and returns
// nil, all within about Config.ShutdownGrace.
//
// It returns an error if a step's function has still not returned by then, or if
// it cannot start: the database is away, not migrated, or not plain tables on one server,
// or a key recipe, a name or the scope has changed so that old events could run again. If ctx ends before it has started, the error wraps
// ctx's. Once started, it outlasts failures of Postgres and of the broker. A
// Worker runs once.
func (w *Worker) Run(ctx context.Context) error {
	if w.ran.Swap(true) {
		return errors.New("a Worker runs only once")
	}
	stop := func() { w.admission.change(func() { w.admission.stopped = true }) }
	defer stop()
	if err := w.register(ctx); err != nil {
		return err
	}
	gauges, err := w.observe()
	if err != nil {
		return err
	}
	defer func() { _ = gauges.Unregister() }()
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	lasting := context.WithoutCancel(ctx)
	var cutCalls, cutCommits context.CancelFunc
	w.stopping = ctx
	w.calls, cutCalls = context.WithCancel(lasting)
	defer cutCalls()
	w.commits, cutCommits = context.WithCancel(lasting)
	defer cutCommits()
	w.hooks = testhook.From(ctx)
	w.admission.change(func() { w.admission.started = true })
	if w.hooks != nil {
		w.hooks.Started(w.skipped)
	}

	relaying, stopRelay := context.WithCancel(w.commits)
	defer stopRelay()
	var intake, engine, relay sync.WaitGroup
	var consumerErr, relayErr error
	for range w.cfg.committers() {
		engine.Go(func() { w.commitJobs(w.commits) })
	}
	engine.Go(func() { w.every(w.commits, w.cfg.Lease/10, w.heartbeat) })
	engine.Go(func() { w.keepTargets(w.commits) })
	intake.Go(func() { w.takeOverDue(ctx) })
	intake.Go(func() { w.every(ctx, w.beat(), w.watch) })
	intake.Go(func() { w.adoptDeferred(ctx) })
	intake.Go(func() {
		w.whenNudged(ctx, w.signalled, backoff.Policy{First: w.beat(), Max: w.beat()}, w.wakeSignalled)
	})
	intake.Go(func() { w.every(ctx, w.cfg.Lease, w.reopenAbandoned) })
	intake.Go(func() { w.every(ctx, 10*w.cfg.Lease, w.wakeStranded) })
	intake.Go(func() { w.every(ctx, min(w.cfg.Lease, sweepEvery), w.sweep) })
	if w.relay != nil {
		relay.Go(func() { relayErr = w.relay.Run(relaying); fail() })
	}
	if w.consumer != nil {
		intake.Go(func() { consumerErr = w.consumer.Run(ctx); fail() })
	}

	<-ctx.Done()
	stop()
	grace, cancel := context.WithTimeout(lasting, w.cfg.ShutdownGrace)
	defer cancel()
	defer context.AfterFunc(grace, cutCommits)()
	defer time.AfterFunc(w.callGrace(), cutCalls).Stop()
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		w.kept.close()
		intake.Wait()
		w.admission.change(func() { w.admission.sealed = true })
		w.work.Wait()
		w.queue.Close()
		// A flush would pass over the rows that the running relay has claimed.
		stopRelay()
		relay.Wait()
		w.flush(grace)
		w.leave(grace)
		cutCommits()
		engine.Wait()
		if w.sender != nil {
			_ = w.sender.Close(lasting) // Nothing is lost with a connection that closes badly.
		}
	}()
	select {
	case <-drained:
		return errors.Join(consumerErr, relayErr)
	case <-time.After(w.cfg.ShutdownGrace + overstay):
		return errors.New("gave up waiting for a step's function that ignores its context; another worker will take its intent over")
	}
}

// overstay is how long Run waits, past its grace, for what has been cut off to end.
const overstay = 10 * time.Second

// leave records that the worker has stopped. If that fails, a failover soon afterwards may be taken for a restore.
func (w *Worker) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = w.ledger.Leave(ctx)
}

func (w *Worker) flush(ctx context.Context) {
	if w.relay == nil {
		return
	}
	if err := w.relay.Flush(ctx); err != nil {
		w.log.Warn("left outbox rows for the next relay", "error", err)
	}
}

// Accepting reports whether Submit would take a message now, rather than wait.
func (w *Worker) Accepting() bool {
	open, _ := w.admission.open()
	return open
}

// Ready returns nil while the worker can reach Postgres and its queue, and
// otherwise says what is wrong.
func (w *Worker) Ready() error {
	if err := w.admission.health(); err != nil || w.consumer == nil {
		return err
	}
	return w.consumer.Health()
}
