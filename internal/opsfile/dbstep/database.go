// Package dbstep owns SQL steps on a database other than the ledger's. Such a step is a keyed
// call, and the database recognises a repeat by a receipt that commits with the effect.
package dbstep

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/semel/semel/internal/sqlrun"
	"github.com/semel/semel/worker"
)

const (
	defaultConnections = 10
	defaultTimeout     = 30 * time.Second
	connectTimeout     = 10 * time.Second
	// maxIdle is below the least time for which a server lets a connection be silent.
	maxIdle = 20 * time.Second
)

// Config describes a database. Dialect and URL are required.
type Config struct {
	Name    string
	Dialect sqlrun.Dialect
	URL     string
	// Token, if set, gives the Entra token to sign in with.
	Token func(context.Context) (string, error)
	// Receipts names the table of receipts. It is put into SQL as it is.
	Receipts string
	// Unusable, if set, is the reason why no connection can be made.
	Unusable error

	Timeout time.Duration
	// Pacing holds the limits and the breaker. Its concurrency is also the size of the pool.
	Pacing worker.Target
}

// A server is what differs between the kinds of database.
type server interface {
	// connector's error quotes nothing of the URL, which holds a password.
	connector(cfg Config) (driver.Connector, error)
	receipts(table string) receiptSQL
	// begin starts a transaction under the limits.
	begin(l limits) string
	// run runs a step's statements in the open transaction, and returns their response.
	run(ctx context.Context, tx *transaction, statements []sqlrun.Text, args map[string]any) (row map[string]any, err error)
	// check has the server compile a statement, and runs nothing.
	check(ctx context.Context, tx *transaction, statement sqlrun.Text) error
	// classify returns nil unless err is the answer of a server that is still connected.
	classify(err error) *Error
}

// A Database is one that steps run on. They share its connections and limits.
type Database struct {
	Config
	server    server
	connector driver.Connector
	sql       receiptSQL

	mu   sync.Mutex // covers pool
	pool *sql.DB
}

// New returns a database, and makes no connection. If the URL cannot be read,
// it returns an unusable database with the error.
func New(cfg Config) (*Database, error) {
	cfg.Pacing.Name, cfg.Pacing.Concurrency = cfg.Name, cmp.Or(cfg.Pacing.Concurrency, defaultConnections)
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	d := &Database{Config: cfg, server: [...]server{&postgres{}, &mySQL{}, &sqlServer{}}[cfg.Dialect]}
	d.sql = d.server.receipts(cfg.Receipts)
	d.Receipts = d.sql.table
	if d.Unusable != nil {
		return d, nil
	}
	d.connector, d.Unusable = d.server.connector(cfg)
	return d, d.Unusable
}

// EntraScope is the scope of the tokens that Azure's servers of a dialect take.
func EntraScope(d sqlrun.Dialect) string {
	if d == sqlrun.SQLServer {
		return "https://database.windows.net/.default"
	}
	return "https://ossrdbms-aad.database.windows.net/.default"
}

// Close closes the connections that are open.
func (d *Database) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pool != nil {
		_ = d.pool.Close() // Nothing is left to lose.
		d.pool = nil
	}
}

func (d *Database) connect(ctx context.Context) (*sql.Conn, error) {
	if d.Unusable != nil {
		return nil, d.Unusable
	}
	d.mu.Lock()
	if d.pool == nil {
		d.pool = sql.OpenDB(d.connector)
		d.pool.SetMaxOpenConns(d.Pacing.Concurrency)
		d.pool.SetMaxIdleConns(d.Pacing.Concurrency)
		d.pool.SetConnMaxIdleTime(maxIdle)
	}
	pool := d.pool
	d.mu.Unlock()
	return pool.Conn(ctx)
}

// limits have the server end a wait before the client gives up on the connection, and free
// the locks of a client that has frozen.
type limits struct{ lock, statement, silence time.Duration }

func limitsWithin(timeout time.Duration) limits {
	return limits{lock: max(timeout/3, time.Millisecond), statement: max(timeout*4/5, time.Millisecond), silence: timeout}
}

// A transaction has a connection to itself. It uses plain BEGIN and COMMIT statements,
// since not every driver's Commit gives up when a context ends.
type transaction struct {
	*sql.Conn
	db     *Database
	limits limits
	open   bool
	// discard has the connection closed at the end, and not returned to the pool.
	discard bool
}

// begin starts a transaction. The caller must end it. Its errors wrap nothing, so that none passes for a refusal of SQL.
func (d *Database) begin(ctx context.Context, timeout time.Duration) (*transaction, error) {
	conn, err := d.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("no connection was made: %s", err.Error())
	}
	tx := &transaction{Conn: conn, db: d, limits: limitsWithin(timeout), open: true}
	if _, err := conn.ExecContext(ctx, d.server.begin(tx.limits)); err != nil {
		tx.discard = true
		tx.end(ctx)
		return nil, fmt.Errorf("no transaction was begun: %s", err.Error())
	}
	return tx, nil
}

func (tx *transaction) commit(ctx context.Context) error {
	_, err := tx.ExecContext(ctx, "COMMIT")
	tx.open, tx.discard = false, tx.discard || err != nil
	return err
}

// end rolls back what has not been committed, and gives the connection back.
func (tx *transaction) end(ctx context.Context) {
	if tx.open {
		_, err := tx.ExecContext(ctx, tx.db.sql.rollback)
		tx.discard = tx.discard || err != nil
	}
	if tx.discard {
		_ = tx.Raw(func(any) error { return driver.ErrBadConn }) // This error has the pool close it.
	}
	_ = tx.Close() // It fails only if that has been done.
}

// within runs f in a transaction, which it commits unless f fails.
func (d *Database) within(ctx context.Context, f func(*transaction) error) error {
	tx, err := d.begin(ctx, d.Timeout)
	if err != nil {
		return err
	}
	defer tx.end(ctx)
	if err := f(tx); err != nil {
		return err
	}
	return tx.commit(ctx)
}

// Reach reports whether a transaction can be begun.
func (d *Database) Reach(ctx context.Context) error {
	return d.within(ctx, func(*transaction) error { return nil })
}

// Check has the server compile a statement, and runs nothing. An [*Error] is the server's
// refusal, and any other error means that it could not be asked.
func (d *Database) Check(ctx context.Context, statement sqlrun.Text) error {
	tx, err := d.begin(ctx, d.Timeout)
	if err != nil {
		return err
	}
	defer tx.end(ctx)
	err = d.server.check(ctx, tx, statement)
	if refusal := d.classify(err); refusal != nil {
		return refusal
	}
	return err
}

func (d *Database) classify(err error) *Error {
	if own, ok := errors.AsType[*Error](err); ok {
		return own
	}
	return d.server.classify(err)
}
