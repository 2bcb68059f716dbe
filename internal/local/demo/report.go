package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/worker"
)

// A Report is what the scenes left behind. None of it comes from semel's own ledger.
type Report struct {
	Sent        int             `json:"sent"`
	Rows        []Row           `json:"rows"`
	Records     []Record        `json:"target"`
	Results     []worker.Result `json:"results"`
	DeadLetters []DeadLetter    `json:"deadLetters"`
	// Wrong lists how the above differs from what the scenes should leave.
	Wrong []string `json:"wrong"`
}

// A Row is a row of the business table.
type Row struct {
	ID       int64  `json:"id"`
	Order    string `json:"order"`
	Version  int    `json:"version"`
	Quantity int    `json:"quantity"`
}

// A DeadLetter is a message that the worker refused.
type DeadLetter struct {
	Reason      string `json:"reason"`
	Description string `json:"description"`
}

func (d *demo) readBack(ctx context.Context) (*Report, error) {
	ctx, cancel := context.WithTimeout(ctx, sceneTimeout)
	defer cancel()
	r := &Report{Sent: d.sent, Records: d.target.written()}
	rows, err := d.pool.Query(ctx, `SELECT id, order_id, version, quantity FROM fulfillments ORDER BY id`)
	if err != nil {
		return nil, err
	}
	r.Rows, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Row])
	if err != nil {
		return nil, err
	}
	published, err := d.peek(ctx, results, 0)
	if err != nil {
		return nil, err
	}
	r.Results = make([]worker.Result, len(published))
	for i, m := range published {
		if err := json.Unmarshal(m.Body, &r.Results[i]); err != nil {
			return nil, fmt.Errorf("reading a result: %w", err)
		}
	}
	dead, err := d.peek(ctx, input, azservicebus.SubQueueDeadLetter)
	if err != nil {
		return nil, err
	}
	for _, m := range dead {
		r.DeadLetters = append(r.DeadLetters, DeadLetter{text(m.DeadLetterReason), text(m.DeadLetterErrorDescription)})
	}
	r.Wrong = r.judge()
	return r, nil
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// peek returns all that a queue holds.
func (d *demo) peek(ctx context.Context, queue string, sub azservicebus.SubQueue) (all []*azservicebus.ReceivedMessage, _ error) {
	receiver, err := d.client.NewReceiverForQueue(queue, &azservicebus.ReceiverOptions{SubQueue: sub})
	if err != nil {
		return nil, err
	}
	defer receiver.Close(ctx)
	for {
		page, err := receiver.PeekMessages(ctx, 100, nil)
		if err != nil || len(page) == 0 {
			return all, err
		}
		all = append(all, page...)
	}
}

func (r *Report) judge() []string {
	wrong := []string{}
	expect := func(what string, got []string, want ...string) {
		if !slices.Equal(got, want) {
			wrong = append(wrong, fmt.Sprintf("%s holds %q, and should hold %q", what, got, want))
		}
	}
	expect("the table", each(r.Rows, func(row Row) string { return fmt.Sprintf("%s v%d x%d", row.Order, row.Version, row.Quantity) }),
		"order-1 v1 x2", "order-1 v2 x3", "order-2 v1 x7", "order-4 v1 x1")
	expect("the target", each(r.Records, func(record Record) string { return record.Kind }), "shipment", "charge", "receipt")
	expect("the dead-letter queue", each(r.DeadLetters, func(l DeadLetter) string { return l.Reason }), "conflict", "invalid")
	if len(wrong) > 0 {
		return wrong
	}
	// Each result must carry the id of the effect that was read back.
	expect("the results queue", each(r.Results, func(m worker.Result) string { return fmt.Sprintf("%s %s %s", m.Key, m.Status, m.Result) }),
		fmt.Sprintf(`order-1:fulfill:v1 completed {"fulfillmentId":%d}`, r.Rows[0].ID),
		fmt.Sprintf(`order-1:fulfill:v2 completed {"fulfillmentId":%d}`, r.Rows[1].ID),
		fmt.Sprintf(`order-2:fulfill:v1 completed {"fulfillmentId":%d}`, r.Rows[2].ID),
		fmt.Sprintf(`order-3:ship:v1 completed {"shipmentId":%d}`, r.Records[0].ID),
		fmt.Sprintf(`order-4:checkout:v1 completed {"chargeId":%d,"fulfillmentId":%d}`, r.Records[1].ID, r.Rows[3].ID))
	return wrong
}

func each[T any](items []T, describe func(T) string) (texts []string) {
	for _, item := range items {
		texts = append(texts, describe(item))
	}
	return texts
}
