package console

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/semel/semel/internal/web/auth"
)

const (
	sessionLasts = 12 * time.Hour
	linkLasts    = time.Hour
	maxNameRunes = 100
)

// A signer makes and checks passes that every replica with the same operator token accepts.
// A pass does not reveal the token, and is good for one purpose only.
type signer string

func (s signer) mac(purpose, text string) string {
	h := hmac.New(sha256.New, []byte(s))
	h.Write([]byte("semel console " + purpose + "\n" + text))
	return base64.RawURLEncoding.EncodeToString(h.Sum(nil))
}

func (s signer) sign(purpose, who string, until time.Time) string {
	text := strconv.FormatInt(until.Unix(), 10) + "." + base64.RawURLEncoding.EncodeToString([]byte(who))
	return text + "." + s.mac(purpose, text)
}

func (s signer) verify(purpose, pass string) (who string, ok bool) {
	parts := strings.SplitN(pass, ".", 3)
	if s == "" || len(parts) != 3 || !hmac.Equal([]byte(parts[2]), []byte(s.mac(purpose, parts[0]+"."+parts[1]))) {
		return "", false
	}
	// sign wrote both.
	until, _ := strconv.ParseInt(parts[0], 10, 64)
	name, _ := base64.RawURLEncoding.DecodeString(parts[1])
	return string(name), len(name) > 0 && time.Now().Unix() < until
}

// cookieName differs with the token, because the consoles on a host's ports share its cookies.
func (s signer) cookieName() string { return "semel_" + s.mac("cookie", "")[:6] }

// SignInPath returns an address that opens the console as who for the next hour. It does not contain the token.
func SignInPath(operatorToken, who string) string {
	return "/sign-in?pass=" + signer(operatorToken).sign("link", who, time.Now().Add(linkLasts))
}

// private answers only operators.
func (c *Console) private(handle func(*visit) error) http.Handler {
	return c.public(func(v *visit) error {
		unknown := c.identify(v)
		if v.Method == http.MethodPost {
			if err := v.readForm(); err != nil {
				return err
			}
		}
		switch {
		case unknown == nil:
		case v.PostForm.Has(tokenField):
			// The session ended in mid-form, and the form has come again with the token.
			if signedIn, err := c.startSession(v, ""); !signedIn {
				return err
			}
		default:
			return c.turnAway(v, unknown, "", v.URL.RequestURI())
		}
		if err := c.reachDatabase(v.Context()); err != nil {
			return err
		}
		return c.inTurn(v, handle)
	})
}

// forwardedHeaders are set by Container Apps' built-in authentication. Where that is off anybody
// can set them, so they count only as tokens to verify.
var forwardedHeaders = []string{"X-MS-TOKEN-AAD-ID-TOKEN", "X-MS-TOKEN-AAD-ACCESS-TOKEN"}

var errNotOperator = errors.New("the token is not an operator's")

// operator narrows what auth has verified to the one role that the console admits.
func operator(p auth.Principal, err error) (string, error) {
	if errors.Is(err, auth.ErrNoRole) || err == nil && !p.Role.Has(auth.Operator) {
		return "", errNotOperator
	}
	return p.Name, err
}

func (c *Console) identify(v *visit) (err error) {
	if scheme, _, _ := strings.Cut(v.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		v.who, err = operator(c.Auth.Authenticate(v.Request))
		return err
	}
	refusals := []error{auth.ErrUnauthenticated}
	for _, header := range forwardedHeaders {
		if token := v.Header.Get(header); token != "" {
			v.who, err = operator(c.Auth.Verify(v.Context(), token))
			if err == nil {
				return nil
			}
			refusals = append(refusals, err)
		}
	}
	v.who, err = operator(c.Auth.Session(v.Request))
	if err == nil {
		v.session = true
		return nil
	}
	refusals = append(refusals, err)
	for _, cookie := range v.CookiesNamed(c.signer.cookieName()) {
		if who, ok := c.signer.verify("session", cookie.Value); ok {
			v.who, v.session = who, true
			return nil
		}
	}
	return errors.Join(refusals...)
}

type signInPage struct {
	frame
	Form, Entra bool
	Next        string
	// Name is as it was typed. Kept is the form that the visitor was sending, if any.
	Name string
	Kept *keptForm
}

