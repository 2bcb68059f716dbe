package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/internal/opsfile/dbstep"
)

// onOtherDatabase has a database under databases compile its statements. One whose variable is not set is skipped, since loading has warned of it.
func (c *check) onOtherDatabase(ctx context.Context, db *opsfile.Database, statements []opsfile.Statement) {
	if db.Unusable != nil {
		return
	}
	for _, s := range statements {
		if s.Database != db {
			continue
		}
		err := db.Check(ctx, s.Text)
		if refusal, refused := errors.AsType[*dbstep.Error](err); refused {
			c.fail(s.Position, fmt.Sprintf("step %s of %s cannot run on database %s: %s", s.Step, s.Operation, db.Name, refusal),
				"correct the statement, or check that the url names the database that has your tables")
		} else if err != nil {
			c.fail(db.Position, fmt.Sprintf("the SQL for database %s was not checked: %s", db.Name, err), "to check the rest without it, unset its url's variable")
			return
		} else {
			c.report.Prepared++
		}
	}
	if !db.NeedsReceipts {
		return
	}
	// A release runs check before migrate, so this is no mistake yet.
	if err := db.FindReceipts(ctx); err != nil {
		c.report.Warnings = append(c.report.Warnings, opsfile.Problem{Position: db.Position, Message: fmt.Sprintf("database %s: %s", db.Name, err)})
	}
}
