package worker_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/testing/pgtest"
	"github.com/semel/semel/worker"
)

// lookupRead is part of the statement that reads for Lookup, and of no other.
const lookupRead = "OFFSET 0) FROM semel.intents i WHERE i.key"

// slowLookups starts a replica with so many finished intents. Its first read for Lookup lasts until release is called.
func slowLookups(w *world, intents int) (r *replica, reading chan struct{}, release func(), reads *atomic.Int32) {
	reading, released, reads := make(chan struct{}), make(chan struct{}), &atomic.Int32{}
	hook := &batchHook{match: lookupRead, before: func() {
		if reads.Add(1) == 1 {
			close(reading)
		}
		<-released
	}}
	cfg := w.config(op(sqlStep("a")))
	cfg.Pool = pgtest.Connect(w.T, w.db.URL, func(c *pgxpool.Config) { c.ConnConfig.Tracer = hook })
	r = w.startWith(cfg)
	release = sync.OnceFunc(func() { close(released) })
	w.Cleanup(release)
	for n := range intents {
		w.submit(r, event(fmt.Sprint("k", n), n))
	}
	return r, reading, release, reads
}

func TestACrowdThatAsksForResultsLeavesThePoolToTheWork(t *testing.T) {
	const crowd = 100
	w := newWorld(t)
	r, reading, release, reads := slowLookups(w, crowd)
	w.db.Exec(t, `UPDATE semel.intents SET origin = '[]' WHERE key = 'k7'`)
	var asking sync.WaitGroup
	for n := range crowd + 1 {
		asking.Go(func() {
			key := fmt.Sprintf("k%d", n)
			result, err := r.Lookup(t.Context(), "op", key, 0)
			switch n {
			case 7:
				equal(w, "the damaged intent is named as such", contains(err, "damaged"), true)
			case crowd:
				equal(w, "the unknown key is not found", errors.Is(err, worker.ErrNotFound), true)
			default:
				equal(w, "the answer", fmt.Sprintf("%s %s %v", result.Key, result.Status, err), key+" completed <nil>")
			}
		})
	}
	await(w, reading)
	w.submit(r, event("late", 0))
	w.once(crowd + 1)
	equal(w, "reads under way", reads.Load(), 1)
	release()
	asking.Wait()
}

func TestOneWhoStopsAskingFailsNobodyElse(t *testing.T) {
	w := newWorld(t)
	r, reading, release, _ := slowLookups(w, 1)
	impatient, leave := context.WithCancel(t.Context())
	var asking sync.WaitGroup
	asking.Go(func() {
		_, err := r.Lookup(impatient, "op", "k0", 0)
		equal(w, "the first was cancelled", errors.Is(err, context.Canceled), true)
	})
	await(w, reading)
	asking.Go(func() {
		result, err := r.Lookup(t.Context(), "op", "k0", 0)
		equal(w, "the second's answer", fmt.Sprint(result.Status, " ", err), "completed <nil>")
	})
	leave()
	release()
	asking.Wait()
}

// A watchedContext tells when somebody first waits for it.
type watchedContext struct {
	context.Context
	waits func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.waits()
	return c.Context.Done()
}

// joinQueue starts ask, and returns once it waits.
func joinQueue(ctx context.Context, w *world, asking *sync.WaitGroup, ask func(context.Context)) {
	waiting := make(chan struct{})
	asking.Go(func() { ask(watchedContext{ctx, sync.OnceFunc(func() { close(waiting) })}) })
	await(w, waiting)
}

func TestThoseWhoShareAReadShareNothingElse(t *testing.T) {
	w := newWorld(t)
	r, reading, release, reads := slowLookups(w, 1)
	w.db.Exec(t, `UPDATE semel.intents SET result = '[1]'`)
	var asking sync.WaitGroup
	asking.Go(func() { _, _ = r.Lookup(t.Context(), "op", "k0", 0) })
	await(w, reading)
	var results [2]worker.Result
	for n := range results {
		joinQueue(t.Context(), w, &asking, func(ctx context.Context) { results[n], _ = r.Lookup(ctx, "op", "k0", 0) })
	}
	joinQueue(t.Context(), w, &asking, func(ctx context.Context) {
		_, err := r.Lookup(ctx, "op", "no\x00text\xff:%00%ff", 0)
		equal(w, "a key that is no text is not found", errors.Is(err, worker.ErrNotFound), true)
	})
	release()
	asking.Wait()
	equal(w, "reads", reads.Load(), 2)
	clear(results[0].Result)
	equal(w, "the other's result", string(results[1].Result), "[1]")
}

// In a long queue the first is always about to give up. If that ended the read, none would ever finish.
func TestAReadOutlastsTheFirstOfThoseWhoShareIt(t *testing.T) {
	w := newWorld(t)
	impatient, leave := context.WithCancel(t.Context())
	defer leave()
	reading, released := make(chan struct{}), make(chan struct{})
	var reads atomic.Int32
	hook := &batchHook{match: lookupRead, before: func() {
		if reads.Add(1) > 1 {
			leave()
			return
		}
		close(reading)
		<-released
	}}
	cfg := w.config(op(sqlStep("a")))
	cfg.Pool = pgtest.Connect(t, w.db.URL, func(c *pgxpool.Config) { c.ConnConfig.Tracer = hook })
	r := w.startWith(cfg)
	w.submit(r, event("k0", 0))
	var asking sync.WaitGroup
	asking.Go(func() { _, _ = r.Lookup(t.Context(), "op", "k0", 0) })
	await(w, reading)
	joinQueue(impatient, w, &asking, func(ctx context.Context) { _, _ = r.Lookup(ctx, "op", "k0", 0) })
	joinQueue(t.Context(), w, &asking, func(ctx context.Context) {
		result, err := r.Lookup(ctx, "op", "k0", 0)
		equal(w, "the last one's answer", fmt.Sprint(result.Status, " ", err), "completed <nil>")
	})
	close(released)
	asking.Wait()
	equal(w, "reads", reads.Load(), 2)
}

func TestARequestOnASilentConnectionLetsOthersPass(t *testing.T) {
	type unlucky struct{}
	w := newWorld(t)
	var acquired atomic.Int32
	silent, answered := make(chan struct{}), make(chan struct{})
	cfg := w.config(op(sqlStep("a")))
	cfg.Pool = pgtest.Connect(t, w.db.URL, func(c *pgxpool.Config) {
		c.PrepareConn = func(ctx context.Context, _ *pgx.Conn) (bool, error) {
			// The second is for the search among the receipts.
			if ctx.Value(unlucky{}) != nil && acquired.Add(1) == 2 {
				close(silent)
				<-ctx.Done()
			}
			return true, nil
		}
	})
	r := w.startWith(cfg)
	w.submit(r, event("k0", 0))
	go func() { _, _ = r.Lookup(context.WithValue(t.Context(), unlucky{}, true), "op", "unknown", 0) }()
	await(w, silent)
	var err error
	go func() {
		defer close(answered)
		_, err = r.Lookup(t.Context(), "op", "unknown", 0)
	}()
	await(w, answered)
	equal(w, "the unknown key is not found", errors.Is(err, worker.ErrNotFound), true)
}
