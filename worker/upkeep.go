package worker

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/batching"
	"github.com/semel/semel/internal/bus"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/redact"
	"github.com/semel/semel/internal/text"
	"github.com/semel/semel/outbox"
)

// every calls pass until ctx ends, and takes its error for an outage.
func (w *Worker) every(ctx context.Context, interval time.Duration, pass func(context.Context) error) {
	for ctx.Err() == nil {
		if err := pass(ctx); err != nil && ctx.Err() == nil {
			w.lostPostgres(err)
		}
		backoff.Sleep(ctx, interval)
	}
}

// heartbeat renews the leases that are a third gone, and stops the calls of those that are lost.
func (w *Worker) heartbeat(ctx context.Context) error {
	// A connection that has gone silent must not use up the lease.
	ctx, cancel := context.WithTimeout(ctx, w.cfg.Lease/3)
	defer cancel()
	stale := slices.DeleteFunc(w.runs.list(), func(r *run) bool { return time.Since(r.renewed) < w.cfg.Lease/3 })
	for some := range slices.Chunk(stale, batching.MaxBatch) {
		held := make([]ledger.Held, len(some))
		for i, r := range some {
			held[i] = r.held
		}
		asked := time.Now()
		kept, err := w.ledger.Renew(ctx, held)
		if err != nil {
			return err
		}
		for _, r := range some {
			if ok, known := kept[r.held.Fence]; ok {
				r.renewed = asked
			} else if known {
				r.cancel()
			}
		}
	}
	return nil
}

// watch finds out whether Postgres takes writes and whether work has piled up,
// and ends the transactions of frozen workers.
func (w *Worker) watch(ctx context.Context) error {
	if err := w.attend(ctx); err != nil {
		return err
	}
	if err := w.ledger.Touch(ctx, namesOf(w.all)); err != nil {
		return err
	}
	w.admission.reached(nil)
	ended, err := w.ledger.Reap(ctx)
	if err != nil && ctx.Err() == nil {
		// Some servers deny the right. Work goes on, so this is no outage.
		w.log.Warn("could not end overdue transactions", "error", err)
	} else if ended > 0 {
		w.log.Warn("ended transactions that outlived their lease", "count", ended)
	}
	return w.holdBack(ctx)
}

// describer returns what tells the other replicas, and doctor, how this one stands.
func (w *Worker) describer() func() ledger.Replica {
	host, _ := os.Hostname() // It is only a label.
	return func() ledger.Replica {
		r := ledger.Replica{Host: text.Excerpt(host, maxIDBytes), Release: text.Excerpt(w.cfg.Release, maxIDBytes), Queue: w.cfg.Queue}
		if w.consumer == nil || !w.Accepting() {
			return r
		}
		if err := w.consumer.Health(); err != nil && !errors.Is(err, bus.ErrNotYetConnected) {
			r.Trouble = text.Excerpt(redact.Policy{}.Mask(nil, nil).Text(err.Error()), maxIDBytes)
		}
		return r
	}
}

// holdBack stops new work of the operations that send to a destination with too
// many unsent messages. Their arrivals are stored meanwhile.
func (w *Worker) holdBack(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, w.cfg.Lease)
	defer cancel()
	var full []ledger.FullDestination
	unsent, err := outbox.Backlog(ctx, w.cfg.Pool, w.cfg.Scope, w.cfg.MaxBacklog)
	if unsent >= w.cfg.MaxBacklog {
		full, err = w.ledger.FullDestinations(ctx, w.cfg.MaxBacklog)
	}
	if err != nil {
		return err
	}
	for _, rt := range w.all {
		at := slices.IndexFunc(full, func(d ledger.FullDestination) bool {
			_, sends := rt.destinations.Load(d.Name)
			return sends
		})
		switch was := rt.heldBack.Swap(at >= 0); {
		case at >= 0 && !was:
			w.log.Warn("an operation waits until its messages have been sent", "operation", rt.name, "destination", full[at].Name, "unsent", full[at].Unsent)
		case at < 0 && was:
			w.log.Info("an operation goes on, since its messages have been sent", "operation", rt.name)
			w.alarm.set(0, time.Time{})
		}
	}
	return nil
}

// wakeStranded starts the intents that a new entity type has put at the head of a line.
func (w *Worker) wakeStranded(ctx context.Context) error {
	woken, err := w.ledger.WakeStranded(ctx)
	if err != nil && ctx.Err() == nil {
		// Intake need not pause for this.
		w.log.Warn("could not look for intents that head their line", "error", err)
	}
	if woken > 0 {
		w.alarm.set(0, time.Time{})
	}
	return nil
}
