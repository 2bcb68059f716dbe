package localbus

import (
	"context"
)

// Message is what a hook sees of a message.
type Message struct {
	ID, SessionID string
	Body          []byte // its data sections, joined
}

// A SendHook runs before a send is applied, on a goroutine of its own. While it
// blocks, that send waits and all else goes on. ctx ends when the server closes.
type SendHook func(ctx context.Context, batch []Message)

// A SettleHook is the same for a settlement, other than a release, whose lock holds when it arrives.
type SettleHook func(ctx context.Context, outcome Outcome, m Message)

// OnSend sets the hook for sends to a queue or topic; nil removes it.
func (s *Server) OnSend(name string, hook SendHook) {
	s.control(name, func(e *entity) { e.onSend = hook })
}

// OnSettle sets the hook for settlements on an entity; nil removes it.
func (s *Server) OnSettle(name string, hook SettleHook) {
	s.control(name, func(e *entity) { e.onSettle = hook })
}

// afterHook runs hook outside the lock, then apply inside it. Close does not wait for a hook.
func (s *Server) afterHook(hook, apply func()) {
	go func() {
		hook()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.ctx.Err() == nil {
			apply()
		}
	}()
}

func observe(c *content) Message {
	m := Message{ID: c.id()}
	m.SessionID, _ = c.sessionID()
	for _, data := range c.sections(descData) {
		m.Body = append(m.Body, data.bytes()...)
	}
	return m
}

func observeAll(batch []*content) []Message {
	messages := make([]Message, len(batch))
	for i, c := range batch {
		messages[i] = observe(c)
	}
	return messages
}

// An Arrival is a message that a queue, a topic or a dead-letter queue has just got.
type Arrival struct {
	Message
	// Entity is that queue or topic or, for a dead letter, the queue or subscription that it left.
	Entity     string
	DeadLetter bool
	Sequence   int64
	Subject    string
	// Properties are the application properties that are text.
	Properties map[string]string
}

// tap tells Config.Tap of a message.
func (e *entity) tap(c *content, sequence int64, deadLetter bool) {
	if e.server.onArrival == nil {
		return
	}
	a := Arrival{
		Message: observe(c), Entity: e.Name, DeadLetter: deadLetter, Sequence: sequence,
		Subject: c.properties.fields()[propSubject].text(), Properties: map[string]string{},
	}
	for key, val := range c.applicationProperties.entries() {
		if val.isText() {
			a.Properties[key.text()] = val.text()
		}
	}
	e.server.onArrival(a)
}
