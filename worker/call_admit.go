package worker

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/pacing"
)

// A pass is permission for one request, from the call's target and from its Admit.
type pass struct {
	*pacing.Permit
	target *target
	// admitted is what Admit returned, and may be nil.
	admitted func()
}

func (r *run) release(p *pass) {
	if p.Permit != nil {
		p.Release()
	}
	if p.admitted != nil {
		_, _ = guard(r.w.log, func() (any, error) { p.admitted(); return nil, nil }) // A panic is logged.
	}
}

// admit waits until the target can take a request. If it returns nil, the request has been put off, or is no longer wanted.
func (r *run) admit(c machine.Command) *pass {
	ctx, cancel := context.WithCancel(r.admitting())
	defer cancel()
	defer context.AfterFunc(r.w.stopping, cancel)()
	a := r.intent.rt.op.action(c.Target)
	p := &pass{target: a.target}
	if c.Kind == machine.Verify {
		p.target = a.verifyTarget
	} else if a.call.Admit != nil {
		var err error
		r.outside(func() {
			p.admitted, err = await(ctx, r.w, func() (func(), error) { return a.call.Admit(ctx) }, func(late func()) { r.release(&pass{admitted: late}) })
		})
		if r.leftLoop() {
			r.release(p)
			return nil
		}
		if err != nil {
			wait := cmp.Or(machine.OutcomeOf(err).Wait, machine.PollEvery)
			if ctx.Err() != nil {
				wait = 0
			}
			r.record(machine.Released{Wait: wait})
			return nil
		}
	}

	call := pacing.Call{Repeatable: c.Kind != machine.Send || a.call.Idempotency != Unrepeatable, Tried: r.intent.View(c.Target).Attempts()}
	if p.target != a.target {
		// Only the look-ups have gone to this target, so the first of them is its first try.
		call.Tried = r.intent.View(c.Target).Looks()
	} else if c.InDoubt || c.Kind != machine.Send {
		call.Tried = max(call.Tried, 1)
	}
	var refusal pacing.Refusal
	r.outside(func() { p.Permit, refusal = p.target.Enter(ctx, call) })
	if p.Permit != nil && !r.leftLoop() {
		return p
	}
	r.release(p)
	switch {
	case r.leftLoop():
	case refusal.Overdue:
		// To send it would only add an unknown outcome.
		why := fmt.Sprintf("%s has been down for longer than its breaker waits, so nothing was sent", p.target.Name)
		r.record(machine.PrepareFailed{Target: c.Target, Outcome: machine.Outcome{Kind: machine.Busy, Message: why}})
	case refusal.Outage:
		r.record(machine.Released{Wait: refusal.Wait, Outage: machine.Outage{Target: p.target.Name, Repeatable: call.Repeatable}})
	default:
		r.record(machine.Released{Wait: refusal.Wait})
	}
	return nil
}

// begin is admit for a request that needs no commit first. If it returns nil, the run tries again or has ended.
func (r *run) begin(c machine.Command) *pass {
	p := r.admit(c)
	if p != nil && !p.Begin() {
		r.release(p)
		return nil
	}
	return p
}

// report tells the target's gate how an exchange ended, and the exchange whether it met an outage.
func (r *run) report(p *pass, e *machine.Exchange, pause *time.Duration) {
	if pause != nil {
		p.target.Pause(*pause)
	}
	var wait time.Duration
	e.Outage, wait = p.Report(r.health(e, pause != nil))
	e.Outcome.Wait = max(e.Outcome.Wait, wait)
}

// health is what an exchange shows of its target. paused says that the target asked for a pause.
func (r *run) health(e *machine.Exchange, paused bool) pacing.Health {
	switch kind := e.Outcome.Kind; {
	case kind == machine.Succeeded, kind == machine.Refused, kind == machine.Pending, kind == machine.Absent, (e.Existed || e.Unchanged) && !paused:
		return pacing.Answered
	case r.ctx.Err() != nil, e.Status == http.StatusTooManyRequests, paused && e.Status == 0:
		return pacing.Untold
	case e.Status == 0 && (kind == machine.VerifyFirst || kind == machine.Undecided),
		e.Status > 0 && e.Status < http.StatusInternalServerError && e.Status != http.StatusRequestTimeout:
		return pacing.Answered
	case kind == machine.Busy:
		return pacing.Unreached
	}
	return pacing.Failed
}
