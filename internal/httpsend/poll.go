package httpsend

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/verdict"
	"github.com/semel/semel/worker"
)

// Poll says how to wait for work that a target has only begun. Every field may be zero.
type Poll struct {
	// Until defaults to what the answer's status and body say.
	Until             *Until
	Interval, Timeout time.Duration
	// URL gives the address to poll from the first answer, or else Page does. The default is in its headers.
	URL  func(*View) (string, error)
	Page *Template
	// Unasked is for a step that does not mention polling. It waits only where the target says
	// how to, and its rules and output, which were written for the first answer, read that one.
	Unasked bool
}

// Until says when work has ended.
type Until struct {
	Holds Condition
	// Unmet says that it does not hold.
	Unmet string
	// Wants, if set, reports whether it asks for this very state, though that is a word for failure.
	Wants func(state string) bool
}

// link is empty without a URL.
func (p *Poll) link(view *View) (string, error) {
	if p.URL == nil {
		return "", nil
	}
	return p.URL(view)
}

// Without an interval, the wait between polls is a quarter of the time so far, within these.
const (
	minPollWait = 500 * time.Millisecond
	maxPollWait = 30 * time.Second
)

// pollState is stored between polls.
type pollState struct {
	Location string    `json:"location"`
	Since    time.Time `json:"since"`
	// Monitor says that Location reports a state in its body. Result, if set, is fetched after it.
	Monitor bool   `json:"monitor,omitempty"`
	Result  string `json:"result,omitempty"`
	// Elsewhere says that a result was named that is not on the target.
	Elsewhere bool `json:"elsewhere,omitempty"`
	// Answered202 says that Location tells by its status whether the work goes on.
	Answered202 bool `json:"answered202,omitempty"`
	// Succeeded says that a status page has said so, and Location is the result.
	// Judged says that every rule could be evaluated on that page.
	Succeeded bool `json:"succeeded,omitempty"`
	Judged    bool `json:"judged,omitempty"`
	// First is the answer that the output of an unasked poll reads.
	First json.RawMessage `json:"first,omitempty"`
}

// pending has the work asked about again. why ends up in the error, should the time run out.
func (p *Poll) pending(state pollState, a *answer, why string) error {
	wait := cmp.Or(p.Interval, min(max(time.Since(state.Since)/4, minPollWait), maxPollWait))
	return fmt.Errorf("%w (%s)", worker.Pending(state, max(wait, a.retryAfter())), why)
}

const noLocation = "it gave no Location on its own scheme and host to poll"

// written returns the address that the step says to poll after this answer, if it names one.
func (p *Poll) written(a *answer, in *worker.Intent) (string, error) {
	if p.Page == nil {
		return p.link(a.unmasked().view(in))
	}
	r, err := p.Page.build(a.view(in))
	return p.Page.Target.address(r), err
}

func (s *Step) startPolling(r Request, a *answer, view *View, why string) error {
	target := s.Request.Target
	written, err := s.Poll.written(a, view.Intent)
	if err != nil {
		return s.cannotFollow(a, why+", and there is no address to poll: "+err.Error())
	}
	state := pollState{Since: time.Now().UTC()}
	own, location, monitor := target.address(r), a.raw.Get("Location"), a.monitor()
	switch {
	case written != "":
		state.Location = target.locate(r, a, written)
	case monitor != "" && (s.Poll.Until == nil || location == "" || a.status != http.StatusAccepted):
		state.Location, state.Monitor = target.locate(r, a, monitor), true
		if s.fetchesResult() && r.setsResource() {
			state.Result = target.locate(r, a, own)
		} else if s.fetchesResult() {
			state.Result = target.locate(r, a, location)
			state.Elsewhere = location != "" && state.Result == ""
		}
	case location == "" && (r.Method == http.MethodGet || r.setsResource() && provisioningOf(a.response).word != ""):
		state.Location = target.locate(r, a, own)
	default:
		state.Location = target.locate(r, a, location)
	}
	if state.Location == "" {
		return s.cannotFollow(a, why+", and "+noLocation+"; if that is enough, write "+target.Hints.NoPoll)
	}
	if s.Poll.Unasked {
		state.First, _ = envelope.Encode(a.stored()) // An answer is JSON.
	}
	return s.Poll.pending(state, a, why)
}

// fetchesResult reports whether the step goes on from a status page to what the work has made.
func (s *Step) fetchesResult() bool {
	return !s.Poll.Unasked && s.Poll.Until == nil && s.Request.Method != http.MethodDelete
}

// cannotFollow is for work that has begun, and of which no more can be learnt. Even
// verify cannot tell: work that is still running would seem absent, and be sent again.
func (s *Step) cannotFollow(a *answer, why string) error {
	return worker.Undecided(s.Request.Target.describe(a, why))
}

