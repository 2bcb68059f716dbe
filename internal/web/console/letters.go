package console

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/act"
	"github.com/semel/semel/internal/oncall/deadletter"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/oncall/doctor"
)

// A letterRow is a dead letter, or a deferred message, which has no ReplayID.
type letterRow struct {
	deadletter.Letter
	ReplayID uuid.UUID
}

// Choice is what a form sends for it. A sequence number alone could mean another message, in a queue that was made anew.
func (r letterRow) Choice() string { return r.Item(r.ReplayID).Target.String() }

type letterList struct {
	Rows  []letterRow
	Count diagnose.Capped
	// Unread says why there may be others.
	Unread string
}

func (c *Console) letters(ctx context.Context, a *diagnose.Activity) (list letterList, err error) {
	l := c.watch.look(ctx, a.LettersChangedAt)
	list.Count, _ = l.deadCount()
	switch {
	case c.Input.Queue == "":
	case l == nil:
		list.Unread = "Service Bus has not answered yet. Reload the page."
	case l.Letters.Check == "":
		list.Unread = "The queue cannot be reached: " + c.safe(l.Receiving.Detail) + "."
	case l.Letters.Status == doctor.Unchecked:
		list.Unread = "The dead letters cannot be read: " + c.safe(l.Letters.Detail) + "."
	case !l.Described:
		list.Unread = "The dead letters could not be compared with the ledger. Reload the page in a moment."
	default:
		list.Rows = slices.Clone(l.Dead)
	}
	if a.Deferred.N == 0 {
		return list, nil
	}
	list.Count = sumOf(list.Count, a.Deferred)
	reader, err := c.Input.Reader(ctx, c.ledger)
	if err != nil {
		return list, err
	}
	stuck, err := c.stuck(ctx, shownRows, func(ledger.StuckDeferred) bool { return true })
	for n := 0; n < len(stuck) && err == nil; n++ {
		var letter deadletter.Letter
		letter, err = reader.Deferred(ctx, stuck[n])
		list.Rows = append(list.Rows, letterRow{Letter: letter})
	}
	return list, err
}

func (c *Console) stuck(ctx context.Context, limit int, wanted func(ledger.StuckDeferred) bool) (stuck []ledger.StuckDeferred, err error) {
	err = c.ledger.EachStuckDeferred(ctx, func(s ledger.StuckDeferred) bool {
		if wanted(s) {
			stuck = append(stuck, s)
		}
		return len(stuck) < limit
	})
	return stuck, err
}

// onBus is Input.With, with the broker's errors as problems.
func (c *Console) onBus(ctx context.Context, f func(*deadletter.Queue) error) error {
	if c.Input.Queue == "" {
		return nil
	}
	if err := c.Input.With(ctx, f); err != nil && !errors.Is(err, deadletter.ErrForwarded) {
		return problem{http.StatusServiceUnavailable, "Service Bus did not show the dead letters, so nothing was done: " + c.safe(err.Error()) + "."}
	}
	return nil
}

// previewLetters reads the dead letters afresh, since a look shows only the first.
func (c *Console) previewLetters(v *visit) error {
	name, all := strings.CutSuffix(v.PostForm.Get("verb"), " all")
	verb, chosen := ledger.Verb(name), v.PostForm["letter"]
	if verb != ledger.Replay && verb != ledger.DropLetter {
		return problem{http.StatusBadRequest, "Choose replay or drop."}
	}
	if !all && len(chosen) == 0 {
		return nothingChosen
	}
	var items []ledger.Item
	add := func(item ledger.Item) {
		if len(items) < act.MaxItems && (all || slices.Contains(chosen, item.Target.String())) {
			items = append(items, item)
		}
	}
	full := func() bool { return len(items) == act.MaxItems || !all && len(items) == len(chosen) }
	err := c.ledger.EachStuckDeferred(v.Context(), func(s ledger.StuckDeferred) bool {
		add(deadletter.Letter{ID: s.ID.String(), Reason: deadletter.StuckReason(s)}.Item(uuid.Nil))
		return !full()
	})
	if err == nil && !full() {
		err = c.onBus(v.Context(), func(q *deadletter.Queue) error {
			for m, err := range q.All(v.Context()) {
				if err != nil {
					return err
				}
				add(deadletter.Letter{Sequence: *m.SequenceNumber, Reason: deadletter.ReasonOf(m)}.Item(q.ReplayID(m)))
				if full() {
					break
				}
			}
			return nil
		})
	}
	if err != nil {
		return err
	}
	return c.preview(v, verb, items)
}

type letterPage struct {
	frame
	letterRow
}

func (c *Console) letter(v *visit) error {
	f, _, err := c.frame(v, "letter", "A dead letter")
	if err != nil {
		return err
	}
	reader, err := c.Input.Reader(v.Context(), c.ledger)
	if err != nil {
		return err
	}
	reader.WithBody = true
	p := letterPage{frame: f}
	if sequence, notNumber := strconv.ParseInt(v.query("id"), 10, 64); notNumber == nil {
		p.letterRow, err = c.deadLetter(v.Context(), reader, sequence)
	} else {
		var stuck []ledger.StuckDeferred
		stuck, err = c.stuck(v.Context(), 1, func(s ledger.StuckDeferred) bool { return s.ID.String() == v.query("id") })
		if len(stuck) > 0 {
			p.Letter, err = reader.Deferred(v.Context(), stuck[0])
		}
	}
	if err != nil {
		return err
	}
	if p.ID == "" {
		return problem{http.StatusNotFound, "There is no such dead letter. Someone may have replayed or dropped it."}
	}
	c.render(v, http.StatusOK, p)
	return nil
}

// deadLetter returns an empty row if there is none with that number.
func (c *Console) deadLetter(ctx context.Context, reader deadletter.Reader, sequence int64) (row letterRow, _ error) {
	var undescribed error
	err := c.onBus(ctx, func(q *deadletter.Queue) error {
		m, err := q.At(ctx, sequence)
		if m != nil {
			row.ReplayID = q.ReplayID(m)
			row.Letter, undescribed = reader.Dead(ctx, m)
		}
		return err
	})
	return row, errors.Join(err, undescribed)
}
