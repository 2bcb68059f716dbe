package worker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/internal/testing/pgtest"
	"github.com/semel/semel/outbox"
	"github.com/semel/semel/worker"
)

func called(name string, steps ...worker.Step) worker.Operation {
	o := op(steps...)
	o.Name = name
	return o
}

func eventsOf(operation string, count int) []string {
	bodies := make([]string, count)
	for i := range bodies {
		bodies[i] = fmt.Sprintf(`{"operation":%q,"eventId":%d,"data":{"n":%[2]d}}`, operation, i)
	}
	return bodies
}

// goesOn checks that operation "op" runs a message that is sent now, and that the queue empties.
func (w *world) goesOn() {
	w.Helper()
	w.send(event("bystander", 1))
	w.db.Await(w, `SELECT count(*) = 1 FROM effects WHERE key = 'bystander'`)
	w.bus.Await(w, "intents", func(s localbus.Stats) bool { return s.Active+s.Locked == 0 })
}

// hold takes a lock until the function that it returns is called, or the test ends.
func (w *world) hold(lock string) (release func()) {
	tx, err := w.db.Pool.Begin(w.Context())
	if err == nil {
		_, err = tx.Exec(w.Context(), lock)
	}
	if err != nil {
		w.Fatal(err)
	}
	release = func() { _ = tx.Rollback(context.Background()) }
	w.Cleanup(release)
	return release
}

func TestALockedTableStopsOnlyItsOwnOperation(t *testing.T) {
	w := newWorld(t)
	w.db.Exec(t, `CREATE TABLE orders (n int)`)
	order := statement(`INSERT INTO orders VALUES ($1)`, func(in *worker.Intent) []any { return []any{data(in, "n")} })
	w.start(called("order", worker.Step{Name: "a", Do: order}), op(sqlStep("a")))
	release := w.hold(`LOCK orders IN SHARE MODE`)
	const orders = 2000
	w.send(eventsOf("order", orders)...)
	w.goesOn()
	release()
	w.db.Await(t, `SELECT count(*) = $1 AND count(DISTINCT n) = $1 FROM orders`, orders)
}

func TestTwoOperationsThatHangLeaveACommitterAndAnAnswer(t *testing.T) {
	w := newWorld(t)
	release := make(chan struct{})
	hang := worker.Step{Name: "a", Do: worker.Transaction{Do: func(context.Context, worker.Tx, *worker.Intent) (any, error) {
		<-release
		return nil, nil
	}}}
	cfg := w.config(called("one", hang), called("two", hang), op(sqlStep("a")))
	cfg.Lease = time.Hour
	r := w.startWith(cfg)
	defer close(release)
	w.send(append(eventsOf("one", 600), eventsOf("two", 600)...)...)
	w.send(event("bystander", 1))
	w.db.Await(t, `SELECT count(*) = 1 FROM effects`)
	equal(w, "the answer to one more", w.submit(r, `{"operation":"one","eventId":"late"}`).Status, worker.InProgress)
}

func TestATakeoverThatWaitsForASlowStepStopsNoOther(t *testing.T) {
	w := newWorld(t)
	began, release := make(chan struct{}, 1), make(chan struct{})
	order := called("order", worker.Step{Name: "a", Do: worker.Transaction{Do: func(context.Context, worker.Tx, *worker.Intent) (any, error) {
		began <- struct{}{}
		<-release
		return nil, nil
	}}})
	customer := called("customer", worker.Step{Name: "a", Do: worker.Call{Do: answering(worker.RetryAfter(errTimeout, time.Hour), nil).do}})
	order.Entity, order.EntityType = worker.Path("eventId"), "order"
	customer.Entity, customer.EntityType = worker.Path("eventId"), "customer"
	cfg := w.config(order, customer, op(worker.Step{Name: "a", Do: worker.Call{Do: answering(errBusy, nil).do}}, sqlStep("b")))
	cfg.Lease = time.Hour
	w.startWith(cfg)
	defer close(release)
	w.send(`{"operation":"customer","eventId":7}`)
	w.db.Await(t, `SELECT count(*) = 1 FROM semel.intents WHERE state = 'failed_retryable'`)
	w.send(`{"operation":"order","eventId":7}`)
	await(w, began)
	w.db.Exec(t, `UPDATE semel.intents SET due_at = now() WHERE operation = 'customer'`)
	// The takeover cannot be seen, but by then a scan has begun it.
	w.db.Await(t, `SELECT count(*) = 1 FROM semel.intents WHERE operation = 'customer' AND due_at < now() - interval '1 second'`)
	w.send(event("bystander", 1))
	w.db.Await(t, `SELECT count(*) = 1 FROM effects`)
}

