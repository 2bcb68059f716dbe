package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/semel/semel/internal/bus/busadmin"
)

// shortLock leaves a renewal little room on a slow network.
const shortLock = 30 * time.Second

// Bus is what a worker expects of Service Bus.
type Bus struct {
	Describe     busadmin.Describe
	Queue        string
	Sessions     bool
	Destinations []string
	// Window is the stated duplicate detection window, or zero.
	Window time.Duration
	Lease  time.Duration
	// Resend says that the operator accepts a second copy of a result.
	Resend bool
}

// Deduplication checks each destination's duplicate detection. A finding has
// Failed only where detection is off or not as stated, and second copies are not accepted.
func (b Bus) Deduplication(ctx context.Context) []Finding {
	findings := make([]Finding, len(b.Destinations))
	var all sync.WaitGroup
	for i, name := range b.Destinations {
		all.Go(func() { findings[i] = b.deduplication(ctx, name) })
	}
	all.Wait()
	return findings
}

func (b Bus) deduplication(ctx context.Context, name string) Finding {
	check, bad, orElse := "duplicate detection on "+name, Failed, ", or accept second copies with SEMEL_IN_DOUBT=resend"
	if b.Resend {
		bad, orElse = Warning, "; SEMEL_IN_DOUBT=resend accepts second copies"
	}
	switch e, err := b.Describe(ctx, name); {
	case err != nil && b.Window == 0 && !b.Resend:
		return found(check, Unchecked, "%v; until SEMEL_DEDUP_WINDOW states the window, each send in doubt is held for a person", err)
	case err != nil:
		return found(check, Unchecked, "%v", err)
	case e == nil:
		return found(check, Warning, "there is no such queue or topic; create it, with duplicate detection")
	case e.Window == 0:
		return found(check, bad, "it is off, so nothing drops the copy when a send in doubt is repeated; create %s anew with duplicate detection%s", name, orElse)
	case e.Window < b.Window:
		return found(check, bad, "its window is %v and SEMEL_DEDUP_WINDOW is %v; lengthen the one or shorten the other%s", e.Window, b.Window, orElse)
	case cmp.Or(b.Window, e.Window) < 2*b.Lease:
		return found(check, Warning, "a window of %v can end before a crashed worker's messages are sent again; make it at least twice SEMEL_LEASE, which is %v", cmp.Or(b.Window, e.Window), b.Lease)
	default:
		return found(check, OK, "on, with a window of %v", e.Window)
	}
}

// Check makes every check of the bus. It opens links and peeks, and sends and receives nothing.
func (b Bus) Check(ctx context.Context, connect func() (*azservicebus.Client, error)) []Finding {
	var input *busadmin.Entity
	var unread error
	var deduplication []Finding
	var queue Queue
	sending := make([]Finding, len(b.Destinations))
	var all sync.WaitGroup
	all.Go(func() { input, unread = b.Describe(ctx, b.Queue) })
	all.Go(func() { deduplication = b.Deduplication(ctx) })
	all.Go(func() { queue = LookAt(ctx, connect, b.Queue) })
	for i, name := range b.Destinations {
		all.Go(func() { sending[i] = canSend(ctx, connect, name) })
	}
	all.Wait()
	sessions := queue.sessions
	if input != nil {
		sessions = &input.Sessions
	} else if unread == nil {
		unread = errors.New("there is no such queue or subscription")
	}
	return slices.Concat(queue.Findings(), []Finding{b.sessions(sessions)}, b.input(input, unread), sending, deduplication)
}

func canSend(ctx context.Context, connect func() (*azservicebus.Client, error), name string) Finding {
	check := "sending to " + name
	client, err := connect()
	if err != nil {
		return found(check, Failed, "%v", err)
	}
	defer client.Close(ctx)
	sender, err := client.NewSender(name, nil)
	if err == nil {
		_, err = sender.NewMessageBatch(ctx, nil)
	}
	if err != nil {
		return found(check, Failed, "%v; check that it exists, the network and the Send right", plain(err))
	}
	return found(check, OK, "allowed")
}

// plain is the broker's own description of an error, if it gave one.
func plain(err error) string {
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Description != "" {
		return refusal.Description
	}
	return err.Error()
}

func (b Bus) sessions(has *bool) Finding {
	switch {
	case has == nil:
		return found("sessions", Unchecked, "%s did not show whether it has them", b.Queue)
	case *has && !b.Sessions:
		return found("sessions", Failed, "%s has sessions; set SEMEL_SESSIONS=true", b.Queue)
	case !*has && b.Sessions:
		return found("sessions", Failed, "%s has no sessions; unset SEMEL_SESSIONS", b.Queue)
	}
	return found("sessions", OK, "SEMEL_SESSIONS=%t fits %s", b.Sessions, b.Queue)
}

func (b Bus) input(e *busadmin.Entity, unread error) []Finding {
	const lock, expiry, hiding = "lock duration", "message expiry", "duplicate detection on the input"
	if unread != nil {
		return []Finding{found(lock, Unchecked, "%v", unread), found(expiry, Unchecked, "as above"), found(hiding, Unchecked, "as above")}
	}
	findings := []Finding{
		found(lock, OK, "%v", e.Lock),
		found(expiry, OK, "no message expires unseen"),
		found(hiding, OK, "off, so the worker sees every copy"),
	}
	if e.Lock < shortLock {
		findings[0] = found(lock, Warning, "%v; under %v, a short stall makes the broker deliver again", e.Lock, shortLock)
	}
	if e.TimeToLive != busadmin.Forever && !e.KeepsExpired {
		findings[1] = found(expiry, Warning, "a message that waits %v is deleted; turn on dead-lettering on expiry", e.TimeToLive)
	}
	if e.Window > 0 {
		findings[2] = found(hiding, Warning, "on: a copy with the same MessageId within %v is dropped unseen, gets no reply, and is never found to conflict", e.Window)
	}
	return findings
}
