package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/local/localstack"
	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/worker"
)

const (
	// A save counts once two looks in a row find the same.
	lookEvery = 200 * time.Millisecond
	// emptyFor is how long a file may be absent or empty before that is taken to be meant.
	emptyFor = 2 * time.Second
	// retryEvery is how often a file that the database refuses is tried again.
	retryEvery = time.Second
	// receiptsWait keeps another database that is away from holding up a reload for long.
	receiptsWait = 15 * time.Second
)

// A refusal is a mistake that a change to the database can put right, with no save.
type refusal struct {
	problems []opsfile.Problem
	// aboutKeys says that the ledger's keys stand in the way.
	aboutKeys bool
}

func (r *refusal) Error() string { return opsfile.Problems(r.problems).Error() }

// A reloader keeps the running worker in step with the saved files.
type reloader struct {
	*dev
	// tried is what was last acted on, and running the plan in force.
	tried   savedFiles
	running *devPlan
	// refused is the last refusal, while the saved file waits for it to be lifted.
	refused string
}

// start goes on without a worker if a kept database refuses the file, since the cure needs Postgres running.
func (r *reloader) start(ctx context.Context, p *devPlan) error {
	err := r.load(ctx, p)
	if _, ok := errors.AsType[*refusal](err); ok {
		r.reject(err)
		return nil
	}
	return err
}

// follow returns when ctx ends, or the worker does.
func (r *reloader) follow(ctx context.Context) {
	looks := time.NewTicker(lookEvery)
	defer looks.Stop()
	seen, since := r.tried, time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.workers.ended():
			return
		case <-looks.C:
		}
		switch now := r.files.read(); {
		case now != seen:
			seen, since = now, time.Now()
		case now == r.tried:
			if r.refused != "" && time.Since(since) >= retryEvery {
				r.reload(ctx)
				since = time.Now()
			}
		case !now.midSave(r.tried) || time.Since(since) >= emptyFor:
			r.take(ctx, now)
		}
		// Drop a tick from during the reload, so that the next two looks are a full interval apart.
		looks.Reset(lookEvery)
	}
}

// take acts on a save.
func (r *reloader) take(ctx context.Context, now savedFiles) {
	before := r.tried
	r.tried = now
	// A new worker also has none of the old one's prepared statements.
	setupRan := now.setup != before.setup && r.setUp(ctx)
	if now.bus.text != before.bus.text {
		linef(r.stdout, "%s has changed. New queues and topics are added; to change one that exists, restart dev.", r.busConfig)
	}
	if setupRan || now.operations != before.operations || now.bus != before.bus {
		r.refused = ""
		r.reload(ctx)
	}
}

func (r *reloader) setUp(ctx context.Context) (ran bool) {
	n := 0
	sql, err := r.setupSQL(r.tried.setup)
	if err == nil {
		n, err = r.stack.SetUp(ctx, sql)
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		r.complain(r.aboutSetup(err))
	default:
		linef(r.stdout, "Ran %s of the setup SQL.", counted(n, "new statement"))
	}
	return n > 0
}

func (d *dev) aboutSetup(err error) string {
	text := err.Error() + "\nNone of what is new in the setup SQL was run."
	if _, edited := errors.AsType[*localstack.EditedError](err); edited {
		text += " Put that statement back and add another, such as ALTER TABLE. Or, for an empty database, " + d.afresh() + "."
	}
	return text
}

func (r *reloader) reload(ctx context.Context) {
	before := r.running
	p, err := r.plan(ctx, r.tried)
	if err == nil {
		err = r.load(ctx, p)
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		r.reject(err)
	case p.file != nil:
		r.refused = ""
		linef(r.stdout, "Reloaded %s: %s.%s", r.Operations, counted(len(p.file.Operations), "operation"), r.changes(before, p))
	}
}

// changes names the operations that have come and gone.
func (r *reloader) changes(before, after *devPlan) (text string) {
	if before == nil {
		return ""
	}
	lacking := func(from, in *opsfile.File) string {
		var names []string
		for _, op := range from.Operations {
			if opsfile.IndexOf(in.Operations, op.Name) < 0 {
				names = append(names, op.Name)
			}
		}
		return strings.Join(names, ", ")
	}
	if added := lacking(after.file, before.file); added != "" {
		text += " New: " + added + "."
	}
	if gone := lacking(before.file, after.file); gone != "" {
		text += " Gone: " + gone + ". For an hour, messages for what is gone are stored; see `semel deadletters list`."
	}
	return text
}

