package diagnose

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
)

const (
	defaultLimit = 50
	// MaxLimit is the largest page.
	MaxLimit = 1000
)

// A Filter selects intents. Each field that is set must fit; texts are as a person types them.
type Filter struct {
	Operation, State, Reason string
	// NeedsPerson selects the intents that have failed and were not cancelled.
	NeedsPerson bool
	// Superseded selects those that a newer version kept from running.
	Superseded      bool
	Entity, EventID string
	// RunID fits the run of any arrival.
	RunID string
	// Text fits from the start of any word of a key or an entity, and from the start of an event id or a run id.
	// It is for a search box, and replaces the three above.
	Text string
	// Awake leaves out the intents that sleep or wait. OverdueBy, if set, selects those that have been due for longer.
	Awake     bool
	OverdueBy time.Duration
	// Since and Until bound the first arrival. Until itself is left out.
	Since, Until time.Time
	// After is the Next of the page before.
	After string
	// Limit is the size of a page. The default is 50.
	Limit int
}

// A Page holds intents, the latest first. Those that fit a text only as a prefix come last.
type Page struct {
	Intents []Summary `json:"intents"`
	// Next is empty on the last page.
	Next string `json:"next,omitempty"`
	// Partial says that more intents fit the text than a search reads.
	Partial bool `json:"partial,omitempty"`
}

// List returns one page of the intents that fit.
func List(ctx context.Context, l *ledger.Ledger, f Filter) (*Page, error) {
	return Policies(nil).List(ctx, l, f)
}

// List is like the function List, and masks the file's paths as well as the ledger's.
func (ps Policies) List(ctx context.Context, l *ledger.Ledger, f Filter) (*Page, error) {
	q, after, err := f.query()
	if err != nil {
		return nil, err
	}
	operations, now, err := selectOperations(ctx, l, f.Operation)
	if err != nil {
		return nil, err
	}
	if f.OverdueBy > 0 {
		q.DueBefore = now.Add(-f.OverdueBy)
		// A paused operation's work is not late.
		operations = slices.DeleteFunc(operations, func(op ledger.Served) bool { return op.Paused })
	}
	q.Operations = names(operations)
	page := &Page{Intents: []Summary{}}
	var hits []hit
	hits, page.Partial, err = ps.search(ctx, l, q, f.Text, operations)
	if err == nil && !after.Prefix {
		var whole []hit
		whole, err = ps.byWholeIDs(ctx, l, f, q, operations)
		hits = append(whole, hits...)
	}
	if err != nil {
		return nil, err
	}
	hits = inPageOrder(hits, after)
	if len(hits) >= q.Limit {
		hits = hits[:q.Limit-1]
		next, _ := json.Marshal(hits[len(hits)-1].place()) // It was stored.
		page.Next = base64.RawURLEncoding.EncodeToString(next)
	}
	for _, h := range hits {
		page.Intents = append(page.Intents, summarise(h.Listed, operations[slices.Index(q.Operations, h.Operation)].Paused))
	}
	if _, err := ps.hideVersions(ctx, l, supersedingMarks(page.Intents...)); err != nil {
		return nil, err
	}
	return page, nil
}

// byWholeIDs returns a page for each reading of the filter, masked.
func (ps Policies) byWholeIDs(ctx context.Context, l *ledger.Ledger, f Filter, q ledger.Query, operations []ledger.Served) (hits []hit, _ error) {
	queries, err := f.readings(ctx, l, q)
	if err != nil {
		return nil, err
	}
	var found []ledger.Listed
	for _, q := range queries {
		some, err := l.List(ctx, q)
		if err != nil {
			return nil, err
		}
		// A page is masked by key, so each intent must be in it once.
		found = append(found, slices.DeleteFunc(some, func(i ledger.Listed) bool {
			return slices.ContainsFunc(found, func(known ledger.Listed) bool { return known.Key == i.Key && known.Operation == i.Operation })
		})...)
	}
	if err := maskPage(ctx, l, found, operations, ps); err != nil {
		return nil, err
	}
	for _, i := range found {
		hits = append(hits, hit{Listed: i})
	}
	return hits, nil
}

// inPageOrder returns each intent once, as its first hit has it, and leaves out those up to after.
func inPageOrder(hits []hit, after place) []hit {
	compare := func(a, b place) int {
		switch {
		case a.Prefix && !b.Prefix:
			return 1
		case b.Prefix && !a.Prefix:
			return -1
		}
		return cmp.Or(b.ArrivedAt.Compare(a.ArrivedAt), cmp.Compare(b.Operation, a.Operation), cmp.Compare(b.Key, a.Key))
	}
	seen := map[Ref]bool{}
	hits = slices.DeleteFunc(hits, func(h hit) bool {
		again := seen[Ref{h.Operation, h.Key}]
		seen[Ref{h.Operation, h.Key}] = true
		return again || !after.ArrivedAt.IsZero() && compare(h.place(), after) <= 0
	})
	slices.SortFunc(hits, func(a, b hit) int { return compare(a.place(), b.place()) })
	return hits
}

// query asks for one more than a page, to tell whether another follows.
func (f Filter) query() (q ledger.Query, after place, err error) {
	q = ledger.Query{Superseded: f.Superseded, Since: f.Since, Until: f.Until, Limit: cmp.Or(f.Limit, defaultLimit) + 1}
	if f.Limit < 0 || f.Limit > MaxLimit {
		return q, after, complain(ErrBadQuery, "the limit is %d, and must be from 1 to %d", f.Limit, MaxLimit)
	}
	if err := checkPeriod(f.Since, f.Until); err != nil {
		return q, after, err
	}
	if f.After != "" {
		text, err := base64.RawURLEncoding.DecodeString(f.After)
		if err != nil || json.Unmarshal(text, &after) != nil || strings.Contains(after.Key+after.Operation, "\x00") {
			return q, after, complain(ErrBadQuery, "%.40q is not the place of a page; pass the whole of what the page before gave as next", f.After)
		}
	}
	q.After = after.Place
	q.Standings, err = f.standings()
	return q, after, err
}

