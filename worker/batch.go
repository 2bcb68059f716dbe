package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/semel/semel/internal/batching"
	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/outbox"
)

var errLeaseLost = errors.New("its lease was lost")

// A batch is one try at committing some jobs together, in three round trips:
// lock and look up, run the effects, write and commit.
type batch struct {
	batching.Batch[*job]
	w  *Worker
	rt *runtime
	tx *ledger.Tx
	// keyspace is what its arrivals are looked up by. It is nil under a name that takes none.
	keyspace *ledger.Keyspace
	clock
	entries []*entry
	// writers holds the one entry, for each key, that writes its intent.
	writers map[string]*entry
	writes  ledger.Writes

	// effects holds the SQL that was sent.
	effects                    []*effect
	effectsBegan, effectsEnded time.Time
	// overran says that it was still running at its deadline.
	overran  bool
	feedback batching.Feedback
	// commitSent says that the transaction may have committed, whatever the error.
	commitSent bool
}

// An entry is a job's part in one batch, and its outcome if the batch commits.
type entry struct {
	*job
	// lockBusy says that another transaction has its key or entity.
	lockBusy bool
	// moved says that an arrival must be tried again, perhaps in another place.
	moved bool
	err   error
	// intent is as the job leaves it, or nil if the job changes nothing.
	intent *workingCopy
	// isolate says that its next SQL must run in a transaction of its own.
	isolate bool
	// leaseExpired says that the job took the intent from an owner that went silent.
	leaseExpired bool

	// signal is the one that the intent waited for, if that was there.
	signal ledger.Signal
	// These are an arrival's. created says that it made the intent, and duplicate that it found one.
	created, duplicate bool
	receipt            Receipt
	// hit is what it found in place of an intent to repeat, unless it is unrelated.
	hit     ledger.Hit
	kinship kinship
}

func (b *batch) run(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, b.w.cfg.Lease)
	defer cancel()
	defer b.recoverPanic(&err)
	b.asked, b.keyspace = time.Now(), b.rt.keyspace.Load()
	tx, err := b.w.ledger.Begin(ctx, b.opening())
	if err != nil {
		return err
	}
	defer tx.Close(ctx)
	defer b.rerunHooks(ctx)
	b.tx, b.now, b.heard = tx, tx.Now, time.Now()

	if err := b.refreshKeyspace(ctx); err != nil {
		return err
	}
	for _, e := range b.entries {
		e.lockBusy = slices.ContainsFunc(e.locks, func(l batching.Lock) bool { return tx.Busy[ledger.Lock(l)] })
	}
	if err := b.findSignals(ctx); err != nil {
		return err
	}
	var toLoad []string
	for _, e := range b.entries {
		if !e.lockBusy && e.kind.needsStored(b, e) {
			toLoad = append(toLoad, e.key)
		}
	}
	stored, asked, err := tx.Load(ctx, toLoad, b.askers())
	if err != nil {
		return err
	}
	b.writers = make(map[string]*entry, len(b.entries))
	for _, e := range b.entries {
		if !e.lockBusy && !e.moved {
			e.kind.apply(b, e, stored[e.key])
		}
	}
	if err := b.runEffects(ctx); err != nil {
		return err
	}
	if err := b.collect(ctx); err != nil {
		return err
	}
	b.journal(stored, asked)
	b.commitSent = true
	err = b.commit(ctx)
	if err == nil && b.Lane == b.rt.progressLane.Lane {
		b.feedback = batching.Took(time.Since(b.asked))
	}
	return err
}

// recoverPanic reports a panic as a row that cannot be stored, so that the batch is split until that row is alone.
func (b *batch) recoverPanic(err *error) {
	if recover() != nil {
		b.w.log.Error("recovered from a panic in a transaction", "operation", b.rt.name, "stack", string(debug.Stack()))
		*err = fmt.Errorf("%w: semel failed on it, and has logged where", ledger.ErrUnstorable)
	}
}

