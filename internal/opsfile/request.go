package opsfile

import (
	"cmp"
	"fmt"
	"net/http"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/httpsend"
	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/internal/opsfile/httpstep"
)

func (l *loader) request(n *yaml.Node, scope expr.Scope) httpstep.Template {
	f := l.fields(n, "http", "target", "method", "path", "args", "query", "headers", "body", "form", "xml", "read_as")
	target := f.need("target", "name one of the file's targets; the host is never taken from a message")
	t := httpstep.Template{
		Target:  declared(l, target, l.file.targets, "target", "add it under targets, with its url"),
		Method:  cmp.Or(l.choice(f.get("method"), "method", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"), http.MethodGet),
		Args:    l.mapValue(f.get("args"), scope),
		Query:   l.mapValue(f.get("query"), scope),
		Headers: l.headers(f.get("headers"), scope),
		Form:    l.mapValue(f.get("form"), scope),
		Body:    l.body(f.get("body"), scope),
		XML:     l.xml(f.get("xml"), scope),
		AsBytes: l.choice(f.get("read_as"), "read_as", "bytes") != "",
	}
	const oneBody = "a request has one body: keep body for JSON, form or xml"
	if t.Body != nil {
		f.forbid("body", oneBody, "form", "xml")
	} else if t.Form != nil {
		f.forbid("form", oneBody, "xml")
	}
	if t.Body != nil || t.Form != nil || t.XML != nil {
		f.need("method", "a request with a body is usually method: POST")
		l.checkCharset(n, t)
	}
	var err error
	t.Path, err = httpsend.ParsePath(l.text(f.get("path")))
	if err != nil {
		l.fail(f.get("path"), err.Error(), "write a path such as /orders/{order}, and give order under args")
		return t
	}
	l.matchPathArgs(f, t.Path, t.Args)
	return t
}

// matchPathArgs checks that the args in f give exactly the {names} in its path.
func (l *loader) matchPathArgs(f fields, path httpsend.Path, args *expr.Value) {
	used := map[string]*yaml.Node{}
	for _, name := range path.Args() {
		used[name] = f.get("path")
	}
	l.matchArgs(f.get("args"), args, used, "{%s}", "")
}

func (l *loader) body(n *yaml.Node, scope expr.Scope) *expr.Value {
	scope.IsBody = n != nil && n.Kind == yaml.ScalarNode
	return l.value(n, scope)
}

func (l *loader) xml(n *yaml.Node, scope expr.Scope) *expr.Value {
	scope.InOrder = true
	before := len(l.problems)
	v := l.value(n, scope)
	if v == nil || len(l.problems) > before {
		return v
	}
	if err := httpstep.CheckXML(v); err != nil {
		l.fail(n, "xml: "+err.Error(), `write xml: {Order: {"@id": body.eventId, Name: body.data.name}}; text that is XML already goes in body`)
	}
	return v
}

func (l *loader) checkCharset(n *yaml.Node, t httpstep.Template) {
	if t.Target == nil {
		return
	}
	if err := t.CheckCharset(); err != nil {
		l.fail(n, err.Error(), "without a charset, the body is sent as UTF-8")
	}
}

func (l *loader) headers(n *yaml.Node, scope expr.Scope) *expr.Value {
	v := l.mapValue(n, scope)
	if v == nil || v == unreadable {
		return v
	}
	names, known := v.Members()
	if !known {
		l.fail(n, "the names of headers must be written in the file", "a message must not be able to add one: write {X-Name: EXPRESSION}")
	}
	seen := map[string]bool{}
	for _, name := range names {
		l.checkHeader(n, name)
		if seen[http.CanonicalHeaderKey(name)] {
			l.fail(n, "the header "+name+" is given twice", "letter case does not count in a header's name; remove one")
		}
		seen[http.CanonicalHeaderKey(name)] = true
	}
	return v
}

func (l *loader) checkHeader(n *yaml.Node, name string) {
	if err := httpsend.CheckHeader(name); err != nil {
		l.fail(n, fmt.Sprintf("this header cannot be set: %v", err), "remove it, or correct its name")
	}
}
