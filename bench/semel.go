package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/schema"
	"github.com/semel/semel/worker"
)

var (
	semel   = semelWith("semel", fromFile)
	semelGo = semelWith("semel-go", fromGo)
)

// semelWith uses the pool as the binary does, and has as many messages in hand as its consumer.
func semelWith(name string, configure func(rig) (worker.Config, error)) contender {
	return contender{
		name: name, conns: 8, callers: 1024, guess: 15_000,
		open: func(ctx context.Context, r rig) (system, error) {
			cfg, err := configure(r)
			if err != nil {
				return system{}, err
			}
			return openSemel(ctx, r, cfg)
		},
	}
}

func openSemel(ctx context.Context, r rig, cfg worker.Config) (system, error) {
	if err := schema.Migrate(ctx, r.pool); err != nil {
		return system{}, err
	}
	cfg.Pool, cfg.Logger = r.pool, errorLog
	if r.bus != nil {
		cfg.ServiceBus, cfg.Queue = r.bus, inputQueue
	} else {
		cfg.Sender = r.sink
	}
	w, err := worker.New(cfg)
	if err != nil {
		return system{}, err
	}
	return system{run: w.Run, submit: oneByOne(func(ctx context.Context, body []byte) error {
		_, err := w.Submit(ctx, worker.Message{Body: body})
		return err
	})}, nil
}

func fromFile(r rig) (worker.Config, error) {
	file, err := opsfile.Parse("semel.yaml", operationsFile(r.work, r.targetURL), opsfile.Options{})
	if err != nil {
		return worker.Config{}, err
	}
	return worker.Config{Operations: file.Operations, Results: file.Results}, nil
}

func operationsFile(w workload, targetURL string) []byte {
	file := fmt.Appendf(nil, `results: %s
operations:
  %s:
    key: [body.eventId, body.entityVersion]
    result: {id: steps.%s.id}
    steps:
`, resultsQueue, operationName, stepName(w.steps-1))
	alone := ""
	if w.alone {
		alone = ", batch: false"
	}
	sql := func(step int, names *strings.Replacer, args string) {
		file = fmt.Appendf(file, "      - {name: %s, sql: %q, args: {%s}%s}\n", stepName(step), names.Replace(w.sql(step)), args, alone)
	}
	for step := range w.steps {
		switch {
		case w.isCall(step):
			file = fmt.Appendf(file, "      - {name: %s, idempotency: header, http: {target: api, method: POST, path: /calls, body: {event: body.eventId}}}\n", stepName(step))
		case w.effect == takeStock:
			sql(step, strings.NewReplacer("$1", "@quantity", "$2", "@sku"), "quantity: body.data.quantity, sku: body.data.sku")
		default:
			sql(step, strings.NewReplacer("$1", "@event", "$2", "@quantity", "$3", "@payload"),
				"event: body.eventId, quantity: body.data.quantity, payload: body.data")
		}
	}
	if w.sleepers {
		file = append(file, sleeperOperation...)
	}
	if targetURL != "" {
		file = fmt.Appendf(file, "targets:\n  api: {url: %q, concurrency: 1000}\n", targetURL)
	}
	return file
}

// fromGo is W1 or W3 as a Go program would define it.
func fromGo(r rig) (worker.Config, error) {
	op := worker.Operation{Name: operationName, Key: []worker.Field{worker.Path("eventId"), worker.Path("entityVersion")}}
	for step := range r.work.steps {
		sql := r.work.sql(step)
		op.Steps = append(op.Steps, worker.Step{Name: stepName(step), Do: worker.Statement{
			Build: func(in *worker.Intent) (worker.Effect, error) {
				data, _ := in.Body["data"].(map[string]any)
				return worker.Effect{SQL: []worker.SQL{{Text: sql, Args: []any{in.Body["eventId"], data["quantity"], data}}}}, nil
			},
		}})
	}
	return worker.Config{Operations: []worker.Operation{op}, Results: resultsQueue}, nil
}
