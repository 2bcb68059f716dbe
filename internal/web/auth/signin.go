package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"
)

// SignInPath is where a browser starts to sign in with Entra, and where Entra sends it back.
const SignInPath = "/sign-in/entra"

const (
	// The prefix keeps a neighbouring host, such as another app of the environment, from setting them.
	attemptCookie = "__Host-semel_attempt"
	sessionCookie = "__Host-semel_entra"

	attemptLasts = 15 * time.Minute
	// maxCookieBytes is the most that browsers keep of a name and a value.
	maxCookieBytes = 4096
	maxAnswerBytes = 64 << 10
)

// CanSignIn reports whether a browser can sign in at [SignInPath].
func (a *Authenticator) CanSignIn() bool { return a.entra != nil }

// SignIn returns the handler for [SignInPath]: OpenID Connect with an ID token that is posted back.
// That needs no client secret. The token itself is the session, so nothing is stored, every
// replica accepts it, and it works while Postgres is away.
func (a *Authenticator) SignIn(log *slog.Logger) http.Handler {
	if a.entra == nil {
		return http.NotFoundHandler()
	}
	s := signIn{a.entra, log}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+SignInPath, s.begin)
	mux.HandleFunc("POST "+SignInPath, s.finish)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

// Session checks the token of a browser that has signed in. Only pages that refuse posts from other sites may use it.
func (a *Authenticator) Session(r *http.Request) (Principal, error) {
	cookie, err := r.Cookie(sessionCookie)
	if err != nil || a.entra == nil {
		return Principal{}, fmt.Errorf("%w: it has not signed in", ErrUnauthenticated)
	}
	p, _, err := a.entra.verify(r.Context(), cookie.Value, a.entra.clientID())
	return p, err
}

// SignOut removes the session from the browser, if it has one.
func SignOut(w http.ResponseWriter, r *http.Request) {
	if len(r.CookiesNamed(sessionCookie)) > 0 {
		setCookie(w, sessionCookie, "", -time.Second, http.SameSiteLaxMode)
	}
}

func setCookie(w http.ResponseWriter, name, value string, lasts time.Duration, sameSite http.SameSite) {
	http.SetCookie(w, &http.Cookie{
		Name: name, Value: value, Path: "/", MaxAge: int(lasts / time.Second), Secure: true, HttpOnly: true, SameSite: sameSite,
	})
}

type signIn struct {
	entra *entra
	log   *slog.Logger
}

// nonceOf hides the attempt, so that a token that was seen on its way is of no use in another browser's sign-in.
func nonceOf(attempt string) string {
	digest := sha256.Sum256([]byte(attempt))
	return hex.EncodeToString(digest[:])
}

// pageOf returns the page at which an attempt began.
func pageOf(attempt string) string {
	_, encoded, _ := strings.Cut(attempt, ".")
	page, _ := base64.RawURLEncoding.DecodeString(encoded) // localPage makes anything safe.
	return localPage(string(page))
}

func (s signIn) begin(w http.ResponseWriter, r *http.Request) {
	issuer, err := s.entra.discover()
	if err != nil {
		s.refuse(w, fmt.Errorf("%w: %w", ErrUnavailable, err))
		return
	}
	// Entra sends tokens only to addresses that are registered, whatever Host says.
	back := url.URL{Scheme: "http", Host: r.Host, Path: SignInPath}
	if OverHTTPS(r) {
		back.Scheme = "https"
	}
	// The page to return to stays in the browser: its address may hold a key, which is none of Entra's business.
	attempt := rand.Text() + "." + base64.RawURLEncoding.EncodeToString([]byte(localPage(r.URL.Query().Get("next"))))
	if len(attemptCookie)+len(attempt) > maxCookieBytes {
		attempt = rand.Text()
	}
	// It must come back with a post from Entra's page, which is another site.
	setCookie(w, attemptCookie, attempt, attemptLasts, http.SameSiteNoneMode)
	http.Redirect(w, r, issuer.authorizeURL+"?"+url.Values{
		"client_id": {s.entra.clientID()}, "response_type": {"id_token"}, "response_mode": {"form_post"}, "scope": {"openid profile"},
		"redirect_uri": {back.String()}, "nonce": {nonceOf(attempt)},
	}.Encode(), http.StatusFound)
}

// entraCode finds the one part of Entra's complaint that is safe to show: anybody can post the rest.
var entraCode = regexp.MustCompile(`AADSTS\d{1,9}`)

func (s signIn) finish(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxAnswerBytes)
	token := r.PostFormValue("id_token")
	if token == "" {
		code := entraCode.FindString(r.PostFormValue("error_description"))
		http.Error(w, strings.TrimSpace("Entra did not sign you in. "+code)+
			"\nCheck that you have the operator's role, and that the app registration issues ID tokens.", http.StatusUnauthorized)
		return
	}
	p, verified, err := s.entra.verify(r.Context(), token, s.entra.clientID())
	attempt, lost := r.Cookie(attemptCookie)
	switch {
	case err != nil:
		s.refuse(w, err)
	case lost != nil || verified.Nonce != nonceOf(attempt.Value):
		http.Error(w, "This sign-in took too long, or did not begin in this browser over https. Open the console again.", http.StatusUnauthorized)
	case !p.Role.Has(Operator):
		s.refuse(w, ErrNoRole)
	case len(sessionCookie)+len(token) > maxCookieBytes:
		http.Error(w, "Your ID token is too large for a cookie. Take the groups claim out of the app registration's ID tokens.", http.StatusBadRequest)
	default:
		setCookie(w, attemptCookie, "", -time.Second, http.SameSiteNoneMode)
		setCookie(w, sessionCookie, token, time.Until(verified.Expiry), http.SameSiteLaxMode)
		http.Redirect(w, r, pageOf(attempt.Value), http.StatusSeeOther)
	}
}

func (s signIn) refuse(w http.ResponseWriter, err error) {
	switch {
	case errors.Is(err, ErrUnavailable):
		s.log.Warn("cannot sign a browser in", "error", err)
		http.Error(w, "Entra does not answer. Try again in a moment.", http.StatusServiceUnavailable)
	case errors.Is(err, ErrNoRole):
		http.Error(w, "The console is for operators. Ask for the app role "+s.entra.operatorRole+", and sign in again.", http.StatusForbidden)
	default:
		http.Error(w, "The sign-in was refused: "+err.Error(), http.StatusUnauthorized)
	}
}

// plainPath matches no path that a browser could read as another host.
var plainPath = regexp.MustCompile(`^(/[\w-]+)+$`)

// localPage keeps a redirect on this host.
func localPage(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return "/"
	}
	page := url.URL{Path: "/", RawQuery: u.RawQuery}
	if plainPath.MatchString(u.Path) && !strings.HasPrefix(u.Path, "/sign-in") {
		page.Path = u.Path
	}
	return page.String()
}
