// Package bulk sends statements whose arguments are long arrays, in one round trip.
//
// A pgx.Batch does the same, but grows its buffers afresh for each statement and
// boxes each element, which made nearly half of the worker's garbage.
package bulk

import (
	"context"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// A Batch is statements with their arguments in Postgres's binary format.
type Batch struct {
	statements []statement
	// values holds all arguments, end to end.
	values []byte
	// err is about the first argument that could not be encoded.
	err error
}

type statement struct {
	sql  string
	oids []uint32
	// start is where its arguments start in values, and ends is where each ends.
	start int
	ends  []int
}

// keptBytes bounds the buffer that a batch, or a connection, keeps for its next use.
const keptBytes = 1 << 20

var batches = sync.Pool{New: func() any { return new(Batch) }}

// New returns an empty batch. Free it after use.
func New() *Batch { return batches.Get().(*Batch) }

// Free lets a later batch have the buffers.
func (b *Batch) Free() {
	if cap(b.values) <= keptBytes {
		*b = Batch{statements: b.statements[:0], values: b.values[:0]}
		batches.Put(b)
	}
}

// Len counts the statements.
func (b *Batch) Len() int { return len(b.statements) }

// Queue adds a statement, and copies its arguments. Each must be of exactly the
// parameter's type: see [Batch.add].
func (b *Batch) Queue(sql string, args ...any) {
	s := statement{sql: sql, start: len(b.values), oids: make([]uint32, len(args)), ends: make([]int, len(args))}
	for i, arg := range args {
		s.oids[i] = b.add(arg)
		s.ends[i] = len(b.values)
	}
	b.statements = append(b.statements, s)
}

var binaryFormat = []int16{pgx.BinaryFormatCode}

// Send runs the statements until one fails, and returns the tags of those that
// succeeded, and the last value that any of them gave, as text. Statements are prepared only if pgx would
// prepare them on this connection.
func (b *Batch) Send(ctx context.Context, conn *pgx.Conn) (_ []pgconn.CommandTag, last string, _ error) {
	if b.err != nil {
		return nil, "", b.err
	}
	prepared, err := b.prepare(ctx, conn)
	if err != nil {
		return nil, "", err
	}
	pipeline := conn.PgConn().StartPipeline(ctx)
	Reserve(conn.PgConn(), len(b.values)+512*len(b.statements))
	var values [][]byte
	for i, s := range b.statements {
		values = values[:0]
		for _, end := range s.ends {
			values, s.start = append(values, b.values[s.start:end:end]), end
		}
		if prepared == nil {
			pipeline.SendQueryParams(s.sql, values, s.oids, binaryFormat, nil)
		} else {
			pipeline.SendQueryStatement(prepared[i], values, binaryFormat, nil)
		}
	}
	err = pipeline.Sync()
	tags := make([]pgconn.CommandTag, 0, len(b.statements))
	for err == nil && len(tags) < len(b.statements) {
		var tag pgconn.CommandTag
		tag, err = finish(pipeline, &last)
		if err == nil {
			tags = append(tags, tag)
		}
	}
	if closeErr := pipeline.Close(); err == nil {
		err = closeErr
	}
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == "26000" {
		// Somebody's SQL has deallocated the statements.
		_ = conn.Close(ctx)
	}
	return tags, last, err
}

// Named reports whether pgx would prepare named statements on a connection.
func Named(conn *pgx.Conn) bool {
	const key = "semel.named"
	notes := conn.PgConn().CustomData()
	if notes[key] == nil { // Config makes a deep copy.
		notes[key] = conn.Config().DefaultQueryExecMode == pgx.QueryExecModeCacheStatement
	}
	return notes[key] == true
}

// prepare returns nil for a connection that must do without named statements.
func (b *Batch) prepare(ctx context.Context, conn *pgx.Conn) (_ []*pgconn.StatementDescription, err error) {
	if !Named(conn) {
		return nil, nil
	}
	prepared := make([]*pgconn.StatementDescription, len(b.statements))
	for i := 0; i < len(prepared) && err == nil; i++ {
		prepared[i], err = conn.Prepare(ctx, b.statements[i].sql, b.statements[i].sql)
	}
	return prepared, err
}

func finish(pipeline *pgconn.Pipeline, last *string) (pgconn.CommandTag, error) {
	reader, err := Next(pipeline)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	for reader.NextRow() {
		for _, value := range reader.Values() {
			*last = string(value)
		}
	}
	return reader.Close()
}

// Next returns the result of a pipeline's next statement.
func Next(pipeline *pgconn.Pipeline) (*pgconn.ResultReader, error) {
	result, err := pipeline.GetResults()
	reader, ok := result.(*pgconn.ResultReader)
	if err == nil && !ok {
		err = errors.New("the server sent fewer results than there were statements")
	}
	return reader, err
}

// Reserve makes room for about so many bytes in the connection's write buffer. pgx drops
// a large one after each use, and copies the next each time that it grows by a quarter.
func Reserve(conn *pgconn.PgConn, bytes int) {
	const key = "semel.buffer"
	buffer, _ := conn.CustomData()[key].([]byte)
	if cap(buffer) < bytes {
		buffer = make([]byte, 0, bytes+bytes/4)
		if cap(buffer) <= keptBytes {
			conn.CustomData()[key] = buffer
		}
	}
	conn.Frontend().Send(room{buffer: buffer})
}

// room is a message of no length, which moves what precedes it to its buffer.
type room struct {
	pgproto3.FrontendMessage
	buffer []byte
}

func (r room) Encode(dst []byte) ([]byte, error) { return append(r.buffer, dst...), nil }
