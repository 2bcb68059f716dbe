package worker_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/semel/semel/worker"
)

var byEvent, byOrder = billing("op", "eventId"), billing("op", "data.order")

func TestCopiesWithDifferentOldKeysBecomeOne(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "e1", "o1"), bill("op", "e2", "o1"), bill("op", "e3", "o2"))
	dry := w.rekey(byOrder, worker.Rekeying{DryRun: true})
	equal(w, "the dry run", fmt.Sprint(dry.Intents, dry.Merged, dry.Merges), "3 1 [{e2 e1}]")
	equal(w, "what it changed", w.db.Int(t, `SELECT (SELECT count(*) FROM semel.aliases) + count(*) FROM semel.recipes`), 0)
	w.wontStart(w.config(byOrder), "semel keys accept op")

	r := w.accepted(byOrder)
	equal(w, "the duplicate's key", w.repeats(r, bill("op", "e2", "o1"), bill("op", "e9", "o1")).Key, "e1")
	w.clashes(r, `{"operation":"op","eventId":"e3","data":{"order":"o2","n":1}}`)
	w.runsAsNew(r, bill("op", "e1", "o3"))
	if got, err := r.Lookup(t.Context(), "op", "o2", 0); err != nil || got.Key != "e3" {
		t.Errorf("the new key finds %+v, %v", got, err)
	}
	r.stop()

	waysToAge["receipts"](w, byOrder)
	r = w.start(byOrder)
	w.repeats(r, bill("op", "e8", "o1"), bill("op", "e8", "o2"), bill("op", "e8", "o3"))
	w.clashes(r, `{"operation":"op","eventId":"e3","data":{"order":"o2","n":1}}`)
	w.drain("results", 4)
	equal(w, "effects", w.trail(), "o1 o1 o2 o3")
}

func TestAReceiptIsFoundByTheKeysThatItsWorkWasKnownBy(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "e1", "o1"), bill("op", "e2", "o1"), bill("op", "e3", "o1"), bill("op", "e4", "o2"))
	r := w.accepted(byOrder)
	// The third joins a receipt that is there already.
	w.db.Exec(t, `UPDATE semel.intents SET finished_at = now() + interval '30 days' WHERE key = 'e3'`)
	w.age(91 * oneDay)
	w.sweptToRows(r, 1, 2)
	w.outlive(r)
	for _, key := range []string{"e1", "e2", "e3", "e4", "o1", "o2"} {
		got, err := r.Lookup(t.Context(), "op", key, 0)
		equal(w, "the look-up", fmt.Sprint(got.Key, " ", got.Status, " ", got.ResultOmitted, " ", err), key+" completed true <nil>")
	}
	// Under the new recipe, an old key is nobody's.
	w.runsAsNew(r, bill("op", "e9", "e1"))
	got, err := r.Lookup(t.Context(), "op", "e1", 0)
	equal(w, "the look-up of the new work", fmt.Sprint(got.Status, " ", got.ResultOmitted, " ", err), "completed false <nil>")
}

func TestKeysWithNoMessageProtectThroughPreviousKeys(t *testing.T) {
	for name, age := range waysToAge {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.served(byEvent, bill("op", "e1", "o1"))
			age(w, byEvent)
			equal(w, "lost in a dry run", w.rekey(byOrder, worker.Rekeying{DryRun: true}).Lost, 1)
			if err := w.unrun(byOrder).AcceptKeys(t.Context(), "op"); !errors.Is(err, worker.ErrWouldForget) {
				t.Fatalf("got %v, want it refused", err)
			}

			both := previously(byOrder, "eventId")
			equal(w, "found through previous_keys", w.rekey(both, worker.Rekeying{}).Previous, 1)
			r := w.start(both)
			w.repeats(r, bill("op", "e1", "o1"))
			// The old key was too wide, and is this one's by chance.
			w.runsAsNew(r, bill("op", "e1", "o2"))
			w.runsAsNew(r, bill("op", "e2", "e1"))
			w.repeats(r, bill("op", "e3", "e1"))
			w.once(3)
			r.stop()

			w.wontStart(w.config(byOrder), "--forget")
			equal(w, "forgotten", w.rekey(byOrder, worker.Rekeying{Forget: true}).Lost, 1)
			w.runsAsNew(w.start(byOrder), bill("op", "e1", "o1"))
		})
	}
}

func TestARecipeCanComeBack(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "e1", "o1"))
	w.rekey(byOrder, worker.Rekeying{})
	waysToAge["dropped bodies"](w, byOrder)
	w.served(byOrder, bill("op", "e2", "o2"))

	r := w.accepted(byEvent)
	w.repeats(r, bill("op", "e1", "o1"), bill("op", "e2", "o2"))
	w.runsAsNew(r, bill("op", "o2", "o3"))
	r.stop()
	w.repeats(w.accepted(byOrder), bill("op", "e9", "o1"), bill("op", "e9", "o2"), bill("op", "e9", "o3"))
	w.once(3)
}

