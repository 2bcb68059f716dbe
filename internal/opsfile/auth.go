package opsfile

import (
	"encoding/base64"
	"encoding/hex"
	"net/url"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/semel/semel/internal/httpsend"
	"github.com/semel/semel/internal/opsfile/httpstep"
)

func (t *targetReader) auth(n *yaml.Node) {
	kinds := []string{"bearer", "header", "basic", "oauth2", "entra"}
	f := t.fields(n, "auth", kinds...)
	switch kind := f.oneOf(`choose one, as in auth: {bearer: "${TOKEN}"}`, kinds...); kind {
	case "bearer":
		t.cfg.Secrets.Credential("Authorization", t.setHeader("Authorization", f.get(kind), "Bearer "), nil)
	case "header":
		t.headerAuth(f.get(kind))
	case "basic":
		const hint = "write basic: {username: ..., password: ...}"
		basic := t.fields(f.get(kind), kind, "username", "password")
		username, password := t.setting(basic.need("username", hint)), t.text(t.expandText(basic.get("password")))
		t.cfg.Headers["Authorization"] = t.cfg.Secrets.Password("basic", username, password)
	case "oauth2":
		t.oauth2(f.get(kind))
	case "entra":
		scopes := f.get(kind)
		if scopes.Kind == yaml.MappingNode {
			entra := t.fields(scopes, kind, "scope", "scopes")
			scopes = entra.get(entra.oneOf("write entra: {scope: https://RESOURCE/.default}", "scope", "scopes"))
		}
		t.cfg.Tokens = httpstep.Entra(t.opts.Credential, t.scopeList(scopes))
	}
}

// headerAuth reads {name: X-Key, value: v} or {X-Key: v}.
func (t *targetReader) headerAuth(n *yaml.Node) {
	const hint = "write header: {name: X-Api-Key, value: ...} or header: {X-Api-Key: ...}"
	entries := t.entries(n, "header")
	for _, e := range entries {
		if e.name == "name" || e.name == "value" {
			f := t.fields(n, "header", "name", "value")
			t.authHeader(f.need("name", hint), f.need("value", hint))
			return
		}
	}
	for _, e := range entries {
		t.authHeader(e.key, e.value)
	}
	if n.Kind == yaml.MappingNode && len(entries) == 0 {
		t.fail(n, "header names no header", hint)
	}
}

func (t *targetReader) authHeader(nameNode, valueNode *yaml.Node) {
	name, value := t.header(nameNode, valueNode)
	t.cfg.Secrets.Credential(name, value, t.variables(valueNode))
}

func (t *targetReader) oauth2(n *yaml.Node) {
	const hint = "oauth2 takes token_url, client_id, client_secret and, if the issuer wants them, scopes"
	f := t.fields(n, "oauth2", "token_url", "client_id", "client_secret", "scope", "scopes", "audience", "resource")
	cfg := &clientcredentials.Config{
		TokenURL:       t.url(f.need("token_url", hint)).String(),
		ClientID:       t.setting(f.need("client_id", hint)),
		ClientSecret:   t.setting(f.need("client_secret", hint)),
		Scopes:         append(t.scopeList(f.get("scope")), t.scopeList(f.get("scopes"))...),
		EndpointParams: url.Values{},
	}
	for _, name := range []string{"audience", "resource"} {
		if value := t.setting(f.get(name)); value != "" {
			cfg.EndpointParams.Set(name, value)
		}
	}
	t.cfg.Secrets.Add("client_secret", cfg.ClientSecret)
	t.cfg.Tokens = httpstep.OAuth2(cfg, t.cfg.TLS)
}

func (t *targetReader) scopeList(n *yaml.Node) (scopes []string) {
	for _, item := range oneOrMany(n) {
		scopes = append(scopes, strings.Fields(t.setting(item))...)
	}
	return scopes
}

func (t *targetReader) signature(n *yaml.Node) *httpsend.Signature {
	if n == nil {
		return nil
	}
	const hint = `write sign: {hmac_sha256: "${KEY}", header: X-Signature}`
	f := t.fields(n, "sign", "hmac_sha256", "header", "prefix", "encoding")
	s := &httpsend.Signature{Key: t.setting(f.need("hmac_sha256", hint)), Header: t.setting(f.need("header", hint)), Encode: hex.EncodeToString}
	t.cfg.Secrets.Add("sign", s.Key)
	if s.Header != "" {
		t.checkHeader(f.get("header"), s.Header)
	}
	if prefix := t.expandText(f.get("prefix")); t.text(prefix) != "" {
		s.Prefix = strings.TrimLeft(prefix.Value, " ") // A space at its end counts, as in "HMAC ".
		if !httpguts.ValidHeaderFieldValue(s.Prefix) {
			t.fail(prefix, "a header cannot hold a line break or another control character", "write a prefix such as sha256=")
		}
	}
	if t.choice(f.get("encoding"), "encoding", "hex", "base64") == "base64" {
		s.Encode = base64.StdEncoding.EncodeToString
	}
	return s
}
