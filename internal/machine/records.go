package machine

import (
	"encoding/json"
	"time"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/tracing"
)

// The JSON names in this file are a stored format: add to them, never change them.

// State is how far an intent has come.
type State string

// The states.
const (
	InProgress      State = "in_progress"
	FailedRetryable State = "failed_retryable"
	Completed       State = "completed"
	FailedFinal     State = "failed_final"
)

// Ended reports whether the round is over.
func (s State) Ended() bool { return s == Completed || s == FailedFinal }

// Reason is why a round failed.
type Reason string

// The reasons.
const (
	Rejected          Reason = "rejected"
	AttemptsExhausted Reason = "attempts_exhausted"
	OutcomeUnknown    Reason = "outcome_unknown"
	OutputFailed      Reason = "output_failed"
	UndoFailed        Reason = "undo_failed"
	DefinitionChanged Reason = "definition_changed"
	VersionConflict   Reason = "version_conflict"
	TooLarge          Reason = "too_large"
	TimedOut          Reason = "timed_out"
	Undone            Reason = "undone"
	Cancelled         Reason = "cancelled"
)

// Row is the small part of an intent, which each of its transactions may rewrite.
type Row struct {
	ID          uuid.UUID
	Operation   string
	Key         string
	Entity      string
	Version     string
	Fingerprint []byte
	Origin      Origin
	ArrivedAt   time.Time

	State State
	Round int
	Detail
	Result     json.RawMessage
	FinishedAt time.Time

	// DueAt is when a worker should next take it, which under a lease is the lease's
	// end. It is zero for an intent that has ended or waits in its entity's line.
	DueAt time.Time
	// Fence is the owner's fencing token, or 0 if no worker has the lease.
	Fence int64
	// Holds says that it has a place in its entity's line.
	Holds bool

	Bookkeeping
}

// Bookkeeping is the store's part of a row. No rule reads it.
type Bookkeeping struct {
	// Revision grows with each write of the row.
	Revision int64
	// SizeBytes is about the memory that a worker needs to run the intent.
	SizeBytes int
	// Awaited says that arrivals wait for a reply.
	Awaited bool
}

// Detail is what is unusual about an intent. Mostly it is empty.
type Detail struct {
	// Failure is why the round ended, or the last error of one that goes on.
	Failure *Failure `json:"failure,omitzero"`
	// Undoing is the failure for which the steps are being undone.
	Undoing *Failure `json:"undoing,omitzero"`
	// MisfitSince is when a replica first found that its steps do not fit.
	MisfitSince time.Time `json:"misfitSince,omitzero"`
	Superseded  bool      `json:"superseded,omitzero"`
	// SupersededBy is nil in an intent that schema 3 stored.
	SupersededBy *Mark `json:"supersededBy,omitzero"`
	// IgnoresVersions says that a person has had it run whatever its entity's version.
	IgnoresVersions bool `json:"ignoresVersions,omitzero"`
	// Observed says that the workflow did the work itself.
	Observed bool `json:"observed,omitzero"`
	// Unharmed is the NoticedAt of the latest restore that casts no doubt on the intent's remaining
	// calls: it is known not to have reached them in the time that was lost.
	Unharmed time.Time `json:"unharmed,omitzero"`
	// DecidedAt is when a person last began a round.
	DecidedAt time.Time `json:"decidedAt,omitzero"`
	// Waiting repeats the record of the wait that it is in, for the store to find it by.
	Waiting Waiting `json:"waiting,omitzero"`
	// Outage is set while its next call waits for a breaker.
	Outage Outage `json:"outage,omitzero"`
}

// An Outage names a destination that is down, and the kind of call that waits for it.
type Outage struct {
	Target     string `json:"target"`
	Repeatable bool   `json:"repeatable"`
}

// Failure says what went wrong, and where. Step is empty if no step is to blame.
type Failure struct {
	Reason Reason `json:"reason,omitzero"`
	Step   string `json:"step,omitzero"`
	Item   int    `json:"item"`
	// Items counts the items from Item on that failed together, if more than one did.
	Items   int    `json:"items,omitzero"`
	Undo    bool   `json:"undo,omitzero"`
	Message string `json:"message"`
}

