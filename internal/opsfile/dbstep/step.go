package dbstep

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/sqlrun"
	"github.com/semel/semel/worker"
)

const (
	// forever is how long a database remembers a call key, since semel deletes no receipt.
	forever = 100 * 365 * 24 * time.Hour
	// maxCollisions is how often one attempt runs again after a deadlock.
	maxCollisions = 8
)

var (
	null          = json.RawMessage("null")
	collisionWait = backoff.Policy{First: 5 * time.Millisecond, Max: time.Second}
)

// A Step is SQL that commits as one, and what its answers mean.
type Step struct {
	Database   *Database
	Statements []sqlrun.Text
	// Args gives each argument by name.
	Args func(*worker.Intent) (map[string]any, error)
	// Output and OnError are as in [worker.Statement], but both are required.
	Output  func(in *worker.Intent, row map[string]any) (any, error)
	OnError func(in *worker.Intent, err *Error) (any, error)
	// Timeout overrides the database's.
	Timeout time.Duration
}

// OnlyReads reports whether the step needs no receipt.
func (s *Step) OnlyReads() bool {
	return !slices.ContainsFunc(s.Statements, func(t sqlrun.Text) bool { return !t.OnlyReads() })
}

// Call returns the step as the worker runs it.
func (s *Step) Call() worker.Call {
	call := worker.Call{
		// No request is stored, since the receipt decides every repeat. Prepare only finds bad arguments early.
		Prepare: func(in *worker.Intent) (any, error) {
			_, err := s.Args(in)
			return nil, err
		},
		Target: &s.Database.Pacing, Timeout: cmp.Or(s.Timeout, s.Database.Timeout), Idempotency: worker.Keyed, Window: forever,
	}
	reads := s.OnlyReads()
	if reads {
		call.Idempotency = worker.Natural
	}
	call.Do = func(ctx context.Context, in *worker.Intent) (any, error) {
		a := attempt{Step: s, in: in, key: in.CallKey(), timeout: call.Timeout, reads: reads}
		output, err := a.do(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.Database.Name, err)
		}
		return output, nil
	}
	return call
}

type attempt struct {
	*Step
	in      *worker.Intent
	key     string
	timeout time.Duration
	reads   bool
}

func (a attempt) do(ctx context.Context) (json.RawMessage, error) {
	for n := 0; ; n++ {
		output, err := a.transact(ctx)
		refusal := a.Database.classify(err)
		switch {
		case err == nil:
			return output, nil
		case errors.Is(err, errHasReceipt):
			return a.replay(a.Database.readReceipt(ctx, a.key))
		case errors.Is(err, errNotRun):
			return nil, worker.RetryAfter(err, 0)
		case machine.OutcomeOf(err).Kind != machine.Failed:
			return a.failed(ctx, err)
		case refusal == nil:
			return nil, worker.Unknown(fmt.Errorf("no answer: %w", err))
		case refusal.cause != collided || n == maxCollisions || !backoff.Sleep(ctx, collisionWait.Wait(n+1, nil)):
			return a.refused(ctx, refusal)
		}
	}
}

var errNotRun = errors.New("nothing was run")

// transact runs the step in one transaction. The receipt comes first: an attempt that looked
// first and wrote it last would not see an earlier attempt whose COMMIT lands in between.
func (a attempt) transact(ctx context.Context) (json.RawMessage, error) {
	tx, err := a.Database.begin(ctx, a.timeout)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNotRun, err)
	}
	defer tx.end(ctx)
	if !a.reads {
		if err := a.takeKey(ctx, tx); err != nil {
			return nil, err
		}
	}
	args, err := a.Args(a.in)
	if err != nil {
		return nil, err
	}
	row, err := a.Database.server.run(ctx, tx, a.Statements, args)
	if err != nil {
		// After a failover, only a new connection finds the new primary.
		refusal := a.Database.classify(err)
		tx.discard = tx.discard || refusal == nil || refusal.cause == unavailable || refusal.cause == escaped
		return nil, err
	}
	output, err := encode(a.Output(a.in, row))
	if err == nil && !a.reads {
		err = tx.updateReceipt(ctx, a.key, receipt{done, output})
	}
	if err != nil {
		return nil, err
	}
	if err := tx.commit(ctx); err != nil {
		return nil, worker.Unknown(fmt.Errorf("COMMIT was not confirmed: %w", err))
	}
	return output, nil
}

