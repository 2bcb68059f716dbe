package diagnose

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
)

const (
	// targetSample is how many of the latest failed intents of each operation and standing are read for targets' errors.
	targetSample = 100
	// failingFor is how long after an intent was parked its target still counts as failing.
	failingFor = 15 * time.Minute
)

// A FailingTarget is one whose breaker is open, or whose calls have failed lately.
type FailingTarget struct {
	Name string
	// Since is when its breaker opened, or zero. OnlyUnrepeatable says that calls which are safe to repeat go through.
	Since            time.Time
	OnlyUnrepeatable bool
	// Error is that of the intent Example, masked. Both are empty if no intent shows one.
	Error   string
	Example Ref
}

// FailingTargets returns them by name. A target that rejects a call has not failed.
func (ps Policies) FailingTargets(ctx context.Context, l *ledger.Ledger) ([]FailingTarget, error) {
	all, now, err := l.Served(ctx)
	if err != nil {
		return nil, err
	}
	operations := slices.DeleteFunc(all, func(op ledger.Served) bool { return op.Scope != l.Scope || len(op.Targets) == 0 })
	outages, err := l.Outages(ctx)
	if err != nil {
		return nil, err
	}
	byName := map[string]FailingTarget{}
	for _, o := range outages {
		byName[o.Target] = FailingTarget{Name: o.Target, Since: o.Since, OnlyUnrepeatable: o.OnlyUnrepeatable}
	}
	standings := []ledger.Standing{ledger.Standing(machine.FailedRetryable), ledger.Standing(machine.AttemptsExhausted), ledger.Standing(machine.OutcomeUnknown)}
	troubled, err := l.Troubled(ctx, names(operations), standings, targetSample)
	if err != nil {
		return nil, err
	}
	for _, o := range outages {
		// An intent that waits for the breaker has no failure of its own.
		waiting, err := l.HeldUp(ctx, o.Target, targetSample)
		if err != nil {
			return nil, err
		}
		if waiting != nil && slices.Contains(names(operations), waiting.Operation) {
			troubled = slices.Insert(troubled, 0, *waiting)
		}
	}
	failedAt := func(t ledger.Troubled) time.Time { return cmp.Or(t.FinishedAt, now) }
	slices.SortStableFunc(troubled, func(a, b ledger.Troubled) int { return failedAt(b).Compare(failedAt(a)) })
	for _, t := range troubled {
		op := operations[slices.Index(names(operations), t.Operation)]
		name := targetOf(op.Targets, t.Failure.Step, t.Failure.Undo)
		target := byName[name]
		if name == "" || target.Example.Key != "" || target.Since.IsZero() && now.Sub(failedAt(t)) > failingFor {
			continue
		}
		target.Name, target.Example = name, Ref{t.Operation, t.Key}
		target.Error, err = ps.maskError(ctx, l, op, t.Key, t.Failure.Message)
		if err != nil {
			return nil, err
		}
		byName[name] = target
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b FailingTarget) int { return cmp.Compare(a.Name, b.Name) }), nil
}

// targetOf looks a step, or its undo, up in an operation's registered targets.
func targetOf(targets map[string]string, step string, undo bool) string {
	if undo {
		step += " undo"
	}
	return targets[step]
}
