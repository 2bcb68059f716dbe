package diagnose

import (
	"context"
	"slices"
	"time"

	"github.com/semel/semel/internal/cause"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
)

// CountLimit is where an overview stops counting an operation's intents of one
// state or reason, and held outbox rows, so that its cost does not grow with them.
const CountLimit = 1000

// An Activity is what has happened in a window that ends now, and what is waiting.
type Activity struct {
	// Buckets are Span long, oldest first, with none left out. The last one is still filling.
	Span    time.Duration
	Buckets []Bucket
	// Total sums the buckets, and Waiting the operations.
	Total      Counts
	Waiting    Waiting
	Operations []OperationActivity
	// Held counts the scope's outbox rows that wait for a person.
	Held Capped
	// Deferred counts the deferred messages that do. LettersChangedAt is when a replay or a drop last ended.
	Deferred         Capped
	LettersChangedAt time.Time
	// Failed counts the intents that first arrived in the window, and are now parked or cancelled.
	Failed Capped
}

// A Bucket is one span of a chart.
type Bucket struct {
	Start time.Time
	Counts
}

// Counts say how often things happened. They outlive the intents' retention.
type Counts struct {
	// New counts first arrivals, and Duplicates all later ones, Conflicts among them.
	New        int
	Duplicates int
	Conflicts  int
	ByCause    map[cause.Cause]int
	// Superseded intents are among the Completed.
	Completed  int
	Superseded int
}

func (c *Counts) add(t ledger.Tally) {
	switch t.Kind {
	case ledger.TallyNew:
		c.New += t.N
	case ledger.TallyConflict:
		c.Conflicts += t.N
	case ledger.TallySuperseded:
		c.Superseded += t.N
	case string(machine.Completed):
		c.Completed += t.N
	case string(machine.FailedFinal):
		// These are rounds, and one intent can fail in many.
	default:
		if c.ByCause == nil {
			c.ByCause = map[cause.Cause]int{}
		}
		c.Duplicates += t.N
		c.ByCause[cause.Cause(t.Kind)] += t.N
	}
}

// Capped is a count that may have stopped at CountLimit.
type Capped struct {
	N      int
	OrMore bool
}

func (c Capped) plus(n int) Capped { return Capped{c.N + n, c.OrMore || n >= CountLimit} }

// Waiting counts the intents that are not closed, whenever they arrived.
type Waiting struct {
	InProgress Capped
	// Asleep are those that sleep or wait for a signal. They are no backlog, so InProgress leaves them out.
	Asleep      Capped
	Retrying    Capped
	NeedsPerson Capped
	ByReason    map[machine.Reason]Capped
}

func (w *Waiting) add(b ledger.Backlog) {
	switch {
	case machine.State(b.Standing) == machine.InProgress:
		w.InProgress = w.InProgress.plus(b.N)
	case machine.State(b.Standing) == machine.FailedRetryable:
		w.Retrying = w.Retrying.plus(b.N)
	case b.Standing == ledger.Waiting:
		w.Asleep = w.Asleep.plus(b.N)
	case b.N > 0:
		if w.ByReason == nil {
			w.ByReason = map[machine.Reason]Capped{}
		}
		reason := machine.Reason(b.Standing)
		w.NeedsPerson, w.ByReason[reason] = w.NeedsPerson.plus(b.N), w.ByReason[reason].plus(b.N)
	}
}

// OperationActivity is one operation's part of an Activity.
type OperationActivity struct {
	Name    string
	Paused  bool
	Total   Counts
	Waiting Waiting
}

// spanFor gives about 50 to 120 buckets, each made of whole tallies.
func spanFor(window time.Duration) time.Duration {
	if window <= ledger.TallyMinutesFor {
		return time.Minute
	}
	for _, span := range []time.Duration{ledger.TallySpan, time.Hour, 2 * time.Hour, 6 * time.Hour} {
		if window <= 120*span {
			return span
		}
	}
	return 24 * time.Hour
}

// Overview returns the activity of one operation, or of all if it is empty, over
// a window of a minute to 90 days. It reads no more for many intents than for few.
func Overview(ctx context.Context, l *ledger.Ledger, operation string, window time.Duration) (*Activity, error) {
	if window < time.Minute || window > ledger.TalliesFor {
		return nil, complain(ErrBadQuery, "the window is %v, and must be from a minute to 90 days", window)
	}
	operations, now, err := selectOperations(ctx, l, operation)
	if err != nil {
		return nil, err
	}
	span, named := spanFor(window), names(operations)
	a := &Activity{Span: span, Buckets: make([]Bucket, (window+span-1)/span), Operations: []OperationActivity{}}
	since := now.Truncate(span).Add(-time.Duration(len(a.Buckets)-1) * span)
	for i := range a.Buckets {
		a.Buckets[i].Start = since.Add(time.Duration(i) * span)
	}
	for _, op := range operations {
		a.Operations = append(a.Operations, OperationActivity{Name: op.Name, Paused: op.Paused})
	}
	pulse, err := l.Pulse(ctx, named, since, span, CountLimit)
	if err != nil {
		return nil, err
	}
	for _, t := range pulse.Tallies {
		// A new span may have begun since the clock was read.
		a.Buckets[min(int(t.At.Sub(since)/span), len(a.Buckets)-1)].add(t)
		a.Total.add(t)
		a.Operations[slices.Index(named, t.Operation)].Total.add(t)
	}
	for _, b := range pulse.Backlogs {
		a.Waiting.add(b)
		a.Operations[slices.Index(named, b.Operation)].Waiting.add(b)
	}
	a.Held, a.Deferred, a.LettersChangedAt = a.Held.plus(pulse.Held), a.Deferred.plus(pulse.StuckDeferred), pulse.LettersChangedAt
	for _, b := range pulse.Failed {
		a.Failed = a.Failed.plus(b.N)
	}
	return a, nil
}
