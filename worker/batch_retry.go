package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/batching"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/sqlrun"
)

var (
	// lockBackoff paces a job whose key or entity another replica has locked.
	lockBackoff = backoff.Policy{First: 2 * time.Millisecond, Max: 250 * time.Millisecond}
	// outageBackoff paces the tries at a database that is away.
	outageBackoff = backoff.Policy{First: 50 * time.Millisecond, Max: time.Second}
)

// maxBrokenTxs is how often a lone effect may break its transaction before it is
// put off, so that it cannot pass for an outage for ever.
const maxBrokenTxs = 3

// commitJobs is one committer. It returns when the queue is closed.
func (w *Worker) commitJobs(ctx context.Context) {
	for outages := 0; ; {
		taken, ok := w.queue.Take()
		if !ok {
			return
		}
		b := &batch{Batch: taken, w: w, rt: taken.Items[0].rt, entries: make([]*entry, 0, len(taken.Items))}
		for _, j := range taken.Items {
			switch {
			case ctx.Err() != nil:
				w.end(&entry{job: j, err: ErrStopped})
			case j.ctx != nil && j.ctx.Err() != nil:
				w.end(&entry{job: j, err: j.ctx.Err()})
			default:
				b.entries = append(b.entries, &entry{job: j})
			}
		}
		if len(b.entries) == 0 {
			w.queue.Finish(taken, batching.None, nil)
			continue
		}
		err := b.run(ctx)
		if err == nil {
			outages = 0
			b.succeeded()
			continue
		}
		outage := b.failed(ctx, err)
		if outage {
			outages++
			backoff.Sleep(ctx, outageBackoff.Wait(outages, nil))
		}
	}
}

func (b *batch) succeeded() {
	w := b.w
	w.queue.Finish(b.Batch, b.feedback, nil)
	if len(b.writers) > 0 || len(b.writes.Arrivals) > 0 || len(b.writes.Copies) > 0 {
		w.admission.reached(nil)
	}
	if len(b.writes.Messages) > 0 && w.relay != nil {
		defer w.relay.Wake() // Whoever waits for a job goes first.
	}
	if b.writes.Wakes() {
		w.alarm.set(0, b.now)
	}
	if b.writes.Watches() {
		w.signalled.give()
	}
	if len(b.writes.Starts) > 0 {
		w.deferred.give()
	}
	b.report()
	for _, e := range b.entries {
		// Whoever has locked a due intent is taking it over, so this job need not.
		_, needless := e.kind.(takeover)
		if j := e.job; e.lockBusy && (!needless || j.unconfirmed != nil) {
			j.lockRetries++
			time.AfterFunc(lockBackoff.Wait(j.lockRetries, nil), func() { w.queue.Push(j.lane.Lane, j) })
		} else if e.moved {
			e.kind.(*arrival).aim(j)
			w.enqueue(j)
		} else {
			w.end(e)
		}
	}
}

// end gives a job its outcome, and starts the run that it has won.
func (w *Worker) end(e *entry) {
	if e.leaseExpired {
		w.metrics.lostLease(e.rt.name)
	}
	if i := e.intent; i != nil {
		i.committed()
		switch _, wasOwned := e.kind.(ownerEvent); {
		case i.Owned() && !wasOwned:
			w.start(e)
			e.reservedBytes = 0
		case i.State == machine.FailedFinal:
			w.log.WarnContext(traced(context.Background(), &i.Row), "an intent failed",
				"operation", i.Operation, "key", i.Key, "reason", i.Failure.Reason, "step", i.Failure.Step)
		case i.Owned(), i.DueAt.IsZero(), e.rt.heldBack.Load():
		case !w.keep(i):
			w.alarm.set(i.DueAt.Sub(i.atLeast()), i.DueAt)
		}
	}
	w.unreserve(e.rt, e.reservedBytes)
	e.done(e)
}

// failed deals with a transaction that broke, and reports whether Postgres
// seems to be away. It redoes the jobs, in smaller batches if one may be to blame.
func (b *batch) failed(ctx context.Context, err error) (outage bool) {
	_, refused := errors.AsType[ledger.CommitError](err)
	verdict := sqlrun.Judge(err)
	switch unstorable := errors.Is(err, ledger.ErrUnstorable); {
	case unstorable && len(b.entries) == 1:
		b.w.queue.Finish(b.Batch, batching.None, nil)
		b.w.damage.Do(func() {
			b.w.log.Error("the ledger cannot take an intent", "operation", b.rt.name, "key", b.entries[0].key, "error", err)
		})
		if a, ok := b.entries[0].kind.(*arrival); ok && !b.commitSent {
			// What is stored is at fault, and its effect may stand. A reply of invalid would deny that.
			a.waiter = nil
		}
		b.w.end(&entry{job: b.entries[0].job, err: err})
		return false
	case unstorable:
		b.split()
	case errors.Is(err, sqlrun.ErrSchemaChanged):
		// The same jobs are judged afresh.
	case len(b.effects) == 0:
		outage = verdict != sqlrun.Contended
	case refused && verdict != sqlrun.ReadOnly, errors.Is(err, errSpoilt):
		b.blame(err)
	case b.overran && b.w.answers(ctx):
		b.feedback = batching.TooBig
		b.blame(fmt.Errorf("it ran out of time; the step allows %v", b.effects[0].action().timeout))
	case len(b.effects) > 1:
		outage = true
		b.split()
	default:
		outage = true
		lone := b.effects[0]
		lone.brokenTxs++
		if lone.brokenTxs >= maxBrokenTxs {
			lone.runsSQL, lone.event = false, machine.SQLStalled{Target: lone.target, Message: err.Error()}
		}
	}
	// A smaller batch needs a connection all the same.
	if _, unconnected := errors.AsType[*pgconn.ConnectError](err); verdict == sqlrun.Exhausted && !unconnected {
		b.feedback = batching.TooBig
	}
	redo := make([]*job, len(b.entries))
	for n, e := range b.entries {
		redo[n] = e.job
		if b.commitSent && !refused && b.writers[e.key] == e {
			e.unconfirmed = e.intent
		}
	}
	if outage && ctx.Err() == nil {
		b.w.lostPostgres(err)
	}
	b.w.queue.Finish(b.Batch, b.feedback, redo)
	return outage
}

// blame has a lone effect's job record err in place of running again. Effects
// that shared the transaction are split up, until the failure recurs alone.
func (b *batch) blame(err error) {
	if len(b.effects) > 1 {
		b.split()
		return
	}
	lone := b.effects[0]
	lone.runsSQL, lone.event = false, lone.failure(err)
}

func (b *batch) split() {
	for _, e := range b.entries {
		e.maxBatch = max(len(b.entries)/2, 1)
	}
}

// answers reports whether Postgres answers a ping, which tells slow SQL from an outage.
func (w *Worker) answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, w.cfg.Lease/4)
	defer cancel()
	return w.cfg.Pool.Ping(ctx) == nil
}

// lostPostgres pauses intake until a write succeeds.
func (w *Worker) lostPostgres(err error) {
	if sqlrun.Judge(err) == sqlrun.ReadOnly {
		// After a failover, old connections answer pings and refuse writes.
		w.cfg.Pool.Reset()
	}
	w.admission.reached(err)
}
