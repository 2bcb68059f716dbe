package main

import (
	"cmp"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/worker"
)

func newVersionsCommand(a *app) *cobra.Command {
	show := &cobra.Command{
		Use:     "show OPERATION ENTITY",
		Short:   "Show the versions that bar an entity's older ones, and who has changed them",
		Example: "  semel versions show update-customer customer-7",
		Args:    cobra.ExactArgs(2),
	}
	return newParentCommand("versions", "See or change the version that an entity has reached",
		a.onVersions(show, nil), newSetVersionCommand(a))
}

func newSetVersionCommand(a *app) *cobra.Command {
	var (
		change  worker.VersionChange
		cleared bool
	)
	cmd := &cobra.Command{
		Use:   "set OPERATION ENTITY {VERSION | --clear} --why TEXT",
		Short: "Replace an entity's version, as after its source was restored",
		Long: "Replace an entity's version, for the operation and all of its entity type, and record who did so and why.\n" +
			"Intents that were superseded stay so: find them with `semel list --superseded`.",
		Example: "  semel versions set update-customer customer-7 12 --why 'the CRM was restored'",
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case cleared && len(args) != 2, !cleared && len(args) != 3:
				return errors.New("give OPERATION ENTITY, and either a VERSION or --clear")
			case !cleared && strings.TrimSpace(args[2]) == "":
				return errors.New("the version is blank; to let any version run next, pass --clear in its place")
			case change.Why == "":
				return errors.New("--why is required: it is recorded with the change")
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&cleared, "clear", false, "forget the version, so that any can run next")
	addActorFlags(cmd, &change.Who, &change.Why)
	return a.onVersions(cmd, func(l *ledger.Ledger, operation string, args []string) error {
		change.Scope, change.Operation, change.Who = l.Scope, operation, a.who(change.Who)
		change.Entity, change.Version = args[1], strings.Join(args[2:], "")
		return worker.SetVersion(cmd.Context(), l.Pool, change)
	})
}

// onVersions makes a command that runs change, if there is one, and prints how the entity then stands.
func (a *app) onVersions(cmd *cobra.Command, change func(l *ledger.Ledger, operation string, args []string) error) *cobra.Command {
	return a.onLedger(cmd, func(l *ledger.Ledger, args []string) error {
		policies, err := a.policies()
		if err != nil {
			return err
		}
		op, err := diagnose.Operation(cmd.Context(), l, args[0])
		if err != nil {
			return err
		}
		if change != nil {
			if err := change(l, op.Name, args); err != nil {
				return err
			}
		}
		v, err := policies.Versions(cmd.Context(), l, op, args[1])
		if err != nil {
			return err
		}
		return emit(cmd, v, func(w io.Writer) { printVersions(w, v) })
	})
}

func printVersions(w io.Writer, v *diagnose.Versions) {
	linef(w, "%s  %s%s\n", v.Operation, v.Entity, prefixed(", of type ", v.EntityType))
	var rows [][]string
	for _, m := range v.Versions {
		rows = append(rows, []string{m.Version, setter(m)})
	}
	if rows == nil {
		linef(w, "It has no version, so any can run next.")
	} else {
		printTable(w, []string{"VERSION", "SET BY"}, rows)
	}
	section(w, "Changes", v.Changes, func(c diagnose.VersionChange) {
		var before []string
		for _, m := range c.Replaced {
			before = append(before, m.Version)
		}
		linef(w, "  %s  from %s to %s, by %s: %s", stamp(c.At), cmp.Or(strings.Join(before, " and "), "none"), cmp.Or(c.Version, "none"), c.Who, c.Why)
	})
}

func setter(m *diagnose.Mark) string {
	switch intent := m.Operation + " " + m.Key; {
	case m.Operation == "":
		return "an earlier release, for an unknown operation"
	case m.Gone:
		return m.Operation + ", by an intent whose history has gone"
	case m.Key == "":
		return "a person, for " + m.Operation
	case m.Observed:
		return intent + " (observed)"
	case m.HalfDone:
		return intent + " (half done)"
	default:
		return intent
	}
}
