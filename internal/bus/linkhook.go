package bus

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/semel/semel/internal/backoff"
)

const (
	// gatherTime is how long a receive goes on after its first message: enough
	// for what is already on its way, and too short to be a wait for more.
	gatherTime = time.Millisecond
	// keepUnasked is how long a message that arrives between two receives waits
	// for the next one before the SDK may release it.
	keepUnasked = 250 * time.Millisecond
)

var errLinkLost = errors.New("the connection to Service Bus was lost")

// linkHook sits between an SDK receiver and its AMQP link, to do what the SDK gives
// no way to do: see a message before it can cause a panic, which would lose its
// lock token; learn why a link ended or a settlement failed; end a receive that
// has brought enough bytes; and hand back unused credit.
//
// It is put there by reflection. If a later SDK is built differently, the hook
// stays out and receiving works without it, except that a message that cannot
// be read is left for the broker to dead-letter.
type linkHook struct {
	*amqp.Receiver // nil if the hook stayed out

	fail    context.CancelCauseFunc
	askedAt atomic.Pointer[time.Time]
	wrapped atomic.Bool // see wrapNext
	// roomBytes is what the latest receive may still take.
	roomBytes atomic.Int64
}

// asking marks the context of a receive, to tell it from the SDK's releaser.
type asking struct{}

// fault is the key of the delivery annotation that says what stripBadProperties removed.
type fault struct{}

// installLinkHook needs a *Receiver or *SessionReceiver whose link is attached and
// not yet in use. It calls fail when that link ends.
func installLinkHook(receiver any, fail context.CancelCauseFunc) *linkHook {
	h := &linkHook{fail: fail}
	h.askedAt.Store(new(time.Now()))
	path := []string{"amqpLinks", "Receiver", "Inner"}
	if _, ok := receiver.(*azservicebus.SessionReceiver); ok {
		path = append([]string{"inner"}, path...)
	}
	field := locate(receiver, path...)
	if !field.IsValid() || !reflect.TypeOf(h).AssignableTo(field.Type()) {
		return h
	}
	if link, ok := field.Interface().(*amqp.Receiver); ok {
		h.Receiver = link
		field.Set(reflect.ValueOf(h))
	}
	return h
}

