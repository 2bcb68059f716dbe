package ledger

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// An Entry is a line of the log: an act, a decision that was made by itself, an erasure, or a version that was set.
type Entry struct {
	At   time.Time `json:"at"`
	Verb Verb      `json:"act"`
	Who  string    `json:"who"`
	Why  string    `json:"why"`
	// ActID is empty unless it has items.
	ActID     string `json:"id,omitempty"`
	Operation string `json:"operation,omitempty"`
	Key       string `json:"key,omitempty"`
	Open      int    `json:"open"`
	Done      int    `json:"done"`
	Refused   int    `json:"refused"`
}

const logSQL = `
(SELECT at, verb, who, why, CASE WHEN operation = '' THEN id::text ELSE '' END, operation, '', c.* FROM (
	SELECT * FROM semel.acts WHERE scope = $1 AND NOT preview AND at < $2 AND ($4 = '' OR operation = $4) ORDER BY at DESC LIMIT $3) a,
	LATERAL (` + countItemsSQL + `) c)
UNION ALL
(SELECT decided_at, decision, who, why, '', operation, key, 0, 1, 0 FROM semel.decisions d
 WHERE scope = $1 AND decided_at < $2 AND $4 = '' AND NOT EXISTS (
	SELECT FROM semel.act_items i JOIN semel.acts a ON a.id = act_id
	WHERE target = d.intent_id AND number = d.round - 1 AND NOT preview AND (a.verb, a.who, a.why) = (d.decision, d.who, d.why) OFFSET 0)
 ORDER BY decided_at DESC LIMIT $3)
UNION ALL
SELECT erased_at, 'erase', who, why, '', '', '', 0, intents + messages, 0 FROM semel.erasures WHERE scope = $1 AND erased_at < $2 AND $4 = ''
UNION ALL
SELECT changed_at, 'set_version', who, why, '', operation, '', 0, 1, 0 FROM semel.version_changes WHERE scope = $1 AND changed_at < $2 AND $4 = ''
ORDER BY 1 DESC LIMIT $3`

// Log returns the latest entries before a time, which may be zero. With an operation, they are its pauses and resumptions.
func (l *Ledger) Log(ctx context.Context, before time.Time, limit int, operation string) (entries []Entry, err error) {
	err = l.read(ctx, "read the log", func(b *pgx.Batch) { collect(b, &entries, logSQL, l.Scope, orForever(before), limit, operation) })
	return entries, err
}
