package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/bus"
	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/text"
	"github.com/semel/semel/internal/tracing"
)

const (
	// Submit admits 32 MiB at a time, and counts each message as 8 KiB at least.
	submitBytes    = 32 << 20
	submitMinBytes = 8 << 10
	// parsingBytes bounds the footprint of the large messages that have been parsed and are not yet
	// stored. One of up to smallFootprint need not wait for that: their number bounds those.
	parsingBytes   = 48 << 20
	smallFootprint = 16 << 10
	// maxIDBytes is more than Service Bus allows an id.
	maxIDBytes = 512
)

// Submit records a message from any source, and returns once the ledger holds
// it. Call it from many goroutines: messages that wait together commit together.
//
// An operation of one SQL step has usually ended by then, but the receipt can
// say InProgress for any. It has no Key if the message was stored for a newer replica.
//
// Submit waits for Run to start, and while intake is paused. The error is a
// [*Refusal] for a message that is not usable. After any other error the message
// may or may not be stored, and it is safe to submit it again.
func (w *Worker) Submit(ctx context.Context, m Message) (Receipt, error) {
	in, err := inbound(m)
	if err != nil {
		return Receipt{}, err
	}
	return w.submit(ctx, in, asMessage)
}

// An arrivalKind is how a message came.
type arrivalKind int

const (
	asMessage arrivalKind = iota
	// asRedelivery is a message that may have killed a worker before. It is
	// recorded before anything runs, so that the ledger counts its attempts.
	asRedelivery
	asClaim
)

func inbound(m Message) (in *ledger.Inbound, err error) {
	in = &ledger.Inbound{Body: m.Body, Subject: m.Subject, ReplyTo: m.ReplyTo, ReplySessionID: m.ReplySessionID, Origin: machine.Origin{
		ID: uuid.Must(uuid.NewV7()), Source: text.Excerpt(m.Source, maxIDBytes), Sequence: m.Sequence,
		MessageID: text.Excerpt(m.ID, maxIDBytes), SentAt: m.SentAt.UTC(),
	}}
	if len(m.Correlation) > 0 {
		members := make(map[string]any, len(m.Correlation))
		for name, value := range m.Correlation {
			members[name] = text.Excerpt(value, maxIDBytes)
		}
		in.Origin.Correlation, _ = envelope.Encode(members) // Strings always encode.
	}
	if len(m.Properties) > 0 {
		in.Origin.Trace = tracing.Of(tracing.Read(m.Properties))
		in.Properties, err = envelope.Encode(m.Properties)
		if err != nil {
			return in, invalid("the message's properties are not JSON: %v", err)
		}
	}
	return in, nil
}

func (w *Worker) submit(ctx context.Context, in *ledger.Inbound, kind arrivalKind) (Receipt, error) {
	if err := w.admission.wait(ctx); err != nil {
		return Receipt{}, err
	}
	weight := int64(min(max(len(in.Body), submitMinBytes), submitBytes))
	if err := w.submitting.Acquire(ctx, weight); err != nil {
		return Receipt{}, err
	}
	var receipt Receipt
	ended := make(chan error, 1)
	w.accept(ctx, in, kind, func(_ arrivalSpan, r Receipt, err error) {
		w.submitting.Release(weight)
		receipt = r
		ended <- err
	})
	select {
	case err := <-ended:
		return receipt, err
	case <-ctx.Done():
		return Receipt{}, ctx.Err()
	}
}

// accept reads a message and has it recorded. It returns promptly and calls done once.
func (w *Worker) accept(ctx context.Context, in *ledger.Inbound, kind arrivalKind, done func(arrivalSpan, Receipt, error)) {
	if !w.admission.enter(&w.work) {
		done(arrivalSpan{ctx: ctx}, Receipt{}, ErrStopped)
		return
	}
	v := w.beginArrival(ctx, in)
	if envelope.Footprint(in.Body) <= smallFootprint {
		a, refusal := w.read(in, kind)
		w.record(ctx, a, refusal, kind, v, done)
		return
	}
	go func() {
		a, refusal, release := w.readLarge(ctx, in, kind)
		w.record(ctx, a, refusal, kind, v, func(v arrivalSpan, r Receipt, err error) {
			release()
			done(v, r, err)
		})
	}()
}

// readLarge is read, once there is memory for the parsed message. release frees that.
func (w *Worker) readLarge(ctx context.Context, in *ledger.Inbound, kind arrivalKind) (a *arrival, refusal *Refusal, release func()) {
	for size := min(envelope.Footprint(in.Body), parsingBytes); ; {
		// Whoever holds the memory ends with its own context, so this wait ends too.
		_ = w.parsing.Acquire(context.WithoutCancel(ctx), int64(size))
		a, refusal = w.read(in, kind)
		// Only now does it show what a wrapping such as base64 held.
		unwrapped := min(envelope.Footprint(a.env.JSON), parsingBytes)
		if unwrapped <= size {
			return a, refusal, func() { w.parsing.Release(int64(size)) }
		}
		w.parsing.Release(int64(size))
		size = unwrapped
	}
}

