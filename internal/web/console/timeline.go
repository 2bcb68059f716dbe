package console

import (
	"cmp"
	"time"

	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/oncall/diagnose"
)

// A stepView is a step, or an item of one, with its attempts.
type stepView struct {
	diagnose.Step
	Badge badge
	Lines []attemptView
	Parts []stepView
	// CallKey is that of the last attempt, if nobody knows what came of it.
	CallKey string
}

// An attemptView places an attempt between the start of the first one shown and the end of the last.
type attemptView struct {
	diagnose.Attempt
	Tone, X, Width string
}

var tones = map[string]string{
	"done": "good", "pending": "busy", "unknown": "warn", "lost": "warn", "rejected": "bad", "failed": "bad",
}

func tone(outcome string) string {
	return cmp.Or(tones[outcome], "quiet")
}

func timeline(e *diagnose.Explanation) (steps []stepView) {
	var from, to time.Time
	for i, a := range e.Attempts {
		if i == 0 || a.StartedAt.Before(from) {
			from = a.StartedAt
		}
		if a.FinishedAt.After(to) {
			to = a.FinishedAt
		}
	}
	whole := float64(max(to.Sub(from), 1))
	lines := map[string][]attemptView{}
	for _, a := range e.Attempts {
		// The shortest attempt still needs a bar that can be seen.
		x, width := .985*float64(a.StartedAt.Sub(from))/whole, .985*float64(max(a.FinishedAt.Sub(a.StartedAt), 0))/whole
		lines[a.Step] = append(lines[a.Step], attemptView{a, tone(a.Outcome), place(x), place(width + .015)})
	}
	for _, s := range e.Steps {
		step := stepView{Step: s, Badge: stepBadge(s), Lines: lines[s.Name]}
		if n := len(step.Lines); n > 0 && e.Reason == machine.OutcomeUnknown && e.Step == s.Name {
			step.CallKey = step.Lines[n-1].CallKey
		}
		for _, item := range s.Items {
			step.Parts = append(step.Parts, stepView{Step: item, Badge: stepBadge(item)})
		}
		steps = append(steps, step)
	}
	return steps
}

func stepBadge(s diagnose.Step) badge {
	if s.Uncertain && s.State != machine.StepDone || s.Undo != nil && s.Undo.Uncertain {
		return badge{"not known", "warn"}
	}
	if s.Confirmed && s.State == machine.StepDone {
		return badge{"confirmed by a person", "good"}
	}
	return badge{words(s.State), tone(string(s.State))}
}
