package machine

import (
	"encoding/json"
	"fmt"
	"time"
)

// A Wait is an action that has no effect, and takes time: a sleep, or a wait for a signal.
type Wait struct {
	// Signal is empty for a sleep. Match finds which signal of that name is meant.
	Signal string
	Match  func(View) (Match, error)
	// Until, if set, takes the place of For.
	For   time.Duration
	Until func(View) (time.Time, error)
	// HoldEntity keeps the intent's place in its entity's line meanwhile.
	HoldEntity bool
}

// A Match identifies a signal. The JSON names are a stored format.
type Match struct {
	// Digest is of its scope, its name and its match in lower case.
	Digest string `json:"match,omitzero"`
	// Spelling digests the match's letter case. Two that differ in it are one unless either is Strict.
	Spelling string `json:"spelling,omitzero"`
	Strict   bool   `json:"strict,omitzero"`
}

// Waiting is a wait that has begun. It is fixed then, so that no deploy moves it. The JSON names are a stored format.
type Waiting struct {
	Step string `json:"step"`
	Item int    `json:"item"`
	// Signal is empty for a sleep.
	Signal string `json:"signal,omitzero"`
	Match
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
}

// Signalled is what the store found when it looked for a wait's signal.
type Signalled struct {
	Match Match
	// Body is nil if there is none.
	Body json.RawMessage
}

// NoBody is the output of a signal that has none. Null would read as a time-out.
var NoBody = json.RawMessage("{}")

// IsWaiting reports whether it sleeps or waits for a signal, and nobody has yet found that to be over.
func (r *Row) IsWaiting() bool { return r.Waiting.Step != "" }

// wait ends the wait at t, or has the intent rest until that may be.
func (i *Intent) wait(t Target, env *Env) {
	if rec := i.find(t.key()); !rec.begun() && !i.beginWait(t, env) {
		return
	}
	w := i.find(t.key()).Waiting
	looked := w.Signal == "" || env.Signal.Match == w.Match
	switch {
	case w.Signal != "" && looked && env.Signal.Body != nil:
		// A signal that is there wins, however late this look is: what it reports has happened.
		i.endWait(t, env.Signal.Body, env)
	case !looked || env.Now.Before(w.Until):
		i.rest(t, w, env)
	case w.Signal == "":
		i.sleptThrough(w, env)
		i.endWait(t, nil, env)
	default:
		try := i.editTry(t)
		try.Rejected, try.Unsent, try.Error = true, false, fmt.Sprintf("no signal %s came within %v", w.Signal, w.Until.Sub(w.Since))
		i.journalWait(t, w, "timed_out", env)
		i.giveUp(t, env)
	}
}

// beginWait reports false if the wait's match or time could not be read.
func (i *Intent) beginWait(t Target, env *Env) bool {
	def := t.Action().Wait
	w := Waiting{Step: t.Step.Name, Item: t.Item, Signal: def.Signal, Since: env.Now, Until: env.Now.Add(def.For)}
	var err error
	if def.Until != nil {
		w.Until, err = def.Until(i.View(t))
	}
	if err == nil && def.Signal != "" {
		w.Match, err = def.Match(i.View(t))
	}
	if err != nil {
		i.failed(t, OutcomeOf(err), "", env)
		if rec := i.find(t.key()); rec.State == StepFailed {
			// A person's decision is applied without the steps, and must know this for a wait.
			i.put(*rec).Waiting = Waiting{Step: w.Step, Item: w.Item, Signal: w.Signal}
		}
		return false
	}
	// The store keeps microseconds, and a due time that it rounded down would come too soon.
	w.Until = w.Until.UTC().Add(time.Microsecond - 1).Truncate(time.Microsecond)
	rec := i.edit(t)
	rec.State, rec.Waiting = StepWaiting, w
	rec.Do.Attempts++
	return true
}

// rest gives up the lease, and mostly the entity's line, until the wait's end.
func (i *Intent) rest(t Target, w Waiting, env *Env) {
	i.release(0, env)
	i.Waiting, i.Failure, i.rested = w, nil, true
	if w.Until.After(env.Now) {
		i.DueAt = w.Until
	}
	// An intent that ignores versions keeps its place: the person allowed for the versions so far, not for later ones.
	i.Holds = i.Holds && (t.Action().Wait.HoldEntity || i.IgnoresVersions)
}

// rejoin puts an intent that has given up its entity's line at the end of it, and reports
// whether it did. The store wakes it there, so that no order of writes lets two run at once.
func (i *Intent) rejoin() bool {
	if i.Entity == "" || i.Holds {
		return false
	}
	i.Holds, i.Fence, i.DueAt = true, 0, time.Time{}
	return true
}

func (i *Intent) endWait(t Target, output json.RawMessage, env *Env) {
	i.journalWait(t, i.find(t.key()).Waiting, "done", env)
	i.done(t, output, env).NoEffect = true
}

func (i *Intent) journalWait(t Target, w Waiting, outcome string, env *Env) {
	i.Waiting = Waiting{}
	i.journal(t, Attempt{Kind: AttemptWait, Outcome: outcome, StartedAt: w.Since, FinishedAt: env.Now})
}

// confirmWait ends a wait on a person's word.
func (i *Intent) confirmWait(output json.RawMessage, env *Env) error {
	rec := i.put(*i.find(recordKey{i.Waiting.Step, i.Waiting.Item}))
	if err := checkOutput(rec, output, env.Needs); err != nil {
		return err
	}
	rec.confirm(output, env.Now)
	i.mayBeConfirmed, i.Waiting, i.MisfitSince = true, Waiting{}, time.Time{}
	// One that has rejoined its line already has no due time, and keeps its turn.
	if !i.rejoin() && !i.DueAt.IsZero() {
		i.release(0, env)
	}
	return nil
}

// confirm records that the step has happened, as a person says.
func (r *record) confirm(output json.RawMessage, now time.Time) {
	if output == nil && r.Waiting.Signal != "" {
		output = NoBody
	}
	r.finish(false, output, now)
	r.Confirmed, r.NoEffect = true, r.NoEffect || r.Waiting.Step != ""
}

// sleptThrough notes that the intent did nothing in the time that a restore lost, if it slept for all of that.
func (i *Intent) sleptThrough(w Waiting, env *Env) {
	for _, r := range env.Restores {
		if w.Since.Before(r.From) && w.Until.After(r.NoticedAt) && lostAfter(env.Restores, i.ArrivedAt, i.Unharmed).From.Equal(r.From) {
			i.Unharmed = r.NoticedAt
		}
	}
}
