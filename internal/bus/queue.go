package bus

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
)

const (
	// The count that a receive asks for doubles while it is met, up to maxAsk. Credit stays
	// on the link, so up to maxAsk large messages can arrive before their size is known.
	// Those for which there is no room are released after keepUnasked.
	firstAsk = 8
	maxAsk   = 128
	// maxIdleLink is half the time after which the service detaches an idle link.
	maxIdleLink = 5 * time.Minute
	// pastTheEnd is beyond the 48-bit counter in a sequence number, so a peek from there is cheap.
	// A partitioned entity has the partition in the bits above, and answers with messages all the same.
	pastTheEnd = 1<<48 - 1
)

// queue receives from an entity without sessions. Messages outlive the link
// that brought them: if their locks do too, the next link renews and settles them.
type queue struct {
	*Consumer
	life     context.Context
	checkNow chan struct{} // a renewal or settlement has failed

	mu       sync.Mutex // covers current and replaced
	current  *link
	replaced signal

	// The rest belongs to the goroutine that receives.
	ask          int
	typicalBytes int // jumps to a large message's size, and falls slowly
	lastSequence int64
}

// link is a receiver that is attached.
type link struct {
	receiver *azservicebus.Receiver
	hook     *linkHook
	alive    context.Context // its cause is why the link ended
	// settling is read-locked by each settlement, and locked to end a healthy link.
	settling sync.RWMutex
}

func (q *queue) serve(client *azservicebus.Client) (err error) {
	receiver, err := q.source.receiver(client)
	if err != nil {
		return err
	}
	defer func() {
		if keepsConnection(err) {
			closeSoon(receiver.Close)
		}
	}()
	// The SDK attaches on first use, so this is what finds a wrong name or right.
	if _, err := peek(q.life, receiver, pastTheEnd, 3*q.config.answerTimeout); err != nil {
		return err
	}
	alive, fail := context.WithCancelCause(q.life)
	defer fail(nil)
	l := &link{receiver: receiver, hook: q.hook(receiver, fail), alive: alive}
	q.mu.Lock()
	q.current = l
	q.replaced.notify()
	q.mu.Unlock()
	q.connected()

	q.ask = firstAsk
	err = q.pump(l)
	if err == nil || q.life.Err() != nil {
		closeSoon(l.hook.handBack)
		l.settling.Lock()
		fail(nil)
		l.settling.Unlock()
	}
	u, ok := errors.AsType[*undecodable](err)
	if !ok || !u.alone {
		return err
	}
	began := q.inFlight.beginReceive()
	if !began {
		return err
	}
	defer q.inFlight.endReceive()
	// The message's lock outlives the link, so the next link can dead-letter it.
	q.handOver(l, u.message)
	return nil
}

// pump receives until the link fails, or returns nil to have it replaced.
func (q *queue) pump(l *link) error {
	heardAt, usedAt := time.Now(), time.Now()
	for l.alive.Err() == nil {
		intake, opened := q.intakeSwitch.intake()
		count, shrunk := q.room()
		wait := q.config.checkAfter - time.Since(heardAt)
		asked := intake != nil && count > 0 && q.inFlight.beginReceive()
		if asked {
			if q.receive(intake, l, count) {
				heardAt, usedAt = time.Now(), time.Now()
				continue
			}
			if intake.Err() != nil || l.alive.Err() != nil {
				continue
			}
		} else {
			select {
			case <-opened:
				continue
			case <-shrunk:
				continue
			case <-l.alive.Done():
				continue
			case <-q.checkNow:
			case <-time.After(wait):
			}
		}
		if replace, err := q.check(l, asked, time.Since(usedAt)); replace {
			return err
		}
		heardAt = time.Now()
	}
	return context.Cause(l.alive)
}

// room returns how many messages to ask for, and a channel that tells when that may have grown.
func (q *queue) room() (int, <-chan struct{}) {
	messages, bytes, shrunk := q.inFlight.load()
	count := min(q.ask, q.config.maxMessages-messages, (q.config.maxBytes-bytes)/max(q.typicalBytes, 1))
	if q.poison.mayRemain() {
		count = min(count, 1)
	}
	if messages == 0 {
		count = max(count, 1)
	}
	return count, shrunk
}

// receive reports whether anything came.
func (q *queue) receive(intake context.Context, l *link, count int) bool {
	defer q.inFlight.endReceive()
	_, bytes, _ := q.inFlight.load()
	messages := l.hook.receive(intake, l.receiver, count, q.config.maxBytes-bytes, q.config.checkAfter)
	if len(messages) == q.ask {
		q.ask = min(2*q.ask, maxAsk)
	}
	for _, message := range messages {
		q.handOver(l, message)
	}
	return len(messages) > 0
}

func (q *queue) handOver(l *link, message *azservicebus.ReceivedMessage) {
	d := DeliveryOf(message)
	q.typicalBytes = max(d.size(), q.typicalBytes-q.typicalBytes/32)
	q.lastSequence = max(q.lastSequence, d.Sequence)
	ctx, m := q.hold(l, message, d.size())
	q.report.received()
	q.handler.Accept(ctx, d, m.decide)
}

// check asks the broker whether a quiet link has a reason to be quiet. Links
// have gone silent while their connection still answered, so if a receive got
// nothing though a message is waiting, the link is replaced. That message may
// just be another receiver's, so this is not counted as a failure.
func (q *queue) check(l *link, asked bool, idle time.Duration) (replace bool, _ error) {
	inHand, _, _ := q.inFlight.load()
	from := int64(pastTheEnd)
	switch {
	case !asked || q.poison.mayRemain():
	case inHand > 0:
		from = q.lastSequence + 1
	default:
		from = 0
	}
	waiting, err := peek(l.alive, l.receiver, from, q.config.answerTimeout)
	switch {
	case l.alive.Err() != nil || isBusy(err):
		return false, nil
	case from == pastTheEnd:
		waiting = false
	}
	return err != nil || asked && (waiting || inHand == 0 && idle > maxIdleLink), err
}

// peek reports whether an active message is among the first few from a sequence number on.
func peek(ctx context.Context, receiver *azservicebus.Receiver, from int64, limit time.Duration) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	messages, err := Peek(ctx, receiver, from, 4)
	if errors.Is(err, errPanic) { // there is a message, then
		return true, nil
	}
	return slices.ContainsFunc(messages, func(m *azservicebus.ReceivedMessage) bool {
		return m.State == azservicebus.MessageStateActive
	}), err
}

// awaitLink returns the working link, or nil if none comes soon. It outwaits
// throttling for as long as the caller's lock lasts.
func (q *queue) awaitLink(lockedUntil time.Time) *link {
	var timeout <-chan time.Time
	for {
		q.mu.Lock()
		l, replaced := q.current, q.replaced.next()
		q.mu.Unlock()
		if l.alive.Err() == nil {
			return l
		}
		if timeout == nil {
			timeout = time.After(q.config.answerTimeout)
		}
		select {
		case <-replaced:
		case <-timeout:
			if !q.throttled.Load() || time.Now().After(lockedUntil) {
				return nil
			}
			timeout = nil
		case <-q.life.Done():
			return nil
		}
	}
}

// requestCheck has the link checked if err may be the link's fault.
func (q *queue) requestCheck(err error) {
	if err == nil || isLockLost(err) || isBusy(err) {
		return
	}
	select {
	case q.checkNow <- struct{}{}:
	default:
	}
}
