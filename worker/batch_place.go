package worker

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/cause"
	"github.com/semel/semel/internal/ledger"
)

// An arrival is recorded under the lock of its own key, unless its work turns out to be
// stored elsewhere. Its job then moves there. Nobody creates an intent under another
// name, recipe or form of a time, so those keys can be looked up without their locks.

var errOldRecipe = errors.New("another key recipe or name is in force")

// A place is where an arrival's job goes. It is zero for the arrival's own key.
type place struct {
	// joins is the intent under rt and key that it repeats. same says that it is known not to conflict.
	joins uuid.UUID
	same  bool
	rt    *runtime
	// key, without joins, is the one that it takes because other work has its own.
	key string
}

// aim points a job at the arrival's place.
func (a *arrival) aim(j *job) {
	j.rt, j.lane, j.key, j.entity, j.alsoKey = a.rt, a.rt.arrivalLane, a.key.Stored, a.entity.Stored, ""
	switch p := a.place; {
	case p.joins != uuid.Nil:
		j.rt, j.lane, j.key, j.entity = p.rt, p.rt.progressLane, p.key, ""
	case p.key != "":
		j.key, j.alsoKey = p.key, a.key.Stored
	}
}

// keptUnder is the name to store it under for another replica. The one that it asks for may never have been served.
func (a *arrival) keptUnder() string {
	if a.rt == nil {
		return a.name
	}
	return a.rt.name
}

// search is what the batch's arrivals must look for beside their own intents.
func (b *batch) search() ledger.Search {
	s := ledger.Search{In: b.keyspace}
	for _, e := range b.entries {
		a, ok := e.kind.(*arrival)
		if !ok || a.place.joins != uuid.Nil || !s.In.MayHaveReceipts() {
			continue
		}
		s.Intents = s.Intents || !s.In.Single() || a.key.HasTime && s.In.OldTimes
		for _, c := range a.candidatesIn(s.In) {
			s.Keys = append(s.Keys, c.Stored)
		}
	}
	return s
}

// refreshKeyspace has the arrivals tried again if they were looked up by a keyspace that has changed.
func (b *batch) refreshKeyspace(ctx context.Context) error {
	if b.keyspace == nil || b.keyspace.KeyRevision == b.tx.KeyRevision || b.tx.Successor != "" {
		return nil
	}
	fresh, err := b.tx.Keyspace(ctx)
	if err != nil {
		return err
	}
	b.rt.keyspace.Store(fresh)
	for _, e := range b.entries {
		_, arrives := e.kind.(*arrival)
		e.moved = arrives
	}
	return nil
}

// searchesAll reports whether the operation has every name and recipe that the keyspace's work is found by.
// A replica that is older than a change, and than its reversal, does not.
func (rt *runtime) searchesAll(k *ledger.Keyspace) bool {
	for _, r := range k.Recipes {
		if r.ReliedOn && !rt.op.hasRecipe(r.Text) {
			return false
		}
	}
	return len(k.Names) == len(rt.former)+1
}

// findPlace finds where the arrival belongs, and reports whether the job is there and has an intent to make or repeat.
func (b *batch) findPlace(a *arrival, e *entry) bool {
	found := b.tx.Intents[e.key]
	var to place
	switch {
	case a.place.joins != uuid.Nil && found != nil && found.ID == a.place.joins:
		return true
	case a.place.joins != uuid.Nil:
		// The intent has shrunk to a receipt meanwhile, so the search starts again.
	case b.tx.KeyRecipe != a.op.recipe || b.tx.Rekeying || b.tx.Successor != "" || !b.rt.searchesAll(b.keyspace):
		e.err = errOldRecipe
		return false
	case !b.keyspace.MayHaveReceipts(), b.keyspace.Single() && found != nil:
		return true
	default:
		hit, kin, taken := b.nearest(a)
		switch {
		case kin == unrelated && taken:
			to.key = a.op.rule.Apart(a.key, a.op.recipe).Stored
		case kin == unrelated:
		case kin < sameKey || hit.IsReceipt():
			e.hit, e.kinship = hit, kin
			return false
		case found != nil && found.ID == hit.Intent:
			a.place.same = kin > sameKey
			return true
		default:
			to = place{hit.Intent, kin > sameKey, b.rt.under(hit.Operation), hit.Key}
		}
		if to == a.place {
			return true
		}
	}
	a.place, e.moved = to, true
	return false
}

// answerFromReceipt deals with an arrival whose work has no history left, or that cannot be told from such work.
func (b *batch) answerFromReceipt(e *entry, a *arrival, asked map[uuid.UUID]bool) {
	a.cause = cause.Why(cause.Seen{Origin: a.in.Origin, Run: a.run}, []cause.Seen{{}}).Cause
	c := ledger.Copy{Of: e.hit, Cause: string(a.cause), Conflict: e.kinship < sameKey}
	e.receipt = Receipt{Result: b.rt.resultOfReceipt(&e.hit, a.key.Stored), Duplicate: true}
	e.receipt.Correlation = a.env.Correlation
	var conflict *Refusal
	if c.Conflict {
		conflict = a.conflictOf(e.kinship, nil)
		e.err = conflict
	}
	if to := a.waiter; to != nil && !asked[to.Asker] {
		asked[to.Asker], c.Asker = true, to.Asker
		if c.Conflict {
			b.writes.Messages = append(b.writes.Messages, b.rt.refusalReply(a.key.Stored, conflict, *to))
		} else {
			b.writes.Messages = append(b.writes.Messages, b.rt.replyWith(e.receipt, *to, messageID(to.Asker, "receipt")))
		}
	}
	b.writes.Copies = append(b.writes.Copies, c)
}
