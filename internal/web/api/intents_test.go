package api_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/internal/web/api"
)

const intents = "/v1/intents"

func TestEveryWrappingOfAMessageGetsTheStoredResult(t *testing.T) {
	t.Parallel()
	d := open(t)
	body := event("record", "e", "12345678901234567890.10")
	first := d.post(intents, body).is(200, "status", "completed", "key", "e:record", "duplicate", "false", "result.n", "12345678901234567890.10")
	encoded := base64.StdEncoding.EncodeToString([]byte(body))
	for contentType, wrapped := range map[string]string{
		"text/plain": encoded, "application/x-www-form-urlencoded": strconv.Quote(body), "": "\uFEFF" + body,
		"application/json; charset=utf-8": `{"$content-type":"application/json","$content":"` + encoded + `"}`,
	} {
		d.post(intents, wrapped, "Content-Type", contentType).is(200, "duplicate", "true", "result", first.at("result"))
	}
	d.post(intents+"?operation=record", strings.Replace(body, `"operation":"record",`, "", 1)).is(200, "duplicate", "true")
	d.effects(1)
}

func TestHeadersFillInCorrelationAndTrace(t *testing.T) {
	t.Parallel()
	d := open(t)
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	d.post(intents, event("record", "e", "1", `"correlation":{"action":"Own","workflowRun":""}`), "traceparent", trace,
		"x-ms-workflow-name", "orders", "x-ms-workflow-version", "v7", "x-ms-workflow-run-id", "run-a", "x-ms-workflow-operation-name", "HTTP",
	).is(200, "correlation", `{"action":"Own","workflow":"orders","workflowRun":"run-a","workflowVersion":"v7"}`)
	d.post(intents, event("record", "e", "1"), "x-ms-workflow-run-id", "run-b").is(200, "correlation", `{"workflowRun":"run-b"}`)
	if d.db.Int(t, `SELECT count(*) FROM effects WHERE trace = $1`, trace) != 1 {
		t.Error("the step did not see traceparent")
	}
}

func TestAPostWaitsForWorkThatEndsSoon(t *testing.T) {
	t.Parallel()
	d := open(t)
	answers := make(chan answer, 2)
	for n, run := range []string{"run-a", "run-b"} {
		go func() { answers <- d.post(intents, event("slow", "e", "1"), "x-ms-workflow-run-id", run) }()
		d.db.Await(t, `SELECT count(*) + (SELECT count(*) FROM semel.arrivals) > $1 FROM semel.intents`, n)
	}
	close(d.release)
	for range 2 {
		a := <-answers
		a.is(200, "result.n", "1", "duplicate", strconv.FormatBool(a.at("correlation.workflowRun") == "run-b"))
	}
	d.effects(1)
}

func TestPollingEndsAsThePostWouldHave(t *testing.T) {
	t.Parallel()
	d := open(t, noWait)
	first := d.post(intents, event("slow", "e", "1"), "x-ms-workflow-run-id", "run-a").is(202, "status", "in_progress")
	second := d.post(intents, event("slow", "e", "1"), "x-ms-workflow-run-id", "run-b").is(202)
	bare := d.post(intents, event("slow", "e", "1")).is(202)
	failing := d.post(intents, event("slow", "f", "-1")).is(202)
	if got := d.get(first.header.Get("Location")).is(202).header.Get("Location"); !strings.HasPrefix(got, d.url+"/v1/intents/slow/e?sig=") {
		t.Errorf("the Location is %q", got)
	}
	second = d.get(second.header.Get("Location")).is(202)
	close(d.release)
	d.follow(first).is(200, "result.n", "1", "duplicate", "false", "correlation.workflowRun", "run-a")
	d.follow(second).is(200, "result.n", "1", "duplicate", "true", "correlation.workflowRun", "run-b")
	d.follow(bare).is(200, "duplicate", "true", "correlation", "")
	d.follow(failing).is(422, "status", "failed_final", "error.reason", "rejected")
	d.get("/v1/intents/slow/e?duplicate=true&correlation=WzFd").is(400)
	d.effects(1)
}

func TestKeysSurviveTheLocation(t *testing.T) {
	t.Parallel()
	d := open(t, noWait)
	keys := []string{"a/b", "a%2Fb", "a%252Fb", "/", "a//b/", "x/../y", `a\b`, ".", "..", "%2e", "100%", "a:b", "a%3Ab", "a b+c?d#e&f", "zoé\x01ü", strings.Repeat("k", 300)}
	var pending []answer
	for n, key := range keys {
		pending = append(pending, d.post(intents, event("slow", key, strconv.Itoa(n))).is(202))
	}
	close(d.release)
	for n, a := range pending {
		d.follow(a).is(200, "key", a.at("key"), "result.n", strconv.Itoa(n))
		d.get("/v1/intents/slow/"+strings.ReplaceAll(url.PathEscape(a.at("key")), ".", "%2E")).is(200, "result.n", strconv.Itoa(n))
		if u, err := url.Parse(a.header.Get("Location")); err != nil || path.Dir(u.Path) != "/v1/intents/slow" || path.Clean(u.Path) != u.Path {
			t.Errorf("a proxy that decodes and cleans paths would change %v: %v", u, err)
		}
	}
	d.get("/v1/intents/SLOW/A/B").is(200, "key", "a/b")
	d.get("/v1/intents/slow/%00%ff").is(404)
}

