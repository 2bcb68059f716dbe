package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"

	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/internal/testhook"
	"github.com/semel/semel/internal/testing/bustest"
	"github.com/semel/semel/internal/testing/pgtest"
	"github.com/semel/semel/worker"
)

// beforeTests lets the crash tests turn this binary into a worker.
var beforeTests = func() {}

func TestMain(m *testing.M) {
	beforeTests()
	// These tests mostly wait for leases and retries, so more can run than there are cores.
	_ = flag.Set("test.parallel", "8")
	code := pgtest.Main(m)
	if err := goleak.Find(); code == 0 && err != nil {
		fmt.Println(err)
		code = 1
	}
	os.Exit(code)
}

// patience bounds each wait for something that must happen.
const patience = time.Minute

// A world is a database and a bus. Its table "effects" has no unique
// constraint, and its results queue no duplicate detection unless the test asks,
// so that anything done twice shows.
type world struct {
	*testing.T
	db  *pgtest.DB
	bus *bustest.Bus
	// hooks, if set, go to each worker that starts.
	hooks *testhook.Hooks
}

func newWorld(t *testing.T, tune ...func(*localbus.Config)) *world {
	t.Helper()
	t.Parallel()
	return worldOn(t, pgtest.New(t), tune...)
}

func worldOn(t *testing.T, db *pgtest.DB, tune ...func(*localbus.Config)) *world {
	cfg := localbus.Config{Queues: []localbus.Queue{{Name: "intents"}, {Name: "results"}, {Name: "replies"}, {Name: "events"}}}
	for _, f := range tune {
		f(&cfg)
	}
	db.Exec(t, `CREATE TABLE effects (id serial, key text, step text, n numeric CHECK (n >= 0))`)
	return &world{T: t, db: db, bus: bustest.Start(t, cfg)}
}

// dedup is for tests that break the relay, whose resends the destination must drop.
func dedup(cfg *localbus.Config) {
	for i := range cfg.Queues[1:] {
		cfg.Queues[i+1].DedupWindow = time.Hour
	}
}

// A replica is a running worker.
type replica struct {
	*worker.Worker
	stop func()
}

func connector(connection string) func() (*azservicebus.Client, error) {
	return func() (*azservicebus.Client, error) {
		return azservicebus.NewClientFromConnectionString(connection,
			&azservicebus.ClientOptions{RetryOptions: azservicebus.RetryOptions{MaxRetries: -1}})
	}
}

func (w *world) pool(url string) *pgxpool.Pool {
	return pgtest.Connect(w, url, func(c *pgxpool.Config) { c.MaxConns = 6 })
}

func (w *world) config(ops ...worker.Operation) worker.Config {
	return worker.Config{
		Operations: ops, Results: "results", ReplyTo: []string{"replies"}, Queue: "intents", DedupWindow: time.Hour,
		ServiceBus: connector(w.bus.ConnectionString()), Logger: slog.New(slog.NewTextHandler(w.Output(), nil)),
	}
}

func (w *world) start(ops ...worker.Operation) *replica { return w.startWith(w.config(ops...)) }

func (w *world) startWith(cfg worker.Config) *replica {
	w.Helper()
	r, err := w.tryStart(cfg)
	if err != nil {
		w.Fatal(err)
	}
	return r
}

func (w *world) tryStart(cfg worker.Config) (*replica, error) {
	if cfg.Pool == nil {
		cfg.Pool = w.pool(w.db.URL)
	}
	wk, err := worker.New(cfg)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- wk.Run(testhook.With(ctx, w.hooks)) }()
	w.until("the worker to start", func() bool { return wk.Accepting() || len(ended) > 0 })
	if len(ended) > 0 {
		cancel()
		return nil, <-ended
	}
	r := &replica{wk, sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			w.Errorf("Run: %v", err)
		}
	})}
	w.Cleanup(r.stop)
	return r, nil
}