// Origin is where an arrival came from.
type Origin struct {
	// ID names this handling of the delivery. An intent takes its first arrival's.
	ID          uuid.UUID       `json:"id,omitzero"`
	Source      string          `json:"source,omitzero"`
	Sequence    int64           `json:"sequence,omitzero"`
	MessageID   string          `json:"messageId,omitzero"`
	SentAt      time.Time       `json:"sentAt,omitzero"`
	Correlation json.RawMessage `json:"correlation,omitzero"`
	// Trace is the span of its handling, in which the intent's later work goes on.
	Trace tracing.Context `json:"trace,omitzero"`
	// Unfinished says that the intent had not ended when it came.
	Unfinished bool `json:"unfinished,omitzero"`
	// Depth counts the starts that have led to it.
	Depth int `json:"depth,omitzero"`
	// Spelling is kept for the first arrival only.
	Spelling Spelling `json:"spelling,omitzero"`
}

// SameDelivery reports whether the broker handed out one message twice. A
// queue that was made anew starts its numbers again, so the time counts too.
func (o Origin) SameDelivery(other Origin) bool {
	return o.Sequence != 0 && o.Sequence == other.Sequence && o.Source == other.Source && o.SentAt.Equal(other.SentAt)
}

// Spelling is what the stored forms of a message's ids leave out.
type Spelling struct {
	// Key and Entity digest the letter case of an id in which that may matter.
	Key    string `json:"key,omitzero"`
	Entity string `json:"entity,omitzero"`
	// Zeros says that the version's fraction has kept its trailing zeros.
	Zeros bool `json:"zeros,omitzero"`
}

// A Mark is a version that has taken effect for an entity, and so bars older ones.
type Mark struct {
	// Operation is empty if nobody knows which set it. Key is empty then, and if a person set it.
	Operation string `json:"operation,omitzero"`
	Key       string `json:"key,omitzero"`
	Version   string `json:"version"`
	// Gone says that Key is empty because the intent's history has gone.
	Gone bool `json:"gone,omitzero"`
	// Trimmed says that Version may have lost trailing zeros.
	Trimmed bool `json:"trimmed,omitzero"`
	// Spelling is that of the entity's id.
	Spelling string `json:"spelling,omitzero"`
	// Exact says that the entity's id was stored in its own letter case.
	Exact bool `json:"exact,omitzero"`
	// NotFor lists, each between commas, the operations that a person has said it does not bar.
	NotFor string `json:"notFor,omitzero"`
	// Open says that its intent is half done, and may yet be undone.
	Open     bool `json:"open,omitzero"`
	Observed bool `json:"observed,omitzero"`
}

// WholeStep is the Item of a record that is not of one item.
const WholeStep = -1

// StepState is how far a step or item has come.
type StepState string

// The states of a step.
const (
	StepPending StepState = "pending"
	StepLooping StepState = "looping"
	StepWaiting StepState = "waiting"
	StepDone    StepState = "done"
	StepSkipped StepState = "skipped"
	StepFailed  StepState = "failed"
	StepUndone  StepState = "undone"
)

// A StepRecord is the progress of a step, or of one item of its loop.
type StepRecord struct {
	Name string `json:"name"`
	Item int    `json:"item"`
	// Position is its index in the operation's steps when it was written.
	Position int       `json:"position"`
	State    StepState `json:"state"`
	// Void says that State is history: a later round runs the step again.
	Void bool `json:"void,omitzero"`
	// External says that it stands for a claimant's work.
	External bool `json:"external,omitzero"`
	// NoEffect says that it is done and there is nothing to undo.
	NoEffect bool `json:"noEffect,omitzero"`
	// Confirmed says that it is done on a person's word.
	Confirmed bool            `json:"confirmed,omitzero"`
	Output    json.RawMessage `json:"output,omitzero"`
	// Items is the loop's list, fixed when the loop starts.
	Items      json.RawMessage `json:"items,omitzero"`
	Waiting    Waiting         `json:"waiting,omitzero"`
	FinishedAt time.Time       `json:"finishedAt,omitzero"`
	Do         Try             `json:"do,omitzero"`
	Undo       Try             `json:"undo,omitzero"`

	// These two are the store's, and no rule reads them. Stamp marks a write that
	// left the intent's row alone, so that its owner can recognise it.
	Stamp     int64 `json:"stamp,omitzero"`
	HasOwnRow bool  `json:"-"`
}

