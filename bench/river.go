package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// riverQueue has one unique job for each key. It has one caller, since batches that share keys can deadlock.
var riverQueue = contender{name: "river", conns: 8, callers: 1, batch: 256, guess: 1000, open: openRiver}

const (
	riverWorkers     = 64
	deadlockDetected = "40P01"
)

type riverArgs struct {
	Key  string          `json:"key" river:"unique"`
	Body json.RawMessage `json:"body"`
}

func (riverArgs) Kind() string { return operationName }

// riverProgress is a job's output: how far it has come, and in the end its stored result.
type riverProgress struct {
	output
	StepsDone int `json:"stepsDone"`
}

type riverHandler struct {
	river.WorkerDefaults[riverArgs]
	rig
	relay  *relay
	client *river.Client[pgx.Tx]
}

func openRiver(ctx context.Context, r rig) (system, error) {
	driver := riverpgxv5.New(r.pool)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: errorLog})
	if err != nil {
		return system{}, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return system{}, err
	}
	h := &riverHandler{rig: r}
	h.relay, err = newRelay(ctx, r.pool, r.sink)
	if err != nil {
		return system{}, err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, h)
	h.client, err = river.NewClient(driver, &river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: riverWorkers}},
		FetchCooldown: time.Millisecond, FetchPollInterval: 20 * time.Millisecond, Logger: errorLog,
	})
	return system{submit: h.insert, run: func(ctx context.Context) error {
		lasting := context.WithoutCancel(ctx)
		if err := h.client.Start(lasting); err != nil {
			return err
		}
		return errors.Join(h.relay.run(ctx), h.client.Stop(lasting))
	}}, err
}

func (h *riverHandler) insert(ctx context.Context, batch []message) error {
	opts := &river.InsertOpts{UniqueOpts: river.UniqueOpts{ByArgs: true}}
	jobs, seen := make([]river.InsertManyParams, 0, len(batch)), make(map[string]bool, len(batch))
	for _, m := range batch {
		o, err := readOrder(m.body)
		if err != nil {
			return err
		}
		// One upsert cannot touch a row twice.
		if key := o.key(); !seen[key] {
			seen[key] = true
			jobs = append(jobs, river.InsertManyParams{Args: riverArgs{key, m.body}, InsertOpts: opts})
		}
	}
	// Batches that share keys deadlock unless each inserts them in the same order.
	slices.SortFunc(jobs, func(a, b river.InsertManyParams) int {
		return cmp.Compare(a.Args.(riverArgs).Key, b.Args.(riverArgs).Key)
	})
	for {
		// An insert can still deadlock with the completion of its jobs' originals.
		_, err := h.client.InsertMany(ctx, jobs)
		if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != deadlockDetected {
			return err
		}
	}
}

func (h *riverHandler) Work(ctx context.Context, job *river.Job[riverArgs]) error {
	o, err := readOrder(job.Args.Body)
	var progress riverProgress
	if stored := job.Output(); err == nil && stored != nil {
		err = json.Unmarshal(stored, &progress)
	}
	for step := progress.StepsDone; step < h.work.steps && err == nil; step++ {
		if h.work.isCall(step) {
			// The call can be repeated, so it needs no commit of its own.
			_, err = h.call(ctx, o)
			continue
		}
		err = pgx.BeginFunc(ctx, h.pool, func(tx pgx.Tx) error { return h.step(ctx, tx, job, o, step) })
	}
	h.relay.wake()
	return err
}

func (h *riverHandler) step(ctx context.Context, tx pgx.Tx, job *river.Job[riverArgs], o order, step int) error {
	progress := riverProgress{StepsDone: step + 1}
	if err := tx.QueryRow(ctx, h.work.sql(step), h.work.args(o)...).Scan(&progress.ID); err != nil {
		return err
	}
	if progress.StepsDone < h.work.steps {
		_, err := h.client.JobUpdateTx(ctx, tx, job.ID, &river.JobUpdateParams{Output: progress})
		return err
	}
	body, err := o.result(progress.output)
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, addResult, o.key(), body); err != nil {
		return err
	}
	if err := river.RecordOutput(ctx, progress); err != nil {
		return err
	}
	_, err = river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
	return err
}
