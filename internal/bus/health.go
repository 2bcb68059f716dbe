package bus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"
)

// ErrNotYetConnected is a consumer's health until its first try has ended.
var ErrNotYetConnected = errors.New("not yet connected")

// health is the current error of receiving, or nil. It logs an outage when it starts, once
// a minute while it lasts, and when it ends.
type health struct {
	log *slog.Logger

	mu       sync.Mutex
	err      error
	loggedAt time.Time // zero outside an outage
}

func (h *health) get() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.err
}

func (h *health) set(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.err = err
	if err == nil && !h.loggedAt.IsZero() {
		h.loggedAt = time.Time{}
		h.log.Info("receiving has resumed")
	}
}

func (h *health) fail(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.err = err
	if time.Since(h.loggedAt) > time.Minute {
		h.loggedAt = time.Now()
		h.log.Warn("cannot receive; trying again", "error", err)
	}
}

// explain adds the cure to a failure of receiving.
func (c *Consumer) explain(err error) error {
	name := c.config.Source
	aboutSessions := NeedsSession(err)
	switch {
	case hasCondition(err, amqp.ErrCondNotFound) || hasCode(err, azservicebus.CodeNotFound):
		return fmt.Errorf("%q does not exist; create it, or correct SEMEL_QUEUE: %w", name, err)
	case IsUnauthorised(err):
		return fmt.Errorf("not authorised to receive from %q; grant the role Azure Service Bus Data Receiver, or use a key with the Listen right: %w", name, err)
	case aboutSessions && c.config.Sessions:
		return fmt.Errorf("%q has no sessions; set SEMEL_SESSIONS=false, or correct SEMEL_QUEUE: %w", name, err)
	case aboutSessions:
		return fmt.Errorf("%q needs sessions; set SEMEL_SESSIONS=true, or correct SEMEL_QUEUE: %w", name, err)
	case hasCondition(err, "com.microsoft:entity-disabled"):
		return fmt.Errorf("%q is disabled; enable it: %w", name, err)
	case isBusy(err):
		return fmt.Errorf("receiving from %q keeps being throttled; lower the namespace's load, or raise its tier or messaging units: %w", name, err)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("receiving from %q has stalled: Service Bus does not answer; check the network and the namespace's address: %w", name, err)
	}
	return fmt.Errorf("cannot receive from %q: %w", name, err)
}
