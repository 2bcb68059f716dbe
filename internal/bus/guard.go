package bus

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// stuckAfter is how long a call to the SDK may go on after its context has ended.
	stuckAfter = 2 * time.Second
	// closeTimeout is how long the broker has to acknowledge a close.
	closeTimeout = time.Second
	// longestLock is the most that Service Bus allows.
	longestLock = 5 * time.Minute
)

var (
	errPanic = errors.New("the Service Bus SDK panicked")
	errStuck = fmt.Errorf("the Service Bus SDK is stuck: %w", context.DeadlineExceeded)
)

// guarded is Bounded with a time limit.
func guarded[T any](ctx context.Context, limit time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return Bounded(ctx, stuckAfter, func() (T, error) { return call(ctx) })
}

// Bounded calls the SDK, and turns its panic into an error. It leaves the call
// behind if that goes on for grace after ctx has ended, as the SDK's do while they
// fetch a token and in some clean-ups. Those end with the connection's idle
// timeout of a minute.
func Bounded[T any](ctx context.Context, grace time.Duration, call func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		var o outcome
		defer func() {
			if cause := recover(); cause != nil {
				o.err = fmt.Errorf("%w: %v", errPanic, cause)
			}
			done <- o
		}()
		o.value, o.err = call()
	}()
	var o outcome
	select {
	case o = <-done:
	case <-ctx.Done():
		select {
		case o = <-done:
		case <-time.After(grace):
			o.err = errStuck
		}
	}
	return o.value, o.err
}

func guardedDo(ctx context.Context, limit time.Duration, call func(context.Context) error) error {
	_, err := guarded(ctx, limit, func(ctx context.Context) (struct{}, error) { return struct{}{}, call(ctx) })
	return err
}

// closeSoon drops the error: whatever was held lapses at the broker.
func closeSoon(closer func(context.Context) error) {
	_ = guardedDo(context.Background(), closeTimeout, closer)
}
