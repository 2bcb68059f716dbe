package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/internal/oncall/deadletter"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/oncall/peek"
	"github.com/semel/semel/internal/opsfile"
)

const (
	// feedBacklog is how far the terminal may fall behind before lines are left out.
	feedBacklog = 10_000
	// feedDetailRunes keeps a line short. `semel peek` shows the rest.
	feedDetailRunes = 400
)

// A feed prints results and dead letters. The bus hands it copies, so it takes nothing from a receiver.
type feed struct {
	*dev
	// file is the one in force, if there is one.
	file     atomic.Pointer[opsfile.File]
	arrivals chan feedItem
	skipped  atomic.Int64
}

type feedItem struct {
	localbus.Arrival
	at time.Time
}

func newFeed(d *dev) *feed { return &feed{dev: d, arrivals: make(chan feedItem, feedBacklog)} }

// add never holds up the bus.
func (f *feed) add(a localbus.Arrival) {
	if !a.DeadLetter && a.Properties["status"] == "" {
		return
	}
	select {
	case f.arrivals <- feedItem{a, time.Now()}:
	default:
		f.skipped.Add(1)
	}
}

// start prints until stop is called. stop waits a moment for the lines that are still queued.
func (f *feed) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	ending, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		for ctx.Err() == nil {
			select {
			case item := <-f.arrivals:
				f.print(ctx, item)
			case <-ending:
				if len(f.arrivals) == 0 {
					return
				}
			}
		}
	}()
	return func() {
		defer cancel()
		close(ending)
		select {
		case <-ended:
		case <-time.After(closeWait):
		}
	}
}

func (f *feed) print(ctx context.Context, item feedItem) {
	describe := f.result
	if item.DeadLetter {
		describe = f.deadLetter
	}
	line, err := describe(ctx, item.Arrival)
	switch {
	case ctx.Err() != nil:
		return
	case err != nil:
		linef(f.stdout, "%s  a message of %s is not shown, since it could not be masked: %s", item.at.Format(time.TimeOnly), item.Entity, f.scrub(err.Error()))
	case line != "":
		linef(f.stdout, "%s  %s", item.at.Format(time.TimeOnly), line)
	}
	if len(f.arrivals) == 0 && f.skipped.Load() > 0 {
		linef(f.stdout, "%d more came too fast to print; see `semel list` and `semel deadletters list`.", f.skipped.Swap(0))
	}
}

// ledgerOf has the file's scope. Without a file, it has the scope that serves the operation.
func (f *feed) ledgerOf(ctx context.Context, file *opsfile.File, operation string) *ledger.Ledger {
	l := &ledger.Ledger{Pool: f.pool, Lease: f.Lease}
	if file != nil {
		l.Scope = file.Scope
	} else if op, found := diagnose.InOneScope(ctx, l, operation); found {
		l.Scope = op.Scope
	}
	return l
}

// result is empty for any other message, a reply included.
func (f *feed) result(ctx context.Context, a localbus.Arrival) (string, error) {
	r, ok := peek.ResultIn(peek.Unmasked(received(a)))
	if !ok || r.Duplicate != nil {
		return "", nil
	}
	file := f.file.Load()
	reader, err := peek.NewReader(ctx, file, f.ledgerOf(ctx, file, r.Operation))
	if err != nil {
		return "", err
	}
	if _, err := reader.MaskResult(ctx, r); err != nil {
		return "", err
	}
	var notes []string
	note := func(holds bool, text string) {
		if holds {
			notes = append(notes, text)
		}
	}
	note(r.Round > 1, fmt.Sprint("round ", r.Round))
	note(r.Superseded, "superseded")
	note(r.Observed, "observed")
	note(r.ResultOmitted, "result omitted")
	note(a.Entity == unpublishedResults, "not published")
	detail := oneLine(r.Result.Result)
	if e := r.Error; e != nil {
		detail = string(e.Reason) + prefixed(" at ", e.Step) + ": " + e.Message
	}
	what := r.Operation + " " + r.Key
	if notes != nil {
		what += " (" + strings.Join(notes, ", ") + ")"
	}
	return feedLine(string(r.Status), what, detail), nil
}

func (f *feed) deadLetter(ctx context.Context, a localbus.Arrival) (string, error) {
	file, m := f.file.Load(), received(a)
	l, place := f.ledgerOf(ctx, file, a.Properties["operation"]), fmt.Sprintf("#%d of %s", a.Sequence, a.Entity)
	if !strings.EqualFold(a.Entity, f.Queue) {
		reader, err := peek.NewReader(ctx, file, l)
		if err != nil {
			return "", err
		}
		shown, err := reader.Output(ctx, m)
		return feedLine("dead letter", place, shown.Reason+prefixed(": ", shown.Description)), err
	}
	served, _, err := l.Served(ctx)
	if err != nil {
		return "", err
	}
	letter, err := deadletter.Reader{File: file, Ledger: l, Served: served}.Dead(ctx, m)
	what := strings.TrimSpace(brief(letter.Operation)+prefixed(" ", letter.Key)+" ("+place) + ")"
	return feedLine("dead letter", what, letter.Reason+prefixed(": ", letter.Description)), err
}

func feedLine(kind, what, detail string) string {
	return fmt.Sprintf("%-12s  %s%s", kind, what, prefixed("  ", shorten(detail, feedDetailRunes)))
}

// received is an arrival as the SDK would hand it over.
func received(a localbus.Arrival) *azservicebus.ReceivedMessage {
	properties := make(map[string]any, len(a.Properties))
	for name, value := range a.Properties {
		properties[name] = value
	}
	return &azservicebus.ReceivedMessage{
		SequenceNumber:   &a.Sequence,
		DeadLetterReason: new(a.Properties["DeadLetterReason"]), DeadLetterErrorDescription: new(a.Properties["DeadLetterErrorDescription"]),
		RawAMQPMessage: &azservicebus.AMQPAnnotatedMessage{
			Body:                  azservicebus.AMQPAnnotatedMessageBody{Data: [][]byte{a.Body}},
			Properties:            &azservicebus.AMQPAnnotatedMessageProperties{MessageID: a.ID, Subject: &a.Subject},
			ApplicationProperties: properties,
		},
	}
}
