package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/worker"
)

func newKeysCommand(a *app) *cobra.Command {
	return newParentCommand("keys", "Change, import or retire an operation's keys", newAcceptCommand(a), newImportCommand(a), newRetireCommand(a))
}

// idleWorker makes a worker of the operations file that is never run.
func (a *app) idleWorker(l *ledger.Ledger) (*worker.Worker, *opsfile.File, error) {
	file, err := a.inspectFile()
	if err != nil {
		return nil, nil, err
	}
	cfg := a.quietConfig(l.Pool, file)
	cfg.Scope = l.Scope
	w, err := worker.New(cfg)
	return w, file, err
}

type acceptedRecipe struct {
	Operation string `json:"operation"`
	Changed   bool   `json:"changed"`
	DryRun    bool   `json:"dryRun"`
	worker.Rekeyed
}

func newAcceptCommand(a *app) *cobra.Command {
	var how worker.Rekeying
	cmd := &cobra.Command{
		Use:   "accept OPERATION",
		Short: "Put a new key recipe in force, and give each stored message its new key",
		Long: "Put a new key recipe in force, and give each stored message its key under it. The recipe is that of the\n" +
			"operations file, if it differs from the one in force, and otherwise the one that `semel run` last refused.\n" +
			"It is safe under traffic, and resumes if it was cut off. Replicas on the old recipe then stop recording,\n" +
			"and keep what they receive for the new ones.",
		Example: "  semel keys accept bill-customer -f semel.yaml --dry-run",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVar(&how.DryRun, "dry-run", false, "show which intents would become one, and which keys would be lost; change nothing")
	cmd.Flags().BoolVar(&how.Forget, "forget", false, "go on although some keys would no longer protect, so that their events run again")
	return a.onLedger(cmd, func(l *ledger.Ledger, args []string) error {
		w, err := a.acceptingWorker(cmd.Context(), l, args[0])
		if err != nil {
			return fmt.Errorf("cannot tell the new key recipe:\n%w", err)
		}
		how.Progress = progressLines(cmd.ErrOrStderr(), "Read %d intents.")
		done, err := w.Rekey(cmd.Context(), args[0], how)
		if err != nil {
			return err
		}
		r := acceptedRecipe{args[0], done.Before != done.After, how.DryRun, done}
		return emit(cmd, r, r.print)
	})
}

// acceptingWorker has the file's recipe, unless that is in force and `semel run` has refused another.
func (a *app) acceptingWorker(ctx context.Context, l *ledger.Ledger, name string) (*worker.Worker, error) {
	op, err := diagnose.Operation(ctx, l, name)
	if a.operationsPath() != "" {
		w, file, err := a.idleWorker(l)
		if err != nil {
			return nil, err
		}
		at := opsfile.IndexOf(file.Operations, name)
		if op.ProposedRecipe == "" || at >= 0 && (opsfile.Recipe(file.Operations[at]) != op.KeyRecipe || file.Operations[at].PreviousKeys != nil) {
			return w, nil
		}
	}
	if err != nil {
		return nil, err
	}
	keyed, err := opsfile.WithRecipe(op.Name, cmp.Or(op.ProposedRecipe, op.KeyRecipe))
	if err != nil {
		return nil, err
	}
	return worker.New(worker.Config{Pool: l.Pool, Scope: l.Scope, Lease: l.Lease, Operations: []worker.Operation{keyed}, Logger: slog.New(slog.DiscardHandler)})
}

func (r acceptedRecipe) print(w io.Writer) {
	switch {
	case !r.Changed:
		linef(w, "There is no new key recipe for %s. In force: %s", r.Operation, r.After)
	case r.DryRun:
		linef(w, "%s would have a new key recipe. Nothing has changed.\n  is        %s\n  would be  %s\n", r.Operation, r.Before, r.After)
	default:
		linef(w, "%s has a new key recipe.\n  was  %s\n  now  %s\n", r.Operation, r.Before, r.After)
	}
	count := func(n int, what string) {
		if n > 0 {
			linef(w, "  %8d  %s", n, what)
		}
	}
	count(r.Intents, "keyed anew")
	count(r.Previous, "with no message to key, and found through previous_keys")
	if r.DryRun {
		count(r.Lost, "with no message to key, whose events would run again; this needs previous_keys, or --forget")
	} else {
		count(r.Lost, "forgotten: their events will run again")
	}
	count(r.Merged, "the same work as another")
	section(w, "These become one", r.Merges, func(m worker.Merge) { linef(w, "  %s  with  %s", m.Key, m.Into) })
	section(w, "These had not begun and repeat other work, so they wait for a person", r.Parked, func(key string) { linef(w, "  %s", key) })
}

func newRetireCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retire OPERATION",
		Short: "Say that no other operation takes the place of one that is gone",
		Long: "Say that no other operation takes the place of one that is gone, so that `semel run` accepts a new operation\n" +
			"or a new scope. Its keys stay, and protect again if it is served again.",
		Args: cobra.ExactArgs(1),
	}
	return a.onLedger(cmd, func(l *ledger.Ledger, args []string) error {
		op, err := diagnose.Operation(cmd.Context(), l, args[0])
		if errors.Is(err, diagnose.ErrNotFound) && !cmd.Flag("scope").Changed {
			// The file may have the new scope already.
			if only, found := diagnose.InOneScope(cmd.Context(), l, args[0]); found {
				op, err = only, nil
			}
		}
		if err != nil {
			return err
		}
		if err := worker.Retire(cmd.Context(), l.Pool, op.Scope, op.Name); err != nil {
			return err
		}
		return emit(cmd, struct {
			Scope     string `json:"scope"`
			Operation string `json:"operation"`
			Changed   bool   `json:"changed"`
		}{op.Scope, op.Name, !op.IsRetired}, func(w io.Writer) {
			linef(w, "%s%s is retired. Its keys do not protect any other operation or scope.", op.Name, prefixed(" of scope ", op.Scope))
		})
	})
}
