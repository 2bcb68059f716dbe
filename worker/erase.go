package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/text"
)

// An Erasure is a person's request to remove what the ledger holds about a subject, or about one intent.
type Erasure struct {
	Scope string
	// Subject is a value of [Operation.Subject], in any operation. Without it, Operation and Key name an intent.
	Subject        string
	Operation, Key string
	// Which chooses, where a key names more than one piece of work. The refusal lists a code for each.
	Which string
	// Who and Why are required, unless DryRun, and are recorded. What was erased is not.
	Who, Why string
	// Operations, if given, also find the subject in deferred messages, and in the intents from before its operation had one.
	Operations []Operation
	// DryRun reports what would be erased, and changes nothing.
	DryRun bool
	// Progress, if set, is told now and then how many intents have been read.
	Progress func(read int)
}

// Erased is what came of an [Erasure]. It is complete if nothing is Left or Unexamined.
type Erased struct {
	// Intents have shrunk to receipts. Messages were refused, and have been deleted.
	Intents  int `json:"intents"`
	Messages int `json:"messages"`
	// Left must end first.
	Left []Left `json:"left"`
	// Unexamined counts the intents and deferred messages of which nobody can tell the subject.
	Unexamined int `json:"unexamined"`
	// WithoutSubject are the operations that have none, and were passed over.
	WithoutSubject []string `json:"withoutSubject,omitempty"`
}

// Left is an intent or a message that an erasure has left alone. Key is empty for a message, and Operation for an unsent one.
type Left struct {
	Operation string `json:"operation,omitempty"`
	Key       string `json:"key,omitempty"`
	Why       string `json:"why"`
}

// Erase shrinks completed and cancelled intents to receipts now, and removes their values from
// all of semel's tables. A copy is still a duplicate, and an older version still does not run.
// It is safe to repeat. A refusal wraps [ErrInvalidDecision] or [ErrNotFound].
func Erase(ctx context.Context, pool *pgxpool.Pool, request Erasure) (Erased, error) {
	if err := request.check(); err != nil {
		return Erased{}, fmt.Errorf("%w: %w", ErrInvalidDecision, err)
	}
	e := &erasure{Erasure: request, ledger: &ledger.Ledger{Pool: pool, Scope: request.Scope, Lease: decideWithin}, Erased: Erased{Left: []Left{}}}
	e.record = ledger.Erasure{ID: uuid.New(), Who: text.Excerpt(e.Who, maxIDBytes), Why: text.Excerpt(e.Why, machine.MaxMessageBytes), DryRun: e.DryRun}
	if err := e.loadOperations(ctx); err != nil {
		return e.Erased, err
	}
	target := e.bySubject
	if e.Subject == "" {
		target = e.byKey
	}
	t, err := target(ctx)
	if err == nil {
		err = e.erase(ctx, t)
	}
	return e.Erased, err
}

// erase looks in the order in which a message moves, so that it misses none that moves meanwhile.
func (e *erasure) erase(ctx context.Context, t eraseTarget) error {
	refused, err := e.findDeferred(ctx, t.isDeferred)
	if err != nil {
		return err
	}
	if t.missing != nil && refused == nil && len(e.Left) == 0 {
		return t.missing
	}
	intents, err := t.intents(ctx)
	if err != nil {
		return err
	}
	if _, err := e.descend(ctx, intents); err != nil {
		return err
	}
	e.needed = map[intentKey]bool{}
	started, err := e.findDeferred(ctx, e.startedByErased)
	if err != nil {
		return err
	}
	refused = append(refused, slices.DeleteFunc(started, func(id uuid.UUID) bool { return slices.Contains(refused, id) })...)
	// A start that was recorded meanwhile is in neither list so far.
	generations, err := e.descend(ctx, intents)
	if err != nil {
		return err
	}
	for _, g := range slices.Backward(generations) {
		if err := e.eraseGeneration(ctx, g); err != nil {
			return err
		}
	}
	e.Messages = len(refused)
	if !e.DryRun {
		if err := e.ledger.EraseEntities(ctx, t.entities); err != nil {
			return err
		}
		if err := e.ledger.EraseDeferred(ctx, e.record, refused); err != nil {
			return err
		}
	}
	return e.listUnsent(ctx, t.isUnsent)
}

func (e *Erasure) check() error {
	e.Subject = strings.TrimSpace(e.Subject)
	named := cmp.Or(e.Subject, strings.TrimSpace(e.Key))
	switch {
	case named == "" || (e.Subject == "") == (e.Operation == "") || e.Subject != "" && e.Key != "":
		return errors.New("name either a subject, or an operation and a key")
	case e.Subject != "" && e.Which != "":
		return errors.New("a code chooses among the meanings of a key, and does not go with a subject")
	case !e.DryRun && (strings.TrimSpace(e.Who) == "" || strings.TrimSpace(e.Why) == ""):
		return errors.New("say who made it, and why")
	case mentions(e.Why, named):
		return errors.New("the reason is kept, so it must not hold what is being erased; give a ticket's number in its place")
	case mentions(e.Who, named):
		return errors.New("who made it is kept, so that must not be what is being erased; name a role or a system in its place")
	}
	return nil
}

