package console

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/oncall/doctor"
)

const shownRows = 100

// An intentList is a page of intents, in a form that decides those that are ticked.
type intentList struct {
	Intents []diagnose.Summary
	// Older is the address of the next page, and Decide that of the form.
	Older, Decide string
	// All is the value of the form's second button, if it has one: group or all.
	All string
	// Usual is the decision that the form starts with.
	Usual string
}

// Decidable reports whether any of the intents can be ticked.
func (l intentList) Decidable() bool { return slices.ContainsFunc(l.Intents, decidable) }

func decidable(s diagnose.Summary) bool {
	return s.NeedsPerson || s.Superseded || s.Observed || s.Paused || s.Waiting != nil
}

// searchStates are what a search offers, with their words. Some are no states of the machine's.
var searchStates = []struct{ Name, Words string }{
	{"parked", "needs a person"}, {"in_progress", "in progress or waiting"}, {"running", "in progress"}, {"waiting", "waiting"},
	{"failed_retryable", "retrying"}, {"due", "due"}, {"overdue", "overdue"}, {"completed", "completed"}, {"superseded", "superseded"},
	{"failed_final", "failed or cancelled"},
}

func filterOf(v *visit) (f diagnose.Filter, err error) {
	f = diagnose.Filter{Text: v.query("q"), Operation: v.query("operation"), Reason: v.query("reason"), After: v.query("after")}
	switch state := v.query("state"); state {
	case "parked":
		f.NeedsPerson = true
	case "superseded":
		f.Superseded = true
	case "running":
		f.State, f.Awake = string(machine.InProgress), true
	case "due":
		f.OverdueBy = time.Microsecond
	case "overdue":
		f.OverdueBy = doctor.Overdue
	default:
		f.State = state
	}
	f.Since, err = v.timeAt("since")
	return f, err
}

// decidesAll reports whether a filter keeps out the work that has simply completed.
func decidesAll(f diagnose.Filter) bool {
	return f.NeedsPerson || f.Superseded || f.OverdueBy > 0 || f.State != "" && f.State != string(machine.Completed)
}

func (c *Console) intents(v *visit, f diagnose.Filter) (l intentList, partial bool, _ error) {
	page, err := c.Policies.List(v.Context(), c.ledger, f)
	if err != nil {
		return l, false, err
	}
	q := v.URL.Query()
	l = intentList{Intents: page.Intents, Usual: "retry"}
	if f.NeedsPerson {
		q.Set("state", "parked")
	}
	if f.Superseded {
		l.Usual = "run"
	}
	if decidesAll(f) && !page.Partial {
		l.All = "all"
	}
	if page.Next != "" {
		l.Older = v.with("after", page.Next)
	}
	l.Decide = "/decide?" + q.Encode()
	return l, page.Partial, nil
}

type searchPage struct {
	frame
	intentList
	Operations []diagnose.OperationActivity
	Filter     diagnose.Filter
	State      string
	States     []struct{ Name, Words string }
	Partial    bool
	Receipts   []diagnose.Ref
}

func (c *Console) search(v *visit) (err error) {
	p := searchPage{State: v.query("state"), States: searchStates}
	p.Filter, err = filterOf(v)
	if err != nil {
		return err
	}
	p.intentList, p.Partial, err = c.intents(v, p.Filter)
	if err != nil {
		return err
	}
	f, a, err := c.frame(v, "search", "Intents")
	if err != nil {
		return err
	}
	p.frame, p.Operations = f, a.Operations
	if len(p.Intents) == 0 && p.Filter.Text != "" {
		var names []string
		for _, op := range a.Operations {
			if cmp.Or(p.Filter.Operation, op.Name) == op.Name {
				names = append(names, op.Name)
			}
		}
		p.Receipts, err = diagnose.Receipts(v.Context(), c.ledger, names, p.Filter.Text)
	}
	if err == nil {
		c.render(v, http.StatusOK, p)
	}
	return err
}

type attentionPage struct {
	frame
	intentList
	Operation, Reason string
	// Parked counts those of the operation that was asked for, or of all.
	Parked     diagnose.Waiting
	Operations []diagnose.OperationActivity
	Groups     []diagnose.Group
	MoreGroups int
	Letters    letterList
	Held       []outboxRow
	HeldCount  diagnose.Capped
}

