package worker

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/semel/semel/internal/cause"
	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/text"
	"github.com/semel/semel/internal/tracing"
)

// An arrival is a message that has been read and keyed.
type arrival struct {
	in      ledger.Inbound
	env     *envelope.Envelope
	message *machine.Message
	// name is the operation that it asks for. rt and op are nil if this replica has none such.
	name string
	rt   *runtime
	op   *operation

	key, entity envelope.Key
	version     string
	eventID     string
	fingerprint []byte
	subject     []byte
	run         cause.Run
	// candidates are its keys in candidatesFor.
	candidates    []candidate
	candidatesFor *ledger.Keyspace
	place         place
	// cause and first are known once it is found to be a duplicate.
	cause cause.Cause
	first tracing.Context
	// waiter is nil unless it asks for a reply at an allowed destination.
	waiter *ledger.Waiter
}

func invalid(format string, args ...any) *Refusal {
	return &Refusal{Reason: ReasonInvalid, Description: text.Excerpt(fmt.Sprintf(format, args...), machine.MaxMessageBytes)}
}

// asRefusal turns an error in reading a message into its refusal.
func asRefusal(err error) *Refusal {
	if r, ok := errors.AsType[*envelope.Refusal](err); ok {
		return &Refusal{Reason(r.Reason), r.Description}
	}
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r
	}
	return invalid("%v", err)
}

// read makes an arrival of a message. With a refusal, the arrival holds what could be read.
func (w *Worker) read(in *ledger.Inbound, kind arrivalKind) (*arrival, *Refusal) {
	a, unreadable := openMessage(in, w.cfg.limits())
	a.name = text.Excerpt(cmp.Or(in.Operation, a.env.Operation, strings.TrimSpace(in.Subject), w.cfg.DefaultOperation), maxIDBytes)
	a.rt = w.find(a.name)
	if a.rt != nil {
		a.op = a.rt.op
	}
	if other := w.elsewhere[strings.ToLower(a.name)]; other != "" {
		// It gets no reply, which would contradict the one from its own database.
		return a, invalid("operation %s has its ledger in %s, so it does not run here: correct the subscription's filter, or the input or database of this deployment", a.name, other)
	}
	unlisted := w.addressReply(a)
	switch {
	case unreadable != nil:
		return a, unreadable
	case a.name == "":
		return a, invalid(`the message names no operation: set "operation" in its body or its Subject, or set default_operation`)
	case a.op == nil:
		return a, &Refusal{ReasonUnknownOperation, text.Excerpt(
			fmt.Sprintf("there is no operation %q; there are: %s", a.name, strings.Join(w.names, ", ")), machine.MaxMessageBytes)}
	case unlisted != nil:
		return a, unlisted
	case a.op.External != nil && kind != asClaim && !a.env.Observe:
		return a, invalid("operation %s is external: the workflow claims it, with POST /v1/claims, and does the work itself", a.op.Name)
	case kind == asClaim && a.env.Observe:
		return a, invalid("a claim cannot observe, since the answer would stop the work: send the message to the queue or to /v1/intents, or drop observe")
	case a.op.External == nil && kind == asClaim:
		return a, invalid("operation %s is not external, so it cannot be claimed: send the message instead", a.op.Name)
	}
	return a, a.understand()
}

// openMessage parses the body, whose correlation outranks any that came beside it.
func openMessage(in *ledger.Inbound, limits envelope.Limits) (*arrival, *Refusal) {
	env, err := envelope.Read(in.Body, limits)
	if in.Unreadable != "" {
		err = invalid("%s", in.Unreadable)
	}
	if err != nil {
		return &arrival{in: *in, env: &envelope.Envelope{}}, asRefusal(err)
	}
	correlation := env.Body["correlation"]
	if merged, ok := parse(in.Origin.Correlation).(map[string]any); ok {
		own, _ := parse(env.Correlation).(map[string]any)
		for name, value := range own {
			if merged[name] == nil || value != nil && value != "" {
				merged[name] = value
			}
		}
		env.Correlation, _ = envelope.Encode(merged) // All of it was JSON.
		correlation = merged
	}
	a := &arrival{in: *in, env: env, message: newMessage(env, in.Properties), run: cause.RunOf(correlation)}
	a.in.Origin.Correlation = env.Correlation
	return a, nil
}

// understand is identify, with its panics and errors as refusals.
func (a *arrival) understand() *Refusal {
	if _, err := guard(a.op.log, func() (struct{}, error) { return struct{}{}, a.identify() }); err != nil {
		if _, ours := errors.AsType[*Refusal](err); !ours && !errors.As(err, new(*envelope.Refusal)) {
			// Masking comes before the cut, which could leave half of a secret.
			return invalid("%s", a.op.def.Mask(a.message, nil).Text(err.Error()))
		}
		refusal := asRefusal(err)
		return &Refusal{refusal.Reason, a.op.def.Mask(a.message, nil).Text(refusal.Description)}
	}
	return nil
}

func newMessage(env *envelope.Envelope, properties []byte) *machine.Message {
	m := &machine.Message{Body: env.Body, JSON: env.JSON}
	m.Properties, _ = parse(properties).(map[string]any)
	return m
}

// reread parses a stored message. Limits may have been lowered since, and do not apply.
func reread(stored *ledger.Stored) (*machine.Message, *envelope.Envelope, error) {
	if stored.Body == nil {
		return nil, nil, errors.New("its message is no longer stored")
	}
	env, err := envelope.Read(stored.Body, envelope.Limits{MaxBytes: math.MaxInt32, MaxDepth: math.MaxInt32})
	if err != nil {
		return nil, nil, fmt.Errorf("its stored message cannot be read: %w", err)
	}
	return newMessage(env, stored.Properties), env, nil
}

// maxSessionID is in UTF-16 units.
const maxSessionID = 128

func (w *Worker) addressReply(a *arrival) *Refusal {
	to := cmp.Or(strings.TrimSpace(a.in.ReplyTo), a.env.ReplyTo)
	// A body that an intent passes on may still hold its own sender's address.
	if to == "" || a.in.Parent != nil {
		return nil
	}
	i := slices.IndexFunc(w.cfg.ReplyTo, func(allowed string) bool { return strings.EqualFold(allowed, to) })
	if i < 0 {
		return invalid("the message asks for a reply at %.200q, which is not listed in reply_to: list it, or send without ReplyTo and reply.to", to)
	}
	session := cmp.Or(a.in.ReplySessionID, a.env.ReplySessionID)
	if n := len(utf16.Encode([]rune(session))); n > maxSessionID {
		return invalid("the reply's session id has %d characters, and Service Bus allows %d; send a shorter one", n, maxSessionID)
	}
	a.waiter = &ledger.Waiter{
		Asker: ledger.AskerOf(a.in.Origin), To: w.cfg.ReplyTo[i], MessageID: a.in.Origin.MessageID,
		SessionID: text.Excerpt(session, maxIDBytes), Correlation: a.env.Correlation,
		Trace: a.in.Origin.Trace,
	}
	return nil
}
