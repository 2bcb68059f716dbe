package main

import (
	"cmp"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/worker"
)

type erased struct {
	// Complete says that nothing is left to erase.
	Complete bool `json:"complete"`
	DryRun   bool `json:"dryRun"`
	worker.Erased
}

func newEraseCommand(a *app) *cobra.Command {
	var e worker.Erasure
	cmd := &cobra.Command{
		Use:   "erase {--subject VALUE | OPERATION KEY} --why TEXT",
		Short: "Remove what the ledger holds about a subject or an intent, and keep its receipts",
		Long: "Shrink a subject's finished intents to receipts now, and remove their values from all of semel's tables.\n" +
			"A copy is still a duplicate. Unfinished work is listed and left alone, and the command then fails.\n" +
			"It cannot reach the broker, backups, or your own tables.",
		Example: "  semel erase --subject customer-7 --why 'ticket 4711'",
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case e.Subject == "" && len(args) != 2, e.Subject != "" && len(args) != 0:
				return errors.New("give either --subject VALUE or OPERATION KEY")
			case e.Why == "" && !e.DryRun:
				return errors.New("--why is required: it is recorded, and what was erased is not")
			}
			return nil
		},
	}
	cmd.Flags().Var(textFlag{&e.Subject}, "subject", "a value of an operation's subject, such as a customer's id")
	cmd.Flags().Var(textFlag{&e.Which}, "which", "where a key names more than one piece of work, the code that the refusal gave for one")
	addActorFlags(cmd, &e.Who, &e.Why)
	cmd.Flags().BoolVar(&e.DryRun, "dry-run", false, "count what would be erased, and change nothing")
	return a.onLedger(cmd, func(l *ledger.Ledger, args []string) error {
		e.Scope, e.Who, e.Progress = l.Scope, a.who(e.Who), progressLines(cmd.ErrOrStderr(), "Read %d intents.")
		if len(args) == 2 {
			e.Operation, e.Key = args[0], args[1]
		}
		file, err := a.optionalFile()
		if err != nil {
			return err
		}
		if file != nil {
			e.Operations = file.Operations
		}
		done, err := worker.Erase(cmd.Context(), l.Pool, e)
		if err != nil {
			return err
		}
		r := erased{len(done.Left) == 0 && done.Unexamined == 0, e.DryRun, done}
		return emitVerdict(cmd, r.Complete, r, func(w io.Writer) { r.print(w, e) })
	})
}

const shownLeft = 20

func (r erased) print(w io.Writer, asked worker.Erasure) {
	verb := "Erased"
	if r.DryRun {
		verb = "Would erase"
	}
	linef(w, "%s %s and %s.", verb, counted(r.Intents, "intent"), counted(r.Messages, "refused message"))
	if r.Intents+r.Messages == 0 && r.Complete {
		linef(w, "If that is a surprise, check the spelling, the letter case and the scope. What has shrunk to a receipt is not counted.")
	}
	if r.WithoutSubject != nil {
		linef(w, "These operations have no subject, and were passed over: %s.", strings.Join(r.WithoutSubject, ", "))
	}
	section(w, "Not erased; see to these, and run this again", r.Left[:min(len(r.Left), shownLeft)], func(left worker.Left) {
		linef(w, "  %s%s: %s", cmp.Or(left.Operation, "outbox"), prefixed(" ", left.Key), left.Why)
	})
	if more := len(r.Left) - shownLeft; more > 0 {
		linef(w, "  and %d more; --json lists them all", more)
	}
	switch {
	case r.Unexamined == 0:
	case asked.Operations == nil:
		linef(w, "\n%d more can be examined only with the operations file; pass -f FILE.", r.Unexamined)
	case asked.Subject == "":
		linef(w, "\n%d more can be examined only with a file that has this work's key recipe, as key or under previous_keys.", r.Unexamined)
	default:
		linef(w, "\nNobody can tell the subject of %d more, whose messages have gone or cannot be read. Erase any of them by operation and key.", r.Unexamined)
	}
}
