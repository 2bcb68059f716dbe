package httpsend

import (
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"time"
)

// A ticket is the cookies and the CSRF token of one opening of a session. Once the
// session has it, only what is in its jar changes. The zero value adds nothing to a request.
type ticket struct {
	jar  http.CookieJar
	csrf string
	// until, if set, is when to log in again.
	until time.Time
	// only, unless it is nil, names the cookies that an answer may set.
	only []string
}

// newJar needs no list of public suffixes, since a jar only ever sees one host.
func newJar() http.CookieJar {
	jar, _ := cookiejar.New(nil) // It has no errors.
	return jar
}

func cookiesIn(answer http.Header) []*http.Cookie { return (&http.Response{Header: answer}).Cookies() }

// renewAt is when a login that gave these cookies should be made again.
func renewAt(cookies []*http.Cookie) time.Time {
	life := loginLife
	for _, c := range cookies {
		left := time.Until(c.Expires)
		if c.MaxAge != 0 {
			left = time.Duration(min(c.MaxAge, int(time.Hour.Seconds()))) * time.Second
		}
		if left > 0 {
			life = min(life, usableLife(left))
		}
	}
	return time.Now().Add(life)
}

func (k *ticket) expired() bool { return !k.until.IsZero() && time.Now().After(k.until) }

// keepOnly lets answers renew these cookies and set no others, which would pass from one intent to the next.
func (k *ticket) keepOnly(cookies []*http.Cookie) {
	k.only = []string{}
	for _, c := range cookies {
		k.only = append(k.only, c.Name)
	}
}

func (k *ticket) addTo(req *http.Request) {
	if k.jar == nil {
		return
	}
	for _, c := range k.jar.Cookies(req.URL) {
		req.AddCookie(c)
	}
	if k.csrf != "" && req.Method != http.MethodGet {
		req.Header.Set(csrfHeader, k.csrf)
	}
}

// secrets are those that a request to an address is sent with.
func (k *ticket) secrets(to *url.URL) (sent Secrets) {
	if k.jar == nil {
		return sent
	}
	for _, c := range k.jar.Cookies(to) {
		sent.cookie(c)
	}
	sent.Add("csrf", k.csrf)
	return sent
}

// update takes an answer's cookies, and returns what is secret in them.
func (k *ticket) update(from *url.URL, answer http.Header) (given Secrets) {
	if k.jar == nil {
		return given
	}
	cookies := cookiesIn(answer)
	for _, c := range cookies {
		given.cookie(c)
	}
	k.jar.SetCookies(from, slices.DeleteFunc(cookies, func(c *http.Cookie) bool { return k.only != nil && !slices.Contains(k.only, c.Name) }))
	return given
}
