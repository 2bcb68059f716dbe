package worker_test

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/outbox"
	"github.com/semel/semel/worker"
)

var hexText, base64Text = regexp.MustCompile(`\\x[0-9a-f]+`), regexp.MustCompile(`[A-Za-z0-9+/]{12,}={0,2}`)

// tablesWith names the tables of the schema that hold a value in any letter case, also as bytea or base64.
func (w *world) tablesWith(value string) (found []string) {
	w.Helper()
	for table := range strings.FieldsSeq(w.text(`SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_tables WHERE schemaname = 'semel'`)) {
		dump := w.text(`SELECT string_agg(t::text, ' ') FROM ` + pgx.Identifier{"semel", table}.Sanitize() + ` t`)
		for _, text := range hexText.FindAllString(dump, -1) {
			raw, _ := hex.DecodeString(text[2:])
			dump += " " + string(raw)
		}
		for _, text := range base64Text.FindAllString(dump, -1) {
			raw, _ := base64.StdEncoding.DecodeString(text)
			dump += " " + string(raw)
		}
		if strings.Contains(strings.ToLower(dump), strings.ToLower(value)) {
			found = append(found, table)
		}
	}
	return found
}

func (w *world) dumpLacks(values ...string) {
	w.Helper()
	for _, value := range values {
		if tables := w.tablesWith(value); tables != nil {
			w.Errorf("%q is still in %v", value, tables)
		}
	}
}

// erases checks what came of an erasure, such as "2 intents, 1 messages, 1 left".
func (w *world) erases(e worker.Erasure, want string) worker.Erased {
	w.Helper()
	e.Who, e.Why = "the privacy team", "ticket 4711"
	done, err := worker.Erase(w.Context(), w.db.Pool, e)
	if err != nil {
		w.Fatal(err)
	}
	got := fmt.Sprint(done.Intents, " intents")
	for i, n := range []int{done.Messages, len(done.Left), done.Unexamined} {
		if n > 0 {
			got += fmt.Sprint(", ", n, " ", []string{"messages", "left", "unexamined"}[i])
		}
	}
	if got != want {
		w.Errorf("erased %s, want %s: %+v", got, want, done.Left)
	}
	return done
}

// deferMessage stores a message as a replica does that cannot key it. No replica will take it.
func (w *world) deferMessage(body string, refused bool) {
	w.Helper()
	l, id := &ledger.Ledger{Pool: w.db.Pool, Lease: patience}, uuid.New()
	w.db.Exec(w, `ALTER TABLE semel.deferred ALTER due_at SET DEFAULT 'infinity'`)
	_, err := l.Defer(w.Context(), "op", ledger.Inbound{Body: []byte(body), Origin: machine.Origin{ID: id}})
	if err == nil && refused {
		err = l.SettleDeferred(w.Context(), nil, map[uuid.UUID]string{id: "refused: " + body}, nil)
	}
	if err != nil {
		w.Fatal(err)
	}
}

// profile copies a person's values to wherever the ledger keeps any. Its first call for each key fails.
func profile() worker.Operation {
	var tried sync.Map
	look := worker.Call{Idempotency: worker.Natural, Do: func(_ context.Context, in *worker.Intent) (any, error) {
		if _, again := tried.LoadOrStore(in.Key, true); !again {
			return nil, worker.RetryAfter(fmt.Errorf("no line for %v", data(in, "phone")), 0)
		}
		return in.Body["data"], nil
	}}
	echo := statement(`SELECT $1::text AS email`, func(in *worker.Intent) []any { return []any{data(in, "email")} })
	o := op(worker.Step{Name: "look", Do: look}, sqlStep("write"), worker.Step{Name: "echo", Do: echo})
	o.Key, o.Version = []worker.Field{worker.Path("data.email"), worker.Path("entityVersion")}, worker.Path("entityVersion")
	o.Entity, o.Subject, o.Redact = worker.Path("data.email"), worker.Path("data.email"), []string{"data.iban"}
	return o
}

func person(name string, version, n int) string {
	return fmt.Sprintf(`{"operation":"op","eventId":"event-of-%[1]s","entityVersion":%d,"correlation":{"workflowRun":"run-of-%[1]s"},
		"data":{"email":"%[1]s@example.com","phone":"phone-of-%[1]s","iban":"iban-of-%[1]s","n":%[3]d}}`, name, version, n)
}

