package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/text"
)

// PreviewLasts is how long a preview can be confirmed.
const PreviewLasts = time.Hour

// An Actor says who did something, and why. Why may be empty.
type Actor struct{ Who, Why string }

// Stored is the actor as the ledger and its decisions hold it.
func (a Actor) Stored() Actor {
	return Actor{text.Excerpt(a.Who, 512), text.Excerpt(a.Why, machine.MaxMessageBytes)}
}

// A Verb is what an act does: one of these, or a decision's name. It is stored.
type Verb string

// The verbs that are no decisions.
const (
	Pause  Verb = "pause"
	Resume Verb = "resume"
	// Replay and DropLetter are for dead letters and deferred messages.
	Replay     Verb = "replay"
	DropLetter Verb = "drop_letter"
	// Resend and DropResult are for outbox rows.
	Resend     Verb = "resend"
	DropResult Verb = "drop_result"
	// Erase and SetVersion have tables of their own, and appear only in the log.
	Erase      Verb = "erase"
	SetVersion Verb = "set_version"
)

// An ItemKind is what an item of an act is.
type ItemKind string

// The kinds of item.
const (
	IntentItem   ItemKind = "intent"
	LetterItem   ItemKind = "letter"
	DeferredItem ItemKind = "deferred"
	OutboxItem   ItemKind = "outbox"
)

// An Outcome is how far an item has come.
type Outcome string

// The outcomes. Started says that the item may have been changed, so one that is gone afterwards was not refused.
const (
	Pending Outcome = "pending"
	Started Outcome = "begun"
	Done    Outcome = "done"
	Refused Outcome = "refused"
)

// An Item is one thing that an act is about. The table says what its fields hold for each kind.
type Item struct {
	N          int
	Kind       ItemKind
	Target     uuid.UUID
	Number     int64
	Label, Key string
	Outcome    Outcome
	Detail     string
	Stands     string
}

// OutboxTarget stands for an outbox row's MessageId, which may hold what an erasure should remove.
func OutboxTarget(messageID string) uuid.UUID { return uuid.NewSHA1(uuid.Nil, []byte(messageID)) }

// An Act is what a person did, or is looking at before doing it.
type Act struct {
	ID   uuid.UUID
	Verb Verb
	Actor
	At      time.Time
	Preview bool
	Ended   bool
	// Queued says that replicas carry it out, and Stalled that none has it in hand. One that is neither ended nor queued is a command's.
	Queued, Stalled bool
	// The counts are of its items. Open ones are pending or begun.
	Open, Done, Refused int
	// Warned counts the open items whose Detail has a warning.
	Warned int
}

// Total counts its items.
func (a Act) Total() int { return a.Open + a.Done + a.Refused }

// AddAct stores a preview, or an act that the caller is about to carry out. It numbers the items.
func (l *Ledger) AddAct(ctx context.Context, a Act, items []Item) error {
	by := a.Stored()
	for n := range items {
		items[n].N = n
	}
	return l.once(ctx, "record the act", func(b *pgx.Batch) {
		b.Queue(`INSERT INTO semel.acts (id, at, preview, scope, verb, operation, who, why) VALUES ($1, now(), $2, $3, $4, '', $5, $6)`,
			nullUUID(a.ID), a.Preview, l.Scope, string(a.Verb), by.Who, by.Why)
		b.Queue(`
			INSERT INTO semel.act_items (act_id, n, kind, target, number, label, key, outcome, detail, stands)
			SELECT $1, unnest($2::int[]), unnest($3::text[]), unnest($4::uuid[]), unnest($5::bigint[]), unnest($6::text[]), unnest($7::text[]),
			       unnest($8::text[]), unnest($9::text[]), unnest($10::text[])`, nullUUID(a.ID),
			column(items, func(i Item) int { return i.N }), column(items, func(i Item) string { return string(i.Kind) }),
			column(items, func(i Item) [16]byte { return i.Target }), column(items, func(i Item) int64 { return i.Number }),
			column(items, func(i Item) string { return text.Excerpt(i.Label, 512) }), column(items, func(i Item) string { return i.Key }),
			column(items, func(i Item) string { return string(i.Outcome) }), column(items, storedDetail), column(items, func(i Item) string { return i.Stands }))
	})
}

func storedDetail(i Item) string { return text.Excerpt(i.Detail, machine.MaxMessageBytes) }

// ConfirmAct hands a preview to the replicas. It changes nothing if that has been confirmed, or has expired.
func (l *Ledger) ConfirmAct(ctx context.Context, id uuid.UUID, by Actor) error {
	by = by.Stored()
	return l.once(ctx, "confirm the act", func(b *pgx.Batch) {
		b.Queue(`
			UPDATE semel.acts SET preview = false, at = now(), due_at = now(), who = $3, why = $4
			WHERE id = $1 AND scope = $2 AND preview AND at > now() - $5::interval`, nullUUID(id), l.Scope, by.Who, by.Why, PreviewLasts)
	})
}

// TakeAct leases the act that has been due for longest, and returns its id, or none. An act from before a
// restore ends instead: its items may have been dealt with in the time that was lost.
func (l *Ledger) TakeAct(ctx context.Context) (id uuid.UUID, err error) {
	err = l.once(ctx, "look for an act to carry out", func(b *pgx.Batch) {
		b.Queue(`
			UPDATE semel.acts SET due_at = NULL, ended_at = now()
			WHERE scope = $1 AND due_at IS NOT NULL AND at < (SELECT max(noticed_at) FROM semel.restores)`, l.Scope)
		each(b, func(row pgx.Rows) error { return row.Scan((*[16]byte)(&id)) }, `
			UPDATE semel.acts SET due_at = now() + $2::interval WHERE id = (
				SELECT id FROM semel.acts WHERE scope = $1 AND due_at <= now() ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
			RETURNING id`, l.Scope, l.Lease)
	})
	return id, err
}

