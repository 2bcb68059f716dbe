package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/act"
	"github.com/semel/semel/outbox"
)

func newOutboxCommand(a *app) *cobra.Command {
	cmd := newParentCommand("outbox", "See and release messages that could not be sent",
		newOutboxListCommand(a),
		newOutboxDecision(a, "resend", "Send held rows again, at the risk of a second copy", "will be sent by a running worker", ledger.Resend, outbox.Resend),
		newOutboxDecision(a, "drop", "Delete held rows without sending them", "was dropped", ledger.DropResult, outbox.Drop),
	)
	a.addScopeFlags(cmd)
	addJSONFlag(cmd)
	return cmd
}

func newOutboxListCommand(a *app) *cobra.Command {
	var opts outbox.ListOptions
	cmd := &cobra.Command{Use: "list", Short: "List held rows, oldest first", Args: cobra.NoArgs}
	cmd.Flags().BoolVar(&opts.All, "all", false, "list every unsent row, held or not")
	cmd.Flags().IntVar(&opts.Limit, "limit", 100, "the most rows to list")
	return a.runOnLedger(cmd, func(l *ledger.Ledger, _ []string) error {
		if opts.Limit < 1 {
			return errors.New("--limit must be 1 or more")
		}
		opts.Scope = l.Scope
		rows, err := outbox.List(cmd.Context(), l.Pool, opts)
		if err != nil {
			return err
		}
		return emit(cmd, append([]outbox.Row{}, rows...), func(w io.Writer) { printOutbox(w, rows, opts) })
	})
}

func printOutbox(w io.Writer, rows []outbox.Row, opts outbox.ListOptions) {
	if len(rows) == 0 {
		kind := "held"
		if opts.All {
			kind = "unsent"
		}
		fmt.Fprintf(w, "There are no %s rows in scope %q.\n", kind, opts.Scope)
		return
	}
	var cells [][]string
	for _, r := range rows {
		reason := string(r.Reason)
		if r.Reason != "" && r.Reason != outbox.ReasonInDoubt && r.InDoubtSince != nil {
			// The refusal came after a send that may have arrived, so a resend is not safe.
			reason += ", " + string(outbox.ReasonInDoubt)
		}
		if r.Behind != 0 {
			reason = fmt.Sprint("behind ", r.Behind)
		}
		cells = append(cells, []string{fmt.Sprint(r.ID), string(r.State), reason, r.Destination, r.MessageID, r.Entity,
			stamp(r.CreatedAt), r.LastError})
	}
	printTable(w, []string{"ID", "STATE", "REASON", "DESTINATION", "MESSAGE ID", "ENTITY", "CREATED", "LAST ERROR"}, cells)
	if len(rows) == opts.Limit {
		fmt.Fprintln(w, "There may be more; raise --limit.")
	}
}

type outboxOutcome struct {
	ID    int64  `json:"id"`
	Done  bool   `json:"done"`
	Error string `json:"error,omitempty"`
}

// newOutboxDecision makes a command that tries every row named, and fails if any could not be changed.
func newOutboxDecision(a *app, verb, short, done string, recordAs ledger.Verb, apply func(context.Context, *pgxpool.Pool, int64, outbox.DecideOptions) error) *cobra.Command {
	var opts outbox.DecideOptions
	var by ledger.Actor
	cmd := &cobra.Command{Use: verb + " ID...", Short: short, Args: cobra.MinimumNArgs(1)}
	addActorFlags(cmd, &by.Who, &by.Why)
	cmd.Flags().BoolVar(&opts.AnyState, "any-state", false, "take a row even if it is not held")
	return a.runOnLedger(cmd, func(l *ledger.Ledger, args []string) error {
		ids, outcomes := make([]int64, len(args)), make([]outboxOutcome, len(args))
		for i, arg := range args {
			id, err := strconv.ParseInt(arg, 10, 64)
			if err != nil {
				return fmt.Errorf("%q is not a row's number; take it from the ID column of `semel outbox list`", arg)
			}
			ids[i], outcomes[i].ID = id, id
		}
		opts.Scope, by.Who = l.Scope, a.who(by.Who)
		failures := make([]error, len(ids))
		// Only the rows that exist are recorded, each with the outcome of its first mention.
		items, err := l.OutboxItems(cmd.Context(), ids)
		if err == nil {
			err = act.Record(cmd.Context(), l, recordAs, by, items, func() (ofItems []error) {
				for i, id := range ids {
					failures[i] = apply(cmd.Context(), l.Pool, id, opts)
					outcomes[i].Done = failures[i] == nil
					if failures[i] != nil {
						outcomes[i].Error = failures[i].Error()
					}
				}
				for _, item := range items {
					ofItems = append(ofItems, failures[slices.Index(ids, item.Number)])
				}
				return ofItems
			})
		}
		return errors.Join(errors.Join(failures...), err, emit(cmd, outcomes, func(w io.Writer) {
			for _, o := range outcomes {
				if o.Done {
					fmt.Fprintf(w, "Row %d %s.\n", o.ID, done)
				}
			}
		}))
	})
}
