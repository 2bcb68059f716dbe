package pacing

import "time"

const (
	// minSuspects is how many different calls must have failed, so that one or two bad messages open nothing.
	minSuspects = 3

	// Unless a target has answered an unrepeatable call within trustFor, only a few are sent.
	// The rest wait holdFor, to see whether those fail.
	trustFor = time.Second
	holdFor  = 300 * time.Millisecond
	// After knownAfter answers, a silence of hangFactor times the usual latency is taken for a hang.
	knownAfter  = 20
	hangFactor  = 10
	maxHangWait = 30 * time.Second

	// With too few calls to open the breaker, a target that has answered none for quietOutage
	// is taken to be down all the same. They are tried every quietRetry.
	quietOutage = 5 * time.Minute
	quietRetry  = 45 * time.Second

	// A call that waits for the breaker is woken when that closes. Should that fail, it
	// comes back by itself after as long as the outage has lasted, within these.
	minOutageWait = 10 * time.Minute
	maxOutageWait = 2 * time.Hour
)

// breaker is the part of a gate that judges the target's health.
type breaker struct {
	// state is the ledger's with unstored applied: the changes that have not been merged into it yet.
	state    State
	unstored []func(*State, time.Time)
	// all counts the failures since any answer, and unrepeatable those since an answer to such a call.
	all, unrepeatable streak
	probes            map[bool]probe // by Call.Repeatable

	// These are about unrepeatable calls. atRisk counts those under way. silentSince is since when
	// some have been sent and none answered, or zero.
	atRisk, answers         int
	answeredAt, silentSince time.Time
}

// A streak is failures in a row. suspects counts those that were a call's first.
type streak struct {
	failures, suspects int
	since              time.Time
}

func (s *streak) add(c Call, now time.Time) {
	if s.failures == 0 {
		s.since = now
	}
	s.failures++
	if c.Tried == 0 {
		s.suspects++
	}
}

func (s *streak) reaches(limit int) bool {
	return s.failures >= limit && s.suspects >= min(minSuspects, limit)
}

// A probe is asked for, and then granted for a while, through the ledger. So only one replica makes it.
type probe struct {
	wanted bool
	until  time.Time
}

// record changes the state here at once, and in the ledger soon.
func (g *Gate) record(now time.Time, change func(*State, time.Time)) {
	change(&g.state, g.ledgerTime(now))
	g.unstored = append(g.unstored, change)
	g.cfg.Changed()
}

func (g *Gate) breakerObstacle(c Call, now time.Time) (time.Duration, *Refusal) {
	circuit, at := g.state.circuit(c.Repeatable), g.ledgerTime(now)
	switch probing := g.probes[c.Repeatable]; {
	case !circuit.open():
		return g.holdBack(c, now)
	case now.Before(probing.until):
		return 0, nil
	case probing.wanted:
		return untilChanged, nil
	case !at.Before(circuit.ProbeAt) && !now.Before(g.pausedUntil):
		g.probes[c.Repeatable] = probe{wanted: true}
		g.cfg.Changed()
		return untilChanged, nil
	}
	openFor := at.Sub(circuit.OpenedAt)
	if openFor >= g.cfg.MaxOutage {
		return 0, &Refusal{Overdue: true}
	}
	return 0, &Refusal{Outage: true, Wait: min(max(openFor, minOutageWait), maxOutageWait, g.cfg.MaxOutage-openFor)}
}

// holdBack keeps unrepeatable calls from all leaving before the first failures are in.
func (g *Gate) holdBack(c Call, now time.Time) (time.Duration, *Refusal) {
	failures := g.unrepeatable.failures
	trusted := failures == 0 && now.Sub(g.answeredAt) < trustFor
	if c.Repeatable || g.cfg.Failures == 0 || trusted || g.atRisk < max(g.cfg.Failures-failures, 1) {
		return 0, nil
	}
	if g.silentSince.IsZero() && g.atRisk <= g.cfg.Failures {
		return holdFor, nil
	}
	switch silence := now.Sub(g.silentSince); {
	case g.silentSince.IsZero():
	case silence < holdFor:
		return holdFor - silence, nil
	case g.answers >= knownAfter && silence > max(trustFor, hangFactor*g.latency):
		return 0, &Refusal{Wait: min(silence, maxHangWait)}
	}
	return 0, nil
}

