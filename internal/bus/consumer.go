// Package bus owns receiving from Service Bus: bounded intake, lock renewal,
// settlement, sessions, and recovery from the ways in which the SDK can hang,
// go silent or panic.
//
// A settlement may be lost, so a Handler must expect any message again.
package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/semel/semel/internal/backoff"
)

// Config says what a Consumer receives. A zero field takes its default.
type Config struct {
	// Connect returns a new Client each time, which the Consumer closes. Set its
	// RetryOptions.MaxRetries to -1: the Consumer retries by itself, and the
	// SDK's retries hide the cause of a failure behind a timeout.
	Connect func() (*azservicebus.Client, error)
	// Source is a queue, or topic/subscriptions/name.
	Source   string
	Sessions bool

	// Grace (25s) is how long accepted messages have for their verdicts at shutdown.
	Grace time.Duration

	Logger *slog.Logger
	// TracerProvider and MeterProvider are optional.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider

	// Only tests change the rest.

	// maxMessages (1,024) and maxBytes (32 MiB) bound the messages in hand. The
	// last to come may pass maxBytes. Each session counts as one message of 1 MiB.
	maxMessages, maxBytes int
	// checkAfter (10s) is how long a connection may be silent before it is checked.
	checkAfter time.Duration
	// answerTimeout (5s) is how long the broker has to answer a check or a renewal.
	// Connecting may take three times as long.
	answerTimeout time.Duration
	// throttleWait (2s) is how long Service Bus asks a throttled client to wait.
	throttleWait time.Duration
}

const (
	// maxThrottled is how many throttled tries to start receiving, in a row, count as an outage.
	maxThrottled = 15
	// abandonTimeout is how long a Handler has to answer once its grace is over.
	abandonTimeout = time.Second

	minBackoff = 50 * time.Millisecond
	maxBackoff = 10 * time.Second
)

// Consumer feeds a Handler from one queue or subscription.
type Consumer struct {
	config  Config
	source  source
	handler Handler
	log     *slog.Logger
	report  *telemetry

	intakeSwitch intakeSwitch
	inFlight     inFlight
	health       health
	poison       poison
	// throttled says that the last try to start receiving was throttled.
	throttled atomic.Bool
	// warnings keeps the many failures of one outage to a line now and then.
	warnings rate.Sometimes
	unhooked sync.Once
	// background covers what may outlive a connection: sessions that await a verdict, and closing.
	background sync.WaitGroup
}

// NewConsumer checks config. Nothing connects until Run.
func NewConsumer(config Config, handler Handler) (*Consumer, error) {
	if config.Connect == nil || handler == nil {
		return nil, errors.New("a consumer needs a Connect function and a Handler")
	}
	if config.Grace < 0 {
		return nil, errors.New("a consumer's grace cannot be negative")
	}
	from, err := parseSource(config.Source)
	if err != nil {
		return nil, err
	}
	config.maxMessages = cmp.Or(config.maxMessages, 1024)
	config.maxBytes = cmp.Or(config.maxBytes, 32<<20)
	config.Grace = cmp.Or(config.Grace, 25*time.Second)
	config.checkAfter = cmp.Or(config.checkAfter, 10*time.Second)
	config.answerTimeout = cmp.Or(config.answerTimeout, 5*time.Second)
	config.throttleWait = cmp.Or(config.throttleWait, 2*time.Second)

	c := &Consumer{config: config, source: from, handler: handler}
	c.report, err = newTelemetry(config)
	if err != nil {
		return nil, err
	}
	c.log = cmp.Or(config.Logger, slog.Default()).With("source", config.Source)
	c.warnings.Interval = 10 * time.Second
	c.health.log = c.log
	c.health.set(fmt.Errorf("%w to %q", ErrNotYetConnected, config.Source))
	return c, nil
}

// Health returns nil while receiving works, is idle or is paused by the
// Handler. Otherwise it says what is wrong and what to do.
func (c *Consumer) Health() error { return c.health.get() }

