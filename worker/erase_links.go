package worker

import (
	"context"
	"slices"

	"github.com/semel/semel/internal/ledger"
)

// An intent passes its values on to those that it starts or wakes. Where their operation has
// no subject, only the link says whose they are. So they are erased with it, and before it.

// A generation holds intents by operation.
type generation map[string][]ledger.Ref

func (e *erasure) hasSubject(operation string) bool {
	declared := slices.ContainsFunc(e.served, func(s ledger.Served) bool { return s.Name == operation && s.Subject != "" })
	return declared || e.ops[operation] != nil && e.ops[operation].Subject.Read != nil
}

// descend returns the intents that were meant, then those that they led to, and so on.
func (e *erasure) descend(ctx context.Context, meant generation) (all []generation, _ error) {
	e.reachedFrom = map[intentKey]intentKey{}
	for operation, refs := range meant {
		for _, r := range refs {
			e.reachedFrom[intentKey{operation, r.Key}] = intentKey{}
		}
	}
	for next := meant; len(next) > 0; {
		all, next = append(all, next), generation{}
		for operation, refs := range all[len(all)-1] {
			followers, err := e.ledger.Followers(ctx, operation, refs)
			if err != nil {
				return nil, err
			}
			for _, f := range followers {
				key := intentKey{f.Operation, f.Key}
				if _, seen := e.reachedFrom[key]; !seen && !e.hasSubject(f.Operation) {
					e.reachedFrom[key], next[f.Operation] = intentKey{operation, f.From}, append(next[f.Operation], ledger.Ref{Key: f.Key, Entity: f.Entity})
				}
			}
		}
	}
	return all, nil
}

// startedByErased reports whether a deferred message comes of an intent that is being erased, and has no subject of its own.
func (e *erasure) startedByErased(d ledger.Deferred) bool {
	if d.Parent == nil || e.hasSubject(d.Operation) {
		return false
	}
	parent := intentKey{d.Parent.From.Operation, d.Parent.From.Key}
	_, erased := e.reachedFrom[parent]
	if erased && !d.Refused {
		e.needed[parent] = true
	}
	return erased
}

// eraseGeneration erases the intents, except one whose links a later try would need, or whose signal unfinished work may need.
func (e *erasure) eraseGeneration(ctx context.Context, g generation) error {
	raisers := map[intentKey]bool{}
	for operation, refs := range g {
		found, err := e.ledger.Raisers(ctx, operation, refs)
		if err != nil {
			return err
		}
		for _, r := range found {
			raisers[intentKey{operation, r.Key}] = r.Awaited
		}
	}
	before := len(e.Left)
	// Those with signals come last, when it is known whether anything else is left.
	for _, raising := range []bool{false, true} {
		othersLeft := len(e.Left) > 0
		for _, s := range e.served {
			ready := slices.DeleteFunc(slices.Clone(g[s.Name]), func(r ledger.Ref) bool {
				awaited, raises := raisers[intentKey{s.Name, r.Key}]
				switch {
				case raises != raising:
				case e.needed[intentKey{s.Name, r.Key}]:
					e.Left = append(e.Left, Left{s.Name, r.Key, "it led to work that is left, and is erased with that"})
				case raises && (awaited || othersLeft):
					e.Left = append(e.Left, Left{s.Name, r.Key, "unfinished work may need its signal; let that end"})
				default:
					return false
				}
				return true
			})
			if err := e.eraseIntents(ctx, s, ready); err != nil {
				return err
			}
		}
	}
	for _, left := range e.Left[before:] {
		e.needed[e.reachedFrom[intentKey{left.Operation, left.Key}]] = true
	}
	return nil
}
