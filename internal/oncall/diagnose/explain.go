// Package diagnose tells an intent's story, and an operation's, from what the ledger holds.
package diagnose

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/semel/semel/internal/cause"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
)

// What an explanation shows at most. Its counts and causes cover everything.
const (
	// shownArrivals applies to the first ones, to the latest, and to those between that are new in kind.
	shownArrivals = 50
	shownAttempts = 200
	shownItems    = 100
)

// Options say what an explanation shows.
type Options struct {
	// Body adds the first message, its properties, and stored requests and answers.
	Body bool
	// Sent adds the calls in doubt, as Body does too.
	Sent     bool
	Policies Policies
}

// Explain tells the story of the intent that [Find] finds.
func Explain(ctx context.Context, l *ledger.Ledger, operation, key string, opts Options) (*Explanation, error) {
	op, stored, err := Find(ctx, l, operation, key)
	if receipt, ok := errors.AsType[receiptError](err); ok {
		return explainReceipt(op, receipt.Hit), nil
	}
	if err != nil {
		return nil, err
	}
	arrivals := &arrivalSample{History: cause.NewHistory(), causes: map[cause.Cause]*CauseCount{}}
	story, err := l.Story(ctx, op.Name, stored, shownAttempts, arrivals.add)
	if err != nil {
		return nil, err
	}
	if story == nil {
		return nil, missing(op, key, nil)
	}
	secrecy, err := opts.Policies.Secrecy(op)
	if err != nil {
		return nil, err
	}
	m := secrecy.story(story)
	inFile, _ := opts.Policies.of(op.Name)
	listed := ledger.Listed{Row: story.Row, Arrivals: arrivals.Count(), EventID: story.EventID, RunID: arrivals.First().Run.ID}
	m.hideIDs(&listed)
	e := &Explanation{
		Scope: l.Scope, Summary: summarise(listed, op.Paused), ID: story.ID.String(), Owner: cmp.Or(op.Owner, inFile.Owner), Version: m.Text(story.Version),
		Result: m.Result(story.Result), Conflicts: arrivals.conflicts, Duplicates: inOrder(arrivals.causes), Notes: []string{},
	}
	if f := story.Failure; f != nil {
		e.Error = &Failure{Step: f.Step, Item: itemOf(f.Item), Undo: f.Undo, Message: m.Text(f.Message)}
	}
	if story.Ahead != nil {
		e.WaitsFor = &Ref{story.Ahead.Operation, story.Ahead.Key}
	}
	if _, err := opts.Policies.hideVersions(ctx, l, supersedingMarks(e.Summary)); err != nil {
		return nil, err
	}
	if op.Successor != "" {
		e.note("The operation has since been renamed to %s.", op.Successor)
	}
	records := latest(story.Steps)
	e.Status, e.Next = e.status(story, records), options(story, records, machine.Env{Now: story.ReadAt, Paused: op.Paused})
	e.Needs = e.needs(story.Failure, op.Needs)
	e.addArrivals(arrivals, m)
	e.addSteps(records, m, opts.Body)
	e.addJournal(story, m)
	if opts.Body || opts.Sent {
		e.addSent(records, m, op.Targets)
	}
	if secrecy.unknown {
		e.note("This operation's redact paths are not in the ledger yet, so its message, outputs, results and errors are withheld. " +
			"Start a worker that serves it, or pass its operations file with -f.")
	} else {
		e.addBody(story, m, opts.Body)
	}
	if err := e.addRelations(ctx, l, story); err != nil {
		return nil, err
	}
	e.Downstream, err = downstream(ctx, l, op, story)
	if err != nil {
		return nil, err
	}
	for i, d := range e.Downstream {
		e.Downstream[i].Error, e.Downstream[i].Why = m.ID(d.Error), m.ID(d.Why)
	}
	return e, nil
}

func (e *Explanation) note(format string, args ...any) {
	e.Notes = append(e.Notes, fmt.Sprintf(format, args...))
}

func itemOf(item int) *int {
	if item == machine.WholeStep {
		return nil
	}
	return &item
}

type slot struct {
	name string
	item int
}

// latest returns the records that count, in the order of the steps, each step before its items.
func latest(stored []*machine.StepRecord) []*machine.StepRecord {
	records := make(map[slot]*machine.StepRecord, len(stored))
	for _, s := range stored {
		records[slot{s.Name, s.Item}] = s
	}
	position := func(s *machine.StepRecord) int { return cmp.Or(records[slot{s.Name, machine.WholeStep}], s).Position }
	return slices.SortedFunc(maps.Values(records), func(a, b *machine.StepRecord) int {
		return cmp.Or(cmp.Compare(position(a), position(b)), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Item, b.Item))
	})
}

