package httpsend

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel/semel/worker"
)

const (
	csrfHeader = "X-Csrf-Token"
	// loginLife is below the usual time-outs of sessions, since not every target says clearly that one has ended.
	loginLife = 10 * time.Minute
	// An intent's session is kept until it has been unused for sessionIdle, or maxSessions others have been used since.
	sessionIdle = 30 * time.Minute
	maxSessions = 10_000
)

// Sessions says how a target's calls get cookies and a CSRF token. With the zero
// value they have neither, until the target asks for a token.
type Sessions struct {
	// PerIntent gives each intent a session of its own. Otherwise all calls share one.
	PerIntent bool
	// Login, if set, opens a session. It reads no variables.
	Login *Template
	// CSRF, if set, gives a token before the target has asked for one. It reads no variables.
	CSRF *Template
}

// A session is what a target knows a caller by. It is only ever in memory, and is opened again where it is missing.
type session struct {
	current atomic.Pointer[ticket]
	// jar is nil in a shared session, which starts afresh at each opening: a late
	// answer to an older ticket must not replace the new one's cookies.
	jar http.CookieJar

	opening  chan struct{} // a lock that a caller can stop waiting for; it covers the rest
	err      error
	failedAt time.Time
	opened   bool
}

func newSession(jar http.CookieJar) *session {
	return &session{jar: jar, opening: make(chan struct{}, 1)}
}

// intentSessions holds the sessions of the intents that have called lately. Nothing tells it that one has ended.
type intentSessions struct {
	mu            sync.Mutex
	recent, older map[intentName]*session
	since         time.Time
}

type intentName struct{ operation, key string }

func (all *intentSessions) of(in *worker.Intent) *session {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.recent) >= maxSessions || time.Since(all.since) > sessionIdle {
		all.recent, all.older, all.since = map[intentName]*session{}, all.recent, time.Now()
	}
	name := intentName{in.Operation, in.Key}
	if all.recent[name] == nil {
		all.recent[name] = all.older[name]
	}
	if all.recent[name] == nil {
		all.recent[name] = newSession(newJar())
	}
	return all.recent[name]
}

// exchange is send within the intent's session. A request that was turned away for want
// of a login or of a CSRF token has done nothing, so it is sent again, once for each.
func (t *Target) exchange(ctx context.Context, in *worker.Intent, r Request, transport *http.Transport) (*answer, error) {
	s := t.shared
	switch {
	case t.Sessions.PerIntent:
		s = t.byIntent.of(in)
	case t.Sessions == Sessions{} && r.Headers["Authorization"] != "":
		// The step calls as somebody of its own, whose session no other intent may get.
		return t.send(ctx, r, transport, &ticket{})
	}
	held := s.current.Load()
	if held == nil || held.expired() {
		var err error
		held, err = t.renew(ctx, s, held, nil)
		if err != nil {
			return nil, err
		}
	}
	for fetched, loggedIn := false, false; ; {
		a, err := t.send(ctx, r, transport, held)
		if err != nil {
			return nil, err
		}
		var tokenAt *Request
		switch {
		case a.signIn:
			s.current.CompareAndSwap(held, nil)
			return a, nil
		case a.wantsCSRF() && !fetched:
			// Without the step's query and headers, the session is the target's and so fit to be shared.
			tokenAt, fetched = &Request{Method: http.MethodHead, Path: r.Path, location: r.location}, true
		case a.wantsCSRF(), t.Sessions.Login == nil, !a.mayWantLogin(), loggedIn, fetched:
			return a, nil
		case a.status <= http.StatusSeeOther && r.Method != http.MethodGet:
			// Such a redirect of a write may lead to a login page, or to the work's result.
			s.current.CompareAndSwap(held, nil)
			return a, nil
		default:
			loggedIn = true
		}
		held, err = t.renew(ctx, s, held, tokenAt)
		if err != nil {
			return nil, err
		}
	}
}

// wantsCSRF reports whether SAP has turned the request away before looking at it.
func (a *answer) wantsCSRF() bool {
	return a.status == http.StatusForbidden && strings.EqualFold(a.raw.Get(csrfHeader), "required")
}

var passwordField = regexp.MustCompile(`(?i)<input\s[^>]*type\s*=\s*["']?password`)

