package machine

import (
	"cmp"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/semel/semel/internal/redact"
)

// Env is all that a rule may know of the world. Its facts are read under the intent's locks.
type Env struct {
	// Now is the database's time.
	Now  time.Time
	Rand *rand.Rand
	// DeployWait is how long an intent waits for a replica whose steps fit it.
	Lease, DeployWait time.Duration
	// Paused says that no new work may start.
	Paused bool
	// MaxBytes, unless 0, limits the footprint of an intent's records.
	MaxBytes int
	Entity   Entity
	// Needs holds, by step, the paths in its output that later steps read.
	Needs map[string][]string
	// Signal is for an intent that is taken over while it waits for one.
	Signal Signalled
	// Restores are those of the database, oldest first.
	Restores []Restore
}

// An Intent is one piece of work: what has been committed, and the changes that
// events have made since. Anyone may read its Row. Only Apply changes it, but for
// the store's Bookkeeping.
type Intent struct {
	Row
	// def is nil where the operation's steps are not known.
	def *Definition
	// message is nil if it is no longer stored, or was not loaded.
	message *Message

	// A record in either map is never altered, only replaced, so forks can share them.
	committed, changed map[recordKey]*record
	attempts           []Attempt
	decisions          []Decision

	// progressBytes is the footprint of the committed records.
	progressBytes int
	// mayBeConfirmed is false only if no record is confirmed, which spares a long loop a walk through them.
	mayBeConfirmed bool
	// secrets is the mask for the message and the outputs so far, or nil until it is needed.
	secrets *redact.Mask

	// running says that this copy took the lease. One that was loaded may show another worker's.
	running bool
	// next is what to run now. last was chosen before it, and is where a loop resumes.
	next, last Target
	// window is that of the parallel loop that next is, or that its owner was last in.
	window *window
	// beforeCalls holds, by item, how the attempts stood before CallStarting, for CallNotSent to put back.
	beforeCalls []itemTry
	// rested says that it has begun to wait, or gone on waiting, since the last commit.
	rested bool
}

type itemTry struct {
	item int
	try  Try
}

// New starts an intent from its first arrival. row gives its ids, fingerprint and
// origin. observe says that the sender does the work itself.
func New(def *Definition, row Row, m *Message, observe bool, env Env) *Intent {
	i := &Intent{Row: row, def: def, message: m}
	i.State, i.Round, i.Holds, i.ArrivedAt = InProgress, 1, row.Entity != "", env.Now
	switch {
	case observe:
		i.Observed = true
		i.completeWith(nil, &env)
	case env.Entity.Held:
		// It waits in line, with no due time, until the store wakes it.
	case i.barred(&env):
	case env.Paused:
		i.release(0, &env)
	default:
		i.own(&env)
		i.advance(&env)
	}
	return i
}

// Load returns a stored intent. Of two records for one step and item, the later
// counts. With a nil def it can be decided on, or parked, but not run.
func Load(def *Definition, row Row, records []*StepRecord, m *Message) *Intent {
	i := &Intent{Row: row, def: def, message: m, committed: make(map[recordKey]*record, len(records))}
	for _, r := range records {
		i.committed[recordKey{r.Name, r.Item}] = &record{StepRecord: *r}
	}
	for _, r := range i.committed {
		i.progressBytes += r.Footprint()
		i.mayBeConfirmed = i.mayBeConfirmed || r.Confirmed
	}
	return i
}

// Apply changes the intent by one event, and then makes every move that needs no
// effect. An error means that the event does not apply. The intent may then be
// half changed, so drop it, or apply to a Fork.
func (i *Intent) Apply(e Event, env Env) error {
	var err error
	if t := targetOf(e); i.InWindow() && i.window.has(t) {
		i.onItem(t, func() { err = e.apply(i, &env) })
	} else {
		err = e.apply(i, &env)
	}
	if err == nil {
		i.advance(&env)
	}
	return err
}

// Fork returns a copy that can be changed and thrown away. Of an intent and its
// forks, only one may go on to Committed.
func (i *Intent) Fork() *Intent {
	f := *i
	f.changed, f.window = maps.Clone(i.changed), i.window.clone()
	f.attempts, f.decisions = slices.Clip(i.attempts), slices.Clip(i.decisions)
	return &f
}

// Owned reports whether a worker has the lease.
func (r *Row) Owned() bool { return r.Fence != 0 }

// CommandKind says what a command asks for.
type CommandKind int

// The commands, each with the events that answer it.
const (
	// RunSQL is answered by SQLDone, SQLFailed, SQLStalled or ResultFailed, in the SQL's own transaction.
	RunSQL CommandKind = iota
	// Send needs CallStarting to be committed first. It is answered by CallEnded,
	// CallNotSent or PrepareFailed.
	Send
	// Verify is answered by Verified.
	Verify
	// Poll is answered by Polled.
	Poll
)

