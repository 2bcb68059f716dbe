package diagnose

import (
	"context"
	"time"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
)

// A receiptError is what [Find] gives for a key of which only a receipt is left.
type receiptError struct{ *ledger.Hit }

func (e receiptError) Error() string {
	return "only a receipt is left of that key, so there is nothing to decide"
}

func (receiptError) Unwrap() error { return ErrNotFound }

func explainReceipt(op ledger.Served, h *ledger.Hit) *Explanation {
	e := &Explanation{
		Scope: op.Scope, Owner: op.Owner, Receipt: true,
		Summary: Summary{
			Ref: Ref{op.Name, h.Key}, State: machine.Completed, Round: h.Round,
			Observed: h.Ending == ledger.EndedObserved, Superseded: h.Ending == ledger.EndedSuperseded,
		},
		Status: "Its history has passed, or was erased. Only a receipt is left, by which a copy is still a duplicate.",
		Chain:  []Trigger{}, Arrivals: []Arrival{}, Duplicates: []CauseCount{}, Steps: []Step{}, Attempts: []Attempt{},
		Downstream: []Downstream{}, Decisions: []machine.Decision{}, Next: []Option{},
	}
	switch h.Ending {
	case ledger.EndedCancelled:
		e.State, e.Reason = machine.FailedFinal, machine.Cancelled
	case ledger.EndedImported:
		e.Status = "Its key was imported, so a message with it is a duplicate whatever it holds."
	}
	if op.Retention.Expired(time.Since(h.At)) {
		e.Status = "Its retention has passed, so a copy would run again."
	}
	e.note("It last arrived, ended or was imported at %s.", h.At.UTC().Format(time.RFC3339))
	return e
}

// Receipts returns the operations in which a whole key has a receipt, and nothing more.
func Receipts(ctx context.Context, l *ledger.Ledger, operations []string, key string) (found []Ref, _ error) {
	for _, name := range operations {
		k, err := l.Keyspace(ctx, name)
		if err != nil {
			return nil, err
		}
		hit, err := l.Seek(ctx, k, verbatim(key))
		if err != nil {
			return nil, err
		}
		if hit != nil && hit.IsReceipt() {
			found = append(found, Ref{name, verbatim(key)})
		}
	}
	return found, nil
}
