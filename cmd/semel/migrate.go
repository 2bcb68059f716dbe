package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/schema"
)

type migration struct {
	Migrated bool `json:"migrated"`
	// Receipts names the other databases that now have their table.
	Receipts []string `json:"receipts,omitempty"`
}

func newMigrateCommand(a *app) *cobra.Command {
	var printOnly bool
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Create or update semel's tables",
		Long: "Create or update the tables in the Postgres schema \"semel\", and make the table of receipts in each\n" +
			"other database that the operations file writes to. It is safe to repeat, and to run from several processes at once.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if printOnly {
				return a.printReceipts(cmd)
			}
			return a.migrate(cmd)
		},
	}
	a.addFileFlag(cmd)
	cmd.Flags().BoolVar(&printOnly, "print-receipts", false, "change nothing, and print the SQL that makes the tables of receipts")
	addJSONFlag(cmd)
	return cmd
}

func (a *app) migrate(cmd *cobra.Command) error {
	pool, err := a.openPool(cmd.Context())
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := schema.Migrate(cmd.Context(), pool); err != nil {
		return err
	}
	done := migration{Migrated: true}
	// A deploy may migrate before it has put the file in place.
	if file, err := a.optionalFile(); err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning: the operations file was not read, so no other database got its table of receipts; run `semel check`")
	} else if file != nil {
		defer file.Close()
		done.Receipts, err = makeReceipts(cmd.Context(), file)
		if err != nil {
			return fmt.Errorf("the ledger is up to date, but not every other database:\n%w", err)
		}
	}
	return emit(cmd, done, func(w io.Writer) {
		fmt.Fprintln(w, "The database is up to date.")
		for _, name := range done.Receipts {
			linef(w, "Database %s has its table of receipts.", name)
		}
	})
}

// makeReceipts goes on past a failure, and returns the names of the databases that have their table.
func makeReceipts(ctx context.Context, file *opsfile.File) (names []string, failures error) {
	for _, db := range file.Databases {
		if !db.NeedsReceipts {
			continue
		}
		if err := db.Migrate(ctx); err != nil {
			failures = errors.Join(failures, fmt.Errorf("database %s: %w; to have its owner make the table, run `semel migrate --print-receipts`", db.Name, err))
		} else {
			names = append(names, db.Name)
		}
	}
	return names, failures
}

func (a *app) printReceipts(cmd *cobra.Command) error {
	file, err := a.inspectFile()
	if err := a.require(err); err != nil {
		return err
	}
	statements := map[string]string{}
	for _, db := range file.Databases {
		if db.NeedsReceipts {
			statements[db.Name] = db.DDL()
		}
	}
	return emit(cmd, statements, func(w io.Writer) {
		for _, db := range file.Databases {
			if db.NeedsReceipts {
				linef(w, "-- Database %s (%s). The worker's login must select, insert and update this table.", db.Name, db.Dialect)
				fmt.Fprintln(w, db.DDL()+";")
			}
		}
		if len(statements) == 0 {
			fmt.Fprintln(w, "-- No step writes to another database.")
		}
	})
}
