package bus

import (
	"context"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/text"
)

const (
	// settleTimeout is under the 3.2 s after which the SDK may first retry a
	// settlement, which rebuilds the connection or falsely reports success.
	settleTimeout = 3 * time.Second
	// maxDeadLetterBytes is under the broker's 4,096 characters for a reason or description.
	maxDeadLetterBytes = 4000
)

// settler is a Receiver or a SessionReceiver.
type settler interface {
	CompleteMessage(context.Context, *azservicebus.ReceivedMessage, *azservicebus.CompleteMessageOptions) error
	AbandonMessage(context.Context, *azservicebus.ReceivedMessage, *azservicebus.AbandonMessageOptions) error
	DeadLetterMessage(context.Context, *azservicebus.ReceivedMessage, *azservicebus.DeadLetterOptions) error
}

// byToken addresses a message through the management link. That is the only way
// on another link than its own, and for a second try: go-amqp takes a refused
// settlement for done, and answers the next itself.
func byToken(message *azservicebus.ReceivedMessage) *azservicebus.ReceivedMessage {
	return &azservicebus.ReceivedMessage{LockToken: message.LockToken, MessageID: message.MessageID}
}

// settle calls try until the settlement is done or the lock has ended. A failure gets one
// more try, and throttling any number. A token names one delivery, so a repeat does no harm.
func (c *Consumer) settle(ctx context.Context, lockedUntil time.Time, try func(first bool) error) error {
	throttled := false
	for tries := 1; ; tries++ {
		began := time.Now()
		err := try(tries == 1)
		if err == nil {
			return nil
		}
		// On the management link the SDK hides throttling behind its own wait, so it shows as a timeout.
		throttled = isBusy(err) || throttled && isContextEnd(err)
		again := !isLockLost(err) && (throttled || tries == 1) && time.Now().Before(lockedUntil)
		if again && throttled {
			backoff.Sleep(ctx, c.config.throttleWait-time.Since(began))
		}
		if !again || ctx.Err() != nil {
			c.warn("a settlement failed; the broker may deliver the message again", err)
			return err
		}
	}
}

func (c *Consumer) settleOnce(life context.Context, via settler, message *azservicebus.ReceivedMessage, verdict Verdict) (err error) {
	ctx, cancel := context.WithTimeout(life, settleTimeout)
	defer cancel()
	s := &settlement{stop: cancel}
	ctx = context.WithValue(ctx, settling{}, s)
	began := time.Now()
	switch verdict.Action {
	case Complete:
		err = via.CompleteMessage(ctx, message, nil)
	case DeadLetter:
		err = via.DeadLetterMessage(ctx, message, &azservicebus.DeadLetterOptions{
			Reason:           new(text.Storable(verdict.Reason, maxDeadLetterBytes)),
			ErrorDescription: new(text.Storable(verdict.Description, maxDeadLetterBytes)),
		})
	default:
		err = via.AbandonMessage(ctx, message, nil)
	}
	if s.busy != nil {
		err = s.busy
	}
	c.report.settled(message, verdict, began, err)
	return err
}

// settling is the context key of a settlement.
type settling struct{}

// A settlement is how the hook reports throttling, which the SDK would sleep on.
type settlement struct {
	stop context.CancelFunc
	busy error
}

// noteBusy passes on the broker's answer to a settlement.
func noteBusy(ctx context.Context, err error) error {
	if s, ok := ctx.Value(settling{}).(*settlement); ok && isBusy(err) {
		s.busy = err
		s.stop()
	}
	return err
}
