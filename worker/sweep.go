package worker

import (
	"context"
	"slices"
	"time"

	"github.com/semel/semel/internal/backoff"
)

// sweepEvery is the longest wait between looks for expired intents.
const sweepEvery = 5 * time.Second

// A sweeper does one small batch, and reports whether more is due.
type sweeper func() (more bool, err error)

// sweep applies retention until nothing more has expired. It rests as long as it
// works, so that a large backlog leaves the database to the traffic.
func (w *Worker) sweep(ctx context.Context) error {
	for busy := true; busy && ctx.Err() == nil; {
		// Those that are done get another turn now and then, however long the others take.
		sweepers, until := w.sweepers(ctx), time.Now().Add(sweepEvery)
		for len(sweepers) > 0 && time.Now().Before(until) && ctx.Err() == nil {
			sweepers = slices.DeleteFunc(sweepers, func(sweep sweeper) bool {
				began := time.Now()
				more, err := sweep()
				w.couldNotSweep(ctx, err)
				return !more || err != nil || !backoff.Sleep(ctx, time.Since(began))
			})
		}
		busy = len(sweepers) > 0
	}
	return nil
}

func (w *Worker) sweepers(ctx context.Context) []sweeper {
	all := w.retiredSweepers(ctx)
	for _, rt := range w.all {
		all = append(all, func() (bool, error) { return w.ledger.Sweep(ctx, rt.name, rt.op.retention, rt.op.keyer()) })
	}
	return append(all, func() (bool, error) { return w.ledger.SweepEntities(ctx) })
}

// couldNotSweep only logs, since intake need not pause for a failed sweep.
func (w *Worker) couldNotSweep(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		w.log.Warn("could not apply retention", "error", err)
	}
}

// retiredSweepers are for the operations that nobody serves any more, by what their last worker declared.
func (w *Worker) retiredSweepers(ctx context.Context) (sweeps []sweeper) {
	retired, err := w.ledger.Retired(ctx)
	w.couldNotSweep(ctx, err)
	for _, op := range retired {
		if !op.Declared {
			op.Retention.History = defaultHistory
		}
		sweeps = append(sweeps, func() (bool, error) { return w.ledger.Sweep(ctx, op.Name, op.Retention, nil) })
	}
	return sweeps
}