func checkPeriod(since, until time.Time) error {
	if until.IsZero() || since.Before(until) {
		return nil
	}
	return complain(ErrBadQuery, "the period starts at %s, which is not before its end at %s", since.Format(time.RFC3339), until.Format(time.RFC3339))
}

func (f Filter) standings() ([]ledger.Standing, error) {
	typed := func(text string) ledger.Standing { return ledger.Standing(strings.ToLower(strings.TrimSpace(text))) }
	state, reason := typed(f.State), typed(f.Reason)
	states := append(slices.Clone(ledger.Unfinished), ledger.Standing(machine.Completed), ledger.Standing(machine.FailedFinal))
	reasons := append(slices.Clone(ledger.Parked), ledger.Standing(machine.Cancelled))
	switch {
	case state != "" && !slices.Contains(states, state):
		return nil, complain(ErrBadQuery, "%q is no state; the states are %s", f.State, states)
	case reason != "" && !slices.Contains(reasons, reason):
		return nil, complain(ErrBadQuery, "%q is no reason; the reasons are %s", f.Reason, reasons)
	}
	return slices.DeleteFunc(ledger.Standings(), func(s ledger.Standing) bool {
		inState := state == "" || state == s || machine.State(state) == machine.InProgress && s == ledger.Waiting ||
			machine.State(state) == machine.FailedFinal && slices.Contains(reasons, s)
		return !inState || reason != "" && reason != s || f.NeedsPerson && !slices.Contains(ledger.Parked, s) ||
			f.Awake && s == ledger.Waiting || f.OverdueBy > 0 && !slices.Contains(ledger.Unfinished, s) || f.Superseded && machine.State(s) != machine.Completed
	}), nil
}

// readings returns a query for each way in which the typed ids may be stored.
func (f Filter) readings(ctx context.Context, l *ledger.Ledger, q ledger.Query) (queries []ledger.Query, err error) {
	add := func(key, entity, event, run string) {
		q.Key, q.Entity, q.EventID, q.RunID = key, entity, event, run
		queries = append(queries, q)
	}
	if verbatim(f.Text) == "" {
		for _, entity := range spellings(f.Entity) {
			for _, event := range spellings(f.EventID) {
				add("", entity, event, verbatim(f.RunID))
			}
		}
		return queries, nil
	}
	add("", "", "", verbatim(f.Text))
	for _, id := range spellings(f.Text) {
		add("", id, "", "")
		add("", "", id, "")
	}
	found, err := l.Locate(ctx, anyRule(f.Text))
	for _, at := range found {
		if at.Scope == l.Scope {
			add(at.Key, "", "", "")
		}
	}
	return queries, err
}

// spellings returns an id as semel prints it, and in normal form with and without its letter case.
func spellings(typed string) []string {
	all := []string{verbatim(typed)}
	for _, rule := range []envelope.KeyRule{{}, {CaseSensitive: true}} {
		if id, err := rule.Entity(envelope.Part{Value: typed}); err == nil && !slices.Contains(all, id) {
			all = append(all, id)
		}
	}
	return all
}

func summarise(i ledger.Listed, paused bool) Summary {
	s := Summary{
		Ref: Ref{i.Operation, i.Key}, id: i.ID, stands: machine.Stand(i.State, i.Failure, i.Waiting), State: i.State, Round: i.Round, Observed: i.Observed, Superseded: i.Superseded,
		Paused: paused && !i.State.Ended(), Entity: i.Entity, EventID: i.EventID, RunID: i.RunID,
		Waiting: waitingOf(i.Waiting), ArrivalCount: i.Arrivals, ArrivedAt: i.ArrivedAt.UTC(), FinishedAt: i.FinishedAt.UTC(),
	}
	if i.SupersededBy != nil {
		s.SupersededBy = markOf(*i.SupersededBy)
	}
	if i.Fence == 0 {
		s.DueAt = i.DueAt.UTC()
	}
	if i.Failure != nil {
		s.Step = i.Failure.Step
		if i.State == machine.FailedFinal {
			s.Reason, s.NeedsPerson = i.Failure.Reason, i.Failure.Reason != machine.Cancelled
		}
	}
	return s
}

// Current returns how intents stand now, with nothing that may be secret. One that has gone is left out.
func Current(ctx context.Context, l *ledger.Ledger, refs []Ref) (map[Ref]Summary, error) {
	keys, current := map[string][]string{}, map[Ref]Summary{}
	for _, ref := range refs {
		keys[verbatim(ref.Operation)] = append(keys[verbatim(ref.Operation)], verbatim(ref.Key))
	}
	for operation, keys := range keys {
		found, err := l.ListKeys(ctx, operation, keys)
		if err != nil {
			return nil, err
		}
		for _, i := range found {
			i.Entity, i.EventID, i.RunID, i.SupersededBy = "", "", "", nil
			current[Ref{i.Operation, i.Key}] = summarise(i, false)
		}
	}
	return current, nil
}

// Duplicates lists the later arrivals of one operation, or of all if it is empty.
func Duplicates(ctx context.Context, l *ledger.Ledger, operation string, q ledger.DuplicateQuery) ([]ledger.Duplicate, error) {
	operations, _, err := selectOperations(ctx, l, operation)
	if err != nil {
		return nil, err
	}
	q.Operations, q.Cause = names(operations), verbatim(q.Cause)
	return l.Duplicates(ctx, q)
}
