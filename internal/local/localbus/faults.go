package localbus

import (
	"maps"
	"slices"
)

// A Fault changes how an entity treats later operations. One send is a message or a whole batch.
// Releases, which SDKs make on their own, never meet a fault.
type Fault string

// The faults that Inject takes.
const (
	// SendBusy, SettleBusy and RenewBusy refuse a send, a settlement or the
	// renewal of a message's lock with com.microsoft:server-busy.
	SendBusy   Fault = "send-busy"
	SettleBusy Fault = "settle-busy"
	RenewBusy  Fault = "renew-busy"
	// PeekBusy does the same to a peek.
	PeekBusy Fault = "peek-busy"
	// EntityFull refuses a send with amqp:resource-limit-exceeded.
	EntityFull Fault = "entity-full"
	// SendUnauthorised refuses a send with amqp:unauthorized-access.
	SendUnauthorised Fault = "send-unauthorised"
	// EntityDisabled refuses a send, or a new receiver, with com.microsoft:entity-disabled.
	EntityDisabled Fault = "entity-disabled"
	// LoseSendAnswer and LoseSettleAnswer apply the operation and never answer it.
	LoseSendAnswer   Fault = "lose-send-answer"
	LoseSettleAnswer Fault = "lose-settle-answer"
	// CutAfterSend and CutAfterSettle apply the operation and cut its connection instead of answering.
	CutAfterSend   Fault = "cut-after-send"
	CutAfterSettle Fault = "cut-after-settle"
	// DetachAfterSend applies a send and detaches its link instead of answering.
	DetachAfterSend Fault = "detach-after-send"
	// TimeoutAfterSend and OddAnswerAfterSend apply a send and reject it all the same, with
	// com.microsoft:timeout and with a condition that no SDK knows.
	TimeoutAfterSend   Fault = "timeout-after-send"
	OddAnswerAfterSend Fault = "odd-answer-after-send"
	// IgnoreSettle acknowledges a settlement and leaves the message locked.
	IgnoreSettle Fault = "ignore-settle"
	// LoseLock takes the lock away just as a settlement arrives, which is then refused.
	LoseLock Fault = "lose-lock"
	// KeepLocks lets the locks of a connection that ends run their time.
	// Without it they are lost at once, which counts as a delivery.
	KeepLocks Fault = "keep-locks"
)

// UntilCleared is the count of a fault that lasts until Clear.
const UntilCleared = -1

// control runs f on an entity under the lock. A fault aimed at nothing would
// let a test pass for no reason, so an unknown entity panics.
func (s *Server) control(path string, f func(*entity)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, why := s.use(path)
	if why != nil {
		panic("localbus: " + why.description)
	}
	f(e)
}

// Inject applies a fault to the entity's next count operations of the kind it
// concerns, or UntilCleared. Stats.Faults counts them. Like every method that
// disturbs an entity, it panics if there is no such entity.
func (s *Server) Inject(name string, fault Fault, count int) {
	s.control(name, func(e *entity) { e.faults[fault] = count })
}

// Clear removes the given faults from an entity, or all if none is given.
func (s *Server) Clear(name string, faults ...Fault) {
	s.control(name, func(e *entity) {
		maps.DeleteFunc(e.faults, func(f Fault, _ int) bool { return len(faults) == 0 || slices.Contains(faults, f) })
	})
}

// CutConnections closes every socket without warning, half-open ones included.
func (s *Server) CutConnections() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		c.halfOpen = true // so that what one connection frees does not go to the next
	}
	for c := range s.conns {
		c.cut()
	}
}

// HalfOpenConnections makes the server stop reading and writing on every present
// connection, for good, and leave its socket open. Its locks run their time,
// and its receivers get nothing more but stay in Stats. New connections work.
func (s *Server) HalfOpenConnections() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		c.halfOpen = true
		for _, session := range c.sessions {
			for _, l := range session.links {
				l.stopWaiting()
			}
		}
	}
}

// RefuseConnections sets whether new connections are closed as soon as they are made.
func (s *Server) RefuseConnections(refuse bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusing = refuse
}

// SilenceReceivers stops deliveries to the entity's present receivers, for good,
// while heartbeats and settlements go on. New receivers work.
func (s *Server) SilenceReceivers(name string) {
	s.control(name, func(e *entity) {
		for _, l := range e.receivers {
			l.silent = true
		}
	})
}

// DetachLinks closes the entity's senders and receivers with amqp:link:detach-forced,
// as the service does to idle links. Message locks stay; sessions are freed.
func (s *Server) DetachLinks(name string) {
	s.control(name, func(e *entity) {
		for _, l := range slices.AppendSeq(slices.Clone(e.receivers), maps.Keys(e.senders)) {
			l.detach(errDetachForced)
		}
	})
}

// ExpireLocks ends every lock on the entity's messages and sessions now.
func (s *Server) ExpireLocks(name string) {
	s.control(name, func(e *entity) {
		if !e.Sessions {
			for _, k := range e.locks {
				k.lose()
			}
			e.dispatch(nil)
		}
		for _, session := range slices.Collect(maps.Values(e.sessions)) {
			if session.holder != nil {
				session.lose()
			}
		}
	})
}

// ForgetDuplicates empties a queue's or topic's duplicate detection, as if its window had passed.
func (s *Server) ForgetDuplicates(name string) {
	s.control(name, func(e *entity) { e.history = history{} })
}

// fires reports whether a fault applies now, and uses up one of its count if so.
func (e *entity) fires(f Fault) bool {
	left := e.faults[f]
	if left == 0 {
		return false
	}
	if left > 0 {
		e.faults[f]--
	}
	e.count().Faults++
	return true
}

var (
	errBusy         = refuse(condBusy, "the request was terminated because the namespace is being throttled; wait and try again")
	errDetachForced = refuse(condDetachForced, "the link was force detached by the broker")
)

func (e *entity) disabled() *refusal {
	return refuse(condDisabled, "the messaging entity %s is disabled", e.Name)
}

func (e *entity) sendFault() *refusal {
	switch {
	case e.fires(EntityDisabled):
		return e.disabled()
	case e.fires(SendBusy):
		return errBusy
	case e.fires(SendUnauthorised):
		return refuse("amqp:unauthorized-access", "the Send claim is required for %s", e.Name)
	case e.fires(EntityFull):
		return refuse(condFull, "the maximum entity size has been reached or exceeded for %s", e.Name)
	}
	return nil
}

// settleFault reports whether to skip a settlement, and what to answer if so.
func (e *entity) settleFault(token lockToken) (why *refusal, skip bool) {
	k := e.locks[token]
	switch {
	case e.fires(SettleBusy):
		return errBusy, true
	case k == nil:
	case e.fires(IgnoreSettle):
		return nil, true
	case !e.fires(LoseLock):
	case k.session != nil:
		k.session.lose()
	default:
		k.lose()
		e.dispatch(nil)
	}
	return nil, false
}

// losesAnswer applies the faults that follow an operation that succeeded on c.
func (e *entity) losesAnswer(c *conn, silently, byCut Fault) bool {
	if e.fires(byCut) {
		c.cut()
		return true
	}
	return e.fires(silently)
}
