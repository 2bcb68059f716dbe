package main

import (
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/diagnose"
)

func newListCommand(a *app) *cobra.Command {
	var filter diagnose.Filter
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List intents, the latest first",
		Example: "  semel list --needs-person\n  semel list --run 08584712 --since 2h",
		Args:    cobra.NoArgs,
	}
	addFilterFlags(cmd, &filter)
	cmd.Flags().Var(textFlag{&filter.Text}, "search", "only those with this part of a key or an entity, or this start of an event id or a run id")
	cmd.Flags().IntVar(&filter.Limit, "limit", 50, "show at most `N`")
	cmd.Flags().StringVar(&filter.After, "after", "", "go on from the `PLACE` that the page before gave")
	return a.onLedger(cmd, func(l *ledger.Ledger, _ []string) error {
		if filter.Text != "" && filter.Entity+filter.EventID+filter.RunID != "" {
			return errors.New("--search looks at every id, so it does not go with --entity, --event or --run")
		}
		policies, err := a.policies()
		if err != nil {
			return err
		}
		page, err := policies.List(cmd.Context(), l, filter)
		if err != nil {
			return err
		}
		return emit(cmd, page, func(w io.Writer) {
			if len(page.Intents) == 0 {
				linef(w, "No intent in scope %q fits.", l.Scope)
				return
			}
			var rows [][]string
			for _, i := range page.Intents {
				rows = append(rows, []string{stamp(i.ArrivedAt), i.Operation, i.Key, strconv.Itoa(i.ArrivalCount), standing(i) + prefixed(" at ", i.Step)})
			}
			printTable(w, []string{"ARRIVED", "OPERATION", "KEY", "ARRIVALS", "STATE"}, rows)
			if page.Partial {
				linef(w, "\nMore fit than a search reads, so some are missing: give more of the id.")
			}
			if page.Next != "" {
				linef(w, "\nThere are more: add --after %s", page.Next)
			}
		})
	})
}

// standing is the state, with what qualifies it.
func standing(i diagnose.Summary) string {
	detail := string(i.Reason)
	switch {
	case i.Observed:
		detail = "observed"
	case i.Superseded:
		detail = "superseded"
		if i.SupersededBy != nil {
			detail += " by version " + i.SupersededBy.Version
		}
	case i.Paused:
		detail = "paused"
	case i.Waiting != nil:
		detail = i.Waiting.String()
	case detail == "":
		return string(i.State)
	}
	return fmt.Sprintf("%s (%s)", i.State, detail)
}

func addFilterFlags(cmd *cobra.Command, f *diagnose.Filter) {
	flags := cmd.Flags()
	flags.Var(textFlag{&f.Operation}, "operation", "only this operation")
	flags.Var(textFlag{&f.State}, "state", "only in_progress, failed_retryable, completed or failed_final; waiting is the part of in_progress that sleeps or waits")
	flags.Var(textFlag{&f.Reason}, "reason", "only those that failed for this reason, such as outcome_unknown")
	flags.BoolVar(&f.NeedsPerson, "needs-person", false, "only those that wait for a decision")
	flags.BoolVar(&f.Superseded, "superseded", false, "only those that a newer version kept from running")
	flags.Var(textFlag{&f.Entity}, "entity", "only this entity")
	flags.Var(textFlag{&f.EventID}, "event", "only this eventId")
	flags.Var(textFlag{&f.RunID}, "run", "only those that this workflow run asked for, first or again")
	flags.Var(timeFlag{&f.Since}, "since", "only those that first arrived at or after this time: "+timeForms)
	flags.Var(timeFlag{&f.Until}, "until", "only those that first arrived before this time")
}
