package opsfile

import (
	"net/http"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/httpsend"
	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/internal/opsfile/httpstep"
	"github.com/semel/semel/internal/verdict"
	"github.com/semel/semel/worker"
)

const answerNames = expr.Status | expr.Headers | expr.Response

func (l *loader) call(f fields, scope expr.Scope) (call worker.Call, readOnly bool) {
	answered := scope.With(answerNames)
	s := &httpstep.Step{
		Request: l.request(f.get("http"), scope),
		Timeout: l.duration(f.get("timeout")),
		Rules:   l.rules(f.get("outcomes"), answered, "done", "retry", "fail", "verify"),
		Output:  l.value(f.value("output"), answered),
		Verify:  l.verify(f.get("verify"), scope),
		Pages:   l.pages(f.get("pages"), answered),
	}
	s.Poll = l.poll(f.value("poll"), s.Request.Target, answered)
	s.OutputIsRead = l.outputIsRead(f, scope, s.Request.OnlyReads())
	switch mode := l.choice(f.get("idempotency"), "idempotency", "header", "natural", "none"); {
	case mode == "header":
		s.Idempotency = worker.Keyed
	case mode == "natural", mode == "" && s.Request.Method != http.MethodPost && s.Request.Method != http.MethodPatch:
		s.Idempotency = worker.Natural
	}
	if s.Verify == nil && slices.ContainsFunc(s.Rules, func(r expr.Rule) bool { return r.Then == verdict.Verify }) {
		l.fail(f.get("outcomes"), "a rule says verify, but the step has no verify", "add verify: with http, found and absent")
	}
	if s.Request.AsBytes && s.Pages != nil {
		f.forbid("read_as", "a file is one answer; remove one of the two", "pages")
	}
	if s.Request.Target == nil {
		return worker.Call{}, false
	}
	return s.Call(), s.Request.OnlyReads()
}

// outputIsRead returns a test of whether anything depends on this step's output, to be called once
// the later steps have loaded. The default result depends on a last step that only reads.
func (l *loader) outputIsRead(f fields, scope expr.Scope, onlyReads bool) func() bool {
	if f.what == "undo" {
		return nil
	}
	operation, step := len(l.file.Operations), len(scope.Steps)
	return func() bool {
		op := &l.file.Operations[operation]
		reads := func(v *expr.Value) bool { return v.MayRead(op.Steps[step].Name) }
		isResult := step == len(op.Steps)-1 && l.sources[operation].result == nil
		return onlyReads && isResult || slices.ContainsFunc(l.expressions[operation], reads)
	}
}

func (l *loader) verify(n *yaml.Node, scope expr.Scope) *httpstep.Verify {
	if n == nil {
		return nil
	}
	f, answered := l.fields(n, "verify", "http", "found", "absent", "output", "settle", "pages"), scope.With(answerNames)
	return &httpstep.Verify{
		Request: l.request(f.need("http", "add the request that looks for the call's effect"), scope),
		Found:   l.condition(f.need("found", "say which answer proves that the call took effect, such as found: status == 200"), answered),
		Absent:  l.condition(f.get("absent"), answered),
		Output:  l.value(f.value("output"), answered),
		Settle:  l.durationOrZero(f.get("settle")),
		Pages:   l.pages(f.get("pages"), answered),
	}
}

func (l *loader) poll(n *yaml.Node, target *httpsend.Target, answered expr.Scope) *httpstep.Poll {
	if n == nil {
		return &httpstep.Poll{Unasked: true}
	}
	if n.ShortTag() == "!!bool" {
		if !l.flag(n, false) {
			return nil
		}
		return &httpstep.Poll{}
	}
	f := l.fields(n, "poll", "until", "timeout", "interval", "url", "path", "args")
	p := &httpstep.Poll{Until: l.condition(f.get("until"), answered), Timeout: l.duration(f.get("timeout")), Interval: l.duration(f.get("interval"))}
	if f.get("url") != nil {
		f.forbid("url", "keep url for an address in the answer, or path and args to make one", "path", "args")
		p.URL = l.link(f.get("url"), answered, "write path: /jobs/{id} and args: {id: ...}, which escapes it")
	} else if f.get("path") != nil || f.get("args") != nil {
		p.Page = l.pollPage(f, target, answered)
	}
	return p
}

func (l *loader) pollPage(f fields, target *httpsend.Target, answered expr.Scope) *httpstep.Template {
	const hint = "write a path such as /jobs/{id}, and give id under args"
	at := f.need("path", hint)
	path, err := httpsend.ParsePath(l.text(at))
	if err != nil {
		l.fail(at, err.Error(), hint)
		return nil
	}
	args := l.mapValue(f.get("args"), answered)
	l.matchPathArgs(f, path, args)
	return &httpstep.Template{Target: target, Method: http.MethodGet, Path: path, Args: args}
}

// link reads an address that is fetched as it is, so no text from a message may be in it.
func (l *loader) link(n *yaml.Node, answered expr.Scope, hint string) *expr.Value {
	v := l.value(n, answered)
	if v != nil && v.Reads(^(answerNames | expr.CallKey)) {
		l.fail(n, "an address can read only the answer and callKey, since other text could lead anywhere on the target", hint)
	}
	return v
}

func (l *loader) pages(n *yaml.Node, answered expr.Scope) *httpstep.Pages {
	switch {
	case n == nil:
		return &httpstep.Pages{Unasked: true}
	case n.Kind == yaml.ScalarNode && l.flag(n, false):
		return &httpstep.Pages{}
	case n.Kind == yaml.ScalarNode:
		return nil
	}
	f := l.fields(n, "pages", "next", "items", "limit")
	p := &httpstep.Pages{Items: l.value(f.get("items"), answered), Limit: l.count(f.get("limit"))}
	next := f.get("next")
	if next == nil {
		return p
	}
	f.need("items", "say where a page has its items, such as items: response.value")
	if next.Kind == yaml.MappingNode {
		p.Next = l.value(next, answered)
	} else {
		p.Next = l.link(next, answered, "write the query parameters that change, as in next: {cursor: response.cursor}")
	}
	return p
}
