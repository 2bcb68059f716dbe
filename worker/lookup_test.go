package worker_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/testing/pgtest"
	"github.com/semel/semel/worker"
)

// slowLookups starts a replica with so many finished intents. Its first read for Lookup lasts until release is called.
func slowLookups(w *world, intents int) (r *replica, reading chan struct{}, release func(), reads *atomic.Int32) {
	reading, released, reads := make(chan struct{}), make(chan struct{}), &atomic.Int32{}
	hook := &batchHook{match: "OFFSET 0) FROM semel.intents i WHERE i.key", before: func() {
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
