package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/sqlrun"
	"github.com/semel/semel/schema"
)

func (op *operation) registration() ledger.Registration {
	r := ledger.Registration{KeyRecipe: op.recipe, Results: op.Results, EntityType: strings.ToLower(op.EntityType), Declaration: ledger.Declaration{
		Owner: op.Owner, Redact: op.Redact, VersionFormat: envelope.VersionFormat(op.VersionFormat), IgnoreCase: op.IgnoreCase,
		OnResult: op.OnResult, Versioned: op.Version.Read != nil, Subject: op.Subject.Name, Entity: op.Entity.Name, Retention: op.retention,
		Needs: map[string][]string{}, Targets: map[string]string{},
	}}
	for position, s := range op.Steps {
		if len(s.Needs) > 0 {
			r.Needs[s.Name] = s.Needs
		}
		for _, a := range op.actions[position] {
			if a != nil && a.target != nil {
				r.Targets[a.name] = a.target.Name
			}
		}
	}
	return r
}

// adoptNames makes sure that adopt has run. Whatever reads an operation's names
// calls it first, or waits for Run to have done so.
func (w *Worker) adoptNames(ctx context.Context) error {
	if w.renamed.Load() != nil {
		return nil
	}
	_, err := w.survey(ctx)
	return err
}

// adopt gives each operation the spelling and the former names that its keys are stored under, once.
func (w *Worker) adopt(d *deploy) {
	w.adopting.Do(func() {
		renamed := map[string]*runtime{}
		for i, name := range w.names {
			rt := w.find(name)
			if stored := d.find(name); stored != nil && stored.Name != name {
				rt.name, rt.op.Name, w.names[i] = stored.Name, stored.Name, stored.Name
			}
			for _, k := range d.family(rt.op) {
				if k.Name == rt.name {
					continue
				}
				former := w.newRuntime(k.Name, rt.op)
				former.successor, renamed[strings.ToLower(k.Name)] = rt.name, rt
				rt.former, w.all = append(rt.former, former), append(w.all, former)
			}
			// Keys hold the names as the ledger spells them, and must not change with the file's list.
			rt.op.names = rt.storedNames()
		}
		w.renamed.Store(&renamed)
	})
}

func refusalError(refusals []Finding) error {
	var all []error
	for _, r := range refusals {
		all = append(all, errors.New(r.Message))
	}
	return errors.Join(all...)
}

func (w *Worker) checkDatabase(ctx context.Context) error {
	if err := schema.Check(ctx, w.cfg.Pool); err != nil {
		return err
	}
	if err := schema.CheckTables(ctx, w.cfg.Pool); err != nil {
		return err
	}
	if err := w.ledger.CheckOneServer(ctx); err != nil {
		return err
	}
	if denied, err := w.ledger.Denied(ctx); err != nil || denied != nil {
		return cmp.Or(err, fmt.Errorf("the role cannot read and write %s in schema semel; grant that, as after each migration", strings.Join(denied, ", ")))
	}
	return nil
}

func (w *Worker) register(ctx context.Context) error {
	if err := w.checkDatabase(ctx); err != nil {
		return err
	}
	giveUp := time.Now().Add(w.cfg.Lease)
	for {
		// A slow replica may have an operation's row locked, for a lease at most.
		err := w.tryRegister(ctx)
		if sqlrun.Judge(err) != sqlrun.Contended || time.Now().After(giveUp) {
			return err
		}
	}
}

func (w *Worker) tryRegister(ctx context.Context) error {
	d, err := w.survey(ctx)
	if err != nil {
		return err
	}
	if refusals := append(d.nameRefusals(), d.recipeRefusals()...); refusals != nil {
		for _, r := range d.recipeRefusals() {
			_ = w.ledger.Propose(ctx, r.Operation, w.find(r.Operation).op.recipe) // It only tells doctor.
		}
		return refusalError(refusals)
	}
	if err := w.attend(ctx); err != nil {
		return err
	}
	for _, name := range w.names {
		if err := w.enrol(ctx, d, w.find(name)); err != nil {
			return err
		}
	}
	all := map[string]ledger.Registration{}
	for _, rt := range w.all {
		all[rt.name] = rt.op.registration()
	}
	// Only a worker that is not refused may change what the others go by.
	return w.ledger.Declare(ctx, w.cfg.Input, all)
}

// addToLedger gives an operation its row.
func (w *Worker) addToLedger(ctx context.Context, rt *runtime) error {
	stored, err := w.ledger.Register(ctx, rt.name, rt.op.registration())
	if err == nil && stored != rt.name {
		return fmt.Errorf("operation %s has just been registered as %s by another replica; start again", rt.name, stored)
	}
	return err
}

// enrol has the ledger know an operation, which is not refused, under its names and its recipe.
func (w *Worker) enrol(ctx context.Context, d *deploy, rt *runtime) error {
	if err := w.addToLedger(ctx, rt); err != nil {
		return err
	}
	if !d.linked(rt.op) {
		if err := w.reopenAbandoned(ctx); err != nil {
			return err
		}
		rename := w.ledger.Rekeying(rt.storedNames(), rt.op.recipe)
		if err := rename.Prepare(ctx); err != nil {
			return err
		}
		if err := rename.Finish(ctx, nil); err != nil {
			return err
		}
	}
	k, err := w.ledger.Keyspace(ctx, rt.name)
	switch {
	case err != nil:
		return err
	case k.Name != rt.name || len(k.Names) != len(rt.former)+1:
		return fmt.Errorf("operation %s has just been renamed by another replica; start again", rt.name)
	case k.KeyRecipe != rt.op.recipe:
		return errors.New(changedRecipe(rt.op, k.KeyRecipe))
	}
	rt.keyspace.Store(k)
	if rt.former == nil {
		return nil
	}
	// The last arrivals under a former name may still be committing, whoever made the rename.
	return w.ledger.Drain(ctx)
}

// guardTimes keeps out the replicas that would store a time in a key as it was sent.
func (w *Worker) guardTimes(ctx context.Context, rt *runtime) error {
	return w.writeAlone(ctx, func(ctx context.Context) error {
		if rt.keyspace.Load().Guarded {
			return nil
		}
		if err := w.ledger.Guard(ctx, rt.name); err != nil {
			return err
		}
		k, err := w.ledger.Keyspace(ctx, rt.name)
		if err == nil {
			rt.keyspace.Store(k)
		}
		return err
	})
}
