package act

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/google/uuid"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/deadletter"
	"github.com/semel/semel/outbox"
)

const (
	// settleEvery is how many decisions are made between two writes of the progress.
	settleEvery    = 20
	handBackWithin = time.Second
	// awaitLocksFor outlasts the broker's longest lock, of five minutes, and a deploy.
	awaitLocksFor = 15 * time.Minute
)

// goneMeanwhile is the detail of an item that was begun, and is no longer there.
const goneMeanwhile = "a replica stopped while it was at this one, and it has gone since"

var errCutShort = errors.New("a replica stopped while it was at this one, and may have done it")

// A Runner carries out the acts that have been confirmed.
type Runner struct {
	Ledger *ledger.Ledger
	Input  deadletter.Input
	Logger *slog.Logger

	running sync.WaitGroup
	// letters lets one act at a time lock dead letters.
	letters sync.Mutex
}

// StartDue starts each act that is due. They work until ctx ends, and are then handed back.
func (r *Runner) StartDue(ctx context.Context) error {
	for {
		id, err := r.Ledger.TakeAct(ctx)
		if err != nil || id == uuid.Nil {
			return err
		}
		r.running.Go(func() { r.hold(ctx, id) })
	}
}

// Wait returns once the acts that were started have ended, or been handed back.
func (r *Runner) Wait() { r.running.Wait() }

// hold renews an act's lease while it is carried out.
func (r *Runner) hold(ctx context.Context, id uuid.UUID) {
	l := r.Ledger
	renewing, stop := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for backoff.Sleep(renewing, l.Lease/3) {
			_ = l.HoldAct(renewing, id, l.Lease) // Without the lease, two replicas repeat each other harmlessly.
		}
	})
	err := r.carryOut(ctx, id)
	stop()
	renewer.Wait()
	switch {
	case err == nil:
	case ctx.Err() != nil:
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handBackWithin)
		defer cancel()
		_ = l.HoldAct(ctx, id, 0) // The lease runs out by itself.
	default:
		r.Logger.Warn("an operator's act was cut short, and goes on when its lease has run out", "act", id, "error", err)
	}
}

func (r *Runner) carryOut(ctx context.Context, id uuid.UUID) error {
	a, items, err := r.Ledger.Act(ctx, id, 0, MaxItems)
	if err != nil {
		return err
	}
	byKind := map[ledger.ItemKind][]ledger.Item{}
	for _, item := range items {
		if item.Outcome == ledger.Pending || item.Outcome == ledger.Started {
			byKind[item.Kind] = append(byKind[item.Kind], item)
		}
	}
	if err := r.decide(ctx, a, byKind[ledger.IntentItem]); err != nil {
		return err
	}
	for _, item := range slices.Concat(byKind[ledger.OutboxItem], byKind[ledger.DeferredItem]) {
		if err := r.changeRow(ctx, a, item); err != nil {
			return err
		}
	}
	if err := r.removeLetters(ctx, a, byKind[ledger.LetterItem]); err != nil {
		return err
	}
	r.Logger.Info("an operator's act has ended", "act", id, "verb", string(a.Verb), "items", len(items), "who", a.Who)
	return r.Ledger.EndAct(ctx, id)
}

func (r *Runner) decide(ctx context.Context, a ledger.Act, items []ledger.Item) error {
	for some := range slices.Chunk(items, settleEvery) {
		for n, item := range some {
			err := Decide(ctx, r.Ledger, decisionFor(r.Ledger, item, a.Verb, a.Actor))
			if err != nil && !IsRefusal(err) && !errors.Is(err, ledger.ErrUnstorable) {
				return errors.Join(err, r.Ledger.SettleItems(ctx, a.ID, some[:n]...))
			}
			some[n] = settled(item, err)
		}
		if err := r.Ledger.SettleItems(ctx, a.ID, some...); err != nil {
			return err
		}
	}
	return nil
}

// begin marks an item as started before it is changed, so that a takeover knows it may be done.
func (r *Runner) begin(ctx context.Context, a ledger.Act, item ledger.Item) error {
	item.Outcome = ledger.Started
	return r.Ledger.SettleItems(ctx, a.ID, item)
}

// gone is the outcome of an item that is not where the preview found it.
func gone(item ledger.Item, why string) ledger.Item {
	if item.Outcome == ledger.Started {
		item.Outcome, item.Detail = ledger.Done, goneMeanwhile
		return item
	}
	return settled(item, errors.New(why))
}

