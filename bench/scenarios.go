package main

import (
	"context"
	"slices"
	"time"
)

// A scenario is a set of entries that are measured side by side.
type scenario struct {
	name, about string
	unit        string
	entries     []entry
	targets     []target
	// binary says that it runs the semel command. Those runs are long, so there is one round.
	binary bool
}

// An entry is one row of a table: a contender, its work and its conditions.
type entry struct {
	contender
	work workload
	// drive feeds the contender and takes the figure.
	drive func(context.Context, *trial) error
	// messages, if set, replaces sizing by speed.
	messages int
	// fewest, if set, replaces minMessages.
	fewest int
	// verifiesItself says that drive has a workload of its own, and checks what that left.
	verifiesItself bool
	// patience, if set, replaces stallLimit.
	patience  time.Duration
	roundTrip time.Duration
	// busDelay is how long each settlement and each send takes.
	busDelay time.Duration
	preload  preload
	// sizedAs names an earlier entry whose size this one takes.
	sizedAs string
}

// A target bounds an entry's median or, if over is set, its ratio to that entry's.
type target struct {
	entry, over string
	// A zero bound is no bound.
	least, most float64
}

const (
	perSecond     = "Messages/s"
	slowRoundTrip = 2 * time.Millisecond
)

func direct(w workload, contenders ...contender) []entry {
	entries := make([]entry, len(contenders))
	for i, c := range contenders {
		entries[i] = entry{contender: c, work: w, drive: driveDirect}
	}
	return entries
}

func scenarios() []scenario { return slices.Concat(againstPeers(), againstItself(), underStrain()) }

func againstPeers() []scenario {
	far := func(c contender, w workload, name string) entry {
		c.name, c.conns, c.guess = name, 8, c.guess/5
		return entry{contender: c, work: w, drive: driveDirect, roundTrip: slowRoundTrip}
	}
	onBus := func(c contender) entry {
		c.guess /= 2
		return entry{contender: c, work: w1, drive: driveBus}
	}
	onSlowBus := func(c contender) entry {
		e := onBus(c)
		e.busDelay = 100 * time.Millisecond
		return e
	}
	rested := func(c contender) entry {
		return entry{contender: c, work: workload{steps: 1}, drive: driveLone(true), messages: 300}
	}
	farAlone := func(c contender) entry {
		e := rested(c)
		e.roundTrip, e.messages = slowRoundTrip, 100
		return e
	}
	inTurn := func(c contender) entry {
		return entry{contender: c.named(c.name + "-in-turn"), work: workload{steps: 1}, drive: driveLone(false), messages: 1500}
	}
	return []scenario{{
		name: "w1", about: "One insert for each key.", unit: perSecond,
		entries: direct(w1, semel, semelGo, textbook, dbosTransact, riverQueue, floor),
		targets: []target{{"semel", "textbook", 8, 0}, {"semel", "dbos", 15, 0}, {"semel", "river", 15, 0}},
	}, {
		name: "w3", about: "Three inserts, each committed with its progress.", unit: perSecond,
		entries: direct(w3, semel, semelGo, textbook, dbosTransact, riverQueue, floor),
		targets: []target{{"semel", "textbook", 8, 0}, {"semel", "dbos", 15, 0}, {"semel", "river", 12, 0}},
	}, {
		name: "w4", about: "An insert, a keyed HTTP call that is answered at once, and an insert.", unit: perSecond,
		entries: direct(w4, semel, textbook, dbosTransact, riverQueue),
		targets: []target{{"semel", "dbos", 8, 0}, {"semel", "river", 8, 0}},
	}, {
		name: "alone", about: "W1 with SQL that must have a transaction of its own.", unit: perSecond,
		entries: direct(workload{steps: 1, duplicates: true, alone: true}, semel, textbook),
		targets: []target{{"semel", "textbook", 0.8, 0}},
	}, {
		name: "stock", about: "Each effect updates one of 1,000 shared rows.", unit: perSecond,
		entries: direct(workload{steps: 1, duplicates: true, effect: takeStock}, semel, textbook),
		targets: []target{{"semel", "textbook", 1, 0}},
	}, {
		name: "latency", about: "W1 and W3 with 2 ms of round trip to Postgres, on 8 connections each.", unit: perSecond,
		entries: []entry{far(semel, w1, "semel"), far(textbook, w1, "textbook"), far(semel, w3, "semel-w3"), far(textbook, w3, "textbook-w3")},
		targets: []target{{"semel", "textbook", 15, 0}, {"semel-w3", "textbook-w3", 15, 0}},
	}, {
		name: "bus", about: "W1 through the local bus and the Azure SDK, queue to result.", unit: perSecond,
		entries: []entry{onBus(semel), onBus(textbook)},
		targets: []target{{"semel", "textbook", 3, 0}},
	}, {
		name: "slow-bus", about: "The same with 100 ms on each settlement and each send.", unit: perSecond,
		entries: []entry{onSlowBus(semel), onSlowBus(textbook)},
		targets: []target{{"semel", "", 2000, 0}},
	}, {
		name: "lone", about: "The commit of a message that has the system to itself.", unit: "Median µs",
		entries: []entry{rested(semel), rested(textbook), inTurn(semel), inTurn(textbook)},
		targets: []target{{"semel", "textbook", 0, 1.25}, {"semel-in-turn", "textbook-in-turn", 0, 1.25}},
	}, {
		name: "lone-latency", about: "The same with 2 ms of round trip to Postgres.", unit: "Median µs",
		entries: []entry{farAlone(semel), farAlone(textbook)},
	}}
}