func TestAFullDestinationHoldsBackOnlyThoseWhoSendThere(t *testing.T) {
	w := newWorld(t)
	w.bus.Inject("events", localbus.EntityFull, localbus.UntilCleared)
	announce := worker.Statement{Build: func(*worker.Intent) (worker.Effect, error) {
		return worker.Effect{Publish: []outbox.Message{{Destination: "events", Body: []byte("{}")}}}, nil
	}}
	cfg, log := w.config(called("announce", worker.Step{Name: "a", Do: announce}), op(sqlStep("a"))), &syncBuffer{}
	cfg.MaxBacklog, cfg.Logger = 30, slog.New(slog.NewTextHandler(log, nil))
	r := w.startWith(cfg)
	all := eventsOf("announce", 80)
	w.send(all[:40]...)
	w.until("the operation to be held back", func() bool { return strings.Contains(log.String(), "operation=announce destination=events") })
	w.send(all[40:]...)
	w.goesOn()
	if n := w.db.Int(t, `SELECT count(*) FROM semel.outbox WHERE destination = 'events'`); n > 40 || !r.Accepting() {
		t.Errorf("%d messages are unsent, and accepting is %v", n, r.Accepting())
	}
	w.bus.Clear("events")
	w.drain("events", 80)
}

func TestManyDueIntentsDoNotCloseIntake(t *testing.T) {
	w := newWorld(t)
	release := make(chan struct{})
	slow := called("slow", worker.Step{Name: "a", Do: worker.Call{Timeout: time.Hour, Do: func(context.Context, *worker.Intent) (any, error) {
		<-release
		return nil, nil
	}}})
	cfg := w.config(slow, op(sqlStep("a")))
	cfg.MaxBacklog, cfg.MaxRunning = 10, 8
	w.startWith(cfg)
	defer close(release)
	w.send(eventsOf("slow", 2000)...)
	// By then the worker has counted what waits, which it does each time that it touches its operations.
	w.db.Await(t, `SELECT count(*) > 100 FROM semel.intents WHERE arrived_at < (SELECT min(seen_at) FROM semel.operations) - interval '1 second'`)
	w.goesOn()
}

func TestBatchesGrowAgainAfterAPassingError(t *testing.T) {
	w := newWorld(t)
	var refusals atomic.Int32
	cfg := w.config(op(answering(worker.RetryAfter(errTimeout, time.Hour)).step("a", worker.Natural)))
	cfg.Pool = pgtest.Connect(t, w.db.URL, func(c *pgxpool.Config) {
		c.MaxConns = 6
		c.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) {
			if refusals.Add(-1) >= 0 {
				return true, &pgconn.PgError{Code: "53300", Message: "too many connections"}
			}
			return true, nil
		}
	})
	r := w.startWith(cfg)
	refusals.Store(3)
	w.submit(r, event("first", 1))
	w.send(events(500)...)
	w.db.Await(t, `SELECT count(*) = 501 FROM semel.intents`)
	if n := w.db.Int(t, `SELECT count(DISTINCT arrived_at) FROM semel.intents`); n > 100 {
		t.Errorf("500 arrivals took %d transactions", n)
	}
}

func TestARowThatTheLedgerRefusesFailsAlone(t *testing.T) {
	w := newWorld(t)
	w.db.Exec(t, `ALTER TABLE semel.intents ADD CHECK (key <> 'k7')`)
	w.send(events(30)...)
	w.start(op(sqlStep("a")))
	equal(w, "names the cause", strings.Contains(*w.bus.DeadLetters(w, "intents", 1)[0].DeadLetterErrorDescription, "check constraint"), true)
	w.drain("results", 29)
	equal(w, "effects", w.db.Int(w, `SELECT count(DISTINCT key) FROM effects`), 29)
}

func TestADamagedRowStopsOnlyItsOwnIntent(t *testing.T) {
	for name, damage := range map[string]string{
		"a record of the wrong shape": `course = '[1]'`,
		"a state without its failure": `state = 'failed_final', reason = 'rejected', finished_at = now(), due_at = NULL, course = NULL`,
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			var calls atomic.Int32
			w.start(op(worker.Step{Name: "a", Do: worker.Call{Do: func(context.Context, *worker.Intent) (any, error) {
				if calls.Add(1) <= 1 {
					return nil, worker.RetryAfter(errTimeout, time.Hour)
				}
				return nil, nil
			}}}, sqlStep("b")))
			w.send(event("k7", 7))
			w.db.Await(t, `SELECT count(*) = 1 FROM semel.intents WHERE state = 'failed_retryable'`)
			w.db.Exec(t, `UPDATE semel.intents SET `+damage)
			w.send(append(events(30), event("k7", 7, `"reply":{"to":"replies"}`))...)
			w.bus.DeadLetters(w, "intents", 2)
			w.db.Await(t, `SELECT count(DISTINCT key) = 29 FROM effects`)
			w.db.Await(t, `SELECT count(*) = 0 FROM semel.outbox`)
			equal(w, "replies that deny the work", w.bus.Stats("replies").Enqueued, 0)
		})
	}
}

func TestAPanicLeavesItsStackInTheLog(t *testing.T) {
	w := newWorld(t)
	cfg, log := w.config(op(worker.Step{Name: "a", Do: worker.Statement{Build: explode}})), &syncBuffer{}
	cfg.Logger = slog.New(slog.NewTextHandler(log, nil))
	w.startWith(cfg)
	w.send(event("k", 1))
	w.expect("attempts_exhausted")
	if text := log.String(); !strings.Contains(text, "worker_test.explode") || strings.Contains(text, "4111-a") {
		t.Errorf("the log is %s", text)
	}
}

func explode(*worker.Intent) (worker.Effect, error) { panic(errors.New("card 4111-a")) }

type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
