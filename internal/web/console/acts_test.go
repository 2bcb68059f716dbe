package console

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/internal/oncall/deadletter"
	"github.com/semel/semel/worker"
)

// cure makes count succeed, with a row in shipments each time that it does.
const cure = `CREATE OR REPLACE FUNCTION refuse(why text) RETURNS int LANGUAGE sql AS $$ INSERT INTO shipments VALUES (1) RETURNING id $$`

func keys(prefix string, n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint(prefix, i))
	}
	return all
}

func TestAWholeGroupIsRetriedOnceAndOnlyAsPreviewed(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.park("no stock for KEY", keys("c-", 40)...)
	s.park("a bad address", "other-1", "other-2")
	attention := s.get("/attention").is(200, "40 intents of count count at check rejected", "2 intents of count", "a bad address")
	s.get(attention.link(`class="many"`)).is(200, "40 failed alike").lists(40)
	at := s.preview(attention.link(`class="actions"`), "as=retry&of=group")
	s.get(at).is(200, "nothing has changed yet", "Retry 40 intents", "c-39 count will be retried").lacks("other-1")

	// After the preview, one more fails alike, and somebody else decides about one.
	s.park("no stock for KEY", "c-40")
	s.ask("POST /intent?operation=count&key=c-7", "round=1&as=retry&why=mine", asOperator).is(303)
	s.Results(1)
	s.DB.Exec(t, cure)
	s.ask("POST "+at, "why=+", asOperator).is(400, "say why")
	s.ask("POST "+at, "why=restocked", asOperator).is(303)
	s.carryOut(at, "a second click").is(200, "restocked", "39 retried, 1 left as they are", "c-7 count left as it is someone has decided already")
	s.Results(39)
	s.get(at).is(200, "c-39 count retried completed")
	if n := s.DB.Int(t, `SELECT count(*) FROM shipments`); n != 39 {
		t.Errorf("%d intents ran", n)
	}
	s.get("/attention").lists(4)
	if log := s.get("/log").is(200, "operator token retried 39 intents", "restocked", "retried count c-7", "mine"); strings.Count(log.body, "<h3>") != 2 {
		t.Errorf("the log has more than the act and the decision: %s", log.text())
	}
}

func TestAPreviewSaysWhichOfTheTickedItLeaves(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.Do(event("ship", "order-1", "r", ""))
	s.park("refused", hostile, "spared")
	page := s.get("/attention")
	ticks := "of=ticked&intent=" + url.QueryEscape(page.tick("order-1")) + "&intent=" + url.QueryEscape(page.tick(shownKey))
	s.get(s.preview("/decide", "as=retry&"+ticks)).is(200, "Nobody knows whether the call of 1 intent here took effect")
	at := s.preview("/decide", "as=done&"+ticks)
	s.get(at).is(200, "Mark done 1 intent", "order-1 ship left as it is what follows reads steps.dispatch.id", shownKey).lacks("spared", "<script")
	s.carryOut(at, "by hand").is(200, "1 marked done")
	s.Do().Completed("null")

	expired := s.preview("/decide?state=parked", "as=cancel&of=all")
	s.DB.Exec(t, `UPDATE semel.acts SET at = at - interval '2 hours'`)
	s.ask("POST "+expired, "why=late", asOperator).is(404, "has changed nothing")
	if err := s.console.updateIndex(t.Context()); err != nil || s.DB.Int(t, `SELECT count(DISTINCT act_id) FROM semel.act_items`) != 1 {
		t.Errorf("old previews were kept: %v", err)
	}
	s.get("/attention").lists(2)
}

// halfway confirms a retry of 30 intents, and stops the replica once it has decided about 25.
func halfway(t *testing.T) (s *site, at string) {
	s = start(t)
	for _, key := range keys("c-", 30) {
		s.park("refused", key)
	}
	s.DB.Exec(t, cure)
	at = s.preview("/decide?state=parked", "as=retry&of=all")
	lock := must(s.DB.Pool.Begin(t.Context()))(t)
	must(lock.Exec(t.Context(), `SELECT pg_advisory_xact_lock($1)`, int64(s.console.ledger.KeyLock("count", "c-25"))))(t)
	s.ask("POST "+at, "why=mended", asOperator).is(303)
	s.Results(25)
	s.get(at).is(200, "Under way", "20 retried, 10 to do")
	s.stop()
	if err := lock.Rollback(t.Context()); err != nil {
		t.Fatal(err)
	}
	return s, at
}

