// Package pacing owns when a call to a target may start: the target's limits, its
// pauses and its breaker. It does no I/O. Replicas agree through a [State] that
// the worker keeps in the ledger.
package pacing

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// maxWaiting calls wait in memory, each for maxWait, before they go back to the ledger.
	maxWaiting = 256
	maxWait    = 3 * time.Second

	minDeferral = 200 * time.Millisecond
	maxDeferral = 10 * time.Minute

	defaultPause = time.Second
	maxPause     = 5 * time.Minute

	// timerSlack is how late a waiting call may wake without lowering the rate.
	timerSlack = 5 * time.Millisecond
	// untilChanged is a wait that no timer ends.
	untilChanged time.Duration = -1
)

// Config describes a target. A zero limit is no limit.
type Config struct {
	Concurrency int
	// Calls may start in each Per.
	Calls int
	Per   time.Duration
	// Shared says that the limits and pauses hold for all replicas together.
	Shared bool
	// Failures in a row open the breaker. Zero turns it off.
	Failures  int
	MaxOutage time.Duration

	// Replica names this one among the others. Its part of shared limits lasts for Lease
	// unless it is renewed, and none of its calls lasts longer than Timeout.
	Replica        string
	Lease, Timeout time.Duration
	// Changed, which must not block, asks for a [Gate.Merge] soon.
	Changed func()
}

// A Call is what a gate needs to know of one.
type Call struct {
	// Repeatable says that a lost answer parks nothing.
	Repeatable bool
	// Tried counts the earlier attempts at it.
	Tried int
}

// A Refusal says when a call that was turned away should come back.
type Refusal struct {
	Wait time.Duration
	// Outage says that the breaker is open, so the call should be woken when it closes.
	// Overdue says that it has been open for longer than MaxOutage.
	Outage, Overdue bool
}

// A Gate paces one replica's calls to one target. A few wait in memory, which keeps
// the target busy. The rest are each given a later turn, spaced at the pace that
// the target has shown, so that they come back from the ledger as it has room.
type Gate struct {
	cfg Config
	// first is held by the waiting call that is next, which alone watches changed.
	first, changed chan struct{}

	mu               sync.Mutex // covers the rest
	running, waiting int
	nextStart        time.Time // the earliest that the rate allows
	pausedUntil      time.Time
	lastTurn         time.Time     // the latest turn given out
	lastMoved        time.Time     // when a call last began or ended
	latency          time.Duration // a moving average
	breaker
	sharing
}

// New returns a gate, which lets nothing through before its first [Gate.Merge].
func New(cfg Config) *Gate {
	return &Gate{
		cfg: cfg, first: make(chan struct{}, 1), changed: make(chan struct{}, 1),
		breaker: breaker{probes: map[bool]probe{}}, sharing: newSharing(cfg),
	}
}

// Enter lets a call through after a short wait at most, or returns nil and says when to come back.
func (g *Gate) Enter(ctx context.Context, c Call) (*Permit, Refusal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	wait, refusal := g.obstacle(c, now)
	switch {
	case refusal != nil:
		return nil, *refusal
	case wait == 0 && g.waiting == 0:
		// The target has room to spare, so the turns given out were spaced too widely.
		g.lastTurn = time.Time{}
		return g.permit(c, now, 0), Refusal{}
	case g.waiting < maxWaiting && wait <= maxWait:
		g.waiting++
		g.mu.Unlock()
		p, refusal := g.await(ctx, c, now.Add(maxWait))
		g.mu.Lock()
		g.waiting--
		if p != nil {
			return p, Refusal{}
		}
		if refusal != nil {
			return nil, *refusal
		}
	}
	if ctx.Err() != nil {
		return nil, Refusal{} // The worker is stopping, and another may have room.
	}
	return nil, Refusal{Wait: g.deferral(time.Now())}
}

// await returns neither a permit nor a refusal if the time runs out.
func (g *Gate) await(ctx context.Context, c Call, deadline time.Time) (*Permit, *Refusal) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	select {
	case g.first <- struct{}{}:
		defer func() { <-g.first }()
	case <-ctx.Done():
		return nil, nil
	}
	for {
		p, wait, refusal := g.tryAgain(c)
		if p != nil || refusal != nil || wait > time.Until(deadline) {
			return p, refusal
		}
		var passed <-chan time.Time
		if wait != untilChanged {
			passed = time.After(wait)
		}
		select {
		case <-passed:
		case <-g.changed:
		case <-ctx.Done():
			return nil, nil
		}
	}
}

func (g *Gate) tryAgain(c Call) (*Permit, time.Duration, *Refusal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	wait, refusal := g.obstacle(c, now)
	if wait != 0 || refusal != nil {
		return nil, wait, refusal
	}
	return g.permit(c, now, timerSlack), 0, nil
}

func (g *Gate) notify() {
	select {
	case g.changed <- struct{}{}:
	default:
	}
}

