package machine

import (
	"encoding/json"
	"time"

	"github.com/semel/semel/internal/envelope"
)

type recordKey struct {
	step string
	item int
}

// A record is a StepRecord whose JSON is parsed when first needed. Its tests accept nil.
type record struct {
	StepRecord
	parsedOutput any
	parsedItems  []any
}

func (r *record) key() recordKey { return recordKey{r.Name, r.Item} }

func (r *record) output() any {
	if r.parsedOutput == nil {
		r.parsedOutput = parse(r.Output)
	}
	return r.parsedOutput
}

func (r *record) items() []any {
	if r.parsedItems == nil {
		r.parsedItems, _ = parse(r.Items).([]any)
	}
	return r.parsedItems
}

// parse reads JSON that was checked before it was stored. No text reads as null.
func parse(text json.RawMessage) any {
	if text == nil {
		return nil
	}
	value, _ := envelope.Decode(text)
	return value
}

// passed reports whether the intent has got past this step or item.
func (r *record) passed() bool {
	return r != nil && !r.Void && (r.State == StepDone || r.State == StepSkipped || r.State == StepFailed)
}

// begun reports whether anything has happened here that must not happen again.
func (r *record) begun() bool {
	return r != nil && !r.Void && (r.State != StepPending || r.Do.unsettled())
}

// stands reports whether an effect here has happened, or may have, and is not undone.
func (r *record) stands() bool {
	return !r.Void && (r.State == StepDone && !r.NoEffect && r.Items == nil || r.Do.unsettled() || r.unknown())
}

// unknown reports whether it is in a state that only a newer release knows.
func (r *record) unknown() bool {
	switch r.State {
	case StepPending, StepLooping, StepWaiting, StepDone, StepSkipped, StepFailed, StepUndone:
		return false
	}
	return !r.Void
}

func (r *record) uncertain() bool { return !r.Void && (r.Do.Uncertain() || r.Undo.Uncertain()) }

func (r *record) confirmed() bool { return r.Confirmed && !r.Void }

func (r *record) try(undo bool) *Try {
	if undo {
		return &r.Undo
	}
	return &r.Do
}

// finish records that the step, or its undo, has happened.
func (r *record) finish(undo bool, output json.RawMessage, now time.Time) {
	t := r.try(undo)
	if undo {
		r.State, r.Void = StepUndone, true
	} else {
		r.State, r.Output, r.NoEffect = StepDone, output, t.Existed
	}
	r.FinishedAt = now
	*t = Try{Generation: t.Generation, Attempts: t.Attempts, Restored: t.Restored}
}

// find returns the record with that key, or nil.
func (i *Intent) find(key recordKey) *record {
	if r := i.changed[key]; r != nil {
		return r
	}
	return i.committed[key]
}

// records yields each record once, in no order.
func (i *Intent) records(yield func(*record) bool) {
	for _, r := range i.changed {
		if !yield(r) {
			return
		}
	}
	for key, r := range i.committed {
		if i.changed[key] == nil && !yield(r) {
			return
		}
	}
}

func (i *Intent) anyRecord(test func(*record) bool) bool {
	for r := range i.records {
		if test(r) {
			return true
		}
	}
	return false
}

// put stores a copy of r, and returns it for changing.
func (i *Intent) put(r record) *record {
	if i.changed == nil {
		i.changed = map[recordKey]*record{}
	}
	r.parsedOutput = nil
	if r.Item == WholeStep {
		i.secrets = nil // The step may get an output.
	}
	i.changed[r.key()] = &r
	return &r
}

// current is the record with that key, or a fresh one where there is none or it is void.
func (i *Intent) current(key recordKey) record {
	old := i.find(key)
	if old != nil && !old.Void {
		return *old
	}
	fresh := record{StepRecord: StepRecord{Name: key.step, Item: key.item, State: StepPending}}
	if old != nil {
		fresh.Do = nextRound(old.Do, old.State != StepFailed)
		fresh.Undo = nextRound(old.Undo, old.State == StepUndone)
	}
	return fresh
}

// nextRound is t with fresh attempts. The call key changes if the target has a
// definite answer stored under it, which it would otherwise replay.
func nextRound(t Try, succeeded bool) Try {
	if succeeded || t.Rejected {
		return Try{Generation: t.Generation + 1, Restored: t.Restored}
	}
	return Try{Generation: t.Generation, KeyReused: t.keyIsReused(), Restored: t.Restored}
}

// try is how the attempts at t stand.
func (i *Intent) try(t Target) Try {
	switch rec := i.find(t.key()); {
	case rec == nil:
		return Try{}
	case !rec.Void:
		return *rec.try(t.Undo)
	}
	fresh := i.current(t.key())
	return *fresh.try(t.Undo)
}

// edit returns t's record for changing. A pointer from an earlier call is then stale.
func (i *Intent) edit(t Target) *record {
	rec := i.put(i.current(t.key()))
	rec.Position, rec.External = t.Step.Position, i.def.External != nil
	return rec
}

func (i *Intent) editTry(t Target) *Try { return i.edit(t).try(t.Undo) }
