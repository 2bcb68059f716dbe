package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/diagnose"
)

const (
	// Overdue is far more than the second within which a worker takes due work.
	Overdue = time.Minute
	// LiveWithin is many times the second between a worker's signs of life.
	LiveWithin = 30 * time.Second
)

// The checks that have a page or a place in the console.
const (
	CheckWorkers     = "workers"
	CheckIntake      = "intake"
	CheckPaused      = "paused operations"
	CheckParked      = "parked intents"
	CheckOverdue     = "overdue intents"
	CheckStalled     = "stalled intents"
	CheckHeld        = "held outbox rows"
	CheckUnsent      = "unsent outbox rows"
	CheckDeferred    = "deferred messages"
	CheckTargets     = "targets"
	CheckQueue       = "waiting messages"
	CheckDeadLetters = "dead letters"
)

// Work is how a scope's workers and their work stand. It is cheap enough for a page to read.
type Work struct {
	ledger.Health
	Targets []diagnose.FailingTarget
}

// ReadWork counts up to limit of each thing that waits.
func ReadWork(ctx context.Context, l *ledger.Ledger, policies diagnose.Policies, limit int) (w Work, err error) {
	w.Health, err = l.Health(ctx, Overdue, limit)
	if err == nil {
		w.Targets, err = policies.FailingTargets(ctx, l)
	}
	return w, err
}

// Live are the workers that give signs of life.
func (w Work) Live() []ledger.SeenReplica {
	return slices.DeleteFunc(slices.Clone(w.Replicas), func(r ledger.SeenReplica) bool { return r.SilentFor > LiveWithin })
}

// Releases names those of the live workers, with how many have each if they differ.
func (w Work) Releases() string {
	counts := map[string]int{}
	for _, r := range w.Live() {
		counts[cmp.Or(r.Release, "no stated version")]++
	}
	names := slices.Sorted(maps.Keys(counts))
	for n := 0; n < len(names) && len(names) > 1; n++ {
		names[n] = fmt.Sprintf("%d on %s", counts[names[n]], names[n])
	}
	return strings.Join(names, ", ")
}

// DueFor is how long the work has waited that has been due for longest.
func (w Work) DueFor() (longest time.Duration) {
	for _, op := range w.Operations {
		longest = max(longest, op.DueFor)
	}
	return longest
}

// Findings has one for each check of the work.
func (w Work) Findings() []Finding {
	unsentFor := w.UnsentFor.Round(time.Second)
	held, deferred := capped(w.Held, w.Limit), capped(w.StuckDeferred, w.Limit)
	return []Finding{
		w.workers(), w.intake(), w.targets(),
		w.flagged(CheckPaused, "none", "nothing runs until `semel resume`", "Paused: %s", func(op ledger.OperationHealth) bool { return op.Paused }),
		w.flagged("key recipes", "none was refused", "a replica with another key was refused; restore the key, or see `semel keys accept`",
			"A replica with another key for %s was refused", func(op ledger.OperationHealth) bool { return op.RecipeProposed }),
		w.flagged("re-keying", "none is under way", "its messages are stored and do not run; if `semel keys accept` was cut off, run it again",
			"%s is being given new keys", func(op ledger.OperationHealth) bool { return op.Rekeying }),
		w.counted(CheckParked, "see `semel list --needs-person`", "intent needs a person", "intents need a person",
			func(op ledger.OperationHealth) int { return op.Parked }),
		w.counted(CheckOverdue, "due for over a minute, so workers are missing or full", "intent is overdue", "intents are overdue",
			func(op ledger.OperationHealth) int { return op.Overdue }),
		w.counted(CheckStalled, "their SQL keeps meeting locks or a lack of resources; see `semel list --state in_progress`",
			"intent keeps meeting locks or a lack of resources", "intents keep meeting locks or a lack of resources",
			func(op ledger.OperationHealth) int { return op.Stalled }),
		unless(w.Held > 0, CheckHeld, "none", Warning, "%s; see `semel outbox list`", held).
			withHeadline("%s held in the outbox", plural(held, "result is", "results are")),
		unless(w.UnsentFor > Overdue, CheckUnsent, "none is older than a minute", Warning, "the oldest has waited %v; see `semel outbox list --all`", unsentFor).
			withHeadline("Results have waited %v to be sent", unsentFor),
		unless(w.StuckDeferred > 0, CheckDeferred, "none", Warning, "%s refused, or waiting for over %v; see `semel deadletters list`", deferred, ledger.StuckAfter).
			withHeadline("%s not been recorded", plural(deferred, "deferred message has", "deferred messages have")),
	}
}

