package ledger

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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

// maxTurn bounds a turn. The pool may be pinging a connection that has gone silent, or opening one,
// for as long as its caller allows, while others are free.
const maxTurn = time.Second

// acquireInTurn takes a connection for a request. Requests join the pool's queue one at a time.
func (l *Ledger) acquireInTurn(ctx context.Context) (*pgxpool.Conn, error) {
	select {
	case l.requests.slot() <- struct{}{}:
		giveBack := sync.OnceFunc(func() { <-l.requests.slot() })
		defer giveBack()
		defer time.AfterFunc(maxTurn, giveBack).Stop()
		return l.Pool.Acquire(ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// maxPeeks bounds one read, since each intent comes with its result.
const maxPeeks = 256

// peeks holds the calls of Peek that wait for the next read. mu covers all fields.
type peeks struct {
	mu      sync.Mutex
	waiting []*peek
	// reading says that a goroutine is answering them.
	reading bool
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
	if l.peeks.add(p) {
		// No caller reads for the rest: the one who has waited longest is the next to give up.
		go func() {
			for asked := l.peeks.take(); len(asked) > 0; asked = l.peeks.take() {
				l.answerPeeks(asked)
			}
		}()
	}
	select {
	case found := <-p.answer:
		return found.intent, found.err
	case <-ctx.Done():
		return nil, fmt.Errorf("read an intent: %w", ctx.Err())
	}
}

// add reports whether the caller must start the reading.
func (ps *peeks) add(p *peek) (start bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.waiting = append(ps.waiting, p)
	start, ps.reading = !ps.reading, true
	return start
}

// take removes the oldest that are still wanted. If there are none, the reading is over.
func (ps *peeks) take() []*peek {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	wanted := slices.DeleteFunc(ps.waiting, func(p *peek) bool { return p.ctx.Err() != nil })
	n := min(len(wanted), maxPeeks)
	taken := slices.Clone(wanted[:n])
	ps.waiting, ps.reading = slices.Delete(wanted, 0, n), n > 0
	return taken
}

const peekSQL = `SELECT ` + intentColumns + ` FROM semel.intents i WHERE i.key = ANY($3) AND i.operation = $2 AND i.scope = $1`

// answerPeeks reads for all of asked, for as long as any of them waits.
func (l *Ledger) answerPeeks(asked []*peek) {
	// A connection that has gone silent holds up all who ask.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(asked[0].ctx), l.Lease/2)
	defer cancel()
	var gone atomic.Int64
	leave := func() {
		if gone.Add(1) == int64(len(asked)) {
			cancel()
		}
	}
	keys := map[string][]string{}
	for _, p := range asked {
		defer context.AfterFunc(p.ctx, leave)()
		keys[p.operation] = append(keys[p.operation], p.keys...)
	}
	found := map[Address]peeked{}
	err := l.once(ctx, "read an intent", func(b *pgx.Batch) {
		for operation, keys := range keys {
			each(b, func(row pgx.Rows) error {
				i := &machine.Row{}
				damage := scanIntent(row, i) // It is only for those who asked for this one.
				found[Address{Operation: operation, Key: i.Key}] = peeked{i, damage}
				return nil
			}, peekSQL, l.Scope, operation, keys)
		}
	})
	for _, p := range asked {
		if p.ctx.Err() != nil {
			continue // Its own context says why.
		}
		answer := peeked{err: err}
		for _, key := range p.keys {
			if answer == (peeked{}) {
				answer = found[Address{Operation: p.operation, Key: key}]
			}
		}
		p.answer <- answer
	}
}
