package drill

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
)

// deliver sends messages at once, waits until the workers have recorded and completed each, and counts.
func (d *Drill) deliver(ctx context.Context, p *Proof, messages ...message) error {
	waiting, done := d.withTimeout(ctx)
	defer done()
	group, waiting := errgroup.WithContext(waiting)
	for _, m := range messages {
		if !slices.Contains(p.Keys, m.Key) {
			p.Keys = append(p.Keys, m.Key)
		}
		group.Go(func() error {
			id := uuid.NewString()
			if err := d.on.Send(waiting, m.body, d.op.Name, id); err != nil {
				return fmt.Errorf("sending: %w", err)
			}
			return d.await(waiting, m.Key, id)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return d.recount(ctx, p)
}

func (d *Drill) await(ctx context.Context, key, messageID string) error {
	for arrived := false; !arrived; {
		var err error
		arrived, err = d.ledger.Arrived(ctx, d.op.Name, key, messageID)
		if !arrived && err == nil {
			err = pause(ctx, lookEvery)
		}
		if err != nil {
			return fmt.Errorf("no worker recorded the message under key %s (%w); check that one runs, with this operations file, and see `semel deadletters list`", key, err)
		}
	}
	intent, err := d.ended(ctx, d.ledger, key)
	if err == nil && intent.State != machine.Completed {
		return fmt.Errorf("key %s failed as %s: %s", key, intent.Failure.Reason, intent.Failure.Message)
	}
	return err
}

func (d *Drill) ended(ctx context.Context, l *ledger.Ledger, key string) (*machine.Row, error) {
	for last := ""; ; {
		intent, err := l.Peek(ctx, d.op.Name, []string{key})
		if err == nil {
			if intent != nil && intent.State.Ended() {
				return intent, nil
			}
			if intent != nil && intent.Failure != nil {
				last = "; its last error was: " + intent.Failure.Message
			}
			if err := d.outlasts(intent); err != nil {
				return nil, err
			}
			err = pause(ctx, lookEvery)
		}
		if err != nil {
			return nil, fmt.Errorf("key %s did not end (%w)%s", key, err, last)
		}
	}
}

func (d *Drill) recount(ctx context.Context, p *Proof) error {
	if err := pause(ctx, d.Settle); err != nil {
		return err
	}
	count, err := d.on.Count(ctx)
	if err == nil {
		p.Effects, d.count = p.Effects+count-d.count, count
	}
	return err
}

// withTimeout bounds a wait by the timeout, and shows that it goes on.
func (d *Drill) withTimeout(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithTimeoutCause(ctx, d.Timeout, fmt.Errorf("waited for --timeout %v", d.Timeout))
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for began := time.Now(); pause(ctx, 5*time.Second) == nil; {
			d.on.Progress(fmt.Sprintf("Still waiting, after %v of %v", time.Since(began).Round(time.Second), d.Timeout))
		}
	}()
	return ctx, func() { cancel(); <-ended }
}

func pause(ctx context.Context, wait time.Duration) error {
	backoff.Sleep(ctx, wait)
	return context.Cause(ctx)
}
