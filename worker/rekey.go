package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
)

// A Rekeying says how to put a new key recipe in force.
type Rekeying struct {
	// DryRun reports what would happen, and changes nothing.
	DryRun bool
	// Forget accepts that the events of Rekeyed.Lost would run again.
	Forget bool
	// Progress, if set, is told now and then how many intents have been read. Each is read up to three times.
	Progress func(read int)
}

// Rekeyed is what came, or would come, of a [Rekeying].
type Rekeyed struct {
	// Before and After are the recipes in force.
	Before string `json:"before"`
	After  string `json:"after"`
	// Intents counts those that have a key under the new recipe.
	Intents int `json:"intents"`
	// Previous counts the keys that have no message to make one from, and protect through PreviousKeys. Lost counts the rest.
	Previous int `json:"previous"`
	Lost     int `json:"lost"`
	// Merged counts the intents that share their new key with an earlier one, and Merges shows the first hundred. Only a dry run finds them.
	Merged int     `json:"merged"`
	Merges []Merge `json:"merges,omitempty"`
	// Parked are the keys of such intents that had not begun, and now wait for a person.
	Parked []string `json:"parked,omitempty"`
}

// A Merge is two stored keys that are one under the new recipe.
type Merge struct {
	Key  string `json:"key"`
	Into string `json:"into"`
}

const shownMerges = 100

// ErrWouldForget matches the error for a recipe under which stored keys would no longer protect.
var ErrWouldForget = errors.New("keys would no longer protect")

// AcceptKeys is [Worker.Rekey] with no options.
func (w *Worker) AcceptKeys(ctx context.Context, operation string) error {
	_, err := w.Rekey(ctx, operation, Rekeying{})
	return err
}

// Rekey puts this worker's key recipe for an operation in force, and gives each stored
// message its key under it. Replicas on the old recipe then stop recording, and
// keep what they receive for the new ones. The worker need not be running.
//
// It is safe under traffic, and resumes if it was cut off. Once it has begun, replicas of
// semel from before receipts record nothing more.
func (w *Worker) Rekey(ctx context.Context, operation string, how Rekeying) (Rekeyed, error) {
	d, rt, err := w.surveyFor(ctx, operation)
	if err != nil {
		return Rekeyed{}, err
	}
	r := &rekeying{Rekeying: how, w: w, op: rt.op, in: w.ledger.Rekeying(rt.storedNames(), rt.op.recipe)}
	r.Before, r.After = rt.op.recipe, rt.op.recipe
	for _, k := range d.family(rt.op) {
		r.protecting = append(r.protecting, k.ReliedOn...)
		if k.Successor == "" && k.KeyRecipe != rt.op.recipe {
			r.Before, r.protecting = k.KeyRecipe, append(r.protecting, k.KeyRecipe)
		}
	}
	switch {
	case d.recipeRefusal(rt.op) != "":
		err = r.run(ctx, rt)
	case !how.DryRun:
		// An earlier try may have been cut off, and then given up.
		err = errors.Join(r.in.Reopen(ctx), w.enrol(ctx, d, rt), w.ledger.Propose(ctx, rt.name, ""))
	}
	return r.Rekeyed, err
}

// surveyFor is survey for a command about one operation, which must not get round a refusal of its name.
func (w *Worker) surveyFor(ctx context.Context, operation string) (*deploy, *runtime, error) {
	d, err := w.survey(ctx)
	if err != nil {
		return nil, nil, err
	}
	rt := w.find(operation)
	if rt == nil {
		return nil, nil, fmt.Errorf("there is no operation %q; there are: %s", operation, strings.Join(w.names, ", "))
	}
	if len(d.family(rt.op)) > 0 && d.linked(rt.op) {
		return d, rt, nil
	}
	return d, rt, refusalError(d.nameRefusals())
}

// A rekeying is the state of one call of Rekey.
type rekeying struct {
	Rekeying
	Rekeyed
	w  *Worker
	op *operation
	in *ledger.Rekeying
	// protecting are the other recipes whose keys protect so far, and reliedOn those that go on doing so.
	protecting, reliedOn []string
	read                 int
	// unfinished are the intents that have an alias, and may yet run.
	unfinished []ledger.Alias
}

// run first counts the keys without writing, so that a refusal leaves no guard behind. It makes most
// aliases while the old recipe is in force, so that recording stops only for the last pass.
func (r *rekeying) run(ctx context.Context, rt *runtime) error {
	if r.DryRun || !r.Forget {
		if err := r.pass(ctx, false); err != nil || r.DryRun {
			return err
		}
	}
	if err := r.w.addToLedger(ctx, rt); err != nil {
		return err
	}
	if err := r.in.Prepare(ctx); err != nil {
		return err
	}
	if err := r.pass(ctx, true); err != nil {
		return err
	}
	if err := r.switchOver(ctx); err != nil {
		return errors.Join(err, r.in.Reopen(context.WithoutCancel(ctx)))
	}
	return nil
}

func (r *rekeying) switchOver(ctx context.Context) error {
	if err := r.in.Close(ctx); err != nil {
		return err
	}
	if err := r.pass(ctx, true); err != nil {
		return err
	}
	for _, i := range r.unfinished {
		if err := cmp.Or(r.in.Hold(ctx), r.parkTwin(ctx, i)); err != nil {
			return err
		}
	}
	return r.in.Finish(ctx, r.reliedOn)
}

