// Package deadletter owns the messages that left the input without being
// recorded: reading them, telling whether their work is done, and sending them again.
package deadletter

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/internal/bus"
)

const (
	pageSize    = 100
	callTimeout = 30 * time.Second
	closeWithin = 2 * time.Second
	// quietFor is how long to wait for a message that another receiver has locked or taken.
	quietFor = 10 * time.Second
	// partitionShift is where a sequence number holds its partition.
	partitionShift = 48
)

// ErrForwarded is the error for a peek at what Service Bus forwards.
var ErrForwarded = errors.New("they are forwarded to another queue or topic, and Service Bus lets nobody read them here; " +
	"look for them where ForwardDeadLetteredMessagesTo points, with Service Bus Explorer")

// ErrLocked is the outcome for a dead letter that the broker did not hand out.
var ErrLocked = errors.New("another receiver has locked or taken it; try again when the lock has run out")

var errUndecodable = errors.New("it cannot be decoded, so semel cannot take it; remove it with Service Bus Explorer, and have it sent again")

// A Queue is the dead-letter queue of an input.
type Queue struct {
	input    string
	receiver *azservicebus.Receiver
	sender   *azservicebus.Sender

	// What All has met so far.
	partitioned bool
	undecodable map[int64]bool
}

// Partitioned reports whether a sequence number is that of a partitioned entity. One partition
// answers each peek there, so paging can miss messages.
func Partitioned(sequence int64) bool { return sequence>>partitionShift != 0 }

// Partitioned reports whether All has met a message of a partitioned entity.
func (q *Queue) Partitioned() bool { return q.partitioned }

// Open does not connect. Closing the client closes the Queue.
func Open(client *azservicebus.Client, input string) (q *Queue, err error) {
	q = &Queue{input: input, undecodable: map[int64]bool{}}
	q.receiver, err = NewReceiver(client, input, azservicebus.SubQueueDeadLetter)
	if err != nil {
		return nil, err
	}
	name, _ := bus.Split(input)
	q.sender, err = client.NewSender(name, nil)
	return q, err
}

// NewReceiver returns a receiver for a queue or "TOPIC/subscriptions/NAME", or for its sub-queue.
func NewReceiver(client *azservicebus.Client, path string, sub azservicebus.SubQueue) (*azservicebus.Receiver, error) {
	options := &azservicebus.ReceiverOptions{SubQueue: sub}
	if name, subscription := bus.Split(path); subscription != "" {
		return client.NewReceiverForSubscription(name, subscription, options)
	}
	return client.NewReceiverForQueue(path, options)
}

// Peek returns up to n messages from a sequence number on, and locks none.
func Peek(ctx context.Context, r *azservicebus.Receiver, from int64, n int) ([]*azservicebus.ReceivedMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	messages, err := bus.Peek(ctx, r, from, n)
	if err != nil && strings.Contains(err.Error(), "auto-forwarding") {
		return nil, ErrForwarded
	}
	return messages, err
}

// recoverSDKPanic catches the SDK's panic at a DeadLetterReason that is not a string.
func recoverSDKPanic(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the Service Bus SDK cannot read a message: %v", cause)
	}
}

// All peeks at each message in turn, and ends at the first error.
func (q *Queue) All(ctx context.Context) iter.Seq2[*azservicebus.ReceivedMessage, error] {
	return func(yield func(*azservicebus.ReceivedMessage, error) bool) {
		for from := int64(0); ; {
			page, err := Peek(ctx, q.receiver, from, pageSize)
			if err != nil && from > 0 {
				err = fmt.Errorf("past sequence number %d: %w", from-1, err)
			}
			switch {
			case err != nil:
				yield(nil, fmt.Errorf("reading the dead letters of %s: %w", q.input, err))
				return
			case len(page) == 0:
				return
			}
			for _, m := range page {
				from = *m.SequenceNumber + 1
				q.partitioned = q.partitioned || Partitioned(*m.SequenceNumber)
				if bus.Undecodable(m) {
					q.undecodable[*m.SequenceNumber] = true
				}
				if !yield(m, nil) {
					return
				}
			}
		}
	}
}

// At peeks at one message. It is nil if there is none with that number.
func (q *Queue) At(ctx context.Context, sequence int64) (*azservicebus.ReceivedMessage, error) {
	page, err := Peek(ctx, q.receiver, sequence, 1)
	if len(page) == 0 || *page[0].SequenceNumber != sequence {
		return nil, err
	}
	return page[0], nil
}

// ReplayID is the MessageId under which a dead letter is sent again. It is new, so
// that duplicate detection lets it in, and the same each time that it is tried.
func (q *Queue) ReplayID(m *azservicebus.ReceivedMessage) uuid.UUID { return ReplayID(q.input, m) }

// ReplayID is [Queue.ReplayID] for a dead letter of input.
func ReplayID(input string, m *azservicebus.ReceivedMessage) uuid.UUID {
	name := fmt.Appendf(nil, "replay %q %d %d %q", input, *m.SequenceNumber, value(m.EnqueuedTime).UnixMilli(), m.MessageID)
	return uuid.NewSHA1(uuid.NameSpaceURL, name)
}

