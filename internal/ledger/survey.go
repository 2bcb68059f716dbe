package ledger

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/machine"
)

// Known is an operation with what a worker needs to judge whether a deploy would lose its keys.
type Known struct {
	Served
	// HasKeys is true as well if it may have receipts.
	HasKeys, HasIntents bool
	// Inputs are where its messages came from. There are none if that is not known.
	Inputs []string
	// ReliedOn are its recipes whose keys protect only through previous_keys.
	ReliedOn []string
}

// Schema 3 did not store an operation's input, so some of its intents are asked.
const surveySQL = `
SELECT ` + registrationColumns + `, scope, name, guard <> 'none', ` + hasIntentsSQL + `, input,
       ARRAY(SELECT recipe FROM semel.recipes WHERE scope = o.scope AND operation = o.name AND relied_on),
       (SELECT json_agg(origin) FROM (
            SELECT origin FROM semel.intents WHERE o.input IS NULL AND round > 0 AND scope = o.scope AND operation = o.name
            ORDER BY coalesce(reason, state) DESC, idle_since IS NOT NULL DESC, arrived_at DESC LIMIT 50) some_of)
FROM semel.operations o ORDER BY seen_at DESC`

// Survey returns the operations of every scope, the one served last first.
func (l *Ledger) Survey(ctx context.Context) (all []Known, err error) {
	err = l.read(ctx, "list the operations", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			var k Known
			var input *string
			var text []byte
			var origins []machine.Origin
			err := scanRegistration(row, &k.Registration, &k.Scope, &k.Name, &k.HasKeys, &k.HasIntents, &input, &k.ReliedOn, &text)
			k.HasKeys = k.HasKeys || k.HasIntents
			_ = decode(text, &origins) // A damaged one leaves the input unknown.
			for _, o := range origins {
				if o.Sequence != 0 && o.Source != "" && !slices.Contains(k.Inputs, o.Source) {
					k.Inputs = append(k.Inputs, o.Source)
				}
			}
			if input != nil {
				k.Inputs = []string{*input}
			}
			all = append(all, k)
			return err
		}, surveySQL)
	})
	return all, err
}

// Retire records that no other operation takes this one's place. Its keys stay, and a worker that serves it again takes that back.
func (l *Ledger) Retire(ctx context.Context, name string) error {
	return l.changeOne(ctx, "retire "+name, errNoOperation, `UPDATE semel.operations o SET retired = true WHERE `+familySQL, l.Scope, name)
}

// Retired returns the operations that are retired, and that no replica has served lately.
func (l *Ledger) Retired(ctx context.Context) (all []Served, err error) {
	err = l.read(ctx, "list the retired operations", func(b *pgx.Batch) { l.queueServed(b, &all, `retired AND seen_at < now() - interval '1 hour'`) })
	return all, err
}

// EachUnfinished passes visit the intents of an operation that are not closed, without their messages. visit must not wait for the pool.
func (l *Ledger) EachUnfinished(ctx context.Context, operation string, visit func(machine.Row, []*machine.StepRecord)) error {
	const sql = `
		SELECT ` + intentColumns + `, i.steps, (SELECT json_agg(record) FROM semel.steps WHERE intent_id = i.id)
		FROM unnest($3::text[]) s, LATERAL (
			SELECT * FROM semel.intents WHERE round > 0 AND scope = $1 AND operation = $2 AND coalesce(reason, state) = s OFFSET 0) i`
	return l.read(ctx, "read the unfinished intents", func(b *pgx.Batch) {
		each(b, func(row pgx.Rows) error {
			var i machine.Row
			var inline, table []byte
			if err := scanIntent(row, &i, &inline, &table); err != nil {
				return err
			}
			steps, err := decodeSteps(inline, table)
			if err == nil {
				visit(i, steps)
			}
			return err
		}, sql, l.Scope, operation, slices.Concat(Unfinished, Parked))
	})
}
