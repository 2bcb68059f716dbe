package doctor

import (
	"context"
	"errors"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/semel/semel/internal/bus"
	"github.com/semel/semel/internal/oncall/deadletter"
)

const (
	// MaxDead is how many dead letters a look reads.
	MaxDead = 100
	// frontMessages is enough to get past a few that are scheduled or deferred.
	frontMessages = 10
)

// A Queue is what peeks show of the input.
type Queue struct {
	Name string
	// Dead are its first dead letters.
	Dead []*azservicebus.ReceivedMessage
	// OldestFor is how long the message at its front has waited, or zero.
	OldestFor time.Duration
	// Receiving, Waiting and Letters are its findings. The last two have no Check if the broker was not reached.
	Receiving, Waiting, Letters Finding

	// sessions is nil unless the broker showed whether it has them.
	sessions *bool
}

// Findings are those that could be made.
func (q Queue) Findings() (all []Finding) {
	for _, f := range []Finding{q.Receiving, q.Waiting, q.Letters} {
		if f.Check != "" {
			all = append(all, f)
		}
	}
	return all
}

// LookAt peeks at the front of the input and of its dead-letter queue, and locks nothing.
func LookAt(ctx context.Context, connect func() (*azservicebus.Client, error), name string) Queue {
	q, check := Queue{Name: name}, "receiving from "+name
	unreachable := func(format string, args ...any) Queue {
		q.Receiving = found(check, Failed, format, args...)
		q.Receiving.Headline = "The queue " + name + " cannot be reached"
		return q
	}
	client, err := connect()
	if err != nil {
		return unreachable("%v", err)
	}
	defer deadletter.Close(ctx, client)
	// The dead-letter queue takes the same right, and never has sessions.
	q.Dead, err = peek(ctx, client, name, azservicebus.SubQueueDeadLetter, MaxDead, false)
	switch {
	case errors.Is(err, deadletter.ErrForwarded):
		q.Letters = found(CheckDeadLetters, Unchecked, "%v", err)
	case err != nil:
		return unreachable("%v; check SEMEL_QUEUE, the network and the Listen right", plain(err))
	default:
		count := capped(len(q.Dead), MaxDead)
		q.Letters = unless(len(q.Dead) > 0, CheckDeadLetters, "none", Warning, "%s; see `semel deadletters list`", count).
			withHeadline("%s not recorded, and dead-lettered", plural(count, "message was", "messages were"))
	}
	front, err := peek(ctx, client, name, 0, frontMessages, false)
	_, refused := errors.AsType[*amqp.Error](err)
	switch {
	case bus.NeedsSession(err):
		q.sessions = new(true)
		front, err = peek(ctx, client, name, 0, frontMessages, true)
	case err == nil:
		q.sessions = new(false)
	case errors.Is(err, deadletter.ErrForwarded):
		return unreachable("it forwards its messages; set SEMEL_QUEUE to where its ForwardTo points")
	case refused:
		return unreachable("%v", plain(err))
	}
	q.Receiving = found(check, OK, "allowed")
	if err != nil {
		q.Waiting = found(CheckQueue, Unchecked, "%v", plain(err))
		return q
	}
	for _, m := range front {
		if m.State == azservicebus.MessageStateActive && m.EnqueuedTime != nil {
			q.OldestFor = max(q.OldestFor, time.Since(*m.EnqueuedTime), time.Millisecond)
		}
	}
	age := q.OldestFor.Round(time.Second)
	q.Waiting = unless(q.OldestFor > Overdue, CheckQueue, "none is older than a minute", Warning, "the oldest has waited %v, so workers are missing or full", age).
		withHeadline("Messages have waited in %s for %v", name, age)
	return q
}

func peek(ctx context.Context, client *azservicebus.Client, path string, sub azservicebus.SubQueue, n int, acrossSessions bool) ([]*azservicebus.ReceivedMessage, error) {
	receiver, err := deadletter.NewReceiver(client, path, sub)
	if err == nil && acrossSessions {
		err = bus.OnlyPeek(receiver)
	}
	if err != nil {
		return nil, err
	}
	return deadletter.Peek(ctx, receiver, 0, n)
}
