package machine

import (
	"fmt"
	"math"
	"time"

	"github.com/semel/semel/internal/backoff"
)

// own takes the lease. The fence is random, so no two owners ever share one.
func (i *Intent) own(env *Env) {
	i.Fence, i.DueAt, i.running = 1+env.Rand.Int64N(math.MaxInt64), env.Now.Add(env.Lease), true
	i.Outage = Outage{}
}

// release hands the lease back, with the intent due after wait.
// For an item of a parallel loop, only that item waits.
func (i *Intent) release(wait time.Duration, env *Env) {
	if i.atItem() {
		i.editTry(i.next).DueAt = env.Now.Add(wait)
		return
	}
	i.Fence, i.DueAt, i.next = 0, env.Now.Add(wait), Target{}
}

// Due reports whether a worker may take the intent over.
func (r *Row) Due(env Env) bool { return !r.DueAt.IsZero() && !r.DueAt.After(env.Now) && !env.Paused }

func (e Resumed) apply(i *Intent, env *Env) error {
	if !i.Owned() || !i.running {
		return ErrStale
	}
	// Most transactions leave the lease's end alone, which spares a write of the row.
	i.DueAt = e.LeaseEnd
	if i.DueAt.Sub(env.Now) < env.Lease*2/3 {
		i.DueAt = env.Now.Add(env.Lease)
	}
	switch {
	case !e.Starting:
	case i.InWindow() && (env.Paused || i.mayBeBarred(env)):
		// The calls in flight must end first. The next owner then finds what stopped it.
		i.window.drain(Released{})
	case env.Paused:
		i.release(0, env)
	default:
		// A person's word can bring a newer version in while this one runs.
		i.barred(env)
	}
	return nil
}

func (e Released) apply(i *Intent, env *Env) error {
	if !i.Owned() || !i.running {
		return ErrStale
	}
	if i.InWindow() {
		i.window.drain(e)
		return nil
	}
	i.release(e.Wait, env)
	i.Outage = e.Outage
	return nil
}

func (e TakenOver) apply(i *Intent, env *Env) error {
	if !i.Due(*env) {
		return ErrStale
	}
	if i.rejoin() {
		return nil
	}
	// A copy that has had the lease before is known to fit, and knows where its loop stopped.
	leaseExpired, ranBefore := i.Owned(), i.last.Step != nil
	i.own(env)
	i.next = Target{}
	if e.Unreadable != "" {
		i.park(&Failure{Reason: Rejected, Item: WholeStep, Message: excerpt(e.Unreadable)}, env)
		return nil
	}
	// Only a newer release can tell whether a step in one of its states has had an effect.
	if i.def != nil && (ranBefore || !i.anyRecord((*record).unknown)) && i.barred(env) {
		return nil
	}
	if !ranBefore {
		if f := i.Misfit(); f != nil {
			i.awaitDeploy(f, env)
			return nil
		}
	}
	i.State, i.MisfitSince = InProgress, time.Time{}
	i.beforeCalls = nil
	i.advance(env)
	switch {
	case i.InWindow():
		i.windowOwnerLost(leaseExpired, env)
	case i.Owned() && (leaseExpired || i.Calling(i.next)):
		i.ownerLost(i.next, env)
	}
	return nil
}

// ownerLost charges t for the death of the worker that was on it, so that an intent
// which kills its workers runs out of attempts. The first death is free, since a
// worker dies with many intents that are not to blame. A call in flight is in doubt.
func (i *Intent) ownerLost(t Target, env *Env) {
	if i.try(t).Poll != nil {
		return
	}
	try := i.editTry(t)
	try.Lost++
	try.Error = "its worker died, or lost its lease"
	switch {
	case try.InFlight:
		try.InFlight = false
		try.doubt()
		i.journal(t, Attempt{
			Kind: AttemptCall, Outcome: "lost", CallKey: i.View(t).CallKey(), StartedAt: try.StartedAt, FinishedAt: env.Now, Message: try.Error})
	case try.Lost > 1:
		try.Attempts++
	}
	switch {
	case try.Lost == 1:
	case try.Attempts >= t.Step.Retry.Attempts && !try.InDoubt():
		i.giveUp(t, env)
	default:
		// Each intent of the dead worker waits a different time, so that the one to blame next dies by itself.
		i.retryIn(t, t.Step.Retry.Wait(try.Lost-1, env.Rand), env)
	}
}

func (e Merged) apply(i *Intent, env *Env) error {
	if i.State.Ended() || i.Owned() && i.DueAt.After(env.Now) || i.anyRecord((*record).stands) {
		return ErrStale
	}
	why := fmt.Sprintf("under the new key recipe it is the same work as %s; cancel it, or retry to run it all the same", e.Into)
	i.park(&Failure{Reason: DefinitionChanged, Item: WholeStep, Message: excerpt(why)}, env)
	return nil
}

// awaitDeploy leaves the intent for a replica whose steps fit it, or parks it if none has come.
func (i *Intent) awaitDeploy(f *Failure, env *Env) {
	if i.MisfitSince.IsZero() {
		i.MisfitSince = env.Now
	}
	if env.Now.Sub(i.MisfitSince) >= env.DeployWait {
		i.park(f, env)
		return
	}
	// The wait varies, so that it is not always this replica that looks next.
	i.release(backoff.Policy{First: env.Lease / 4, Max: env.Lease}.Wait(1, env.Rand), env)
}

// Misfit says why the definition does not fit what the intent has done, or is nil.
// It fits if every step that has begun is still in its place: a step that was
// renamed would run twice, and one added earlier would be skipped.
func (i *Intent) Misfit() *Failure {
	if i.def == nil {
		return &Failure{Reason: DefinitionChanged, Item: WholeStep, Message: "no replica serves this operation any more"}
	}
	var first *record
	var why string
	for r := range i.records {
		problem := i.def.misfit(r)
		if problem != "" && (first == nil || inOrder(&r.StepRecord, &first.StepRecord) < 0) {
			first, why = r, problem
		}
	}
	if first == nil {
		return nil
	}
	return &Failure{Reason: DefinitionChanged, Step: first.Name, Item: first.Item,
		Message: fmt.Sprintf("%s ran as step %d, and %s; restore the steps and retry, or cancel", first.Name, first.Position+1, why)}
}

func (d *Definition) misfit(r *record) string {
	switch {
	case !r.begun():
		return ""
	case r.unknown():
		return fmt.Sprintf("is %s, which only a newer release of semel knows", r.State)
	case d.External != nil && r.Name == claimStep:
		return ""
	case d.External != nil:
		return "the operation is external now"
	case r.Position >= len(d.Steps):
		return "the operation has fewer steps now"
	}
	s := d.Steps[r.Position]
	switch {
	case s.Name != r.Name:
		return "that step is now " + s.Name
	case r.Do.unsettled() && s.Do.Call == nil, r.Undo.Uncertain() && (s.Undo == nil || s.Undo.Call == nil):
		return "its unfinished call is no longer a call"
	case r.State == StepWaiting && s.Do.Wait == nil:
		return "it is no longer a wait"
	case r.Item == WholeStep && !r.passed() && (r.Items != nil) != (s.ForEach != nil):
		return "its loop was added or removed while it ran"
	}
	return ""
}
