package console

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/semel/semel/internal/testing/opstest"
	"github.com/semel/semel/internal/testing/pgtest"
)

func TestATargetThatIsDownShowsOnTheOverviewAndOnWhatWaits(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.get("/").is(200).lacks("Failing targets")
	for i := range 5 {
		s.Do(event("ship", fmt.Sprint("order-", i), "r", ""))
	}
	s.Send(event("ship", "waiting", "r", ""))
	s.DB.Await(t, `SELECT EXISTS (SELECT FROM semel.intents WHERE course->'outage' IS NOT NULL) AND EXISTS (SELECT FROM semel.targets)`)
	s.get("/").is(200, "Calls to erp are failing", "erp breaker open", "erp answered 500")
	s.get(s.get("/search?state=in_progress").is(200).link(`class="key"`)).is(200, "waits for erp, which keeps failing")
}

func TestAnOpenBreakerShowsItsErrorThoughNoIntentHasFailed(t *testing.T) {
	t.Parallel()
	s := startWith(t, strings.Replace(operations, "      - name: dispatch\n", "      - name: dispatch\n        idempotency: natural\n", 1), setup,
		"ERP", opstest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "no room for ann@example.com", http.StatusServiceUnavailable)
		}))
	for i := range 10 {
		s.Send(event("ship", fmt.Sprint("order-", i), "r", ""))
	}
	s.DB.Await(t, `SELECT EXISTS (SELECT FROM semel.intents i JOIN semel.attempts ON intent_id = i.id WHERE course->'outage' IS NOT NULL)`)
	s.DB.Exec(t, `DELETE FROM semel.intents WHERE state = 'failed_final'`)
	s.await("/", "erp breaker open", "erp answered 503: no room for [redacted]").lacks("ann@")
}

func TestSlowPagesLeaveConnectionsForTheWorkerAndForAPause(t *testing.T) {
	t.Parallel()
	s := start(t)
	other := &pgtest.DB{Pool: pgtest.Connect(t, s.DB.URL)}
	blocker := must(other.Pool.Begin(t.Context()))(t)
	defer func() { _ = blocker.Rollback(t.Context()) }() // It has ended, unless the test has failed.
	must(blocker.Exec(t.Context(), `LOCK TABLE semel.erasures`))(t)
	conns := int(s.DB.Pool.Config().MaxConns)
	var pages sync.WaitGroup
	for range conns {
		pages.Go(func() { s.get("/log") })
	}
	const stuck = `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'`
	other.Await(t, `SELECT (`+stuck+`) >= $1`, conns/2)

	s.Do(event("count", "meanwhile", "r", ""))
	s.ask("POST /pause?operation=count", "verb=pause&why=slow", asOperator).is(303)
	if n := other.Int(t, stuck); n > conns/2 {
		t.Errorf("pages hold %d of %d connections, want half", n, conns)
	}
	if err := blocker.Rollback(t.Context()); err != nil {
		t.Fatal(err)
	}
	pages.Wait()
	s.get("/log").is(200, "slow")
}
