// Package peek owns looking at messages on the bus: reading them without taking them, and masking
// what they hold.
package peek

import (
	"context"
	"iter"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/semel/semel/internal/bus"
	"github.com/semel/semel/internal/oncall/deadletter"
)

const pageSize = 100

// All peeks at each message of a queue or "TOPIC/subscriptions/NAME" from a sequence number on,
// and ends at the first error. It locks no message and no session. Closing the client closes its links.
func All(ctx context.Context, client *azservicebus.Client, entity string, sub azservicebus.SubQueue, from int64) iter.Seq2[*azservicebus.ReceivedMessage, error] {
	return func(yield func(*azservicebus.ReceivedMessage, error) bool) {
		receiver, page, err := open(ctx, client, entity, sub, from)
		for err == nil && len(page) > 0 {
			for _, m := range page {
				if !yield(m, nil) {
					return
				}
			}
			page, err = deadletter.Peek(ctx, receiver, *page[len(page)-1].SequenceNumber+1, pageSize)
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// open tries the SDK's own way first, since that has the broker say what is wrong with a name.
func open(ctx context.Context, client *azservicebus.Client, entity string, sub azservicebus.SubQueue, from int64) (*azservicebus.Receiver, []*azservicebus.ReceivedMessage, error) {
	receiver, err := deadletter.NewReceiver(client, entity, sub)
	if err != nil {
		return nil, nil, err
	}
	page, err := deadletter.Peek(ctx, receiver, from, pageSize)
	if !bus.NeedsSession(err) {
		return receiver, page, err
	}
	receiver, err = deadletter.NewReceiver(client, entity, sub)
	if err == nil {
		err = bus.OnlyPeek(receiver)
	}
	if err != nil {
		return nil, nil, err
	}
	page, err = deadletter.Peek(ctx, receiver, from, pageSize)
	return receiver, page, err
}