// turnAway shows the sign-in page with the status that err calls for. text is what a 401 says.
func (c *Console) turnAway(v *visit, err error, text, next string) error {
	status := http.StatusUnauthorized
	switch {
	case errors.Is(err, auth.ErrUnavailable):
		c.Logger.Warn("a console visitor's token could not be checked", "error", err)
		return problem{http.StatusServiceUnavailable, "Your token could not be checked, because its issuer does not answer. Try again in a moment."}
	case errors.Is(err, errNotOperator):
		status, text = http.StatusForbidden, "That token does not have the operator's role."
	default:
		v.w.Header().Set("WWW-Authenticate", `Bearer realm="semel"`)
		if v.Method == http.MethodPost {
			text = cmp.Or(text, "Your session has ended, so nothing was done yet. What you typed is kept below.")
		}
	}
	c.render(v, status, signInPage{frame{Page: "sign-in", Title: "Sign in", Problem: text}, c.signer != "", c.Auth.CanSignIn(), next, v.PostForm.Get(nameField), keep(v)})
	return nil
}

func (c *Console) followLink(v *visit) error {
	pass := v.query("pass")
	if pass == "" {
		c.render(v, http.StatusOK, signInPage{frame: frame{Page: "sign-in", Title: "Sign in"}, Form: c.signer != "", Entra: c.Auth.CanSignIn(), Next: "/"})
		return nil
	}
	if who, ok := c.signer.verify("link", pass); ok {
		c.setSession(v, who)
	} else if err := c.identify(v); err != nil {
		return c.turnAway(v, err, "This link has expired, or is not for this worker.", "/")
	}
	return v.redirect("/")
}

func (c *Console) signIn(v *visit) error {
	if err := v.readForm(); err != nil {
		return err
	}
	next := ownPage(v.query("next"))
	if signedIn, err := c.startSession(v, next); !signedIn {
		return err
	}
	return v.redirect(next)
}

// startSession takes only the static token: a session must not outlast an Entra token.
// If the visitor is not signed in, it has answered, or returns the error to answer with.
func (c *Console) startSession(v *visit, next string) (signedIn bool, _ error) {
	token, name := strings.TrimSpace(v.PostForm.Get(tokenField)), strings.TrimSpace(v.PostForm.Get(nameField))
	who, err := operator(c.Auth.Verify(v.Context(), token))
	if err == nil && !hmac.Equal([]byte(token), []byte(c.OperatorToken)) {
		err = auth.ErrUnauthenticated
	}
	if err != nil {
		return false, c.turnAway(v, err, "That is not the operator token.", next)
	}
	if utf8.RuneCountInString(name) > maxNameRunes {
		return false, problem{http.StatusBadRequest, "The name is longer than 100 characters."}
	}
	if name != "" {
		// The name is only the visitor's word, so the record also says what was checked.
		who = name + " (" + who + ")"
	}
	c.setSession(v, who)
	v.who, v.session = who, true
	return true, nil
}

func (c *Console) signOut(v *visit) error {
	// Anybody can ask for this, so it must hand out nothing that is derived from the token.
	if name := c.signer.cookieName(); len(v.CookiesNamed(name)) > 0 {
		http.SetCookie(v.w, &http.Cookie{Name: name, Path: "/", MaxAge: -1})
	}
	auth.SignOut(v.w, v.Request)
	return v.redirect("/sign-in")
}

func (c *Console) setSession(v *visit, who string) {
	http.SetCookie(v.w, &http.Cookie{
		Name: c.signer.cookieName(), Value: c.signer.sign("session", who, time.Now().Add(sessionLasts)),
		Path: "/", MaxAge: int(sessionLasts / time.Second), HttpOnly: true,
		// Lax lets a link in a ticket open signed in, and no GET decides anything.
		SameSite: http.SameSiteLaxMode,
		Secure:   auth.OverHTTPS(v.Request),
	})
}

// ownPage keeps a redirect among the console's pages.
func ownPage(address string) string {
	u, err := url.Parse(address)
	if err != nil || !slices.Contains([]string{
		"/", "/workers", "/duplicates", "/search", "/log", "/attention", "/group", "/letter", "/outbox", "/act", "/intent", "/pause",
	}, u.Path) {
		return "/"
	}
	return (&url.URL{Path: u.Path, RawQuery: u.RawQuery}).String()
}
