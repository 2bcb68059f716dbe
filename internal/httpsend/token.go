package httpsend

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"
)

const (
	// renewEarly keeps a token from expiring on its way to the target.
	renewEarly = 2 * time.Minute
	// assumedLife is for a token that does not say when it expires.
	assumedLife = time.Hour
	// failureMemory keeps a crowd of calls from each asking an issuer that is down.
	failureMemory = time.Second
)

// A TokenSource fetches a bearer token. It is never called twice at once, and
// its errors hold no secret.
type TokenSource func(context.Context) (token string, expires time.Time, err error)

// IssuerClient returns a client for fetching tokens, which resends nothing and follows no redirect.
func (t TLS) IssuerClient() *http.Client {
	return &http.Client{
		Transport:     newTransport(1, briefIdle, t.issuerConfig()),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// A tokenCache shares one token among a target's calls. A nil cache has none.
type tokenCache struct {
	source   TokenSource
	fetching chan struct{} // a lock that a caller can stop waiting for

	mu    sync.Mutex // covers the rest
	token string
	err   error
	until time.Time
}

func newTokenCache(source TokenSource) *tokenCache {
	if source == nil {
		return nil
	}
	return &tokenCache{source: source, fetching: make(chan struct{}, 1)}
}

func (c *tokenCache) get(ctx context.Context) (string, error) {
	if c == nil {
		return "", nil
	}
	select {
	case c.fetching <- struct{}{}:
		defer func() { <-c.fetching }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	c.mu.Lock()
	token, err, until := c.token, c.err, c.until
	c.mu.Unlock()
	if time.Now().Before(until) {
		return token, err
	}

	token, expires, err := c.source(ctx)
	now := time.Now()
	until = now.Add(usableLife(cmp.Or(expires, now.Add(assumedLife)).Sub(now)))
	if err != nil {
		token, until = "", now.Add(failureMemory)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.token, c.err, c.until = token, err, until
	return token, err
}

// usableLife is how long to use a credential that has this long to live.
func usableLife(life time.Duration) time.Duration { return life - min(life/2, renewEarly) }

// forget drops a token that the target refused, unless it has been replaced since.
func (c *tokenCache) forget(token string) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.token == token {
		c.until = time.Time{}
	}
}
