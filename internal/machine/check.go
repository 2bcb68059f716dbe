package machine

import (
	"errors"
	"fmt"
)

// Check returns the invariants that the intent breaks, or nil. The ledger's
// constraint intents_state holds the first few of them in Postgres too.
func (i *Intent) Check() error {
	var broken []error
	must := func(holds bool, rule string) {
		if !holds {
			broken = append(broken, errors.New(rule))
		}
	}
	ended, parked := i.State.Ended(), i.State == FailedFinal
	must(ended || i.State == InProgress || i.State == FailedRetryable, "the state is a known one")
	must(ended != i.FinishedAt.IsZero(), "it has a finish time exactly when its round has ended")
	must(!ended || i.DueAt.IsZero() && !i.Owned(), "once ended, it is neither due nor owned")
	must(ended || !i.DueAt.IsZero() || i.Holds, "while unfinished, it is due or in line")
	must(!parked || i.Failure != nil && i.Failure.Reason != "", "once failed, it has a reason")
	if len(broken) > 0 {
		return errors.Join(broken...)
	}

	must(i.Round > 0, "rounds count from 1")
	must(!i.Owned() || !i.DueAt.IsZero() && i.State == InProgress, "under a lease, it is in progress and the lease has an end")
	must(!i.running || i.Owned() == (i.next.Step != nil), "its owner, and nobody else, has something to run")
	must((i.State == Completed) == (i.Result != nil), "it has a result exactly when it has completed")
	must(i.State != Completed || i.Failure == nil && i.Undoing == nil, "once completed, it has no failure")
	must(i.State == Completed || !i.Superseded && !i.Observed, "only a completed intent is superseded or observed")
	must(!i.Superseded || !i.anyRecord((*record).stands), "a superseded intent has no effect")
	inLine := i.Entity != "" && (!ended || !i.closed() && i.anyRecord((*record).uncertain))
	must(i.Holds == inLine || inLine && i.IsWaiting(), "it holds its entity exactly while it is unfinished or an effect is uncertain, unless it waits")
	must(!i.IsWaiting() || !ended && !i.Owned() && i.find(recordKey{i.Waiting.Step, i.Waiting.Item}).State == StepWaiting,
		"while it waits it has no owner, and its step says so")

	inFlight := map[string]int{}
	var bad *StepRecord
	for r := range i.records {
		if r.check() != nil && (bad == nil || inOrder(&r.StepRecord, bad) < 0) {
			bad = &r.StepRecord
		}
		if !r.Void && (r.Do.InFlight || r.Undo.InFlight) {
			inFlight[r.Name]++
		}
	}
	if bad != nil {
		broken = append(broken, fmt.Errorf("step %s, item %d: %w", bad.Name, bad.Item, bad.check()))
	}
	must(len(inFlight) <= 1, "only one step has calls in flight")
	return errors.Join(broken...)
}

func (r *StepRecord) check() error {
	switch {
	case r.State == StepUndone && !r.Void:
		return errors.New("what is undone is void")
	case r.Void:
		return nil
	case r.State != StepPending && r.Do.unsettled():
		return errors.New("only a pending step has a call that is unsettled")
	case r.State != StepDone && r.Undo.Uncertain():
		return errors.New("only what is done is being undone")
	case r.State == StepLooping && r.Items == nil:
		return errors.New("a loop has its list")
	}
	return nil
}