// A Command is something for the lease's owner to do. Released answers any of them.
type Command struct {
	Kind   CommandKind
	Target Target
	// Request is what earlier attempts sent under the call key. If set, send it again.
	Request json.RawMessage
	// PollState is what the last pending answer gave.
	PollState json.RawMessage
	// InDoubt says that an earlier attempt may have taken effect.
	InDoubt bool
	// Retried says that it has failed, or been put off, before.
	Retried bool
}

// Next lists what to do now. It is empty without the lease, and leaves out the calls
// that are in flight. It has several commands only in a parallel loop.
func (i *Intent) Next(env Env) (commands []Command) {
	switch {
	case i.InWindow():
		for _, t := range i.ready(env.Now) {
			commands = append(commands, i.command(t, env.Now))
		}
	case i.next.Step != nil && !i.try(i.next).InFlight:
		commands = []Command{i.command(i.next, env.Now)}
	}
	return commands
}

func (i *Intent) command(target Target, now time.Time) Command {
	t, call := i.try(target), target.Action().Call
	c := Command{Target: target, Request: t.Request, PollState: t.Poll, InDoubt: t.InDoubt(), Retried: t.Attempts > 0 || t.Stalls > 0}
	switch {
	case call == nil:
		c.Kind = RunSQL
	case t.Poll != nil:
		c.Kind = Poll
	case t.InDoubt() && call.CanVerify && !mayRepeat(target, t, now):
		c.Kind = Verify
	default:
		c.Kind = Send
	}
	return c
}

// Changes is what must be stored with the intent's Row, in one transaction.
type Changes struct {
	// Steps are in the order of their positions and items.
	Steps     []StepChange
	Attempts  []Attempt
	Decisions []Decision
	// Marks replaces the entity's, if MarksChanged.
	Marks        []Mark
	MarksChanged bool
	// Wake says that whoever heads the entity's line should become due, if it is waiting.
	Wake bool
	// Watch, unless empty, is the digest of the signal that it now waits for. That may be
	// committing meanwhile, so the store must look for it once this has committed.
	Watch string
	// Publish says that the round has ended with a result for the results queue.
	Publish bool
	// SentSince, unless zero, says that the steps' messages may have been sent from then
	// on, in a time that the database has lost. So may the result of a first round.
	SentSince time.Time
}

// A StepChange is a record as it is Now, and as it Was committed, if it was.
type StepChange struct{ Now, Was *StepRecord }

// Changes returns what has changed since the intent was made, loaded or committed.
func (i *Intent) Changes(env Env) Changes {
	c := Changes{Attempts: i.attempts, Decisions: i.decisions, Publish: i.State.Ended() && !i.Observed}
	c.SentSince = lostAfter(env.Restores, i.ArrivedAt, i.Unharmed).From
	if i.rested {
		c.Watch = i.Waiting.Digest
	}
	c.Steps = make([]StepChange, 0, len(i.changed))
	for key, r := range i.changed {
		change := StepChange{Now: &r.StepRecord}
		if was := i.committed[key]; was != nil {
			change.Was = &was.StepRecord
		}
		c.Steps = append(c.Steps, change)
	}
	slices.SortFunc(c.Steps, func(a, b StepChange) int { return inOrder(a.Now, b.Now) })
	// An intent that joins the line may find that the one ahead ends in the same transaction.
	c.Wake = env.Entity.Held && !i.Holds || i.Holds && i.DueAt.IsZero() && (env.Entity.Held || !i.State.Ended())
	// A step that a person did by hand stands at once, though its intent may now be last in line.
	// So do the steps of one that has left the line to wait.
	confirmed := len(i.decisions) > 0 && i.decisions[len(i.decisions)-1].As == AsDone
	if i.Version != "" && (i.State.Ended() || confirmed || !i.Holds) {
		c.Marks = i.marksAfter(&env.Entity)
		c.MarksChanged = !slices.Equal(c.Marks, env.Entity.Marks)
	}
	return c
}

// Records returns all of the intent's progress, in the order of positions and items.
func (i *Intent) Records() []*StepRecord {
	all := make([]*StepRecord, 0, len(i.committed)+len(i.changed))
	for r := range i.records {
		all = append(all, &r.StepRecord)
	}
	slices.SortFunc(all, inOrder)
	return all
}

func inOrder(a, b *StepRecord) int {
	return cmp.Or(cmp.Compare(a.Position, b.Position), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Item, b.Item))
}

// Committed says that the Changes are stored.
func (i *Intent) Committed() {
	for key, r := range i.changed {
		i.progressBytes += r.Footprint()
		if was := i.committed[key]; was != nil {
			i.progressBytes -= was.Footprint()
		}
	}
	if i.committed == nil {
		i.committed = i.changed
	} else {
		maps.Copy(i.committed, i.changed)
	}
	i.changed, i.attempts, i.decisions, i.rested = nil, nil, nil, false
}