func (s *Step) poll(ctx context.Context, in *worker.Intent, stored any) (any, error) {
	var state pollState
	if text, err := json.Marshal(stored); err != nil || json.Unmarshal(text, &state) != nil || state.Location == "" {
		return nil, worker.Undecided(errors.New(noLocation))
	}
	target := s.Request.Target
	r := Request{Method: http.MethodGet, location: state.Location, AsBytes: s.Request.AsBytes}
	// Only whoever began the work may ask about it. The step's other headers are for the call itself.
	if first, err := s.Request.build(&View{Intent: in}); err == nil && first.Headers["Authorization"] != "" {
		r.Headers = map[string]string{"Authorization": first.Headers["Authorization"]}
	}
	a, err := target.exchange(ctx, in, r, target.repeatable)
	if err != nil {
		return nil, err
	}
	a.note(in)
	judge := func() error { return s.judgePolled(s.moveOn(state, r, a), a, a.view(in)) }
	if state.First != nil {
		return state.First, judge()
	}
	return s.withPages(ctx, in, r, a, true, judge)
}

// moveOn takes the addresses that a polled answer gives.
func (s *Step) moveOn(state pollState, r Request, a *answer) pollState {
	target := s.Request.Target
	switch {
	case state.Monitor && s.fetchesResult():
		link, _ := contents(a.unmasked().response)["resourceLocation"].(string)
		state.Result = cmp.Or(target.locate(r, a, link), state.Result)
		state.Elsewhere = (state.Elsewhere || link != "") && state.Result == ""
	case !state.Monitor && a.status == http.StatusAccepted && s.Poll.Until == nil && s.Poll.URL == nil && s.Poll.Page == nil:
		state.Location = cmp.Or(target.locate(r, a, a.raw.Get("Location")), state.Location)
	}
	return state
}

// judgePolled returns nil if the work is done.
func (s *Step) judgePolled(state pollState, a *answer, view *View) error {
	target, rules := s.Request.Target, s.Rules
	if state.First != nil {
		rules = nil
	}
	rule, doubts := match(rules, view)
	progress, why := s.Poll.of(a, view)
	state.Answered202 = state.Answered202 || a.status == http.StatusAccepted
	switch {
	case rule.Then == verdict.Done && a.status != http.StatusAccepted:
		progress, state.Result, state.Elsewhere = finished, "", false
	case rule.Then == verdict.Fail && a.status < http.StatusInternalServerError && !slices.Contains(notAboutTheRecord, a.status):
		if doubt := doubts.Unless(verdict.Fail, verdict.Retry); doubt != nil {
			return worker.Undecided(target.describe(a, doubt.Error()))
		}
		return worker.Final(target.describe(a, "the rule "+rule.Name+" says fail"))
	case rule.When != nil && rule.Then != verdict.Done:
		return s.Poll.pending(state, a, fmt.Sprintf("the rule %s says %s", rule.Name, rule.Then))
	case !a.succeeded() && a.status != http.StatusSeeOther:
		// An error here may be the status page's own, so it proves nothing about the work.
		return worker.RetryAfter(target.describe(a, "while polling"), a.retryAfter())
	case state.Monitor && s.Poll.Until == nil && progress != failed && !stateOf(a.response).saysFinished():
		progress, why = running, "the status page does not say that the work has succeeded"
	case progress == unrecognised && state.Answered202,
		// A result's states are its own, as those of a running machine or a cancelled order are.
		state.Succeeded && a.status != http.StatusAccepted && a.status != http.StatusMultiStatus && !a.cutShort:
		progress = finished
	case progress == finished && a.status == http.StatusMultiStatus:
		progress, why = unrecognised, partlyDone
	}
	doubt := doubts.Unless(verdict.Done)
	if state.Judged {
		doubt = nil // Those rules were written for the status page.
	}
	switch {
	case progress == running:
		return s.Poll.pending(state, a, why)
	case progress != finished && doubt != nil:
		return worker.Undecided(target.describe(a, doubt.Error()))
	case progress != finished:
		return worker.Undecided(target.describe(a, why))
	case state.Result != "":
		// The rules get to judge the result.
		result := pollState{Location: state.Result, Since: state.Since, Answered202: true, Succeeded: true, Judged: doubt == nil}
		return s.Poll.pending(result, a, "its result is yet to be fetched")
	case state.Elsewhere && s.readsBody():
		// The status page would pass for the result, and its id for the resource's.
		return worker.Undecided(target.describe(a, "the work has succeeded, but its result is not on the target's own scheme, host and port; "+
			"to read the status page instead, give poll an until"))
	case state.Monitor && s.Request.AsBytes && s.Output == nil && state.First == nil:
		return worker.Undecided(target.describe(a, "the work has succeeded, but this is its status page and not the file; fetch that in a step of its own"))
	case a.cutShort && state.First == nil && (doubt != nil || s.readsBody()):
		return s.Poll.pending(state, a, a.unreadable)
	case doubt != nil:
		return worker.Undecided(target.describe(a, doubt.Error()))
	}
	return nil
}
