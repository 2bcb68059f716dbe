// Package httpsend owns HTTP calls, for the operations file and for package httpcall: a request that a message
// cannot bend, sending it exactly once, and telling from the answer whether the call took effect.
// It knows no language of expressions. What reads an intent or an answer is given to it as a function.
package httpsend

import (
	"cmp"
	"crypto/x509"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/semel/semel/worker"
)

const (
	// defaultConcurrency, with the calls that wait in memory, keeps a target that hangs to a
	// fifth of a worker's default slots.
	defaultConcurrency    = 512
	defaultMaxAnswerBytes = 1 << 20
	maxHeaderBytes        = 64 << 10
	// A server may close an idle connection just as a request leaves on it, which
	// looks like a lost answer. That would park a call that cannot be repeated, so
	// such calls reuse only connections too fresh for a keep-alive timer to close.
	briefIdle = time.Second
	longIdle  = time.Minute
)

// Config describes a target. Only URL is required.
type Config struct {
	Name string
	// URL gives the scheme and host of every call, and the start of its path and query.
	URL *url.URL
	// Headers are sent with every call.
	Headers map[string]string
	// Secrets are masked wherever an answer echoes them, as tokens are.
	Secrets Secrets
	// Tokens, if set, gives bearer tokens.
	Tokens    TokenSource
	Sessions  Sessions
	Signature *Signature
	TLS       TLS
	// Unusable, if set, is the reason why no call can be sent.
	Unusable error

	Timeout time.Duration
	// Pacing holds the limits and the breaker. Its name is filled in.
	Pacing worker.Target

	IdempotencyHeader string
	IdempotencyWindow time.Duration
	MaxAnswerBytes    int

	// Fault, if set, finds what a SOAP fault says.
	Fault func(document string) (said string, found bool)
	Hints Hints
}

// Hints are the settings that errors point to, as the user writes them.
type Hints struct{ MaxAnswerBytes, NoPoll, NoPages string }

// The errors of ParseURL, which quote nothing.
var (
	ErrNotAnAddress = errors.New("this is not an http or https address")
	ErrUserInfo     = errors.New("an address cannot hold a user name or password")
)

// ParseURL reads a target's address.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.Fragment != "" || strings.Contains(text, " "):
		return nil, ErrNotAnAddress
	case u.User != nil:
		return nil, ErrUserInfo
	}
	return u, nil
}

// A Target is one service that steps call. They share its connections, token and limits.
type Target struct {
	Config
	mask                   mask
	token                  *tokenCache
	shared                 *session
	byIntent               intentSessions
	repeatable, unrepeated *http.Transport
}

// NewTarget returns a target. It makes no connection until it is called.
func NewTarget(cfg Config) *Target {
	cfg.Pacing.Name, cfg.Pacing.Concurrency = cfg.Name, cmp.Or(cfg.Pacing.Concurrency, defaultConcurrency)
	cfg.MaxAnswerBytes = cmp.Or(cfg.MaxAnswerBytes, defaultMaxAnswerBytes)
	cfg.IdempotencyHeader = cmp.Or(cfg.IdempotencyHeader, "Idempotency-Key")
	secure := cfg.TLS.config(x509.NewCertPool())
	return &Target{
		Config:     cfg,
		mask:       newMask(cfg.Secrets),
		token:      newTokenCache(cfg.Tokens),
		shared:     newSession(nil),
		repeatable: newTransport(cfg.Pacing.Concurrency, longIdle, secure),
		unrepeated: newTransport(cfg.Pacing.Concurrency, briefIdle, secure),
	}
}

func (t *Target) address(r Request) string {
	origin := t.URL.Scheme + "://" + t.URL.Host
	if r.location != "" {
		return origin + r.location
	}
	path := t.URL.EscapedPath()
	if r.Path != "" {
		path = strings.TrimSuffix(path, "/") + r.Path
	}
	if query := joinQuery(t.URL.RawQuery, r.Query); query != "" {
		path += "?" + query
	}
	return origin + path
}

// notInAddress matches what some services leave unescaped in a link, such as the spaces of a $filter.
var notInAddress = regexp.MustCompile(`[^!#-;=?-~]`)

// locate returns the path and query that a link in the answer to r names, provided that
// they are on the target: credentials go nowhere else. They are fit to be stored.
func (t *Target) locate(r Request, a *answer, link string) string {
	base, err := url.Parse(a.mask.reveal(t.address(r)))
	if err != nil || link == "" {
		return ""
	}
	u, err := base.Parse(notInAddress.ReplaceAllStringFunc(strings.TrimSpace(a.mask.reveal(link)), Escape))
	if err != nil || u.Scheme != base.Scheme || u.Opaque != "" || !strings.EqualFold(u.Hostname(), base.Hostname()) || port(u) != port(base) {
		return ""
	}
	return a.mask.conceal(u.RequestURI())
}

func port(u *url.URL) string {
	if u.Scheme == "https" {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}