// reject says why the saved file is not in force. It says a refusal once, however often that is tried again.
func (r *reloader) reject(err error) {
	refused, waits := errors.AsType[*refusal](err)
	if waits && r.refused == err.Error() {
		return
	}
	r.refused = ""
	text := fmt.Sprintf("%v\n%s was not loaded, and the last good one still runs.", err, r.Operations)
	if r.running == nil {
		text = fmt.Sprintf("%v\n%s was not loaded, so no worker runs yet.", err, r.Operations)
	}
	switch {
	case waits && refused.aboutKeys:
		text += fmt.Sprintf(" Edit it, or run that command in another terminal: dev then loads it by itself. Or, for an empty database, %s.", r.afresh())
	case strings.Contains(err.Error(), "the environment variable"):
		text += " To set a variable, restart dev."
	}
	if waits {
		r.refused = err.Error()
	}
	r.complain(text)
}

// load puts a plan in force. If it fails, the worker that was running is untouched.
func (r *reloader) load(ctx context.Context, p *devPlan) error {
	if err := r.stack.Extend(p.bus); err != nil {
		return err
	}
	if !r.noWorker {
		if err := r.startWorker(ctx, p); err != nil {
			return err
		}
	}
	r.running = p
	r.feed.file.Store(p.file)
	return nil
}

func (r *reloader) startWorker(ctx context.Context, p *devPlan) error {
	warnings, err := r.vet(ctx, p)
	if err != nil {
		return err
	}
	for _, w := range warnings {
		w.Message = "warning: " + w.Message
		r.complain(w.String())
	}
	making, cancel := context.WithTimeout(ctx, receiptsWait)
	defer cancel()
	if _, err := makeReceipts(making, p.file); err != nil {
		r.complain("warning: " + err.Error())
	}
	slow := func() { linef(r.stdout, "Waiting for the work that the earlier file has under way.") }
	if err := r.workers.replace(ctx, r.withWindow(p.window), p.file, slow); err != nil {
		// The running worker may have stored a first key since the file was vetted.
		_, refused := r.vet(ctx, p)
		return cmp.Or(refused, err)
	}
	return nil
}

// vet compares a plan with the database, and changes nothing.
func (r *reloader) vet(ctx context.Context, p *devPlan) (warnings []opsfile.Problem, _ error) {
	w, err := worker.New(r.quietConfig(r.pool, p.file))
	if err != nil {
		return nil, err
	}
	forecast, err := w.Forecast(ctx)
	if err != nil {
		return nil, err
	}
	refused := &refusal{aboutKeys: forecast.Refusals != nil}
	for _, f := range forecast.Refusals {
		refused.problems = append(refused.problems, opsfile.Problem{Position: p.file.Where(f.Operation), Message: f.Message})
	}
	c := &check{app: r.app}
	if err := c.prepare(ctx, r.pool, p.file.Statements); err != nil {
		return nil, err
	}
	warnings = slices.Concat(p.file.Doubts, p.file.Warnings, c.report.Warnings)
	for _, problem := range c.report.Problems {
		if strings.Contains(problem.Hint, "SEMEL_DATABASE_URL") {
			problem.Hint = "correct the statement, or add what it needs to the setup SQL"
		}
		// A missing table is only a warning, since an earlier statement of the step may create it.
		// So is any problem while no worker runs, since there is then no good file to keep.
		if strings.Contains(problem.Message, "SQLSTATE 42P01") || r.running == nil {
			warnings = append(warnings, problem)
		} else {
			refused.problems = append(refused.problems, problem)
		}
	}
	if refused.problems != nil {
		return nil, refused
	}
	for _, m := range forecast.Misfits {
		warnings = append(warnings, opsfile.Problem{Position: p.file.Where(m.Operation), Hint: "for one of them, " + m.Message,
			Message: fmt.Sprintf("%s of %s will park as definition_changed", counted(m.Intents, "unfinished intent"), m.Operation)})
	}
	for _, name := range p.file.Destinations() {
		if r.busConfig != "" && !hasEntity(p.bus, name) {
			warnings = append(warnings, opsfile.Problem{Position: p.file.Where(""), Message: r.busConfig + " has no queue or topic " + name, Hint: "add it there"})
		}
	}
	return warnings, nil
}
