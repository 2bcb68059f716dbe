// Package api is the HTTP API for workflows: intents that a run waits for, and
// claims on work that stays in the workflow.
//
// Logic Apps retries 408, 429 and 5xx, so those are kept for what a retry can cure.
// Paths hold keys and claim tokens, and queries hold signatures, so neither is logged.
package api

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/web/auth"
	"github.com/semel/semel/worker"
)

// Config configures the API. Worker, Auth and Ledger are required.
type Config struct {
	Worker *worker.Worker
	Auth   *auth.Authenticator
	// Ledger is the worker's. It has the key that signs a Location.
	Ledger *ledger.Ledger
	// PollLifetime is how long a Location can be polled with no token. The default is 7 days.
	PollLifetime time.Duration
	// PublicURL is where senders reach this server. Without it, each request's Host is used.
	PublicURL *url.URL
	// Wait is how long a POST waits for the work before it answers 202. The default is 5s.
	Wait time.Duration
	// ReadTimeout bounds the reading of a body. The default is 30s.
	ReadTimeout time.Duration
	// LedgerTimeout bounds the wait for Postgres. The default is 10s.
	LedgerTimeout time.Duration
	// MaxBodyBytes and MaxDepth are as in worker.Config.
	MaxBodyBytes, MaxDepth int
	Logger                 *slog.Logger
}

type server struct {
	Config
	keys *keyring
}

// A route answers one method at one path, for the roles that it names.
type route struct {
	method, path string
	roles        auth.Role
	handle       func(http.ResponseWriter, *http.Request) error
}

// pollPath is the one route that a signature opens.
const pollPath = "/v1/intents/{operation}/{key...}"

func (s *server) routes() []route {
	return []route{
		{http.MethodPost, "/v1/intents", auth.Sender, s.submit},
		{http.MethodGet, pollPath, auth.Sender | auth.Operator, s.lookup},
		{http.MethodPost, "/v1/claims", auth.Sender, s.claim},
		{http.MethodPost, "/v1/claims/{token}/complete", auth.Sender, s.complete},
		{http.MethodPost, "/v1/claims/{token}/fail", auth.Sender, s.fail},
		{http.MethodPost, "/v1/claims/{token}/renew", auth.Sender, s.renew},
	}
}

// New returns the handler for all of /v1/.
func New(cfg Config) http.Handler {
	cfg.Wait = cmp.Or(cfg.Wait, 5*time.Second)
	cfg.ReadTimeout = cmp.Or(cfg.ReadTimeout, 30*time.Second)
	cfg.LedgerTimeout = cmp.Or(cfg.LedgerTimeout, 10*time.Second)
	cfg.MaxBodyBytes = cmp.Or(cfg.MaxBodyBytes, 1<<20)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	cfg.PollLifetime = cmp.Or(cfg.PollLifetime, 7*24*time.Hour)
	s := &server{cfg, &keyring{ledger: cfg.Ledger, timeout: cfg.LedgerTimeout}}

	mux := http.NewServeMux()
	if !cfg.Auth.Enabled(auth.Sender | auth.Operator) {
		mux.Handle("/v1/", s.handler(func(http.ResponseWriter, *http.Request) error { return errOff }))
		return mux
	}
	for _, rt := range s.routes() {
		mux.Handle(rt.path, s.handler(func(w http.ResponseWriter, r *http.Request) error {
			if err := s.admit(w, r, rt); err != nil {
				return err
			}
			return rt.handle(w, r)
		}))
	}
	mux.Handle("GET /v1/openapi.json", s.handler(s.openAPI))
	mux.Handle("/v1/", s.handler(func(http.ResponseWriter, *http.Request) error {
		return refuse(http.StatusNotFound, "not_found", "there is no such route; /v1/openapi.json lists them")
	}))
	return mux
}

var errOff = refuse(http.StatusNotFound, "api_off",
	"the API is off: set SEMEL_SENDER_TOKEN, or SEMEL_ENTRA_ISSUER and SEMEL_ENTRA_AUDIENCE, and restart semel")

// handler bounds a request's time and answers its error as a problem.
func (s *server) handler(handle func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A writer with no connection beneath it has no deadlines, and needs none.
		conn := http.NewResponseController(w)
		if r.ContentLength != 0 {
			_ = conn.SetReadDeadline(time.Now().Add(s.ReadTimeout))
		}
		_ = conn.SetWriteDeadline(time.Now().Add(s.ReadTimeout + s.LedgerTimeout + s.Wait + writeTimeout))
		if err := handle(w, r); err != nil {
			s.problemOf(r, err).write(w)
		}
	})
}

// writeTimeout is the least time that a client has to take its answer.
const writeTimeout = 30 * time.Second

func (s *server) admit(w http.ResponseWriter, r *http.Request, rt route) error {
	if !s.Auth.Enabled(rt.roles) {
		return errOff
	}
	if rt.path == pollPath && signatureOf(r) != "" {
		return s.admitSigned(r)
	}
	caller, err := s.Auth.Authenticate(r)
	switch {
	case err != nil:
		return err
	case !caller.Role.Has(rt.roles):
		return refuse(http.StatusForbidden, "forbidden", "this is an operator's token, which may read an intent but not send: use a sender's")
	case r.Method != rt.method:
		w.Header().Set("Allow", rt.method)
		return refuse(http.StatusMethodNotAllowed, "method_not_allowed", "this route takes "+rt.method)
	}
	return nil
}

// intakePoll is how soon a request notices that intake has paused.
const intakePoll = 50 * time.Millisecond

var errNotAccepting = errors.New("intake is paused")

// whileAccepting returns a context that also ends when intake pauses, since
// the worker would wait that out and a sender is better told to come back.
func (s *server) whileAccepting(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	go func() {
		defer cancel()
		tick := time.NewTicker(intakePoll)
		defer tick.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
				if !s.Worker.Accepting() {
					return
				}
			}
		}
	}()
	return ctx, cancel
}

// ParsePublicURL reads the address at which senders reach the server. Empty text gives nil.
func ParsePublicURL(text string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	u, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || strings.ContainsAny(text, "?#") {
		return nil, errors.New("must be an http or https URL with no user, query or fragment")
	}
	return u, nil
}

// base is the address at which the request's sender reaches this server.
func (s *server) base(r *http.Request) *url.URL {
	if s.PublicURL != nil {
		return s.PublicURL
	}
	u := &url.URL{Scheme: "http", Host: r.Host}
	if auth.OverHTTPS(r) {
		u.Scheme = "https"
	}
	return u
}