func (b *batch) opening() ledger.Opening {
	o := ledger.Opening{Operation: b.rt.name, Search: b.search(), Locks: make([]ledger.Lock, 0, len(b.entries))}
	if b.Serial {
		o.Queue = b.entries[0].lane.turn
	}
	for _, e := range b.entries {
		for _, lock := range e.locks {
			o.Locks = append(o.Locks, ledger.Lock(lock))
		}
		if _, owned := e.kind.(ownerEvent); owned {
			o.Owned = append(o.Owned, e.key)
		} else {
			o.Keys = append(o.Keys, e.key)
		}
		if e.entity != "" {
			o.Entities = append(o.Entities, e.entity)
		}
	}
	return o
}

func (b *batch) env(e *entry) machine.Env {
	env := b.tx.Env(e.entity)
	env.Rand, env.Lease, env.DeployWait = random, b.w.cfg.Lease, b.w.cfg.DeployWait
	env.Paused, env.MaxBytes = env.Paused || b.rt.heldBack.Load(), b.w.cfg.MaxIntentBytes
	return env
}

// write makes e the entry that writes its intent, as i.
func (b *batch) write(e *entry, i *workingCopy) { e.intent, b.writers[e.key] = i, e }

// confirm adopts what the job's last try wrote, if that did commit and its lease still holds.
func (e *entry) confirm(lease ledger.Lease, stored *ledger.Stored) bool {
	if e.unconfirmed == nil || !lease.Holds(&e.unconfirmed.Row, stored) {
		return false
	}
	e.intent = e.unconfirmed
	return true
}

// predatesRestore reports whether the copy may know of progress that the database has lost.
func (c *workingCopy) predatesRestore(env machine.Env) bool {
	return len(env.Restores) > 0 && c.now.Before(env.Restores[len(env.Restores)-1].NoticedAt)
}

func (ownerEvent) needsStored(_ *batch, e *entry) bool { return e.unconfirmed != nil }

// The fence is checked here, under the key's lock and before any effect.
func (o ownerEvent) apply(b *batch, e *entry, stored *ledger.Stored) {
	lease := b.tx.Leases[e.key]
	if e.confirm(lease, stored) {
		return
	}
	env := b.env(e)
	if lease.Fence != o.from.Fence || b.writers[e.key] != nil || o.from.predatesRestore(env) {
		e.err = errLeaseLost
		return
	}
	i := o.from.fork()
	i.clock, i.Awaited = b.clock, lease.Awaited
	env.Paused = env.Paused || b.w.stopping.Err() != nil
	e.err = i.Apply(machine.Resumed{LeaseEnd: lease.Until, Starting: o.starts}, env)
	if e.err == nil && e.event != nil && i.Owned() {
		e.err = i.Apply(e.event, env)
	}
	if e.err == nil {
		b.write(e, i)
	}
}

// The scan locked nothing, so the intent may no longer be due.
func (t takeover) needsStored(b *batch, e *entry) bool {
	found := b.tx.Intents[e.key]
	return found != nil && found.Due(b.env(e)) && !t.isCurrent(found)
}

// isCurrent reports whether nobody has written the intent since this worker kept it.
func (t takeover) isCurrent(found *ledger.Found) bool {
	return t.kept != nil && t.kept.ID == found.ID && t.kept.Revision == found.Revision
}

func (t takeover) apply(b *batch, e *entry, stored *ledger.Stored) {
	found := b.tx.Intents[e.key]
	if found == nil || e.confirm(found.Lease(), nil) || b.writers[e.key] != nil {
		return
	}
	var i *workingCopy
	var event machine.TakenOver
	switch {
	case t.isCurrent(found):
		i = t.kept.fork()
		i.DueAt, i.Awaited = found.DueAt, found.Awaited
	case stored != nil:
		i, event.Unreadable = b.rt.load(found.Row, stored)
	default:
		return
	}
	i.clock = b.clock
	env := b.env(e)
	env.Signal = machine.Signalled{Match: found.Waiting.Match, Body: e.signal.Body}
	if i.Apply(event, env) == nil {
		b.write(e, i)
		e.leaseExpired = found.Owned()
	}
}

