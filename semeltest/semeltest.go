// Package semeltest tests operations written in Go, with the real worker on a real Postgres.
//
// [Start] runs a worker whose clock can be moved, [Faults] tries every way for an operation to go
// wrong, and [Intent] calls one step's function with no database at all.
//
// The tests of a package share one temporary server, which ends with their process. It is the
// Postgres that is installed, or else one that is downloaded once. Results and published messages
// stay in memory, and targets' rates and breakers are off.
package semeltest

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/local/testbed"
	"github.com/semel/semel/internal/testhook"
	"github.com/semel/semel/outbox"
	"github.com/semel/semel/worker"
)

var server = sync.OnceValues(func() (*testbed.Server, error) { return testbed.StartServer(context.Background()) })

// Database returns a database that lasts as long as the test. It has the ledger, and has had the SQL in setup.
func Database(t testing.TB, setup ...string) *pgxpool.Pool {
	t.Helper()
	db := newDatabase(t, setup)
	t.Cleanup(db.Drop)
	return db.Pool
}

func newDatabase(t testing.TB, setup []string) *testbed.Database {
	t.Helper()
	s, err := server()
	must(t, err)
	db, err := s.Database(t.Context(), strings.Join(setup, "\n;"))
	must(t, err)
	return db
}

// A Worker is a running worker and its clock. Its methods are for the test's own goroutine.
// Each returns once the worker has nothing more to do, and skips the back-off between attempts.
//
// A message is a [worker.Message], JSON as a string or as bytes, or a value to encode.
type Worker struct {
	// Pool reaches the worker's database.
	Pool *pgxpool.Pool

	t   testing.TB
	bed *testbed.Bed
}

// Start runs a worker until the test ends. cfg.Pool is from [Database], or nil for a database
// with no tables of yours. If there is only one operation, messages need not name it.
func Start(t testing.TB, cfg worker.Config) *Worker {
	t.Helper()
	if cfg.Pool == nil {
		cfg.Pool = Database(t)
	}
	w := start(t, cfg, testbed.Config{})
	t.Cleanup(w.close)
	return w
}

func start(t testing.TB, cfg worker.Config, bed testbed.Config) *Worker {
	t.Helper()
	if len(cfg.Operations) == 1 && cfg.DefaultOperation == "" {
		cfg.DefaultOperation = cfg.Operations[0].Name
	}
	bed.Pool, bed.Worker = cfg.Pool, func() (worker.Config, error) { return cfg, nil }
	w := &Worker{Pool: cfg.Pool, t: t}
	w.do(func(ctx context.Context) (err error) {
		w.bed, err = testbed.Start(ctx, bed)
		return err
	})
	return w
}

func (w *Worker) close() {
	w.bed.Close()
	for _, step := range w.bed.NotLost() {
		w.t.Error("semeltest: no answer was lost, since step " + step + " made no call after LoseAnswer")
	}
}

// methodTimeout is the real time for one method, after which a step is taken to hang.
const methodTimeout = 2 * time.Minute

func (w *Worker) do(f func(context.Context) error) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), methodTimeout)
	defer cancel()
	must(w.t, f(ctx))
}

// Run sends a message, lets time pass until no sleep or wait is left, and returns the result.
// That of a refused message has the status [worker.Invalid] or [worker.Conflict].
func (w *Worker) Run(message any) worker.Result {
	w.t.Helper()
	return w.send(message, true)
}

// Send is like Run, but leaves sleeps and waits as they are. The status can be [worker.InProgress].
func (w *Worker) Send(message any) worker.Result {
	w.t.Helper()
	return w.send(message, false)
}

func (w *Worker) send(message any, finish bool) (result worker.Result) {
	w.t.Helper()
	m := messageOf(w.t, message)
	w.do(func(ctx context.Context) error {
		sent, err := w.bed.Send(ctx, m)
		if err == nil && finish {
			err = w.bed.Finish(ctx)
		}
		if err == nil {
			result, err = sent.Result(ctx)
		}
		return err
	})
	return result
}

// Skip moves the clock, and does what falls due meanwhile in its order. In SQL, now() moves
// with it, and CURRENT_TIMESTAMP does not. Skip(0) finishes work that came by another way,
// such as [worker.Resolve].
func (w *Worker) Skip(d time.Duration) {
	w.t.Helper()
	w.do(func(ctx context.Context) error { return w.bed.Skip(ctx, d) })
}

// Now reads the clock.
func (w *Worker) Now() (now time.Time) {
	w.t.Helper()
	w.do(func(ctx context.Context) (err error) {
		now, err = w.bed.Now(ctx)
		return err
	})
	return now
}

// Signal raises a signal, as another operation's step would.
func (w *Worker) Signal(s worker.Signal) {
	w.t.Helper()
	w.do(func(ctx context.Context) error { return w.bed.Signal(ctx, s) })
}

// LoseAnswer has the step's next call take effect, and its answer get lost. The test fails if no such call comes.
func (w *Worker) LoseAnswer(step string) {
	w.t.Helper()
	if !w.bed.LoseAnswer(step) {
		w.t.Fatalf("semeltest: no step named %q makes a call", step)
	}
}

// Results returns those that have been published, in order. After them come those of
// refused messages, and those of unfinished intents as they stand.
func (w *Worker) Results() (results []worker.Result) {
	w.t.Helper()
	w.do(func(ctx context.Context) (err error) {
		results, err = w.bed.Results(ctx)
		return err
	})
	return results
}

// Published returns the messages that steps have sent to a queue or topic, in order.
func (w *Worker) Published(destination string) (messages []outbox.Message) {
	for _, m := range w.bed.Published() {
		if strings.EqualFold(m.Destination, destination) {
			messages = append(messages, m)
		}
	}
	return messages
}

// An Output is what an earlier step has returned.
type Output struct {
	Step  string
	Value any
}

// Intent returns what a step's function would be given for a message's body, after those steps.
// Its CallKey is new. Set its Item, InDoubt and other fields as the test needs.
func Intent(t testing.TB, body any, after ...Output) *worker.Intent {
	t.Helper()
	outputs := map[string]any{}
	for _, o := range after {
		outputs[o.Step] = asJSON(t, o.Value)
	}
	m := messageOf(t, body)
	made, err := testhook.NewIntent(m.Body, outputs, uuid.NewString())
	must(t, err)
	in := made.(*worker.Intent)
	in.Operation = m.Subject
	in.Properties, _ = asJSON(t, m.Properties).(map[string]any)
	return in
}

func asJSON(t testing.TB, value any) any {
	t.Helper()
	text, err := envelope.Encode(value)
	must(t, err)
	return testbed.Content(text)
}

func messageOf(t testing.TB, message any) worker.Message {
	t.Helper()
	switch m := message.(type) {
	case worker.Message:
		return m
	case string:
		return worker.Message{Body: []byte(m)}
	case []byte:
		return worker.Message{Body: m}
	case json.RawMessage:
		return worker.Message{Body: m}
	}
	body, err := envelope.Encode(message)
	must(t, err)
	return worker.Message{Body: body}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("semeltest: %v", err)
	}
}
