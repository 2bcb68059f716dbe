//go:build unix

package faults

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/backoff"
)

const (
	// sendEvery is the time between bursts of traffic, each of at most burst messages.
	sendEvery = 20 * time.Millisecond
	burst     = 200
	// maxWaiting messages and maxRunnable intents are how far the traffic may run ahead of the workers. The faults
	// keep pace with it, so that on a slow machine the run takes longer, and does not leave its work for the calm.
	maxWaiting  = 2000
	maxRunnable = 600
	// lureEvery paces the traffic that goes on after the plan's, until every fault has had its moment.
	lureEvery = 250 * time.Millisecond
)

// A blow is one fault, with all that the seed chose for it.
type blow struct {
	kind
	// after is the number of arrivals that are sent before it.
	after int
	// victim is the index of a replica. input and output are queues.
	victim        int
	input, output string
	// force, from 0 to 1, scales how long it lasts or how much it hits.
	force float64
}

func (b blow) between(least, most time.Duration) time.Duration {
	return least + time.Duration(b.force*float64(most-least))
}

func (b blow) upTo(most int) int { return 1 + int(b.force*float64(most)) }

// schedule deals n faults from shuffled decks, at random places in the traffic, so that some pile up.
// The first deck has each kind once, for the sake of short runs.
func schedule(random *rand.Rand, kinds []kind, n, arrivals int) []blow {
	var weighted []kind
	for _, k := range kinds {
		weighted = append(weighted, slices.Repeat([]kind{k}, k.weight)...)
	}
	var blows []blow
	for deck := slices.Clone(kinds); len(blows) < n; deck = weighted {
		random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, k := range deck {
			blows = append(blows, blow{
				kind: k, after: random.IntN(arrivals), victim: random.IntN(3), force: random.Float64(),
				input: inputs[random.IntN(len(inputs))], output: outputs[random.IntN(len(outputs))],
			})
		}
	}
	return blows[:n]
}

// A storm deals the blows.
type storm struct {
	*rig
	// running ends only if the run is given up. What mends a fault uses it.
	running context.Context
	// turns has room for one token for each thing that takes one fault at a time.
	turns map[string]chan struct{}
	// sent counts the planned arrivals so far. left counts the blows that have yet to strike, and lurking those of them that need traffic.
	sent, left, lurking atomic.Int64
	// runnable counts the intents that are due or have an owner.
	runnable atomic.Int64

	// planning covers what faults add to the plan.
	planning sync.Mutex
	plan     *plan
	random   *rand.Rand
}

// storm returns once all the traffic is sent and every fault is over, or none has struck for too long.
func (r *rig) storm(ctx context.Context, p *plan, random *rand.Rand, blows []blow) {
	s := &storm{rig: r, running: ctx, turns: map[string]chan struct{}{}, plan: p, random: random}
	for _, name := range slices.Concat(inputs, outputs, []string{postgres, depot, files, recipes}) {
		s.turns[name] = make(chan struct{}, 1)
	}
	slices.SortStableFunc(blows, func(a, b blow) int { return cmp.Compare(a.after, b.after) })
	raging, calm := context.WithCancel(ctx)
	var all sync.WaitGroup
	all.Go(func() { s.countRunnable(raging) })
	arrivals := p.arrivals
	for sent, moved := 0, time.Now(); sent < len(arrivals) && backoff.Sleep(ctx, sendEvery); {
		due := min(len(arrivals), sent+burst, int(float64(len(arrivals))*float64(time.Since(r.began))/float64(r.Duration)))
		if r.queued() < maxWaiting && s.runnable.Load() < maxRunnable {
			moved = time.Now()
		} else if time.Since(moved) < patience { // Workers that are stuck must not keep the verdict waiting.
			continue
		}
		s.deliver(arrivals[sent:due])
		for sent = due; len(blows) > 0 && blows[0].after < sent; blows = blows[1:] {
			b := blows[0]
			s.count(b, 1)
			all.Go(func() { s.deal(raging, b) })
		}
		s.sent.Store(int64(sent))
	}
	s.lure()
	calm()
	all.Wait()
}

// countRunnable keeps runnable up to date. Busy workers store their messages and run them later, so the queues
// do not show how far behind they are. Thousands of leases as short as these would take all their time to renew.
func (s *storm) countRunnable(ctx context.Context) {
	pool, err := pgxpool.New(ctx, database(s.Postgres.URL(), ledger)+"&enable_seqscan=off&enable_bitmapscan=off")
	if err != nil {
		s.abort(err)
		return
	}
	defer pool.Close()
	for backoff.Sleep(ctx, lureEvery) {
		var n int64
		if pool.QueryRow(ctx, `SELECT count(*) FROM semel.intents WHERE due_at < now() + $1::interval`, lease).Scan(&n) == nil {
			s.runnable.Store(n)
		}
	}
}

// count notes that a blow is dealt, or is over. Only the common kinds bring no traffic of their own.
func (s *storm) count(b blow, change int64) {
	s.left.Add(change)
	if slices.ContainsFunc(commonKinds, func(k kind) bool { return k.name == b.name }) {
		s.lurking.Add(change)
	}
}

// lure keeps up a little traffic that has all that a fault can wait for: calls of each sort, and messages on every queue.
func (s *storm) lure() {
	left, struck := s.left.Load(), time.Now()
	for n := 0; left > 0 && time.Since(struck) < patience && backoff.Sleep(s.running, lureEvery); n++ {
		if s.lurking.Load() > 0 {
			s.send(&intent{operation: "order", entity: fmt.Sprint("lure", n), ordered: n%2 == 0})
		}
		if now := s.left.Load(); now != left {
			left, struck = now, time.Now()
		}
	}
}

// send adds an arrival of each intent to the plan, and delivers it. An intent may be new.
func (s *storm) send(intents ...*intent) {
	s.planning.Lock()
	defer s.planning.Unlock()
	before := len(s.plan.arrivals)
	for _, i := range intents {
		if i.key == "" {
			s.plan.define(s.random, i)
		}
		s.plan.arrive(i).asks = true
	}
	s.deliver(s.plan.arrivals[before:])
}

func (s *storm) deliver(arrivals []*arrival) {
	for _, a := range arrivals {
		if a.overHTTP {
			s.callers.start(a)
		}
	}
	if err := s.sender.send(s.running, arrivals); err != nil {
		s.abort(fmt.Errorf("send traffic: %w", err))
	}
}

// deal tries a blow until it strikes. Only then does it count.
func (s *storm) deal(ctx context.Context, b blow) {
	for ; ctx.Err() == nil; backoff.Sleep(ctx, restartDelay) {
		began := time.Now()
		if b.strike(s, ctx, b) {
			s.note("%s is over after %v (worker-%d, %s, %s)", b.name, time.Since(began).Round(time.Millisecond), b.victim, b.input, b.output)
			s.mu.Lock()
			s.struck[b.name]++
			s.mu.Unlock()
			s.count(b, -1)
			return
		}
	}
}

// inTurn runs f unless another fault has the turn.
func inTurn(turn chan struct{}, f func() bool) bool {
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
		return f()
	default:
		return false
	}
}

// happens reports whether done is closed before ctx ends.
func happens(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}
