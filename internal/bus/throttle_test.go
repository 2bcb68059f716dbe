package bus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/semel/semel/internal/local/localbus"
)

// countingConnections counts the Clients that config's Consumer makes.
func (r *rig) countingConnections(config Config) (Config, *atomic.Int32) {
	count := new(atomic.Int32)
	config.throttleWait = 50 * time.Millisecond
	config.Connect = func() (*azservicebus.Client, error) {
		count.Add(1)
		return azservicebus.NewClientFromConnectionString(r.ConnectionString(), &azservicebus.ClientOptions{RetryOptions: azservicebus.RetryOptions{MaxRetries: -1}})
	}
	return config, count
}

func TestAThrottledSettlementIsTriedAgainUnderTheSameLock(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		action   Action
		refusals int
		sessions []string
	}{{Complete, 1, nil}, {Complete, 2, nil}, {DeadLetter, 1, nil}, {Complete, 1, []string{"s"}}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, localbus.Queue{LockDuration: longestLock, Sessions: c.sessions != nil})
			r.Inject(inbox, localbus.SettleBusy, c.refusals)
			r.send(1, c.sessions...)
			config, connections := r.countingConnections(Config{Sessions: c.sessions != nil})
			r.start(config).next().done(Verdict{Action: c.action})
			s := r.awaitStats(func(s localbus.Stats) bool { return s.Completed+s.DeadLettered == 1 || s.Delivered > 1 })
			if s.Delivered != 1 || s.Faults != c.refusals || (s.DeadLettered == 1) != (c.action == DeadLetter) || connections.Load() != 1 {
				t.Errorf("got %+v on %d connections", s, connections.Load())
			}
		})
	}
}

func TestAThrottledOpeningPeekKeepsTheConnectionAndTheLocks(t *testing.T) {
	t.Parallel()
	r := newRig(t, localbus.Queue{LockDuration: longestLock})
	r.send(3)
	config, connections := r.countingConnections(Config{})
	taken := r.start(config).take(3)
	r.Inject(inbox, localbus.PeekBusy, 3)
	r.DetachLinks(inbox)
	r.awaitStats(func(s localbus.Stats) bool { return s.Faults > 0 })
	for _, a := range taken {
		a.complete()
	}
	s := r.awaitStats(func(s localbus.Stats) bool { return s.Completed == 3 || s.LocksLost > 0 })
	if s.LocksLost != 0 || s.Faults != 3 || connections.Load() != 1 {
		t.Errorf("got %+v on %d connections", s, connections.Load())
	}
}

func TestThrottlingThatLastsIsAnOutage(t *testing.T) {
	t.Parallel()
	r := newRig(t, localbus.Queue{})
	r.Inject(inbox, localbus.PeekBusy, localbus.UntilCleared)
	r.start(Config{throttleWait: time.Millisecond}).awaitHealth("keeps being throttled")
	r.Clear(inbox)
	r.awaitHealth("")
}

func TestThrottlingWithReceivingInBetweenIsNoOutage(t *testing.T) {
	t.Parallel()
	config, _ := newRig(t, localbus.Queue{}).countingConnections(Config{Source: inbox, Logger: slog.New(slog.DiscardHandler)})
	config.throttleWait = time.Millisecond
	c, err := NewConsumer(config, &rig{})
	if err != nil {
		t.Fatal(err)
	}
	life, stop := context.WithCancel(t.Context())
	defer stop()
	links := 0
	c.stayConnected(life, func(*azservicebus.Client) error {
		if err := c.Health(); links > 0 && err != nil {
			t.Errorf("after %d links: %v", links, err)
		}
		c.connected()
		links++
		if links > maxThrottled {
			stop()
		}
		return &amqp.LinkError{RemoteErr: &amqp.Error{Condition: "com.microsoft:server-busy"}}
	})
}

func TestALockThatEndsUnderThrottlingIsGivenUp(t *testing.T) {
	t.Parallel()
	r := newRig(t, localbus.Queue{LockDuration: shortLock})
	r.send(1)
	a := r.start(Config{answerTimeout: time.Second, throttleWait: 50 * time.Millisecond}).next()
	r.Inject(inbox, localbus.PeekBusy, localbus.UntilCleared)
	r.DetachLinks(inbox)
	await(t, a.ctx.Done(), "the message to be given up")
	if cause := context.Cause(a.ctx); !errors.Is(cause, errLockLost) {
		t.Errorf("got %v", cause)
	}
	a.done(Verdict{Action: Abandon})
}

