package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/local/localbus"
)

func TestEachActOfACommandIsInTheLog(t *testing.T) {
	t.Parallel()
	sh, db, bus := newWorkerShell(t, localbus.Queue{})
	mentions(t, sh.ok("log"), "Nothing is on record")
	bury(t, bus, "intents", "TTLExpiredException", orderMessage(1042), orderMessage(2))
	db.Exec(t, `INSERT INTO semel.outbox (scope, destination, message_id, body, state, held_reason) VALUES ('', 'results', 'm', '', 'held', 'in_doubt')`)
	sh.start("run").ready()

	sh.ok("pause", "create-fulfillment")
	sh.ok("pause", "create-fulfillment", "--why", "it changes nothing")
	// An identity that may only receive replays through the ledger.
	bus.Inject("intents", localbus.SendUnauthorised, localbus.UntilCleared)
	sh.ok("deadletters", "replay", "1", "--who", "ann", "--why", "it expired")
	sh.ok("deadletters", "drop", "2", "--dry-run")
	sh.ok("deadletters", "drop", "2", "--who", "bo")
	sh.fails("outbox", "drop", "1", "999", "--who", "ann", "--why", "password=hunter2hunter2")
	db.Await(t, `SELECT EXISTS (SELECT FROM semel.intents)`)
	mentions(t, sh.ok("list", "--search", "1042"), "order-1042:1")
	sh.ok("resolve", "create-fulfillment", "order-1042:1", "--as", "cancel", "--who", "bo", "--why", "withdrawn")
	sh.ok("resume", "create-fulfillment", "--who", "ann", "--why", "all done")

	got := ""
	for _, e := range fromJSON[[]ledger.Entry](t, sh.ok("log", "--json")) {
		got += strings.Join(strings.Fields(fmt.Sprintf("%s %s %s %d %s: %s", e.Verb, e.Operation, e.Key, e.Done, e.Who, e.Why)), " ") + "\n"
	}
	want := `resume create-fulfillment 0 ann: all done
cancel create-fulfillment order-1042:1 1 bo: withdrawn
drop_result 1 ann: password=[redacted]
drop_letter 1 bo:
replay 1 ann: it expired
pause create-fulfillment 0 ` + userAtHost() + ":\n"
	if got != want || bus.Stats("intents").DeadLettered != 0 {
		t.Errorf("got\n%s", got)
	}
	mentions(t, sh.ok("log", "--limit", "1"), "resume", "all done")
}

func TestWhoIsTheFlagElseTheSetting(t *testing.T) {
	t.Setenv("SEMEL_WHO", " the pipeline\n")
	if a := newApp(); a.who("") != "the pipeline" || a.who("on call") != "on call" {
		t.Errorf("got %q and %q", a.who(""), a.who("on call"))
	}
}