// HoldAct keeps other replicas from taking an act for d. With 0 it hands it back.
func (l *Ledger) HoldAct(ctx context.Context, id uuid.UUID, d time.Duration) error {
	return l.once(ctx, "hold the act", func(b *pgx.Batch) {
		b.Queue(`UPDATE semel.acts SET due_at = now() + $2::interval WHERE id = $1 AND due_at IS NOT NULL`, nullUUID(id), d)
	})
}

// SettleItems stores the items' outcomes. One that is done stays so, and one that was refused can only become done.
func (l *Ledger) SettleItems(ctx context.Context, id uuid.UUID, items ...Item) error {
	return l.once(ctx, "record the outcome", func(b *pgx.Batch) {
		b.Queue(`
			UPDATE semel.act_items i SET outcome = u.outcome, detail = u.detail FROM unnest($2::int[], $3::text[], $4::text[]) u (n, outcome, detail)
			WHERE act_id = $1 AND i.n = ANY($2) AND i.n = u.n AND (i.outcome IN ('pending', 'begun') OR i.outcome = 'refused' AND u.outcome = 'done')`,
			nullUUID(id), column(items, func(i Item) int { return i.N }), column(items, func(i Item) string { return string(i.Outcome) }), column(items, storedDetail))
	})
}

// EndAct says that nobody works on an act any more.
func (l *Ledger) EndAct(ctx context.Context, id uuid.UUID) error {
	return l.once(ctx, "end the act", func(b *pgx.Batch) {
		b.Queue(`UPDATE semel.acts SET due_at = NULL, ended_at = now() WHERE id = $1 AND ended_at IS NULL`, nullUUID(id))
	})
}

// SweepPreviews deletes those that nobody has confirmed.
func (l *Ledger) SweepPreviews(ctx context.Context) error {
	return l.once(ctx, "delete old previews", func(b *pgx.Batch) {
		b.Queue(`
			WITH gone AS (DELETE FROM semel.acts WHERE scope = $1 AND preview AND at < now() - $2::interval RETURNING id)
			DELETE FROM semel.act_items WHERE act_id = ANY (ARRAY(SELECT id FROM gone))`, l.Scope, PreviewLasts)
	})
}

// ErrNoAct is the error for an act that the scope lacks, or a preview that has expired.
var ErrNoAct = errors.New("there is no such act")

const countItemsSQL = `
	SELECT count(*) FILTER (WHERE outcome IN ('pending', 'begun')) AS open, count(*) FILTER (WHERE outcome = 'done') AS done,
	       count(*) FILTER (WHERE outcome = 'refused') AS refused FROM semel.act_items WHERE act_id = a.id`

// Act returns an act with up to limit of its items from the offset on, those that were refused first.
func (l *Ledger) Act(ctx context.Context, id uuid.UUID, offset, limit int) (a Act, items []Item, err error) {
	err = l.read(ctx, "read the act", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			a.ID = id
			return row.Scan((*string)(&a.Verb), &a.Who, &a.Why, &a.At, &a.Preview, &a.Ended, &a.Queued, &a.Stalled, &a.Open, &a.Done, &a.Refused, &a.Warned)
		}, `SELECT verb, who, why, at, preview, ended_at IS NOT NULL, due_at IS NOT NULL, coalesce(due_at < now() - interval '3 seconds', false), c.*,
			       (SELECT count(*) FROM semel.act_items WHERE act_id = a.id AND outcome = 'pending' AND detail <> '')
			FROM semel.acts a, LATERAL (`+countItemsSQL+`) c
			WHERE id = $1 AND scope = $2 AND (NOT preview OR at > now() - $3::interval)`, nullUUID(id), l.Scope, PreviewLasts)
		collect(b, &items, `
			SELECT n, kind, target, number, label, key, outcome, detail, stands FROM semel.act_items WHERE act_id = $1
			ORDER BY outcome <> 'refused', n OFFSET $2 LIMIT $3`, nullUUID(id), offset, limit)
	})
	if err == nil && a.ID == uuid.Nil {
		err = ErrNoAct
	}
	return a, items, err
}

// Decided reports whether an intent left a round by this very decision.
func (l *Ledger) Decided(ctx context.Context, operation, key string, round int, d machine.Decision) (same bool, err error) {
	by := Actor{d.Who, d.Why}.Stored()
	err = l.read(ctx, "read the decision", func(b *pgx.Batch) {
		each(b, func(pgx.Rows) error { same = true; return nil }, `
			SELECT FROM semel.decisions WHERE intent_id = (SELECT id `+thisIntent+`) AND round = $4::int + 1
			AND decision = $5 AND who = $6 AND why = $7 AND coalesce(output::text, '') = $8`,
			l.Scope, operation, key, round, string(d.As), by.Who, by.Why, string(d.Output))
	})
	return same, err
}

// A Dropped is a person's word that an outbox row be deleted unsent.
type Dropped struct {
	Target uuid.UUID
	Actor
	At time.Time
}

// Dropped returns who dropped those of the messages that were, or may have been.
func (l *Ledger) Dropped(ctx context.Context, messageIDs []string) (all []Dropped, err error) {
	err = l.read(ctx, "read the acts", func(b *pgx.Batch) {
		collect(b, &all, `
			SELECT target, who, why, at FROM semel.act_items JOIN semel.acts a ON a.id = act_id
			WHERE target = ANY($2::uuid[]) AND outcome IN ('begun', 'done') AND scope = $1 AND verb = $3`,
			l.Scope, column(messageIDs, func(id string) [16]byte { return OutboxTarget(id) }), string(DropResult))
	})
	return all, err
}