func (g *Gate) breakerEntered(p *Permit) {
	p.probe = g.state.circuit(p.call.Repeatable).open()
	if p.probe {
		delete(g.probes, p.call.Repeatable)
	}
	if !p.call.Repeatable {
		g.atRisk++
	}
}

func (g *Gate) breakerLeft(p *Permit) {
	if p.call.Repeatable || p.left {
		return
	}
	p.left = true
	g.atRisk--
	if g.atRisk == 0 {
		g.silentSince = time.Time{}
	}
}

// Health is what the end of a call shows of its target.
type Health int

const (
	// Untold is for a call that was throttled or cut off.
	Untold Health = iota
	// Answered is for any definite answer, a rejection too.
	Answered
	// Failed is for a failure that may have had an effect, and Unreached for one that had none.
	Failed
	Unreached
)

// Report notes how the call ended. outage says that the call is not to blame and spends
// no attempt. It should then not be made again within wait.
func (p *Permit) Report(h Health) (outage bool, wait time.Duration) {
	g, c, now := p.gate, p.call, time.Now()
	if g.cfg.Failures == 0 {
		return false, 0
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	defer g.notify()
	// A handler that ignores its timeout may never release its permit, and must not stay in atRisk.
	defer g.breakerLeft(p)
	switch h {
	case Answered:
		g.answered(c, now)
		return false, 0
	case Failed, Unreached:
		g.failed(c, h == Unreached, now)
	}
	if circuit := g.state.circuit(c.Repeatable); circuit.open() {
		return g.ledgerTime(now).Sub(circuit.OpenedAt) < g.cfg.MaxOutage, 0
	}
	failingFor := now.Sub(g.all.since)
	if g.all.failures > 0 && c.Tried >= g.cfg.Failures && quietOutage <= failingFor && failingFor < g.cfg.MaxOutage {
		return true, quietRetry
	}
	return false, 0
}

func (g *Gate) answered(c Call, now time.Time) {
	g.all = streak{}
	if !c.Repeatable {
		g.unrepeatable, g.answeredAt, g.silentSince = streak{}, now, time.Time{}
		g.answers++
		if g.atRisk > 1 {
			g.silentSince = now
		}
	}
	if g.state.circuit(c.Repeatable).open() {
		g.record(now, func(s *State, at time.Time) { s.answered(c.Repeatable, at) })
	}
}

func (g *Gate) failed(c Call, noEffect bool, now time.Time) {
	if !g.state.circuit(c.Repeatable).open() {
		g.all.add(c, now)
		if !c.Repeatable {
			g.unrepeatable.add(c, now)
		}
		everything := g.all.reaches(g.cfg.Failures)
		if !everything && !g.unrepeatable.reaches(g.cfg.Failures) {
			return
		}
		g.all, g.unrepeatable = streak{}, streak{}
		g.record(now, func(s *State, at time.Time) {
			s.trip(false, at)
			if everything {
				s.trip(true, at)
			}
		})
	}
	if !c.Repeatable {
		g.record(now, func(s *State, at time.Time) { s.unrepeatableFailed(noEffect, at) })
	}
}

// A Status is how the breaker stands for one kind of call.
type Status struct {
	Open bool
	// NeedsProbe says that a probe is due, and no call has come to make it.
	NeedsProbe bool
}

// Status returns how the breaker stands for repeatable calls, or for the others.
func (g *Gate) Status(repeatable bool) Status {
	g.mu.Lock()
	defer g.mu.Unlock()
	c, now := g.state.circuit(repeatable), time.Now()
	// Whichever replica takes the call must find the probe due too.
	due := g.ledgerTime(now).Sub(c.ProbeAt) > minDeferral
	return Status{Open: c.open(), NeedsProbe: c.open() && due && now.After(g.pausedUntil)}
}

// DownFor is how long the breaker has been open, or zero.
func (g *Gate) DownFor() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.ledgerTime(time.Now())
	since := g.state.DownSince(now)
	if since.IsZero() {
		return 0
	}
	return max(now.Sub(since), time.Millisecond)
}