func (a attempt) takeKey(ctx context.Context, tx *transaction) error {
	err := tx.insertReceipt(ctx, a.key, receipt{started, null})
	refusal := a.Database.classify(err)
	switch {
	case err == nil, errors.Is(err, errHasReceipt), refusal != nil && refusal.cause == collided:
		return err
	case refusal != nil && refusal.cause != unavailable:
		err = a.Database.noReceipts(refusal)
	}
	tx.discard = true
	return fmt.Errorf("%w: %w", errNotRun, err)
}

func encode(output any, err error) (json.RawMessage, error) {
	if err != nil {
		return nil, err
	}
	text, err := envelope.Encode(output)
	return text, worker.Final(err)
}

// refused has the step's rules judge an error of its SQL, which has been rolled back.
func (a attempt) refused(ctx context.Context, refusal *Error) (json.RawMessage, error) {
	switch refusal.cause {
	case escaped:
		return nil, worker.Undecided(refusal)
	case collided, unavailable:
		return a.unlessCommitted(ctx, worker.RetryAfter(refusal, 0))
	}
	var err error = refusal
	if refusal.SQLState != "" {
		var output json.RawMessage
		output, err = encode(a.OnError(a.in, refusal))
		if err == nil {
			return a.conclude(ctx, receipt{unchanged, output})
		}
	}
	switch {
	case machine.OutcomeOf(err).Kind != machine.Failed:
	case refusal.cause == forbidden:
		err = worker.Final(err)
	default:
		err = worker.RetryAfter(err, 0)
	}
	return a.failed(ctx, err)
}

// failed ends an attempt whose error has an outcome.
func (a attempt) failed(ctx context.Context, err error) (json.RawMessage, error) {
	switch machine.OutcomeOf(err).Kind {
	case machine.Refused:
		text, _ := json.Marshal(err.Error()) // Any string can be encoded.
		return a.conclude(ctx, receipt{rejected, text})
	case machine.Busy:
		output, standing := a.unlessCommitted(ctx, err)
		if errors.Is(standing, err) {
			a.in.Unchanged()
		}
		return output, standing
	}
	return nil, err
}

// conclude ends the call without an effect. The receipt shuts out an earlier attempt that has frozen.
func (a attempt) conclude(ctx context.Context, r receipt) (json.RawMessage, error) {
	if a.reads {
		return a.replay(r, nil)
	}
	return a.replay(a.Database.settle(ctx, a.key, r))
}

// unlessCommitted returns err, which says that nothing happened, once it has seen that to be so.
func (a attempt) unlessCommitted(ctx context.Context, err error) (json.RawMessage, error) {
	if a.reads {
		return nil, err
	}
	r, unread := a.Database.readReceipt(ctx, a.key)
	if r.outcome == "" && unread == nil {
		return nil, err
	}
	return a.replay(r, unread)
}

// replay ends the attempt as the call's receipt says.
func (a attempt) replay(r receipt, err error) (json.RawMessage, error) {
	switch {
	case err != nil:
		return nil, worker.Unknown(fmt.Errorf("no answer about the call's receipt: %w", err))
	case r.outcome == "":
		return nil, worker.Undecided(fmt.Errorf("%s refused the call key %s as a duplicate, but shows no such receipt", a.Database.Receipts, a.key))
	case r.outcome == started:
		return nil, worker.Undecided(fmt.Errorf("the SQL committed by itself, and was not seen to finish; if all of it stands, resolve this as done; "+
			"if none does, delete the row of %s whose call_key is %s, and retry", a.Database.Receipts, a.key))
	case r.outcome == rejected:
		var text string
		unreadable := json.Unmarshal(r.answer, &text)
		return nil, worker.Final(cmp.Or(unreadable, errors.New(text)))
	case r.outcome == unchanged:
		a.in.Unchanged()
	}
	return r.answer, nil
}