func (c *Console) attention(v *visit) (err error) {
	p := attentionPage{Operation: v.query("operation"), Reason: v.query("reason")}
	p.Groups, p.MoreGroups, err = c.Policies.Groups(v.Context(), c.ledger, diagnose.GroupQuery{Operation: p.Operation, Reason: p.Reason, Sample: diagnose.GroupSample})
	if err != nil {
		return err
	}
	p.intentList, _, err = c.intents(v, diagnose.Filter{NeedsPerson: true, Operation: p.Operation, Reason: p.Reason, After: v.query("after")})
	if err != nil {
		return err
	}
	a, err := diagnose.Overview(v.Context(), c.ledger, "", time.Minute)
	if err != nil {
		return err
	}
	p.Parked, p.Operations, p.HeldCount = a.Waiting, a.Operations, a.Held
	if p.Operation != "" {
		own, err := diagnose.Overview(v.Context(), c.ledger, p.Operation, time.Minute)
		if err != nil {
			return err
		}
		p.Parked = own.Waiting
	}
	p.Letters, err = c.letters(v.Context(), a)
	if err != nil {
		return err
	}
	p.Held, err = c.outboxRows(v, false)
	if err != nil {
		return err
	}
	p.frame = c.frameOf("attention", "Needs a person", a)
	c.render(v, http.StatusOK, p)
	return nil
}

type groupPage struct {
	frame
	intentList
	Group diagnose.Group
}

// groupAsked is the query for the one group that the address names.
func groupAsked(v *visit, sample int) diagnose.GroupQuery {
	return diagnose.GroupQuery{Operation: v.query("operation"), Reason: v.query("reason"), ID: cmp.Or(v.query("group"), "none"), Sample: sample}
}

func (c *Console) group(v *visit) error {
	groups, _, err := c.Policies.Groups(v.Context(), c.ledger, groupAsked(v, diagnose.GroupSample))
	if err != nil {
		return err
	}
	if len(groups) == 0 {
		return problem{http.StatusNotFound, "No intent of that group is waiting any more."}
	}
	p := groupPage{Group: groups[0], intentList: intentList{Decide: "/decide?" + v.URL.RawQuery, All: "group", Usual: "retry"}}
	from, _ := strconv.Atoi(v.query("from"))
	members := p.Group.Members[min(max(from, 0), len(p.Group.Members)):]
	if len(members) > shownRows {
		members, p.Older = members[:shownRows], v.with("from", strconv.Itoa(from+shownRows))
	}
	var refs []diagnose.Ref
	for _, m := range members {
		refs = append(refs, m.Ref)
	}
	current, err := diagnose.Current(v.Context(), c.ledger, refs)
	if err != nil {
		return err
	}
	for _, ref := range refs {
		if s, stored := current[ref]; stored {
			p.Intents = append(p.Intents, s)
		}
	}
	p.frame, _, err = c.frame(v, "group", "Needs a person")
	if err == nil {
		c.render(v, http.StatusOK, p)
	}
	return err
}

type duplicatesPage struct {
	frame
	ledger.DuplicateQuery
	Rows  []ledger.Duplicate
	Older string
}

func (c *Console) duplicates(v *visit) (err error) {
	q := ledger.DuplicateQuery{Cause: v.query("cause"), OnlyConflicts: v.query("conflicts") != "", Limit: shownRows}
	q.Since, err = v.timeAt("since")
	if err == nil {
		q.Before, err = v.timeAt("before")
	}
	if err != nil {
		return err
	}
	p := duplicatesPage{DuplicateQuery: q}
	p.Rows, err = diagnose.Duplicates(v.Context(), c.ledger, v.query("operation"), q)
	if err != nil {
		return err
	}
	if len(p.Rows) >= shownRows {
		p.Older = v.with("before", p.Rows[len(p.Rows)-1].ArrivedAt.UTC().Format(time.RFC3339Nano))
	}
	p.frame, _, err = c.frame(v, "duplicates", "Duplicates")
	if err == nil {
		c.render(v, http.StatusOK, p)
	}
	return err
}
