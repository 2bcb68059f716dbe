package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/diagnose"
)

func newLogCommand(a *app) *cobra.Command {
	var limit int
	var until time.Time
	cmd := &cobra.Command{Use: "log", Short: "List what people have done, with who and why, the latest first", Args: cobra.NoArgs}
	cmd.Flags().IntVar(&limit, "limit", 50, "show at most `N`")
	cmd.Flags().Var(timeFlag{&until}, "until", "only what was done before this time: "+timeForms)
	return a.onLedger(cmd, func(l *ledger.Ledger, _ []string) error {
		if limit < 1 || limit > diagnose.MaxLimit {
			return errors.New("--limit must be from 1 to 1000")
		}
		policies, err := a.policies()
		if err != nil {
			return err
		}
		entries, err := policies.Log(cmd.Context(), l, until, limit)
		if err != nil {
			return err
		}
		return emit(cmd, append([]ledger.Entry{}, entries...), func(w io.Writer) { printLog(w, entries, l.Scope) })
	})
}

func printLog(w io.Writer, entries []ledger.Entry, scope string) {
	if len(entries) == 0 {
		linef(w, "Nothing is on record in scope %q.", scope)
		return
	}
	var rows [][]string
	for _, e := range entries {
		what := strings.TrimSpace(e.Operation + " " + e.Key)
		if what == "" {
			what = fmt.Sprintf("%d of %d", e.Done, e.Done+e.Refused+e.Open)
		}
		rows = append(rows, []string{stamp(e.At), string(e.Verb), what, e.Who, cmp.Or(e.Why, "-")})
	}
	printTable(w, []string{"TIME", "ACT", "OF", "WHO", "WHY"}, rows)
}
