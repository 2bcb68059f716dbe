package sqlrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/bulk"
)

// ErrSchemaChanged says that the catalog has changed since it was read for this SQL.
// The transaction must be rolled back, and can be tried again at once.
var ErrSchemaChanged = errors.New("the schema has changed")

// vetEvery is how long Vet trusts a finding. Unlike Run, it cannot send a guard along with the statement.
const vetEvery = time.Second

// A schema that changes faster than it is read would fail every guard. After maxMisses findings
// in a row that served no transaction, or maxWalks walks that differ, the SQL runs alone and unguarded for vetEvery.
const (
	maxMisses = 2
	maxWalks  = 4
)

// A finding is a reach, with the means to tell whether it still holds.
type finding struct {
	reach
	// refused says why the text can never run.
	refused error
	// guard holds the arguments of guardSQL. It is nil if the catalog was not read.
	guard [][]byte
	stale atomic.Bool
	// checked is when Vet last saw it hold.
	checked atomic.Pointer[time.Time]
	// served says that a transaction got through with it. misses counts the findings before it, in a row, with which none did.
	served atomic.Bool
	misses int
	// unsettled says that the schema kept changing while it was read.
	unsettled bool
}

// outdated reports whether the catalog must be read again.
func (f *finding) outdated() bool {
	return f.stale.Load() || f.unsettled && time.Since(*f.checked.Load()) >= vetEvery
}

func (f *finding) refusal() error {
	if f.escape != "" {
		return &refusedError{errors.New("the SQL was not run: " + f.escape + escapeHarm + "; " + EscapeCure)}
	}
	return f.refused
}

// Plain reports whether statements may share a transaction with other intents'.
func (s *Session) Plain(ctx context.Context, statements []Statement) (bool, error) {
	for _, st := range statements {
		if st.isBoundary() {
			continue
		}
		f, err := s.find(ctx, st.Text)
		if err != nil || f.alone != "" {
			return false, err
		}
	}
	return true, nil
}

// Vet refuses a statement that must not run, for SQL that does not go through Run.
func (s *Session) Vet(ctx context.Context, text string) error {
	f, err := s.find(ctx, text)
	if err != nil {
		return err
	}
	if f.readsSequences {
		s.types.readsSequences.Store(true)
	}
	if err := s.Flush(ctx); err != nil {
		return err
	}
	return f.refusal()
}

// find returns what the catalog shows about a text.
func (s *Session) find(ctx context.Context, text string) (*finding, error) {
	if f := s.found[text]; f != nil {
		return f, nil
	}
	f, ok := s.types.byText.get(text)
	if ok && !f.outdated() {
		if err := s.recheck(ctx, f); err != nil {
			return nil, err
		}
	}
	if !ok || f.outdated() {
		var err error
		f, err = s.findByNames(ctx, Scan(text))
		if err != nil {
			return nil, err
		}
		s.types.byText.put(text, f)
	}
	s.found[text] = f
	return f, nil
}

// recheck looks for a change to the schema where no guard will: a refused statement
// is never sent, and a marked session sends its own.
func (s *Session) recheck(ctx context.Context, f *finding) error {
	if f.guard == nil || f.escape == "" && (!s.marked || time.Since(*f.checked.Load()) < vetEvery) {
		return nil
	}
	guard, err := s.stamp(ctx, f.reach)
	if err != nil {
		return err
	}
	f.checked.Store(new(time.Now()))
	if !slices.Equal(guard[2], f.guard[2]) {
		f.stale.Store(true)
	}
	return nil
}

func (s *Session) findByNames(ctx context.Context, text Text) (*finding, error) {
	if err := text.refusal(); err != nil {
		return &finding{refused: &refusedError{err}}, nil
	}
	m := text.mentions()
	key := fmt.Sprintf("%#v", m)
	last, ok := s.types.byNames.get(key)
	if ok && !last.outdated() {
		if err := s.recheck(ctx, last); err != nil || !last.outdated() {
			return last, err
		}
	}
	f := &finding{}
	if ok && !last.served.Load() && !last.unsettled {
		f.misses = last.misses + 1
	}
	err := s.try(ctx, func() error { return s.read(ctx, m, f) })
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == "42501" {
		f.reach, f.guard, err = reach{alone: "this role may not read the catalog"}, nil, nil
	}
	if err != nil {
		return nil, err
	}
	f.checked.Store(new(time.Now()))
	s.types.byNames.put(key, f)
	return f, nil
}

