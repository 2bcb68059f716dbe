package console

import (
	"fmt"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/semel/semel/internal/ledger"
)

const searched = `
results: results
operations:
  ship:
    key: [body.eventId, body.data.line]
    steps: [{name: record, sql: SELECT 1}]
  bill:
    entity: body.data.customer
    steps: [{name: record, sql: SELECT 1}]
  hire:
    key: [body.eventId]
    entity: body.data.customer
    redact: [data.customer]
    steps: [{name: record, sql: SELECT 1}]
`

// fill gives every intent its terms now, by making all of them older than any open transaction.
func (s *site) fill() {
	s.DB.Exec(s.t, `UPDATE semel.intents SET arrived_at = arrived_at - interval '10 minutes'`)
	for s.DB.Int(s.t, `SELECT count(*) FROM semel.intents i WHERE NOT EXISTS (SELECT FROM semel.terms WHERE key = i.key)`) > 0 {
		if err := s.console.updateIndex(s.t.Context()); err != nil {
			s.t.Fatal(err)
		}
	}
}

func TestAnIntentIsFoundByAPartOfItsKeyBeforeAndAfterItHasTerms(t *testing.T) {
	t.Parallel()
	s := startWith(t, searched, "")
	const guid = "3f2b8c1e-9a4d-4e6f-b7c2-5d1e8f0a9b3c"
	for _, m := range [][4]string{
		{"ship", "order-1042", "08584712", ""}, {"ship", "order-10420", "08584999", ""}, {"ship", "Order-2042", "r", ""},
		{"ship", "SO0007731", "r", ""}, {"ship", "MÜLLER-Ärger_55", "r", ""}, {"bill", guid, "r", "acme-9001"}, {"hire", "h-7", "r", "secret-person"},
		{"ship", "urn:sale:5150", "r", ""}, {"ship", "vat19%6161", "r", ""},
	} {
		s.Do(fmt.Sprintf(`{"operation": %q, "eventId": %q, "correlation": {"workflowRun": %q}, "data": {"line": 1, "customer": %q}}`, m[0], m[1], m[2], m[3]))
	}
	for _, when := range []string{"before", "after"} {
		for typed, want := range map[string][]string{
			"1042": {"order-1042:1", "order-10420:1"}, "order-2042": {"order-2042:1"}, " ORDER 2042 ": {"order-2042:1"}, "2042:1": {"order-2042:1"},
			"order-10": {"order-10420:1", "order-1042:1"}, "7731": {"so0007731:1"}, "0007731": {"so0007731:1"}, "so00": {"so0007731:1"},
			"ärger": {"müller-ärger_55:1"}, "MÜLL": {"müller-ärger_55:1"}, "3F2B8C": {guid + ":bill"}, guid + ":bill": {guid + ":bill"},
			guid[:35] + "d": nil, "085847": {"order-1042:1"}, "9001": {guid + ":bill"}, "042": nil, "%": nil, "'": nil,
			"5150": {"urn%3Asale%3A5150:1"}, "sale:51": {"urn%3Asale%3A5150:1"}, "urn%3Asale": {"urn%3Asale%3A5150:1"}, "6161": {"vat19%256161:1"},
			// A masked id is found only by one who knows all of it.
			"secret-person": {"h-7"}, "secret-pers": nil, "person": nil,
		} {
			if got := s.get("/search?q=" + url.QueryEscape(typed)).is(200).keys(); !slices.Equal(got, want) {
				t.Errorf("%s the terms, %q finds %q, want %q", when, typed, got, want)
			}
		}
		s.get("/search?q=1042&operation=bill").lists(0)
		s.get("/search?q=1042&state=parked").lists(0)
		if when == "before" {
			s.fill()
		}
	}
}

func TestASearchPagesAndSaysWhenItHasStopped(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.park("", append(keys("c-7", ledger.MaxMatches+20), "c-7")...)
	s.fill()
	var found []string
	page := s.get("/search?q=c-7").is(200, "some may be missing")
	for found = page.keys(); len(page.keys()) == 50 && len(found) < ledger.MaxMatches; found = append(found, page.keys()...) {
		page = s.get(page.link(`rel="next"`))
	}
	if first := found[0]; first != "c-7" || len(slices.Compact(slices.Sorted(slices.Values(found)))) != ledger.MaxMatches {
		t.Errorf("%d were found, first %s", len(found), first)
	}
	s.get("/search?q=c-721").is(200).lacks("some may be missing").lists(11)
}

func TestALongKeyIsFoundAmongManyThatStartAlike(t *testing.T) {
	t.Parallel()
	s := start(t)
	const alike = "sales-order-confirmation-"
	s.park("", keys(alike, ledger.MaxMatches+20)...)
	s.park("", alike+"7001-eu")
	s.fill()
	s.get("/search?q=" + alike + "7001").lists(1)
}

func TestTermsStopShortOfATransactionThatIsStillOpen(t *testing.T) {
	t.Parallel()
	s := start(t)
	l := &ledger.Ledger{Pool: s.DB.Pool, Lease: time.Minute}
	open := must(l.Begin(t.Context(), ledger.Opening{Operation: "count"}))(t)
	s.Do(event("count", "c-1", "r", ""))
	hasty := &ledger.Ledger{Pool: s.DB.Pool, Lease: 2 * time.Second}
	s.DB.Await(t, `SELECT arrived_at < now() - interval '2 seconds' FROM semel.intents`)
	must(hasty.FillTerms(t.Context(), "count"))(t)
	if n := s.DB.Int(t, `SELECT count(*) FROM semel.terms_filled`); n != 0 {
		t.Error("the terms have passed an intent that may yet commit")
	}
	open.Close(t.Context())
	for s.DB.Int(t, `SELECT count(*) FROM semel.terms`) == 0 {
		must(hasty.FillTerms(t.Context(), "count"))(t)
	}
}
