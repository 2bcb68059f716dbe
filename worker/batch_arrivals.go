package worker

import (
	"slices"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/cause"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/text"
)

// An arrival that is not plainly a copy is compared with the first message.
func (a *arrival) needsStored(b *batch, e *entry) bool {
	found := b.tx.Intents[e.key]
	return found != nil && !a.matches(&found.Row)
}

// askers names the duplicates that ask for a reply, and may have had it.
func (b *batch) askers() (askers []uuid.UUID) {
	for _, e := range b.entries {
		if a, ok := e.kind.(*arrival); ok && a.waiter != nil && !e.lockBusy && (b.tx.Intents[e.key] != nil || len(b.tx.Hits.ByDigest) > 0) {
			askers = append(askers, a.waiter.Asker)
		}
	}
	return askers
}

// An arrival starts the intent that it asks for, unless there is one.
func (a *arrival) apply(b *batch, e *entry, _ *ledger.Stored) {
	switch found := b.tx.Intents[e.key]; {
	case found != nil && found.ID == a.in.Origin.ID:
		// An earlier try did commit.
		e.confirm(found.Lease(), nil)
		e.receipt = Receipt{Result: b.rt.resultOf(&found.Row)}
		return
	case !b.findPlace(a, e):
		return
	case found != nil || b.writers[e.key] != nil:
		e.duplicate = true
		return
	}
	row := machine.Row{
		ID: a.in.Origin.ID, Operation: b.rt.name, Key: e.key, Entity: e.entity, Version: a.version, Fingerprint: a.fingerprint, Origin: a.in.Origin}
	row.Origin.Spelling = machine.Spelling{Key: a.key.Spelling, Entity: a.entity.Spelling, Zeros: machine.HasFraction(a.version)}
	row.SizeBytes = e.sizeBytes
	env := b.env(e)
	i := &workingCopy{Intent: machine.New(a.op.def, row, a.message, a.env.Observe, env), rt: b.rt, clock: b.clock}
	if e.event != nil && i.Owned() {
		// The event is the failure of this job's last try. If it no longer fits, the SQL just runs again.
		_ = i.Apply(e.event, env)
	}
	if e.entity != "" {
		b.tx.JoinLine(e.entity)
	}
	b.write(e, i)
	e.created = true
}

// create adds the rows of a new intent.
func (b *batch) create(e *entry, a *arrival, changes machine.Changes) {
	first := ledger.First{Body: a.env.JSON, Properties: a.in.Properties, Subject: a.subject, EventID: a.eventID, RunID: text.Excerpt(a.run.ID, maxIDBytes)}
	b.tx.Create(&b.writes, e.intent.Intent, changes, first)
	e.receipt = Receipt{Result: b.rt.resultOf(&e.intent.Row)}
}

// journal records the duplicates, and answers every arrival that asked. It
// comes last, so that each sees its intent as this transaction leaves it.
func (b *batch) journal(stored map[string]*ledger.Stored, asked map[uuid.UUID]bool) {
	histories := map[string]*history{}
	for _, e := range b.entries {
		a, _ := e.kind.(*arrival)
		if e.created {
			b.answer(&e.intent.Row, a.waiter, false)
			b.link(a, &e.intent.Row)
		}
		if e.kinship != unrelated {
			b.answerFromReceipt(e, a, asked)
		}
		if !e.duplicate {
			continue
		}
		if histories[e.key] == nil {
			histories[e.key] = b.historyOf(e.key, stored[e.key])
		}
		b.repeat(e, a, histories[e.key], asked)
	}
}

// A history is an intent with the arrivals that a duplicate is compared with.
type history struct {
	intent *machine.Row
	first  *ledger.Stored
	count  int
	seen   []cause.Seen
	// unfinished says that it had not ended when the transaction began.
	unfinished bool
}

func (b *batch) historyOf(key string, stored *ledger.Stored) *history {
	found, writer := b.tx.Intents[key], b.writers[key]
	if found == nil {
		first := writer.kind.(*arrival)
		found = &ledger.Found{Row: writer.intent.Row, Arrivals: 1}
		stored = &ledger.Stored{Body: first.env.JSON, Properties: first.in.Properties}
	}
	h := &history{intent: &found.Row, first: stored, count: found.Arrivals, unfinished: writer != nil || !found.State.Ended()}
	if writer != nil {
		h.intent = &writer.intent.Row
	}
	h.seen = append(h.seen, cause.See(found.Origin))
	for _, o := range found.Recent {
		h.seen = append(h.seen, cause.See(o))
	}
	return h
}

// repeat records an arrival for an intent that exists.
func (b *batch) repeat(e *entry, a *arrival, h *history, asked map[uuid.UUID]bool) {
	e.receipt = Receipt{Result: b.rt.resultOf(h.intent), Duplicate: true}
	e.receipt.Correlation = a.env.Correlation
	var conflict *Refusal
	if !a.matches(h.intent) {
		conflict = a.conflict(h.intent, h.first)
	}
	if conflict != nil {
		e.err = conflict
	}
	this := cause.Seen{Origin: a.in.Origin, Run: a.run}
	if slices.ContainsFunc(h.seen, func(s cause.Seen) bool { return s.ID == this.ID }) {
		return // An earlier try did commit.
	}
	this.Unfinished = h.unfinished
	why := cause.Why(this, h.seen)
	a.cause, a.first = why.Cause, h.intent.Origin.Trace
	h.count, h.seen = h.count+1, append(h.seen, this)
	row := ledger.Arrival{
		Intent: h.intent.ID, Key: e.key, N: h.count, Origin: this.Origin,
		Cause: string(why.Cause), Overlapped: why.Overlapped, RunID: text.Excerpt(a.run.ID, maxIDBytes),
	}
	if conflict != nil {
		row.Conflict = conflict.Description
	}
	// A message that the broker delivers again has had its reply, or is waiting for it.
	if a.waiter != nil && !asked[a.waiter.Asker] && !this.SameDelivery(h.intent.Origin) {
		asked[a.waiter.Asker], row.Asker = true, a.waiter.Asker
		if conflict != nil {
			b.writes.Messages = append(b.writes.Messages, b.rt.refusalReply(e.key, conflict, *a.waiter))
		} else {
			b.answer(h.intent, a.waiter, true)
		}
	}
	b.writes.Arrivals = append(b.writes.Arrivals, row)
	if conflict == nil {
		b.link(a, h.intent)
	}
}

// link records which intent has started the arrival, if one has.
func (b *batch) link(a *arrival, i *machine.Row) {
	if a.in.Parent != nil {
		link := *a.in.Parent
		link.To = ledger.EndOf(i)
		b.writes.Links = append(b.writes.Links, link)
	}
}

// answer replies now if the round has ended, and otherwise when it does.
func (b *batch) answer(i *machine.Row, asker *ledger.Waiter, duplicate bool) {
	if asker == nil {
		return
	}
	to := *asker
	to.Intent, to.Duplicate = i.ID, duplicate
	if i.State.Ended() {
		b.writes.Messages = append(b.writes.Messages, b.rt.reply(i, to))
	} else {
		b.writes.Waiters = append(b.writes.Waiters, to)
	}
}
