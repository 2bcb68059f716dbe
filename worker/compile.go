package worker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/redact"
	"github.com/semel/semel/outbox"
)

// An operation is an Operation that has been checked and given its defaults.
type operation struct {
	Operation
	def *machine.Definition
	log *slog.Logger
	// actions holds, by a step's position, the functions of its Do and its Undo.
	actions [][2]*action

	// names has Name first, and then those that it has had.
	names []string
	// recipes has its own first. rule and recipe are that one's.
	recipes []*recipe
	rule    envelope.KeyRule
	recipe  string
	// fingerprinting is for an intent, and receipting for a receipt.
	fingerprinting, receipting contentRule
	retention                  ledger.Retention
}

// An action is an Action with its defaults. One of its first four fields is set.
type action struct {
	statement   *Statement
	transaction *Transaction
	call        *Call
	wait        *machine.Wait
	// name is its step's, with " undo" for an undo. Targets and locks are named after it, so it can never change.
	name string
	// target and verifyTarget are for a call.
	target, verifyTarget *target
	// timeout and alone are for SQL. alone says that it never shares a transaction.
	timeout time.Duration
	alone   bool
}

// side indexes the pairs that hold something for a step and for its undo.
func side(t machine.Target) int {
	if t.Undo {
		return 1
	}
	return 0
}

func (op *operation) action(t machine.Target) *action { return op.actions[t.Step.Position][side(t)] }

