package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// stallLimit is how long a run may go without a message taken or a result sent.
const stallLimit = time.Minute

// A trial is one run of one entry, on a database of its own.
type trial struct {
	entry
	suite *suite
	db    *database
	// n messages are timed. sent counts the warm-up too, and is what gets verified.
	n, sent int
	sink    *sink
	// target is set if the effects are calls.
	target   *keyedTarget
	profiles *profiles
	sample   sample
	// taken counts the messages handed over, as a sign of life.
	taken atomic.Int64
	// calls counts those that a remote has received, which is one too.
	calls atomic.Int64
	// abort ends the trial with an error.
	abort context.CancelCauseFunc
}

// try runs an entry once with n messages, and verifies what it left.
func (s *suite) try(ctx context.Context, e entry, n int, p *profiles) (_ sample, err error) {
	t := &trial{entry: e, suite: s, n: n, sink: newSink(), profiles: p}
	t.db, err = s.prepare(ctx, e)
	if err != nil {
		return sample{}, err
	}
	defer func() { err = errors.Join(err, t.db.drop()) }()
	if err := t.perform(ctx); err != nil {
		return sample{}, err
	}
	if err := t.verify(ctx); err != nil {
		return sample{}, fmt.Errorf("wrong count: %w", err)
	}
	return t.sample, nil
}

func (s *suite) prepare(ctx context.Context, e entry) (*database, error) {
	if e.preload != (preload{}) {
		return s.preloaded(ctx, e)
	}
	return s.empty(ctx, e.work)
}

func (s *suite) empty(ctx context.Context, w workload) (*database, error) {
	db, err := s.server.create(ctx, nil)
	if err != nil {
		return nil, err
	}
	if _, err := db.Exec(ctx, w.tables()); err != nil {
		return nil, errors.Join(err, db.drop())
	}
	return db, nil
}

func (t *trial) perform(ctx context.Context) error {
	ctx, t.abort = context.WithCancelCause(ctx)
	defer t.abort(nil)
	go t.watch(ctx)
	err := t.drive(ctx, t)
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}

func (t *trial) watch(ctx context.Context) {
	limit := cmp.Or(t.patience, stallLimit)
	for last := -1; ctx.Err() == nil; {
		results := t.sink.count()
		now := results + int(t.taken.Load()+t.calls.Load())
		if now == last {
			t.abort(fmt.Errorf("stalled for %v, with %d results out of %d", limit, results, t.work.keys(t.sent)))
		}
		last = now
		select {
		case <-time.After(limit):
		case <-ctx.Done():
		}
	}
}

// with opens the contender on r and calls use, which starts it. It then stops the contender.
func (t *trial) with(ctx context.Context, r rig, use func(sys system, start func()) error) (err error) {
	var proxy string
	if t.roundTrip > 0 {
		proxy = t.suite.proxy.Addr()
	}
	r.pool, err = openPool(ctx, t.db.url, proxy, t.conns)
	if err != nil {
		return err
	}
	defer r.pool.Close()
	r.work, r.sink, r.remark = t.work, t.sink, func(text string) { t.sample.remark = text }
	sys, err := t.open(ctx, r)
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	return use(sys, func() {
		running.Go(func() {
			if err := sys.run(ctx); err != nil {
				t.abort(err)
			}
		})
	})
}
