package worker

import (
	"context"
	"time"

	"github.com/semel/semel/internal/backoff"
)

// A nudge has a loop make its next pass now.
type nudge chan struct{}

func newNudge() nudge { return make(nudge, 1) }

func (n nudge) give() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// whenNudged calls pass after each nudge, until ctx ends. To find the work that other replicas
// leave, it also calls it at the pace of idle, which starts again with each nudge.
func (w *Worker) whenNudged(ctx context.Context, n nudge, idle backoff.Policy, pass func(context.Context) error) {
	for passes := 1; ctx.Err() == nil; passes++ {
		if err := pass(ctx); err != nil && ctx.Err() == nil {
			w.lostPostgres(err)
			backoff.Sleep(ctx, w.beat())
		}
		select {
		case <-ctx.Done():
		case <-time.After(idle.Wait(passes, nil)):
		case <-n:
			passes = 0
		}
	}
}