// pass counts all keys anew. If store is set, it gives the intents that lack one their alias.
func (r *rekeying) pass(ctx context.Context, store bool) error {
	r.Intents, r.Previous, r.Lost, r.reliedOn, r.unfinished = 0, 0, 0, nil, nil
	var aliases []ledger.Alias
	first, left := map[envelope.Digest]string{}, map[string]int{}
	err := r.in.Walk(ctx, func(i *ledger.Keyed) {
		r.read++
		alias, keyed := ledger.Alias{ID: i.ID, Operation: i.Operation, Key: i.Key, Keying: ledger.Keying{Digest: i.Digest}}, i.Done
		if !keyed && i.Body != nil {
			alias.Keying, keyed = r.op.keying(i.Body, i.Properties)
		}
		if !keyed {
			left[i.Recipe]++
			return
		}
		r.Intents++
		if store && !i.Done {
			aliases = append(aliases, alias)
		}
		if slices.Contains(ledger.Unfinished, i.Standing) {
			r.unfinished = append(r.unfinished, alias)
		}
		if r.DryRun {
			r.noteMerge(first, alias)
		}
	}, func() error {
		if r.Progress != nil {
			r.Progress(r.read)
		}
		page := aliases
		aliases = nil
		return cmp.Or(r.in.Hold(ctx), r.in.AddAliases(ctx, page))
	})
	if err != nil {
		return err
	}
	return r.countLeft(ctx, left)
}

func (r *rekeying) noteMerge(first map[envelope.Digest]string, i ledger.Alias) {
	into, merges := first[i.Digest]
	if !merges {
		first[i.Digest] = i.Key
		return
	}
	r.Merged++
	if len(r.Merges) < shownMerges {
		r.Merges = append(r.Merges, Merge{i.Key, into})
	}
}

// countLeft takes the intents that could not be keyed, by recipe, and adds the receipts.
func (r *rekeying) countLeft(ctx context.Context, left map[string]int) error {
	receipts, err := r.in.Receipts(ctx)
	if err != nil {
		return err
	}
	for recipe, n := range receipts {
		left[recipe] += n
	}
	var lost []string
	for _, recipe := range slices.Sorted(maps.Keys(left)) {
		switch {
		case recipe == r.op.recipe:
		case r.op.hasRecipe(recipe):
			r.Previous, r.reliedOn = r.Previous+left[recipe], append(r.reliedOn, recipe)
		case slices.Contains(r.protecting, recipe):
			r.Lost, lost = r.Lost+left[recipe], append(lost, "("+recipe+")")
		}
	}
	if r.Lost > 0 && !r.Forget && !r.DryRun {
		return fmt.Errorf("%d %w, since they have no message that the new recipe can key; list %s under previous_keys, "+
			"or pass --forget to let their events run again", r.Lost, ErrWouldForget, strings.Join(lost, " and "))
	}
	return nil
}

// parkTwin keeps two intents that are now known to be the same work from both running.
// The later one waits for a person or, if it has begun, the earlier one.
func (r *rekeying) parkTwin(ctx context.Context, i ledger.Alias) error {
	twin, err := r.in.Twin(ctx, i)
	if err != nil || twin.Key == "" {
		return err
	}
	err = r.park(ctx, i.Operation, i.Key, twin.Key)
	if errors.Is(err, machine.ErrStale) {
		err = r.park(ctx, twin.Operation, twin.Key, i.Key)
	}
	if errors.Is(err, machine.ErrStale) || errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

func (r *rekeying) park(ctx context.Context, operation, key, into string) error {
	_, err := amend(ctx, r.w.ledger, operation, key, nil, func(intent *machine.Intent, env machine.Env) (bool, error) {
		return true, intent.Apply(machine.Merged{Into: into}, env)
	})
	if err == nil {
		r.Parked = append(r.Parked, key)
	}
	return err
}

// reopenAbandoned ends the stop in recording that a dead `keys accept` has left.
func (w *Worker) reopenAbandoned(ctx context.Context) error {
	names, err := w.ledger.ReopenAbandoned(ctx)
	for _, name := range names {
		w.log.Warn("`semel keys accept` was cut off, so the old key recipe stays in force; run it again", "operation", name)
	}
	return err
}

// Retire says that no other operation takes the place of this one, so that Run no longer
// refuses a new operation, or a new scope, for its sake. Its keys stay, and go on
// shrinking with age. A worker that serves it again takes that back.
func Retire(ctx context.Context, pool *pgxpool.Pool, scope, operation string) error {
	l := &ledger.Ledger{Pool: pool, Scope: scope, Lease: decideWithin}
	op, err := l.Operation(ctx, operation)
	switch {
	case err != nil:
		return err
	case op == nil:
		return fmt.Errorf("no worker has served an operation %.100q in scope %q", operation, scope)
	case op.Successor != "":
		return fmt.Errorf("operation %s was renamed to %s, which has its keys, so there is nothing to retire", op.Name, op.Successor)
	}
	return l.Retire(ctx, op.Name)
}