func againstItself() []scenario {
	plain := direct(w1, semel)[0]
	variant := func(c contender, p preload) entry {
		return entry{contender: c, work: w1, drive: driveDirect, preload: p, sizedAs: plain.name}
	}
	failing := direct(workload{steps: 1, duplicates: true, failing: true}, semel.named("semel-failing"))[0]
	child := func(name string, w workload, messages int) entry {
		return entry{contender: semel.named(name), work: w, drive: driveBinary, messages: messages}
	}
	// Both sides serve the sleepers' operation, so that only the ledger differs.
	awake, million := plain, preload{intents: 1_000_000, asleep: true}
	awake.work.sleepers = true
	asleep := variant(semel.named("semel-asleep"), million)
	asleep.work = awake.work
	idle := func(name string, p preload) entry {
		return entry{contender: semel.named(name), work: awake.work, drive: driveIdle, preload: p, messages: 1, fewest: 1, verifiesItself: true}
	}
	return []scenario{{
		name: "calls", about: "500 HTTP calls of a second each, on a pool of 8.", unit: "Calls at once",
		entries: []entry{{contender: semel, work: workload{steps: 1, effect: callTarget}, drive: driveCalls, messages: 500}},
		targets: []target{{"semel", "", 500, 0}},
	}, {
		name: "failing", about: "W1 with 1% of statements failing.", unit: perSecond,
		entries: []entry{plain, failing},
		targets: []target{{"semel-failing", "semel", 0.5, 0}},
	}, {
		name: "keys", about: "W1 with 2 million keys stored.", unit: perSecond,
		entries: []entry{plain, variant(semel.named("semel-keys"), preload{intents: 2_000_000})},
		targets: []target{{"semel-keys", "semel", 0.8, 0}},
	}, {
		name: "receipts", about: "W1 with 10 million receipts stored.", unit: perSecond,
		entries: []entry{plain, variant(semel.named("semel-receipts"), preload{receipts: 10_000_000})},
		targets: []target{{"semel-receipts", "semel", 0.8, 0}},
	}, {
		name: "receipt-size", about: "The disk that each of a million receipts takes, with its index.", unit: "Bytes",
		entries: []entry{{contender: semel, work: w1, drive: driveReceiptSize, preload: preload{receipts: 1_000_000}, messages: 1_000_000, verifiesItself: true}},
		targets: []target{{"semel", "", 0, 150}},
	}, {
		name: "waiting", about: "W1 with 100,000 intents waiting for a retry.", unit: perSecond,
		entries: []entry{plain, variant(semel.named("semel-waiting"), preload{intents: 100_000, waiting: true})},
		targets: []target{{"semel-waiting", "semel", 0.8, 0}},
	}, {
		name: "asleep", about: "W1 with a million intents asleep.", unit: perSecond,
		entries: []entry{awake, asleep},
		targets: []target{{"semel-asleep", "semel", 0.8, 0}},
	}, {
		name: "asleep-idle", about: "The peak resident memory of an idle `semel run`, with a million intents asleep.", unit: "Peak MB", binary: true,
		entries: []entry{idle("semel", preload{}), idle("semel-asleep", million)},
		targets: []target{{"semel-asleep", "semel", 0, 1.2}},
	}, {
		name: "tracing", about: "W1 with metrics on, as in the binary, and traces off, sampled at 1% and at 100%.", unit: perSecond,
		entries: []entry{variant(traced("semel", 0), preload{}), variant(traced("semel-trace-1", 0.01), preload{}), variant(traced("semel-trace-100", 1), preload{})},
		targets: []target{{"semel-trace-1", "semel", 0.9, 0}},
	}, {
		name: "memory", about: "The peak resident memory of `semel run` while it empties a queue.", unit: "Peak MB", binary: true,
		entries: []entry{
			child("semel-100k", w1, 100_000), child("semel-1m", w1, 1_000_000),
			child("semel-1mib", workload{steps: 1, duplicates: true, large: true}, 600),
		},
		targets: []target{{"semel-1m", "", 0, 150}, {"semel-1m", "semel-100k", 0, 1.2}, {"semel-1mib", "", 0, 400}},
	}}
}