// live gives a person three intents: one with a copy and a conflict, one superseded, and one that a person marked done.
func (w *world) live(r *replica, name string) {
	w.Helper()
	w.send(person(name, 5, 1), person(name, 5, 1))
	w.expect("completed")
	w.meetsConflict(r, person(name, 5, 2), "data.n")
	w.send(person(name, 3, 1))
	equal(w, "superseded", w.expect("completed").Superseded, true)
	w.send(person(name, 6, -1))
	_, err := worker.Resolve(w.Context(), w.db.Pool, worker.Decision{
		Operation: "op", Key: w.expect("rejected").Key, As: worker.AsDone, Who: "test", Why: name + " rang", Output: []byte(`"` + name + `"`)})
	if err != nil {
		w.Fatal(err)
	}
	w.expect("completed")
	w.setVersion("op", name+"@example.com", "6")
	w.deferMessage(person(name, 5, 3), true)
}

func TestErasingLeavesNoValueAndKeepsTheGuarantees(t *testing.T) {
	for _, name := range []string{"subject", "subject, hashed", "key", "key, hashed", "subject, rekeyed"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			o := profile()
			if strings.Contains(name, "hashed") {
				o.HashKey, o.BodyRetention = true, time.Hour
			}
			r := w.start(o)
			w.live(r, "quixote")
			w.live(r, "zsofia")
			tables := "arrivals attempts decisions deferred intents steps version_changes versions"
			switch {
			case o.HashKey:
				w.age(2 * time.Hour)
				w.sweptTo(r, `NOT EXISTS (SELECT FROM semel.intents WHERE body IS NOT NULL)`)
			case strings.Contains(name, "rekeyed"):
				r.stop()
				o.Key, tables = append(o.Key, worker.Path("eventId")), "aliases "+tables
				cfg := w.config(o)
				cfg.Pool = w.db.Pool
				next, err := worker.New(cfg)
				if err := errors.Join(err, next.AcceptKeys(w.Context(), "op")); err != nil {
					t.Fatal(err)
				}
				r = w.start(o)
			}
			equal(w, "tables before", strings.Join(w.tablesWith("quixote"), " "), tables)

			file := []worker.Operation{o}
			if strings.HasPrefix(name, "key") {
				w.erases(worker.Erasure{Operation: "OP", Key: "quixote@example.com:5", Operations: file}, "1 intents, 1 messages")
				w.dumpLacks("quixote@example.com:5")
				w.erases(worker.Erasure{Operation: "op", Key: "quixote@example.com:6", Operations: file}, "1 intents")
				w.erases(worker.Erasure{Operation: "op", Key: "Quixote@example.com:3", Operations: file}, "1 intents")
				w.erases(worker.Erasure{Operation: "op", Key: "quixote@example.com:3", Operations: file}, "0 intents")
			} else {
				w.erases(worker.Erasure{Subject: "quixote@example.com", Operations: file, DryRun: true}, "3 intents, 1 messages")
				equal(w, "tables after a dry run", strings.Join(w.tablesWith("quixote"), " "), tables)
				equal(w, "records of a dry run", w.db.Int(w, `SELECT count(*) FROM semel.erasures`), 0)
				w.erases(worker.Erasure{Subject: " Quixote@Example.com", Operations: file}, "3 intents, 1 messages")
				w.erases(worker.Erasure{Subject: "quixote@example.com", Operations: file}, "0 intents")
			}
			w.dumpLacks("quixote")
			equal(w, "the other's tables", strings.Join(w.tablesWith("zsofia"), " "), tables)
			equal(w, "the other's intents", w.db.Int(w, `SELECT count(*) FROM semel.intents`), 3)
			equal(w, "the record", w.text(`SELECT concat_ws(' ', who, why, sum(intents), sum(messages)) FROM semel.erasures GROUP BY who, why`),
				"the privacy team ticket 4711 3 1")

			w.meetsReceipt(r, person("quixote", 5, 1))
			w.meetsReceipt(r, person("quixote", 6, -1))
			w.meetsConflict(r, person("quixote", 5, 2), "other content")
			w.dumpLacks("quixote")
			w.send(person("quixote", 4, 1))
			equal(w, "an older version is superseded", w.expect("completed").Superseded, true)
			equal(w, "effects", w.effectCount(), 2)
		})
	}
}

func about(o worker.Operation, path string) worker.Operation {
	o.Subject = worker.Path(path)
	return o
}

