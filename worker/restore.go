package worker

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/outbox"
)

// A Restore is a time that the database has lost. The keys from MissingFrom until NoticedAt are gone.
type Restore struct {
	MissingFrom time.Time `json:"missingFrom"`
	NoticedAt   time.Time `json:"noticedAt"`
	Evidence    string    `json:"evidence"`
}

// Restored says that the database is a copy from an earlier time, and returns the latest restore.
// Each call of an unfinished intent, and each unsent message, is then in doubt. Workers notice
// most restores by themselves, but not a copy of a disk. Call it before any has started.
func Restored(ctx context.Context, pool *pgxpool.Pool) (Restore, error) {
	all, _, err := (&ledger.Ledger{Pool: pool, Lease: decideWithin}).Judge(ctx, ledger.Lost)
	if err != nil {
		return Restore{}, err
	}
	last := all[len(all)-1]
	return Restore{last.From.UTC(), last.NoticedAt.UTC(), last.Evidence}, nil
}

// Moved says that the database is a copy that lacks nothing, since all workers had stopped
// before it was made. It spares unfinished work the doubt only if no worker has started since.
func Moved(ctx context.Context, pool *pgxpool.Pool) error {
	_, _, err := (&ledger.Ledger{Pool: pool, Lease: decideWithin}).Judge(ctx, ledger.LostNothing)
	return err
}

// restoreNews is how long after a restore a worker that starts still logs it.
const restoreNews = 24 * time.Hour

// attend gives a sign of life, and logs a restore once.
func (w *Worker) attend(ctx context.Context) error {
	err := w.ledger.Attend(ctx)
	for _, r := range w.ledger.Restores() {
		if r.NoticedAt.After(w.restoreLogged) && time.Since(r.NoticedAt) < restoreNews {
			w.log.Error("the database is a restored copy; "+r.Advice(), "missingFrom", r.From.UTC(), "evidence", r.Evidence)
			w.restoreLogged = r.NoticedAt
		}
	}
	return err
}

// doubtMessages notes that messages may have been sent from since on, unless that is zero.
func doubtMessages(w *ledger.Writes, messages []outbox.Message, since time.Time) {
	if since.IsZero() {
		return
	}
	if w.SentSince == nil {
		w.SentSince = map[string]time.Time{}
	}
	for _, m := range messages {
		w.SentSince[m.ID] = since
	}
}

// doubtStarts leaves starts to a person, unless since is zero: their keys would have been lost too.
func doubtStarts(starts []ledger.Start, since time.Time) []ledger.Start {
	for i := 0; i < len(starts) && !since.IsZero(); i++ {
		starts[i].Refusal = ledger.MayHaveRun
	}
	return starts
}

// A judgedSender sends nothing from a server before the worker knows whether that is a restored copy.
type judgedSender struct {
	outbox.Sender
	ledger *ledger.Ledger
}

// The relay opens a link before each claim, and sends after it.
func (s judgedSender) Open(ctx context.Context, destination string) (outbox.Link, error) {
	link, err := s.Sender.Open(ctx, destination)
	if err != nil {
		return nil, err
	}
	return judgedLink{link, s.ledger, s.ledger.Server()}, nil
}

type judgedLink struct {
	outbox.Link
	ledger *ledger.Ledger
	server string
}

func (l judgedLink) Send(ctx context.Context, msgs []outbox.Message) []outbox.Result {
	if err := l.ledger.Confirm(ctx, l.server); err != nil {
		return slices.Repeat([]outbox.Result{{Outcome: outbox.NotSent, Err: err}}, len(msgs))
	}
	return l.Link.Send(ctx, msgs)
}