func TestAnotherReplicaFinishesWhatOneHasLeftHalfway(t *testing.T) {
	t.Parallel()
	s, at := halfway(t)
	s.DB.Exec(t, `UPDATE semel.acts SET due_at = now() - interval '1 minute'`)
	s.get(at).is(200, "No replica is at it")
	s.replicaWith(nil).await(at, "Finished 30 retried.")
	s.Results(5)
	if n := s.DB.Int(t, `SELECT count(*) FROM shipments`); n != 30 || s.DB.Int(t, `SELECT count(*) FROM semel.decisions`) != 30 {
		t.Errorf("%d intents ran", n)
	}
}

func TestAnActFromBeforeARestoreDoesNotGoOn(t *testing.T) {
	t.Parallel()
	s, at := halfway(t)
	s.DB.Exec(t, `INSERT INTO semel.restores VALUES (now(), now(), 'a test')`)
	s.replicaWith(nil).await(at, "because the database was restored", "10 not known")
	s.get("/attention").lists(5)
}

func TestHeldResultsAreResentOrDroppedOnce(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.DB.Exec(t, `INSERT INTO semel.outbox (scope, destination, message_id, body, state, held_reason, in_doubt_since)
		SELECT scope, 'results', id, 'private', 'held', 'in_doubt', now() FROM (VALUES ('', 'lose'), ('', 'keep'), ('prod', 'foreign')) v (scope, id)`)
	s.get("/attention").is(200, "Needs a person 2", "Row 1", "keep", "second copy").lacks("foreign", "private")
	s.get(s.get("/").is(200, "2 results are held").link(`class="gauge warn"`)).is(200, "Row 2").lacks("foreign")
	all := s.preview("/outbox", "verb=resend+all")
	s.carryOut(s.preview("/outbox", "verb=drop_result&row=1"), "a test").is(200, "1 dropped unsent")
	s.carryOut(all, "the receiver is back").is(200, "1 released for sending, 1 left", "no longer held")
	for _, stale := range []string{"1", "2", "3", "x"} {
		s.ask("POST /outbox", "verb=drop_result&row="+stale, asOperator).is(409, "nothing was done")
	}
	if id := s.Bus.Receive(t, "results", 1)[0].MessageID; id != "keep" {
		t.Errorf("%s was sent", id)
	}
	s.DB.Await(t, `SELECT array_agg(message_id) = '{foreign}' FROM semel.outbox`)
}

func TestAResultThatADeadReplicaMayHaveReleasedIsNotReleasedAgain(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.DB.Exec(t, `INSERT INTO semel.outbox (scope, destination, message_id, body, state, held_reason, in_doubt_since)
		SELECT '', 'results', id, '{}', 'held', 'in_doubt', now() FROM unnest('{begun,untouched}'::text[]) id`)
	at := s.preview("/outbox", "verb=resend+all")
	s.DB.Exec(t, `UPDATE semel.act_items SET outcome = 'begun' WHERE n = 0`)
	s.carryOut(at, "the receiver is back").is(200, "1 released for sending, 1 left", "may have done it")
	if id := s.Bus.Receive(t, "results", 1)[0].MessageID; id != "untouched" {
		t.Errorf("%s was sent", id)
	}
	s.DB.Await(t, `SELECT array_agg(message_id || ' ' || state) = '{begun held}' FROM semel.outbox`)
}

// deadLetter puts a message that the worker would take among the dead letters, as an earlier file might have.
func (s *site) deadLetter(body string) {
	s.DB.Exec(s.t, `CREATE OR REPLACE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not today'; END $$;
		CREATE TRIGGER spoil BEFORE INSERT ON semel.intents FOR EACH ROW EXECUTE FUNCTION spoil()`)
	n := s.Bus.Stats("intents").DeadLettered
	s.Send(body)
	s.awaitDead(n + 1)
	s.DB.Exec(s.t, `DROP TRIGGER spoil ON semel.intents`)
}