// Run receives until ctx ends, outlasting any trouble with the broker. It then
// stops intake, gives accepted messages Grace to reach their verdicts, abandons
// the rest and returns nil. Call it once.
func (c *Consumer) Run(ctx context.Context) error {
	// Connections outlive ctx, to renew and settle what is in hand.
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	serve := (&queue{Consumer: c, life: life, checkNow: make(chan struct{}, 1)}).serve
	if c.config.Sessions {
		serve = newSessions(c, life).serve
	}
	c.background.Go(func() { c.intakeSwitch.follow(ctx, c.handler) })
	c.background.Go(func() { c.stayConnected(life, serve) })

	<-ctx.Done()
	c.drain()
	stop()
	c.background.Wait()
	c.health.set(errors.New("receiving has stopped"))
	return nil
}

func (c *Consumer) drain() {
	c.inFlight.refuseMore()
	if c.inFlight.awaitEmpty(c.config.Grace) {
		return
	}
	for _, message := range c.inFlight.all() {
		message.giveUp(errGraceOver)
	}
	if c.inFlight.awaitEmpty(abandonTimeout) {
		return
	}
	for _, message := range c.inFlight.all() {
		message.decide(Verdict{Action: Abandon})
	}
	c.inFlight.awaitEmpty(settleTimeout)
}

// stayConnected calls serve again and again, with a new Client unless only a
// link was at fault: locks may end with their connection. serve returns nil
// when it wants a fresh start though nothing is known to be wrong.
func (c *Consumer) stayConnected(life context.Context, serve func(*azservicebus.Client) error) {
	var client *azservicebus.Client
	failures, throttled := 0, 0
	for life.Err() == nil {
		start := time.Now()
		var err error
		if client == nil {
			client, err = c.config.Connect()
		}
		if err == nil {
			err = serve(client)
		}
		if client != nil && !keepsConnection(err) {
			// Closing a dead connection is slow, and must not delay the next one.
			dead := client
			c.background.Go(func() { closeSoon(dead.Close) })
			client = nil
		}
		if !isBusy(err) || !c.throttled.Load() {
			throttled = 0
		}
		c.throttled.Store(isBusy(err))
		switch {
		case err == nil || life.Err() != nil:
		case isBusy(err):
			throttled++
			c.warn("Service Bus is throttling; trying again", err)
			if throttled >= maxThrottled {
				c.health.fail(c.explain(err))
			}
			backoff.Sleep(life, c.config.throttleWait)
		case isPoison(err):
			c.poison.seen()
			c.warn(poisonWords+"; receiving singly until it comes again", err)
			backoff.Sleep(life, minBackoff)
		default:
			if c.health.get() == nil && (c.inFlight.addedSince(start) || time.Since(start) > maxBackoff) {
				failures = 0
			}
			c.health.fail(c.explain(err))
			failures++
			backoff.Sleep(life, backoff.Policy{First: minBackoff, Max: maxBackoff}.Wait(failures, nil))
		}
	}
	if client != nil {
		closeSoon(client.Close)
	}
}

// connected notes that receiving has started.
func (c *Consumer) connected() {
	c.health.set(nil)
	c.throttled.Store(false)
}

func (c *Consumer) warn(what string, err error) {
	c.warnings.Do(func() { c.log.Warn(what, "error", err) })
}

// hook installs a linkHook, and says once if it does not fit.
func (c *Consumer) hook(receiver any, fail context.CancelCauseFunc) *linkHook {
	h := installLinkHook(receiver, fail)
	if h.Receiver == nil {
		c.unhooked.Do(func() {
			c.log.Warn("cannot hook into this version of the Service Bus SDK, so a malformed message can delay others or hold up its session, " +
				"and a shutdown can cost messages a delivery; build with the version of azservicebus in semel's go.mod")
		})
	}
	return h
}
