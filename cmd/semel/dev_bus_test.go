package main

import (
	"testing"
	"time"

	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/internal/opsfile"
)

func TestDevStatesTheShortestWindowOfItsDestinations(t *testing.T) {
	bus := localbus.Config{
		Queues: []localbus.Queue{{Name: "plain"}, {Name: "Results", DedupWindow: time.Hour}},
		Topics: []localbus.Topic{{Name: "events", DedupWindow: time.Minute}},
	}
	for results, want := range map[string]time.Duration{"results": time.Hour, "events": time.Minute, "plain": 0, "missing": 0} {
		file, err := opsfile.Parse("semel.yaml", []byte("results: "+results+"\noperations: {mail: {external: true}}"), opsfile.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if got := shortestWindow(bus, file); got != want {
			t.Errorf("for %s it states %v, want %v", results, got, want)
		}
	}
	if got := shortestWindow(bus, nil); got != time.Minute {
		t.Errorf("with no file it states %v", got)
	}
}
