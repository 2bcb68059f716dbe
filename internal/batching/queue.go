// Package batching decides which waiting jobs share a transaction, and how large
// it may be. It runs no SQL, and knows of a job only what an [Item] tells it.
//
// Jobs wait in lanes, and only those of one lane share a batch. Committers take
// batches from the lanes in turn, and say how each went, from which a lane learns
// its size. No group of lanes can take the committers that the others need.
package batching

import (
	"slices"
	"sync"
	"time"
)

const (
	// MaxBatch is where larger batches stop paying.
	MaxBatch = 384
	// maxBatchBytes closes a batch once it is reached.
	maxBatchBytes = 4 << 20
	// A batch that is not full lets the one in flight end first, but waits no longer
	// than that should take: fillWait, and fillWaitPerItem for each item in it.
	fillWait        = 25 * time.Millisecond
	fillWaitPerItem = 250 * time.Microsecond
)

// A Lock names something that only one batch at a time may touch.
type Lock int64

// An Item is a job as the queue sees it. Its locks must not change while the queue has it.
type Item interface {
	Locks() []Lock
	Bytes() int
	// MaxBatch is the most items that it may be batched with, itself included.
	MaxBatch() int
	// MayBypass says that the item will do in its lane's bypass, if the lane is slow.
	MayBypass() bool
}

// A Queue hands batches to committers. It is safe for concurrent use.
type Queue[T Item] struct {
	committers, maxLocks int

	// mu covers the rest, and all the lanes.
	mu    sync.Mutex
	ready sync.Cond
	lanes []*Lane[T]
	// turn is the lane that was looked at last.
	turn int
	// locked holds the locks of the batches in flight. Items wait for them here, in
	// order, rather than fail to get them in Postgres.
	locked map[Lock]bool
	// inFlight counts the batches that are not finished, of which so many are of slow lanes.
	inFlight, slowInFlight int
	// idleGroups counts the groups that have no batch in flight.
	idleGroups int
	closed     bool
}

// NewQueue returns a queue for so many committers, whose batches take at most maxLocks each.
// An item that has more goes by itself.
func NewQueue[T Item](committers, maxLocks int) *Queue[T] {
	q := &Queue[T]{committers: committers, maxLocks: maxLocks, locked: map[Lock]bool{}}
	q.ready.L = &q.mu
	return q
}

// NewLane adds a lane whose batches are known to be quick. alone says that its items never share one.
func (q *Queue[T]) NewLane(alone bool) *Lane[T] { return q.NewWorkLane(nil, alone, nil) }

// NewWorkLane adds to a group a lane whose batches may take any time. While it is
// slow, the items that may do so go to bypass, unless that is nil.
func (q *Queue[T]) NewWorkLane(g *Group, alone bool, bypass *Lane[T]) *Lane[T] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if g != nil && !g.counted {
		g.counted = true
		q.idleGroups++
	}
	l := &Lane[T]{group: g, bypass: bypass, alone: alone, limit: MaxBatch, fillTimer: time.AfterFunc(time.Hour, q.wake)}
	l.fillTimer.Stop()
	q.lanes = append(q.lanes, l)
	return l
}

func (q *Queue[T]) wake() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ready.Broadcast()
}

// Push adds an item to the end of a lane. It never blocks.
func (q *Queue[T]) Push(l *Lane[T], item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l.bypass != nil && item.MayBypass() {
		if l.congested {
			l = l.bypass
		} else {
			q.watchFlow(l)
		}
	}
	l.items = append(l.items, item)
	if !l.filling || len(l.items) >= l.enough() {
		q.ready.Signal()
	}
}

// A Batch is items for one transaction. Whoever takes it must Finish it.
type Batch[T Item] struct {
	Lane  *Lane[T]
	Items []T
	// Isolated says that its one item was set apart from a lane that shares.
	Isolated bool
	// Serial says that the lane's batches have got in each other's way, so this one
	// should wait for its turn with those of other replicas too.
	Serial bool
	// FailedLately says that some of the lane's items have failed within rememberFor.
	FailedLately bool

	takenAt time.Time
	// slow says that its lane was slow at takenAt.
	slow bool
}

