package doctor

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/semel/semel/worker"
)

const (
	// shortRetention is less than a dead letter or a failed run often waits for a person.
	shortRetention = 7 * 24 * time.Hour
)

// Retention checks how long each operation keeps its keys.
func Retention(operations []worker.Operation) (findings []Finding) {
	for _, op := range operations {
		kept, retention := "for ever", cmp.Or(op.Retention, worker.Forever)
		if retention != worker.Forever {
			kept = fmt.Sprintf("%.5g days", retention.Hours()/24)
		}
		findings = append(findings, unless(retention < shortRetention, "retention of "+op.Name, kept, Warning,
			"%v: a run that is resubmitted, or a dead letter that is replayed, later than that runs again", retention))
	}
	return findings
}

// Deploy checks that a worker with these operations would start.
func Deploy(ctx context.Context, w *worker.Worker) Finding {
	const check = "names and keys"
	f, err := w.Forecast(ctx)
	if err != nil {
		return found(check, Unchecked, "%v", err)
	}
	var refusals []string
	for _, r := range f.Refusals {
		refusals = append(refusals, r.Message)
	}
	return unless(refusals != nil, check, "the file's fit the ledger", Failed, "`semel run` would refuse the file: %s", strings.Join(refusals, ". "))
}
