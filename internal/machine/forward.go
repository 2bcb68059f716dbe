package machine

import (
	"encoding/json"
	"time"

	"github.com/semel/semel/internal/envelope"
)

// advance makes every move that needs no effect. It stops when next needs one,
// or the lease is gone.
func (i *Intent) advance(env *Env) {
	for i.Owned() && i.running {
		switch {
		case i.InWindow():
			if !i.moveWindow(env) {
				return
			}
		case i.next.Step != nil && i.next.Action().Wait != nil:
			i.wait(i.next, env)
		case i.next.Step != nil:
			if !i.settleCall(env) {
				return
			}
		case i.def.External != nil:
			i.advanceExternal(env)
		case i.Undoing != nil:
			i.backward(env)
		default:
			i.forward(env)
		}
	}
}

func (i *Intent) choose(t Target) { i.next, i.last = t, t }

// forward works on the first step that has not passed, or completes the intent.
func (i *Intent) forward(env *Env) {
	for _, s := range i.def.Steps {
		rec := i.find(whole(s).key())
		switch {
		case rec.passed():
			continue
		case !rec.begun():
			i.enter(whole(s), env)
		case rec.State == StepLooping:
			i.loop(s, len(rec.items()), env)
		default:
			i.start(whole(s), env)
		}
		return
	}
	i.complete(env)
}

// enter skips a step, fixes the list of its loop, or chooses it.
func (i *Intent) enter(t Target, env *Env) {
	if t.Step.If != nil {
		run, err := t.Step.If(i.View(t))
		if err != nil {
			i.failed(t, OutcomeOf(err), "", env)
			return
		}
		if !run {
			rec := i.edit(t)
			rec.State, rec.FinishedAt = StepSkipped, env.Now
			return
		}
	}
	if t.Step.ForEach == nil {
		i.start(t, env)
		return
	}
	items, err := t.Step.ForEach(i.View(t))
	if err != nil {
		i.failed(t, OutcomeOf(err), "", env)
		return
	}
	list, _ := parse(items).([]any)
	if i.tooManyItems(t, len(list), env) {
		return
	}
	rec := i.edit(t)
	rec.State, rec.Items, rec.parsedItems = StepLooping, items, list
}

// loop chooses the next of a step's n items, or finishes the step.
func (i *Intent) loop(s *Step, n int, env *Env) {
	passed := func(item int) bool { return i.find(recordKey{s.Name, item}).passed() }
	t := Target{Step: s, Count: 1}
	if i.last.Step == s && !i.last.Undo {
		t.Item = max(i.last.Item, 0)
	}
	for t.Item < n && passed(t.Item) {
		t.Item++
	}
	if t.Item < n && i.needsWindow(t, n) {
		i.openWindow(t, n)
		return
	}
	if t.Item < n {
		// Where one item may fail and the rest go on, each needs its own progress.
		together := s.Do.ItemsTogether && s.OnFailure != ThenContinue
		for together && t.Item+t.Count < n && !passed(t.Item+t.Count) {
			t.Count++
		}
		i.start(t, env)
		return
	}
	outputs := make([]json.RawMessage, n)
	for item := range outputs {
		outputs[item] = i.find(recordKey{s.Name, item}).Output
	}
	list, _ := envelope.Encode(outputs) // Each is JSON already.
	i.done(whole(s), list, env)
}

// done records that one step or item, or its undo, has happened.
func (i *Intent) done(t Target, output json.RawMessage, env *Env) *record {
	rec := i.edit(t)
	rec.finish(t.Undo, output, env.Now)
	rec.NoEffect = rec.NoEffect || t.Step.ReadOnly && t.Step.Undo == nil
	i.Failure, i.next = nil, Target{}
	return rec
}

func (i *Intent) complete(env *Env) {
	if i.def.Result == nil {
		i.completeWith(i.find(whole(i.def.Steps[len(i.def.Steps)-1]).key()).Output, env)
		return
	}
	result, err := i.def.Result(i.View(Target{}))
	if err != nil {
		i.park(&Failure{Reason: OutputFailed, Item: WholeStep, Message: i.safe("the result: " + err.Error())}, env)
		return
	}
	i.completeWith(result, env)
}

func (i *Intent) completeWith(result json.RawMessage, env *Env) {
	i.Result, i.Failure, i.Undoing = orNull(result), nil, nil
	i.end(Completed, env)
}

// park ends the round, and leaves the intent to a person.
func (i *Intent) park(f *Failure, env *Env) {
	if i.atItem() {
		i.editTry(i.next).Stopped = f.Reason
		return
	}
	i.Failure = f
	i.end(FailedFinal, env)
}

// end closes the round. An effect that is uncertain keeps its entity held.
func (i *Intent) end(state State, env *Env) {
	i.State, i.FinishedAt, i.MisfitSince = state, env.Now, time.Time{}
	i.Fence, i.DueAt, i.next, i.last = 0, time.Time{}, Target{}, Target{}
	i.Waiting, i.window = Waiting{}, nil
	i.Holds = i.Holds && !i.closed() && i.anyRecord((*record).uncertain)
}

// closed reports whether the intent has completed or was cancelled.
func (r *Row) closed() bool {
	return r.State == Completed || r.State == FailedFinal && r.Failure.Reason == Cancelled
}