// load returns a stored intent and, if its message cannot be used, why.
func (rt *runtime) load(row machine.Row, stored *ledger.Stored) (i *workingCopy, unreadable string) {
	var def *machine.Definition
	if rt.op != nil {
		def = rt.op.def
	}
	message, _, err := reread(stored)
	if err != nil {
		unreadable = err.Error()
	}
	i = &workingCopy{Intent: machine.Load(def, row, stored.Steps, message), rt: rt}
	i.SizeBytes = envelope.Footprint(stored.Body) + envelope.Footprint(stored.Properties) + i.ProgressBytes()
	return i, unreadable
}

// collect turns the intents that have changed into rows and messages.
func (b *batch) collect(ctx context.Context) error {
	to := b.rt.publisher
	if b.rt.op == nil {
		to.results, to.onResult = b.tx.Results, b.tx.OnResult
	}
	var awaited []*machine.Row
	b.writes.Messages = make([]outbox.Message, 0, len(b.writers))
	for _, e := range b.entries {
		if b.writers[e.key] != e {
			continue
		}
		i, env := e.intent, b.env(e)
		owner, wasOwned := e.kind.(ownerEvent)
		if i.Owned() && !wasOwned && !b.reserve(e) {
			if err := i.Apply(machine.Released{}, env); err != nil {
				return err
			}
		}
		changes := i.Changes(env)
		if a, ok := e.kind.(*arrival); ok {
			b.create(e, a, changes)
		} else {
			was := owner.from
			sameRow := wasOwned && i.Owned() && i.State == was.State && i.Detail == was.Detail && i.DueAt.Equal(b.tx.Leases[e.key].Until)
			b.tx.Update(&b.writes, i.Intent, changes, sameRow)
		}
		i.countAttempts(changes.Attempts)
		b.send(e, to, changes)
		if i.State.Ended() && i.Awaited {
			awaited = append(awaited, &i.Row)
		}
	}
	b.w.useCurrentNames(b.writes.Starts)
	return to.replyToWaiters(ctx, b.tx, &b.writes, awaited)
}

// send adds all that an intent has for others.
func (b *batch) send(e *entry, to publisher, changes machine.Changes) {
	i, w := e.intent, &b.writes
	for _, m := range i.messages {
		b.rt.destinations.LoadOrStore(m.Destination, true)
	}
	resultAt, resultSince := len(w.Messages)+len(i.messages), i.ResultSentSince(b.tx.Env(""))
	w.Messages = to.appendResult(append(w.Messages, i.messages...), &i.Row, changes)
	doubtMessages(w, i.messages, changes.SentSince)
	doubtMessages(w, w.Messages[resultAt:], resultSince)
	w.Starts = append(w.Starts, doubtStarts(slices.Clone(i.starts), changes.SentSince)...)
	w.Starts = append(w.Starts, doubtStarts(to.appendOnResult(nil, &i.Row, changes), resultSince)...)
	w.Signals = append(w.Signals, i.signals...)
	if s := e.signal; s.Body != nil && slices.ContainsFunc(changes.Attempts, func(a machine.Attempt) bool { return a.Kind == machine.AttemptWait }) {
		w.Links = append(w.Links, ledger.Link{Kind: ledger.LinkSignal, Label: s.Name, From: s.By, To: ledger.EndOf(&i.Row)})
	}
}

// reserve reports whether the worker can run an intent whose lease the job has won.
func (b *batch) reserve(e *entry) bool {
	if e.reservedBytes == 0 && b.w.stopping.Err() == nil {
		e.reservedBytes = b.w.reserve(b.rt, e.intent.SizeBytes, false)
	}
	return e.reservedBytes > 0
}