var (
	operationName = regexp.MustCompile(`^[\pL\pN][\pL\pN._ -]{0,99}$`)
	stepName      = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,99}$`)
	bodyPath      = regexp.MustCompile(`^body(\.\w+)+$`)
)

func compile(given Operation, cfg Config) (*operation, error) {
	op := &operation{Operation: given, def: &machine.Definition{}, log: cfg.Logger.With("operation", given.Name)}
	op.Results = cmp.Or(op.Results, cfg.Results)
	if !op.answersTo(cfg.OnResult) {
		op.OnResult = cmp.Or(op.OnResult, cfg.OnResult)
	}
	op.names, op.retention = append([]string{op.Name}, op.RenamedFrom...), retentionOf(given)
	if err := cmp.Or(op.check(cfg.Scope), op.compileIdentity()); err != nil {
		return nil, err
	}
	if op.External != nil {
		retry, err := Retry{}.orElse(op.Retry)
		op.def.External = &machine.External{Timeout: cmp.Or(op.External.Timeout, 10*time.Minute), RepeatsSafe: op.External.RepeatsSafe, Retry: retry}
		return op, err
	}
	for i, s := range op.Steps {
		if !stepName.MatchString(s.Name) || slices.ContainsFunc(op.Steps[:i], func(o Step) bool { return o.Name == s.Name }) {
			return nil, fmt.Errorf("step %d: its name %q must be an identifier that no other step has", i+1, s.Name)
		}
		if err := op.addStep(s, cfg); err != nil {
			return nil, fmt.Errorf("step %s: %w", s.Name, err)
		}
	}
	op.def.Result = op.resultHook()
	return op, nil
}

// defaultHistory is as long as Logic Apps can resubmit a run.
const defaultHistory = 90 * 24 * time.Hour

func retentionOf(op Operation) ledger.Retention {
	finite := func(d time.Duration) time.Duration { return d % Forever }
	keys := finite(op.Retention)
	return ledger.Retention{Keys: keys, History: finite(cmp.Or(op.History, keys, defaultHistory)), Bodies: finite(op.BodyRetention)}
}

func (op *operation) check(scope string) error {
	switch {
	case !operationName.MatchString(op.Name):
		return errors.New("its name must be 1 to 100 letters, digits, dots, dashes, underscores or spaces")
	case op.External == nil && len(op.Steps) == 0:
		return errors.New("it has no steps")
	case op.External != nil && (len(op.Steps) > 0 || op.Entity.Read != nil || op.Result != nil || op.External.Timeout < 0):
		return errors.New("an external operation has no steps, entity or result, and its timeout is not negative")
	case slices.ContainsFunc(op.RenamedFrom, func(name string) bool { return !operationName.MatchString(name) || strings.EqualFold(name, op.Name) }):
		return errors.New("each name that it was renamed from must be an operation's name, and not its own")
	case op.answersTo(op.OnResult):
		return errors.New("its result would start itself, without end")
	case op.Subject.Read != nil && op.Subject.Name == "":
		return errors.New("its subject needs a Name")
	case min(op.Retention, op.History, op.BodyRetention) < 0:
		return errors.New("its retention is negative")
	case op.Version.Read != nil && op.Entity.Read == nil:
		return errors.New("a version needs an entity")
	case !slices.Contains([]VersionFormat{"", VersionLabel, VersionNumber, VersionTime}, op.VersionFormat):
		return fmt.Errorf("its version format %q is not label, number or time", op.VersionFormat)
	case op.VersionFormat != "" && op.Version.Read == nil:
		return errors.New("a version format needs a version")
	case op.EntityType != "" && (op.Entity.Read == nil || !operationName.MatchString(op.EntityType)):
		return errors.New("an entity type needs an entity, and is a name like an operation's")
	case op.CaseSensitive && op.IgnoreCase:
		return errors.New("it sets both CaseSensitive and IgnoreCase")
	case slices.ContainsFunc(slices.Concat(op.Key, op.Fingerprint, op.FingerprintAlso), Field.incomplete):
		return errors.New("each Field of Key and Fingerprint needs a Name and a Read")
	}
	return outbox.Message{Scope: scope, Destination: cmp.Or(op.Results, "unused"), ID: "unused"}.Validate()
}

// checkBeside finds what keeps two operations from running in one worker.
func (op *operation) checkBeside(other *operation) error {
	switch {
	case strings.EqualFold(op.Name, other.Name):
		return errors.New("another operation has that name")
	case slices.ContainsFunc(op.names, other.answersTo):
		return fmt.Errorf("it shares a name, or one that it was renamed from, with %s", other.Name)
	case op.EntityType == "" || !strings.EqualFold(op.EntityType, other.EntityType):
	case op.CaseSensitive != other.CaseSensitive:
		return fmt.Errorf("it has the entity type of %s, so both must be case sensitive or neither", other.Name)
	case op.Version.Read != nil && other.Version.Read != nil && op.VersionFormat != other.VersionFormat:
		return fmt.Errorf("it has the entity type of %s, so both need the same version format", other.Name)
	}
	return nil
}

// compileIdentity settles how messages are keyed, compared and masked.
func (op *operation) compileIdentity() (err error) {
	if err := op.compileRecipes(); err != nil {
		return err
	}
	hidden := op.Redact
	if op.HashKey {
		hidden = slices.Concat(hidden, redact.KeyPaths(fieldNames(op.Key)...))
	}
	op.def.Secrets, err = redact.Parse(hidden)
	return err
}

func (f Field) incomplete() bool { return f.Name == "" || f.Read == nil }

func fieldNames(fields []Field) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	return names
}

// orElse fills in r's zero fields from the operation's, and then from the default.
func (r Retry) orElse(op Retry) (machine.Retry, error) {
	filled := machine.Retry{Attempts: cmp.Or(r.Attempts, op.Attempts, defaultRetry.Attempts)}
	filled.First = cmp.Or(r.First, op.First, defaultRetry.First)
	filled.Max = cmp.Or(r.Max, op.Max, max(defaultRetry.Max, filled.First))
	if filled.Attempts < 0 || filled.First < 0 || filled.Max < 0 {
		return filled, errors.New("a value in Retry is negative")
	}
	return filled, nil
}

var (
	afterFailure = map[OnFailure]machine.OnFailure{Undo: machine.ThenUndo, Park: machine.ThenPark, Continue: machine.ThenContinue}
	idempotency  = map[Idempotency]machine.Idempotency{Unrepeatable: machine.Unrepeatable, Keyed: machine.Keyed, Natural: machine.Natural}
)

func (op *operation) addStep(s Step, cfg Config) (err error) {
	step := &machine.Step{Name: s.Name, Position: len(op.def.Steps), ReadOnly: s.ReadOnly, OnFailure: afterFailure[s.OnFailure], Parallel: s.Parallel}
	step.Retry, err = s.Retry.orElse(op.Retry)
	if err != nil {
		return err
	}
	if s.If != nil {
		step.If = func(v machine.View) (bool, error) {
			return guard(op.log, func() (bool, error) { return s.If(newIntent(v)) })
		}
	}
	if s.ForEach != nil {
		step.ForEach = func(v machine.View) (json.RawMessage, error) {
			return toJSON(op.log, func() (any, error) { return s.ForEach(newIntent(v)) })
		}
	}
	var do, undo *action
	do, err = op.compileAction(s.Do, cfg)
	switch {
	case err != nil:
		return err
	case s.Parallel < 0 || s.Parallel > maxParallel || s.Parallel > 1 && (s.ForEach == nil || do.call == nil):
		return fmt.Errorf("its Parallel is for a loop of calls, and at most %d", maxParallel)
	case do.wait != nil && s.Undo != nil:
		return errors.New("a sleep or a wait has nothing to undo")
	}
	step.Do, do.name = op.describe(do), s.Name
	if s.Undo != nil {
		undo, err = op.compileAction(s.Undo, cfg)
		if err == nil && undo.wait != nil {
			err = errors.New("it cannot sleep or wait")
		}
		if err != nil {
			return fmt.Errorf("its undo: %w", err)
		}
		step.Undo, undo.name = op.describe(undo), s.Name+" undo"
	}
	op.def.Steps, op.actions = append(op.def.Steps, step), append(op.actions, [2]*action{do, undo})
	return nil
}

// maxParallel bounds the work that each event of a loop takes.
const maxParallel = 256

func (op *operation) compileAction(given Action, cfg Config) (*action, error) {
	// The rest of the lease is for the commit, before another replica ends the backend.
	longest := cfg.Lease * 4 / 5
	sqlTimeout := func(d time.Duration) time.Duration { return min(cmp.Or(max(d, 0), longest), longest) }
	switch a := given.(type) {
	case Statement:
		if a.Build == nil {
			return nil, errors.New("Statement.Build is nil")
		}
		if a.Alone && a.Share {
			return nil, errors.New("Statement.Alone and Statement.Share are both set")
		}
		return &action{statement: &a, timeout: sqlTimeout(a.Timeout), alone: a.Alone}, nil
	case Transaction:
		if a.Do == nil {
			return nil, errors.New("Transaction.Do is nil")
		}
		return &action{transaction: &a, timeout: sqlTimeout(a.Timeout), alone: true}, nil
	case Call:
		if a.Do == nil || min(a.Window, a.Timeout, a.Settle, a.PollTimeout) < 0 {
			return nil, errors.New("Call.Do is nil, or a duration is negative")
		}
		a.Window = cmp.Or(a.Window, 24*time.Hour)
		a.Settle = cmp.Or(a.Settle, 30*time.Second)
		a.PollTimeout = cmp.Or(a.PollTimeout, time.Hour)
		a.Timeout = cmp.Or(a.Timeout, 30*time.Second)
		return &action{call: &a}, nil
	case Sleep:
		wait, err := op.describeSleep(a)
		return &action{wait: wait}, err
	case Wait:
		wait, err := op.describeWait(a, cfg.Scope)
		return &action{wait: wait}, err
	}
	return nil, fmt.Errorf("the action is %T, and must be a Statement, a Transaction, a Call, a Sleep or a Wait", given)
}

// describe returns what the machine needs to know of the action.
func (op *operation) describe(a *action) *machine.Action {
	if a.wait != nil {
		return &machine.Action{Wait: a.wait}
	}
	c := a.call
	if c == nil {
		// OnError judges one item's error, so each item needs a transaction of its own.
		return &machine.Action{ItemsTogether: a.statement == nil || a.statement.OnError == nil}
	}
	call := &machine.Call{
		Idempotency: idempotency[c.Idempotency], Window: c.Window, Timeout: c.Timeout, Settle: c.Settle, PollTimeout: c.PollTimeout,
		CanVerify: c.Verify != nil, CanPoll: c.Poll != nil,
	}
	if c.Output != nil {
		call.Output = func(v machine.View, answer json.RawMessage) (json.RawMessage, error) {
			return toJSON(op.log, func() (any, error) { return c.Output(newIntent(v), parse(answer)) })
		}
	}
	return &machine.Action{Call: call}
}

// resultHook is nil where the result is simply the last step's output.
func (op *operation) resultHook() func(machine.View) (json.RawMessage, error) {
	last := len(op.Steps) - 1
	if a := op.actions[last][0]; op.Result == nil && (a.wait != nil || a.call != nil && a.call.Output == nil) {
		// Nobody chose what of this answer may leave.
		return func(v machine.View) (json.RawMessage, error) {
			return envelope.Encode(redact.Named{}.Publish(v.Outputs()[op.Steps[last].Name]))
		}
	}
	if op.Result == nil {
		return nil
	}
	return func(v machine.View) (json.RawMessage, error) {
		return toJSON(op.log, func() (any, error) { return op.Result(newIntent(v)) })
	}
}
