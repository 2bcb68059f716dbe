// Package console serves the operator's web pages: what is happening, what needs
// a person, and each intent's story with the decisions that it would accept.
//
// Pages are rendered on the server and run no script. All state is in the ledger,
// but for a short memory of the broker, so any replica can answer any request.
package console

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/act"
	"github.com/semel/semel/internal/oncall/deadletter"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/web/auth"
	"github.com/semel/semel/worker"
)

const (
	// answerWithin bounds a request's work in Postgres.
	answerWithin = 30 * time.Second
	// connectWithin is how long a page waits to learn that Postgres is there at all.
	connectWithin = 5 * time.Second
	// turnWithin is how long a page waits while others hold the console's share of the pool.
	turnWithin   = 5 * time.Second
	maxFormBytes = 1 << 20

	contentPolicy = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

//go:embed assets pages
var files embed.FS

// Config says what a console shows, and to whom.
type Config struct {
	Pool  *pgxpool.Pool
	Scope string
	// Policies add this replica's redact paths to those in the ledger, which another replica may have written.
	Policies diagnose.Policies
	// Worker is this replica's, and Input its queue. Either may be left out.
	Worker *worker.Worker
	Input  deadletter.Input
	// Auth verifies every token.
	Auth *auth.Authenticator
	// OperatorToken signs sessions and links. Without it there are none, and each request must bring a token.
	OperatorToken string
	// Scrub, if set, hides the settings' secrets in an error of Postgres or the broker.
	Scrub  func(string) string
	Logger *slog.Logger
}

// A Console is the handler to mount at "/". It needs [Console.Run] beside it.
type Console struct {
	Config
	http.Handler
	ledger *ledger.Ledger
	signer signer
	watch  *watch
	runner *act.Runner
	// confirmed wakes the runner.
	confirmed chan struct{}
	// reading admits pages to half of the pool, which the worker shares.
	reading *semaphore.Weighted
}

// New does not touch the network.
func New(cfg Config) *Console {
	l := &ledger.Ledger{Pool: cfg.Pool, Scope: cfg.Scope, Lease: answerWithin}
	c := &Console{
		Config: cfg, ledger: l, signer: signer(cfg.OperatorToken), watch: newWatch(cfg.Input, l),
		runner: &act.Runner{Ledger: l, Input: cfg.Input, Logger: cfg.Logger}, confirmed: make(chan struct{}, 1),
		reading: semaphore.NewWeighted(int64(max(cfg.Pool.Config().MaxConns/2, 1))),
	}
	c.Handler = c.routes()
	return c
}

func (c *Console) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(*visit) error{
		"GET /{$}": c.overview, "GET /workers": c.workers, "GET /duplicates": c.duplicates, "GET /search": c.search, "GET /log": c.log,
		"GET /attention": c.attention, "GET /group": c.group, "POST /decide": c.previewDecision,
		"GET /letter": c.letter, "POST /letters": c.previewLetters,
		"GET /outbox": c.outbox, "POST /outbox": c.previewOutbox,
		"GET /act": c.act, "POST /act": c.confirm,
		"GET /intent": c.intent, "POST /intent": c.decide,
		"GET /pause": c.pause, "POST /pause": c.setPaused,
	} {
		mux.Handle(pattern, c.private(handle))
	}
	mux.Handle("/", c.public(func(v *visit) error {
		_ = c.identify(v) // It only adds the menu.
		return problem{http.StatusNotFound, "The console has no page at this address."}
	}))
	mux.Handle("GET /sign-in", c.public(c.followLink))
	mux.Handle("POST /sign-in", c.public(c.signIn))
	mux.Handle("POST /sign-out", c.public(c.signOut))
	for _, name := range []string{"assets/console.css", "assets/icon.svg"} {
		mux.HandleFunc("GET /"+name, func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, files, name) })
	}

	sameOrigin := http.NewCrossOriginProtection()
	sameOrigin.SetDenyHandler(c.public(func(*visit) error {
		return problem{http.StatusForbidden, "This request came from another site, so nothing was done."}
	}))
	guarded := http.MaxBytesHandler(sameOrigin.Handler(mux), maxFormBytes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("X-Frame-Options", "DENY")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		// With no-referrer, browsers would send "Origin: null" with the console's own forms.
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		guarded.ServeHTTP(w, r)
	})
}

