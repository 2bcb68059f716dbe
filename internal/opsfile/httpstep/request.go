package httpstep

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/httpsend"
	"github.com/semel/semel/internal/opsfile/expr"
)

// A Template says how to make a request from an intent. Its values may be nil.
type Template struct {
	Target *httpsend.Target
	Method string
	Path   httpsend.Path
	// These give maps. Args must have all of the path's arguments, and the names
	// of Headers must have passed [httpsend.CheckHeader].
	Args, Query, Headers, Form *expr.Value
	Body                       *expr.Value
	// XML gives an [expr.Record].
	XML *expr.Value
	// AsBytes makes a file of the answer's body, for the step's output.
	AsBytes bool
}

// CheckCharset says why no body can be sent in the charset that the file declares for it, if none can.
func (t Template) CheckCharset() error {
	contentType := t.Target.Headers["Content-Type"]
	if t.Headers != nil {
		names, _ := t.Headers.Members()
		for _, name := range names {
			if v := t.Headers.Select(name); strings.EqualFold(name, "Content-Type") && !v.Reads(^expr.Names(0)) {
				own, _ := v.Text(&expr.Vars{}) // One that fails does so again for each message.
				contentType = cmp.Or(contentType, own)
			}
		}
	}
	return new(httpsend.Request).SetText("", contentType)
}

// Bound returns the template as the sender takes it, or nil for nil.
func (t *Template) Bound() *httpsend.Template {
	if t == nil {
		return nil
	}
	return &httpsend.Template{Target: t.Target, Method: t.Method, AsBytes: t.AsBytes, Fill: func(r *httpsend.Request, to *httpsend.Target, view *httpsend.View) error {
		addressed := *t
		addressed.Target = to
		return addressed.fill(r, varsOf(view))
	}}
}

// OnlyReads reports whether the request's method changes nothing.
func (t *Template) OnlyReads() bool { return t.Bound().OnlyReads() }

func (t Template) fill(r *httpsend.Request, vars *expr.Vars) error {
	if err := t.addPath(r, vars); err != nil {
		return err
	}
	if err := t.addQuery(r, vars); err != nil {
		return err
	}
	if err := t.addHeaders(r, vars); err != nil {
		return err
	}
	if t.AsBytes {
		r.SetDefault("Accept", "*/*")
	}
	switch {
	case t.XML != nil:
		return t.addXML(r, vars)
	case t.Form != nil:
		return t.addForm(r, vars)
	case t.Body != nil:
		return t.addBody(r, vars)
	}
	return nil
}

func (t Template) addPath(r *httpsend.Request, vars *expr.Vars) error {
	err := t.Path.Fill(r, func(name string) (httpsend.Arg, error) {
		arg := t.Args.Select(name)
		value, err := arg.Eval(vars)
		if err != nil {
			return httpsend.Arg{}, err
		}
		text, err := expr.Text(value)
		if err != nil {
			return httpsend.Arg{}, &httpsend.ArgError{Name: name, Err: err}
		}
		_, isNumber := value.(json.Number)
		return httpsend.Arg{Text: text, IsNumber: isNumber, IsOData: arg.IsOData(), Unfilled: arg.CheckFilled(value)}, nil
	})
	if bad, ok := errors.AsType[*httpsend.ArgError](err); ok {
		return t.Args.Select(bad.Name).Errorf("%v", bad)
	}
	if errors.Is(err, httpsend.ErrDotSegment) {
		return t.Args.Errorf("%v", err)
	}
	return err
}

func (t Template) addQuery(r *httpsend.Request, vars *expr.Vars) error {
	object, err := filled(t.Query, vars)
	if err != nil {
		return err
	}
	query, err := pairsOf(t.Query, object)
	r.AddQuery(query)
	return err
}

func (t Template) addHeaders(r *httpsend.Request, vars *expr.Vars) error {
	object, err := filled(t.Headers, vars)
	for name, member := range object {
		if member == nil {
			continue
		}
		value, err := expr.Text(member)
		if err != nil {
			return t.Headers.Select(name).Errorf("%v", err)
		}
		if err := httpsend.CheckHeaderValue(name, value); err != nil {
			return t.Headers.Select(name).Errorf("%v", err)
		}
		r.Headers[http.CanonicalHeaderKey(name)] = value
	}
	return err
}

func (t Template) addBody(r *httpsend.Request, vars *expr.Vars) error {
	value, err := t.Body.Eval(vars)
	if err != nil {
		return err
	}
	if _, writtenOut := t.Body.Members(); envelope.IsFile(value) && !writtenOut {
		return t.addFile(r, value)
	}
	contentType := r.ContentType(t.Target, "application/json")
	text, isText := value.(string)
	if !isText || strings.Contains(strings.ToLower(contentType), "json") {
		encoded, err := envelope.Encode(value)
		if err != nil {
			return err
		}
		text = string(encoded)
	}
	if err := r.SetText(text, contentType); err != nil {
		return t.Body.Errorf("%v", err)
	}
	return nil
}

// filled evaluates a query or headers, whose members may be empty only where the file allows for it.
func filled(v *expr.Value, vars *expr.Vars) (map[string]any, error) {
	object, err := v.Map(vars)
	for name, member := range object {
		if err := v.Select(name).CheckFilled(member); err != nil {
			return nil, err
		}
	}
	return object, err
}

// pairsOf makes a query of the object that v gave. A list repeats its name, and null is left out.
func pairsOf(v *expr.Value, object map[string]any) (url.Values, error) {
	values := url.Values{}
	for name, member := range object {
		items, isList := member.([]any)
		if !isList && member != nil {
			items = []any{member}
		}
		for _, item := range items {
			text, err := expr.Text(item)
			if err != nil {
				return nil, v.Select(name).Errorf("%v", err)
			}
			values.Add(name, text)
		}
	}
	return values, nil
}
