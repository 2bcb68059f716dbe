package bus

import (
	"context"
	"sync"
)

// signal wakes all who wait for a change. Its owner's lock covers it.
type signal struct{ waiting chan struct{} }

func (s *signal) next() <-chan struct{} {
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	return s.waiting
}

func (s *signal) notify() {
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}

// intakeSwitch turns the answer of Handler.Open into a context, so that closing
// intake also ends a receive that is under way.
type intakeSwitch struct {
	mu     sync.Mutex
	open   context.Context
	opened signal
}

// intake returns a context that ends when intake closes or, if it is closed,
// nil and a channel that tells when it has opened.
func (s *intakeSwitch) intake() (context.Context, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open != nil && s.open.Err() == nil {
		return s.open, nil
	}
	return nil, s.opened.next()
}

// follow keeps the switch as the Handler wants it until ctx ends, which closes it for good.
func (s *intakeSwitch) follow(ctx context.Context, handler Handler) {
	for awaitIntake(ctx, handler, true) {
		open, shut := context.WithCancel(ctx)
		s.mu.Lock()
		s.open = open
		s.opened.notify()
		s.mu.Unlock()
		awaitIntake(ctx, handler, false)
		shut()
	}
}

func awaitIntake(ctx context.Context, handler Handler, want bool) bool {
	for ctx.Err() == nil {
		open, changed := handler.Open()
		if open == want {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}
