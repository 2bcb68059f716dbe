package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/worker"
)

// A decided is how an intent stands after a decision, or would after a dry run.
type decided struct {
	diagnose.Ref
	State  worker.Status `json:"state"`
	Reason worker.Reason `json:"reason,omitempty"`
	Round  int           `json:"round"`
	DryRun bool          `json:"dryRun,omitempty"`
	// Refused says why it stands as before.
	Refused string `json:"refused,omitempty"`
}

func (d decided) outcome() string {
	if d.Refused != "" {
		return "refused: " + d.Refused
	}
	verb := "is now"
	if d.DryRun {
		verb = "would be"
	}
	return fmt.Sprintf("%s %s, in round %d", verb, standing(diagnose.Summary{State: machine.State(d.State), Reason: machine.Reason(d.Reason)}), d.Round)
}

func newResolveCommand(a *app) *cobra.Command {
	var (
		dec    worker.Decision
		filter diagnose.Filter
		output string
	)
	cmd := &cobra.Command{
		Use:   "resolve {OPERATION KEY | FILTER} --as done|retry|run|correct|undo|cancel --why TEXT",
		Short: "Decide about an intent that waits for a person, or about all that fit a filter",
		Long: `Record a decision, with who made it and why. Running workers do what follows.

  done     the step that failed did happen; go on from the next
  retry    run what does not stand, with fresh attempts
  run      run it although its version is, or may be, older than its entity's
  correct  replace the output that was given with done, and go on
  undo     reverse the finished steps
  cancel   close the intent as it is, for good

For an intent that sleeps or waits, done ends the wait, and --output stands for the signal's body.
While its operation is paused, an unfinished intent can be marked done or cancelled.
A filter is that of "semel list". Without --state or --superseded, it takes only intents that need a person.
--state waiting takes those that sleep or wait.`,
		Example: "  semel resolve ship order-17 --as done --why 'found in the ERP' --output '{\"id\": 551}'\n" +
			"  semel resolve --operation ship --reason attempts_exhausted --as retry --why 'ERP is back' --dry-run",
		Args: func(_ *cobra.Command, args []string) error {
			dec.As = worker.Resolution(strings.ToLower(strings.TrimSpace(string(dec.As))))
			return checkResolve(dec, filter, output, args)
		},
	}
	flags := cmd.Flags()
	flags.StringVar((*string)(&dec.As), "as", "", "the `DECISION`: done, retry, run, correct, undo or cancel")
	addActorFlags(cmd, &dec.Who, &dec.Why)
	flags.Var(textFlag{&output}, "output", "the step's output as JSON, with done, correct or, if that output failed, undo; for work done by hand, the result")
	flags.Var(textFlag{&dec.Step}, "step", "the step to correct, as ship or lines[3]; else the last that a person marked done")
	flags.BoolVar(&dec.DryRun, "dry-run", false, "show what would happen, and change nothing")
	addFilterFlags(cmd, &filter)
	return a.onLedger(cmd, func(l *ledger.Ledger, args []string) error {
		dec.Scope, dec.Output, dec.Who = l.Scope, json.RawMessage(output), a.who(dec.Who)
		if len(args) == 0 {
			return resolveAll(cmd, l, dec, filter)
		}
		op, key, err := diagnose.Find(cmd.Context(), l, args[0], args[1])
		if err != nil {
			return err
		}
		d, err := resolveOne(cmd, l, dec, diagnose.Ref{Operation: op.Name, Key: key})
		if err != nil {
			return err
		}
		return emit(cmd, d, func(w io.Writer) { linef(w, "%s %s %s.", d.Operation, d.Key, d.outcome()) })
	})
}

