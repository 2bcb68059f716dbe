// Package auth says who sent a request: the holder of a static bearer token, or
// of an Entra token with an app role. It also signs browsers in with Entra.
//
// Only a token counts. The X-MS-CLIENT-PRINCIPAL headers of
// Container Apps can be forged wherever its own authentication is off.
package auth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// A Role is what a caller may do. Neither role implies the other, but an Entra
// token can hold both, so test with [Role.Has].
type Role uint8

const (
	// Sender sends messages and makes claims.
	Sender Role = 1 << iota
	// Operator looks into intents and decides about them.
	Operator
)

// Has reports whether r includes any of roles.
func (r Role) Has(roles Role) bool { return r&roles != 0 }

// A Principal is a caller whose token has been checked.
type Principal struct {
	// Name is fit for the record of who decided something. It is no secret.
	Name string
	Role Role
}

// The errors that Authenticate and Verify wrap.
var (
	// ErrUnauthenticated calls for a 401.
	ErrUnauthenticated = errors.New("the caller is not authenticated")
	// ErrNoRole is for a valid token with neither role. It calls for a 403.
	ErrNoRole = errors.New("the token has no role in semel")
	// ErrUnavailable says nothing of the token. It calls for a 503.
	ErrUnavailable = errors.New("the token's issuer cannot be consulted")
)

// Config lists the ways to authenticate. The zero Config admits nobody.
type Config struct {
	SenderToken, OperatorToken string

	// Issuer and Audience are the iss and aud of Entra tokens. Set both or neither.
	Issuer, Audience string
	// SenderRole and OperatorRole are the values of the app roles. The defaults
	// are Semel.Sender and Semel.Operator.
	SenderRole, OperatorRole string
}

// An Authenticator checks tokens. It is safe for concurrent use.
type Authenticator struct {
	static []staticToken
	entra  *entra
}

// A staticToken is kept as a digest, so that comparing does not tell its length.
type staticToken struct {
	digest [sha256.Size]byte
	holder Principal
}

// New checks cfg. It does not touch the network.
func New(cfg Config) (*Authenticator, error) {
	cfg.SenderRole, cfg.OperatorRole = cmp.Or(cfg.SenderRole, "Semel.Sender"), cmp.Or(cfg.OperatorRole, "Semel.Operator")
	switch {
	case cfg.SenderToken != "" && cfg.SenderToken == cfg.OperatorToken:
		return nil, errors.New("SEMEL_SENDER_TOKEN and SEMEL_OPERATOR_TOKEN are equal, so every sender could operate: give each its own")
	case cfg.SenderRole == cfg.OperatorRole:
		return nil, errors.New("SEMEL_ENTRA_SENDER_ROLE and SEMEL_ENTRA_OPERATOR_ROLE are equal, so every sender could operate: give each its own")
	case (cfg.Issuer == "") != (cfg.Audience == ""):
		return nil, errors.New("SEMEL_ENTRA_ISSUER and SEMEL_ENTRA_AUDIENCE go together: set both, or neither")
	}
	if err := errors.Join(checkToken("SEMEL_SENDER_TOKEN", cfg.SenderToken), checkToken("SEMEL_OPERATOR_TOKEN", cfg.OperatorToken)); err != nil {
		return nil, err
	}
	a := &Authenticator{}
	a.addStatic(cfg.SenderToken, Principal{"sender token", Sender})
	a.addStatic(cfg.OperatorToken, Principal{"operator token", Operator})
	if cfg.Issuer != "" {
		if err := checkIssuer(cfg.Issuer); err != nil {
			return nil, err
		}
		a.entra = &entra{issuer: cfg.Issuer, audience: cfg.Audience, senderRole: cfg.SenderRole, operatorRole: cfg.OperatorRole}
	}
	return a, nil
}

func (a *Authenticator) addStatic(token string, holder Principal) {
	if token != "" {
		a.static = append(a.static, staticToken{sha256.Sum256([]byte(token)), holder})
	}
}

// Enabled reports whether anybody could authenticate with one of roles.
func (a *Authenticator) Enabled(roles Role) bool {
	for _, s := range a.static {
		if s.holder.Role.Has(roles) {
			return true
		}
	}
	return a.entra != nil
}

// Authenticate checks a request's bearer token.
func (a *Authenticator) Authenticate(r *http.Request) (Principal, error) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return Principal{}, fmt.Errorf(`%w: send the header "Authorization: Bearer TOKEN", with the word Bearer`, ErrUnauthenticated)
	}
	return a.Verify(r.Context(), token)
}

// Verify checks a bare token. Its errors never quote the token.
func (a *Authenticator) Verify(ctx context.Context, token string) (Principal, error) {
	token = strings.TrimSpace(token)
	digest := sha256.Sum256([]byte(token))
	for _, s := range a.static {
		if subtle.ConstantTimeCompare(digest[:], s.digest[:]) == 1 {
			return s.holder, nil
		}
	}
	if a.entra == nil || strings.Count(token, ".") != 2 {
		return Principal{}, fmt.Errorf("%w: the token is not one that semel knows", ErrUnauthenticated)
	}
	p, _, err := a.entra.verify(ctx, token, a.entra.audience)
	return p, err
}

// OverHTTPS reports whether the client used TLS, to this server or to a proxy in front of it.
func OverHTTPS(r *http.Request) bool {
	proto, _, _ := strings.Cut(r.Header.Get("X-Forwarded-Proto"), ",")
	return r.TLS != nil || strings.EqualFold(strings.TrimSpace(proto), "https")
}
