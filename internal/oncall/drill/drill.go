// Package drill owns the rehearsal of duplicates on a deployment. It makes
// replays and new intents from one test message, loses answers in a worker of
// its own, and judges by a count of the effects at the target.
package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/worker"
)

const (
	laterCopies  = 3
	racingCopies = 8
	lookEvery    = 50 * time.Millisecond
)

// Options say how to make other messages from the test message, and how long to wait.
type Options struct {
	// Subject names the operation if the body does not.
	Subject string
	// Vary is the path to change for a new intent. Fresh and Keep are paths that a replay does, and does not, fill anew.
	Vary        string
	Fresh, Keep []string
	// Timeout bounds the wait for one intent. Settle is the wait before each count.
	Timeout, Settle time.Duration
}

// A Deployment is what a drill runs against.
type Deployment struct {
	// Worker is configured as the deployment's workers are, but has no Queue.
	Worker worker.Config
	// StartingSteps returns the names of an operation's steps that start others.
	StartingSteps func(operation string) []string
	// Send puts a message on the deployment's queue.
	Send func(ctx context.Context, body []byte, subject, id string) error
	// Count returns the number of effects at the target.
	Count func(context.Context) (int64, error)
	// Progress is told what the drill is doing.
	Progress func(string)
}

// A Proof is one thing that the drill tried.
type Proof struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	// Effects is by how much the count rose.
	Effects int64 `json:"effects"`
	// Keys are those that it used, so that their effects can be cleared away.
	Keys []string `json:"keys"`
}

// A Report is OK if every proof was made and held.
type Report struct {
	OK        bool     `json:"ok"`
	Operation string   `json:"operation"`
	Proofs    []Proof  `json:"proofs"`
	Notes     []string `json:"notes,omitempty"`
	Error     string   `json:"error,omitempty"`
}

// A Drill runs once.
type Drill struct {
	Options
	on     Deployment
	ledger *ledger.Ledger
	op     worker.Operation
	first  message
	// starting are the steps of op that start others.
	starting []string
	report   Report
	// varied is the path of the field that new intents make up.
	varied string
	// count is the latest count, and each is what one intent adds to it.
	count, each int64
}

// New checks that a drill can be made of body, and causes no effect.
func New(ctx context.Context, on Deployment, body []byte, opts Options) (*Drill, error) {
	cfg := on.Worker
	d := &Drill{Options: opts, on: on, ledger: &ledger.Ledger{Pool: cfg.Pool, Scope: cfg.Scope, Lease: cfg.Lease}}
	env, err := envelope.Read(body, envelope.Limits{})
	if err != nil {
		return nil, err
	}
	name := cmp.Or(env.Operation, strings.TrimSpace(opts.Subject), cfg.DefaultOperation)
	i := opsfile.IndexOf(cfg.Operations, name)
	switch {
	case i < 0:
		return nil, fmt.Errorf(`the operations file has no operation %q; set the message's "operation", or pass --subject`, name)
	case env.Observe:
		return nil, errors.New("the message has observe: true, so it runs nothing; remove that")
	case cfg.Operations[i].External != nil:
		return nil, fmt.Errorf("operation %s is external, so semel runs none of its work", name)
	}
	d.op = cfg.Operations[i]
	d.report = Report{Operation: d.op.Name, Proofs: []Proof{}}
	d.starting = on.StartingSteps(d.op.Name)
	if err := cmp.Or(d.checkWaits(), d.checkStarts()); err != nil {
		return nil, err
	}
	d.first, err = d.identify(env.Body)
	if err != nil {
		return nil, err
	}
	for _, path := range slices.Concat(d.Fresh, d.Keep) {
		if !slices.ContainsFunc(d.first.leaves(), func(l envelope.Leaf) bool { return named([]string{path}, l) }) {
			return nil, fmt.Errorf("the message has no text or number at %s", path)
		}
	}
	if _, err := d.newIntent(); err != nil {
		return nil, err
	}
	if served, err := diagnose.Operation(ctx, d.ledger, d.op.Name); err != nil {
		return nil, fmt.Errorf("the drill needs a running worker: %w", err)
	} else if served.Paused {
		return nil, fmt.Errorf("operation %s is paused; see `semel resume`", d.op.Name)
	}
	d.count, err = on.Count(ctx)
	return d, err
}

// Intents is the most intents that a sound setup runs in the drill.
func (d *Drill) Intents() int { return 3 + len(d.writingSteps()) }

// Varied is the path of the field whose value is made up for each new intent.
func (d *Drill) Varied() string { return d.varied }

