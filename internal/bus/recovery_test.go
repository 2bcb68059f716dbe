package bus

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/semel/semel/internal/local/localbus"
)

const shortQuiet = 200 * time.Millisecond

func TestHealthNamesTheSettingToChange(t *testing.T) {
	t.Parallel()
	for words, c := range map[string]struct {
		queue  localbus.Queue
		config Config
	}{
		"set SEMEL_SESSIONS=true":           {localbus.Queue{Sessions: true}, Config{}},
		"set SEMEL_SESSIONS=false":          {localbus.Queue{}, Config{Sessions: true}},
		"create it, or correct SEMEL_QUEUE": {localbus.Queue{}, Config{Source: "absent"}},
		`"absent" does not exist`:           {localbus.Queue{}, Config{Source: "absent", Sessions: true}},
	} {
		newRig(t, c.queue).start(c.config).awaitHealth(words)
	}
}

func TestReceivingStartsOnceItsObstaclesAreGone(t *testing.T) {
	t.Parallel()
	r := newRig(t, localbus.Queue{})
	var allowed atomic.Bool
	r.start(Config{Source: "late", Connect: func() (*azservicebus.Client, error) {
		if !allowed.Load() { // the local bus accepts any credential
			return nil, &amqp.Error{Condition: amqp.ErrCondUnauthorizedAccess}
		}
		return r.Connect()
	}})
	r.awaitHealth("Data Receiver")
	allowed.Store(true)
	r.awaitHealth("does not exist")
	if err := r.AddQueue(localbus.Queue{Name: "late"}); err != nil {
		t.Fatal(err)
	}
	r.awaitHealth("")
}

func TestReceivingResumesAfterALinkFails(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*rig){
		"cut":      func(r *rig) { r.CutConnections() },
		"detached": func(r *rig) { r.DetachLinks(inbox) },
		"silent":   func(r *rig) { r.SilenceReceivers(inbox) },
		"half-open": func(r *rig) {
			r.RefuseConnections(true)
			r.HalfOpenConnections()
			r.awaitHealth(`"inbox"`)
			r.RefuseConnections(false)
		},
	} {
		for _, sessions := range [][]string{nil, {"a"}} {
			t.Run(name+" "+strconv.FormatBool(sessions != nil), func(t *testing.T) {
				t.Parallel()
				r := newRig(t, localbus.Queue{Sessions: sessions != nil, LockDuration: shortLock})
				r.start(Config{Sessions: sessions != nil, checkAfter: shortQuiet, answerTimeout: time.Second})
				r.send(1, sessions...)
				r.completeAll(1)
				fail(r)
				r.send(5, sessions...)
				r.completeAll(6)
				r.awaitHealth("")
			})
		}
	}
}

func TestAnIdleLinkIsKept(t *testing.T) {
	t.Parallel()
	r := newRig(t, localbus.Queue{LockDuration: shortLock}).start(Config{checkAfter: shortQuiet})
	r.send(1)
	held := r.next()
	before := r.Stats(inbox).ReceiverAttaches
	if s := r.awaitRenewals(2); s.ReceiverAttaches != before || r.consumer.Health() != nil {
		t.Errorf("got %+v and %v", s, r.consumer.Health())
	}
	held.complete()
}

func TestLocksThatOutliveTheirLinkAreRenewedAndSettled(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*rig){
		"detached": func(r *rig) { r.DetachLinks(inbox) },
		"cut": func(r *rig) {
			r.Inject(inbox, localbus.KeepLocks, localbus.UntilCleared)
			r.CutConnections()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, localbus.Queue{LockDuration: shortLock}).start(Config{})
			r.send(2)
			taken := r.take(2)
			r.setOpen(false)
			fail(r)
			r.awaitRenewals(4)
			taken[0].complete()
			taken[1].done(Verdict{Action: DeadLetter, Reason: "conflict"})
			if s := r.awaitStats(func(s localbus.Stats) bool { return s.Locked == 0 }); s.Completed != 1 || s.DeadLettered != 1 || s.Delivered-s.Released != 2 {
				t.Errorf("got %+v", s)
			}
		})
	}
}