func checkResolve(dec worker.Decision, filter diagnose.Filter, output string, args []string) error {
	filtered := filter != diagnose.Filter{}
	switch {
	case filtered && len(args) > 0:
		return errors.New("give OPERATION KEY or a filter, not both; a filter names its operation with --operation")
	case !filtered && len(args) != 2:
		return errors.New("give OPERATION KEY, or a filter such as --operation NAME --reason REASON")
	case !slices.Contains([]worker.Resolution{worker.AsDone, worker.AsRetry, worker.AsRun, worker.AsCorrect, worker.AsUndo, worker.AsCancel}, dec.As):
		return errors.New("--as must be done, retry, run, correct, undo or cancel")
	case dec.Why == "":
		return errors.New("--why is required: it is recorded with the decision")
	case output != "" && (filtered || dec.As != worker.AsDone && dec.As != worker.AsCorrect && dec.As != worker.AsUndo):
		return errors.New("--output goes with --as done, correct or undo, for one intent")
	case dec.As == worker.AsCorrect && output == "":
		return errors.New("--as correct needs OPERATION KEY, and the output that is right in --output")
	case dec.As != worker.AsCorrect && dec.Step != "":
		return errors.New("--step goes with --as correct")
	}
	return nil
}

func resolveOne(cmd *cobra.Command, l *ledger.Ledger, dec worker.Decision, intent diagnose.Ref) (decided, error) {
	dec.Operation, dec.Key = intent.Operation, intent.Key
	r, err := worker.Resolve(cmd.Context(), l.Pool, dec)
	d := decided{Ref: intent, State: r.Status, Round: r.Round, DryRun: dec.DryRun}
	if r.Error != nil {
		d.Reason = r.Error.Reason
	}
	return d, err
}

type decidedAll struct {
	DryRun   bool      `json:"dryRun"`
	Resolved int       `json:"resolved"`
	Refused  int       `json:"refused"`
	Intents  []decided `json:"intents"`
}

// errUnasked keeps a wide filter from writing old versions over new ones.
var errUnasked = fmt.Errorf("%w: it was superseded, and a filter takes those only with --superseded", worker.ErrNotWaiting)

// resolveAll decides the oldest first, so that an entity's intents rejoin its line in their order.
func resolveAll(cmd *cobra.Command, l *ledger.Ledger, dec worker.Decision, filter diagnose.Filter) error {
	filter.NeedsPerson, filter.Limit = filter.NeedsPerson || filter.State == "" && !filter.Superseded, diagnose.MaxLimit
	var intents []diagnose.Summary
	for progress := progressLines(cmd.ErrOrStderr(), "Found %d so far."); ; progress(len(intents)) {
		page, err := diagnose.List(cmd.Context(), l, filter)
		if err != nil {
			return err
		}
		intents, filter.After = append(intents, page.Intents...), page.Next
		if page.Next == "" {
			break
		}
	}
	all := decidedAll{DryRun: dec.DryRun, Intents: []decided{}}
	progress := progressLines(cmd.ErrOrStderr(), fmt.Sprintf("Went through %%d of %d.", len(intents)))
	var failure error
	for _, i := range slices.Backward(intents) {
		dec.Round = i.Round
		d, err := decided{Ref: i.Ref}, errUnasked
		if !i.Superseded || filter.Superseded {
			d, err = resolveOne(cmd, l, dec, i.Ref)
		}
		if errors.Is(err, worker.ErrNotWaiting) || errors.Is(err, worker.ErrNotFound) {
			d.State, d.Reason, d.Round, d.Refused = worker.Status(i.State), worker.Reason(i.Reason), i.Round, err.Error()
			all.Refused++
		} else if err != nil {
			failure = fmt.Errorf("stopped at %s %s, after %d of %d: %w", i.Operation, i.Key, len(all.Intents), len(intents), err)
			break
		} else {
			all.Resolved++
		}
		all.Intents = append(all.Intents, d)
		progress(len(all.Intents))
	}
	if failure == nil && all.Refused > 0 {
		failure = fmt.Errorf("the decision does not apply to %d of %s", all.Refused, counted(len(intents), "intent"))
	}
	return errors.Join(emit(cmd, all, all.print), failure)
}

func (all decidedAll) print(w io.Writer) {
	var rows [][]string
	for _, d := range all.Intents {
		rows = append(rows, []string{d.Operation, d.Key, d.outcome()})
	}
	if rows != nil {
		printTable(w, []string{"OPERATION", "KEY", "OUTCOME"}, rows)
		fmt.Fprintln(w)
	}
	if all.DryRun {
		linef(w, "This would resolve %s. Nothing was changed.", counted(all.Resolved, "intent"))
	} else {
		linef(w, "Resolved %s.", counted(all.Resolved, "intent"))
	}
}
