// Package sqlrun runs users' SQL inside a transaction that someone else owns.
// It reads the catalog to tell which SQL may share that transaction, binds JSON
// arguments by their Postgres types, sends many statements in one round trip,
// turns rows into JSON, says what an error means, and puts the session back.
// Its scanner also reads the SQL of MySQL and SQL Server.
package sqlrun

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel/semel/internal/bulk"
)

// Statement is one statement with its arguments.
type Statement struct {
	Text string
	Args []any
}

// Row is the first row of a statement, as JSON.
type Row struct {
	// Values is nil if there was no row.
	Values map[string]any
	// Returns says that the statement is of a kind that returns rows.
	Returns bool
	// Ambiguous, if not nil, says that Values lacks a column because another has its name.
	Ambiguous error
}

// Limits bound users' SQL.
type Limits struct {
	// Lock and Statement are the server's time limits.
	Lock, Statement time.Duration
	// Chunk is how many groups share a savepoint, and so are redone when one fails.
	Chunk int
}

// A Session is users' SQL in one transaction.
type Session struct {
	conn  *pgx.Conn
	types *Types
	chunk int
	// limits holds the statements that set the time limits.
	limits []string
	// before is sent ahead of the next statements, to save a round trip.
	before []string
	// found holds the findings in use, so that one text has one for the whole transaction.
	found map[string]*finding
	// baseline is set once SQL that is not plain may have run.
	baseline *baseline
	// unchecked holds the closing guards of a Run that failed before it got to them.
	unchecked []request
	// marked says that the SQL does not go through Run.
	marked bool
}

// Start begins a session. It sends nothing yet. The caller must End it.
func Start(conn *pgx.Conn, types *Types) *Session {
	return &Session{conn: conn, types: types, chunk: 1, found: map[string]*finding{}}
}

// Limit sets the limits of the SQL that follows.
func (s *Session) Limit(limits Limits) {
	s.chunk = limits.Chunk
	s.limits = []string{"SET LOCAL lock_timeout TO " + millis(limits.Lock), "SET LOCAL statement_timeout TO " + millis(limits.Statement)}
	s.before = append(s.before, s.limits...)
}

// usualPlans takes back the ledger's settings for the planner. These cost less than planning one SELECT of set_config.
var usualPlans = []string{"SET LOCAL enable_seqscan TO DEFAULT", "SET LOCAL jit TO DEFAULT", "SET LOCAL plan_cache_mode TO DEFAULT"}

func millis(d time.Duration) string { return strconv.FormatInt(max(d.Milliseconds(), 1), 10) }

func (s *Session) savepoint(group int) string { return "semel_" + strconv.Itoa(group/s.chunk) }

// Mark prepares for SQL that does not go through Run, and sets the savepoint of group 0.
func (s *Session) Mark(ctx context.Context) error {
	if err := s.isolate(ctx); err != nil {
		return err
	}
	s.marked = true
	if s.types.readsSequences.Load() {
		s.forgetSequences()
	}
	s.before = append(append(s.before, usualPlans...), "SAVEPOINT "+s.savepoint(0))
	return s.Flush(ctx)
}

// Revert takes back the given group of the last Run, all after it, and some
// before it. It returns how many groups stand. It takes effect with the next Run or Flush.
func (s *Session) Revert(group int) (kept int) {
	s.before = append(s.before, "ROLLBACK TO "+s.savepoint(group))
	return group / s.chunk * s.chunk
}

// Flush sends what is waiting.
func (s *Session) Flush(ctx context.Context) error {
	if len(s.before) == 0 {
		return nil
	}
	_, err := s.send(ctx, nil)
	return err
}

// Failed is the error of one group. The caller must Revert it.
type Failed struct {
	Group int
	Err   error
}

func (f *Failed) Error() string { return f.Err.Error() }
func (f *Failed) Unwrap() error { return f.Err }

// Run runs groups of statements in order, and returns the rows of each group
// that ran. It stops at the first that fails, with a *Failed; any other error
// ends the transaction.
func (s *Session) Run(ctx context.Context, groups [][]Statement) ([][]Row, error) {
	requests := make([]request, 0, len(groups)+len(groups)/s.chunk)
	var unbound *Failed
	for g, group := range groups {
		if g > 0 && g%s.chunk == 0 {
			requests = append(requests, request{text: "SAVEPOINT " + s.savepoint(g), group: control})
		}
		bound, err := s.bindGroup(ctx, g, group, requests)
		if err != nil {
			if s.conn.IsClosed() {
				return nil, err
			}
			unbound, groups = &Failed{g, err}, groups[:g]
			break
		}
		requests = bound
	}
	requests, err := s.guarded(ctx, requests)
	if err != nil {
		return nil, err
	}
	rows, err := s.send(ctx, requests)
	if err == nil {
		s.unchecked = nil
	}
	if failed, ok := errors.AsType[*Failed](err); ok {
		groups = groups[:failed.Group]
	} else if err != nil {
		return nil, err
	} else if unbound != nil {
		err = unbound
	}
	results := make([][]Row, len(groups))
	for g, group := range groups {
		results[g], rows = rowsOf(group, rows)
	}
	return results, err
}