// Take waits until some lane has a batch. It reports false once the queue is closed.
func (q *Queue[T]) Take() (Batch[T], bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.closed {
		for range q.lanes {
			q.turn = (q.turn + 1) % len(q.lanes)
			if b := q.takeFrom(q.lanes[q.turn]); len(b.Items) > 0 {
				return b, true
			}
		}
		q.ready.Wait()
	}
	return Batch[T]{}, false
}

func (q *Queue[T]) takeFrom(l *Lane[T]) Batch[T] {
	if len(l.items) == 0 || !q.maySpare(l) {
		return Batch[T]{}
	}
	now := time.Now()
	// Behind a batch that has only just begun, a part-filled one would cost more than it gains.
	l.filling = len(l.items) < l.enough() && !l.Alone() && now.Before(l.expectedEnd)
	if l.filling {
		l.fillTimer.Reset(l.expectedEnd.Sub(now))
		return Batch[T]{}
	}
	b := q.pick(l, now)
	if len(b.Items) > 0 {
		l.expectedEnd = now.Add(fillWait + time.Duration(len(b.Items))*fillWaitPerItem)
		q.count(b, 1)
	}
	return b
}

// pick takes from l, in order, the items that can go together now.
func (q *Queue[T]) pick(l *Lane[T], now time.Time) Batch[T] {
	alone := l.Alone()
	serial := !alone && now.Before(l.serialUntil)
	mayShare := !serial || l.inFlight == l.isolated
	mayIsolate := l.isolated < max(q.committers/2, 1)
	b := Batch[T]{Lane: l, FailedLately: now.Before(l.failedUntil), takenAt: now, slow: l.slow}
	limit, bytes, locks := l.limit, 0, 0
	if alone {
		limit = 1
	}
	left, next := l.items[:0], 0
	for ; next < len(l.items) && len(b.Items) < limit && bytes < maxBatchBytes; next++ {
		item := l.items[next]
		if len(b.Items) > 0 && locks+len(item.Locks()) > q.maxLocks {
			break
		}
		isolated := item.MaxBatch() == 1 && !alone
		if item.MaxBatch() <= len(b.Items) || isolated && !mayIsolate || !isolated && !mayShare || q.anyLocked(item) {
			left = append(left, item)
			continue
		}
		b.Items, b.Isolated, b.Serial = append(b.Items, item), isolated, serial && !isolated
		if item.MayBypass() {
			l.flowed++
		}
		limit, bytes, locks = min(limit, item.MaxBatch()), bytes+item.Bytes(), locks+len(item.Locks())
	}
	l.items = slices.Delete(l.items, len(left), next)
	return b
}

func (q *Queue[T]) anyLocked(item T) bool {
	return slices.ContainsFunc(item.Locks(), func(lock Lock) bool { return q.locked[lock] })
}

// count counts a batch in, with 1, or out, with -1.
func (q *Queue[T]) count(b Batch[T], by int) {
	q.countShare(b, by)
	b.Lane.inFlight += by
	if b.Isolated {
		b.Lane.isolated += by
	}
	for _, item := range b.Items {
		for _, lock := range item.Locks() {
			if by > 0 {
				q.locked[lock] = true
			} else {
				delete(q.locked, lock)
			}
		}
	}
}

// Finish ends a batch, and puts the items to redo at the front of their lane.
func (q *Queue[T]) Finish(b Batch[T], f Feedback, redo []T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.count(b, -1)
	b.Lane.items = slices.Insert(b.Lane.items, 0, redo...)
	b.Lane.learn(b, f)
	q.learnPace(b, f)
	if slices.ContainsFunc(q.lanes, func(l *Lane[T]) bool { return len(l.items) > 0 }) {
		q.ready.Broadcast()
	}
}

// Close ends every Take. Items that still wait are never handed out.
func (q *Queue[T]) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.ready.Broadcast()
}
