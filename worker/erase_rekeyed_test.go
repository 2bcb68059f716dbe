package worker_test

import (
	"errors"
	"testing"

	"github.com/semel/semel/worker"
)

func (w *world) storedKeys() string {
	w.Helper()
	return w.text(`SELECT coalesce(string_agg(key, ' ' ORDER BY key), '') FROM semel.intents`)
}

func (w *world) wontErase(e worker.Erasure, refusal error, want string) {
	w.Helper()
	before := w.storedKeys()
	e.Who, e.Why = "the privacy team", "ticket 4711"
	if _, err := worker.Erase(w.Context(), w.db.Pool, e); !errors.Is(err, refusal) || !contains(err, want) {
		w.Errorf("erasing %q gave %v, want %q", e.Key, err, want)
	}
	equal(w, "the intents after a refusal", w.storedKeys(), before)
}

func TestErasingRefusesAKeyThatNamesTwoPiecesOfWork(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "1", "2"), bill("op", "2", "7"))
	w.accepted(byOrder)
	byNewKey, byOldKey := w.text(`SELECT id::text FROM semel.intents WHERE key = '1'`), w.text(`SELECT id::text FROM semel.intents WHERE key = '2'`)
	two := worker.Erasure{Operation: "op", Key: "2"}
	w.wontErase(two, worker.ErrInvalidDecision, byNewKey)
	w.wontErase(two, worker.ErrInvalidDecision, byOldKey)
	w.wontErase(worker.Erasure{Operation: "op", Key: "7", ID: byNewKey}, worker.ErrNotFound, "has that id")

	chosen := worker.Erasure{Operation: "op", Key: "2", ID: byOldKey}
	w.erases(chosen, "1 intents")
	equal(w, "the intents", w.storedKeys(), "1")
	w.wontErase(chosen, worker.ErrNotFound, "has that id")
	w.wontErase(two, worker.ErrInvalidDecision, "a receipt")

	chosen.ID = byNewKey
	w.erases(chosen, "1 intents")
	w.erases(two, "0 intents")
}

func TestRepeatingAnErasureSparesLaterWorkWithItsOldKey(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "1", "2"))
	r := w.accepted(byOrder)
	one := worker.Erasure{Operation: "op", Key: "1"}
	w.erases(one, "1 intents")
	w.erases(one, "0 intents")
	w.runsAsNew(r, bill("op", "9", "1"))
	w.drain("results", 2)
	w.wontErase(one, worker.ErrInvalidDecision, "a receipt")
}

func TestIntentsThatBecameOneAreErasedTogetherByAnyKey(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "e1", "o1"), bill("op", "e2", "o1"), bill("op", "e3", "o2"), bill("op", "e4", "o2"), bill("op", "e5", "o3"))
	w.accepted(byOrder)
	w.erases(worker.Erasure{Operation: "op", Key: "o1"}, "2 intents")
	w.erases(worker.Erasure{Operation: "op", Key: "e4"}, "2 intents")
	equal(w, "the intents", w.storedKeys(), "e5")
}

func TestErasingTakesRefusedMessagesByTheNewKeyAlone(t *testing.T) {
	w := newWorld(t)
	w.served(byEvent, bill("op", "1", "2"))
	r := w.accepted(byOrder)
	w.runsAsNew(r, bill("op", "3", "1"))
	w.drain("results", 2)
	w.deferMessage("op", bill("op", "copy-of-old", "2"), true)
	w.deferMessage("op", bill("op", "copy-of-new", "1"), true)
	file, suffixed := []worker.Operation{byOrder}, w.text(`SELECT key FROM semel.intents WHERE key <> '1'`)
	w.erases(worker.Erasure{Operation: "op", Key: "2", Operations: file}, "1 intents, 1 messages")
	w.dumpLacks("copy-of-old")
	w.erases(worker.Erasure{Operation: "op", Key: suffixed, Operations: file}, "1 intents, 1 messages")
	w.dumpLacks("copy-of-new")
}