// Run stops at the first proof that fails, so that a setup that doubles does so no more than it must.
func (d *Drill) Run(ctx context.Context) Report {
	type trial struct {
		name string
		run  func(context.Context, *Proof) error
	}
	trials := []trial{{"first message", d.original}, {"later replays", d.later}, {"new intent", d.fresh}, {"racing replays", d.racing}}
	for _, i := range d.writingSteps() {
		trials = append(trials, trial{"lost answer at " + d.op.Steps[i].Name, func(ctx context.Context, p *Proof) error { return d.loseAnswer(ctx, p, i) }})
	}
	for _, t := range trials {
		d.on.Progress("Trying: " + t.name)
		p := Proof{Name: t.name, Keys: []string{}}
		if err := t.run(ctx, &p); errors.Is(err, errNotReached) {
			d.note("The test message does not reach the step of %q, so that was not tried.", t.name)
			continue
		} else if err != nil {
			p.OK, p.Detail = false, err.Error()
		}
		d.report.Proofs = append(d.report.Proofs, p)
		if !p.OK {
			d.report.Error = p.Name + ": " + p.Detail
			return d.report
		}
	}
	d.report.OK = strings.HasPrefix(d.report.Proofs[len(d.report.Proofs)-1].Name, "lost answer")
	if !d.report.OK {
		d.report.Error = "the test message reaches no step that writes, so no answer could be lost"
	}
	return d.report
}

func (d *Drill) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(d.report.Notes, text) {
		d.report.Notes = append(d.report.Notes, text)
	}
}

func (p *Proof) holds(format string, args ...any) error {
	p.OK, p.Detail = true, fmt.Sprintf(format, args...)
	return nil
}

func (d *Drill) original(ctx context.Context, p *Proof) error {
	known, err := d.ledger.Peek(ctx, d.op.Name, []string{d.first.Key})
	if err != nil {
		return err
	}
	if known != nil {
		p.Keys = append(p.Keys, d.first.Key)
		if known.State != machine.Completed || !slices.Equal(known.Fingerprint, d.first.Fingerprint) {
			return errors.New("its key is in the ledger already, unfinished or with other content; use a message with another key")
		}
		return p.holds("it had completed before the drill")
	}
	return d.single(ctx, p, d.first)
}

func (d *Drill) fresh(ctx context.Context, p *Proof) error {
	m, err := d.newIntent()
	if err != nil {
		return err
	}
	return d.single(ctx, p, m)
}

// single runs one new intent, and learns from it how many effects an intent has.
func (d *Drill) single(ctx context.Context, p *Proof, m message) error {
	switch err := d.deliver(ctx, p, m); {
	case err != nil:
		return err
	case p.Effects <= 0:
		return errors.New("it completed, but the count did not rise; the count must see the effects of every key that the drill makes, and --vary chooses the field that differs")
	case d.each != 0 && p.Effects != d.each:
		return fmt.Errorf("the count rose by %d, and by %d for the first message; count only the drill's effects", p.Effects, d.each)
	}
	d.each = p.Effects
	return p.holds("accepted and completed")
}

func (d *Drill) later(ctx context.Context, p *Proof) error {
	for range laterCopies {
		m, culprits := d.replay(d.first)
		switch err := d.deliver(ctx, p, m); {
		case culprits != nil:
			return errors.Join(fmt.Errorf("a replay ran as new work, because the key holds %s, which changes with each sending; "+
				"take it out of the key or, if it belongs to the event, pass --keep", strings.Join(culprits, " and ")), err)
		case err != nil:
			return err
		case p.Effects != 0:
			return fmt.Errorf("the count changed by %d after a replay; if that was other traffic, count only the drill's effects", p.Effects)
		}
	}
	if envelope.HoldsTime.MatchString(d.first.Key) {
		d.note("The key holds a time, which the drill took for the event's. If it is the time of sending, every real replay runs again.")
	}
	return p.holds("%d copies from other runs added nothing", laterCopies)
}

func (d *Drill) racing(ctx context.Context, p *Proof) error {
	m, err := d.newIntent()
	if err != nil {
		return err
	}
	copies := make([]message, racingCopies)
	for i := range copies {
		copies[i], _ = d.replay(m)
	}
	if err := d.deliver(ctx, p, copies...); err != nil {
		return err
	}
	if p.Effects != d.each {
		return fmt.Errorf("%d copies of a new intent raised the count by %d, and one raises it by %d", racingCopies, p.Effects, d.each)
	}
	return p.holds("%d copies of a new intent, sent at once, ran once", racingCopies)
}
