package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/bus/busadmin"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/doctor"
	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/worker"
)

// checkTimeout bounds the checks of the database, and those of the bus.
const checkTimeout = 20 * time.Second

type checkup struct {
	OK     bool             `json:"ok"`
	Checks []doctor.Finding `json:"checks"`
}

func newDoctorCommand(a *app) *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check the database, the bus and the work that waits", Args: cobra.NoArgs,
		Long: "Check the database, the bus and the work that waits. Nothing is changed, and no message is locked.\n" +
			"It fails where a guarantee does not hold or a worker could not work.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			report := checkup{Checks: a.examine(cmd)}
			report.OK = !slices.ContainsFunc(report.Checks, func(f doctor.Finding) bool {
				return f.Status == doctor.Failed || strict && f.Status != doctor.OK
			})
			return emitVerdict(cmd, report.OK, report, report.print)
		},
	}
	a.addScopeFlags(cmd)
	addJSONFlag(cmd)
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings, and on what could not be checked")
	return cmd
}

func (c checkup) print(w io.Writer) {
	var rows [][]string
	counts := map[doctor.Status]int{}
	for _, f := range c.Checks {
		rows = append(rows, []string{string(f.Status), f.Check, f.Detail})
		counts[f.Status]++
	}
	printTable(w, []string{"STATUS", "CHECK", "DETAIL"}, rows)
	linef(w, "\n%d ok, %s, %d failed, %d not checked.", counts[doctor.OK], counted(counts[doctor.Warning], "warning"), counts[doctor.Failed], counts[doctor.Unchecked])
}

func failedCheck(check string, err error) []doctor.Finding {
	return []doctor.Finding{{Check: check, Status: doctor.Failed, Detail: err.Error()}}
}

// examine goes on past each failure, so that one run shows all that is wrong.
func (a *app) examine(cmd *cobra.Command) []doctor.Finding {
	if err := a.require(); err != nil {
		return a.scrubbed(failedCheck("settings", err))
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), checkTimeout)
	defer cancel()
	defer time.AfterFunc(2*time.Second, func() {
		fmt.Fprintf(cmd.ErrOrStderr(), "Waiting for the database or the bus, for %v at most.\n", checkTimeout)
	}).Stop()

	file, ofFile := &opsfile.File{}, []doctor.Finding{{Check: "destinations and retention", Status: doctor.Unchecked, Detail: "there is no operations file; pass -f FILE"}}
	if a.operationsPath() != "" {
		if loaded, err := a.inspectFile(); err != nil {
			ofFile = failedCheck("operations file", err)
		} else {
			file, ofFile = loaded, doctor.Retention(loaded.Operations)
		}
	}
	scope := file.Scope
	if flag := cmd.Flag("scope"); flag.Changed {
		scope = flag.Value.String()
	}
	var ofDatabase, ofBus []doctor.Finding
	var all sync.WaitGroup
	defer file.Close()
	ofOthers := make([]doctor.Finding, len(file.Databases))
	for i, db := range file.Databases {
		all.Go(func() { ofOthers[i] = doctor.OtherDatabase(ctx, db) })
	}
	all.Go(func() {
		pool, err := a.openPool(ctx)
		if err != nil {
			ofDatabase = []doctor.Finding{doctor.NoWrites("database", err)}
			return
		}
		defer closePool(pool)
		ofDatabase = doctor.Database(ctx, &ledger.Ledger{Pool: pool, Scope: scope, Lease: a.Lease}, file.Policies, a.MaxBacklog)
		cfg := a.quietConfig(pool, file)
		cfg.Scope = scope
		if w, err := worker.New(cfg); err == nil { // Without a file there is none.
			ofDatabase = append(ofDatabase, doctor.Deploy(ctx, w))
		}
	})
	if err := a.checkBus(); err != nil {
		ofBus = failedCheck("bus", err)
	} else {
		ofBus = a.expectations(file, a.management()).Check(ctx, a.newBusClient)
	}
	all.Wait()
	return a.scrubbed(slices.Concat(ofDatabase, ofOthers, ofBus, ofFile))
}

func (a *app) scrubbed(findings []doctor.Finding) []doctor.Finding {
	for i, f := range findings {
		findings[i].Detail = strings.Join(strings.Fields(a.scrub(f.Detail)), " ")
	}
	return findings
}

func (a *app) expectations(file *opsfile.File, describe busadmin.Describe) doctor.Bus {
	return doctor.Bus{Describe: describe, Queue: a.Queue, Sessions: a.Sessions,
		Destinations: file.Destinations(), Window: a.DedupWindow, Lease: a.Lease, Resend: a.InDoubt == "resend"}
}
