package pacing

import "time"

// The JSON names in this file are a stored format: add to them, never change them.

const (
	// shortOutage is how long unrepeatable probes stay close enough for work to resume within a minute.
	shortOutage = 10 * time.Minute
	// While repeatable calls probe, an unrepeatable one does so only every rareProbe,
	// in case those that probe are themselves at fault.
	rareProbe = 5 * time.Minute
	// forgetAfter is how long a probe may be overdue. After that no call is waiting, and the breaker counts as closed.
	forgetAfter = time.Hour
)

// State is what the replicas know together of a target. Its times are the database's.
type State struct {
	// The breaker has a circuit for each kind of call, since a target can serve reads
	// while it fails writes, and since only a repeatable probe can fail without parking an intent.
	Repeatable   Circuit `json:"repeatable,omitzero"`
	Unrepeatable Circuit `json:"unrepeatable,omitzero"`

	PausedUntil time.Time `json:"pausedUntil,omitzero"`
	// Shares are in the order in which their replicas came.
	Shares []Share `json:"shares,omitempty"`
}

// A Circuit is closed, and lets calls through, while it is zero.
type Circuit struct {
	OpenedAt time.Time `json:"openedAt"`
	// ProbedAt is when a call was last let through, and ProbeAt when the next may be.
	ProbedAt time.Time `json:"probedAt"`
	ProbeAt  time.Time `json:"probeAt"`
	// Failed says that unrepeatable calls have failed themselves, so only one of them can close their circuit.
	Failed bool `json:"failed,omitzero"`
}

// A Part is so many calls at once, and so many in each window of the rate.
type Part struct {
	Slots int `json:"slots,omitzero"`
	Calls int `json:"calls,omitzero"`
}

// A Share is what one replica may be using of shared limits.
type Share struct {
	Replica string `json:"replica"`
	Part
	// Wants says that it has calls to make.
	Wants bool `json:"wants,omitzero"`
	// Once RenewedAt has stayed the same for LastsMillis, all calls under the share have ended.
	RenewedAt   time.Time `json:"renewedAt"`
	LastsMillis int64     `json:"lastsMillis"`
}

func (c *Circuit) open() bool { return !c.OpenedAt.IsZero() }

func (s *State) circuit(repeatable bool) *Circuit {
	if repeatable {
		return &s.Repeatable
	}
	return &s.Unrepeatable
}

// DownSince is when the breaker opened, or zero if it is closed.
func (s *State) DownSince(now time.Time) time.Time {
	if now.Sub(later(s.Repeatable.ProbeAt, s.Unrepeatable.ProbeAt)) > forgetAfter {
		return time.Time{}
	}
	// This circuit opens no later than the other, and closes no sooner.
	return s.Unrepeatable.OpenedAt
}

// probeWait is the time between probes. Each one that is not free can park an intent.
func probeWait(free bool, openFor time.Duration) time.Duration {
	switch {
	case free:
		return min(max(openFor/2, time.Second), 15*time.Second)
	case openFor < shortOutage:
		return min(max(openFor, 10*time.Second), 45*time.Second)
	}
	return min(openFor/10, 30*time.Minute)
}

// trip opens a circuit, unless it is open.
func (s *State) trip(repeatable bool, now time.Time) {
	if c := s.circuit(repeatable); !c.open() {
		*c = Circuit{OpenedAt: now, ProbedAt: now, ProbeAt: now.Add(probeWait(repeatable, 0))}
	}
}

// unrepeatableFailed notes such a failure under an open circuit. One that had no effect
// parked nothing, and the next probe is likely to be as cheap.
func (s *State) unrepeatableFailed(noEffect bool, now time.Time) {
	c := &s.Unrepeatable
	if !c.open() {
		return
	}
	c.Failed = true
	if soon := now.Add(probeWait(true, now.Sub(c.OpenedAt))); noEffect && soon.Before(c.ProbeAt) {
		c.ProbeAt = soon
	}
}

// answered closes the circuits that an answer to that kind of call shows to be working.
func (s *State) answered(repeatable bool, now time.Time) {
	switch {
	case !repeatable, !s.Unrepeatable.Failed:
		s.Unrepeatable = Circuit{}
	case s.Repeatable.open():
		s.Unrepeatable.ProbeAt = now
	}
	s.Repeatable = Circuit{}
}

// claimProbe takes the right to the next probe, if that is due.
func (s *State) claimProbe(repeatable bool, now time.Time) bool {
	c := s.circuit(repeatable)
	if !c.open() || now.Before(c.ProbeAt) {
		return false
	}
	wait := probeWait(repeatable, now.Sub(c.OpenedAt))
	c.ProbedAt, c.ProbeAt = now, now.Add(wait)
	if other := &s.Unrepeatable; repeatable && now.Sub(other.ProbedAt) < rareProbe {
		other.ProbeAt = later(other.ProbeAt, c.ProbeAt.Add(wait+maxWait))
	}
	return true
}
