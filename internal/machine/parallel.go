package machine

import (
	"errors"
	"slices"
	"time"
)

// A window is the items of a parallel loop that have been opened and have not passed.
//
// Each follows the rules of a lone call. But where those would release the lease, only
// the item waits, and where they would end the round or begin to undo, the item is Stopped.
// No more then start. Those whose outcome is open go on, and the loop fails when none is left.
type window struct {
	step  *Step
	items int
	// open is in the list's order.
	open []int
	// next is the first item that has not been looked at.
	next int
	// onItem says that an item's rules are being applied.
	onItem bool
	// draining says that nothing may start, and that the lease then goes back as in release.
	draining bool
	release  Released
}

func (w *window) clone() *window {
	if w == nil {
		return nil
	}
	c := *w
	c.open = slices.Clone(w.open)
	return &c
}

func (w *window) width() int { return max(w.step.Parallel, 1) }

func (w *window) target(item int) Target { return Target{Step: w.step, Item: item, Count: 1} }

func (w *window) has(t Target) bool { return t == w.target(t.Item) && slices.Contains(w.open, t.Item) }

// drain keeps the reason that lets the intent go on soonest.
func (w *window) drain(r Released) {
	if !w.draining || r.Wait < w.release.Wait {
		w.draining, w.release = true, r
	}
}

// InWindow reports whether its owner is in a parallel loop.
func (i *Intent) InWindow() bool { return i.window != nil && i.next == Target{Step: i.window.step} }

// WindowStep is that loop's step, or nil.
func (i *Intent) WindowStep() *Step {
	if !i.InWindow() {
		return nil
	}
	return i.window.step
}

func (i *Intent) atItem() bool { return i.window != nil && i.window.onItem }

// onItem runs the rules of a lone call for one item of the window.
func (i *Intent) onItem(t Target, rules func()) {
	w := i.window
	i.next, w.onItem = t, true
	rules()
	i.next, w.onItem = Target{Step: w.step}, false
}

// needsWindow reports whether a loop's items must run in a window, from first on. That includes a loop
// from which a deploy took parallel while several items were open, since each must still be finished.
func (i *Intent) needsWindow(first Target, items int) bool {
	switch s := first.Step; {
	case s.Do.Call == nil:
		return false
	case s.Parallel > 1, i.window != nil && i.window.step == s:
		return true
	case i.last.Step == s:
		return false // This owner has looked already.
	}
	open := i.openItems(first, items)
	return i.try(first).Stopped != "" || len(open) > 0 && open[len(open)-1] != first.Item
}

// openItems lists the items from first on that are unsettled, or have failed the loop. The rest open in their turn.
func (i *Intent) openItems(first Target, items int) (open []int) {
	for item := first.Item; item < items; item++ {
		if rec := i.find(recordKey{first.Step.Name, item}); rec != nil && !rec.Void && !rec.passed() && (rec.begun() || rec.Do.Stopped != "") {
			open = append(open, item)
		}
	}
	return open
}

// openWindow enters a loop whose first item that has not passed is first.
func (i *Intent) openWindow(first Target, items int) {
	if i.window == nil || i.window.step != first.Step {
		i.window = &window{step: first.Step, items: items, open: i.openItems(first, items), next: first.Item}
	}
	i.window.draining = false
	i.next, i.last = Target{Step: first.Step}, first
}

// stopping reports whether some item has failed the loop.
func (i *Intent) stopping() bool {
	return slices.ContainsFunc(i.window.open, func(item int) bool { return i.try(i.window.target(item)).Stopped != "" })
}

// mayGoOn reports whether there is more to do for an item, now or later.
func (i *Intent) mayGoOn(t Target, stopping bool) bool {
	try := i.try(t)
	return !i.window.draining && !try.InFlight && try.Stopped == "" && (!stopping || try.Uncertain() || try.Answer != nil)
}

// room is how many more calls may be in flight. More items than that are open if a deploy has narrowed the loop.
func (i *Intent) room() int {
	room := i.window.width()
	for _, item := range i.window.open {
		if i.try(i.window.target(item)).InFlight {
			room--
		}
	}
	return room
}

func (i *Intent) mayStart(t Target) bool { return i.room() > 0 && i.mayGoOn(t, i.stopping()) }

// ready lists the items that have a command now.
func (i *Intent) ready(now time.Time) (targets []Target) {
	stopping, room := i.stopping(), i.room()
	for _, item := range i.window.open {
		if t := i.window.target(item); len(targets) < room && i.mayGoOn(t, stopping) && !i.try(t).DueAt.After(now) {
			targets = append(targets, t)
		}
	}
	return targets
}