func TestAReplicaThatCannotSendReplaysWithoutLossOrRepeat(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.DB.Exec(t, cure)
	s.deadLetter(event("count", "c-1", "r", ""))
	s.Send(event("shp", "lost-1", "r", ""), "not JSON: ann@example.com")
	s.awaitDead(3)
	s.Bus.Inject("intents", localbus.SendUnauthorised, localbus.UntilCleared)

	s.await("/attention", "3 dead-lettered", "count c-1 invalid", "not today", "· not recorded", "shp no. ")
	s.get("/letter?id=1").is(200, "leave at the door")
	for _, sequence := range []string{"2", "3"} {
		s.get("/letter?id=" + sequence).is(200).lacks("ann@")
	}

	// The first try stores it and cannot remove it, as when a replica dies in between.
	s.Bus.Inject("intents/$DeadLetterQueue", localbus.IgnoreSettle, 1)
	s.carryOut(s.preview("/letters", "verb=replay+all"), "the file is mended").is(200, "0 replayed, 3 left", "the workers have it, and it is also still a dead letter", "names no operation that a worker serves")
	s.Do().Completed(`{"refuse":1}`)
	s.Bus.ExpireLocks("intents/$DeadLetterQueue")
	s.carryOut(s.preview("/letters", "verb=replay+all"), "once more").is(200, "1 replayed, 2 left")
	s.DB.Await(t, `SELECT NOT EXISTS (SELECT FROM semel.deferred)`)
	if n := s.DB.Int(t, `SELECT count(*) FROM shipments`); n != 1 || s.DB.Int(t, `SELECT count(*) FROM semel.arrivals`) != 0 {
		t.Errorf("the work ran %d times, or arrived twice", n)
	}

	s.carryOut(s.preview("/letters", "verb=drop_letter+all"), "junk").is(200, "2 dropped")
	s.get("/attention").is(200, "There are no dead letters")
	s.get("/log").is(200, "replayed 1 dead letter", "once more", "dropped 2 dead letters", "junk")
}

