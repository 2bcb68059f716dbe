package bus

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/semel/semel/internal/backoff"
)

const (
	// sessionBytes is what each session's one message is assumed to hold.
	sessionBytes = 1 << 20
	// acceptors ask for sessions side by side, since each takes many round trips.
	acceptors = 4
	// sessionIdle is how long a session is kept for its next message.
	sessionIdle = 100 * time.Millisecond
	// sessionTurn is how long a busy session is kept before others get a chance.
	sessionTurn = 30 * time.Second
	// maxBlocked bounds the sizes remembered, which stay if another replica takes the session.
	maxBlocked = 1024
)

// sessions receives from an entity with sessions: many at once, and from each
// one message at a time.
type sessions struct {
	*Consumer
	life  context.Context
	slots chan struct{} // a token for each session that is held or asked for

	mu      sync.Mutex
	working map[string]chan struct{} // by session id; closed when that work ends
	// blocked holds, by session id, the size of the undecodable message at its head.
	blocked map[string]int
}

func newSessions(c *Consumer, life context.Context) *sessions {
	slots := max(1, min(c.config.maxMessages, c.config.maxBytes/sessionBytes))
	return &sessions{Consumer: c, life: life, slots: make(chan struct{}, slots), working: map[string]chan struct{}{}, blocked: map[string]int{}}
}

func (s *sessions) serve(client *azservicebus.Client) error {
	if err := s.check(s.life, client, 3*s.config.answerTimeout); err != nil {
		return err
	}
	s.connected()
	alive, fail := context.WithCancelCause(s.life)
	defer fail(nil)
	for range acceptors {
		s.background.Go(func() { fail(s.accept(alive, client)) })
	}
	for backoff.Sleep(alive, s.config.checkAfter) {
		if err := s.check(alive, client, s.config.answerTimeout); err != nil && !isBusy(err) {
			fail(err)
		}
	}
	return context.Cause(alive)
}

// check takes and drops a session that nobody uses. Waiting for the next
// session proves nothing, as it ends alike on an empty queue and a dead line.
func (s *sessions) check(ctx context.Context, client *azservicebus.Client, limit time.Duration) error {
	return guardedDo(ctx, limit, func(ctx context.Context) error {
		session, err := s.source.session(ctx, client, "semel-check-"+rand.Text())
		if err != nil {
			return err
		}
		return session.Close(ctx)
	})
}

// accept starts work on one session after another, until the connection fails.
func (s *sessions) accept(alive context.Context, client *azservicebus.Client) error {
	for alive.Err() == nil {
		if intake, opened := s.intakeSwitch.intake(); intake == nil {
			select {
			case <-opened:
			case <-alive.Done():
			}
			continue
		}
		select {
		case s.slots <- struct{}{}:
		case <-alive.Done():
			continue
		}
		session, err := guarded(alive, 3*s.config.checkAfter, func(ctx context.Context) (*azservicebus.SessionReceiver, error) {
			return s.source.nextSession(ctx, client)
		})
		if err == nil {
			s.background.Go(func() {
				defer func() { <-s.slots }()
				s.work(alive, session)
			})
			continue
		}
		<-s.slots
		// CodeTimeout, which isBusy includes, means that no session is free.
		if !isBusy(err) && !isContextEnd(err) && !hasCondition(err, "com.microsoft:session-cannot-be-locked") {
			return err
		}
		wait := 2 * minBackoff
		if isBusy(err) && !hasCode(err, azservicebus.CodeTimeout) {
			wait = s.config.throttleWait
		}
		backoff.Sleep(alive, wait)
	}
	return nil
}

