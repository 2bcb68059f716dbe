package dbstep

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/semel/semel/internal/sqlrun"
)

// mySQL also serves MariaDB.
type mySQL struct{ plans plans }

func (*mySQL) connector(cfg Config) (driver.Connector, error) {
	c, ok := mysqlConfig(cfg.URL)
	if !ok {
		return nil, fmt.Errorf("%w; write mysql://USER:PASSWORD@HOST/DATABASE", errURL)
	}
	host, _, _ := net.SplitHostPort(c.Addr) // A socket's path has no host.
	if local := c.Net == "unix" || host == "localhost" || net.ParseIP(host).IsLoopback(); c.TLSConfig == "" && !local {
		c.TLSConfig = "true"
	}
	// Values are bound by the server, never pasted, and times come back as text.
	c.InterpolateParams, c.MultiStatements, c.ParseTime, c.AllowAllFiles = false, false, false, false
	c.Timeout, c.Logger = cmp.Or(c.Timeout, connectTimeout), &mysql.NopLogger{}
	options := []mysql.Option{mysql.Charset("utf8mb4", c.Collation)}
	if cfg.Token != nil {
		if c.AllowFallbackToPlaintext {
			return nil, errors.New("with tls=preferred the Entra token could be sent in plain text; leave tls out")
		}
		c.AllowCleartextPasswords = true
		options = append(options, mysql.BeforeConnect(func(ctx context.Context, c *mysql.Config) (err error) {
			c.Passwd, err = cfg.Token(ctx)
			return err
		}))
	}
	if err := c.Apply(options...); err != nil {
		return nil, err
	}
	return mysql.NewConnector(c)
}

// mysqlConfig reads a URL, or the driver's own form: USER:PASSWORD@tcp(HOST)/DATABASE.
func mysqlConfig(text string) (c *mysql.Config, ok bool) {
	if !strings.HasPrefix(text, "mysql://") && !strings.HasPrefix(text, "mariadb://") {
		c, err := mysql.ParseDSN(text)
		return c, err == nil && c.DBName != "" && (c.Net == "tcp" || c.Net == "unix")
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, false
	}
	c, ok = mysqlConfig("tcp(" + u.Host + ")" + u.EscapedPath() + "?" + u.RawQuery)
	if ok {
		c.User = u.User.Username()
		c.Passwd, _ = u.User.Password()
	}
	return c, ok
}

func (*mySQL) receipts(table string) receiptSQL {
	table = cmp.Or(table, "semel_receipts")
	return receiptSQL{
		table: table,
		create: "CREATE TABLE " + table + ` (
  call_key   char(36) CHARACTER SET ascii PRIMARY KEY,
  outcome    varchar(16) NOT NULL,
  answer     longtext NOT NULL,
  created_at datetime NOT NULL DEFAULT CURRENT_TIMESTAMP
) ENGINE = InnoDB, CHARACTER SET utf8mb4`,
		insert:   "INSERT INTO " + table + " (outcome, answer, call_key) VALUES (?, ?, ?)",
		update:   "UPDATE " + table + " SET outcome = ?, answer = ? WHERE call_key = ?",
		read:     "SELECT outcome, answer FROM " + table + " WHERE call_key = ?",
		rollback: "ROLLBACK",
	}
}

// begin turns autocommit off and sends no BEGIN, so that what a procedure does after a ROLLBACK of its own
// is in a transaction too. Outside strict mode, MySQL cuts or zeroes a value that does not fit.
// Only MariaDB reads the comment.
func (*mySQL) begin(l limits) string {
	seconds := func(d time.Duration) int { return int(math.Ceil(d.Seconds())) }
	return fmt.Sprintf("SET autocommit = 0, last_insert_id = 0, sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES'), "+
		"innodb_lock_wait_timeout = %d, lock_wait_timeout = %[1]d, wait_timeout = %d /*M! , max_statement_time = %.3f */",
		seconds(l.lock), seconds(max(l.silence, 2*maxIdle)), l.statement.Seconds())
}

