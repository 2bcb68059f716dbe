package console

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/semel/semel/internal/backoff"
)

const (
	// actsEvery is how soon an act that another replica has left is taken up.
	actsEvery = 5 * time.Second
	// fillEvery and the ledger's lease bound how far the search index lags. A search scans the intents that it lacks.
	fillEvery = 15 * time.Second
)

// Run does what no request should wait for, until ctx ends: it carries out confirmed acts,
// looks at the broker when a page asks, and fills the index for searches.
func (c *Console) Run(ctx context.Context) {
	var all sync.WaitGroup
	all.Go(func() { c.watch.run(ctx) })
	all.Go(func() { c.every(ctx, actsEvery, c.confirmed, "could not look for operators' acts", c.runner.StartDue) })
	all.Go(func() { c.every(ctx, fillEvery, nil, "could not fill the index for searches", c.updateIndex) })
	all.Wait()
	c.runner.Wait()
}

// every calls pass at intervals and when woken, but not while the worker itself may not write.
func (c *Console) every(ctx context.Context, interval time.Duration, woken <-chan struct{}, complaint string, pass func(context.Context) error) {
	seldom := rate.Sometimes{Interval: time.Minute}
	for {
		select {
		case <-ctx.Done():
			return
		case <-woken:
		case <-time.After(interval):
		}
		if c.Worker != nil && !c.Worker.Accepting() {
			continue
		}
		if err := pass(ctx); err != nil && ctx.Err() == nil {
			seldom.Do(func() { c.Logger.Warn(complaint, "error", err) })
		}
	}
}

// updateIndex fills the search index, and sweeps old terms and previews. After each batch it sleeps for
// as long as that took, so that it leaves the database time for messages.
func (c *Console) updateIndex(ctx context.Context) error {
	all, _, err := c.ledger.Served(ctx)
	for _, op := range all {
		for more := op.Scope == c.Scope; more && err == nil; {
			began := time.Now()
			more, err = c.ledger.FillTerms(ctx, op.Name)
			more = more && backoff.Sleep(ctx, time.Since(began))
		}
	}
	return cmp.Or(err, c.ledger.SweepTerms(ctx), c.ledger.SweepPreviews(ctx))
}
