package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/internal/local/conformance"
	"github.com/semel/semel/internal/oncall/doctor"
)

type conformReport struct {
	checkup
	// Local says that the checks ran on semel's own bus, and so say nothing of Azure.
	Local bool `json:"local"`
}

func newConformCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "conform", Short: "Check that a namespace behaves as semel expects", Args: cobra.NoArgs,
		Long: "Try locks, duplicate detection, sessions, dead letters and topics on the namespace. Each check makes a queue or\n" +
			"topic named semel-test-..., and removes it. That needs the role Azure Service Bus Data Owner, or a key with Manage.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.require(a.checkNamespace()); err != nil {
				return err
			}
			report, err := a.conform(cmd.Context(), cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			return emitVerdict(cmd, report.OK, report, report.print)
		},
	}
	addJSONFlag(cmd)
	return cmd
}

func (a *app) conform(ctx context.Context, progress io.Writer) (report conformReport, err error) {
	broker, premium := conformance.Broker(conformance.Local), false
	var all errgroup.Group
	report.Local = a.usesEmulator()
	if report.Local {
		fmt.Fprintln(progress, "A local bus has no management API, so the checks run on buses of their own. They say nothing of Azure.")
	} else {
		broker, premium, err = a.namespaceBroker(ctx)
		if err != nil {
			return report, fmt.Errorf("cannot manage the namespace; that needs the role Azure Service Bus Data Owner on it, or a key with Manage: %w", err)
		}
		// Together they would be throttled on Standard, and so would the namespace's other users.
		all.SetLimit(1)
		linef(progress, "Running %d checks on %s, one at a time.", len(conformance.Cases), a.busAddress())
	}
	report.Checks = make([]doctor.Finding, len(conformance.Cases))
	for i, c := range conformance.Cases {
		f := &report.Checks[i]
		*f = doctor.Finding{Check: c.Name, Status: doctor.OK}
		if premium && c.StandardOnly {
			f.Status, f.Detail = doctor.Unchecked, "it is about the Standard tier"
			continue
		}
		all.Go(func() error {
			if err := c.Run(ctx, broker); err != nil {
				f.Status, f.Detail = doctor.Failed, err.Error()
			}
			return ctx.Err()
		})
	}
	if all.Wait() != nil {
		return report, errors.New("interrupted")
	}
	report.Checks = a.scrubbed(report.Checks)
	report.OK = !slices.ContainsFunc(report.Checks, func(f doctor.Finding) bool { return f.Status == doctor.Failed })
	return report, nil
}

func (a *app) namespaceBroker(ctx context.Context) (broker conformance.Broker, premium bool, err error) {
	manager, err := a.newAdminClient()
	if err != nil {
		return nil, false, err
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	namespace, err := manager.GetNamespaceProperties(ctx, nil)
	return conformance.Namespace(manager, a.newBusClient), strings.EqualFold(namespace.SKU, "Premium"), err
}