func (m *mySQL) run(ctx context.Context, tx *transaction, statements []sqlrun.Text, args map[string]any) (map[string]any, error) {
	// The driver cannot reset a session, so its variables and temporary tables go with the connection.
	tx.discard = slices.ContainsFunc(statements, func(t sqlrun.Text) bool { return !t.KeepsSession() })
	return m.plans.run(ctx, tx, m, statements, args)
}

func (m *mySQL) check(ctx context.Context, tx *transaction, statement sqlrun.Text) error {
	if _, err := m.plans.of(ctx, tx, m, statement); err != nil {
		return err
	}
	prepared, err := tx.PrepareContext(ctx, statement.Replace(func(string) string { return "?" }))
	if err != nil {
		return err
	}
	return prepared.Close()
}

func (m *mySQL) catalog(ctx context.Context, tx *transaction, statement sqlrun.Text) (catalog, error) {
	if err := refuseUntransactional(ctx, tx, statement); err != nil {
		return catalog{}, err
	}
	return readCatalog(ctx, tx, statement, `
SELECT table_schema, table_name, column_name, ordinal_position, data_type, 0, IF(data_type IN ('enum', 'set'), column_type, ''), 0
FROM information_schema.columns
WHERE (table_schema = DATABASE() OR INSTR(?, CONCAT(' ', LOWER(table_schema), ' '))) AND INSTR(?, CONCAT(' ', LOWER(table_name), ' '))
UNION ALL
SELECT specific_schema, specific_name, parameter_name, ordinal_position, data_type, COALESCE(character_maximum_length, 0),
  IF(data_type IN ('enum', 'set'), dtd_identifier, ''), 1
FROM information_schema.parameters WHERE routine_type = 'PROCEDURE'
AND (specific_schema = DATABASE() OR INSTR(?, CONCAT(' ', LOWER(specific_schema), ' '))) AND INSTR(?, CONCAT(' ', LOWER(specific_name), ' '))`, 4,
		`SELECT IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone) IN ('UTC', 'Etc/UTC', '+00:00')`)
}

func (*mySQL) render(statement sqlrun.Text, values []value) (text string, args []any) {
	text = statement.Replace(func(string) string {
		v := values[len(args)]
		args = append(args, v.arg)
		switch v.kind {
		case kindDecimal:
			// Beside text, MySQL would calculate and compare in floating point.
			return fmt.Sprintf("CAST(? AS DECIMAL(%d, %d))", v.whole+min(v.scale, 30), min(v.scale, 30))
		case kindInstant:
			args[len(args)-1] = v.time.UTC().Format(dateTimeLayout)
			return "CONVERT_TZ(?, '+00:00', @@time_zone)"
		}
		return "?"
	})
	return text, args
}

var (
	// A duplicate's message starts with the user's value, so its key is read from the end.
	mysqlKey        = regexp.MustCompile(`for key '(?:[^'.]*\.)?([^']*)'$`)
	mysqlConstraint = regexp.MustCompile("(?i)constraint [`']([^`']*)")
)

// classify goes by the numbers in MySQL's and MariaDB's lists of server errors.
func (*mySQL) classify(err error) *Error {
	said, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return nil
	}
	e := &Error{SQLState: string(said.SQLState[:]), Number: int(said.Number), Message: said.Error(), duplicate: said.Number == 1062}
	pattern := mysqlConstraint
	if e.duplicate {
		pattern = mysqlKey
	}
	if m := pattern.FindStringSubmatch(said.Message); m != nil {
		e.Constraint = m[1]
	}
	switch said.Number {
	case 1213, 1020: // A deadlock, and a row that changed since the snapshot.
		e.cause = collided
	case 1205, 1021, 1114, 1290, 1792, 1836, 1053, 1927: // Locked, full, read-only, or shutting down.
		e.cause = unavailable
	case 1265, 1364, 1366, 3819, 1643, 1644: // Bad values outside class 22 and 23, and SIGNAL.
		e.cause = forbidden
	default:
		if slices.Contains([]string{"22", "23", "45"}, e.SQLState[:2]) {
			e.cause = forbidden
		}
	}
	return e
}