// A visit is one request with its answer.
type visit struct {
	*http.Request
	w http.ResponseWriter
	// who is empty until the visitor is known to be an operator.
	who string
	// session says that a cookie showed it.
	session bool
}

func (v *visit) query(name string) string { return v.URL.Query().Get(name) }

// with is the page's own address, with one parameter changed.
func (v *visit) with(name, value string) string {
	q := v.URL.Query()
	q.Set(name, value)
	return v.URL.Path + "?" + q.Encode()
}

// timeAt reads a parameter that may be missing.
func (v *visit) timeAt(name string) (time.Time, error) {
	at, err := time.Parse(time.RFC3339, v.query(name))
	if err != nil && v.query(name) != "" {
		return at, problem{http.StatusBadRequest, "In the address, " + name + " must be a time such as 2026-09-24T08:00:00Z."}
	}
	return at, nil
}

func (v *visit) redirect(to string) error {
	http.Redirect(v.w, v.Request, to, http.StatusSeeOther)
	return nil
}

var unreadableForm = problem{http.StatusBadRequest, "The form could not be read, so nothing was done."}

func (v *visit) readForm() error {
	err := v.ParseForm()
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return problem{http.StatusRequestEntityTooLarge, "The form is larger than 1 MiB, so nothing was done."}
	}
	if err != nil {
		return unreadableForm
	}
	return nil
}

// A problem is an error that the visitor should read.
type problem struct {
	status int
	text   string
}

func (p problem) Error() string { return p.text }

// public answers anybody, and shows what handle returns as a page.
func (c *Console) public(handle func(*visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), answerWithin)
		defer cancel()
		v := &visit{Request: r.WithContext(ctx), w: w}
		err := handle(v)
		if err == nil || r.Context().Err() != nil {
			return
		}
		p, known := problemOf(err)
		if !known {
			c.away(v, err)
			return
		}
		page := problemPage{frame: frame{Page: "problem", Title: cmp.Or(problemTitles[p.status], "That did not work"), Problem: p.text}}
		if p.status == http.StatusServiceUnavailable {
			page.Kept = keep(v)
		}
		c.render(v, p.status, page)
	})
}

type problemPage struct {
	frame
	Kept *keptForm
}

var problemTitles = map[int]string{http.StatusNotFound: "Not found", http.StatusConflict: "It has changed meanwhile", http.StatusForbidden: "Not allowed"}

func problemOf(err error) (_ problem, known bool) {
	if p, ok := errors.AsType[problem](err); ok {
		return p, true
	}
	switch {
	case errors.Is(err, diagnose.ErrNotFound):
		return problem{http.StatusNotFound, err.Error()}, true
	case errors.Is(err, diagnose.ErrBadQuery):
		return problem{http.StatusBadRequest, err.Error()}, true
	}
	return problem{}, false
}

// reachDatabase fails soon if Postgres is silent, so that the page can say so.
func (c *Console) reachDatabase(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectWithin)
	defer cancel()
	return c.Pool.Ping(ctx)
}

// inTurn keeps slow pages from taking the worker's connections. Forms and pausing go ahead, since they are how a person steps in.
func (c *Console) inTurn(v *visit, handle func(*visit) error) error {
	if v.Method == http.MethodPost || v.URL.Path == "/pause" {
		return handle(v)
	}
	ctx, cancel := context.WithTimeout(v.Context(), turnWithin)
	defer cancel()
	if err := c.reading.Acquire(ctx, 1); err != nil {
		return problem{http.StatusServiceUnavailable, "The console is busy with other pages that are slow. Try again in a moment."}
	}
	defer c.reading.Release(1)
	return handle(v)
}

// safe makes an error of Postgres or the broker fit to show.
func (c *Console) safe(text string) string {
	if c.Scrub != nil {
		text = c.Scrub(text)
	}
	return diagnose.HideCredentials(text)
}
