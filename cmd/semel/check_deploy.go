package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/schema"
	"github.com/semel/semel/worker"
)

// A misfit counts an operation's unfinished intents that a deploy would park.
type misfit struct {
	Operation string `json:"operation"`
	Intents   int    `json:"intents"`
}

// forecast reports what `semel run` would make of the file and the ledger.
func (c *check) forecast(ctx context.Context, pool *pgxpool.Pool, file *opsfile.File) error {
	w, err := worker.New(c.quietConfig(pool, file))
	if err != nil {
		return err
	}
	f, err := w.Forecast(ctx)
	if errors.Is(err, schema.ErrNotMigrated) {
		return nil
	}
	c.report.Compared = err == nil
	hint := ""
	if c.input() == worker.AnyInput {
		hint = "if another queue serves what is gone, set SEMEL_QUEUE"
	}
	for _, r := range f.Refusals {
		c.fail(file.Where(r.Operation), "`semel run` would refuse this: "+r.Message, hint)
	}
	for _, m := range f.Misfits {
		c.report.Misfits = append(c.report.Misfits, misfit{m.Operation, m.Intents})
		c.report.Warnings = append(c.report.Warnings, opsfile.Problem{
			Position: file.Where(m.Operation),
			Message:  fmt.Sprintf("%s of %s would no longer fit, and park as definition_changed", counted(m.Intents, "unfinished intent"), m.Operation),
			Hint:     "let them end first; for one of them, " + m.Message,
		})
	}
	return err
}
