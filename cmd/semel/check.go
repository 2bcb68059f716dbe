package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/oncall/keycheck"
	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/internal/sqlrun"
)

// A checkReport is all that check found.
type checkReport struct {
	OK         bool   `json:"ok"`
	File       string `json:"file"`
	Operations int    `json:"operations"`
	// Prepared counts the SQL statements that their databases accepted.
	Prepared int `json:"prepared"`
	// Alone lists the steps whose SQL shares no transaction. It needs a database.
	Alone []aloneStep `json:"alone,omitempty"`
	// Compared says that the file was compared with a migrated ledger.
	Compared bool              `json:"compared"`
	Misfits  []misfit          `json:"misfits,omitempty"`
	Problems []opsfile.Problem `json:"problems"`
	Warnings []opsfile.Problem `json:"warnings"`
	Messages []keycheck.Sample `json:"messages,omitempty"`
}

// An aloneStep is a reason that a step, or its undo, runs alone.
type aloneStep struct {
	opsfile.Position
	Operation string `json:"operation"`
	Step      string `json:"step"`
	Reason    string `json:"reason"`
}

type check struct {
	*app
	messages, subject string
	strict            bool
	report            checkReport
}

func newCheckCommand(a *app) *cobra.Command {
	c := &check{app: a, report: checkReport{Problems: []opsfile.Problem{}, Warnings: []opsfile.Problem{}}}
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Find the mistakes in an operations file, and try its keys on samples",
		Long: "Report all of an operations file's mistakes. With SEMEL_DATABASE_URL, also have Postgres prepare\n" +
			"each SQL statement, say which steps run alone and why, and say what a deploy of the file would do.\n" +
			"Each other database whose url is set compiles its own statements. Nothing is run, written or sent.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			a.Operations = cmp.Or(strings.Join(args, ""), a.Operations)
			if err := c.run(cmd); err != nil {
				return err
			}
			r := &c.report
			r.OK = len(r.Problems) == 0 && (!c.strict || len(r.Warnings) == 0)
			return emitVerdict(cmd, r.OK, r, c.print)
		},
	}
	a.addFileFlag(cmd)
	cmd.Flags().StringVar(&c.messages, "messages", "", "a `FILE` of sample messages, as JSON or JSON Lines; - is standard input")
	cmd.Flags().StringVar(&c.subject, "subject", "", "the samples' Subject, which names the operation if a body does not")
	cmd.Flags().BoolVar(&c.strict, "strict", false, "fail on warnings too")
	addJSONFlag(cmd)
	return cmd
}

func (c *check) run(cmd *cobra.Command) error {
	c.report.File = c.operationsPath()
	file, err := c.inspectFile()
	if problems, ok := errors.AsType[opsfile.Problems](err); ok {
		c.report.Problems = problems
		return nil
	}
	if err := c.require(err); err != nil {
		return err
	}
	c.report.Operations = len(file.Operations)
	c.report.Problems, c.report.Warnings = append(c.report.Problems, file.Doubts...), append(c.report.Warnings, file.Warnings...)
	if c.DatabaseURL != "" {
		if err := c.onDatabase(cmd.Context(), file); err != nil {
			at := file.Where("")
			if len(file.Statements) > 0 {
				at = file.Statements[0].Position
			}
			c.fail(at, c.scrub(err.Error()), "to check the rest without a database, unset SEMEL_DATABASE_URL")
		}
	}
	defer file.Close()
	for _, db := range file.Databases {
		c.onOtherDatabase(cmd.Context(), db, file.Statements)
	}
	if c.messages == "" {
		return nil
	}
	return c.trySamples(cmd, file)
}

func (c *check) fail(at opsfile.Position, message, hint string) {
	c.report.Problems = append(c.report.Problems, opsfile.Problem{Position: at, Message: message, Hint: hint})
}

func (c *check) onDatabase(ctx context.Context, file *opsfile.File) error {
	pool, err := c.openPool(ctx)
	if err == nil {
		defer pool.Close()
		err = c.prepare(ctx, pool, file.Statements)
	}
	if err != nil {
		return fmt.Errorf("the SQL was not checked: %w", err)
	}
	if err := c.forecast(ctx, pool, file); err != nil {
		return fmt.Errorf("the file was not compared with the ledger: %w", err)
	}
	return nil
}

func (c *check) prepare(ctx context.Context, pool *pgxpool.Pool, statements []opsfile.Statement) error {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	for _, s := range statements {
		if s.Database != nil {
			continue
		}
		found, err := sqlrun.Inspect(ctx, conn.Conn(), s.SQL)
		refusal, refused := errors.AsType[*pgconn.PgError](err)
		switch {
		case refused:
			c.fail(s.Position, fmt.Sprintf("Postgres refuses step %s of %s: %s (SQLSTATE %s)", s.Step, s.Operation, refusal.Message, refusal.Code),
				sqlHint(s, refusal))
		case err != nil:
			return err
		default:
			c.report.Prepared++
			c.note(s, found)
		}
	}
	return nil
}