// control is the group of a request that is not a user's.
const control = -1

type request struct {
	text   string
	oids   []uint32
	values [][]byte
	group  int
	params *params
	// parseOnly takes the statement's locks without running it.
	parseOnly bool
	// boundary stands for a NextItem, and what is sent in its place. It gives no Row.
	boundary bool
	// guards is the finding that the request checks, and prepared is guardSQL if it has a name.
	guards   *finding
	prepared *pgconn.StatementDescription
}

func (s *Session) bindGroup(ctx context.Context, g int, group []Statement, requests []request) ([]request, error) {
	for _, st := range group {
		if st.isBoundary() {
			requests = append(requests, request{group: g, boundary: true})
			continue
		}
		params, err := s.describe(ctx, st.Text)
		if err != nil {
			return nil, err
		}
		values, err := params.bind(s.conn, st.Args)
		if err != nil {
			return nil, err
		}
		requests = append(requests, request{text: st.Text, oids: params.oids, values: values, group: g, params: params})
	}
	return requests, nil
}

// repeated runs the unnamed statement again. Having fields, it spares Postgres
// from describing each row; the true ones come with the statement's first run.
var repeated = &pgconn.StatementDescription{Fields: make([]pgconn.FieldDescription, 1)}

// send pipelines the requests. A run of one text is parsed once, as the unnamed
// statement: as quick as a named one, and safe behind PgBouncer.
func (s *Session) send(ctx context.Context, requests []request) ([]Row, error) {
	all := appendControl(make([]request, 0, len(s.before)+len(requests)), s.before)
	all, s.before = append(all, requests...), nil
	repeats := func(i int) bool { return i > 0 && all[i-1].text == all[i].text && !all[i-1].parseOnly }

	pipeline := s.conn.PgConn().StartPipeline(ctx)
	bulk.Reserve(s.conn.PgConn(), wireBytes(all))
	for i, r := range all {
		switch {
		case r.parseOnly:
			pipeline.SendPrepare("", r.text, r.oids)
		case r.prepared != nil:
			pipeline.SendQueryStatement(r.prepared, r.values, nil, nil)
		case repeats(i):
			pipeline.SendQueryStatement(repeated, r.values, nil, nil)
		default:
			pipeline.SendQueryParams(r.text, r.values, r.oids, nil, nil)
		}
	}
	err := pipeline.Sync()
	rows := make([]Row, 0, len(requests))
	var fields []pgconn.FieldDescription
	for i := 0; i < len(all) && err == nil; i++ {
		var reader *pgconn.ResultReader
		if all[i].parseOnly {
			_, err = pipeline.GetResults()
		} else {
			reader, err = bulk.Next(pipeline)
			if err == nil {
				if !repeats(i) {
					fields = append(fields[:0], reader.FieldDescriptions()...)
				}
				if all[i].group != control && !all[i].boundary {
					rows = append(rows, s.firstRow(reader, fields))
				}
				_, err = reader.Close()
			}
		}
		if err != nil {
			err = s.blame(all[i], err)
		}
	}
	if closeErr := pipeline.Close(); err == nil || s.conn.IsClosed() && closeErr != nil {
		err = closeErr
	}
	return rows, err
}

// blame says whose error a request's is.
func (s *Session) blame(r request, err error) error {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok || pgErr.SeverityUnlocalized != "ERROR":
		return err
	case r.guards != nil && pgErr.Code == "22P02":
		r.guards.stale.Store(true)
		return ErrSchemaChanged
	case r.group == control && r.text == fireDeferred:
		return &Deferred{pgErr}
	case r.group == control:
		return err
	case Judge(err) == Retryable:
		// The statement's parameter types may be out of date.
		s.types.params.forget(r.text)
	}
	return &Failed{r.group, pgErr}
}

// wireBytes is about the size of requests when sent.
func wireBytes(requests []request) int {
	n := 1024
	for _, r := range requests {
		n += 32
		for _, value := range r.values {
			n += 4 + len(value)
		}
	}
	return n
}
