package console

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/oncall/act"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/worker"
)

// watchSeconds is how long the page reloads itself after a decision, while the work goes on.
const watchSeconds = 15

// A choice is the decision form, as it was filled in.
type choice struct {
	As, Why, Output, Step string
	// Members are the typed members of the output, by path.
	Members map[string]string
}

func choiceIn(form url.Values) choice {
	ch := choice{form.Get("as"), strings.TrimSpace(form.Get("why")), strings.TrimSpace(form.Get("output")), form.Get("step"), map[string]string{}}
	for name := range form {
		if path, ok := strings.CutPrefix(name, memberField); ok {
			ch.Members[path] = strings.TrimSpace(form.Get(name))
		}
	}
	return ch
}

type intentPage struct {
	frame
	E        *diagnose.Explanation
	URL      string
	WithBody bool
	Choice   choice
	Steps    []stepView
}

// Arrival returns one that the chain names.
func (p intentPage) Arrival(n int) diagnose.Arrival {
	return p.E.Arrivals[slices.IndexFunc(p.E.Arrivals, func(a diagnose.Arrival) bool { return a.N == n })]
}

// TakesOutput reports whether done or correct is on offer.
func (p intentPage) TakesOutput() bool {
	return p.E.Offers(string(worker.AsDone)) || p.E.Offers(string(worker.AsCorrect))
}

// Members are the paths in the output that the form asks for one by one. Those of a loop are into its list, and so cannot be.
func (p intentPage) Members() (paths []string) {
	step := p.E.Step
	if p.E.Waiting != nil {
		step = p.E.Waiting.Step
	} else if p.E.Error != nil && p.E.Error.Item != nil {
		return nil
	}
	for _, need := range p.E.Needs {
		if path, ok := strings.CutPrefix(need, "steps."+step+"."); ok {
			paths = append(paths, path)
		}
	}
	return paths
}

// Correctable names the steps and items that a person marked done, the last first.
func (p intentPage) Correctable() (names []string) {
	for _, s := range p.E.Steps {
		if s.Confirmed {
			names = append(names, s.Name)
		}
		for _, item := range s.Items {
			if item.Confirmed {
				names = append(names, fmt.Sprintf("%s[%d]", s.Name, *item.Item))
			}
		}
	}
	slices.Reverse(names)
	return names
}

func (c *Console) explain(v *visit) (p intentPage, err error) {
	p.WithBody = v.query("body") == "1"
	p.E, err = diagnose.Explain(v.Context(), c.ledger, v.query("operation"), v.query("key"), diagnose.Options{Body: p.WithBody, Sent: true, Policies: c.Policies})
	if err != nil {
		return p, err
	}
	p.URL, p.Steps = intentURL(p.E.Ref), timeline(p.E)
	p.frame, _, err = c.frame(v, "intent", p.E.Key)
	return p, err
}

func (c *Console) intent(v *visit) error {
	p, err := c.explain(v)
	if err != nil {
		return err
	}
	if left, err := strconv.Atoi(v.query("watch")); err == nil && len(p.E.Decisions) > 0 {
		last := p.E.Decisions[len(p.E.Decisions)-1]
		p.Notice = fmt.Sprintf("Recorded: %s, by %s.", last.As, last.Who)
		if last.As == machine.AsUndo && p.E.State.Ended() {
			p.Notice += " " + p.E.Status
		}
		if left > 0 && !p.E.State.Ended() && !p.E.Paused && p.E.Waiting == nil {
			v.w.Header().Set("Refresh", fmt.Sprintf("1; url=%s&watch=%d", p.URL, min(left, watchSeconds)-1))
		}
	}
	c.render(v, http.StatusOK, p)
	return nil
}

func (c *Console) decide(v *visit) error {
	op, key, err := diagnose.Find(v.Context(), c.ledger, v.query("operation"), v.query("key"))
	if err != nil {
		return err
	}
	form := choiceIn(v.PostForm)
	output, unreadable := form.output()
	round, _ := strconv.Atoi(v.PostForm.Get("round")) // The zero is refused below.
	dec := worker.Decision{
		Scope: c.Scope, Operation: op.Name, Key: key, Round: round, Stands: v.PostForm.Get("stands"),
		As: worker.Resolution(form.As), Who: v.who, Why: form.Why, Output: output,
	}
	// The form sends a step whatever is chosen.
	if dec.As == worker.AsCorrect {
		dec.Step = form.Step
	}
	switch {
	case round < 1:
		err = fmt.Errorf("%w: the form must name the round that it decides", worker.ErrInvalidDecision)
	case unreadable != nil:
		err = fmt.Errorf("%w: %w", worker.ErrInvalidDecision, unreadable)
	default:
		err = act.Decide(v.Context(), c.ledger, dec)
	}
	status := http.StatusBadRequest
	switch {
	case err == nil:
		return v.redirect(fmt.Sprintf("%s&watch=%d", intentURL(diagnose.Ref{Operation: op.Name, Key: key}), watchSeconds))
	case errors.Is(err, worker.ErrNotWaiting), errors.Is(err, worker.ErrNotFound):
		status = http.StatusConflict
	case !errors.Is(err, worker.ErrInvalidDecision):
		return err
	}
	refusal := "Nothing was recorded: " + act.Reason(err) + "."
	p, err := c.explain(v)
	if err != nil {
		return err
	}
	// Once the intent has moved on, the choice must be made afresh.
	if p.E.Round != round || dec.Stands != "" && dec.Stands != p.E.Seen().Stands {
		form.As = ""
	}
	p.Problem, p.Choice = refusal, form
	c.render(v, status, p)
	return nil
}