// copyOf leaves out what the broker added, and the expiry that may have killed the message.
func (q *Queue) copyOf(m *azservicebus.ReceivedMessage) *azservicebus.AMQPAnnotatedMessage {
	raw := m.RawAMQPMessage
	properties := value(raw.Properties)
	properties.MessageID, properties.AbsoluteExpiryTime, properties.CreationTime = q.ReplayID(m).String(), nil, nil
	again := &azservicebus.AMQPAnnotatedMessage{Body: raw.Body, Properties: &properties, ApplicationProperties: sendersProperties(raw.ApplicationProperties)}
	if m.PartitionKey != nil {
		again.MessageAnnotations = map[any]any{"x-opt-partition-key": *m.PartitionKey}
	}
	return again
}

func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// Precedes reports whether the broker hands out one sequence number before another, which it does only within a partition.
func (q *Queue) Precedes(a, b int64) bool {
	return a < b && a>>partitionShift == b>>partitionShift && !q.undecodable[a]
}

// A Keep puts a dead letter somewhere else before it is removed. After an error, it is not removed.
type Keep func(context.Context, *azservicebus.ReceivedMessage) error

// Send is the Keep that sends a copy to the input.
func (q *Queue) Send(ctx context.Context, m *azservicebus.ReceivedMessage) error {
	if err := q.sender.SendAMQPAnnotatedMessage(ctx, q.copyOf(m), nil); err != nil {
		return fmt.Errorf("sending it failed, and it stays a dead letter: %w", err)
	}
	return nil
}

// Remove completes the dead letters with the given sequence numbers, each after keep,
// which may be nil. It returns an entry for each: nil, or why it is still there.
// It calls progress with the number that it has dealt with.
//
// Service Bus hands out messages only from the front, so the others that it meets stay
// locked until the end, and are then given back.
func (q *Queue) Remove(ctx context.Context, sequences []int64, keep Keep, progress func(int)) map[int64]error {
	outcomes, wanted := map[int64]error{}, map[int64]bool{}
	for _, n := range sequences {
		if q.undecodable[n] {
			outcomes[n] = errUndecodable
		} else {
			wanted[n] = true
		}
	}
	passed := map[int64]*azservicebus.ReceivedMessage{}
	var stopped error
	for advanced := time.Now(); len(wanted) > 0 && stopped == nil; progress(len(outcomes)) {
		var batch []*azservicebus.ReceivedMessage
		batch, stopped = q.receive(ctx, advanced.Add(quietFor), min(len(wanted)+len(passed), pageSize/5))
		for _, m := range batch {
			n := *m.SequenceNumber
			known := passed[n] != nil
			passed[n] = m
			if wanted[n] && ctx.Err() == nil {
				delete(wanted, n)
				outcomes[n] = q.remove(ctx, m, keep)
				if outcomes[n] == nil {
					delete(passed, n)
				}
			}
			if !known {
				advanced = time.Now()
			}
		}
	}
	for n := range wanted {
		outcomes[n] = stopped
	}
	q.giveBack(context.WithoutCancel(ctx), passed)
	// The SDK can report a completion that the broker refused.
	for m, err := range q.All(ctx) {
		if err != nil {
			break
		}
		if outcome, chosen := outcomes[*m.SequenceNumber]; chosen && outcome == nil {
			outcomes[*m.SequenceNumber] = errors.New("the broker did not remove it; it is safe to do this again")
		}
	}
	return outcomes
}

func (q *Queue) receive(ctx context.Context, until time.Time, n int) (batch []*azservicebus.ReceivedMessage, err error) {
	defer recoverSDKPanic(&err)
	waiting, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	if len(q.undecodable) > 0 {
		n = 1 // The rest of a batch with an undecodable message would be dropped.
	}
	// An undecodable message also ends the link, with no error. It then stays locked, so the next link gets past it.
	for range len(q.undecodable) + 1 {
		batch, err = q.receiver.ReceiveMessages(waiting, n, nil)
		if len(batch) > 0 || err != nil {
			break
		}
	}
	switch {
	case len(batch) > 0:
		return batch, nil
	case ctx.Err() != nil:
		return nil, errors.New("interrupted")
	case waiting.Err() != nil:
		return nil, ErrLocked
	case err == nil:
		return nil, errors.New("the connection to Service Bus was lost")
	}
	return nil, err
}

// remove calls keep before it completes the message, so that a crash leaves two copies and never none.
func (q *Queue) remove(ctx context.Context, m *azservicebus.ReceivedMessage, keep Keep) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if keep != nil {
		if err := keep(ctx, m); err != nil {
			return err
		}
	}
	ctx, cancel = context.WithTimeout(ctx, quietFor)
	defer cancel()
	if err := q.receiver.CompleteMessage(ctx, m, nil); err != nil {
		return fmt.Errorf("removing it failed; it is safe to do this again: %w", err)
	}
	return nil
}

func (q *Queue) giveBack(ctx context.Context, messages map[int64]*azservicebus.ReceivedMessage) {
	ctx, cancel := context.WithTimeout(ctx, quietFor)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(pageSize)
	for _, m := range messages {
		group.Go(func() error { return q.receiver.AbandonMessage(ctx, m, nil) })
	}
	_ = group.Wait() // A lock that is not given back runs out.
}