func (e *Explanation) addSteps(records []*machine.StepRecord, m mask, body bool) {
	e.Steps = []Step{}
	for len(records) > 0 {
		n := 1
		for n < len(records) && records[n].Name == records[0].Name {
			n++
		}
		step, items := describe(records[0], m, body), records[1:n]
		if len(items) > shownItems {
			e.note("%d of the %d begun items of %s are shown, those that are not done first.", shownItems, len(items), step.Name)
			items = troubled(items)
		}
		for _, item := range items {
			step.Items = append(step.Items, describe(item, m, body))
		}
		e.Steps, records = append(e.Steps, step), records[n:]
	}
}

// troubled picks the items to show: those whose undo failed, then the unfinished, the undone and the done.
func troubled(items []*machine.StepRecord) []*machine.StepRecord {
	rank := func(s *machine.StepRecord) int {
		switch {
		case s.Undo.Error != "":
			return 0
		case s.State == machine.StepDone:
			return 3
		case s.State == machine.StepUndone:
			return 2
		}
		return 1
	}
	items = slices.SortedStableFunc(slices.Values(items), func(a, b *machine.StepRecord) int { return cmp.Compare(rank(a), rank(b)) })[:shownItems]
	slices.SortFunc(items, func(a, b *machine.StepRecord) int { return cmp.Compare(a.Item, b.Item) })
	return items
}

func describe(r *machine.StepRecord, m mask, body bool) Step {
	try := func(t machine.Try) Try {
		shown := Try{Attempts: t.Attempts, Error: m.Text(t.Error), Uncertain: t.Uncertain() && !r.Void}
		if body {
			shown.Request, shown.Answer = m.JSON(requestOf(t)), m.JSON(t.Answer)
		}
		return shown
	}
	var list []json.RawMessage
	_ = json.Unmarshal(r.Items, &list) // A step with no loop has no list.
	s := Step{
		Name: r.Name, Item: itemOf(r.Item), State: r.State, Output: m.Output(r.Name, r.Output), FinishedAt: r.FinishedAt.UTC(),
		Confirmed: r.Confirmed && !r.Void, Try: try(r.Do), ItemCount: len(list),
	}
	if undo := try(r.Undo); undo.Attempts > 0 || undo.Error != "" || undo.Uncertain {
		s.Undo = &undo
	}
	return s
}

func (e *Explanation) addJournal(story *ledger.Story, m mask) {
	e.Attempts, e.Decisions = []Attempt{}, []machine.Decision{}
	for _, a := range story.Attempts {
		a.Message = m.Text(a.Message)
		e.Attempts = append(e.Attempts, Attempt{a, itemOf(a.Item)})
	}
	if len(e.Attempts) < story.AttemptCount {
		e.note("The latest %d of %d attempts are shown.", len(e.Attempts), story.AttemptCount)
	}
	for _, d := range story.Decisions {
		d.Why, d.Output, d.DecidedAt = m.ID(d.Why), m.Output(d.Step, d.Output), d.DecidedAt.UTC()
		e.Decisions = append(e.Decisions, d)
	}
}

func (e *Explanation) addBody(story *ledger.Story, m mask, asked bool) {
	switch {
	case m.blind:
		e.note("Retention has dropped the body, so its redacted values cannot be recognised: outputs, results and errors are masked whole.")
	case asked && story.Body == nil:
		e.note("Retention has dropped the body.")
	case asked:
		e.Body, e.Properties = m.Body(story.Body), m.Properties(story.Properties)
	}
}

// downstream finds the result of the round that ended last, and earlier ones that were not sent.
func downstream(ctx context.Context, l *ledger.Ledger, op ledger.Served, story *ledger.Story) ([]Downstream, error) {
	ids := make([]string, story.Round)
	for i := range ids {
		ids[i] = ledger.ResultID(story.ID, i+1)
	}
	unsent, err := l.Unsent(ctx, ids)
	if err != nil {
		return nil, err
	}
	dropped, err := l.Dropped(ctx, ids)
	list := []Downstream{}
	for i, id := range ids {
		d := Downstream{Round: i + 1, Destination: op.Results, MessageID: id, State: "left"}
		if at := slices.IndexFunc(unsent, func(u ledger.Unsent) bool { return u.MessageID == id }); at >= 0 {
			u := unsent[at]
			d.Destination, d.State, d.Row, d.Reason, d.Error = u.Destination, "unsent", u.Row, u.HeldReason, u.LastError
			if u.State == "held" {
				d.State = u.State
			}
		} else if at := slices.IndexFunc(dropped, func(x ledger.Dropped) bool { return x.Target == ledger.OutboxTarget(id) }); at >= 0 {
			d.State, d.Who, d.Why = "dropped", dropped[at].Who, dropped[at].Why
		} else if d.Round < story.Round || !story.State.Ended() || story.Observed || op.Results == "" {
			continue
		}
		list = append(list, d)
	}
	return list, err
}