// note reports what the catalog shows about a statement.
func (c *check) note(s opsfile.Statement, found sqlrun.Inspection) {
	if found.Escape != "" {
		c.fail(s.Position, fmt.Sprintf("step %s of %s cannot run: %s", s.Step, s.Operation, found.Escape), sqlrun.EscapeCure)
		return
	}
	if found.RepeatedColumn != "" && s.Last {
		c.report.Warnings = append(c.report.Warnings, opsfile.Problem{Position: s.Position,
			Message: "this returns two columns named " + found.RepeatedColumn + ", and fails where they differ", Hint: "give each a name of its own with AS"})
	}
	step := aloneStep{s.Position, s.Operation, s.Step, found.Alone}
	if s.Batch == opsfile.BatchNever {
		step.Reason = "it says batch: false"
	}
	listed := slices.ContainsFunc(c.report.Alone, func(a aloneStep) bool {
		return a.Operation == step.Operation && a.Step == step.Step && a.Reason == step.Reason
	})
	if step.Reason != "" && s.Batch != opsfile.BatchAlways && !listed {
		c.report.Alone = append(c.report.Alone, step)
	}
}

func sqlHint(s opsfile.Statement, refusal *pgconn.PgError) string {
	if strings.Contains(refusal.Message, "$") && len(s.Args) > 0 {
		var names []string
		for i, name := range s.Args {
			names = append(names, fmt.Sprintf("$%d is @%s", i+1, name))
		}
		return strings.Join(names, ", ") + "; to give one a type, write @name::text"
	}
	return cmp.Or(refusal.Hint, "correct the statement, or check that SEMEL_DATABASE_URL names the database that has your tables")
}

func (c *check) trySamples(cmd *cobra.Command, file *opsfile.File) error {
	in, name, err := openInput(cmd, c.messages)
	if err != nil {
		return fmt.Errorf("--messages: %w", err)
	}
	defer in.Close()
	at := func(line int) opsfile.Position { return opsfile.Position{File: name, Line: line, Column: 1} }
	checker := keycheck.New(file.Operations, cmp.Or(c.subject, file.DefaultOperation))
	for m, err := range envelope.ReadFile(in, c.MaxBodyBytes) {
		if bad, ok := errors.AsType[*envelope.LineError](err); ok {
			c.fail(at(bad.Line), bad.Cause, "")
			return nil
		}
		if err := cmp.Or(err, cmd.Context().Err()); err != nil {
			return err
		}
		sample, warnings := checker.Add(m.Line, m.Body)
		c.report.Messages = append(c.report.Messages, sample)
		if sample.Refusal != "" {
			c.fail(at(m.Line), "this would be dead-lettered as "+sample.Refusal, "")
		}
		for _, w := range warnings {
			c.report.Warnings = append(c.report.Warnings, opsfile.Problem{Position: at(m.Line), Message: w.Message, Hint: w.Hint})
		}
	}
	if len(c.report.Messages) == 0 {
		c.fail(at(1), "there is no message here", "write one JSON object on each line")
	}
	return nil
}

func (c *check) print(w io.Writer) {
	r := c.report
	if len(r.Messages) > 0 {
		var rows [][]string
		for _, m := range r.Messages {
			outcome := string(m.Outcome)
			if m.Of != 0 {
				outcome += fmt.Sprintf(" (line %d)", m.Of)
			}
			rows = append(rows, []string{fmt.Sprint(m.Line), m.Operation, m.Key, m.Entity, outcome})
		}
		printTable(w, []string{"LINE", "OPERATION", "KEY", "ENTITY", "OUTCOME"}, rows)
		fmt.Fprintln(w)
	}
	for _, a := range r.Alone {
		fmt.Fprintln(w, safe(fmt.Sprintf("%s: step %s of %s runs alone: %s", a.Position, a.Step, a.Operation, a.Reason)))
	}
	printProblems(w, "", r.Problems)
	printProblems(w, "warning: ", r.Warnings)
	if len(r.Problems) > 0 {
		fmt.Fprintf(w, "Found %s and %s.\n", counted(len(r.Problems), "mistake"), counted(len(r.Warnings), "warning"))
		return
	}
	fmt.Fprintf(w, "%s is valid: %s", safe(r.File), counted(r.Operations, "operation"))
	if c.DatabaseURL != "" || r.Prepared > 0 {
		fmt.Fprintf(w, ", %s prepared", counted(r.Prepared, "SQL statement"))
	}
	if len(r.Warnings) > 0 {
		fmt.Fprintf(w, ", %s", counted(len(r.Warnings), "warning"))
	}
	fmt.Fprintln(w, ".")
	if c.DatabaseURL == "" {
		fmt.Fprintln(w, "Set SEMEL_DATABASE_URL to have Postgres check its SQL too.")
	} else if !r.Compared {
		fmt.Fprintln(w, "Run `semel migrate` to have it compared with the ledger too.")
	}
}

func printProblems(w io.Writer, label string, problems []opsfile.Problem) {
	for _, p := range problems {
		p.Message = label + p.Message
		fmt.Fprintln(w, safeLines(p.String()))
	}
}
