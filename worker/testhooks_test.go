package worker_test

import (
	"context"
	"testing"
	"time"

	"github.com/semel/semel/internal/testhook"
	"github.com/semel/semel/worker"
)

// The test bed watches the ledger, so it can skip a wait before the worker has heard of its commit.
func TestAWaitInALoopCanBeSkippedAsSoonAsItIsCommitted(t *testing.T) {
	w := newWorld(t)
	const wait = 10 * time.Minute
	erp := answering(worker.RetryAfter(errTimeout, wait), nil)
	var skipped func(time.Duration)
	w.hooks = &testhook.Hooks{
		Started: func(f func(time.Duration)) { skipped = f },
		Commit: func(_ []testhook.Record, commit func() error) error {
			if err := commit(); err != nil {
				return err
			}
			moved, err := w.db.Pool.Exec(context.Background(), `UPDATE semel.intents SET due_at = now() WHERE state = 'failed_retryable'`)
			if moved.RowsAffected() > 0 {
				skipped(wait)
			}
			return err
		},
	}
	w.start(op(worker.Step{Name: "a", ForEach: countTo(2), Do: worker.Call{Do: erp.do}}))
	w.send(event("k", 1))
	w.expect("completed")
	equal(w, "calls", len(erp.calls()), 3)
}