func TestTheLocationIsWhereTheSenderCanReach(t *testing.T) {
	t.Parallel()
	public, err := api.ParsePublicURL("https://gateway.example/semel/")
	if err != nil {
		t.Fatal(err)
	}
	behindIngress, behindGateway := open(t, noWait), open(t, noWait, func(cfg *api.Config) { cfg.PublicURL = public })
	for d, want := range map[*door]string{behindIngress: strings.Replace(behindIngress.url, "http", "https", 1), behindGateway: "https://gateway.example/semel"} {
		a := d.post(intents, event("slow", "e", "1"), "X-Forwarded-Proto", "https", "X-Forwarded-Host", "elsewhere.example")
		if got := a.header.Get("Location"); !strings.HasPrefix(got, want+"/v1/intents/slow/e?sig=") {
			t.Errorf("the Location is %q, want it under %s", got, want)
		}
	}
}

func TestWhatNoRetryCuresGetsAStatusThatIsNotRetried(t *testing.T) {
	t.Parallel()
	d := open(t)
	for _, duplicate := range []string{"false", "true"} {
		d.post(intents, event("record", "e", "-1")).is(422, "status", "failed_final", "error.reason", "rejected", "error.step", "insert", "duplicate", duplicate).says("check constraint")
	}
	d.get("/v1/intents/record/e:record").is(422, "error.reason", "rejected")
	d.post(intents, event("record", "e", "2")).is(409, "error.reason", "conflict", "status", "409").says("data.n")
	d.post(intents, event("nope", "e", "1")).is(404, "error.reason", "unknown_operation").says("record")
	d.post(intents, event("record", " ", "1")).is(400, "error.reason", "invalid").says("eventId")
	d.post(intents, event("mail", "e", "1")).is(400).says("/v1/claims")
	d.post(intents, `{"operation":`).is(400).says("cut short")
	d.post(intents, "").is(400).says("empty")
	d.get("/v1/intents/record/other").is(404)
	d.get("/v1/intents/nope/e").is(404)
	d.get("/v1/nothing").is(404)
	if allow := d.get(intents).is(405).header.Get("Allow"); allow != http.MethodPost {
		t.Errorf("Allow is %q", allow)
	}
	d.effects(0)
}

func TestOneEventByQueueAndByHTTPAtOnceHasOneEffect(t *testing.T) {
	t.Parallel()
	d := open(t)
	const events = 20
	client, err := d.bus.Connect()
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close(t.Context())
	sender, err := client.NewSender("intents", nil)
	if err != nil {
		t.Fatal(err)
	}
	byHTTP := map[string]answer{}
	for n := range events {
		body := event("record", fmt.Sprint("e", n), strconv.Itoa(n))
		var queued sync.WaitGroup
		queued.Go(func() {
			if err := sender.SendMessage(t.Context(), &azservicebus.Message{Body: []byte(body), ReplyTo: new("replies")}, nil); err != nil {
				t.Error(err)
			}
		})
		// Each side wins some of the races.
		if n%2 == 1 {
			queued.Wait()
		}
		a := d.post(intents, body).is(200)
		byHTTP[a.at("key")] = a
		queued.Wait()
	}
	for _, m := range d.bus.Receive(t, "replies", events) {
		reply := answer{t: t, body: m.Body}
		byHTTP[reply.at("key")].is(200, "result", reply.at("result"), "finishedAt", reply.at("finishedAt"), "duplicate", strconv.FormatBool(reply.at("duplicate") == "false"))
	}
	d.effects(events)
	d.db.Await(t, `SELECT NOT EXISTS (SELECT FROM semel.outbox)`)
	d.bus.Await(t, "results", func(s localbus.Stats) bool { return s.Active == events })
}

func TestWhilePostgresIsAwayTheAnswerIsToComeBack(t *testing.T) {
	t.Parallel()
	d := open(t, func(cfg *api.Config) { cfg.LedgerTimeout = time.Hour })
	token := d.post(claims, event("mail", "e", "1")).at("token")
	d.proxy.Down()
	// The first meets the outage in the worker, and the second at the door.
	for range 2 {
		d.post(intents, event("record", "e", "1")).is(503, "error.reason", "unavailable")
	}
	d.get("/v1/intents/record/e:record").is(503)
	d.post(claims, event("mail", "e", "1")).is(503)
	d.post(claims+"/"+token+"/complete", "").is(503)
	d.proxy.Up()
	d.until("intake to resume", func() bool { return d.post(intents, event("record", "e", "1")).code == http.StatusOK })
	d.effects(1)
	if log := d.log.String(); strings.Contains(log, token) || strings.Contains(log, senderToken) {
		t.Errorf("a token is in the log:\n%s", log)
	}
}

func TestASilentPostgresIsGivenUpOn(t *testing.T) {
	t.Parallel()
	d := open(t, noWait, func(cfg *api.Config) { cfg.LedgerTimeout = 50 * time.Millisecond })
	d.proxy.Blackhole()
	defer d.proxy.Down()
	d.post(intents, event("record", "e", "1")).is(503)
	d.get("/v1/intents/record/e:record").is(503)
}

func TestAMessageForANewerReplicaHasNothingToPoll(t *testing.T) {
	t.Parallel()
	d := open(t)
	if _, err := (&ledger.Ledger{Pool: d.db.Pool, Lease: patience}).Register(t.Context(), "newer", ledger.Registration{KeyRecipe: "recipe"}); err != nil {
		t.Fatal(err)
	}
	d.post(intents, event("newer", "e", "1")).is(503).says("newer replica")
}
