package localbus

import (
	"context"
	"errors"
	"fmt"
)

// Stats describes one entity. A topic has only Enqueued, DuplicatesDropped, Sends and Faults.
type Stats struct {
	// The present state.
	Active       int // messages waiting for a receiver; locked ones are not among them
	Locked       int // messages delivered under a lock that still holds
	DeadLettered int // messages in the dead-letter queue, locked or not
	Receivers    int // receiver links attached

	// Running totals.
	Enqueued          int
	DuplicatesDropped int
	Delivered         int
	Completed         int // settled as complete; receive-and-delete does not count
	Abandoned         int
	Released          int // handed back without counting as a delivery
	Renewed           int // renewals of message and session locks
	LocksLost         int // message locks that expired or were dropped
	Sends             int // messages or whole batches offered, refused ones too
	ReceiverAttaches  int
	Faults            int // times that an injected Fault took effect
}

// Stats returns an entity's figures, which are zero if it does not exist.
func (s *Server) Stats(entity string) Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.find(entity); e != nil {
		return e.snapshot()
	}
	return Stats{}
}

// Wait blocks until cond holds for the entity's Stats. It looks again after
// each change but can miss a state that passes quickly: prefer running totals.
func (s *Server) Wait(ctx context.Context, entity string, cond func(Stats) bool) error {
	for {
		s.mu.Lock()
		e, why := s.use(entity)
		if why != nil {
			s.mu.Unlock()
			return errors.New(why.description)
		}
		stats, changed := e.snapshot(), e.watch()
		s.mu.Unlock()
		if cond(stats) {
			return nil
		}
		select {
		case <-changed:
		case <-s.ctx.Done():
			return ErrClosed
		case <-ctx.Done():
			return fmt.Errorf("waiting on %s, which is at %+v: %w", entity, stats, ctx.Err())
		}
	}
}

// Held counts the messages of each queue and subscription that has any, dead letters included.
func (s *Server) Held() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := map[string]int{}
	for _, e := range s.entities {
		if stats := e.snapshot(); stats.Active+stats.Locked+stats.DeadLettered > 0 {
			held[e.Name] = stats.Active + stats.Locked + stats.DeadLettered
		}
	}
	return held
}
