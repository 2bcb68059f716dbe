package main

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// floor is the business statements alone, pipelined. It is told which messages are duplicates,
// and has no keys, no progress and no results.
var floor = contender{name: "floor", conns: 8, batch: 256, guess: 50_000, silent: true, open: openFloor}

func openFloor(_ context.Context, r rig) (system, error) {
	return system{
		run: func(context.Context) error { return nil },
		submit: func(ctx context.Context, messages []message) error {
			var batch pgx.Batch
			for _, m := range messages {
				if m.duplicate {
					continue
				}
				o, err := readOrder(m.body)
				if err != nil {
					return err
				}
				for step := range r.work.steps {
					batch.Queue(r.work.sql(step), r.work.args(o)...)
				}
			}
			return r.pool.SendBatch(ctx, &batch).Close()
		},
	}, nil
}