func TestAHealthyLinkIsReplacedOnlyOnceItsSettlementsEnd(t *testing.T) {
	t.Parallel()
	r := newRig(t, localbus.Queue{LockDuration: longestLock})
	var tries atomic.Int32
	r.OnSettle(inbox, func(ctx context.Context, _ localbus.Outcome, m localbus.Message) {
		if m.ID != "0" {
			return
		}
		tries.Add(1)
		// The answer is slow: it comes well after the link is found silent, or once that is gone.
		ctx, cancel := context.WithTimeout(ctx, 5*shortQuiet)
		defer cancel()
		_ = r.Wait(ctx, inbox, func(s localbus.Stats) bool { return s.ReceiverAttaches > 1 })
	})
	r.send(1)
	first := r.start(Config{checkAfter: shortQuiet}).next()
	r.SilenceReceivers(inbox)
	r.Send(t, inbox, &azservicebus.Message{MessageID: new("waiting"), Body: []byte(`{}`)})
	first.complete()
	r.next()
	if s := r.Stats(inbox); s.Completed != 1 || s.LocksLost != 0 || tries.Load() != 1 {
		t.Errorf("got %+v after %d tries", s, tries.Load())
	}
}

func TestLargeMessagesStopAtTheBytesInHand(t *testing.T) {
	t.Parallel()
	const fit = 3
	body := bytes.Repeat([]byte("x"), 16<<10)
	for name, early := range map[string]int{"all at once": firstAsk, "over several receives": fit - 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, localbus.Queue{LockDuration: longestLock})
			send := func(n int) {
				for range n {
					r.Send(t, inbox, &azservicebus.Message{Body: body})
				}
			}
			send(early)
			taken := r.start(Config{maxBytes: fit * (&Delivery{Body: body}).size()}).take(fit - 1)
			send(firstAsk - early)
			taken = append(taken, r.next())
			r.awaitStats(func(s localbus.Stats) bool { return s.Released >= firstAsk-fit || len(r.arrivals) > 0 })
			r.wantNoMore()
			for _, a := range taken {
				a.complete()
			}
			for _, d := range r.completeAll(firstAsk) {
				if d.DeliveryCount != 1 {
					t.Errorf("a message came as delivery %d", d.DeliveryCount)
				}
			}
		})
	}
}

// lateReleaser takes a message as the SDK's releaser can, just before a receive stops it.
type lateReleaser struct {
	*azservicebus.Receiver
	hook *linkHook
}

func (l lateReleaser) ReceiveMessages(ctx context.Context, count int, options *azservicebus.ReceiveMessagesOptions) ([]*azservicebus.ReceivedMessage, error) {
	if err := l.hook.IssueCredit(1); err != nil {
		return nil, err
	}
	if _, err := l.hook.Receive(context.Background(), nil); err != nil {
		return nil, err
	}
	return l.Receiver.ReceiveMessages(ctx, count, options)
}

func TestAMessageThatIsReleasedTakesNoRoomFromAReceive(t *testing.T) {
	t.Parallel()
	r := newRig(t, localbus.Queue{LockDuration: longestLock})
	r.send(2)
	config, _ := r.countingConnections(Config{})
	client, err := config.Connect()
	if err != nil {
		t.Fatal(err)
	}
	defer closeSoon(client.Close)
	receiver, err := client.NewReceiverForQueue(inbox, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer closeSoon(receiver.Close)
	if _, err := peek(t.Context(), receiver, pastTheEnd, testPatience); err != nil {
		t.Fatal(err)
	}
	hook := installLinkHook(receiver, func(error) {})
	if got := hook.receive(t.Context(), lateReleaser{receiver, hook}, 1, 1, testPatience); len(got) != 1 {
		t.Errorf("got %d messages", len(got))
	}
}

func TestAHookThatDoesNotFitIsLoggedOnce(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	c, err := NewConsumer(Config{
		Source: inbox, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		Connect: func() (*azservicebus.Client, error) { return nil, errors.New("unused") },
	}, &rig{})
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		c.hook(new(struct{ amqpLinks int }), nil)
	}
	if strings.Count(log.String(), "cannot hook into") != 1 {
		t.Errorf("got %q", log.String())
	}
}