// obstacle says how long c must wait at least, or that it should not wait in memory.
func (g *Gate) obstacle(c Call, now time.Time) (time.Duration, *Refusal) {
	if g.heard.IsZero() {
		return untilChanged, nil
	}
	if wait, refusal := g.breakerObstacle(c, now); wait != 0 || refusal != nil {
		return wait, refusal
	}
	if now.Before(g.pausedUntil) {
		return g.pausedUntil.Sub(now), nil
	}
	if wait := g.sharedObstacle(now); wait != 0 {
		return wait, nil
	}
	if g.running >= g.slots() {
		return untilChanged, nil
	}
	return max(g.nextStart.Sub(now), 0), nil
}

// slots is how many calls this replica may have at once.
func (g *Gate) slots() int {
	if g.cfg.Shared && g.cfg.Concurrency > 0 {
		return g.part.Slots
	}
	return cmp.Or(g.cfg.Concurrency, math.MaxInt)
}

// spacing is the least time between two of this replica's calls.
func (g *Gate) spacing() time.Duration {
	switch {
	case g.cfg.Calls == 0:
		return 0
	case g.cfg.Shared:
		return g.window / time.Duration(max(g.part.Calls, 1))
	}
	return g.cfg.Per / time.Duration(g.cfg.Calls)
}

// deferral gives out the next turn, and returns how far off it is.
func (g *Gate) deferral(now time.Time) time.Duration {
	if g.heard.IsZero() || g.hasNoPart(now) {
		// This says nothing of the target's pace, and another replica may have room.
		return max(g.pausedUntil.Sub(now), 0) + maxWait - rand.N(maxWait/2)
	}
	latency := g.latency
	if g.running >= g.slots() && now.After(g.pausedUntil) {
		latency = max(latency, now.Sub(g.lastMoved)) // Calls that hang have no average yet.
	}
	spacing := max(latency/time.Duration(g.slots()), g.spacing(), 100*time.Microsecond)
	// Turns are 10% closer than the pace, so that the target is never left idle.
	wait := max(g.lastTurn.Sub(now), g.pausedUntil.Sub(now), minDeferral) + spacing*9/10
	if wait > maxDeferral {
		return maxDeferral - rand.N(maxDeferral/2)
	}
	g.lastTurn = now.Add(wait)
	return wait
}

// Skip shortens a pause by d, for a test that moves the clock.
func (g *Gate) Skip(d time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pausedUntil = g.pausedUntil.Add(-d)
}

// Pause holds back all calls for d: a second if it is zero, and five minutes at most.
func (g *Gate) Pause(d time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pausedUntil = later(g.pausedUntil, time.Now().Add(min(cmp.Or(d, defaultPause), maxPause)))
	if g.cfg.Shared {
		g.unstoredPause = g.pausedUntil
		g.cfg.Changed()
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// A Permit is the room for one call. It must be released.
type Permit struct {
	gate *Gate
	call Call
	// probe says that it may pass an open breaker.
	probe bool
	// left says that the breaker no longer waits for its answer.
	left      bool
	enteredAt time.Time
	// countsUntil is when it stops counting against a shared rate. It is zero until the call begins.
	countsUntil time.Time
}

func (g *Gate) permit(c Call, now time.Time, slack time.Duration) *Permit {
	p := &Permit{gate: g, call: c, enteredAt: now}
	g.running++
	g.lastMoved, g.nextStart = now, later(g.nextStart, now.Add(-slack)).Add(g.spacing())
	g.breakerEntered(p)
	if g.cfg.Shared && g.cfg.Calls > 0 {
		g.counted = append(g.counted, p)
	}
	return p
}

// Begin reports whether the call may still be sent, which must then follow at once.
// Much can change while the start of a call is committed.
func (p *Permit) Begin() bool {
	g, now := p.gate, time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.state.circuit(p.call.Repeatable).open() && !p.probe || now.Before(g.pausedUntil) || g.cfg.Shared && !now.Before(g.partUntil) {
		return false
	}
	p.countsUntil = now.Add(transit + g.window)
	if !p.call.Repeatable && g.silentSince.IsZero() {
		g.silentSince = now
		g.notify()
	}
	return true
}

// Release gives the room back, once the call has ended or will not be made.
func (p *Permit) Release() {
	g, now := p.gate, time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	defer g.notify()
	g.running--
	g.lastMoved = now
	g.breakerLeft(p)
	if p.countsUntil.IsZero() {
		p.countsUntil = now
		return
	}
	if ended := now.Add(g.window); ended.Before(p.countsUntil) {
		p.countsUntil = ended
	}
	// The average falls quickly and rises slowly, so one slow call does not space the turns widely.
	if took := now.Sub(p.enteredAt); took < g.latency {
		g.latency = (g.latency + took) / 2
	} else {
		g.latency += (took - g.latency) / 8
	}
}