func (w Work) workers() Finding {
	if live := w.Live(); len(live) > 0 {
		return found(CheckWorkers, OK, "%d live: %s", len(live), w.Releases())
	}
	// A replica of schema 3 gives no other sign.
	served := slices.ContainsFunc(w.Operations, func(op ledger.OperationHealth) bool { return op.UnservedFor < LiveWithin })
	return unless(!served, CheckWorkers, "one was seen a moment ago", Warning, "none is serving this scope; start `semel run`").withHeadline("No worker is running")
}

func (w Work) intake() Finding {
	receivers := slices.DeleteFunc(w.Live(), func(r ledger.SeenReplica) bool { return r.Queue == "" })
	cutOff := slices.DeleteFunc(slices.Clone(receivers), func(r ledger.SeenReplica) bool { return r.Trouble == "" })
	switch len(cutOff) {
	case 0:
		return found(CheckIntake, OK, "no worker is cut off from its queue")
	case len(receivers):
		return CutOff(cutOff[0].Queue, cutOff[0].Trouble)
	default:
		first := cutOff[0]
		return found(CheckIntake, Warning, "%s: %s", first.Host, first.Trouble).withHeadline("%d of %d workers cannot receive from %s", len(cutOff), len(receivers), first.Queue)
	}
}

// CutOff is the finding for a queue from which nobody receives.
func CutOff(queue, trouble string) Finding {
	return found(CheckIntake, Failed, "%s", trouble).withHeadline("Cut off from the queue %s: messages wait there, and nothing new runs", queue)
}

func (w Work) targets() Finding {
	var down, failing, names, parts []string
	for _, t := range w.Targets {
		names = append(names, t.Name)
		if t.Since.IsZero() {
			failing = append(failing, t.Name+" ("+t.Error+")")
		} else {
			down = append(down, t.Name+" since "+t.Since.UTC().Format(time.RFC3339))
		}
	}
	if down != nil {
		parts = append(parts, "down: "+strings.Join(down, ", ")+"; their calls wait, and go on once a probe is answered")
	}
	if failing != nil {
		parts = append(parts, "failing: "+strings.Join(failing, ", "))
	}
	return unless(names != nil, CheckTargets, "none is failing, and no breaker is open", Warning, "%s", strings.Join(parts, "; ")).
		withHeadline("Calls to %s are failing", strings.Join(names, ", "))
}

func (w Work) flagged(check, fine, advice, headline string, has func(ledger.OperationHealth) bool) Finding {
	var names []string
	for _, op := range w.Operations {
		if has(op) {
			names = append(names, op.Name)
		}
	}
	list := strings.Join(names, ", ")
	return unless(names != nil, check, fine, Warning, "%s: %s", list, advice).withHeadline(headline, list)
}

func (w Work) counted(check, advice, one, many string, count func(ledger.OperationHealth) int) Finding {
	var parts []string
	total, orMore := 0, ""
	for _, op := range w.Operations {
		n := count(op)
		if n > 0 {
			parts, total = append(parts, capped(n, w.Limit)+" of "+op.Name), total+n
		}
		if n >= w.Limit {
			orMore = " or more"
		}
	}
	return unless(parts != nil, check, "none", Warning, "%s; %s", strings.Join(parts, ", "), advice).withHeadline("%s", plural(fmt.Sprint(total, orMore), one, many))
}

func capped(n, limit int) string {
	if n >= limit {
		return fmt.Sprint(n, " or more")
	}
	return fmt.Sprint(n)
}

func plural(count, one, many string) string {
	if count == "1" {
		return "1 " + one
	}
	return count + " " + many
}
