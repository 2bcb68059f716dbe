package main

import (
	"context"
	"log/slog"
	"os"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/outbox"
)

// A contender is one way to do the work, with the settings that suit it.
type contender struct {
	name string
	// conns is the size of its only pool, which its relay shares.
	conns int
	// callers goroutines submit to it, batch messages at a time. The default for callers is conns.
	callers, batch int
	// guess is its rough rate on W1, and sizes only the pilot run.
	guess float64
	// silent says that it publishes no results.
	silent bool
	// open makes its tables and returns it, not yet running.
	open func(context.Context, rig) (system, error)
}

func (c contender) named(name string) contender {
	c.name = name
	return c
}

// A rig is what a contender is given.
type rig struct {
	pool *pgxpool.Pool
	work workload
	// Results go to sink or, if bus is set, to the bus that the messages also come from.
	sink outbox.Sender
	bus  func() (*azservicebus.Client, error)
	// targetURL is where calls go.
	targetURL string
	// remark puts a fact about the run in the contender's row.
	remark func(string)
}

// A system is a contender at work.
type system struct {
	// submit returns once the messages are durable.
	submit func(context.Context, []message) error
	// run works until its context ends, and then cleans up.
	run func(context.Context) error
}

// oneByOne makes a system's submit from a handler of single bodies.
func oneByOne(handle func(context.Context, []byte) error) func(context.Context, []message) error {
	return func(ctx context.Context, batch []message) error {
		for _, m := range batch {
			if err := handle(ctx, m.body); err != nil {
				return err
			}
		}
		return nil
	}
}

// errorLog is every contender's logger.
var errorLog = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
