package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/outbox"
)

// textbook is the idempotent consumer as people write it by hand: a transaction for each step, and
// a round trip for each statement. It stores no bodies and keeps no journal.
var textbook = contender{name: "textbook", conns: 32, guess: 2500, open: openTextbook}

type textbookHandler struct {
	rig
	relay *relay
}

func openTextbook(ctx context.Context, r rig) (_ system, err error) {
	if _, err := r.pool.Exec(ctx, `CREATE TABLE idempotency_keys (key text COLLATE "C" PRIMARY KEY,
		created_at timestamptz NOT NULL DEFAULT now(), steps_done integer NOT NULL DEFAULT 0, result json)`); err != nil {
		return system{}, err
	}
	h := &textbookHandler{rig: r}
	if r.bus == nil {
		h.relay, err = newRelay(ctx, r.pool, r.sink)
		return system{submit: oneByOne(h.handle), run: h.relay.run}, err
	}
	sender := outbox.NewServiceBusSender(r.bus)
	h.relay, err = newRelay(ctx, r.pool, sender)
	return system{run: func(ctx context.Context) error {
		parts, ctx := errgroup.WithContext(ctx)
		parts.Go(func() error { return h.relay.run(ctx) })
		parts.Go(func() error { return consume(ctx, r.bus, int(r.pool.Config().MaxConns), h.handle) })
		return errors.Join(parts.Wait(), sender.Close(context.Background()))
	}}, err
}

// errDuplicate rolls back a transaction that has nothing to do.
var errDuplicate = errors.New("the key is taken")

func (h *textbookHandler) handle(ctx context.Context, body []byte) error {
	o, err := readOrder(body)
	for step, done := 0, 0; step < h.work.steps && err == nil; step++ {
		if h.work.isCall(step) {
			// The call can be repeated, so it needs no commit of its own.
			_, err = h.call(ctx, o)
			continue
		}
		err = pgx.BeginFunc(ctx, h.pool, func(tx pgx.Tx) error { return h.step(ctx, tx, o, step, done) })
		done++
	}
	if errors.Is(err, errDuplicate) {
		return nil
	}
	h.relay.wake()
	return err
}

func (h *textbookHandler) step(ctx context.Context, tx pgx.Tx, o order, step, done int) error {
	if step == 0 {
		tag, err := tx.Exec(ctx, "INSERT INTO idempotency_keys (key) VALUES ($1) ON CONFLICT DO NOTHING", o.key())
		if err != nil {
			return err
		}
		if tag.RowsAffected() == 0 {
			return errDuplicate
		}
	}
	var out output
	if err := tx.QueryRow(ctx, h.work.sql(step), h.work.args(o)...).Scan(&out.ID); err != nil {
		return err
	}
	tag, err := tx.Exec(ctx, "UPDATE idempotency_keys SET steps_done = steps_done + 1, result = $3 WHERE key = $1 AND steps_done = $2", o.key(), done, out)
	switch {
	case err != nil:
		return err
	case tag.RowsAffected() == 0:
		return errDuplicate
	case step < h.work.steps-1:
		return nil
	}
	body, err := o.result(out)
	if err == nil {
		_, err = tx.Exec(ctx, addResult, o.key(), body)
	}
	return err
}
