package httpsend

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/semel/semel/worker"
)

// connectedKey finds, in a request's context, whether it has had a connection.
type connectedKey struct{}

var errConnectionLost = errors.New("the connection closed before an answer came")

// newTransport returns a transport that never sends a request twice. Go's resends
// when a reused connection dies, but asks Proxy before each try, so Proxy refuses
// the second. Its HTTP/2 client resends with no such hook, and is left off.
func newTransport(connections int, idle time.Duration, secure *tls.Config) *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Transport{
		Proxy: func(r *http.Request) (*url.URL, error) {
			if connected, ok := r.Context().Value(connectedKey{}).(*atomic.Bool); ok && connected.Load() {
				return nil, errConnectionLost
			}
			return http.ProxyFromEnvironment(r)
		},
		Protocols:              &protocols,
		MaxIdleConnsPerHost:    connections,
		IdleConnTimeout:        idle,
		TLSClientConfig:        secure.Clone(),
		TLSHandshakeTimeout:    time.Minute,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
}

// send makes one exchange. Its error is RetryAfter if the request provably never
// left, and Unknown otherwise.
func (t *Target) send(ctx context.Context, r Request, transport *http.Transport, held *ticket) (*answer, error) {
	var connected atomic.Bool
	traced := httptrace.WithClientTrace(context.WithValue(ctx, connectedKey{}, &connected), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	if r.location != "" {
		to, _ := url.Parse(t.address(r)) // One that is not valid is reported below.
		r.location = t.mask.with(held.secrets(cmp.Or(to, t.URL))).reveal(r.location)
	}
	req, err := t.newRequest(traced, r)
	if err != nil {
		return nil, worker.RetryAfter(fmt.Errorf("%s: nothing was sent: %w", t.Name, err), 0)
	}
	token, err := t.token.get(ctx)
	if err != nil {
		return nil, worker.RetryAfter(fmt.Errorf("%s: nothing was sent, for want of a token: %w", t.Name, err), 0)
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	held.addTo(req)
	m := t.mask.withToken(token).with(held.secrets(req.URL))
	endSpan := t.beginSpan(req)
	// Unlike a Client, a Transport follows no redirect and puts no URL in its errors.
	resp, err := transport.RoundTrip(req)
	switch {
	case err != nil && (!connected.Load() || certificateRefused.MatchString(err.Error())):
		endSpan(0, "no_connection")
		return nil, worker.RetryAfter(fmt.Errorf("%s: no connection was made: %s", t.Name, m.excerpt(err.Error())), 0)
	case err != nil:
		endSpan(0, "no_answer")
		return nil, worker.Unknown(fmt.Errorf("%s: no answer: %s", t.Name, m.excerpt(err.Error())))
	}
	defer resp.Body.Close()
	m = m.with(held.update(req.URL, resp.Header))
	a := t.readAnswer(resp, r.AsBytes, m)
	endSpan(a.status, "")
	a.token, a.mask = token, m
	if a.status == http.StatusUnauthorized {
		t.token.forget(token)
	}
	return a, nil
}

func (t *Target) newRequest(ctx context.Context, r Request) (*http.Request, error) {
	if t.Unusable != nil {
		return nil, t.Unusable
	}
	var body io.Reader
	if r.Body != "" {
		encoded, err := encodeText(r.Body, r.Charset)
		if err != nil {
			return nil, err
		}
		body = strings.NewReader(encoded)
	}
	req, err := http.NewRequestWithContext(ctx, r.Method, t.address(r), body)
	if err != nil {
		return nil, errors.New("the request's address is not valid")
	}
	req.Header.Set("User-Agent", "semel")
	req.Header.Set("Accept", "application/json, */*;q=0.5")
	for _, headers := range []map[string]string{r.Headers, t.Headers} {
		for name, value := range headers {
			req.Header.Set(name, value)
		}
	}
	return req, t.Signature.add(req)
}
