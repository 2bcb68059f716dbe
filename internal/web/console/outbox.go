package console

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/act"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/outbox"
)

// An outboxRow names its intent in place of its entity, which cannot be masked without that.
type outboxRow struct {
	outbox.Row
	// Of is empty unless the row is the result or a reply of an intent that is still stored.
	Of diagnose.Ref
}

func (c *Console) outboxRows(v *visit, all bool) (shown []outboxRow, _ error) {
	rows, err := outbox.List(v.Context(), c.Pool, outbox.ListOptions{Scope: c.Scope, All: all, Limit: shownRows})
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	var ids []int64
	for _, row := range rows {
		ids = append(ids, row.ID)
	}
	owners, err := c.ledger.OutboxOwners(v.Context(), ids)
	if err != nil {
		return nil, err
	}
	refs := make([]diagnose.Ref, len(rows))
	for n, row := range rows {
		refs[n] = diagnose.Ref{Operation: owners[row.ID].Operation, Key: owners[row.ID].Key}
	}
	stored, err := diagnose.Current(v.Context(), c.ledger, refs)
	for n, row := range rows {
		row.LastError = c.safe(row.LastError)
		shown = append(shown, outboxRow{row, stored[refs[n]].Ref})
	}
	return shown, err
}

type outboxPage struct {
	frame
	Rows []outboxRow
}

func (c *Console) outbox(v *visit) (err error) {
	var p outboxPage
	p.Rows, err = c.outboxRows(v, true)
	if err != nil {
		return err
	}
	p.frame, _, err = c.frame(v, "outbox", "Unsent results")
	if err == nil {
		c.render(v, http.StatusOK, p)
	}
	return err
}

func (c *Console) previewOutbox(v *visit) error {
	name, all := strings.CutSuffix(v.PostForm.Get("verb"), " all")
	verb := ledger.Verb(name)
	if verb != ledger.Resend && verb != ledger.DropResult {
		return problem{http.StatusBadRequest, "Choose resend or drop."}
	}
	if !all && len(v.PostForm["row"]) == 0 {
		return nothingChosen
	}
	held, err := outbox.List(v.Context(), c.Pool, outbox.ListOptions{Scope: c.Scope, Limit: act.MaxItems})
	if err != nil {
		return err
	}
	var rows []int64
	for _, row := range held {
		if all || slices.Contains(v.PostForm["row"], strconv.FormatInt(row.ID, 10)) {
			rows = append(rows, row.ID)
		}
	}
	items, err := c.ledger.OutboxItems(v.Context(), rows)
	if err != nil {
		return err
	}
	return c.preview(v, verb, items)
}