// noteSignIn finds the login page that a gateway, or a target whose session has ended, sends with a 200.
func (a *answer) noteSignIn() {
	if a.status/100 == 2 && strings.HasPrefix(strings.ToLower(a.raw.Get("Content-Type")), "text/html") && passwordField.MatchString(a.body) {
		a.signIn, a.body = true, "a page that asks for a password; check the target's credentials"
	}
}

func (a *answer) mayWantLogin() bool {
	return a.status == http.StatusUnauthorized || a.status == http.StatusForbidden || a.status/100 == 3 && a.status != http.StatusNotModified
}

// renew replaces a ticket, unless another call has done so. tokenAt, if set, says that
// the new one needs a CSRF token, and where to ask if the file does not say.
func (t *Target) renew(ctx context.Context, s *session, stale *ticket, tokenAt *Request) (*ticket, error) {
	select {
	case s.opening <- struct{}{}:
		defer func() { <-s.opening }()
	case <-ctx.Done():
		return nil, t.noSession(ctx.Err(), 0)
	}
	if held := s.current.Load(); held != nil && held != stale && (tokenAt == nil || held.csrf != "") {
		return held, nil
	}
	if time.Since(s.failedAt) < failureMemory {
		return nil, s.err
	}
	held, err := t.open(ctx, s, tokenAt)
	if err != nil {
		s.err, s.failedAt = err, time.Now()
		return nil, err
	}
	s.opened = true
	s.current.Store(held)
	return held, nil
}

// open logs in and fetches a CSRF token, as far as either is wanted.
func (t *Target) open(ctx context.Context, s *session, tokenAt *Request) (*ticket, error) {
	held := &ticket{jar: s.jar}
	wantsToken := tokenAt != nil || t.Sessions.CSRF != nil
	if s.jar == nil && (wantsToken || t.Sessions.Login != nil) {
		held.jar = newJar()
	}
	var given []*http.Cookie
	if t.Sessions.Login != nil {
		a, err := t.askFor(ctx, held, t.Sessions.Login, nil, nil)
		if err != nil {
			return nil, err
		}
		given = cookiesIn(a.raw)
		// A login that is sent its earlier cookie need not set it again, and PHP's does not.
		hasCookie := len(given) > 0 || s.opened && s.jar != nil
		if a.status >= http.StatusBadRequest || !hasCookie {
			return nil, t.notGiven(a, "the login", "no cookie")
		}
		held.until = renewAt(given)
	}
	if wantsToken {
		a, err := t.askFor(ctx, held, t.Sessions.CSRF, tokenAt, map[string]string{csrfHeader: "Fetch"})
		if err != nil {
			return nil, err
		}
		// SAP gives a token with an error too, as where an address has no HEAD.
		held.csrf = a.raw.Get(csrfHeader)
		if held.csrf == "" || a.wantsCSRF() {
			return nil, t.notGiven(a, "the request for a CSRF token", "no token; set the target's csrf to a path that gives one")
		}
		given = append(given, cookiesIn(a.raw)...)
	}
	if s.jar == nil {
		held.keepOnly(given)
	}
	return held, nil
}

// askFor sends a request that opens a session: the file's if it has one, or else byDefault.
func (t *Target) askFor(ctx context.Context, held *ticket, written *Template, byDefault *Request, headers map[string]string) (*answer, error) {
	r := byDefault
	if written != nil {
		template := *written
		template.Target = t
		built, err := template.build(&View{})
		if err != nil {
			// The error would quote the password.
			return nil, t.noSession(errors.New("the login cannot be written in the form or charset that it is sent in"), 0)
		}
		r = &built
	}
	if headers != nil {
		r.Headers = headers
	}
	a, err := t.send(ctx, *r, t.unrepeated, held)
	if err != nil {
		return nil, t.noSession(err, 0)
	}
	return a, nil
}

// notGiven quotes only a refusal. A success may hold a credential that no mask knows.
func (t *Target) notGiven(a *answer, asked, lack string) error {
	text := fmt.Sprintf("%s was answered %d", asked, a.status)
	if a.status < http.StatusBadRequest || a.body == "" {
		text += " with " + lack
	} else {
		text += ": " + a.mask.excerpt(a.body)
	}
	return t.noSession(errors.New(text), a.retryAfter())
}

// noSession keeps only the text of cause: a login without an answer leaves the call itself in no doubt.
func (t *Target) noSession(cause error, wait time.Duration) error {
	return worker.RetryAfter(fmt.Errorf("%s: nothing was done, for want of a session: %s", t.Name, strings.TrimPrefix(cause.Error(), t.Name+": ")), wait)
}
