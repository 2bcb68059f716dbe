package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/keyfile"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/worker"
)

type importedKeys struct {
	Operation string `json:"operation"`
	worker.Imported
	IgnoredColumns []string `json:"ignoredColumns,omitempty"`
}

func newImportCommand(a *app) *cobra.Command {
	var how keyfile.Options
	cmd := &cobra.Command{
		Use:   "import OPERATION FILE",
		Short: "Record the keys of work that was done before semel, so that it does not run again",
		Long: "Record the keys of work that was done before semel. A message with such a key is a duplicate, whatever its content.\n" +
			"FILE has a key on each line, or is CSV with a column for each part of the key; - is standard input.\n" +
			"It imports all keys or none, is safe under traffic, and is safe to repeat.",
		Example: "  semel keys import bill-customer billed.csv\n  semel keys import bill-customer billed.csv --columns order_no,line_no",
		Args:    cobra.ExactArgs(2),
	}
	cmd.Flags().StringSliceVar(&how.Columns, "columns", nil, "the columns that hold the key's parts, in the key's order: names from the header, or numbers from 1 if there is none")
	cmd.Flags().BoolVar(&how.Verbatim, "verbatim", false, "accept values that look reformatted, such as 1.0 or a time with no zone, because messages send that very text")
	return a.onLedger(cmd, func(l *ledger.Ledger, args []string) error {
		w, file, err := a.idleWorker(l)
		if err != nil {
			return fmt.Errorf("the keys are made by the operations file:\n%w", err)
		}
		in, name, err := openInput(cmd, args[1])
		if err != nil {
			return err
		}
		defer in.Close()
		var op worker.Operation // ImportKeys refuses an unknown name.
		if at := opsfile.IndexOf(file.Operations, args[0]); at >= 0 {
			op = file.Operations[at]
		}
		for _, part := range op.Key {
			how.Parts = append(how.Parts, part.Name)
		}
		keys := keyfile.NewReader(interruptible(cmd.Context(), in), how)
		done, err := w.ImportKeys(cmd.Context(), args[0], withProgress(cmd.ErrOrStderr(), keys.Keys()))
		if errors.Is(err, worker.ErrMayHaveImported) {
			return err
		}
		if err != nil {
			return fmt.Errorf("nothing was imported from %s: %w", name, err)
		}
		r := importedKeys{op.Name, done, keys.Ignored()}
		return emit(cmd, r, func(w io.Writer) { r.print(w, op.Retention) })
	})
}

// interruptible ends a read from a pipe or a terminal when ctx does.
func interruptible(ctx context.Context, in io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(w, in)
		w.CloseWithError(err)
	}()
	return r
}

// slowToStore is how many keys take long enough to store that it is worth saying so.
const slowToStore = 100_000

func withProgress(w io.Writer, keys iter.Seq2[worker.OldKey, error]) iter.Seq2[worker.OldKey, error] {
	return func(yield func(worker.OldKey, error) bool) {
		n, progress := 0, progressLines(w, "Read %d keys.")
		for key, err := range keys {
			if !yield(key, err) {
				return
			}
			n++
			progress(n)
		}
		if n >= slowToStore {
			linef(w, "Read all %d keys. Storing them.", n)
		}
	}
}

func (r importedKeys) print(w io.Writer, retention time.Duration) {
	linef(w, "Read %s for %s: %d added, %d repeated or there already.", counted(r.Read, "key"), r.Operation, r.Added, r.Read-r.Added)
	linef(w, "The first is %s. `semel check --messages` shows a message's key, to compare with it.", r.Example)
	if r.IgnoredColumns != nil {
		linef(w, "Ignored columns: %s", strings.Join(r.IgnoredColumns, ", "))
	}
	if retention > 0 && retention != worker.Forever {
		linef(w, "These keys protect only for the operation's retention, counted from now.")
	}
}