// NextDue is the earliest time after now at which an item of a parallel loop goes on. It is zero for none.
func (i *Intent) NextDue(now time.Time) (at time.Time) {
	if t, found := i.firstDue(now); found {
		return i.try(t).DueAt
	}
	return time.Time{}
}

func (i *Intent) firstDue(after time.Time) (first Target, found bool) {
	if !i.InWindow() {
		return first, false
	}
	stopping := i.stopping()
	for _, item := range i.window.open {
		t := i.window.target(item)
		if due := i.try(t).DueAt; i.mayGoOn(t, stopping) && due.After(after) && (!found || due.Before(i.try(first).DueAt)) {
			first, found = t, true
		}
	}
	return first, found
}

// moveWindow makes one move that needs no effect, and reports whether there was one.
func (i *Intent) moveWindow(env *Env) bool {
	w := i.window
	w.open = slices.DeleteFunc(w.open, func(item int) bool { return i.find(w.target(item).key()).passed() })
	tooLarge := env.MaxBytes > 0 && i.progressBytes > env.MaxBytes
	for stopping := i.stopping(); !stopping && !tooLarge && len(w.open) < w.width() && w.next < w.items; w.next++ {
		i.openItem(w.target(w.next))
	}
	ready, settled := i.ready(env.Now), false
	for _, t := range ready {
		i.onItem(t, func() { settled = i.settleCall(env) || settled })
	}
	switch {
	case settled:
	case ready != nil, slices.ContainsFunc(w.open, func(item int) bool { return i.try(w.target(item)).InFlight }):
		return false
	default:
		i.leaveWindow(env)
	}
	return true
}

// openItem adds an item to the window, unless it is there or has passed.
func (i *Intent) openItem(t Target) {
	rec := i.find(t.key())
	at, isOpen := slices.BinarySearch(i.window.open, t.Item)
	if isOpen || rec.passed() {
		return
	}
	i.window.open = slices.Insert(i.window.open, at, t.Item)
	if rec != nil && rec.Void {
		// A later item may fail before this one starts. What an earlier round left here must not count as its foundation.
		i.edit(t)
	}
}

// leaveWindow follows when no item has anything to do now.
func (i *Intent) leaveWindow(env *Env) {
	w := i.window
	first, waits := i.firstDue(env.Now)
	switch {
	case len(w.open) == 0 && w.next == w.items:
		i.next, i.window = Target{}, nil
	case w.draining:
		i.release(w.release.Wait, env)
		i.Outage = w.release.Outage
	case waits && i.try(first).Poll != nil:
		i.release(i.try(first).DueAt.Sub(env.Now), env)
	case waits:
		i.retryIn(first, i.try(first).DueAt.Sub(env.Now), env)
	case len(w.open) > 0:
		i.failWindow(env)
	case i.find(w.target(w.next).key()).passed():
		w.next++
	default:
		i.start(w.target(w.next), env) // It is too large to go on.
	}
}

// failWindow fails the loop at its first item that a person must settle or, with none, at its first that failed.
func (i *Intent) failWindow(env *Env) {
	w := i.window
	for _, item := range w.open {
		if t := w.target(item); i.try(t).Stopped == OutcomeUnknown || i.try(t).Stopped == OutputFailed {
			i.park(i.failure(t, i.try(t).Stopped), env)
			return
		}
	}
	culprit := w.open[slices.IndexFunc(w.open, func(item int) bool { return i.try(w.target(item)).Stopped != "" })]
	for item := range w.items {
		if rec := i.find(w.target(item).key()); item != culprit && rec != nil && !rec.Void && !rec.passed() {
			// It has had no effect, and gets fresh attempts in a later round.
			rec = i.put(*rec)
			rec.State, rec.Void, rec.FinishedAt = StepFailed, true, env.Now
		}
	}
	i.next, i.window, i.last = Target{}, nil, Target{}
	i.giveUp(w.target(culprit), env)
}

// windowOwnerLost puts every call in flight in doubt. With none, the first item is charged for the lease.
func (i *Intent) windowOwnerLost(leaseExpired bool, env *Env) {
	var lost []Target
	for _, item := range i.window.open {
		if t := i.window.target(item); i.try(t).InFlight {
			lost = append(lost, t)
		}
	}
	if ready := i.ready(env.Now); lost == nil && leaseExpired && ready != nil {
		lost = ready[:1]
	}
	for _, t := range lost {
		i.onItem(t, func() { i.ownerLost(t, env) })
	}
}

// Calls start last, so that none starts beside the news that should stop it.
func (events Together) apply(i *Intent, env *Env) error {
	for _, starts := range [...]bool{false, true} {
		for _, e := range events {
			if _, isStart := e.(CallStarting); isStart != starts {
				continue
			}
			if err := i.Apply(e, *env); err != nil && !errors.Is(err, ErrStale) {
				return err
			}
		}
	}
	return nil
}
