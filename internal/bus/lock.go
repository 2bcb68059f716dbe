package bus

import (
	"context"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
)

// renewalDelay leaves time for a second try. The bounds are for a clock that
// disagrees with the broker's.
func renewalDelay(lockedUntil time.Time) time.Duration {
	left := time.Until(lockedUntil)
	if left <= 0 {
		return 2 * time.Second
	}
	return min(max(left/3, 50*time.Millisecond), 20*time.Second)
}

// lockedMessage is a held message that has a lock of its own.
type lockedMessage struct {
	held
	queue   *queue
	origin  *link
	message *azservicebus.ReceivedMessage // never written to

	mu          sync.Mutex // covers renewal and lockedUntil
	renewal     *time.Timer
	lockedUntil time.Time
}

// hold keeps a message locked until its verdict, and then settles it.
func (q *queue) hold(origin *link, message *azservicebus.ReceivedMessage, bytes int) (context.Context, *held) {
	ctx, giveUp := context.WithCancelCause(context.WithoutCancel(q.life))
	m := &lockedMessage{queue: q, origin: origin, message: message, lockedUntil: orZero(message.LockedUntil)}
	m.held = held{bytes: bytes, giveUp: giveUp, settle: func(verdict Verdict) { go m.finish(verdict) }}
	q.poison.lockTime.Store(int64(time.Until(m.lockedUntil)))
	m.mu.Lock()
	m.renewal = time.AfterFunc(renewalDelay(m.lockedUntil), m.renew)
	m.mu.Unlock()
	q.inFlight.add(&m.held)
	return ctx, &m.held
}

// on returns the message as l can address it: on another link than its own, by lock token alone.
func (m *lockedMessage) on(l *link) *azservicebus.ReceivedMessage {
	if l == m.origin {
		return m.message
	}
	return byToken(m.message)
}

func (m *lockedMessage) renew() {
	q := m.queue
	m.mu.Lock()
	lockedUntil := m.lockedUntil
	m.mu.Unlock()
	err := errLinkLost
	var renewed azservicebus.ReceivedMessage // a copy, since the SDK writes to it without a lock
	if l := q.awaitLink(lockedUntil); l != nil {
		renewed = *m.on(l)
		err = guardedDo(l.alive, q.config.answerTimeout, func(ctx context.Context) error {
			return l.receiver.RenewMessageLock(ctx, &renewed, nil)
		})
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.decided.Load():
	case err == nil:
		m.lockedUntil = orZero(renewed.LockedUntil)
		m.renewal.Reset(renewalDelay(m.lockedUntil))
	case isLockLost(err) || time.Now().After(m.lockedUntil):
		q.warn("a message's lock is lost; the broker will deliver it again", err)
		m.giveUp(errLockLost)
	default:
		q.requestCheck(err)
		m.renewal.Reset(renewalDelay(m.lockedUntil))
	}
}

func (m *lockedMessage) finish(verdict Verdict) {
	q := m.queue
	defer q.inFlight.remove(&m.held)
	m.mu.Lock()
	m.renewal.Stop()
	lockedUntil := m.lockedUntil
	m.mu.Unlock()
	_ = q.settle(q.life, lockedUntil, func(first bool) error { // settle logs it
		l := q.awaitLink(lockedUntil)
		if l == nil {
			return errLinkLost
		}
		l.settling.RLock()
		defer l.settling.RUnlock()
		if l.alive.Err() != nil {
			return errLinkLost
		}
		message := m.on(l)
		if !first {
			message = byToken(message)
		}
		err := q.settleOnce(l.alive, l.receiver, message, verdict)
		q.requestCheck(err)
		return err
	})
}