// read walks the catalog until it has a stamp that is older than the walk and
// covers all that the walk met. A change in between then shows as a stale stamp.
func (s *Session) read(ctx context.Context, m mentions, f *finding) error {
	for walks := 1; ; walks++ {
		r, err := follow(ctx, s.conn, m)
		if err != nil {
			return err
		}
		covered := f.guard != nil && slices.Equal(r.names, f.names) && slices.Equal(r.objects, f.objects)
		f.reach = r
		if covered {
			return nil
		}
		if f.misses >= maxMisses || walks == maxWalks {
			f.alone, f.guard, f.unsettled = cmp.Or(f.alone, "the schema keeps changing"), nil, true
			return nil
		}
		f.guard, err = s.stamp(ctx, r)
		if err != nil {
			return err
		}
	}
}

var guardOIDs = []uint32{pgtype.NameArrayOID, pgtype.OIDArrayOID, pgtype.Int8OID}

// stamp returns the arguments with which guardSQL passes at present.
func (s *Session) stamp(ctx context.Context, r reach) ([][]byte, error) {
	names, objects := []byte{'{'}, []byte{'{'}
	for _, name := range r.names {
		names = append(appendElement(names, name), ',')
	}
	for _, oid := range r.objects {
		objects = append(strconv.AppendUint(objects, uint64(oid), 10), ',')
	}
	args := [][]byte{append(names, "NULL}"...), append(objects, "NULL}"...)}
	result := s.conn.PgConn().ExecParams(ctx, stampSQL, args, guardOIDs[:2], nil, nil).Read()
	if result.Err != nil {
		return nil, result.Err
	}
	return append(args, result.Rows[0][0]), nil
}

// guarded puts around users' requests what they rely on: the first savepoint, a
// check that the findings still hold, and the settings.
func (s *Session) guarded(ctx context.Context, requests []request) ([]request, error) {
	var findings []*finding
	var locks, before, after []request
	// Once SQL that is not plain has run, no guard is sent: the transaction is not shared, and may have changed the schema itself.
	checking := s.baseline == nil
	formats := false
	for _, r := range requests {
		if r.params == nil {
			continue
		}
		f := r.params.finding
		formats = formats || r.params.formatted
		if slices.Contains(findings, f) {
			continue
		}
		findings = append(findings, f)
		if f.guard == nil || !checking {
			continue
		}
		guard := request{text: guardSQL, oids: guardOIDs, values: f.guard, group: control, guards: f}
		if bulk.Named(s.conn) {
			var err error
			guard.prepared, err = s.conn.Prepare(ctx, guardSQL, guardSQL)
			if err != nil {
				return nil, err
			}
		}
		// Parsing locks the tables, so none can gain a trigger between the guard and the statement.
		locks, before = append(locks, request{text: r.text, oids: r.oids, parseOnly: true}), append(before, guard)
		if f.indirect {
			after = append(after, guard)
		}
	}
	if slices.ContainsFunc(findings, func(f *finding) bool { return f.alone != "" }) {
		after = nil
		if err := s.isolate(ctx); err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(findings, func(f *finding) bool { return f.readsSequences }) {
		s.forgetSequences()
	}
	s.before = append(s.before, "SAVEPOINT "+s.savepoint(0))
	before = appendControl(before, usualPlans)
	if formats {
		before = appendControl(before, usualFormats)
	}
	s.unchecked = after
	return slices.Concat(locks, before, s.separate(requests, formats), after), nil
}

// usualFormats have values written as toJSON reads them, whatever the server's settings.
var usualFormats = []string{"SET LOCAL DateStyle TO ISO", "SET LOCAL IntervalStyle TO postgres", "SET LOCAL bytea_output TO hex", "SET LOCAL extra_float_digits TO 1"}

func appendControl(requests []request, texts []string) []request {
	for _, text := range texts {
		requests = append(requests, request{text: text, group: control})
	}
	return requests
}

// forgetSequences keeps currval and lastval from reading an earlier step's value. It is
// not done for every step, since it wastes the values that a sequence has cached.
func (s *Session) forgetSequences() { s.before = append(s.before, "DISCARD SEQUENCES") }