func TestALostLockEndsTheMessagesContext(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*rig){
		"expired":             func(r *rig) { r.ExpireLocks(inbox) },
		"with its connection": func(r *rig) { r.CutConnections() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, localbus.Queue{LockDuration: shortLock}).start(Config{})
			r.send(1)
			first := r.next()
			lose(r)
			await(t, first.ctx.Done(), "the context to end")
			first.done(Verdict{Action: Abandon})
			if seen := r.completeAll(1); !errors.Is(context.Cause(first.ctx), errLockLost) || seen[0].DeliveryCount != 2 {
				t.Errorf("got %v, then %+v", context.Cause(first.ctx), seen)
			}
		})
	}
}

func TestAThrottledRenewalIsTriedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, localbus.Queue{LockDuration: 2 * shortLock}).start(Config{})
	r.Inject(inbox, localbus.RenewBusy, 1)
	r.send(1)
	held := r.next()
	if s := r.awaitRenewals(1); s.Faults != 1 || s.ReceiverAttaches != 1 || held.ctx.Err() != nil {
		t.Errorf("got %+v and %v", s, held.ctx.Err())
	}
	held.complete()
}

func TestAFailedSettlementLosesNothingAndBlocksNothing(t *testing.T) {
	t.Parallel()
	for _, fault := range []localbus.Fault{localbus.SettleBusy, localbus.IgnoreSettle, localbus.LoseLock, localbus.LoseSettleAnswer, localbus.CutAfterSettle} {
		t.Run(string(fault), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, localbus.Queue{LockDuration: time.Second})
			r.Inject(inbox, fault, 1)
			r.send(3)
			r.start(Config{maxMessages: 1}).completeAll(3)
			if s := r.Stats(inbox); s.Faults != 1 || s.Active+s.Locked+s.DeadLettered != 0 {
				t.Errorf("got %+v", s)
			}
		})
	}
}

// This also proves that the hook fits the SDK in go.mod.
func TestAMessageThatWouldPanicTheSDKArrivesAsUnreadable(t *testing.T) {
	t.Parallel()
	for _, sessions := range []bool{false, true} {
		r := newRig(t, localbus.Queue{MaxDeliveries: 1, Sessions: sessions}).start(Config{Sessions: sessions})
		messages := []*amqp.Message{
			withProperty("", "DeadLetterReason", "text is fine"),
			withProperty("DeadLetterReason", "DeadLetterReason", int32(7)),
			withProperty("DeadLetterErrorDescription", "DeadLetterErrorDescription", nil),
			withProperty("", "other", 7),
		}
		for _, message := range messages {
			message.Properties.GroupID = new("s")
		}
		r.SendAMQP(t, inbox, messages...)
		for range messages {
			if a := r.next(); a.Unreadable == "" {
				a.complete()
			} else {
				a.done(Verdict{Action: DeadLetter, Reason: "invalid", Description: a.Unreadable})
			}
		}
		for _, dead := range r.DeadLetters(t, inbox, 2) {
			if *dead.DeadLetterReason != "invalid" || !strings.Contains(*dead.DeadLetterErrorDescription, dead.MessageID+" is not a string") {
				t.Errorf("%s was dead-lettered with %q", dead.MessageID, *dead.DeadLetterErrorDescription)
			}
		}
		r.awaitStats(func(s localbus.Stats) bool { return s.Completed == 2 })
	}
}

func TestWithoutTheTapAPanicIsReportedAsPoison(t *testing.T) {
	t.Parallel()
	r := newRig(t, localbus.Queue{})
	r.SendAMQP(t, inbox, withProperty("bad", "DeadLetterReason", 7))
	client, err := r.Connect()
	if err != nil {
		t.Fatal(err)
	}
	defer closeSoon(client.Close)
	receiver, err := client.NewReceiverForQueue(inbox, nil)
	if err != nil {
		t.Fatal(err)
	}
	alive, fail := context.WithCancelCause(t.Context())
	installLinkHook(new(struct{}), fail).receive(alive, receiver, 1, 1, testPatience)
	if err := context.Cause(alive); !isPoison(err) {
		t.Errorf("got %v", err)
	}
}

func TestShutdownEndsWhileTheBrokerIsSilent(t *testing.T) {
	t.Parallel()
	r := newRig(t, localbus.Queue{}).start(Config{})
	r.send(1)
	held := r.next()
	r.HalfOpenConnections()
	held.complete()
	r.stop()
	if s := r.Stats(inbox); s.Completed != 0 || s.Locked != 1 {
		t.Errorf("got %+v", s)
	}
}
