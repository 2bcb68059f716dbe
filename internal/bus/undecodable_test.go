package bus

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/internal/testing/bustest"
)

// refuseUnreadable answers as the worker does until the queue is empty, and returns the ids of each kind.
func (r *rig) refuseUnreadable(total int) (completed, refused []string) {
	r.t.Helper()
	for len(completed)+len(refused) < total {
		a := r.next()
		if a.Unreadable == "" {
			completed = append(completed, a.MessageID)
			a.complete()
			continue
		}
		if !strings.Contains(a.Unreadable, "decimal or char") || a.Sequence == 0 {
			r.t.Errorf("got %+v", a.Delivery)
		}
		refused = append(refused, a.MessageID)
		a.done(Verdict{Action: DeadLetter, Reason: "invalid"})
	}
	s := r.awaitStats(func(s localbus.Stats) bool { return s.Active+s.Locked == 0 })
	if s.DeadLettered != len(refused) || s.Completed != len(completed) {
		r.t.Errorf("got %+v after completing %v and refusing %v", s, completed, refused)
	}
	return completed, refused
}

func TestAnUndecodableMessageLeavesItsSessionWhichGoesOnInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, localbus.Queue{Sessions: true, LockDuration: longestLock, Partitioned: true})
	messages := []*amqp.Message{
		withProperty("decimal", "price", bustest.Decimal), withProperty("1", "price", 1),
		withProperty("char", "grade", bustest.Char), withProperty("long", "price", bustest.Decimal), withProperty("2", "price", 2),
	}
	messages[3].Data = [][]byte{make([]byte, 200<<10)} // several frames
	for _, message := range messages {
		message.Properties.GroupID = new("s")
	}
	r.SendAMQP(t, inbox, messages...)
	completed, refused := r.start(Config{Sessions: true}).refuseUnreadable(len(messages))
	if got := fmt.Sprint(completed, refused); got != "[1 2] [decimal char long]" {
		t.Errorf("got %s", got)
	}
}

func TestAnUndecodableMessageThatComesAloneIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	for _, partitioned := range []bool{false, true} {
		r := newRig(t, localbus.Queue{LockDuration: longestLock, Partitioned: partitioned})
		r.SendAMQP(t, inbox, withProperty("good", "price", 1), withProperty("bad", "price", bustest.Decimal))
		if got := fmt.Sprint(r.start(Config{}).refuseUnreadable(2)); got != "[good] [bad]" || r.consumer.poison.mayRemain() {
			t.Errorf("got %s", got)
		}
	}
}

func TestUndecodableMessagesAtTheHeadOfAPartitionedQueueStopNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t, localbus.Queue{LockDuration: time.Second, Partitioned: true})
	r.SendAMQP(t, inbox, withProperty("decimal", "price", bustest.Decimal), withProperty("1", "price", 1),
		withProperty("char", "grade", bustest.Char), withProperty("2", "price", 2))
	completed, refused := r.start(Config{}).refuseUnreadable(4)
	slices.Sort(completed)
	slices.Sort(refused)
	if got := fmt.Sprint(completed, refused); got != "[1 2] [char decimal]" {
		t.Errorf("got %s", got)
	}
}
