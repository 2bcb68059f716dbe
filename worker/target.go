package worker

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/semel/semel/internal/pacing"
)

// A Target is a service that calls go to. The calls that name it share its limits, its
// pauses and its breaker. A call that must wait for any of these spends no attempt.
type Target struct {
	// Name is required. Replicas know the target by it.
	Name string
	// Concurrency limits the calls at one time. Zero is no limit.
	Concurrency int
	// Rate limits the calls that start in each Per, and spaces them evenly. Zero is no limit.
	Rate int
	Per  time.Duration
	// Shared makes the limits and pauses hold for all replicas together, and not for each.
	Shared  bool
	Breaker Breaker
}

// A Breaker holds a target's calls back in the ledger while it is down, and lets one
// through now and then to find out. Any error is a failure of the target but [Final],
// [Pending], [VerifyFirst] and [Undecided], one with a status below 500 in [Intent.Note],
// and one after [Intent.Unchanged].
type Breaker struct {
	Off bool
	// Failures is how many in a row open it. The default is 5.
	Failures int
	// MaxOutage is how long an outage spends no attempts. The default is 24h.
	MaxOutage time.Duration
}

func (t Target) check() error {
	switch {
	case t.Name == "" || len(t.Name) > 1000 || !utf8.ValidString(t.Name) || strings.ContainsFunc(t.Name, unicode.IsControl):
		return errors.New("its name must be 1 to 1000 bytes of plain text")
	case min(t.Concurrency, t.Rate, t.Breaker.Failures) < 0 || min(t.Per, t.Breaker.MaxOutage) < 0:
		return errors.New("a limit or a duration is negative")
	case (t.Rate == 0) != (t.Per == 0):
		return errors.New("it needs both Rate and Per, or neither")
	}
	return nil
}

// A target is a Target at work in one worker.
type target struct {
	Target
	*pacing.Gate
	// longest is the longest time-out of its calls.
	longest time.Duration
	// These are keepTargets's. wakeUntil says, for repeatable calls and for the others,
	// how long to go on looking for intents that wait for a breaker which has closed.
	wakeUntil map[bool]time.Time
	down      bool
}

// targets holds a worker's targets. changed says that one has state to share with the other replicas.
type targets struct {
	byName   map[string]*target
	changed  nudge
	timeline pacing.Timeline
}

// addTargets gives each call its targets. A call that names none has one to itself.
func (w *Worker) addTargets() error {
	w.targets.byName, w.targets.changed = map[string]*target{}, newNudge()
	for _, name := range w.names {
		op := w.find(name).op
		for position, pair := range op.actions {
			for _, a := range pair {
				if a == nil || a.call == nil {
					continue
				}
				own := cmp.Or(a.call.Target, &Target{Name: name + "/" + a.name})
				var err, verifyErr error
				a.target, err = w.targets.add(*own, a.call.Timeout)
				a.verifyTarget, verifyErr = w.targets.add(*cmp.Or(a.call.VerifyTarget, own), a.call.Timeout)
				if err := cmp.Or(err, verifyErr); err != nil {
					return fmt.Errorf("operation %q: step %s: %w", name, op.Steps[position].Name, err)
				}
			}
		}
	}
	replica := uuid.NewString()
	for _, t := range w.targets.byName {
		cfg := pacing.Config{
			Concurrency: t.Concurrency, Calls: t.Rate, Per: t.Per, Shared: t.Shared, MaxOutage: cmp.Or(t.Breaker.MaxOutage, 24*time.Hour),
			Replica: replica, Lease: max(w.cfg.Lease/3, 3*w.beat()), Timeout: t.longest, Changed: w.targets.changed.give,
		}
		if !t.Breaker.Off {
			cfg.Failures = cmp.Or(t.Breaker.Failures, 5)
		}
		t.Gate = pacing.New(cfg)
	}
	return nil
}

func (ts *targets) add(given Target, timeout time.Duration) (*target, error) {
	if err := given.check(); err != nil {
		return nil, fmt.Errorf("target %q: %w", given.Name, err)
	}
	t := cmp.Or(ts.byName[given.Name], &target{Target: given, wakeUntil: map[bool]time.Time{}})
	if t.Target != given {
		return nil, fmt.Errorf("another call gives target %q other settings", given.Name)
	}
	ts.byName[given.Name], t.longest = t, max(t.longest, timeout)
	return t, nil
}

func (ts *targets) observe(o metric.Observer, outage metric.Float64Observable) {
	for name, t := range ts.byName {
		o.ObserveFloat64(outage, t.DownFor().Seconds(), metric.WithAttributes(attribute.String("target", name)))
	}
}