func TestAReplayWaitsForTheLettersThatADeadReplicaHasLocked(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.DB.Exec(t, cure)
	for _, key := range keys("c-", 3) {
		s.deadLetter(event("count", key, "r", ""))
	}
	at := s.preview("/letters", "verb=replay+all")

	// The replica had locked two, and begun with the first.
	client := must(s.Bus.Connect())(t)
	defer deadletter.Close(t.Context(), client)
	receiver := must(deadletter.NewReceiver(client, "intents", azservicebus.SubQueueDeadLetter))(t)
	for range 2 {
		must(receiver.ReceiveMessages(t.Context(), 1, nil))(t)
	}
	s.DB.Exec(t, `UPDATE semel.act_items SET outcome = 'begun' WHERE n = 0`)
	s.stop()
	warned := make(logLines, 10)
	s.replicaWith(func(c *Config) { c.Logger = slog.New(slog.NewTextHandler(warned, nil)) })
	s.ask("POST "+at, "why=mended", asOperator).is(303)
	if line := <-warned; !strings.Contains(line, "goes on when its lease has run out") {
		t.Fatalf("the act did not wait: %s", line)
	}
	if n := s.DB.Int(t, `SELECT (SELECT count(*) FROM semel.intents) + (SELECT count(*) FROM semel.deferred)`); n != 0 {
		t.Error("a later letter has passed those that are locked")
	}

	s.Bus.ExpireLocks("intents/$DeadLetterQueue")
	s.DB.Exec(t, `UPDATE semel.acts SET due_at = now()`)
	s.await(at, "Finished 3 replayed.")
	s.Results(3)
	if n := s.DB.Int(t, `SELECT count(*) FROM shipments`); n != 3 {
		t.Errorf("the work ran %d times", n)
	}
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestAReplayThatIsRefusedAgainIsKept(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.Do(event("count", "c-1", "r", ""))
	s.Send(event("count", "c-1", "r", "other content"))
	s.awaitDead(1)
	letter := s.get("/letter?id=2").is(200, "its change was not applied", "still conflicts")
	at := s.preview("/letters", "verb=replay&"+letter.hidden())
	s.carryOut(at, "a try")
	again := s.get(s.await(at, "refused again: conflict").link(`data-label="now"><a`)).is(200, "other content")
	s.get("/attention").is(200, "1 dead-lettered", "kept in the ledger")
	s.carryOut(s.preview("/letters", "verb=drop_letter&"+again.hidden()), "sent anew").is(200, "1 dropped")
	s.await("/", "All is well")
}

func TestPagesShareOneLookAtTheBroker(t *testing.T) {
	t.Parallel()
	s := start(t)
	var connections atomic.Int32
	s.lookLasts = time.Hour
	s.replicaWith(func(c *Config) {
		c.Input.Connect = func() (*azservicebus.Client, error) { connections.Add(1); return s.Bus.Connect() }
	})
	s.await("/", "Queue empty")
	for _, path := range []string{"/", "/attention", "/workers", "/search", "/"} {
		s.get(path).is(200)
	}
	if n := connections.Load(); n != 1 {
		t.Errorf("the pages connected %d times", n)
	}
}

func TestAPauseIsShownAndRecordedOnce(t *testing.T) {
	t.Parallel()
	s := start(t)
	const page = "/pause?operation=count"
	s.ask("POST "+page, "verb=pause&why=", asOperator).is(400, "say why")
	for range 2 {
		s.ask("POST "+page, "verb=pause&why=stocktaking", asOperator).is(303)
	}
	s.Send(event("count", "c-1", "r", ""))
	s.await(page, "count paused", "1 in progress")
	s.get("/").is(200, "Paused: count", "Resume count")
	s.ask("POST "+page, "verb=resume&why=counted", asOperator).is(303)
	s.Do().Completed(`{"refuse":1}`)
	s.get("/log").is(200, "operator token resumed count", "counted", "operator token paused count", "stocktaking")
	if n := s.DB.Int(t, `SELECT count(*) FROM semel.acts`); n != 2 {
		t.Errorf("%d acts are recorded", n)
	}
}

func TestAnErasureTakesTheKeyOutOfActsAndTerms(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.park("refused", "guest-1042", "guest-2000")
	s.carryOut(s.preview("/decide?state=parked", "as=cancel&of=all"), "withdrawn")
	s.Results(2)
	s.fill()
	s.DB.Await(t, `SELECT NOT EXISTS (SELECT FROM semel.outbox)`)
	must(worker.Erase(context.Background(), s.DB.Pool, worker.Erasure{Operation: "count", Key: "guest-1042", Who: "ann", Why: "ticket 7"}))(t)
	const mentions = `SELECT count(*) FROM (SELECT t::text FROM semel.terms t UNION ALL SELECT i::text FROM semel.act_items i) all_of (line) WHERE strpos(line, $1) > 0`
	if gone, kept := s.DB.Int(t, mentions, "guest-1042"), s.DB.Int(t, mentions, "guest-2000"); gone != 0 || kept < 3 {
		t.Errorf("%d rows name the erased key, and %d the other", gone, kept)
	}
	s.get("/search?q=1042").is(200, "No intent fits")
	s.get("/search?q=guest-1042").is(200, "count has a receipt for that key")
	s.get("/log").is(200, "ann erased 1 record", "ticket 7", "cancelled 1 intent")

	// A replica of schema 3 removes an intent, and knows of no terms.
	s.DB.Exec(t, `DELETE FROM semel.intents`)
	if err := (&ledger.Ledger{Pool: s.DB.Pool, Lease: time.Minute}).SweepTerms(t.Context()); err != nil || s.DB.Int(t, `SELECT count(*) FROM semel.terms`) != 0 {
		t.Errorf("terms have outlived their intents: %v", err)
	}
}
