package pacing

import (
	"slices"
	"time"
)

const (
	// transit is how long a call is given to reach its target, unless it ends sooner. It counts
	// against a shared rate for a whole window after that, so that jitter cannot crowd a window.
	transit = 150 * time.Millisecond
	// minWindowCalls leaves a window enough calls to divide among replicas.
	minWindowCalls = 12
	// idleAfter is how long a replica keeps a part that it does not use.
	idleAfter = 2 * time.Second
)

// sharing is the part of a gate that deals with other replicas.
type sharing struct {
	// The database's clock read ledgerNow no later than heard.
	ledgerNow, heard time.Time
	unstoredPause    time.Time

	// whole is the limits for all replicas. A long period is cut into windows, so that
	// a replica that dies takes no more than a window's calls with it.
	whole  Part
	window time.Duration
	// part is this replica's, until partUntil.
	part      Part
	partUntil time.Time
	wantedAt  time.Time
	// counted holds the calls that count against the rate, oldest first.
	counted []*Permit
	// seen says since when each other replica's share has stayed the same. That is
	// measured here, so that a jump of the database's clock frees no part early.
	seen map[string]sighting
}

type sighting struct{ renewedAt, since time.Time }

func newSharing(cfg Config) sharing {
	windows := max(min(cfg.Calls/minWindowCalls, int(cfg.Per/time.Second)), 1)
	return sharing{whole: Part{Slots: cfg.Concurrency, Calls: cfg.Calls / windows}, window: cfg.Per / time.Duration(windows)}
}

func (g *Gate) ledgerTime(t time.Time) time.Time { return g.ledgerNow.Add(t.Sub(g.heard)) }

func (g *Gate) hasNoPart(now time.Time) bool {
	return g.cfg.Shared && (!now.Before(g.partUntil) || g.whole.Slots > 0 && g.part.Slots == 0 || g.whole.Calls > 0 && g.part.Calls == 0)
}

// inUse is what this replica's calls take up of the limits.
func (g *Gate) inUse(now time.Time) Part {
	for len(g.counted) > 0 && !g.counted[0].countsUntil.IsZero() && !now.Before(g.counted[0].countsUntil) {
		g.counted = g.counted[1:]
	}
	return Part{Slots: g.running, Calls: len(g.counted)}
}

func (g *Gate) sharedObstacle(now time.Time) time.Duration {
	if !g.cfg.Shared {
		return 0
	}
	if now.Sub(g.wantedAt) >= idleAfter {
		g.cfg.Changed()
	}
	g.wantedAt = now
	switch {
	case g.hasNoPart(now):
		return untilChanged
	case g.whole.Calls == 0 || g.inUse(now).Calls < g.part.Calls:
		return 0
	case g.counted[0].countsUntil.IsZero():
		return untilChanged
	}
	return g.counted[0].countsUntil.Sub(now)
}

// Leave gives up the replica's part at the next merge, but for what its calls still take up.
// It reports whether there is anything to tell the ledger.
func (g *Gate) Leave() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.wantedAt = time.Time{}
	clear(g.probes)
	return len(g.unstored) > 0 || slices.ContainsFunc(g.state.Shares, g.isMine)
}

func (g *Gate) isMine(s Share) bool { return s.Replica == g.cfg.Replica }

// Merge adds what the gate knows to the state that the ledger held at ledgerNow. If that changes it,
// store is called, and must write the new state only if the old one is still there.
// Merge reports whether the gate and the ledger now agree. Calls to it must not overlap.
func (g *Gate) Merge(s State, ledgerNow time.Time, store func(State) bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	now, merged, pause := time.Now(), len(g.unstored), g.unstoredPause
	changed := merged > 0
	if s.Unrepeatable.open() && (g.cfg.Failures == 0 || s.DownSince(ledgerNow).IsZero()) {
		s.Repeatable, s.Unrepeatable, changed = Circuit{}, Circuit{}, true
	}
	for _, change := range g.unstored {
		change(&s, ledgerNow)
	}
	probes := map[bool]probe{}
	for _, repeatable := range []bool{true, false} {
		if !g.probes[repeatable].wanted {
			continue
		}
		probes[repeatable] = probe{}
		if s.claimProbe(repeatable, ledgerNow) {
			probes[repeatable], changed = probe{until: now.Add(maxWait)}, true
		}
	}
	var part Part
	if g.cfg.Shared {
		g.pausedUntil = later(g.pausedUntil, now.Add(min(max(s.PausedUntil.Sub(ledgerNow), 0), maxPause)))
		if pause.After(now) {
			s.PausedUntil, changed = later(s.PausedUntil, ledgerNow.Add(pause.Sub(now))), true
		}
		before := s.Shares
		s.Shares, part = g.divide(before, ledgerNow, now)
		changed = changed || !slices.Equal(before, s.Shares)
		// A part shrinks before the others hear of it, and grows only afterwards.
		g.part = Part{min(g.part.Slots, part.Slots), min(g.part.Calls, part.Calls)}
	}
	if changed {
		g.mu.Unlock()
		stored := store(s)
		g.mu.Lock()
		if !stored {
			return false
		}
	}

	g.state, g.unstored, g.ledgerNow, g.heard = s, g.unstored[merged:], ledgerNow, now
	for _, change := range g.unstored {
		change(&g.state, ledgerNow)
	}
	for repeatable, p := range probes {
		g.probes[repeatable] = p
	}
	if g.unstoredPause.Equal(pause) {
		g.unstoredPause = time.Time{}
	}
	g.part = part
	if slices.ContainsFunc(s.Shares, g.isMine) {
		g.partUntil = now.Add(g.cfg.Lease)
	}
	g.notify()
	return true
}

// divide renews this replica's share, and returns the part within which it may start calls.
// Those that want a part get equal ones, as fast as the others give them up.
func (g *Gate) divide(stored []Share, ledgerNow, now time.Time) (shares []Share, part Part) {
	mine := Share{
		Replica: g.cfg.Replica, Wants: now.Sub(g.wantedAt) < idleAfter || g.waiting > 0,
		RenewedAt: ledgerNow, LastsMillis: (g.cfg.Lease + max(g.cfg.Timeout, transit+g.window)).Milliseconds(),
	}
	free, seen := g.whole, map[string]sighting{}
	place, ahead, wanting := -1, 0, 1
	for _, s := range stored {
		if g.isMine(s) {
			place = len(shares)
			continue
		}
		seen[s.Replica] = g.seen[s.Replica]
		if !seen[s.Replica].renewedAt.Equal(s.RenewedAt) {
			seen[s.Replica] = sighting{s.RenewedAt, now}
		}
		silence := now.Sub(seen[s.Replica].since)
		if silence.Milliseconds() > s.LastsMillis {
			continue
		}
		shares, free = append(shares, s), Part{free.Slots - s.Slots, free.Calls - s.Calls}
		if s.Wants && silence < g.cfg.Lease {
			wanting++
			if place < 0 {
				ahead++
			}
		}
	}
	g.seen = seen
	if mine.Wants {
		// What is left over goes to those that came first.
		fair := func(whole, free int) int { return max(min((whole+wanting-1-ahead)/wanting, free), 0) }
		part = Part{fair(g.whole.Slots, free.Slots), fair(g.whole.Calls, free.Calls)}
	}
	used := g.inUse(now)
	mine.Part = Part{max(part.Slots, used.Slots), max(part.Calls, used.Calls)}
	if !mine.Wants && mine.Part == (Part{}) {
		return shares, part
	}
	if place < 0 {
		place = len(shares)
	}
	return slices.Insert(shares, place, mine), part
}
