package worker_test

import (
	"errors"
	"regexp"
	"testing"

	"github.com/semel/semel/worker"
)

func (w *world) storedKeys() string {
	w.Helper()
	return w.text(`SELECT coalesce(string_agg(key, ' ' ORDER BY key), '') FROM semel.intents`)
}

// ambiguous checks that an erasure is refused and changes nothing, and returns it with the choice that is so described.
func (w *world) ambiguous(e worker.Erasure, choice string) worker.Erasure {
	w.Helper()
	before := w.storedKeys()
	e.Who, e.Why = "the privacy team", "ticket 4711"
	_, err := worker.Erase(w.Context(), w.db.Pool, e)
	if !errors.Is(err, worker.ErrInvalidDecision) || !contains(err, choice) {
		w.Fatalf("erasing %q gave %v, want the choice %q", e.Key, err, choice)
	}
	equal(w, "the intents after a refusal", w.storedKeys(), before)
	e.Which = regexp.MustCompile(`--which (\w+)  ` + regexp.QuoteMeta(choice)).FindStringSubmatch(err.Error())[1]
	return e
}

func eraseKey(key string, file ...worker.Operation) worker.Erasure {
	return worker.Erasure{Operation: "op", Key: key, Operations: file}
}

func TestErasingRefusesAKeyThatNamesTwoPiecesOfWork(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "1", "2"), bill("op", "2", "7"))
	w.accepted(byOrder)
	w.deferMessage(bill("op", "copy-of-7", "7"), true)
	byOldKey := w.ambiguous(eraseKey("2"), `the intent stored as "2", which had the key under an earlier recipe`)
	byNewKey := w.ambiguous(eraseKey("2"), `the intent stored as "1", which has the key now`)
	mistaken := byNewKey
	mistaken.Key = "7"
	if _, err := worker.Erase(t.Context(), w.db.Pool, mistaken); !errors.Is(err, worker.ErrNotFound) {
		t.Errorf("another work's code gave %v", err)
	}

	w.erases(byOldKey, "1 intents, 1 unexamined")
	byOldKey.Operations = []worker.Operation{byOrder}
	w.erases(byOldKey, "0 intents, 1 messages")
	w.ambiguous(eraseKey("2"), "a receipt, which had the key")
	equal(w, "the intents", w.storedKeys(), "1")
	w.erases(byNewKey, "1 intents")
}

func TestRepeatingAnErasureSparesLaterWorkWithItsOldKey(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "1", "2"))
	r := w.accepted(byOrder)
	w.erases(eraseKey("1"), "1 intents")
	w.erases(eraseKey("1"), "0 intents")
	w.runsAsNew(r, bill("op", "9", "1"))
	w.drain("results", 2)
	w.ambiguous(eraseKey("1"), "a receipt, which had the key")
}

func TestErasingChoosesBetweenReceiptsToo(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "e1", "5"), bill("op", "e2", "5"), bill("op", "x", "e1"))
	r := w.accepted(byOrder)
	w.db.Exec(t, `UPDATE semel.intents SET finished_at = now() + interval '30 days' WHERE key = 'e2'`)
	w.age(91 * oneDay)
	w.sweptToRows(r, 1, 2)
	w.erases(w.ambiguous(eraseKey("e1"), "a receipt, which has the key now"), "0 intents")
	w.erases(w.ambiguous(eraseKey("e1"), "a receipt, which had the key"), "1 intents")
}

func TestErasingChoosesBetweenAnIntentAndARefusedMessage(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "1", "2"))
	w.accepted(byOrder)
	w.deferMessage(bill("op", "9", "1"), true)
	w.erases(w.ambiguous(eraseKey("1", byOrder), "a deferred message"), "0 intents, 1 messages")
	equal(w, "the intents", w.storedKeys(), "1")
}

func TestErasingFindsRefusedMessagesUnderTheWorksOwnRecipe(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "1", "2"))
	waysToAge["dropped bodies"](w, byEvent)
	both := previously(byOrder, "eventId")
	w.runsAsNew(w.accepted(both), bill("op", "9", "1"))
	w.drain("results", 2)
	w.deferMessage(bill("op", "1", "2", `"note":"copy-of-old"`), true)
	w.deferMessage(bill("op", "9", "1", `"note":"copy-of-new"`), true)
	w.erases(w.ambiguous(eraseKey("1", both), `the intent stored as "1",`), "1 intents, 1 messages")
	w.dumpLacks("copy-of-old")

	suffixed := w.storedKeys()
	w.erases(eraseKey(suffixed, byEvent), "1 intents, 1 unexamined")
	w.erases(eraseKey(suffixed, both), "0 intents, 1 messages")
}

func TestIntentsThatBecameOneAreErasedTogetherByAnyKey(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "e1", "o1"), bill("op", "e2", "o1"), bill("op", "e3", "o2"), bill("op", "e4", "o2"), bill("op", "e5", "o3"))
	w.accepted(byOrder)
	w.erases(eraseKey("o1"), "2 intents")
	w.erases(eraseKey("e4"), "2 intents")
	equal(w, "the intents", w.storedKeys(), "e5")
}
