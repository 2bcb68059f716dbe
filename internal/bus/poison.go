package bus

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"
)

const poisonWords = "a message cannot be decoded, as when a property is an AMQP decimal or char"

// isPoison reports a failure that a message caused: a panic, or a link that
// go-amqp closed itself because it could not decode what came.
func isPoison(err error) bool {
	closed, ok := errors.AsType[*amqp.LinkError](err)
	return errors.Is(err, errPanic) || ok && closed.RemoteErr == nil && hasCondition(err, amqp.ErrCondInternalError)
}

// poison tells whether a message that cannot be received may still be on the queue.
// It takes the rest of its batch down with it, and comes again when its lock
// expires. Received singly, it harms no other, and can be dead-lettered.
type poison struct {
	seenAt   atomic.Pointer[time.Time]
	lockTime atomic.Int64 // as a message last showed it
}

func (p *poison) seen() { p.seenAt.Store(new(time.Now())) }

func (p *poison) mayRemain() bool {
	seenAt := p.seenAt.Load()
	if seenAt == nil {
		return false
	}
	lockTime := time.Duration(p.lockTime.Load())
	if lockTime <= 0 || lockTime > longestLock {
		lockTime = longestLock
	}
	return time.Since(*seenAt) < lockTime+30*time.Second
}
