package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/semel/semel/internal/oncall/doctor"
	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/outbox"
)

// startWait is the longest that a worker's start waits for the management API.
const startWait = time.Second

// serveGuarded is serve, unless a destination is seen to lack duplicate detection. An answer
// that takes longer than startWait does not hold up the start: it drains the worker when it comes.
func (a *app) serveGuarded(ctx context.Context, file *opsfile.File, log *slog.Logger) error {
	if a.InDoubt == "resend" {
		return a.serve(ctx, file, log)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var refusal error
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		asking, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		findings := a.expectations(file, a.management()).Deduplication(asking)
		refusal = refusalOf(findings)
		if refusal != nil {
			stop()
		} else if ctx.Err() == nil {
			a.logUnverified(log, findings)
		}
	}()
	select {
	case <-answered:
		if refusal != nil {
			return refusal
		}
	case <-time.After(startWait):
	}
	err := a.serve(ctx, file, log)
	stop()
	<-answered
	return cmp.Or(refusal, err)
}

func (a *app) logUnverified(log *slog.Logger, findings []doctor.Finding) {
	var checks []string
	var why string
	for _, f := range findings {
		if f.Status != doctor.OK {
			checks, why = append(checks, f.Check), f.Detail
		}
	}
	if checks != nil {
		log.Info("could not check "+strings.Join(checks, ", ")+"; make sure that it is on", "why", a.scrub(why))
	}
}

func refusalOf(findings []doctor.Finding) error {
	var all []error
	for _, f := range findings {
		if f.Status == doctor.Failed {
			all = append(all, fmt.Errorf("%s: %s", f.Check, f.Detail))
		}
	}
	return errors.Join(all...)
}

// windowReader reads the destinations' duplicate detection windows, where the rights allow.
// Its errors are stored with held rows, so they are scrubbed.
func (a *app) windowReader() outbox.WindowReader {
	client, unusable := a.newAdminClient()
	return func(ctx context.Context, destination string) (time.Duration, error) {
		if unusable != nil {
			// The SDK's error can quote the key.
			return 0, errors.New("the Service Bus settings give no access to the management API")
		}
		window, err := outbox.ServiceBusWindows(client)(ctx, destination)
		if err != nil {
			return 0, errors.New(a.scrub(err.Error()))
		}
		return window, nil
	}
}