// until polls a condition that has no signal.
func (w *world) until(what string, cond func() bool) {
	w.Helper()
	tick, limit := time.NewTicker(5*time.Millisecond), time.After(patience)
	defer tick.Stop()
	for !cond() {
		select {
		case <-tick.C:
		case <-limit:
			w.Fatalf("gave up waiting for %s", what)
		}
	}
}

func await[T any](w *world, signal <-chan T) T {
	w.Helper()
	select {
	case v := <-signal:
		return v
	case <-time.After(patience):
		w.Fatal("gave up waiting for a signal")
		panic("unreachable")
	}
}

// event is the body of a message for operation "op". extra is further members.
func event(id string, n int, extra ...string) string {
	body := fmt.Sprintf(`{"operation":"op","idempotencyKey":%q,"data":{"n":%d}`, id, n)
	for _, member := range extra {
		body += "," + member
	}
	return body + "}"
}

func events(count int) []string {
	bodies := make([]string, count)
	for i := range bodies {
		bodies[i] = event(fmt.Sprint("k", i), i)
	}
	return bodies
}

func (w *world) send(bodies ...string) {
	w.Helper()
	messages := make([]*azservicebus.Message, len(bodies))
	for i, body := range bodies {
		messages[i] = &azservicebus.Message{Body: []byte(body)}
	}
	w.bus.Send(w, "intents", messages...)
}

func (w *world) submit(r *replica, body string) worker.Receipt {
	w.Helper()
	receipt, err := r.Submit(w.Context(), worker.Message{Body: []byte(body)})
	if err != nil {
		w.Fatalf("submit %s: %v", body, err)
	}
	return receipt
}

// settled waits until the queue is empty and the ledger has nothing left to do or send.
func (w *world) settled() {
	w.Helper()
	w.bus.Await(w, "intents", func(s localbus.Stats) bool { return s.Active+s.Locked == 0 })
	w.db.Await(w, `SELECT NOT EXISTS (SELECT FROM semel.intents WHERE finished_at IS NULL AND due_at IS NOT NULL)
		AND NOT EXISTS (SELECT FROM semel.outbox)`)
}

// drain waits for the work to end, and takes the messages of a queue, which must be n.
func (w *world) drain(queue string, n int) []worker.Receipt {
	w.Helper()
	w.bus.Await(w, queue, func(s localbus.Stats) bool { return s.Active >= n })
	w.settled()
	if got := w.bus.Stats(queue).Active; got != n {
		w.Fatalf("%s holds %d messages, want %d", queue, got, n)
	}
	receipts := make([]worker.Receipt, n)
	for i, m := range w.bus.Receive(w, queue, n) {
		if err := json.Unmarshal(m.Body, &receipts[i]); err != nil {
			w.Fatal(err)
		}
	}
	return receipts
}

func (w *world) result() worker.Result {
	w.Helper()
	return w.drain("results", 1)[0].Result
}

// expect takes the one result, which must have ended as want: "completed" or a reason.
func (w *world) expect(want string) worker.Result {
	w.Helper()
	r := w.result()
	if got := ending(r); got != want {
		w.Fatalf("the intent ended as %s (%+v), want %s", got, r.Error, want)
	}
	return r
}

func ending(r worker.Result) string {
	if r.Error != nil {
		return string(r.Error.Reason)
	}
	return string(r.Status)
}

// once checks that n keys each had one effect and one result, with no dead letters.
func (w *world) once(n int) {
	w.Helper()
	keys := map[string]bool{}
	for _, r := range w.drain("results", n) {
		keys[r.Key] = true
		if r.Status != worker.Completed {
			w.Errorf("%s ended as %+v", r.Key, r.Error)
		}
	}
	equal(w, "keys with a result", len(keys), n)
	equal(w, "effects", w.db.Int(w, `SELECT count(*) FROM effects`), n)
	equal(w, "keys with an effect", w.db.Int(w, `SELECT count(DISTINCT key) FROM effects`), n)
	equal(w, "dead letters", w.bus.Stats("intents").DeadLettered, 0)
}

