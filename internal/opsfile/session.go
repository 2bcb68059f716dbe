package opsfile

import (
	"cmp"
	"net/http"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/httpsend"
	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/internal/opsfile/httpstep"
)

// sessions reads a target's cookies, login and csrf.
func (t *targetReader) sessions(f fields) (s httpsend.Sessions) {
	s.Login = t.login(f.get("login")).Bound()
	if n := f.get("csrf"); n != nil {
		s.CSRF = (&httpstep.Template{Method: http.MethodGet, Path: t.fixedPath(n)}).Bound()
	}
	switch t.choice(f.get("cookies"), "cookies", "true", "false", "shared") {
	case "true":
		s.PerIntent = true
	case "false":
		f.forbid("cookies: false", "it needs cookies; remove one of the two", "login", "csrf")
	case "shared":
		if s.Login == nil && s.CSRF == nil {
			t.fail(f.get("cookies"), "there is no session to share", "add login or csrf, or write cookies: true")
		}
	default:
		// A login's session may hold state, so each intent gets its own. OData keeps none in a CSRF token's session.
		s.PerIntent = s.Login != nil
	}
	return s
}

func (t *targetReader) login(n *yaml.Node) *httpstep.Template {
	if n == nil {
		return nil
	}
	f := t.fields(n, "login", "method", "path", "body", "form")
	login := &httpstep.Template{
		Method: http.MethodGet,
		Path:   t.fixedPath(f.need("path", "write login: {path: /login, body: {...}}")),
		Body:   t.fixedMap(f.get("body"), "body"),
		Form:   t.fixedMap(f.get("form"), "form"),
	}
	if login.Body != nil {
		f.forbid("body", "a request has one body: keep body for JSON, or form", "form")
	}
	if login.Body != nil || login.Form != nil {
		login.Method = http.MethodPost
	}
	login.Method = cmp.Or(t.choice(f.get("method"), "method", "GET", "POST", "PUT"), login.Method)
	if path := f.get("path"); path != nil {
		t.file.logins = append(t.file.logins, targetCall{t.cfg.Name, login.Method, path.Value})
	}
	return login
}

// fixedPath reads a path that has no arguments.
func (t *targetReader) fixedPath(n *yaml.Node) httpsend.Path {
	const hint = "write a path that follows the target's url, such as /"
	if n != nil && n.ShortTag() == "!!bool" {
		t.fail(n, "this must be a path", hint)
	}
	path, err := httpsend.ParsePath(t.setting(n))
	switch {
	case err != nil:
		t.fail(n, err.Error(), hint)
	case path.Args() != nil:
		t.fail(n, "this path cannot have arguments", hint)
	}
	for name, value := range t.variables(n) {
		t.cfg.Secrets.InHeader(name, value, map[string]string{name: value})
	}
	return path
}

// fixedMap reads a login's map of plain values, and notes the secrets among them.
func (t *targetReader) fixedMap(n *yaml.Node, what string) *expr.Value {
	if n == nil {
		return nil
	}
	var names []string
	var members []*expr.Value
	for _, e := range t.entries(n, what) {
		names = append(names, e.name)
		if e.value.Kind == yaml.MappingNode {
			members = append(members, t.fixedMap(e.value, e.name))
			continue
		}
		value, isLiteral := literal(e.value)
		if !isLiteral {
			text := t.text(t.expandText(e.value))
			t.cfg.Secrets.InHeader("login."+e.name, text, t.variables(e.value))
			value = text
		}
		members = append(members, expr.Constant("", value))
	}
	return expr.Map("", names, members)
}
