package worker

import (
	"sync"
	"time"
)

// An intent that waits in the middle of a loop is kept in memory, if there is
// space. To load it whole for each item that retries or polls would be quadratic.
// It has no lease meanwhile, so any replica may take it over, and this copy is
// then dropped. The keeper usually comes first, since it need not scan for it.

const (
	maxKeptBytes = 32 << 20
	maxKeptFor   = 20 * time.Minute
)

type intentKey struct{ operation, key string }

// keptIntents holds a timer for each kept intent. mu covers all fields.
type keptIntents struct {
	mu     sync.Mutex
	timers map[intentKey]*time.Timer
	bytes  int
	closed bool
	// resumedAt is when a test last moved the clock.
	resumedAt time.Time
}

// keep reports whether the worker will take i over by itself when that is due.
func (w *Worker) keep(i *workingCopy) bool {
	wait := i.DueAt.Sub(i.atLeast())
	// One that waits for a breaker or a signal is woken in the ledger, long before it is due.
	if !i.InLoop() || wait > maxKeptFor || i.Outage.Target != "" || i.IsWaiting() {
		return false
	}
	k, key := &w.kept, intentKey{i.Operation, i.Key}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed || k.timers[key] != nil || len(k.timers) > 0 && k.bytes+i.SizeBytes > maxKeptBytes {
		return false
	}
	if k.resumedAt.After(i.heard) {
		wait = 0 // It was counted from before the jump.
	}
	k.bytes += i.SizeBytes
	k.timers[key] = time.AfterFunc(wait, func() { w.resumeKept(i) })
	return true
}

func (w *Worker) resumeKept(i *workingCopy) {
	k, key := &w.kept, intentKey{i.Operation, i.Key}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return
	}
	reserved := w.reserve(i.rt, i.SizeBytes, true)
	if reserved == 0 {
		k.timers[key].Reset(w.beat())
		return
	}
	k.bytes -= i.SizeBytes
	delete(k.timers, key)
	w.work.Add(1)
	w.enqueue(&job{
		kind: takeover{kept: i}, rt: i.rt, lane: i.rt.progressLane, key: i.Key, entity: i.Entity, reservedBytes: reserved,
		done: func(*entry) { w.work.Done() },
	})
}

// resumeAll tries to take each over now. One that is not due yet is dropped from memory.
func (k *keptIntents) resumeAll() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.resumedAt = time.Now()
	for _, timer := range k.timers {
		if timer.Stop() {
			timer.Reset(0)
		}
	}
}

func (k *keptIntents) has(operation, key string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.timers[intentKey{operation, key}] != nil
}

// close drops them all. None is resumed once it has returned.
func (k *keptIntents) close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.closed = true
	for _, timer := range k.timers {
		timer.Stop()
	}
	clear(k.timers)
}