func TestErasingListsWhatHasNotEnded(t *testing.T) {
	w := newWorld(t)
	release := make(chan struct{})
	wait := worker.Step{Name: "wait", Do: worker.Call{Do: func(ctx context.Context, in *worker.Intent) (any, error) {
		if in.Key == "running" {
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return nil, nil
	}}}
	o := about(op(wait, sqlStep("a")), "who")
	w.start(o)
	const who = `"who":"quixote"`
	w.send(event("done", 1, who), event("k", -1, who))
	w.drain("results", 2)
	w.bus.Inject("results", localbus.SendBusy, localbus.UntilCleared)
	w.send(event("unsent", 1, who), event("running", 1, who), event("other", 1, `"who":"quixote2"`))
	w.db.Await(w, `SELECT count(*) = 5 AND count(finished_at) = 4 FROM semel.intents`)
	w.deferMessage(event("deferred", 1, who), false)

	e := worker.Erasure{Subject: "quixote", Operations: []worker.Operation{o}}
	left := fmt.Sprint(w.erases(e, "1 intents, 4 left").Left)
	for _, text := range []string{"has yet to run", "k it is neither completed nor cancelled (rejected)", "running it is neither", "unsent outbox row"} {
		equal(w, left+" says "+text, strings.Contains(left, text), true)
	}
	close(release)
	w.bus.Clear("results")
	w.decide(worker.AsCancel, "")
	w.drain("results", 4)
	w.db.Exec(w, `UPDATE semel.deferred SET refusal = 'no'`)
	w.erases(e, "3 intents, 1 messages")
	w.dumpLacks(`"quixote"`)
	equal(w, "effects", w.effectCount(), 4)
}

func TestErasingTellsWhoseAnUnsentMessageIs(t *testing.T) {
	w := newWorld(t)
	publish := worker.Statement{Build: func(in *worker.Intent) (worker.Effect, error) {
		return worker.Effect{Publish: []outbox.Message{{Destination: "events", Body: fmt.Append(nil, "hello ", in.Body["who"])}}}, nil
	}}
	r := w.start(about(op(worker.Step{Name: "tell", Do: publish}), "who"))
	w.submit(r, event("sent", 1, `"who":"customer-7"`))
	w.settled()
	w.bus.Inject("events", localbus.SendBusy, localbus.UntilCleared)
	w.submit(r, event("unsent", 1, `"who":"customer-71"`))
	w.erases(worker.Erasure{Subject: "customer-7"}, "1 intents")
	w.db.Await(w, `SELECT count(*) = 1 FROM semel.outbox`)
	equal(w, "what it holds back", w.erases(worker.Erasure{Subject: "customer-71", DryRun: true}, "0 intents, 1 left").Left[0].Key, "unsent")
	w.outlive(r)
	left := w.erases(worker.Erasure{Subject: "Customer-71", DryRun: true}, "0 intents, 1 left").Left
	equal(w, "a row that has outlived its intent", strings.Contains(fmt.Sprint(left), "outbox row"), true)
}

func TestErasingFindsIntentsFromBeforeTheSubject(t *testing.T) {
	w := newWorld(t)
	o, same := op(sqlStep("a")), byEntity("same", sqlStep("a"))
	o.BodyRetention, same.BodyRetention = time.Hour, time.Hour
	r := w.start(o, same)
	const ann, bob = "001A000001aBcDe", "001A000001AbCdE"
	w.submit(r, event("dropped", 1, `"who":"`+ann+`"`))
	w.submit(r, `{"operation":"same","eventId":"ann","entityId":"`+ann+`","data":{}}`)
	w.submit(r, `{"operation":"same","eventId":"bob","entityId":"`+bob+`","data":{}}`)
	w.settled()
	w.age(2 * time.Hour)
	w.sweptTo(r, `NOT EXISTS (SELECT FROM semel.intents WHERE body IS NOT NULL)`)
	w.submit(r, event("whole", 1, `"who":"`+ann+`"`))
	w.submit(r, event("bob", 1, `"who":"`+bob+`"`))
	w.settled()
	_, err := worker.Erase(w.Context(), w.db.Pool, worker.Erasure{Subject: ann, Who: "a", Why: "b"})
	equal(w, "refused with no subject", contains(err, "has a subject"), true)
	r.stop()

	file := []worker.Operation{about(o, "who"), about(same, "entityId")}
	w.start(file...)
	w.erases(worker.Erasure{Subject: ann}, "1 intents, 3 unexamined")
	w.erases(worker.Erasure{Subject: ann, Operations: file}, "1 intents, 1 unexamined")
	equal(w, "intents", w.text(`SELECT string_agg(key, ' ' ORDER BY key) FROM semel.intents`), "bob bob:same dropped")
}

func TestErasingDoesNotTrustASubjectThatWasCorrected(t *testing.T) {
	w := newWorld(t)
	r := w.start(about(op(sqlStep("a")), "order"))
	w.submit(r, event("theirs", 1, `"order":1,"customer":7`))
	w.submit(r, event("anothers", 1, `"order":7,"customer":2`))
	w.submit(r, event("moved", 1, `"order":7`))
	w.settled()
	done := w.erases(worker.Erasure{Subject: "7", Operations: []worker.Operation{about(op(sqlStep("a")), "customer")}}, "2 intents, 1 left")
	equal(w, "listed", done.Left[0].Key, "anothers")
}

func TestAMessageCanHaveManySubjectsOrNone(t *testing.T) {
	w := newWorld(t)
	o, none := op(sqlStep("a")), op(sqlStep("a"))
	none.Name, o.Subject = "none", worker.Field{Name: "people", Read: func(r *worker.Request) (any, error) {
		return []any{r.Body["from"], r.Body["to"], []string{"everyone"}}, nil
	}}
	r := w.start(o, none)
	w.send(event("a", 1, `"from":7,"to":["bob",null]`), event("b", 1, `"to":["7"," "]`), event("c", 1, `"to":"77"`), event("d", 1))
	w.drain("results", 4)
	equal(w, "passed over", fmt.Sprint(w.erases(worker.Erasure{Subject: "7"}, "2 intents").WithoutSubject), "[none]")
	w.erases(worker.Erasure{Subject: "bob"}, "0 intents")
	w.erases(worker.Erasure{Subject: "everyone"}, "2 intents")
	_, err := r.Submit(w.Context(), worker.Message{Body: []byte(event("e", 1, `"to":{"id":7}`))})
	equal(w, "an object is refused", contains(err, "people"), true)
}

func TestErasingWithoutTheFileKeepsAnObservedKeyOpenToAnyContent(t *testing.T) {
	w := newWorld(t)
	r := w.start(op(sqlStep("a")))
	w.submit(r, `{"operation":"op","idempotencyKey":"k","observe":true}`)
	w.settled()
	w.erases(worker.Erasure{Operation: "op", Key: "k"}, "1 intents")
	w.meetsReceipt(r, event("k", 1))
}

func TestErasingUnderDuplicateTrafficDoublesNothing(t *testing.T) {
	w := newWorld(t)
	o := about(op(sqlStep("a")), "operation")
	o.Entity = worker.Path("operation")
	w.start(o)
	bodies := events(90)
	w.send(bodies...)
	w.bus.Await(w, "results", func(s localbus.Stats) bool { return s.Active == len(bodies) })
	w.settled()
	for range 10 {
		w.send(bodies...)
	}
	w.erases(worker.Erasure{Subject: "op"}, "90 intents")
	w.send(bodies...)
	w.once(len(bodies))
	equal(w, "arrivals", w.db.Int(w, `SELECT count(*) FROM semel.arrivals`), 0)
}

func TestErasingRefusesWhatItCannotRecordOrFind(t *testing.T) {
	w := newWorld(t)
	w.start(about(op(sqlStep("a")), "who"))
	for want, e := range map[string]worker.Erasure{
		"either a subject":    {Subject: "a", Operation: "op", Key: "k", Who: "a", Why: "b"},
		"name either":         {Subject: " ", Who: "a", Why: "b"},
		"a code chooses":      {Subject: "a", Which: "b", Who: "a", Why: "b"},
		"who made it, and":    {Subject: "a", Who: "a"},
		"the reason is kept":  {Subject: "ann@example.com", Who: "a", Why: "Ann@example.com asked"},
		"who made it is kept": {Subject: "ann@example.com", Who: "ann@example.com", Why: "b"},
		"no worker has":       {Operation: "other", Key: "k", Who: "a", Why: "b"},
		"neither an intent":   {Operation: "op", Key: "k", Who: "a", Why: "b"},
	} {
		_, err := worker.Erase(w.Context(), w.db.Pool, e)
		if !contains(err, want) || !errors.Is(err, worker.ErrInvalidDecision) && !errors.Is(err, worker.ErrNotFound) {
			w.Errorf("%+v gave %v, want %q", e, err, want)
		}
	}
	equal(w, "records", w.db.Int(w, `SELECT count(*) FROM semel.erasures`), 0)
}
