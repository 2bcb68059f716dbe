package ledger

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/machine"
)

// Nothing bounds the requests from outside, and the pool serves its callers in order. If all who poll
// for a result queued there, the commits and renewals that they wait for would time out behind them.

// A turn is held by one goroutine at a time: send to take it, and receive to give it back.
type turn struct {
	once sync.Once
	held chan struct{}
}

func (t *turn) slot() chan struct{} {
	t.once.Do(func() { t.held = make(chan struct{}, 1) })
	return t.held
}

// acquireInTurn takes a connection for a request. Only one request at a time is in the pool's queue.
func (l *Ledger) acquireInTurn(ctx context.Context) (*pgxpool.Conn, error) {
	select {
	case l.requests.slot() <- struct{}{}:
		defer func() { <-l.requests.slot() }()
		return l.Pool.Acquire(ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// maxPeeks bounds one read, since each intent comes with its result.
const maxPeeks = 256

// peeks holds the calls of Peek that wait for the next read. mu covers waiting.
type peeks struct {
	reading turn
	mu      sync.Mutex
	waiting []*peek
}

type peek struct {
	ctx       context.Context
	operation string
	keys      []string
	answer    chan peeked
}

type peeked struct {
	intent *machine.Row
	err    error
}

// Peek returns the intent under the first of keys that has one, or nil. It locks nothing.
// Calls that wait together share one read, which begins after each of them did. They may
// share the row too, so it must not be changed.
func (l *Ledger) Peek(ctx context.Context, operation string, keys []string) (*machine.Row, error) {
	p := &peek{ctx, operation, keys, make(chan peeked, 1)}
	l.peeks.add(p)
	for ctx.Err() == nil {
		select {
		case found := <-p.answer:
			return found.intent, found.err
		case <-ctx.Done():
		case l.peeks.reading.slot() <- struct{}{}:
			if len(p.answer) == 0 {
				l.answerPeeks(ctx, l.peeks.take())
			}
			<-l.peeks.reading.slot()
		}
	}
	return nil, fmt.Errorf("read an intent: %w", ctx.Err())
}

func (ps *peeks) add(more ...*peek) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.waiting = append(ps.waiting, more...)
}

// take removes the oldest that are still wanted.
func (ps *peeks) take() []*peek {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	wanted := slices.DeleteFunc(ps.waiting, func(p *peek) bool { return p.ctx.Err() != nil })
	n := min(len(wanted), maxPeeks)
	taken := slices.Clone(wanted[:n])
	ps.waiting = slices.Delete(wanted, 0, n)
	return taken
}

const peekSQL = `SELECT ` + intentColumns + ` FROM semel.intents i WHERE i.key = ANY($3) AND i.operation = $2 AND i.scope = $1`

// answerPeeks reads for all of asked. If ctx ends first, it leaves them to another of their callers.
func (l *Ledger) answerPeeks(ctx context.Context, asked []*peek) {
	keys := map[string][]string{}
	for _, p := range asked {
		keys[p.operation] = append(keys[p.operation], p.keys...)
	}
	found := map[Address]peeked{}
	// A connection that has gone silent holds up all who ask.
	timed, cancel := context.WithTimeout(ctx, l.Lease/2)
	defer cancel()
	err := l.once(timed, "read an intent", func(b *pgx.Batch) {
		for operation, keys := range keys {
			each(b, func(row pgx.Rows) error {
				i := &machine.Row{}
				damage := scanIntent(row, i) // It is only for those who asked for this one.
				found[Address{Operation: operation, Key: i.Key}] = peeked{i, damage}
				return nil
			}, peekSQL, l.Scope, operation, keys)
		}
	})
	if err != nil && ctx.Err() != nil {
		l.peeks.add(asked...)
		return
	}
	for _, p := range asked {
		answer := peeked{err: err}
		for _, key := range p.keys {
			if answer == (peeked{}) {
				answer = found[Address{Operation: p.operation, Key: key}]
			}
		}
		p.answer <- answer
	}
}
