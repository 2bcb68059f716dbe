package testbed

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/worker"
)

// A Verdict says how a run with a fault compares with the clean run.
type Verdict string

// The verdicts, from best to worst.
const (
	// NotReached means that this run did not come to the place, as can happen with work side by side.
	NotReached Verdict = "not reached"
	Once       Verdict = "once"
	// Refused means that a copy became a dead letter, and did nothing.
	Refused Verdict = "refused"
	// Parked means that an intent waits for a person, and nothing was done twice.
	Parked Verdict = "parked"
	// Broken means that the run could not be finished.
	Broken  Verdict = "error"
	Differs Verdict = "differs"
	Lost    Verdict = "lost"
	Doubled Verdict = "doubled"
)

var verdicts = []Verdict{NotReached, Once, Refused, Parked, Broken, Differs, Lost, Doubled}

// WorseThan orders verdicts.
func (v Verdict) WorseThan(other Verdict) bool {
	return slices.Index(verdicts, v) > slices.Index(verdicts, other)
}

// Fails reports whether a test fails for it.
func (v Verdict) Fails() bool { return v.WorseThan(Parked) }

// A Trial is one run with a fault.
type Trial struct {
	Fault       Fault
	Verdict     Verdict
	Differences []Difference
	// Hint names the likely cause of a failure.
	Hint string
	// Err is set if the verdict is [Broken].
	Err error
}

func (f Fault) String() string {
	switch {
	case !f.strikesAPlace():
		return string(f.Kind)
	case f.Nth > 1:
		return fmt.Sprintf("%s at %s, time %d", f.Kind, f.Place, f.Nth)
	}
	return fmt.Sprintf("%s at %s", f.Kind, f.Place)
}

// Walk runs a test once for each fault that its clean run has a place for, so many at a time.
// With one at a time, run is called on the caller's goroutine.
func Walk(ctx context.Context, clean *Outcome, atATime int, run func(Fault) (*Outcome, error)) ([]Trial, error) {
	again, err := run(Fault{Kind: rerun, lead: time.Second})
	if err != nil {
		return nil, fmt.Errorf("with other generated ids, as after a rollback: %w", err)
	}
	faults := clean.faults()
	trials := make([]Trial, len(faults))
	var running errgroup.Group
	running.SetLimit(atATime)
	for i, fault := range faults {
		try := func() error {
			got, err := run(fault)
			trials[i] = Trial{Fault: fault, Verdict: Broken, Err: err}
			if err != nil {
				return nil
			}
			trials[i] = judge(fault, clean, got, again)
			if trials[i].Verdict != Differs {
				return nil
			}
			// The values may differ only because the clock was further on. A rerun that is as late shows which do.
			if late, err := run(Fault{Kind: rerun, lead: max(got.skipped-clean.skipped, time.Minute)}); err == nil {
				trials[i] = judge(fault, clean, got, again, late)
			}
			return nil
		}
		switch {
		case ctx.Err() != nil:
		case atATime == 1:
			_ = try()
		default:
			running.Go(try)
		}
	}
	_ = running.Wait() // Each trial has its own error.
	return trials, ctx.Err()
}

// everyVisit is the most visits to one place that are all struck. Of more, as in a long loop, the first two and the last are.
const everyVisit = 8

func (o *Outcome) faults() []Fault {
	faults := []Fault{{Kind: LaterCopy}, {Kind: RacingCopies}}
	for _, p := range o.places {
		last := o.visits[p]
		for nth := 1; nth <= last; nth++ {
			if last > everyVisit && nth > 2 && nth < last {
				continue
			}
			for _, kind := range faultsAt[p.moment] {
				faults = append(faults, Fault{Kind: kind, Place: p, Nth: nth})
			}
		}
	}
	return faults
}

func judge(fault Fault, clean, got *Outcome, reruns ...*Outcome) Trial {
	parked := slices.ContainsFunc(got.Results, isParked)
	more, fewer := compareCounts(clean.Effects, reruns[0].Effects, got.Effects, parked)
	other := compareValues(clean, got, reruns)
	if fault.Kind == CrashBefore || fault.Kind == CrashAfter {
		// Another commit that the crash cut off may have gone through uncounted.
		fewer = slices.DeleteFunc(fewer, func(d Difference) bool { return strings.HasPrefix(d.What, commitsOf) })
	}
	t := Trial{Fault: fault, Verdict: Once}
	switch {
	case more != nil:
		t.Verdict, t.Differences, t.Hint = Doubled, more, whyDoubled(fault, clean, got)
	case fewer != nil:
		t.Verdict, t.Differences = Lost, fewer
		if fault.moment == atCall && fault.Kind == CrashBefore {
			t.Hint = "the call was never made, and yet counted as done: check that its verify finds this call alone"
		}
	case other != nil && !parked:
		t.Verdict, t.Differences = Differs, other
		if fault.strikesAPlace() && fault.moment == atCall {
			t.Hint = "check that the step has the same output from a repeat or a verify as from the first answer"
		}
	case fault.strikesAPlace() && !got.struck:
		t.Verdict = NotReached
	case parked:
		t.Verdict = Parked
	case !fault.strikesAPlace() && slices.ContainsFunc(got.Results, isRefusal) && !slices.ContainsFunc(clean.Results, isRefusal):
		t.Verdict = Refused
	}
	return t
}

func isRefusal(r worker.Result) bool {
	return r.Status == worker.Invalid || r.Status == worker.Conflict
}

func whyDoubled(fault Fault, clean, got *Outcome) string {
	if fault.strikesAPlace() {
		if fault.moment != atCall {
			return fmt.Sprintf("%s has an effect outside its transaction, or a call beside it was repeated", fault.Place)
		}
		return fmt.Sprintf("%s was sent again, and the target did the work again: its idempotency does not hold, or its verify misses the first call", fault.Place)
	}
	twice := map[string]bool{}
	for _, p := range got.places {
		if p.Step != "" && p.moment != atProgress && got.visits[p] > clean.visits[p] {
			twice[p.String()] = true
		}
	}
	hint := "the copy was taken for new work, so these ran again: " + strings.Join(slices.Sorted(maps.Keys(twice)), ", ")
	if got.changed != nil {
		hint += fmt.Sprintf("; it differs at %s, as a second run of its workflow would, so keep that out of the key", strings.Join(got.changed, ", "))
	}
	return hint
}
