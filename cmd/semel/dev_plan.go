package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/internal/opsfile"
)

// unpublishedResults takes the results for which the file names no queue, so that dev can print them.
// It is not "results", where a receiver would get what it never will in production.
const unpublishedResults = "dev-unpublished-results"

// A devPlan is what the saved files ask for.
type devPlan struct {
	// file is nil if there is neither a worker nor a file.
	file     *opsfile.File
	bus      localbus.Config
	sessions bool
	window   time.Duration
}

// plan finds the mistakes that need no server to show.
func (d *dev) plan(ctx context.Context, saved savedFiles) (*devPlan, error) {
	p := &devPlan{sessions: d.Sessions}
	var fileErr error
	p.file, fileErr = d.parse(saved.operations)
	if err := errors.Join(fileErr, d.planBus(p, saved.bus)); err != nil {
		return nil, err
	}
	p.window = cmp.Or(d.statedWindow, shortestWindow(p.bus, p.file))
	if d.noWorker {
		return p, nil
	}
	if err := d.withWindow(d.statedWindow).checkLocalDestinations(ctx, p.file, p.bus); err != nil {
		return nil, err
	}
	for i, op := range p.file.Operations {
		p.file.Operations[i].Ledger = "" // The one local database runs them all.
		if op.Results == "" && p.file.Results == "" {
			p.file.Operations[i].Results = unpublishedResults
		}
	}
	if slices.Contains(p.file.Destinations(), unpublishedResults) {
		p.bus.Queues = append(p.bus.Queues, localbus.Queue{Name: unpublishedResults, DedupWindow: max(p.window, devWindow)})
	}
	return p, nil
}

// withWindow copies the settings, which a running worker reads.
func (d *dev) withWindow(window time.Duration) *app {
	a := *d.app
	a.DedupWindow = window
	return &a
}

func (d *dev) parse(saved savedFile) (*opsfile.File, error) {
	switch {
	case d.Operations == "" && d.noWorker:
		return nil, nil
	case d.Operations == "":
		return d.loadFile() // It says how to get one.
	case saved.err() != nil:
		return nil, fmt.Errorf("reading the operations file: %w", saved.err())
	}
	return opsfile.Parse(d.Operations, []byte(saved.text), opsfile.Options{AllowUnset: d.noWorker, Credential: d.credential, MaxAnswerBytes: d.MaxAnswerBytes})
}

func (d *dev) setupSQL(saved savedFile) (string, error) {
	if err := saved.err(); err != nil && (d.setup != "" || !saved.missing) {
		return "", fmt.Errorf("--setup takes a file of SQL: %w", err)
	}
	return opsfile.SetupSQL([]byte(saved.text)), nil
}
