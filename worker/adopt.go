package worker

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/ledger"
)

// adoptingBytes bounds the deferred messages in hand.
const adoptingBytes = 16 << 20

// An adoption records deferred messages: those that intents or callers have started, and those that older
// replicas stored for this one. Each keeps its arrival's id, so recording one twice changes nothing.
//
// Operations that share entities form a group, and any other is a group by itself.
// A group has one page in hand at a time, which keeps its order, and waits for no other group.
type adoption struct {
	w        *Worker
	adopters []ledger.Adopter
	// members counts the operations of each group.
	members map[int]int
	pages   sync.WaitGroup

	mu sync.Mutex
	// inHand holds the bytes of each group's page.
	inHand map[int]int
}

// adoptDeferred records deferred messages until ctx ends.
func (w *Worker) adoptDeferred(ctx context.Context) {
	a := &adoption{w: w, members: map[int]int{}, inHand: map[int]int{}}
	for n, name := range w.names {
		op := w.find(name).op
		if op.Entity.Read != nil {
			n = slices.IndexFunc(w.names, func(other string) bool {
				o := w.find(other).op
				return o.Entity.Read != nil && strings.EqualFold(o.EntityType, op.EntityType)
			})
		}
		a.adopters = append(a.adopters, ledger.Adopter{Name: name, Recipe: op.recipe, Group: n})
		a.members[n]++
	}
	// StartTx nudges before its caller commits, so the passes that follow a nudge come quickly.
	w.whenNudged(ctx, w.deferred, backoff.Policy{First: lookBackoff.First, Max: min(lookBackoff.Max, w.beat())}, a.takePages)
	a.pages.Wait()
}

// idle returns the operations whose group has no page in hand, and the bytes that are left for them.
func (a *adoption) idle() (adopters []ledger.Adopter, room int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	room = adoptingBytes
	for _, bytes := range a.inHand {
		room -= bytes
	}
	return slices.DeleteFunc(slices.Clone(a.adopters), func(o ledger.Adopter) bool { return a.inHand[o.Group] > 0 }), room
}

// takePages starts to record a page for each idle group that has messages.
func (a *adoption) takePages(ctx context.Context) error {
	adopters, room := a.idle()
	for tries := 1; len(adopters) > 0 && room > 0 && ctx.Err() == nil; tries++ {
		server := a.w.ledger.Server()
		// A shutdown does not cut this off, since a page that nobody hands back stays hidden for a lease.
		taken, busy, err := a.w.ledger.TakeDeferred(a.w.commits, adopters, room)
		if err == nil && len(taken) > 0 {
			err = a.w.ledger.Confirm(a.w.commits, server)
		}
		if err != nil {
			return err
		}
		if !busy {
			a.begin(ctx, taken)
			break
		}
		backoff.Sleep(ctx, lockBackoff.Wait(tries, nil))
	}
	return nil
}

func (a *adoption) begin(ctx context.Context, taken []ledger.Taken) {
	a.mu.Lock()
	defer a.mu.Unlock()
	pages := map[int][]ledger.Taken{}
	for _, d := range taken {
		pages[d.Group] = append(pages[d.Group], d)
		a.inHand[d.Group] += d.Bytes
	}
	for group, page := range pages {
		a.pages.Go(func() {
			a.recordPage(ctx, page)
			a.mu.Lock()
			defer a.mu.Unlock()
			delete(a.inHand, group)
			a.w.deferred.give()
		})
	}
}

func (a *adoption) recordPage(ctx context.Context, page []ledger.Taken) {
	w, s := a.w, &settlement{refused: map[uuid.UUID]string{}}
	var lines sync.WaitGroup
	for _, line := range a.byEntity(page) {
		lines.Go(func() {
			for n, d := range line {
				if !a.record(ctx, d, s) {
					s.leave(line[n:]) // An entity's later messages must not overtake this one.
					return
				}
			}
		})
	}
	lines.Wait()
	// If this never succeeds, the page is taken again after a lease.
	_ = w.writeAlone(w.commits, func(ctx context.Context) error { return w.ledger.SettleDeferred(ctx, s.recorded, s.refused, s.left) })
	if s.left != nil {
		backoff.Sleep(ctx, w.beat())
	}
}

// byEntity splits a page into the lists whose order matters.
func (a *adoption) byEntity(page []ledger.Taken) (lines [][]ledger.Taken) {
	at := map[string]int{}
	ordered := a.w.find(a.w.names[page[0].Group]).op.Entity.Read != nil
	for _, d := range page {
		entity := ""
		if ordered {
			read, _ := a.w.read(&d.Inbound, asMessage) // One that is refused has no entity.
			entity = read.entity.Stored
		}
		n, known := at[entity]
		if !known || entity == "" {
			n, lines = len(lines), append(lines, nil)
			at[entity] = n
		}
		lines[n] = append(lines[n], d)
	}
	return lines
}

// record reports whether the message is now recorded or refused.
func (a *adoption) record(ctx context.Context, d ledger.Taken, s *settlement) bool {
	kind := asMessage
	// A page that waited for one operation's SQL would hold up the others of its group.
	if d.Retaken || a.members[d.Group] > 1 {
		kind = asRedelivery
	}
	receipt, err := a.w.submit(ctx, &d.Inbound, kind)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch refusal, refused := errors.AsType[*Refusal](err); {
	case refused:
		s.refused[d.ID] = refusal.Error()
		a.w.log.Error("refused a stored message; see `semel deadletters list`", "reason", string(refusal.Reason), "id", d.ID)
	case err == nil && receipt.Key != "":
		s.recorded = append(s.recorded, d.ID)
	default:
		return false
	}
	return true
}

// A settlement is what has come of a page. mu covers all fields.
type settlement struct {
	mu             sync.Mutex
	recorded, left []uuid.UUID
	refused        map[uuid.UUID]string
}

func (s *settlement) leave(line []ledger.Taken) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range line {
		s.left = append(s.left, d.ID)
	}
}
