package worker

import (
	"context"
	"errors"
	"time"
)

var (
	errLeftBehind = errors.New("the function did not return when its context ended, and may still be running")
	errGoexit     = errors.New("the function ended its goroutine")
)

// await is guard for a function that must return once ctx has ended. If it has not soon
// afterwards, await leaves it behind and returns errLeftBehind. late then gets what it returns, if it ever does.
func await[T any](ctx context.Context, w *Worker, f func() (T, error), late func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	returned, left := make(chan result), make(chan struct{})
	go func() {
		r := result{err: errGoexit}
		defer func() {
			select {
			case returned <- r:
			case <-left:
				late(r.value)
			}
		}()
		r.value, r.err = guard(w.log, f)
	}()
	// The time to return starts when ctx ends, and is shortened when a shutdown cuts calls off.
	ended, patience := ctx.Done(), (<-chan time.Time)(nil)
	var cutOff <-chan struct{}
	for {
		select {
		case r := <-returned:
			return r.value, r.err
		case <-ended:
			ended, cutOff, patience = nil, w.calls.Done(), time.After(max(w.cfg.Lease/6, time.Second))
		case <-cutOff:
			// Half of the grace that is left is for recording this.
			cutOff, patience = nil, time.After(min((w.cfg.ShutdownGrace-w.callGrace())/2, time.Second))
		case <-patience:
			close(left)
			w.log.Error("left behind a function that ignores its context")
			var none T
			return none, errLeftBehind
		}
	}
}
