package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/bus/busadmin"
	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/internal/local/localstack"
	"github.com/semel/semel/internal/opsfile"
)

// devWindow is the duplicate detection window of the queues that dev makes.
const devWindow = 10 * time.Minute

func (d *dev) planBus(p *devPlan, saved savedFile) (err error) {
	if d.busConfig == "" {
		destinations := []string{"results", "replies"}
		if p.file != nil {
			destinations = append(destinations, p.file.Destinations()...)
		}
		p.bus = localstack.Entities(d.Queue, d.Sessions, cmp.Or(d.statedWindow, devWindow), destinations...)
		return nil
	}
	if err := saved.err(); err != nil {
		return fmt.Errorf("--bus-config: %w", err)
	}
	p.bus, err = localbus.ReadEmulatorConfig([]byte(saved.text))
	if err != nil {
		return fmt.Errorf("%s: %w", d.busConfig, err)
	}
	inputs := localstack.Inputs(p.bus)
	sessions, found := inputs[strings.ToLower(d.Queue)]
	if found {
		p.sessions = sessions
	} else if !d.noWorker {
		return badSetting("SEMEL_QUEUE", fmt.Sprintf("is %q, and %s has only %q", d.Queue, d.busConfig, slices.Sorted(maps.Keys(inputs))))
	}
	return nil
}

// dedupWindows has the window of each queue and topic, by its name in lower case.
func dedupWindows(bus localbus.Config) map[string]time.Duration {
	windows := map[string]time.Duration{}
	for _, q := range bus.Queues {
		windows[strings.ToLower(q.Name)] = q.DedupWindow
	}
	for _, t := range bus.Topics {
		windows[strings.ToLower(t.Name)] = t.DedupWindow
	}
	return windows
}

func hasEntity(bus localbus.Config, name string) bool {
	_, has := dedupWindows(bus)[strings.ToLower(name)]
	return has
}

// shortestWindow is what dev states for its bus, which has no management API: the shortest window among
// the file's destinations, or with none named, among all that have one. Zero states nothing.
func shortestWindow(bus localbus.Config, file *opsfile.File) time.Duration {
	var destinations []string
	if file != nil {
		destinations = file.Destinations()
	}
	var windows []time.Duration
	for name, window := range dedupWindows(bus) {
		named := slices.ContainsFunc(destinations, func(d string) bool { return strings.EqualFold(d, name) })
		if named || len(destinations) == 0 && window > 0 {
			windows = append(windows, window)
		}
	}
	if len(windows) == 0 {
		return 0
	}
	return slices.Min(windows)
}

// checkLocalDestinations gives run's refusal for a local bus that is about to start.
func (a *app) checkLocalDestinations(ctx context.Context, file *opsfile.File, bus localbus.Config) error {
	windows := dedupWindows(bus)
	return refusalOf(a.expectations(file, func(_ context.Context, name string) (*busadmin.Entity, error) {
		if window, has := windows[strings.ToLower(name)]; has {
			return &busadmin.Entity{Window: window}, nil
		}
		return nil, nil
	}).Deduplication(ctx))
}
