package opsfile

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/semel/semel/worker"
)

func TestPeriodsAreDurationsOrForever(t *testing.T) {
	for keys, want := range map[string][2]time.Duration{
		"":                                     {},
		"retention: forever, history: 30d":     {worker.Forever, 30 * 24 * time.Hour},
		"retention: 10d":                       {10 * 24 * time.Hour, 0},
		"retention: Forever, history: forever": {worker.Forever, worker.Forever},
	} {
		op := parsed(t, withOperation(keys)).Operations[0]
		if got := [2]time.Duration{op.Retention, op.History}; got != want {
			t.Errorf("%q gives %v, want %v", keys, got, want)
		}
	}
	if got := fmt.Sprint(parsed(t, withOperation("retention: 10d, history: 20d")).Warnings); !strings.Contains(got, "history is longer than retention") {
		t.Errorf("the warnings are %s", got)
	}
}

func TestAMessageMayLackSomeOfItsSubjects(t *testing.T) {
	op := parsed(t, withOperation("subject: [body.data.from, body.data.to]")).Operations[0]
	got, err := op.Subject.Read(&worker.Request{Body: map[string]any{"data": map[string]any{"to": "ann"}}})
	if fmt.Sprint(got) != "[<nil> ann]" || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestMistakesInPeriodsAndSubjectsAreNamed(t *testing.T) {
	for keys, want := range map[string]string{
		"history: always":        "not a duration",
		"history: 90":            "unit",
		"subject: {id: body.id}": "one expression, or a list",
		"subject: []":            "empty",
		"subject: 7":             "reads nothing from the message",
		"subject: steps.s.id":    "steps",
	} {
		mustFail(t, withOperation(keys), want)
	}
}
