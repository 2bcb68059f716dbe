package localbus_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	sb "github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/internal/testing/bustest"
)

func TestStartRefusesABadConfig(t *testing.T) {
	for _, c := range []struct {
		cfg  localbus.Config
		want string
	}{
		{queue(localbus.Queue{Name: "two words"}), `queue "two words": a name is`},
		{queue(localbus.Queue{Name: "a", LockDuration: -1}), "negative"},
		{localbus.Config{Queues: []localbus.Queue{{Name: "a"}}, Topics: []localbus.Topic{{Name: "A"}}}, `already an entity named "A"`},
		{localbus.Config{Topics: []localbus.Topic{{Name: "t", Subscriptions: []localbus.Subscription{{Name: "s"}, {Name: "s"}}}}}, "already"},
	} {
		server, err := localbus.Start(c.cfg)
		if err == nil {
			server.Close()
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v, want %s", c.cfg, err, c.want)
		}
	}
}

func TestTheBusListensOnlyOnLoopback(t *testing.T) {
	if addr := bustest.Start(t, localbus.Config{}).Addr(); !strings.HasPrefix(addr, "127.0.0.1:") {
		t.Errorf("it listens at %s", addr)
	}
}

func TestAutoCreateMakesAQueueWithDuplicateDetection(t *testing.T) {
	bus := bustest.Start(t, localbus.Config{AutoCreate: true})
	x := newTarget(t, bus.ConnectionString(), "New")
	x.Send(withID("a"), withID("a"))
	x.WantIDs(x.PeekAll(x.Receiver()), "a")
	_, err := must(x.Client.NewReceiverForSubscription("topic", "sub", nil))(t).ReceiveMessages(x.Ctx, 1, nil)
	x.WantCondition(err, amqp.ErrCondNotFound)
}

func TestAnIDIsNewAgainAfterTheWindow(t *testing.T) {
	bus, x := local(t, localbus.Queue{DedupWindow: 50 * time.Millisecond})
	for sender := x.Sender(); bus.Stats(q).Enqueued < 2; {
		x.OK(sender.SendMessage(x.Ctx, withID("a"), nil))
	}
	got := bus.Receive(t, q, 2)
	if gap := got[1].EnqueuedTime.Sub(*got[0].EnqueuedTime); gap < 49*time.Millisecond {
		t.Errorf("the second copy was taken after %v", gap)
	}
}

func TestWhatIsUnsupportedSaysSo(t *testing.T) {
	_, x := local(t, localbus.Queue{})
	x.Send(withID("a"))
	r := x.Receiver()
	_, scheduleErr := x.Sender().ScheduleMessages(x.Ctx, []*sb.Message{withID("b")}, time.Now(), nil)
	for _, err := range []error{scheduleErr, r.DeferMessage(x.Ctx, x.ReceiveOne(r), nil)} {
		if err == nil || !strings.Contains(err.Error(), "the local bus does not support") {
			t.Errorf("got %v", err)
		}
	}
}

func TestWaitEndsWithItsContextOrTheServer(t *testing.T) {
	bus, x := local(t, localbus.Queue{})
	ctx, cancel := context.WithCancel(x.Ctx)
	if err := bus.Wait(ctx, q, func(localbus.Stats) bool { cancel(); return false }); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancellation: got %v", err)
	}
	if err := bus.Wait(x.Ctx, "missing", func(localbus.Stats) bool { return true }); err == nil {
		t.Error("waited on a missing entity")
	}
	if err := bus.Wait(x.Ctx, q, func(localbus.Stats) bool { return bus.Close() != nil }); !errors.Is(err, localbus.ErrClosed) {
		t.Errorf("after Close: got %v", err)
	}
}

// completeAll has competing receivers, with overlapping settlements, empty a queue of n messages.
// It returns how often each id was completed.
func completeAll(t testing.TB, bus *bustest.Bus, n int) map[string]int {
	ctx, cancel := context.WithCancel(context.Background())
	var mu sync.Mutex
	completed := map[string]int{}
	var receivers sync.WaitGroup
	for range 3 {
		client := must(bus.Connect())(t)
		defer client.Close(context.Background())
		r := must(client.NewReceiverForQueue(q, nil))(t)
		receivers.Go(func() {
			for ctx.Err() == nil {
				messages, _ := r.ReceiveMessages(ctx, 500, nil) // a failure shows in the totals
				var settling sync.WaitGroup
				for _, m := range messages {
					settling.Go(func() {
						if err := r.CompleteMessage(context.Background(), m, nil); err != nil {
							t.Error(err)
						}
						mu.Lock()
						defer mu.Unlock()
						completed[m.MessageID]++
						if len(completed) == n {
							cancel()
						}
					})
				}
				settling.Wait()
			}
		})
	}
	defer time.AfterFunc(5*time.Minute, cancel).Stop()
	receivers.Wait()
	cancel()
	return completed
}

func numbered(n, size int) []*sb.Message {
	messages, body := make([]*sb.Message, n), make([]byte, size)
	for i := range messages {
		messages[i] = &sb.Message{MessageID: new(strconv.Itoa(i)), Body: body}
	}
	return messages
}

func TestCompetingReceiversCompleteEachMessageOnce(t *testing.T) {
	const n = 3000 // of a size that fills the server's output buffer
	bus, _ := local(t, localbus.Queue{LockDuration: time.Hour})
	bus.Send(t, q, numbered(n, 8<<10)...)
	completed := completeAll(t, bus, n)
	equal(t, "distinct messages", len(completed), n)
	stats := bus.Stats(q)
	equal(t, "completions", stats.Completed, n)
	equal(t, "deliveries that were not released", stats.Delivered-stats.Released, n)
	equal(t, "messages left", stats.Active+stats.Locked+stats.DeadLettered, 0)
}

func TestOneSenderOutlastsItsFirstCreditAndWindow(t *testing.T) {
	const n = 5500
	bus, x := local(t, localbus.Queue{})
	x.Send(numbered(n, 1)...)
	equal(t, "messages", bus.Stats(q).Active, n)
}

// BenchmarkSendThenComplete queues every message before receiving any, so
// -benchtime 1000000x shows the cost under a deep backlog. It includes the SDK's work.
func BenchmarkSendThenComplete(b *testing.B) {
	bus := bustest.Start(b, queue(localbus.Queue{Name: q, DedupWindow: time.Hour}))
	messages := numbered(b.N, 300)
	b.ResetTimer()
	bus.Send(b, q, messages...)
	sending := b.Elapsed()
	equal(b, "distinct messages", len(completeAll(b, bus, b.N)), b.N)
	b.ReportMetric(float64(b.N)/sending.Seconds(), "sent/s")
	b.ReportMetric(float64(b.N)/(b.Elapsed()-sending).Seconds(), "completed/s")
}
