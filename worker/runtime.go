package worker

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/semel/semel/internal/batching"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
)

// A runtime is what one worker keeps in order to run an operation.
type runtime struct {
	publisher
	// op is nil for an orphan: an operation that no replica serves any more, whose intents can only be parked.
	op *operation

	// former holds one for each name that the ledger has had it under. They take no arrivals, and have no keyspace.
	former   []*runtime
	keyspace atomic.Pointer[ledger.Keyspace]
	// arrivalLane is the first step's if that is SQL, which then commits with the key.
	// progressLane is for the jobs that run no SQL of the user's.
	arrivalLane, progressLane *lane
	// sqlLanes is indexed as op.actions is, and is nil for a call or a wait.
	sqlLanes [][2]*lane

	// The mutex of the worker's capacity covers these three. starved says that due
	// work waits for capacity, so new arrivals must queue behind it.
	reserved usage
	starved  bool
	// starvedAt is how many runs it had when it was last refused one.
	starvedAt int

	// destinations holds, as keys, the queues and topics that it has been seen to send to.
	destinations sync.Map
	// heldBack says that one of them has too many unsent messages, so no new work starts.
	heldBack atomic.Bool
}

// A lane holds the jobs that can share a transaction.
type lane struct {
	*batching.Lane[*job]
	// turn is the lock by which its batches take turns across replicas, if they must.
	turn ledger.Lock
}

func (w *Worker) newRuntime(name string, op *operation) *runtime {
	rt := &runtime{publisher: publisher{scope: w.cfg.Scope, name: name}, op: op, progressLane: &lane{Lane: w.queue.NewLane(false)}}
	rt.arrivalLane = rt.progressLane
	if op == nil {
		return rt
	}
	rt.results, rt.onResult, rt.sqlLanes = op.Results, op.OnResult, make([][2]*lane, len(op.actions))
	rt.destinations.Store(op.Results, true)
	share := &batching.Group{}
	for position, pair := range op.actions {
		for side, a := range pair {
			if a != nil && a.call == nil && a.wait == nil {
				// An arrival that bypasses its first SQL is stored without it, and leaves the queue.
				sql := w.queue.NewWorkLane(share, a.alone, rt.progressLane.Lane)
				rt.sqlLanes[position][side] = &lane{sql, w.ledger.StepLock(name, a.name)}
			}
		}
	}
	if len(rt.sqlLanes) > 0 && rt.sqlLanes[0][0] != nil {
		rt.arrivalLane = rt.sqlLanes[0][0]
	}
	return rt
}

func (rt *runtime) sqlLane(t machine.Target) *lane { return rt.sqlLanes[t.Step.Position][side(t)] }

// find returns the operation that has or had that name, in any letter case, or nil.
func (w *Worker) find(name string) *runtime {
	name = strings.ToLower(name)
	if rt, renamed := w.runtimes[name], w.renamed.Load(); rt != nil || renamed == nil {
		return rt
	}
	return (*w.renamed.Load())[name]
}

// under returns the runtime for the intents that are stored under one of rt's names, or nil. rt may be nil.
func (rt *runtime) under(name string) *runtime {
	if rt == nil || rt.name == name {
		return rt
	}
	if i := slices.IndexFunc(rt.former, func(f *runtime) bool { return f.name == name }); i >= 0 {
		return rt.former[i]
	}
	return nil
}

func (rt *runtime) storedNames() []string { return append([]string{rt.name}, namesOf(rt.former)...) }

func namesOf(runtimes []*runtime) []string {
	names := make([]string, len(runtimes))
	for i, rt := range runtimes {
		names[i] = rt.name
	}
	return names
}
