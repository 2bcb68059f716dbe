package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/semel/semel/internal/envelope"
)

// A batcher sends messages in order, in as few transfers as the broker allows.
type batcher struct {
	sender *azservicebus.Sender
	to     string
	sent   int

	batch *azservicebus.MessageBatch
	held  []*azservicebus.Message
	// line is that of the first message held.
	line int
}

func (b *batcher) add(ctx context.Context, m *azservicebus.Message, line int) (err error) {
	if b.batch == nil {
		opening, cancel := context.WithTimeout(ctx, sendTimeout)
		defer cancel()
		b.batch, err = b.sender.NewMessageBatch(opening, nil)
		if err != nil {
			return fmt.Errorf("cannot reach %s: %w", b.to, err)
		}
		b.line = line
	}
	switch err := b.batch.AddMessage(m, nil); {
	case err == nil:
		b.held = append(b.held, m)
		return nil
	case !errors.Is(err, azservicebus.ErrMessageTooLarge):
		return err
	case len(b.held) == 0:
		return &envelope.LineError{Line: line, Cause: fmt.Sprintf("the message has %d bytes, which is more than %s takes", len(m.Body), b.to)}
	}
	if err := b.flush(ctx); err != nil {
		return err
	}
	return b.add(ctx, m, line)
}

func (b *batcher) flush(ctx context.Context) error {
	batch, held := b.batch, b.held
	b.batch, b.held = nil, nil
	if len(held) == 0 {
		return nil
	}
	err := b.transfer(ctx, len(held), func(ctx context.Context) error { return b.sender.SendMessageBatch(ctx, batch, nil) })
	// A partitioned queue refuses a batch that would span its partitions.
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Condition == amqp.ErrCondNotAllowed && len(held) > 1 {
		for _, m := range held {
			err = b.transfer(ctx, 1, func(ctx context.Context) error { return b.sender.SendMessage(ctx, m, nil) })
			if err != nil {
				break
			}
		}
	}
	if err != nil {
		return fmt.Errorf("sending to %s failed in the batch that starts on line %d: %w", b.to, b.line, err)
	}
	return nil
}

func (b *batcher) transfer(ctx context.Context, count int, send func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	if err := send(ctx); err != nil {
		return err
	}
	b.sent += count
	return nil
}
