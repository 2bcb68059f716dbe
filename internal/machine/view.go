package machine

import (
	"fmt"
	"time"

	"github.com/google/uuid"
)

// A Message is the one that started an intent. Its values are users' JSON.
type Message struct {
	Body, Properties map[string]any
	// JSON is the text that Body was read from.
	JSON []byte
}

// A View is an intent as a hook, or whoever carries out a command, sees it.
// It is valid until the next event.
type View struct {
	intent *Intent
	// at has no step in the view of a result.
	at Target
}

// View shows the intent from the first item of t.
func (i *Intent) View(t Target) View { return View{i, t} }

// Row is not a copy. Do not change it.
func (v View) Row() *Row { return &v.intent.Row }

// Message is the one that started the intent.
func (v View) Message() *Message { return v.intent.message }

// StepName is that of the step in view.
func (v View) StepName() string { return v.at.Step.Name }

// Item returns a loop's current item and its index, and otherwise nil and 0.
func (v View) Item() (item any, index int) {
	if v.at.Step == nil || v.at.Item == WholeStep {
		return nil, 0
	}
	return v.intent.find(recordKey{v.at.Step.Name, WholeStep}).items()[v.at.Item], v.at.Item
}

// CallKey is the same on every attempt, and differs for each intent, step, item
// and undo. Targets store it, so its derivation can never change.
func (v View) CallKey() string {
	if v.at.Step == nil {
		return ""
	}
	name := fmt.Appendf(nil, "call/%s/%d/%t/%d", v.at.Step.Name, v.at.Item, v.at.Undo, v.intent.try(v.at).Generation)
	return uuid.NewSHA1(v.intent.ID, name).String()
}

// Attempts counts those at the target in this round.
func (v View) Attempts() int { return v.intent.try(v.at).Attempts }

// Looks counts the unclear look-ups since the last attempt at the target.
func (v View) Looks() int { return v.intent.try(v.at).Looks }

// Settling returns when the last attempt at the target started, and how long after that a look-up can still miss it.
func (v View) Settling() (start time.Time, wait time.Duration) {
	try := v.intent.try(v.at)
	return try.StartedAt, try.Deadline.Add(v.at.Action().Call.Settle).Sub(try.StartedAt)
}

// Outputs holds the output of each finished step, by name. While an item is
// undone, its step's entry is that item's output.
func (v View) Outputs() map[string]any {
	if v.intent == nil || v.intent.def == nil {
		return nil
	}
	outputs := make(map[string]any, len(v.intent.def.Steps))
	for _, s := range v.intent.def.Steps {
		if rec := v.intent.find(recordKey{s.Name, WholeStep}); rec.passed() {
			outputs[s.Name] = rec.output()
		}
	}
	if v.at.Undo && v.at.Item != WholeStep {
		outputs[v.at.Step.Name] = v.intent.find(v.at.key()).output()
	}
	return outputs
}