// work hands over a session's messages until it is idle, has had its turn, or
// can no longer be kept in order.
func (s *sessions) work(alive context.Context, session *azservicebus.SessionReceiver) {
	id := session.SessionID()
	locked, lose := context.WithCancelCause(alive)
	hook := s.hook(session, lose)
	var renewal sync.WaitGroup
	renewal.Go(func() { lose(s.keepLocked(locked, session)) })
	defer func() {
		lose(nil)
		renewal.Wait()
		closeSoon(session.Close)
	}()
	if !s.takeTurn(locked, id) {
		return
	}
	defer s.endTurn(id)
	wrappedBytes := s.swapBlocked(id, 0)
	if wrappedBytes > 0 {
		hook.wrapNext(wrappedBytes)
	}

	wait := s.config.answerTimeout // the session was offered because it has a message
	for start := time.Now(); locked.Err() == nil && time.Since(start) < sessionTurn; wait = sessionIdle {
		intake, _ := s.intakeSwitch.intake()
		began := intake != nil && s.inFlight.beginReceive()
		if !began {
			return
		}
		messages := hook.receive(intake, session, 1, sessionBytes, wait)
		if len(messages) == 0 && locked.Err() == nil {
			closeSoon(hook.handBack)
		}
		goOn := len(messages) > 0 && s.handle(locked, session, messages[0])
		s.inFlight.endReceive()
		if !goOn {
			break
		}
	}
	err := context.Cause(locked)
	u, known := errors.AsType[*undecodable](err)
	if known {
		// A session that is given up counts no delivery, so the message comes first again.
		s.swapBlocked(id, u.bytes)
	}
	if isPoison(err) && (!known || u.bytes == wrappedBytes) {
		// Without this wait, the session would be accepted and fail again at once.
		s.warn(poisonWords+"; it holds up its session until it is removed", fmt.Errorf("session %q: %w", id, err))
		backoff.Sleep(alive, s.config.checkAfter)
	}
}

// swapBlocked sets a session's entry in blocked, and returns the old one. Zero is none.
func (s *sessions) swapBlocked(id string, bytes int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.blocked[id]
	delete(s.blocked, id)
	if len(s.blocked) >= maxBlocked {
		clear(s.blocked)
	}
	if bytes > 0 {
		s.blocked[id] = bytes
	}
	return old
}

// handle reports whether the message has left the session, so that the next may follow.
func (s *sessions) handle(locked context.Context, session *azservicebus.SessionReceiver, message *azservicebus.ReceivedMessage) bool {
	ctx, giveUp := context.WithCancelCause(context.WithoutCancel(s.life))
	verdicts := make(chan Verdict, 1)
	m := &held{giveUp: giveUp, settle: func(verdict Verdict) { verdicts <- verdict }}
	s.inFlight.add(m)
	defer s.inFlight.remove(m)
	stopWatching := context.AfterFunc(locked, func() { giveUp(errLockLost) })
	defer stopWatching()
	s.report.received()
	s.handler.Accept(ctx, DeliveryOf(message), m.decide)

	select {
	case verdict := <-verdicts:
		if locked.Err() != nil {
			return false
		}
		// locked ends when the session's lock does.
		err := s.settle(locked, time.Now().Add(longestLock), func(first bool) error {
			if first {
				return s.settleOnce(locked, session, message, verdict)
			}
			return s.settleOnce(locked, session, byToken(message), verdict)
		})
		return err == nil && (verdict.Action == Complete || verdict.Action == DeadLetter)
	case <-s.life.Done():
		return false
	}
}

// keepLocked renews the session's lock until ctx ends or the lock is lost.
func (s *sessions) keepLocked(ctx context.Context, session *azservicebus.SessionReceiver) error {
	lockedUntil := session.LockedUntil()
	for backoff.Sleep(ctx, renewalDelay(lockedUntil)) {
		err := guardedDo(ctx, s.config.answerTimeout, func(ctx context.Context) error { return session.RenewSessionLock(ctx, nil) })
		switch {
		case err == nil:
			lockedUntil = session.LockedUntil()
		case ctx.Err() != nil:
		case isLockLost(err) || errors.Is(err, errStuck) || time.Now().After(lockedUntil):
			s.warn("a session's lock is lost; the broker will deliver its message again", err)
			return err
		}
	}
	return nil
}

// takeTurn waits for earlier work on the session. After a lost lock the broker
// can offer a session again while its last message still awaits a verdict.
func (s *sessions) takeTurn(ctx context.Context, id string) bool {
	for {
		s.mu.Lock()
		ended, busy := s.working[id]
		if !busy {
			s.working[id] = make(chan struct{})
		}
		s.mu.Unlock()
		if !busy {
			return true
		}
		select {
		case <-ended:
		case <-ctx.Done():
			return false
		}
	}
}

func (s *sessions) endTurn(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.working[id])
	delete(s.working, id)
}