// record stores an arrival, or turns it away. It returns promptly and calls done once.
func (w *Worker) record(ctx context.Context, a *arrival, refusal *Refusal, kind arrivalKind, v arrivalSpan, done func(arrivalSpan, Receipt, error)) {
	finish := func(r Receipt, err error) {
		done(v, r, err)
		w.endArrival(v, a, r, err)
		w.work.Done()
	}
	if refusal != nil && kind == asClaim {
		finish(Receipt{Result: Result{Operation: a.name}}, refusal)
		return
	}
	if refusal != nil {
		go func() { finish(w.turnAway(ctx, a, refusal)) }()
		return
	}
	j := &job{kind: a, runsSQL: kind != asRedelivery, ctx: ctx, done: func(e *entry) {
		switch {
		case errors.Is(e.err, errOldRecipe) && kind != asClaim:
			go func() { finish(w.turnAway(ctx, a, nil)) }()
		case errors.Is(e.err, ledger.ErrUnstorable):
			go func() { finish(w.turnAway(ctx, a, invalid("%v", e.err))) }()
		case e.err != nil:
			finish(Receipt{}, e.err)
		default:
			finish(e.receipt, nil)
		}
	}}
	j.sizeBytes = envelope.Footprint(a.env.JSON) + envelope.Footprint(a.in.Properties)
	a.aim(j)
	if !a.key.HasTime || a.rt.keyspace.Load().Guarded {
		w.enqueue(j)
		return
	}
	go func() {
		if err := w.guardTimes(ctx, a.rt); err != nil {
			finish(Receipt{}, err)
			return
		}
		w.enqueue(j)
	}()
}

// turnAway deals with a message that this replica cannot record. It keeps it
// for a replica that can, if there is one, and else refuses it, with a reply if
// it asked for one. Without a refusal, the cause is this replica's key recipe or names.
func (w *Worker) turnAway(ctx context.Context, a *arrival, refusal *Refusal) (Receipt, error) {
	if refusal == nil || refusal.Reason == ReasonUnknownOperation {
		var stored bool
		err := w.writeAlone(ctx, func(ctx context.Context) (err error) {
			stored, err = w.ledger.Defer(ctx, a.keptUnder(), a.in)
			return err
		})
		switch {
		case stored && err == nil:
			w.log.Info("stored a message for a newer replica", "operation", a.name)
			return Receipt{Result: Result{Operation: a.name, Status: InProgress}}, nil
		case err != nil && !errors.Is(err, ledger.ErrUnstorable):
			return Receipt{}, err
		case refusal == nil:
			return Receipt{}, fmt.Errorf("operation %s is no longer registered: restart the worker", a.name)
		}
	}
	if a.waiter != nil {
		reply := publisher{scope: w.cfg.Scope, name: a.name}.refusalReply(a.key.Stored, refusal, *a.waiter)
		err := w.writeAlone(ctx, func(ctx context.Context) error { return w.ledger.ReplyToRefused(ctx, a.waiter.Asker, reply) })
		if err != nil && !errors.Is(err, ledger.ErrUnstorable) {
			return Receipt{}, err
		}
	}
	return Receipt{}, refusal
}

// writeAlone makes a rare write outside the batches, and outlasts an outage. Such writes
// take turns, so that a flood of bad messages leaves the pool to the good ones.
func (w *Worker) writeAlone(ctx context.Context, write func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.commits, cancel)()
	if err := w.loneWrites.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.loneWrites.Release(1)
	for failures := 1; ; failures++ {
		err := write(ctx)
		if err == nil || errors.Is(err, ledger.ErrUnstorable) || ctx.Err() != nil {
			return err
		}
		w.lostPostgres(err)
		backoff.Sleep(ctx, outageBackoff.Wait(failures, nil))
	}
}

// receiver is the worker as the bus sees it.
type receiver struct{ *Worker }

func (r receiver) Open() (bool, <-chan struct{}) { return r.admission.open() }

func (r receiver) Accept(ctx context.Context, d bus.Delivery, done func(bus.Verdict)) {
	settle := func(v arrivalSpan, _ Receipt, err error) {
		span := trace.SpanFromContext(v.ctx)
		if span.IsRecording() {
			span.SetAttributes(attribute.Int("messaging.servicebus.message.delivery_count", d.DeliveryCount))
		}
		verdict := bus.Verdict{Action: bus.Abandon, Trace: span.SpanContext()}
		refusal, refused := errors.AsType[*Refusal](err)
		switch {
		case err == nil:
			verdict.Action = bus.Complete
		case refused:
			r.log.WarnContext(v.ctx, "dead-lettering a message", "reason", string(refusal.Reason), "messageId", d.MessageID, "sequence", d.Sequence)
			verdict.Action, verdict.Reason, verdict.Description = bus.DeadLetter, string(refusal.Reason), refusal.Description
		}
		done(verdict)
	}
	in, err := inbound(Message{
		Body: d.Body, Subject: d.Subject, Properties: d.Properties, ReplyTo: d.ReplyTo, ReplySessionID: d.ReplyToSessionID,
		ID: d.MessageID, Source: r.cfg.Queue, Sequence: d.Sequence, SentAt: d.EnqueuedAt,
	})
	in.Unreadable = d.Unreadable
	if err != nil {
		in.Unreadable = asRefusal(err).Description
	}
	kind := asMessage
	if d.DeliveryCount > 1 {
		kind = asRedelivery
	}
	r.accept(ctx, in, kind, settle)
}