// trail is the steps that left a row in effects, in order.
func (w *world) trail() string {
	w.Helper()
	return w.text(`SELECT string_agg(step, ' ' ORDER BY id) FROM effects`)
}

func (w *world) text(sql string) (text string) {
	w.Helper()
	if err := w.db.Pool.QueryRow(w.Context(), `SELECT coalesce((`+sql+`), '')`).Scan(&text); err != nil {
		w.Fatal(err)
	}
	return text
}

func (w *world) resolve(as worker.Resolution, output string) error {
	_, err := worker.Resolve(w.Context(), w.db.Pool, worker.Decision{
		Operation: "op", Key: "k", As: as, Who: "test", Why: "because", Output: json.RawMessage(output)})
	return err
}

func (w *world) decide(as worker.Resolution, output string) {
	w.Helper()
	if err := w.resolve(as, output); err != nil {
		w.Fatalf("resolve as %s: %v", as, err)
	}
}

func (w *world) refuses(as worker.Resolution) {
	w.Helper()
	if err := w.resolve(as, ""); !errors.Is(err, worker.ErrNotWaiting) {
		w.Fatalf("resolve as %s gave %v, want ErrNotWaiting", as, err)
	}
}

func equal[T comparable](w *world, what string, got, want T) {
	w.Helper()
	if got != want {
		w.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

func data(in *worker.Intent, name string) any { return in.Body["data"].(map[string]any)[name] }

func statement(text string, args func(*worker.Intent) []any) worker.Statement {
	return worker.Statement{Build: func(in *worker.Intent) (worker.Effect, error) {
		sql := worker.SQL{Text: text}
		if args != nil {
			sql.Args = args(in)
		}
		return worker.Effect{SQL: []worker.SQL{sql}}, nil
	}}
}

// insert leaves a row in effects. It is rejected if data.n is negative.
func insert(step string) worker.Statement {
	return statement(`INSERT INTO effects (key, step, n) VALUES ($1, $2, $3) RETURNING id`,
		func(in *worker.Intent) []any { return []any{in.Key, step, data(in, "n")} })
}

// quick keeps retries short.
var quick = worker.Retry{Attempts: 3, First: 10 * time.Millisecond, Max: 50 * time.Millisecond}

func op(steps ...worker.Step) worker.Operation {
	return worker.Operation{Name: "op", Steps: steps, Retry: quick}
}

func sqlStep(name string) worker.Step { return worker.Step{Name: name, Do: insert(name)} }

func undoable(name string) worker.Step {
	return worker.Step{Name: name, Do: insert(name), Undo: insert("-" + name)}
}

// A target is an outside system. Each call takes the next of its answers, and the last one stays.
type target struct {
	mu      sync.Mutex
	answers []error
	keys    []string
}

func answering(answers ...error) *target { return &target{answers: answers} }

func (t *target) do(_ context.Context, in *worker.Intent) (any, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.keys = append(t.keys, in.CallKey())
	if len(t.answers) == 0 {
		return len(t.keys), nil
	}
	return len(t.keys), t.answers[min(len(t.keys), len(t.answers))-1]
}

func (t *target) calls() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return append([]string(nil), t.keys...)
}

func (t *target) step(name string, mode worker.Idempotency) worker.Step {
	return worker.Step{Name: name, Do: worker.Call{Do: t.do, Idempotency: mode}}
}

var (
	errTimeout  = errors.New("no answer")
	errRejected = worker.Final(errors.New("refused"))
	errBusy     = worker.RetryAfter(errors.New("busy"), 0)
)

// retire lets a worker start without an operation that has keys.
func (w *world) retire(operation string) {
	w.Helper()
	if err := worker.Retire(w.Context(), w.db.Pool, "", operation); err != nil {
		w.Fatal(err)
	}
}