// An erasure is the state of one call of Erase.
type erasure struct {
	Erasure
	Erased
	ledger *ledger.Ledger
	record ledger.Erasure
	// served are the scope's operations. ops holds, by stored name, those that were given.
	served []ledger.Served
	ops    map[string]*operation
	// reachedFrom holds all intents to erase, each with the one that led to it, if any. needed are those that must stay for now.
	reachedFrom map[intentKey]intentKey
	needed      map[intentKey]bool
	// listed holds the outbox rows that Left names. giveUp is when to stop waiting for the relay.
	listed []int64
	giveUp time.Time
}

func (e *erasure) loadOperations(ctx context.Context) error {
	all, _, err := e.ledger.Served(ctx)
	if err != nil {
		return err
	}
	e.served, e.ops = slices.DeleteFunc(all, func(s ledger.Served) bool { return s.Scope != e.Scope }), map[string]*operation{}
	for _, given := range e.Operations {
		op, err := compile(given, Config{Scope: e.Scope}.withDefaults())
		if err != nil {
			return fmt.Errorf("operation %q: %w", given.Name, err)
		}
		for _, s := range e.served {
			if !op.answersTo(cmp.Or(s.Successor, s.Name)) {
				continue
			}
			e.ops[s.Name] = op
			if strings.EqualFold(s.Name, op.Name) {
				op.names[0] = s.Name
			} else {
				op.names = append(op.names, s.Name)
			}
		}
	}
	return nil
}

// relayPatience is how long an erasure waits for messages that are on their way out.
const relayPatience = 2 * time.Second

// awaitRelay sleeps briefly and reports true, until relayPatience has passed since its first call.
func (e *erasure) awaitRelay(ctx context.Context, tries int) (again bool) {
	if e.giveUp.IsZero() {
		e.giveUp = time.Now().Add(relayPatience)
	}
	return !e.DryRun && time.Now().Before(e.giveUp) && backoff.Sleep(ctx, lookBackoff.Wait(tries, nil))
}

func (e *erasure) eraseIntents(ctx context.Context, s ledger.Served, intents []ledger.Ref) error {
	var keyer *ledger.Keyer
	if op := e.ops[s.Name]; op != nil && strings.EqualFold(op.Name, cmp.Or(s.Successor, s.Name)) {
		keyer = op.keyer()
	}
	for some := range slices.Chunk(intents, ledger.EraseBatch) {
		var kept []ledger.Kept
		for tries := 1; ; tries++ {
			var erased int
			var err error
			erased, kept, err = e.ledger.EraseIntents(ctx, e.record, s.Name, some, keyer)
			if err != nil {
				return err
			}
			e.Intents += erased
			if !slices.ContainsFunc(kept, func(k ledger.Kept) bool { return k.Unsent != 0 }) || !e.awaitRelay(ctx, tries) {
				break
			}
		}
		for _, k := range kept {
			why := fmt.Sprintf("it is neither completed nor cancelled (%s); let it end, or resolve it", k.Standing)
			if k.Unsent != 0 {
				why = fmt.Sprintf("outbox row %d has not been sent; let it leave, or drop it", k.Unsent)
				e.listed = append(e.listed, k.Unsent)
			}
			e.Left = append(e.Left, Left{s.Name, k.Key, why})
		}
	}
	return nil
}

// findDeferred returns the refused messages that are meant, and lists those that have yet to run.
func (e *erasure) findDeferred(ctx context.Context, isMeant func(ledger.Deferred) bool) (refused []uuid.UUID, err error) {
	err = e.ledger.EachDeferred(ctx, func(d ledger.Deferred) {
		switch {
		case !isMeant(d):
		case d.Refused:
			refused = append(refused, d.ID)
		default:
			e.Left = append(e.Left, Left{Operation: d.Operation, Why: fmt.Sprintf("deferred message %s has yet to run; start a worker that serves it", d.ID)})
		}
	})
	return refused, err
}

// listUnsent lists the outbox rows that no stored intent answers for, such as one that was held for longer than its history.
func (e *erasure) listUnsent(ctx context.Context, isMeant func(text string) bool) error {
	for tries := 1; ; tries++ {
		var rows []int64
		err := e.ledger.EachUnsent(ctx, func(row int64, text string) {
			if isMeant(text) && !slices.Contains(e.listed, row) {
				rows = append(rows, row)
			}
		})
		if err == nil && rows != nil && e.awaitRelay(ctx, tries) {
			continue
		}
		for _, row := range slices.Sorted(slices.Values(rows)) {
			e.Left = append(e.Left, Left{Why: fmt.Sprintf("outbox row %d mentions it, and has not been sent; let it leave, or drop it", row)})
		}
		return err
	}
}
