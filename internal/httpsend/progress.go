package httpsend

import "net/http"

// progress is how far the work is that a target has accepted. Where an answer
// has several words for it, the greatest counts.
type progress int

const (
	// unrecognised is for a state whose word semel does not know.
	unrecognised progress = iota
	finished
	running
	// failed work may have had some of its effect, so it is no rejection.
	failed
)

// monitor returns the address of a page that reports on the call's work, as Azure's services give it.
func (a *answer) monitor() string {
	if address := a.raw.Get("Azure-AsyncOperation"); address != "" {
		return address
	}
	return a.raw.Get("Operation-Location")
}

// setsResource reports whether the request's own address names what it makes or changes.
func (r Request) setsResource() bool {
	return r.Method == http.MethodPut || r.Method == http.MethodPatch
}

// saysWhere reports whether the step names a page to poll after this answer.
func (p *Poll) saysWhere(view *View) bool {
	link, err := p.link(view)
	return p.Page != nil || link != "" || err != nil
}

// ofCall judges the answer to the call itself. ruledDone says that a rule has accepted it.
func (p *Poll) ofCall(r Request, a *answer, view *View, ruledDone bool) (progress, string) {
	isAccepted := a.status == http.StatusAccepted
	provisioning := provisioningOf(a.response)
	switch {
	case p == nil, ruledDone && (p.Unasked || !isAccepted), !a.succeeded():
		return finished, ""
	case p.Unasked && a.monitor() == "" && r.setsResource() && provisioning.progress > finished:
		return provisioning.progress, provisioning.String()
	case p.Unasked && a.monitor() == "" && (!isAccepted || a.raw.Get("Location") == ""):
		return finished, ""
	case isAccepted:
		return running, "the work was only accepted"
	case p.Until != nil:
	// A resource may still show how the change before this one ended.
	case a.monitor() != "" && (!stateOf(a.response).saysFinished() || provisioning.word != ""):
		return running, "the work goes on"
	case p.saysWhere(view) && stateOf(a.response).progress != failed:
		return running, "the work goes on"
	}
	return p.of(a, view)
}

// of judges an answer that is about the work.
func (p *Poll) of(a *answer, view *View) (progress, string) {
	stated := stateOf(a.response)
	if p.Until == nil {
		switch {
		case a.cutShort:
			return running, a.unreadable
		case a.status == http.StatusAccepted && stated.progress != failed:
			return running, "the work was only accepted"
		}
		return stated.progress, stated.String()
	}
	holds, err := p.Until.Holds(view)
	// Many an until holds for any end, good or bad. Only one that asks for this very state wants it.
	wanted := p.Until.Wants != nil && p.Until.Wants(stated.word)
	switch {
	case stated.progress == failed && !wanted:
		return failed, stated.String()
	case err != nil:
		return running, "until could not be evaluated: " + err.Error()
	case !holds:
		return running, p.Until.Unmet
	}
	return finished, ""
}

// ofLookUp judges a record that verify found. It need not have the shape that until expects.
func (p *Poll) ofLookUp(a *answer, view *View) (progress, string) {
	if p == nil || p.Unasked && a.status != http.StatusAccepted {
		return finished, ""
	}
	judge := p
	if p.Until != nil {
		if _, err := p.Until.Holds(view); err != nil {
			judge = &Poll{}
		}
	}
	return judge.of(a, view)
}
