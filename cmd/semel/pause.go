package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/diagnose"
)

func newPauseCommand(a *app) *cobra.Command {
	return a.pauseCommand(true, "is paused: its arrivals are recorded, and nothing new runs", &cobra.Command{
		Use:   "pause OPERATION",
		Short: "Record an operation's arrivals and run nothing, on every replica",
		Long: "Record an operation's arrivals and run nothing, on every replica. A step that has started may finish.\n" +
			"Mark work that is done by hand meanwhile with `semel resolve --as done`, or it runs after `semel resume`.",
	})
}

func newResumeCommand(a *app) *cobra.Command {
	return a.pauseCommand(false, "is running", &cobra.Command{Use: "resume OPERATION", Short: "Run a paused operation again"})
}

func (a *app) pauseCommand(paused bool, outcome string, cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.ExactArgs(1)
	var by ledger.Actor
	addActorFlags(cmd, &by.Who, &by.Why)
	return a.onLedger(cmd, func(l *ledger.Ledger, args []string) error {
		op, err := diagnose.Operation(cmd.Context(), l, args[0])
		if err != nil {
			return err
		}
		by.Who = a.who(by.Who)
		if err := l.SetPaused(cmd.Context(), op.Name, paused, by); err != nil {
			return err
		}
		return emit(cmd, struct {
			Operation string `json:"operation"`
			Paused    bool   `json:"paused"`
			Changed   bool   `json:"changed"`
		}{op.Name, paused, op.Paused != paused}, func(w io.Writer) { linef(w, "%s %s.", op.Name, outcome) })
	})
}
