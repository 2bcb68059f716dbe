package console

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/act"
	"github.com/semel/semel/internal/oncall/diagnose"
)

// A wording is how pages speak of a verb.
type wording struct{ Order, Past, Noun, Means string }

var wordings = map[ledger.Verb]wording{
	"retry": {"Retry", "retried", "intent", "What does not stand runs again, with fresh attempts."},
	"done": {"Mark done", "marked done", "intent",
		"The step that failed is taken to have happened, and work goes on after it. An intent whose later steps read its output must be decided on its own page."},
	"undo":       {"Undo", "set to be undone", "intent", "The finished steps are reversed, as far back as each has an undo. A call in doubt is taken not to have happened."},
	"run":        {"Run", "run anyway", "intent", "They run whatever their versions, and may overwrite newer data."},
	"cancel":     {"Cancel", "cancelled", "intent", "They are closed for good. What they have done stays."},
	"correct":    {Past: "corrected", Noun: "intent"},
	ledger.Pause: {Past: "paused"}, ledger.Resume: {Past: "resumed"},
	ledger.Erase: {Past: "erased", Noun: "record"}, ledger.SetVersion: {Past: "set a version in"},
	ledger.Replay: {"Replay", "replayed", "dead letter",
		"Each is handed to the workers through the ledger. Work that is done already is not repeated, and a message that is refused again comes back to this list."},
	ledger.DropLetter: {"Drop", "dropped", "dead letter", "They are deleted for good, and their work never runs."},
	ledger.Resend: {"Resend", "released for sending", "held result",
		"Each keeps its MessageId. One that may have reached the broker already can arrive a second time."},
	ledger.DropResult: {"Drop", "dropped unsent", "held result", "They are deleted for good, and their receivers are never told."},
}

func wordingOf[V ~string](verb V) wording {
	return cmp.Or(wordings[ledger.Verb(verb)], wording{Past: words(verb), Noun: "item"})
}

type actPage struct {
	frame
	ledger.Act
	wording
	Items          []itemView
	Full           bool
	Earlier, Later string
}

// Settled counts the items that have their outcome.
func (p actPage) Settled() int { return p.Done + p.Refused }

type itemView struct {
	ledger.Item
	Badge badge
	// Now is nil unless it is an intent that is still stored.
	Now *diagnose.Summary
	// RefusedAgain is the reason of a replayed message that is stuck once more.
	RefusedAgain string
}

func (c *Console) readAct(v *visit, offset int) (ledger.Act, []ledger.Item, error) {
	id, _ := uuid.Parse(v.query("id")) // No act has the zero.
	a, items, err := c.ledger.Act(v.Context(), id, offset, shownRows)
	if errors.Is(err, ledger.ErrNoAct) {
		err = problem{http.StatusNotFound, "There is no such act. A preview lasts an hour, and one that has expired has changed nothing: choose again."}
	}
	return a, items, err
}

func (c *Console) act(v *visit) error { return c.showAct(v, http.StatusOK, "") }

func (c *Console) showAct(v *visit, status int, complaint string) error {
	offset, _ := strconv.Atoi(v.query("from"))
	offset = max(offset, 0)
	a, items, err := c.readAct(v, offset)
	if err != nil {
		return err
	}
	a.Why = diagnose.HideCredentials(a.Why)
	p := actPage{Act: a, wording: wordingOf(a.Verb), Full: a.Total() >= act.MaxItems}
	p.Items, err = c.describeItems(v, a, items)
	if err != nil {
		return err
	}
	p.frame, _, err = c.frame(v, "act", cmp.Or(p.Order, p.Past)+" "+counted(a.Total(), p.Noun))
	if err != nil {
		return err
	}
	settling := false
	for _, item := range p.Items {
		settling = settling || item.Now != nil && item.Outcome == ledger.Done && !item.Now.State.Ended()
	}
	if offset > 0 {
		p.Earlier = v.with("from", strconv.Itoa(max(offset-shownRows, 0)))
	}
	if offset+shownRows < a.Total() {
		p.Later = v.with("from", strconv.Itoa(offset+shownRows))
	}
	// The page reloads while the act is queued, and for a moment after, until its effects show.
	if young := time.Since(a.At); a.Queued || !a.Preview && (settling && young < watchSeconds*time.Second || a.Verb == ledger.Replay && young < 4*time.Second) {
		v.w.Header().Set("Refresh", "1")
	}
	p.Problem = complaint
	c.render(v, status, p)
	return nil
}

func (c *Console) describeItems(v *visit, a ledger.Act, items []ledger.Item) (views []itemView, _ error) {
	var refs []diagnose.Ref
	for _, item := range items {
		if item.Kind == ledger.IntentItem {
			refs = append(refs, diagnose.Ref{Operation: item.Label, Key: item.Key})
		}
	}
	current, err := diagnose.Current(v.Context(), c.ledger, refs)
	refusals := map[uuid.UUID]string{}
	if err == nil && a.Verb == ledger.Replay && !a.Preview {
		err = c.ledger.EachStuckDeferred(v.Context(), func(s ledger.StuckDeferred) bool {
			refusals[s.ID], _, _ = strings.Cut(s.Refusal, ": ")
			return true
		})
	}
	for _, item := range items {
		item.Detail = c.safe(item.Detail)
		view := itemView{Item: item, Badge: itemBadge(a, item), RefusedAgain: refusals[item.Target]}
		if now, stored := current[diagnose.Ref{Operation: item.Label, Key: item.Key}]; stored {
			view.Now = &now
		}
		views = append(views, view)
	}
	return views, err
}

func itemBadge(a ledger.Act, item ledger.Item) badge {
	past := wordingOf(a.Verb).Past
	switch {
	case item.Outcome == ledger.Refused:
		return badge{"left as it is", "warn"}
	case item.Outcome == ledger.Done:
		return badge{past, "good"}
	case a.Preview:
		return badge{"will be " + past, "busy"}
	case a.Queued:
		return badge{"to do", "busy"}
	}
	return badge{"not known", "warn"}
}

// confirm changes nothing the second time, so it can be sent again.
func (c *Console) confirm(v *visit) error {
	a, _, err := c.readAct(v, 0)
	if err != nil {
		return err
	}
	why := strings.TrimSpace(v.PostForm.Get("why"))
	if why == "" && a.Preview {
		return c.showAct(v, http.StatusBadRequest, "Nothing was done: say why.")
	}
	if err := c.ledger.ConfirmAct(v.Context(), a.ID, ledger.Actor{Who: v.who, Why: why}); err != nil {
		return err
	}
	select {
	case c.confirmed <- struct{}{}:
	default:
	}
	return v.redirect("/act?id=" + a.ID.String())
}

type logPage struct {
	frame
	Entries []ledger.Entry
	Older   string
}

func (c *Console) log(v *visit) (err error) {
	before, err := v.timeAt("before")
	if err != nil {
		return err
	}
	var p logPage
	p.Entries, err = c.Policies.Log(v.Context(), c.ledger, before, shownRows)
	if err != nil {
		return err
	}
	if len(p.Entries) == shownRows {
		p.Older = v.with("before", p.Entries[shownRows-1].At.Format(time.RFC3339Nano))
	}
	p.frame, _, err = c.frame(v, "log", "Log")
	if err == nil {
		c.render(v, http.StatusOK, p)
	}
	return err
}
