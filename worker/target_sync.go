package worker

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/pacing"
)

// keepTargets shares the targets' state with the other replicas until ctx ends: every beat, and when it changes.
func (w *Worker) keepTargets(ctx context.Context) {
	if len(w.targets.byName) == 0 {
		return
	}
	defer w.leaveTargets(ctx)
	beats := time.NewTicker(w.beat())
	defer beats.Stop()
	for onBeat := true; ctx.Err() == nil; {
		err := w.syncTargets(ctx)
		if err == nil {
			err = w.wakeWaiting(ctx, onBeat)
		}
		if err != nil && ctx.Err() == nil {
			w.log.Warn("could not share the state of the targets", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-beats.C:
			onBeat = true
		case <-w.targets.changed:
			onBeat = false
		}
	}
}

func (w *Worker) syncTargets(ctx context.Context) error {
	// A connection that has gone silent must not use up the lease of a part.
	ctx, cancel := context.WithTimeout(ctx, max(w.cfg.Lease/6, time.Second))
	defer cancel()
	behind := slices.Collect(maps.Values(w.targets.byName))
	for len(behind) > 0 {
		stored, now, err := w.ledger.Targets(ctx)
		if err != nil {
			return err
		}
		w.targets.timeline.Note(now)
		behind = slices.DeleteFunc(behind, func(t *target) bool {
			return err == nil && t.Merge(stored[t.Name].State, now, func(s pacing.State) (ok bool) {
				ok, err = w.ledger.StoreTarget(ctx, ledger.Target{Name: t.Name, Revision: stored[t.Name].Revision, State: s})
				return ok && err == nil
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// leaveTargets hands back the worker's parts of the shared limits, so that the others need not wait for them to run out.
func (w *Worker) leaveTargets(ctx context.Context) {
	news := false
	for _, t := range w.targets.byName {
		news = t.Leave() || news
	}
	if news {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = w.syncTargets(ctx) // The parts run out by themselves.
	}
}

const (
	// wakeBeats is how long after a breaker has closed an intent may still be on its way to wait for it.
	wakeBeats = 10
	// wavesPerBeat wakes a backlog in waves, so that most of it sleeps on if the target fails again.
	wavesPerBeat = 4
)

// wakeWaiting wakes the intents that wait for a breaker: one when a probe is due, and all once it has closed.
func (w *Worker) wakeWaiting(ctx context.Context, onBeat bool) error {
	for _, t := range w.targets.byName {
		changed := w.logOutage(t)
		for _, repeatable := range []bool{true, false} {
			status := t.Status(repeatable)
			until, looked := t.wakeUntil[repeatable]
			if status.Open {
				t.wakeUntil[repeatable] = time.Now().Add(wakeBeats * w.beat())
			}
			if !onBeat && !changed {
				continue
			}
			var err error
			switch outage := (machine.Outage{Target: t.Name, Repeatable: repeatable}); {
			case status.NeedsProbe:
				_, err = w.wakeSome(ctx, outage, 1)
			case !status.Open && (!looked || time.Now().Before(until)):
				// The first look is for a breaker that closed as the last replica stopped.
				t.wakeUntil[repeatable] = until
				err = w.wakeBacklog(ctx, t, outage)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *Worker) wakeBacklog(ctx context.Context, t *target, outage machine.Outage) error {
	for range wavesPerBeat {
		found, err := w.wakeSome(ctx, outage, ledger.MaxLocks)
		if found > 0 {
			t.wakeUntil[outage.Repeatable] = time.Now().Add(wakeBeats * w.beat())
		}
		if err != nil || found < ledger.MaxLocks {
			return err
		}
	}
	return nil
}

func (w *Worker) wakeSome(ctx context.Context, outage machine.Outage, limit int) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, w.cfg.Lease)
	defer cancel()
	found, err := w.ledger.WakeWaiting(ctx, outage, limit)
	if found > 0 {
		w.alarm.set(0, time.Time{})
	}
	return found, err
}

// logOutage reports whether the breaker has opened or closed since it last looked.
func (w *Worker) logOutage(t *target) bool {
	was := t.down
	t.down = t.DownFor() > 0
	switch {
	case t.down && !was:
		w.log.Warn("a target keeps failing, so its calls wait", "target", t.Name)
	case was && !t.down:
		w.log.Info("a target's calls go on", "target", t.Name)
	}
	return t.down != was
}