func TestKeysSurviveHashingAndCaseInBothDirections(t *testing.T) {
	w := newWorld(t)
	var sent []string
	for n, rule := range []worker.PreviousKey{{}, {HashKey: true}, {HashKey: true, CaseSensitive: true}, {CaseSensitive: true}, {}} {
		o := byEvent
		o.HashKey, o.CaseSensitive = rule.HashKey, rule.CaseSensitive
		r := w.accepted(o)
		w.repeats(r, sent...)
		sent = append(sent, bill("op", fmt.Sprint("Gv7qJ", n), fmt.Sprint("o", n)))
		w.runsAsNew(r, sent[len(sent)-1])
		if rule.CaseSensitive && !rule.HashKey {
			// Its key is the text under which the first is stored.
			sent = append(sent, bill("op", "gv7qj0", "lower"))
			w.runsAsNew(r, sent[len(sent)-1])
		}
		w.settled()
		r.stop()
	}
	w.once(6)
}

func TestNewWorkRunsOnceThoughItsKeyIsAnOldOne(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "1", "2"), bill("op", "2", "7"))
	r := w.accepted(byOrder)
	w.start(byOrder)
	for range 20 {
		w.send(bill("op", "3", "1"), bill("op", "1", "2"), bill("op", "2", "7"))
	}
	w.once(3)
	apart := w.repeats(r, bill("op", "4", "1")).Key
	if got, err := r.Lookup(t.Context(), "op", apart, 0); err != nil || got.Key != apart || apart == "1" {
		t.Errorf("the key %s finds %+v, %v", apart, got, err)
	}
}

func TestAFingerprintMayChangeWithTheKey(t *testing.T) {
	for name, age := range waysToAge {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			was, now := byEvent, previously(billing("op", "ref"), "eventId")
			was.FingerprintAlso, now.PreviousKeys[0].FingerprintAlso = keyPaths("ref"), keyPaths("ref")
			aged, whole := bill("op", "e1", "o1", `"ref":"r1"`), bill("op", "e2", "o2", `"ref":"r2"`)
			w.served(was, aged)
			age(w, was)
			w.served(was, whole)
			r := w.accepted(now)
			w.repeats(r, aged, whole)
			w.clashes(r, bill("op", "e2", "other", `"ref":"r2"`))
			w.runsAsNew(r, bill("op", "e1", "o3", `"ref":"r3"`))
			w.once(3)
		})
	}
}

func TestAnObservationProtectsOnlyUnderItsOwnRecipe(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, `{"operation":"op","eventId":"1","observe":true}`)
	both := previously(byOrder, "eventId")
	r := w.accepted(both)
	w.repeats(r, bill("op", "1", "o1"))
	w.runsAsNew(r, bill("op", "e2", "1"))
	r.stop()
	waysToAge["receipts"](w, both)
	w.repeats(w.start(both), bill("op", "1", "o1"))
	equal(w, "effects", w.trail(), "1")
}

func TestATwinThatHadNotBegunWaitsForAPerson(t *testing.T) {
	w := newWorld(t)
	r := w.start(byEvent)
	w.runsAsNew(r, bill("op", "e1", "o1"))
	w.expect("completed")
	w.pauseOperation("op", true)
	for _, body := range []string{bill("op", "e0", "o1"), bill("op", "e3", "o2"), bill("op", "e4", "o2")} {
		w.runsAsNew(r, body)
	}
	r.stop()
	equal(w, "parked", fmt.Sprint(w.rekey(byOrder, worker.Rekeying{}).Parked), "[e0 e4]")
	w.pauseOperation("op", false)
	r = w.start(byOrder)
	w.drain("results", 3)
	equal(w, "effects", w.trail(), "o1 o2")
	equal(w, "what a copy hears", w.repeats(r, bill("op", "e0", "o1")).Status, worker.Completed)
}

func TestTheEarlierTwinWaitsIfTheLaterHasBegun(t *testing.T) {
	d := claimStart(t, worker.External{})
	d.pauseOperation("op", true)
	if _, err := d.ask(event("k1", 1), "first"); !errors.Is(err, worker.ErrPaused) {
		t.Fatal(err)
	}
	d.pauseOperation("op", false)
	token := d.must(d.ask(event("k2", 1), "second")).Token
	d.r.stop()
	o := claimOp(worker.External{})
	o.Key = keyPaths("data.n")
	equal(d.world, "parked", fmt.Sprint(d.rekey(o, worker.Rekeying{}).Parked), "[k1]")
	d.r = d.start(o)
	equal(d.world, "the first's token", d.must(d.ask(event("k1", 1), "first")).Token, "")
	equal(d.world, "the holder's token", d.must(d.ask(event("k2", 1), "second")).Token, token)
}

func TestAReplicaThatLacksAPreviousKeyStopsRecording(t *testing.T) {
	w := newWorld(t)
	stale := w.start(byEvent)
	w.runsAsNew(stale, bill("op", "e1", "o1"))
	w.rekey(byOrder, worker.Rekeying{})
	w.served(byOrder, bill("op", "e2", "o2"))
	waysToAge["dropped bodies"](w, byOrder)
	w.rekey(previously(byEvent, "data.order"), worker.Rekeying{})
	equal(w, "the key at the stale replica", w.submit(stale, bill("op", "e2", "o2")).Key, "")
	equal(w, "effects", w.trail(), "o1 o2")
}