func (r *Runner) changeRow(ctx context.Context, a ledger.Act, item ledger.Item) error {
	l := r.Ledger
	if a.Verb == ledger.Resend && item.Outcome == ledger.Started {
		// The row may have been sent and be in doubt again, and one decision must release it only once.
		there, err := l.OutboxItems(ctx, []int64{item.Number})
		if err != nil {
			return err
		}
		if len(there) > 0 {
			return l.SettleItems(ctx, a.ID, settled(item, fmt.Errorf("%w; if it is held, decide again", errCutShort)))
		}
	}
	err := r.begin(ctx, a, item)
	switch {
	case err != nil:
	case a.Verb == ledger.Resend:
		err = outbox.Resend(ctx, l.Pool, item.Number, outbox.DecideOptions{Scope: l.Scope})
	case a.Verb == ledger.DropResult:
		err = outbox.Drop(ctx, l.Pool, item.Number, outbox.DecideOptions{Scope: l.Scope})
	case a.Verb == ledger.Replay:
		err = l.RetryDeferred(ctx, item.Target)
	default:
		err = l.DropDeferred(ctx, item.Target)
	}
	switch {
	case errors.Is(err, outbox.ErrNotFound):
		item = gone(item, "it is no longer held; someone may have decided already")
	case errors.Is(err, ledger.ErrNotDeferred):
		item = gone(item, err.Error())
	case err == nil, errors.Is(err, outbox.ErrClaimed):
		item = settled(item, err)
	default:
		return err
	}
	return l.SettleItems(ctx, a.ID, item)
}

// removeLetters replays through the ledger, for which the right to receive is enough.
func (r *Runner) removeLetters(ctx context.Context, a ledger.Act, items []ledger.Item) error {
	if len(items) == 0 {
		return nil
	}
	r.letters.Lock()
	defer r.letters.Unlock()
	reader, err := r.Input.Reader(ctx, r.Ledger)
	if err != nil {
		return err
	}
	// A replica that died at this act may have left letters locked. They are waited for, and no later one passes them.
	awaitLocked := time.Since(a.At) < awaitLocksFor && slices.ContainsFunc(items, func(i ledger.Item) bool { return i.Outcome == ledger.Started })
	wanted := map[uuid.UUID]ledger.Item{}
	for _, item := range items {
		wanted[item.Target] = item
	}
	found, outcomes := map[int64]ledger.Item{}, map[int64]error{}
	stored := map[int64]bool{}
	unread := r.Input.With(ctx, func(q *deadletter.Queue) error {
		var sequences []int64
		for m, err := range q.All(ctx) {
			if err != nil {
				return err
			}
			if item, ok := wanted[q.ReplayID(m)]; ok {
				found[item.Number], sequences = item, append(sequences, item.Number)
			}
			if len(found) == len(wanted) {
				break
			}
		}
		ahead := slices.Clone(sequences)
		outcomes = q.Remove(ctx, sequences, func(ctx context.Context, m *azservicebus.ReceivedMessage) error {
			if awaitLocked && slices.ContainsFunc(ahead, func(n int64) bool { return q.Precedes(n, *m.SequenceNumber) }) {
				return deadletter.ErrLocked
			}
			ahead = slices.DeleteFunc(ahead, func(n int64) bool { return n == *m.SequenceNumber })
			if err := r.begin(ctx, a, found[*m.SequenceNumber]); err != nil || a.Verb != ledger.Replay {
				return err
			}
			err := reader.Store(ctx, m, q.ReplayID(m))
			stored[*m.SequenceNumber] = err == nil
			return err
		}, func(int) {})
		return nil
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if awaitLocked && unread != nil {
		return unread
	}
	if awaitLocked && slices.Contains(slices.Collect(maps.Values(outcomes)), deadletter.ErrLocked) {
		return deadletter.ErrLocked
	}
	for n, item := range items {
		switch _, there := found[item.Number]; {
		case item.Outcome == ledger.Started && !stored[item.Number] && cmp.Or(unread, outcomes[item.Number]) != nil:
			items[n] = settled(item, fmt.Errorf("%w: %w", errCutShort, cmp.Or(unread, outcomes[item.Number])))
		case unread != nil:
			items[n] = settled(item, unread)
		case stored[item.Number] && outcomes[item.Number] != nil:
			items[n] = settled(item, fmt.Errorf("the workers have it, and it is also still a dead letter: %w", outcomes[item.Number]))
		case there:
			items[n] = settled(item, outcomes[item.Number])
		default:
			items[n] = gone(item, "it is no longer a dead letter; someone may have decided already")
		}
	}
	return r.Ledger.SettleItems(ctx, a.ID, items...)
}
