package opsfile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/opsfile/dbstep"
	"github.com/semel/semel/internal/opsfile/httpstep"
	"github.com/semel/semel/internal/sqlrun"
)

// A Database is one under databases.
type Database struct {
	*dbstep.Database
	Position
	// NeedsReceipts says that some step may write to it.
	NeedsReceipts bool
}

var (
	dialects  = map[string]sqlrun.Dialect{"postgres": sqlrun.Postgres, "mysql": sqlrun.MySQL, "sqlserver": sqlrun.SQLServer}
	tableName = regexp.MustCompile(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)?$`)
)

func (l *loader) readDatabases(n *yaml.Node) {
	for _, e := range l.entries(n, "databases") {
		if l.file.targets[e.name] != nil {
			l.fail(e.key, "a target is named "+e.name+" too", "limits and breakers go by name; rename one")
		}
		t := &targetReader{loader: l, what: "database " + e.name}
		l.databases[e.name] = &Database{Database: t.database(e), Position: l.position(e.key)}
		l.file.Databases = append(l.file.Databases, l.databases[e.name])
	}
}

func (t *targetReader) database(e entry) *dbstep.Database {
	f := t.fields(e.value, t.what, "driver", "url", "auth", "receipts", "timeout", "concurrency", "rate", "shared", "breaker")
	driver := t.choice(f.need("driver", "add driver: postgres, mysql or sqlserver"), "driver", slices.Sorted(maps.Keys(dialects))...)
	address := f.need("url", "add url: ${NAME}, and put the connection string in that variable")
	cfg := dbstep.Config{
		Name: e.name, Dialect: dialects[driver], URL: t.setting(address), Receipts: t.setting(f.get("receipts")),
		Timeout: t.duration(t.expand(f.get("timeout"))), Pacing: t.pacing(f),
	}
	if cfg.Receipts != "" && !tableName.MatchString(cfg.Receipts) {
		t.fail(f.get("receipts"), "this is not a table's name", "write TABLE or SCHEMA.TABLE, in letters, digits and underscores")
	}
	if auth := f.get("auth"); auth != nil {
		cfg.Token = t.databaseToken(auth, cfg.Dialect)
	}
	cfg.Unusable = t.cfg.Unusable
	if t.opts.StandIns != nil {
		cfg.URL, cfg.Token, cfg.Unusable = t.opts.StandIns.Database(e.name), nil, nil
		if cfg.URL == "" {
			cfg.Unusable = errors.New("its rows are canned")
		}
	}
	db, err := dbstep.New(cfg)
	if err != nil && driver != "" && cfg.URL != "" {
		t.fail(address, err.Error(), "")
	}
	return db
}

// databaseToken reads auth: entra, or auth: {entra: {scope: SCOPE}} for another cloud.
func (t *targetReader) databaseToken(n *yaml.Node, dialect sqlrun.Dialect) func(context.Context) (string, error) {
	scopes := []string{dbstep.EntraScope(dialect)}
	if n.Kind == yaml.ScalarNode {
		t.choice(n, "auth", "entra")
	} else {
		const hint = "write auth: entra, or auth: {entra: {scope: https://RESOURCE/.default}}"
		entra := t.fields(n, "auth", "entra").need("entra", hint)
		scopes = t.scopeList(t.fields(entra, "entra", "scope").need("scope", hint))
	}
	source := httpstep.Entra(t.opts.Credential, scopes)
	var oneAtATime sync.Mutex
	return func(ctx context.Context) (string, error) {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		token, _, err := source(ctx) // The credential caches it.
		if err != nil {
			return "", fmt.Errorf("getting an Entra token: %w", err)
		}
		return token, nil
	}
}

// databaseAt returns the database that n names, or nil for the ledger's.
func (l *loader) databaseAt(n *yaml.Node) *Database {
	return declared(l, n, l.databases, "database", "add it under databases, or leave database out to use the ledger's own")
}

// Close closes the connections to the file's databases.
func (f *File) Close() {
	for _, db := range f.Databases {
		db.Close()
	}
}
