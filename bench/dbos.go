package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
)

// dbosTransact runs a workflow for each key, with the key as its id. The steps use DBOS's own
// pool, so that each effect commits together with its checkpoint.
var dbosTransact = contender{name: "dbos", conns: 32, guess: 750, open: openDBOS}

// dbosPoll is how often a duplicate looks for the result of a workflow that is still running.
const dbosPoll = 10 * time.Millisecond

type dbosHandler struct {
	rig
	relay  *relay
	source *dbos.DataSource
}

func openDBOS(ctx context.Context, r rig) (_ system, err error) {
	h := &dbosHandler{rig: r}
	h.relay, err = newRelay(ctx, r.pool, r.sink)
	if err != nil {
		return system{}, err
	}
	engine, err := dbos.NewContext(ctx, dbos.Config{AppName: "bench", ApplicationVersion: "1", SystemDBPool: r.pool, Logger: errorLog})
	if err != nil {
		return system{}, err
	}
	shutDown := func() error { return dbos.Shutdown(engine, 30*time.Second) }
	h.source, err = dbos.NewDataSource(engine, r.pool)
	if err == nil {
		dbos.RegisterWorkflow(engine, h.workflow)
		err = dbos.Launch(engine)
	}
	if err != nil {
		return system{}, errors.Join(err, shutDown())
	}
	return system{
		run: func(ctx context.Context) error { return errors.Join(h.relay.run(ctx), shutDown()) },
		submit: oneByOne(func(_ context.Context, body []byte) error {
			o, err := readOrder(body)
			if err != nil {
				return err
			}
			handle, err := dbos.RunWorkflow(engine, h.workflow, json.RawMessage(body), dbos.WithWorkflowID(o.key()))
			if err == nil {
				_, err = handle.GetResult(dbos.WithHandlePollingInterval(dbosPoll))
			}
			return err
		}),
	}, nil
}

func (h *dbosHandler) workflow(ctx dbos.Context, body json.RawMessage) (out output, _ error) {
	o, err := readOrder(body)
	for step := 0; step < h.work.steps && err == nil; step++ {
		if h.work.isCall(step) {
			out, err = dbos.RunAsStep(ctx, func(ctx context.Context) (output, error) { return h.call(ctx, o) }, dbos.WithStepName(stepName(step)))
			continue
		}
		out, err = dbos.RunAsTransaction(ctx, h.source, func(ctx context.Context, tx dbos.Tx) (out output, _ error) {
			if err := tx.QueryRow(ctx, h.work.sql(step), h.work.args(o)...).Scan(&out.ID); err != nil || step < h.work.steps-1 {
				return out, err
			}
			result, err := o.result(out)
			if err == nil {
				_, err = tx.Exec(ctx, addResult, o.key(), result)
			}
			return out, err
		}, dbos.WithStepName(stepName(step)))
	}
	h.relay.wake()
	return out, err
}
