package machine

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/redact"
)

// A Definition is what the rules need to know of an operation. Every default is
// filled in, and every hook is pure and does not panic.
type Definition struct {
	Steps []*Step
	// External, if set, says that a claimant does the work. There are then no Steps.
	External *External
	// Result, if set, takes the place of the last step's output.
	Result func(View) (json.RawMessage, error)
	// Secrets says what to mask in the text of an error.
	Secrets redact.Policy
}

// External describes work that is done under a claim.
type External struct {
	Timeout     time.Duration
	RepeatsSafe bool
	Retry       Retry
}

// A Step is one part of an operation.
type Step struct {
	Name string
	// Position is its index in the definition's steps.
	Position int
	// Undo is nil if nothing reverses Do.
	Do, Undo  *Action
	ReadOnly  bool
	OnFailure OnFailure
	Retry     Retry
	// Parallel, if over 1, is how many items of a loop of calls may be under way at once.
	Parallel int
	// If and ForEach may be nil. ForEach returns a JSON list.
	If      func(View) (bool, error)
	ForEach func(View) (json.RawMessage, error)
}

// OnFailure is what follows a step's definite, final failure.
type OnFailure int

// What may follow.
const (
	ThenUndo OnFailure = iota
	ThenPark
	ThenContinue
)

// Retry says how often something is tried, and how long to wait in between.
type Retry struct {
	Attempts int
	backoff.Policy
}

// An Action is a call, a wait, or else SQL that commits with the step's progress.
type Action struct {
	Call *Call
	Wait *Wait
	// ItemsTogether says that the items of an SQL loop commit, or fail, as one.
	ItemsTogether bool
}

// A Call is work outside the ledger's database.
type Call struct {
	Idempotency Idempotency
	// Window is how long a Keyed target remembers a key. Settle is how long after
	// an attempt's deadline a look-up can still miss its effect.
	Window, Timeout, Settle, PollTimeout time.Duration
	CanVerify, CanPoll                   bool
	// Output, if set, makes the step's output from an answer.
	Output func(v View, answer json.RawMessage) (json.RawMessage, error)
}

// Idempotency is what a target does when it gets the same call twice.
type Idempotency int

// The kinds of target.
const (
	Unrepeatable Idempotency = iota
	Keyed
	Natural
)

// A Target is one thing to run: a step or its undo, or Count items of either.
type Target struct {
	Step *Step
	// Item is WholeStep outside a loop.
	Item, Count int
	Undo        bool
}

func whole(s *Step) Target { return Target{Step: s, Item: WholeStep, Count: 1} }

// Action is what t runs.
func (t Target) Action() *Action {
	if t.Undo {
		return t.Step.Undo
	}
	return t.Step.Do
}

// Nth is the nth of t's items, counted from 0, by itself.
func (t Target) Nth(n int) Target {
	return Target{Step: t.Step, Item: t.Item + n, Count: 1, Undo: t.Undo}
}

func (t Target) key() recordKey { return recordKey{t.Step.Name, t.Item} }

func (t Target) String() string {
	if t.Step == nil {
		return "nothing"
	}
	text := t.Step.Name
	switch {
	case t.Count > 1:
		text += fmt.Sprintf("[%d..%d]", t.Item, t.Item+t.Count-1)
	case t.Item != WholeStep:
		text += fmt.Sprintf("[%d]", t.Item)
	}
	if t.Undo {
		return "undo " + text
	}
	return text
}
