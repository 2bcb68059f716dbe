package machine

import (
	"errors"
	"time"

	"github.com/semel/semel/internal/redact"
	"github.com/semel/semel/internal/text"
)

// An Outcome is how an attempt ended.
type Outcome struct {
	Kind OutcomeKind
	// Message is as the step gave it. The machine masks and cuts it.
	Message string
	// Wait is the least time before the next attempt or poll.
	Wait time.Duration
}

// OutcomeKind is what an attempt's end says about its effect.
type OutcomeKind int

const (
	// Succeeded means that it took effect.
	Succeeded OutcomeKind = iota
	// Failed is an error that says no more. For a call it is the same as Unknown.
	Failed
	// Refused means that it had no effect, and never will.
	Refused
	// Busy means that it had no effect, and may later.
	Busy
	// Unknown means that a call may have taken effect.
	Unknown
	// VerifyFirst is Unknown, with a look-up even where the call could be repeated.
	VerifyFirst
	// Undecided is an answer that only a person can judge.
	Undecided
	// Pending means that a call was accepted, and is still running.
	Pending
	// Absent means that a look-up found no trace of the call.
	Absent
)

// Word is what the journal calls that outcome of an attempt of this kind.
func (k AttemptKind) Word(outcome OutcomeKind) string {
	switch outcome {
	case Succeeded:
		return "done"
	case Refused:
		return "rejected"
	case Unknown, VerifyFirst, Undecided:
		return "unknown"
	case Pending:
		return "pending"
	}
	switch {
	case k == AttemptVerify && outcome == Absent:
		return "absent"
	case k == AttemptCall && outcome != Busy:
		return "unknown"
	}
	return "failed"
}

// A Classified error says which outcome it stands for.
type Classified struct {
	Err  error
	Kind OutcomeKind
	Wait time.Duration
	// PollState is users' JSON, for Pending.
	PollState any
}

func (c *Classified) Error() string { return c.Err.Error() }
func (c *Classified) Unwrap() error { return c.Err }

// OutcomeOf returns the outcome that err stands for. nil is a success.
func OutcomeOf(err error) Outcome {
	if err == nil {
		return Outcome{}
	}
	if c, ok := errors.AsType[*Classified](err); ok {
		return Outcome{Kind: c.Kind, Message: err.Error(), Wait: c.Wait}
	}
	return Outcome{Kind: Failed, Message: err.Error()}
}

// MaxMessageBytes keeps an error's text fit for a result and a terminal.
const MaxMessageBytes = 2000

func excerpt(message string) string { return text.Excerpt(message, MaxMessageBytes) }

// Mask returns what hides the secrets of a message, and of its steps' outputs. m may be nil.
func (d *Definition) Mask(m *Message, outputs map[string]any) *redact.Mask {
	if m == nil {
		return d.Secrets.Mask(nil, outputs)
	}
	mask := d.Secrets.Mask(m.Body, outputs)
	mask.LearnProperties(m.Properties)
	return mask
}

func (i *Intent) mask() *redact.Mask { return i.def.Mask(i.message, i.View(Target{}).Outputs()) }

// safe makes a step's text fit to store and to publish. It masks before it cuts,
// since a cut could leave half of a secret.
func (i *Intent) safe(text string) string {
	if text == "" {
		return ""
	}
	if i.secrets == nil {
		i.secrets = i.mask()
	}
	return excerpt(i.secrets.Text(text))
}
