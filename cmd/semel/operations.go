package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/worker"
)

const defaultFile = "semel.yaml"

// addFileFlag gives cmd and its subcommands -f, which overrides SEMEL_OPERATIONS.
func (a *app) addFileFlag(cmd *cobra.Command) {
	cmd.PersistentFlags().StringVarP(&a.Operations, "file", "f", a.Operations, "the operations `FILE`; else SEMEL_OPERATIONS, else ./"+defaultFile)
}

// addScopeFlags gives cmd and its subcommands --scope and -f, for the scope method.
func (a *app) addScopeFlags(cmd *cobra.Command) {
	a.addFileFlag(cmd)
	cmd.PersistentFlags().String("scope", "", "the `SCOPE` to work in; else that of the operations file, if there is one")
}

// operationsPath returns the operations file's path, or "" if there is none.
func (a *app) operationsPath() string {
	if _, err := os.Stat(defaultFile); err != nil {
		return a.Operations
	}
	return cmp.Or(a.Operations, defaultFile)
}

// loadFile loads the operations file for a command that runs its steps.
func (a *app) loadFile() (*opsfile.File, error) { return a.load(false) }

// inspectFile loads it for a command that calls no target, and so needs none of their variables.
func (a *app) inspectFile() (*opsfile.File, error) { return a.load(true) }

// optionalFile is inspectFile for a command that also works without a file. It then returns nil.
func (a *app) optionalFile() (*opsfile.File, error) {
	if a.operationsPath() == "" {
		return nil, nil
	}
	return a.inspectFile()
}

func (a *app) load(allowUnset bool) (*opsfile.File, error) {
	path := a.operationsPath()
	if path == "" {
		return nil, badSetting("SEMEL_OPERATIONS", fmt.Sprintf("is not set and there is no ./%s; set it, pass -f FILE, or write a file with `semel init`", defaultFile))
	}
	options := opsfile.Options{AllowUnset: allowUnset, Credential: a.credential, MaxAnswerBytes: a.MaxAnswerBytes}
	if path == a.jobFile && a.jobFileText != "" {
		return opsfile.Parse(path, []byte(a.jobFileText), options)
	}
	return opsfile.Load(path, options)
}

// scope is --scope, else the file's scope, else empty.
func (a *app) scope(cmd *cobra.Command) (string, error) {
	if flag := cmd.Flag("scope"); flag != nil && flag.Changed {
		return flag.Value.String(), nil
	}
	file, err := a.optionalFile()
	if err != nil {
		return "", fmt.Errorf("cannot tell the scope; pass --scope, or put this right:\n%w", err)
	}
	if file == nil {
		return "", nil
	}
	return file.Scope, nil
}

// redactingFile is optionalFile for a command that needs the file only for its redact paths.
func (a *app) redactingFile() (*opsfile.File, error) {
	file, err := a.optionalFile()
	if err != nil {
		return nil, fmt.Errorf("cannot tell what the operations file redacts; put this right, or run the command without the file:\n%w", err)
	}
	return file, nil
}

// policies returns what the operations file, if there is one, adds to the ledger's redact paths.
func (a *app) policies() (diagnose.Policies, error) {
	file, err := a.redactingFile()
	if file == nil {
		return nil, err
	}
	return file.Policies, nil
}

// openScope connects to the ledger in the command's scope. The caller closes its pool.
func (a *app) openScope(cmd *cobra.Command) (*ledger.Ledger, error) {
	scope, err := a.scope(cmd)
	if err != nil {
		return nil, err
	}
	pool, err := a.openLedger(cmd.Context())
	if err != nil {
		return nil, err
	}
	return &ledger.Ledger{Pool: pool, Scope: scope, Lease: a.Lease}, nil
}

// onLedger makes a command of run, with --json, --scope and -f.
func (a *app) onLedger(cmd *cobra.Command, run func(l *ledger.Ledger, args []string) error) *cobra.Command {
	a.addScopeFlags(cmd)
	addJSONFlag(cmd)
	return a.runOnLedger(cmd, run)
}

// runOnLedger is onLedger for a command whose parent has those flags.
func (a *app) runOnLedger(cmd *cobra.Command, run func(l *ledger.Ledger, args []string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		l, err := a.openScope(cmd)
		if err != nil {
			return err
		}
		defer l.Pool.Close()
		return run(l, args)
	}
	return cmd
}

// workerConfig joins the file and the settings. It leaves out ServiceBus and Queue, so a worker
// made from it as it is only touches the database.
func (a *app) workerConfig(pool *pgxpool.Pool, file *opsfile.File, log *slog.Logger) worker.Config {
	return worker.Config{
		Pool: pool, Logger: log, Input: a.input(), Release: currentBuild().Version,
		Scope: file.Scope, Operations: file.Operations, DefaultOperation: file.DefaultOperation,
		Results: file.Results, OnResult: file.OnResult, ReplyTo: file.ReplyTo,
		DedupWindow: a.DedupWindow, ResendInDoubt: a.InDoubt == "resend",
		Lease: a.Lease, ShutdownGrace: a.ShutdownGrace, DeployWait: a.DeployWait,
		MaxBodyBytes: a.MaxBodyBytes, MaxDepth: a.MaxDepth, MaxRunning: a.MaxRunning, MaxBacklog: a.MaxBacklog,
		MaxIntentBytes: a.MaxIntentBytes,
	}
}

// quietConfig is workerConfig without a log.
func (a *app) quietConfig(pool *pgxpool.Pool, file *opsfile.File) worker.Config {
	return a.workerConfig(pool, file, slog.New(slog.DiscardHandler))
}
