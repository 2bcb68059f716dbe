package ledger

import (
	"context"
	"errors"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/machine"
)

// Stored is the large part of an intent.
type Stored struct {
	// Body is nil if it has been dropped.
	Body, Properties []byte
	// Steps may name one step twice; the later record counts.
	Steps []*machine.StepRecord
}

// Intent returns the intent with this row, to be decided on. Its message is not parsed, so it cannot run.
func (s *Stored) Intent(def *machine.Definition, row machine.Row) *machine.Intent {
	if s.Body == nil {
		return machine.Load(def, row, s.Steps, nil)
	}
	return machine.Load(def, row, s.Steps, &machine.Message{JSON: s.Body})
}

const loadSQL = `
SELECT key, body, properties, steps, (SELECT json_agg(record) FROM semel.steps WHERE intent_id = i.id)
FROM semel.intents i WHERE key = ANY($3) AND operation = $2 AND scope = $1`

func (l *Ledger) queueLoad(b *pgx.Batch, operation string, keys []string) map[string]*Stored {
	all := make(map[string]*Stored, len(keys))
	each(b, func(row pgx.Rows) (err error) {
		var key string
		var inline, table []byte
		s := &Stored{}
		if err := row.Scan(&key, &s.Body, &s.Properties, &inline, &table); err != nil {
			return err
		}
		s.Steps, err = decodeSteps(inline, table)
		all[key] = s
		return err
	}, loadSQL, l.Scope, operation, keys)
	return all
}

// decodeSteps joins the progress in an intent's row with that in semel.steps, which comes last because it counts.
func decodeSteps(inline, table []byte) ([]*machine.StepRecord, error) {
	var steps, later []*machine.StepRecord
	err := errors.Join(decode(inline, &steps), decode(table, &later))
	for _, r := range later {
		r.HasOwnRow = true
	}
	return append(steps, later...), err
}

// Load reads the bodies and progress of keys, and which of askers have had their reply, or wait for it.
func (tx *Tx) Load(ctx context.Context, keys []string, askers []uuid.UUID) (map[string]*Stored, map[uuid.UUID]bool, error) {
	b := &pgx.Batch{}
	var stored map[string]*Stored
	if len(keys) > 0 {
		stored = tx.ledger.queueLoad(b, tx.operation, keys)
	}
	asked := map[uuid.UUID]bool{}
	if len(askers) > 0 {
		each(b, func(row pgx.Rows) error {
			var id [16]byte
			err := row.Scan(&id)
			asked[id] = true
			return err
		}, `SELECT asker FROM semel.arrivals WHERE asker = ANY($1::uuid[]) UNION ALL SELECT asker FROM semel.replied WHERE asker = ANY($1::uuid[])`,
			column(askers, nullUUID))
	}
	return stored, asked, tx.send(ctx, "load intents", b)
}
