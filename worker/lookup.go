package worker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/text"
)

// lookBackoff paces Lookup: most rounds end within moments, and any replica may end one.
var lookBackoff = backoff.Policy{First: 5 * time.Millisecond, Max: 250 * time.Millisecond}

// Lookup returns how an intent stands, after waiting up to wait for its round to
// end. The key is as stored, or as the sender wrote it. It returns [ErrNotFound]
// if there is no such intent, and no receipt.
func (w *Worker) Lookup(ctx context.Context, operation, key string, wait time.Duration) (Result, error) {
	if err := w.adoptNames(ctx); err != nil {
		return Result{}, err
	}
	rt := w.find(operation)
	if rt == nil {
		return Result{}, w.unknown(ctx, operation, ErrNotFound)
	}
	stored, keys := rt, rt.op.rule.Typed(key)
	for looks, until := 1, time.Now().Add(wait); ; looks++ {
		intent, err := w.ledger.Peek(ctx, stored.name, keys)
		switch {
		case err != nil:
			return Result{}, err
		case intent == nil:
			hit, err := w.seek(ctx, rt, key)
			if err != nil {
				return Result{}, err
			}
			if hit.IsReceipt() {
				return rt.resultOfReceipt(hit, hit.Key), nil
			}
			stored, keys = rt.under(hit.Operation), []string{hit.Key}
		case intent.State.Ended() || !time.Now().Before(until):
			r := stored.resultOf(intent)
			// Others may have been given the same row.
			r.Result, r.Correlation = bytes.Clone(r.Result), bytes.Clone(r.Correlation)
			return r, nil
		default:
			backoff.Sleep(ctx, min(lookBackoff.Wait(looks, nil), time.Until(until)))
		}
	}
}

// seek finds a key among the operation's receipts, aliases and former names.
func (w *Worker) seek(ctx context.Context, rt *runtime, key string) (*ledger.Hit, error) {
	k, err := w.ledger.Keyspace(ctx, rt.name)
	if err != nil {
		return nil, err
	}
	hit, err := w.ledger.Seek(ctx, k, key)
	switch {
	case hit == nil || err != nil:
		return nil, cmp.Or(err, ErrNotFound)
	case !hit.IsReceipt() && rt.under(hit.Operation) == nil:
		return nil, errElsewhere
	}
	return hit, nil
}

var errElsewhere = errors.New("only another replica serves that operation")

// unknown is the error for an operation that this replica lacks: refusal, unless
// another replica has it, as during a deploy, and asking again may reach that one.
func (w *Worker) unknown(ctx context.Context, operation string, refusal error) error {
	served, err := w.ledger.ServedLately(ctx, text.Excerpt(operation, maxIDBytes))
	if served {
		return errElsewhere
	}
	return cmp.Or(err, refusal)
}

// An Identity is what a worker makes of a message.
type Identity struct {
	Key, Entity, Version string
	// Fingerprint is equal for messages whose content counts as the same.
	Fingerprint []byte
}

// Identify reads a message as op would, with the default limits, and records
// nothing. It suits tests of a key's design. For a message that is not usable,
// the error is a [*Refusal].
func Identify(op Operation, m Message) (Identity, error) {
	cfg := Config{}.withDefaults()
	compiled, err := compile(op, cfg)
	if err != nil {
		return Identity{}, err
	}
	in, err := inbound(m)
	if err != nil {
		return Identity{}, err
	}
	a, refusal := openMessage(in, cfg.limits())
	a.op = compiled
	if refusal == nil {
		refusal = a.understand()
	}
	if refusal != nil {
		return Identity{}, refusal
	}
	return Identity{Key: a.key.Stored, Entity: a.entity.Stored, Version: a.version, Fingerprint: a.fingerprint}, nil
}