// locate returns the field at the end of a path, exported or not, or the zero Value.
func locate(root any, path ...string) reflect.Value {
	field := reflect.ValueOf(root)
	for _, name := range path {
		for field.Kind() == reflect.Pointer || field.Kind() == reflect.Interface {
			field = field.Elem()
		}
		if field.Kind() != reflect.Struct {
			return reflect.Value{}
		}
		field = field.FieldByName(name)
	}
	if !field.CanAddr() {
		return reflect.Value{}
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// reach reads the field that locate finds, if it is a T.
func reach[T any](root any, path ...string) (value T, ok bool) {
	if field := locate(root, path...); field.IsValid() {
		value, ok = field.Interface().(T)
	}
	return value, ok
}

// receiver is a Receiver or a SessionReceiver.
type receiver interface {
	ReceiveMessages(context.Context, int, *azservicebus.ReceiveMessagesOptions) ([]*azservicebus.ReceivedMessage, error)
}

// receive returns up to count messages, or none if wait passes or ctx ends
// first. It stops at the one that fills roomBytes. Any trouble goes to fail.
func (h *linkHook) receive(ctx context.Context, from receiver, count, roomBytes int, wait time.Duration) []*azservicebus.ReceivedMessage {
	h.roomBytes.Store(int64(max(roomBytes, 1)))
	messages, err := guarded(context.WithValue(ctx, asking{}, true), wait, func(ctx context.Context) ([]*azservicebus.ReceivedMessage, error) {
		return from.ReceiveMessages(ctx, count, &azservicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: gatherTime})
	})
	switch {
	case err == nil && len(messages) == 0: // how the SDK reports a dropped connection
		h.fail(errLinkLost)
	case err != nil && !isContextEnd(err):
		h.fail(err)
	}
	return messages
}

// Receive is called by the SDK. Its releaser is held back for a moment, or it
// would spend a round trip on each message that the next receive wants anyway,
// and change their order.
func (h *linkHook) Receive(ctx context.Context, options *amqp.ReceiveOptions) (*amqp.Message, error) {
	asked := ctx.Value(asking{}) != nil
	if asked {
		defer func() { h.askedAt.Store(new(time.Now())) }()
	} else if !backoff.Sleep(ctx, keepUnasked-time.Since(*h.askedAt.Load())) {
		return nil, ctx.Err()
	}
	if asked && h.roomBytes.Load() <= 0 {
		<-ctx.Done() // within gatherTime
		return nil, ctx.Err()
	}
	message, err := h.Receiver.Receive(ctx, options)
	if err != nil && !errors.Is(err, ctx.Err()) {
		h.fail(h.salvage(err))
	}
	message = h.pass(message)
	// The releaser can still be at work when the next receive has been given its room.
	if asked {
		h.count(message)
	}
	return message, err
}

// pass makes a message fit for the SDK.
func (h *linkHook) pass(message *amqp.Message) *amqp.Message {
	if message == nil {
		return nil
	}
	h.unwrap(message)
	return stripBadProperties(message)
}

// count takes a message from the room. It adds what Delivery.size adds to a
// body, so that as many fit in one receive as in several.
func (h *linkHook) count(message *amqp.Message) {
	if message == nil {
		return
	}
	text, _ := message.Value.(string)
	binary, _ := message.Value.([]byte)
	size := perMessageBytes + len(text) + len(binary)
	for _, data := range message.Data {
		size += len(data)
	}
	h.roomBytes.Add(-int64(size))
}

// Prefetched is called by the SDK.
func (h *linkHook) Prefetched() *amqp.Message {
	if h.roomBytes.Load() <= 0 {
		return nil
	}
	message := h.pass(h.Receiver.Prefetched())
	h.count(message)
	return message
}

// AcceptMessage is called by the SDK.
func (h *linkHook) AcceptMessage(ctx context.Context, message *amqp.Message) error {
	return noteBusy(ctx, h.Receiver.AcceptMessage(ctx, message))
}

// RejectMessage is called by the SDK.
func (h *linkHook) RejectMessage(ctx context.Context, message *amqp.Message, why *amqp.Error) error {
	return noteBusy(ctx, h.Receiver.RejectMessage(ctx, message, why))
}

// ModifyMessage is called by the SDK.
func (h *linkHook) ModifyMessage(ctx context.Context, message *amqp.Message, options *amqp.ModifyMessageOptions) error {
	return noteBusy(ctx, h.Receiver.ModifyMessage(ctx, message, options))
}

// ReleaseMessage is called by the SDK, which would let it hold up the next receive for a minute.
func (h *linkHook) ReleaseMessage(ctx context.Context, message *amqp.Message) error {
	ctx, cancel := context.WithTimeout(ctx, stuckAfter/2)
	defer cancel()
	return h.Receiver.ReleaseMessage(ctx, message)
}

// handBack withdraws the link's credit and releases what it has brought. Were
// the link just closed, those messages would stay locked and count a delivery.
func (h *linkHook) handBack(ctx context.Context) error {
	if h.Receiver == nil {
		return nil
	}
	err := h.DrainCredit(ctx, nil)
	var releases sync.WaitGroup
	for message := h.Receiver.Prefetched(); message != nil; message = h.Receiver.Prefetched() {
		releases.Go(func() { _ = h.ReleaseMessage(context.Background(), message) }) // else its lock expires
	}
	releases.Wait()
	return err
}

// stripBadProperties removes the values that a sender can set and whose type the SDK asserts without a check.
func stripBadProperties(message *amqp.Message) *amqp.Message {
	note := func(name, want string) {
		if message.DeliveryAnnotations == nil {
			message.DeliveryAnnotations = amqp.Annotations{}
		}
		message.DeliveryAnnotations[fault{}] = fmt.Sprintf("the property %s is not a %s, and Service Bus reserves that name; rename it or leave it out", name, want)
	}
	for _, name := range [...]string{"DeadLetterReason", "DeadLetterErrorDescription"} {
		if value, found := message.ApplicationProperties[name]; found && !is[string](value) {
			delete(message.ApplicationProperties, name)
			note(name, "string")
		}
	}
	for _, name := range [...]string{"x-opt-partition-key", "x-opt-deadletter-source"} {
		if value := message.Annotations[name]; value != nil && !is[string](value) {
			delete(message.Annotations, name)
			note(name, "string")
		}
	}
	const scheduled = "x-opt-scheduled-enqueue-time"
	if value, found := message.Annotations[scheduled]; found && !is[time.Time](value) {
		delete(message.Annotations, scheduled)
		note(scheduled, "timestamp")
	}
	return message
}

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}
