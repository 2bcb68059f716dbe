package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/local/localpg"
)

// serverSettings keep checkpoints out of the runs, and let the tests play all scenarios at once. Durability stays as Postgres ships it.
var serverSettings = map[string]string{"shared_buffers": "1GB", "max_wal_size": "8GB", "checkpoint_timeout": "1h", "max_connections": "300"}

// A server is the Postgres that every contender uses.
type server struct {
	url   url.URL
	admin *pgxpool.Pool
	// local is nil for a server that somebody else runs.
	local *localpg.Server
}

func openServer(ctx context.Context, address string) (_ *server, err error) {
	s := &server{}
	if address == "" {
		s.local, err = localpg.Start(ctx, localpg.Config{Settings: serverSettings})
		if err != nil {
			return nil, err
		}
		address = s.local.URL()
	}
	parsed, err := url.Parse(address)
	if err != nil || !strings.HasPrefix(parsed.Scheme, "postgres") {
		// The parser's error would quote the password.
		return nil, errors.Join(errors.New("--database-url must look like postgres://USER:PASSWORD@HOST:5432/postgres"), s.close())
	}
	s.url = *parsed
	s.admin, err = pgxpool.New(ctx, address)
	if err == nil {
		err = s.admin.Ping(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *server) close() error {
	if s.admin != nil {
		s.admin.Close()
	}
	if s.local != nil {
		return s.local.Stop()
	}
	return nil
}

// A database lasts for one run.
type database struct {
	server    *server
	name, url string
	// Conn is for setting up and verifying. It is idle while the clock runs.
	*pgx.Conn
}

// create makes an empty database, or a copy of template if that is not nil.
func (s *server) create(ctx context.Context, template *database) (_ *database, err error) {
	d := &database{server: s, name: "semel_bench_" + strings.ToLower(rand.Text()[:12])}
	sql := "CREATE DATABASE " + d.name
	if template != nil {
		sql += " TEMPLATE " + template.name + " STRATEGY FILE_COPY"
	}
	if _, err := s.admin.Exec(ctx, sql); err != nil {
		return nil, fmt.Errorf("create a database: %w", err)
	}
	address := s.url
	address.Path = "/" + d.name
	d.url = address.String()
	d.Conn, err = pgx.Connect(ctx, d.url)
	if err != nil {
		return nil, errors.Join(err, d.drop())
	}
	return d, nil
}

// drop works after an interrupt too.
func (d *database) drop() error {
	ctx := context.Background()
	if d.Conn != nil {
		d.Close(ctx)
	}
	_, err := d.server.admin.Exec(ctx, "DROP DATABASE "+d.name+" WITH (FORCE)")
	return err
}

// openPool returns a pool with all its connections open, through proxy if that is not empty.
func openPool(ctx context.Context, address, proxy string, conns int) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(address)
	if err != nil {
		return nil, err
	}
	cfg.MaxConns, cfg.ConnConfig.DefaultQueryExecMode = int32(conns), pgx.QueryExecModeCacheStatement
	if proxy != "" {
		cfg.ConnConfig.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", proxy)
		}
	}
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if err := fillPool(ctx, pool, conns); err != nil {
		pool.Close()
		return nil, err
	}
	return pool, nil
}

func fillPool(ctx context.Context, pool *pgxpool.Pool, conns int) error {
	for range conns {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
	}
	return nil
}
