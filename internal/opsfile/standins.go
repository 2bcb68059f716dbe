package opsfile

import (
	"cmp"
	"context"
	"net/url"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/opsfile/dbstep"
	"github.com/semel/semel/worker"
)

// StandIns take the place of every target and database, so that a test reaches nothing
// else and needs no credential. A variable that is not set then stands for its own name.
type StandIns interface {
	// Target returns the loopback HOST:PORT for a target whose url has that path.
	Target(name, path, idempotencyHeader string) string
	// Database returns the URL of a local Postgres, or "" if Row answers for the database.
	Database(name string) string
	// Row answers a step's SQL. It gives a repeat of a call key the first answer, as a receipt does.
	Row(SQLCall) (map[string]any, *dbstep.Error)
}

// An SQLCall is one run of a step on another database.
type SQLCall struct {
	Database, Step, CallKey string
	Undo, OnlyReads         bool
	Args                    map[string]any
}

// standInToken is what oauth2 and entra get under [StandIns].
const standInToken = "test-token"

func (t *targetReader) standIn() {
	address := *t.cfg.URL
	address.Scheme, address.Host = "http", t.opts.StandIns.Target(t.cfg.Name, address.EscapedPath(), t.cfg.IdempotencyHeader)
	t.cfg.URL, t.cfg.Unusable = &address, nil
	if t.cfg.Tokens != nil {
		t.cfg.Tokens = func(context.Context) (string, time.Time, error) { return standInToken, time.Now().Add(time.Hour), nil }
	}
}

// expandText is expand for text, in which a test lets a variable that is not set stand for its name.
func (t *targetReader) expandText(n *yaml.Node) *yaml.Node {
	if expanded := t.expand(n); expanded != nil || n == nil || t.opts.StandIns == nil {
		return expanded
	}
	named := *n
	named.Value = variable.ReplaceAllStringFunc(n.Value, func(reference string) string {
		name := reference[2 : len(reference)-1]
		value, _ := t.opts.LookupEnv(name)
		return cmp.Or(value, name)
	})
	return &named
}

// standInURL reads an address that may start with the name of a variable.
func standInURL(text string) string {
	if u, err := url.Parse(text); err == nil && u.Host != "" {
		return text
	}
	return "https://" + text
}

// canned returns a Call.Do that has the step's rules judge what the stand-in answers.
func canned(standIns StandIns, at site, step *dbstep.Step) func(context.Context, *worker.Intent) (any, error) {
	return func(_ context.Context, in *worker.Intent) (any, error) {
		args, err := step.Args(in)
		if err != nil {
			return nil, err
		}
		row, refusal := standIns.Row(SQLCall{
			Database: step.Database.Name, Step: at.step, CallKey: in.CallKey(), Undo: at.undo, OnlyReads: step.OnlyReads(), Args: args})
		if refusal == nil {
			return step.Output(in, row)
		}
		in.Unchanged()
		output, err := step.OnError(in, refusal)
		if err == error(refusal) { //nolint:errorlint // A rule would have wrapped it.
			err = worker.Final(err)
		}
		return output, err
	}
}
