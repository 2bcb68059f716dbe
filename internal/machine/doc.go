// Package machine owns the rules of an intent's life: which step runs next, what
// follows a failure, when a call may be repeated, which version may run, and what
// a person may decide.
//
// It is pure. It does no I/O, starts no goroutine, and takes the time and its
// random numbers from an [Env]. Events go in and commands come out:
//
//	i := machine.Load(def, row, records, message)
//	err := i.Apply(machine.TakenOver{}, env) // something has happened
//	store(i.Changes(env))                    // in one transaction
//	i.Committed()
//	commands := i.Next(env)                  // do these, and apply what comes of them
//
// The files, in reading order:
//
//	records.go, definition.go   what is stored, and what an operation says
//	intent.go, progress.go      the Intent, and its steps' records
//	view.go                     the Intent as hooks see it
//	events.go, outcome.go       what can happen to it
//	forward.go, undo.go         choosing what to run, and ending a round
//	attempts.go                 failures and retries
//	sql.go, call.go, wait.go    the three kinds of action
//	sent.go                     what is kept of a request, for a person
//	parallel.go                 several items of a loop at once
//	takeover.go                 leases, lost workers and deploys
//	restore.go                  a database that has lost time
//	versions.go                 an entity's line and versions
//	external.go                 work that a claimant does
//	decide.go, correct.go       a person's decisions
//	limits.go                   how large an intent may grow
//	check.go                    the invariants
package machine