// Try is how the attempts at a step, or at its undo, stand in this round.
type Try struct {
	// Generation goes into the call key.
	Generation int `json:"generation,omitzero"`
	Attempts   int `json:"attempts,omitzero"`
	// Lost counts the leases that ran out here, Stalls the delays that were
	// nobody's failure, and Looks the look-ups with no clear answer.
	Lost   int    `json:"lost,omitzero"`
	Stalls int    `json:"stalls,omitzero"`
	Looks  int    `json:"looks,omitzero"`
	Error  string `json:"error,omitzero"`
	// Rejected says that the target refused it for good.
	Rejected bool `json:"rejected,omitzero"`
	// Unsent says that the last failure was the step's own, with no word from a target or Postgres.
	Unsent bool `json:"unsent,omitzero"`

	// InFlight is committed before a call is sent, and cleared with its outcome.
	InFlight  bool      `json:"inFlight,omitzero"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	// Deadline is when the last attempt can have been sent at the latest.
	Deadline time.Time `json:"deadline,omitzero"`
	// DoubtSince is the start of the first attempt that may have taken effect.
	DoubtSince time.Time `json:"doubtSince,omitzero"`
	// Keyed says that every such attempt carried the call key, within the key's window.
	Keyed bool `json:"keyed,omitzero"`
	// KeyReused says that an attempt before DoubtSince carried the key and got no answer.
	// The target may hold a refusal of it, and forget that sooner than the window suggests.
	KeyReused bool `json:"keyReused,omitzero"`
	// Excused says that a person has since allowed the call to be sent again.
	Excused bool `json:"excused,omitzero"`
	// Existed says that the target had the work before this intent asked for it.
	Existed bool `json:"existed,omitzero"`
	// Restored is the NoticedAt of the latest restore that has put this call in doubt.
	Restored time.Time `json:"restored,omitzero"`
	// MustLook says to ask the target, even if the call could be repeated.
	MustLook bool `json:"mustLook,omitzero"`

	// These two are for an item of a parallel loop. DueAt is when it goes on. Stopped is
	// the reason that it will fail the loop for, once the other items have ended.
	DueAt   time.Time `json:"dueAt,omitzero"`
	Stopped Reason    `json:"stopped,omitzero"`

	Request json.RawMessage `json:"request,omitzero"`
	// Sent is the last request without a key that may have taken effect, abridged. It is for a person, and no rule reads it.
	Sent json.RawMessage `json:"sent,omitzero"`
	// Answer is that of a call that succeeded, while no output can be made of it.
	Answer    json.RawMessage `json:"answer,omitzero"`
	Poll      json.RawMessage `json:"poll,omitzero"`
	PollUntil time.Time       `json:"pollUntil,omitzero"`
}

// InDoubt reports whether an attempt that has ended may have taken effect.
func (t Try) InDoubt() bool { return !t.DoubtSince.IsZero() }

// Uncertain reports whether nobody knows if the effect has happened, or will.
func (t Try) Uncertain() bool { return t.InFlight || t.InDoubt() || t.Poll != nil }

// unsettled reports whether a call is uncertain, or has succeeded and still lacks its output.
func (t *Try) unsettled() bool { return t.Uncertain() || t.Answer != nil }

// AttemptKind says what an attempt was at.
type AttemptKind string

// The kinds of attempt.
const (
	AttemptSQL     AttemptKind = "sql"
	AttemptPrepare AttemptKind = "prepare"
	AttemptCall    AttemptKind = "call"
	AttemptVerify  AttemptKind = "verify"
	AttemptPoll    AttemptKind = "poll"
	AttemptClaim   AttemptKind = "claim"
	AttemptWait    AttemptKind = "wait"
)

// Attempt is one line of the journal.
type Attempt struct {
	Intent uuid.UUID   `json:"-"`
	Round  int         `json:"round"`
	Step   string      `json:"step"`
	Item   int         `json:"item"`
	Undo   bool        `json:"undo,omitzero"`
	Kind   AttemptKind `json:"kind"`
	Number int         `json:"number"`
	// Outcome is done, rejected, failed, unknown, lost, pending, absent or timed_out.
	Outcome    string    `json:"outcome"`
	CallKey    string    `json:"callKey,omitzero"`
	StartedAt  time.Time `json:"startedAt"`
	FinishedAt time.Time `json:"finishedAt"`
	Status     int       `json:"status,omitzero"`
	RequestID  string    `json:"requestId,omitzero"`
	SQLState   string    `json:"sqlstate,omitzero"`
	Message    string    `json:"message,omitzero"`
}

// Decision is what a person decided about an intent.
type Decision struct {
	Intent    uuid.UUID       `json:"-"`
	Round     int             `json:"round"`
	As        Resolution      `json:"as"`
	Who       string          `json:"who"`
	Why       string          `json:"why"`
	Step      string          `json:"step,omitempty"`
	Output    json.RawMessage `json:"output,omitempty"`
	DecidedAt time.Time       `json:"at"`
}
