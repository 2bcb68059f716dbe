package console

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/act"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/worker"
)

var bulkDecisions = []worker.Resolution{worker.AsRetry, worker.AsDone, worker.AsUndo, worker.AsRun, worker.AsCancel}

var nothingChosen = problem{http.StatusBadRequest, "Nothing was ticked, so nothing was done. Go back, and tick what you mean."}

// choiceOf is what a form sends for an intent: the round that its page showed, and its address.
func choiceOf(s diagnose.Summary) string {
	return fmt.Sprint(s.Round, " ", url.QueryEscape(s.Operation), " ", url.QueryEscape(s.Key))
}

func (c *Console) previewDecision(v *visit) (err error) {
	as := worker.Resolution(v.PostForm.Get("as"))
	if !slices.Contains(bulkDecisions, as) {
		return problem{http.StatusBadRequest, "Choose retry, done, undo, run or cancel."}
	}
	var intents []diagnose.Seen
	switch v.PostForm.Get("of") {
	case "group":
		intents, err = c.wholeGroup(v)
	case "all":
		intents, err = c.allThatFit(v)
	default:
		intents, err = c.ticked(v)
	}
	if err != nil {
		return err
	}
	items, err := act.OfIntents(v.Context(), c.ledger, as, intents[:min(len(intents), act.MaxItems)])
	if err != nil {
		return err
	}
	return c.preview(v, ledger.Verb(as), items)
}

func (c *Console) wholeGroup(v *visit) ([]diagnose.Seen, error) {
	groups, _, err := c.Policies.Groups(v.Context(), c.ledger, groupAsked(v, act.MaxItems))
	if len(groups) == 0 {
		return nil, err
	}
	return groups[0].Members, nil
}

func (c *Console) allThatFit(v *visit) (intents []diagnose.Seen, _ error) {
	f, err := filterOf(v)
	f.Limit, f.After = diagnose.MaxLimit, ""
	if err == nil && !decidesAll(f) {
		err = problem{http.StatusBadRequest, "Choose a state first: a decision about all intents would take finished work too."}
	}
	for more := true; more && err == nil; more = f.After != "" && len(intents) < act.MaxItems {
		var page *diagnose.Page
		page, err = c.Policies.List(v.Context(), c.ledger, f)
		if err != nil {
			break
		}
		for _, s := range page.Intents {
			intents = append(intents, s.Seen())
		}
		f.After = page.Next
	}
	return intents, err
}

func (c *Console) ticked(v *visit) (intents []diagnose.Seen, _ error) {
	var refs []diagnose.Ref
	rounds := map[diagnose.Ref]int{}
	for _, choice := range v.PostForm["intent"] {
		var ref diagnose.Ref
		var round int
		_, err := fmt.Sscan(choice, &round, &ref.Operation, &ref.Key)
		operation, badOperation := url.QueryUnescape(ref.Operation)
		key, badKey := url.QueryUnescape(ref.Key)
		if cmp.Or(err, badOperation, badKey) != nil || round < 1 {
			return nil, unreadableForm
		}
		ref = diagnose.Ref{Operation: operation, Key: key}
		refs, rounds[ref] = append(refs, ref), round
	}
	if refs == nil {
		return nil, nothingChosen
	}
	current, err := diagnose.Current(v.Context(), c.ledger, refs)
	for ref, s := range current {
		seen := s.Seen()
		// One that has been decided since its page was drawn is refused.
		seen.Parked, seen.Round = seen.Parked && seen.Round == rounds[ref], cmp.Or(rounds[ref], seen.Round)
		intents = append(intents, seen)
	}
	return intents, err
}

func (c *Console) preview(v *visit, verb ledger.Verb, items []ledger.Item) error {
	if len(items) == 0 {
		return problem{http.StatusConflict, "None of those is waiting any more, so nothing was done. Someone may have decided already."}
	}
	id, err := act.Preview(v.Context(), c.ledger, verb, v.who, items)
	if err != nil {
		return err
	}
	return v.redirect("/act?id=" + id.String())
}