// underStrain has the scenarios in which the binary meets trouble or an outsize load.
func underStrain() []scenario {
	one := func(name string, messages, fewest int, drive func(context.Context, *trial) error) entry {
		return entry{contender: semel.named(name), work: workload{steps: 3}, drive: drive, messages: messages, fewest: fewest, verifiesItself: true}
	}
	// Two refused calls are too few to open a breaker, so the smallest run does not wait for one.
	outage := one("semel", 2000, 2, driveOutage)
	outage.patience = 5 * time.Minute
	imports := func(memory bool) []entry {
		small := one("keys-100k", 100_000, minMessages, driveImport(memory))
		small.work, small.patience = workload{steps: 1}, 10*time.Minute
		large := small
		large.name, large.messages = "keys-1m", 1_000_000
		return []entry{small, large}
	}
	return []scenario{{
		name: "isolation", about: "Queue to effect, beside a locked table, slow SQL, a hanging target and a missing destination.", unit: "p99 ms", binary: true,
		entries: []entry{one("semel", 100_000, 4, driveIsolation)},
	}, {
		name: "memory-loads", about: "The peak resident memory of `semel run` with large bodies and answers.", unit: "Peak MB", binary: true,
		entries: []entry{
			one("lines", 500, 1, driveBodies(orderLines, longCall)), one("objects", 100, 1, driveBodies(smallObjects, shortCall)),
			one("answers", 300, 2, driveAnswers(1)),
			one("lines-x10", 5000, 2, driveBodies(orderLines, shortCall)), one("objects-x10", 1000, 2, driveBodies(smallObjects, shortCall)),
			one("answers-x10", 300, 1, driveAnswers(10)),
		},
		targets: []target{
			{"lines", "", 0, 500}, {"objects", "", 0, 500}, {"answers", "", 0, 500},
			{"lines-x10", "", 0, 500}, {"objects-x10", "", 0, 500}, {"answers-x10", "", 0, 500},
		},
	}, {
		name: "loop", about: "One loop whose calls are each retried once, or each polled once.", unit: "Seconds", binary: true,
		entries: []entry{
			one("retry-1k", 1000, 2, driveLoop(retryOnce)), one("retry-10k", 10_000, 4, driveLoop(retryOnce)),
			one("poll-1k", 1000, 2, driveLoop(pollOnce)), one("poll-10k", 10_000, 4, driveLoop(pollOnce)),
		},
		targets: []target{{"retry-10k", "retry-1k", 0, 15}, {"poll-10k", "poll-1k", 0, 15}},
	}, {
		name: "parallel", about: "One loop of 200 calls of 100 ms, in turn and 20 at once.", unit: "Seconds", binary: true,
		entries: []entry{one("in-turn", 200, 2, driveParallel(1)), one("parallel-20", 200, 2, driveParallel(20))},
		targets: []target{{"in-turn", "parallel-20", 12, 0}},
	}, {
		name: "due", about: "10,000 sleeps that end at one instant, timed from then to the last result.", unit: "Seconds", binary: true,
		entries: []entry{one("semel", 10_000, 4, driveDue)},
	}, {
		name: "signal", about: "From a signal's message at one replica to its waiter's next call at another.", unit: "Longest ms", binary: true,
		entries: []entry{one("semel", 200, 2, driveSignal)},
		targets: []target{{"semel", "", 0, 1000}},
	}, {
		name: "hot-entity", about: "Versions of one entity, with and without an old snapshot open.", unit: "Seconds", binary: true,
		entries: []entry{
			one("plain-1k", 1000, 2, driveHotEntity(false)), one("plain-4k", 4000, 8, driveHotEntity(false)),
			one("snapshot-1k", 1000, 2, driveHotEntity(true)), one("snapshot-4k", 4000, 8, driveHotEntity(true)),
		},
		targets: []target{{"plain-4k", "plain-1k", 0, 6}, {"snapshot-4k", "snapshot-1k", 0, 6}},
	}, {
		name: "import", about: "`semel keys import` of a CSV file.", unit: "Seconds", binary: true,
		entries: imports(false),
		targets: []target{{"keys-1m", "keys-100k", 0, 15}},
	}, {
		name: "import-memory", about: "The peak resident memory of the same.", unit: "Peak MB", binary: true,
		entries: imports(true),
		targets: []target{{"keys-1m", "keys-100k", 0, 1.2}},
	}, {
		name: "outage", about: "POSTs that cannot be repeated arrive throughout two minutes of 503s.", unit: "% parked", binary: true,
		entries: []entry{outage},
		targets: []target{{"semel", "", 0, 1}},
	}, {
		name: "shared", about: "Three replicas under one shared limit, of which one is killed.", unit: "Calls at once", binary: true,
		entries: []entry{one("semel", 3000, 8, driveShared)},
		targets: []target{{"semel", "", 0, sharedConcurrency}},
	}}
}
