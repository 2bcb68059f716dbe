package opsfile

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
	"golang.org/x/net/http/httpguts"

	"github.com/semel/semel/internal/httpsend"
	"github.com/semel/semel/internal/opsfile/httpstep"
	"github.com/semel/semel/worker"
)

// A targetReader reads one target or database. Any of its values may be a secret, so no
// mistake quotes one.
type targetReader struct {
	*loader
	// what names it in a message.
	what string
	cfg  httpsend.Config
}

func (l *loader) readTargets(n *yaml.Node) {
	for _, e := range l.entries(n, "targets") {
		t := &targetReader{loader: l, what: "target " + e.name, cfg: httpsend.Config{Name: e.name, Headers: map[string]string{}, MaxAnswerBytes: l.opts.MaxAnswerBytes}}
		t.read(e.value)
		if l.opts.StandIns != nil {
			t.standIn()
		}
		l.file.targets[e.name] = httpstep.NewTarget(t.cfg)
	}
}

func (t *targetReader) read(n *yaml.Node) {
	f := t.fields(n, "target "+t.cfg.Name, "url", "auth", "headers", "timeout", "concurrency", "rate", "shared", "breaker", "idempotency_header", "idempotency_window",
		"cookies", "login", "csrf", "sign", "tls")
	address := f.need("url", "add url: https://HOST, or url: ${NAME} to take it from the environment")
	t.cfg.URL = t.url(address)
	t.cfg.Secrets.InURL(t.cfg.URL, t.variables(address))
	t.cfg.Timeout = t.duration(t.expand(f.get("timeout")))
	t.cfg.Pacing = t.pacing(f)
	t.cfg.IdempotencyWindow = t.duration(t.expand(f.get("idempotency_window")))
	if header := t.expand(f.get("idempotency_header")); header != nil {
		t.cfg.IdempotencyHeader = t.text(header)
		t.checkHeader(header, t.cfg.IdempotencyHeader)
	}
	for _, e := range t.entries(f.get("headers"), "headers") {
		name, value := t.header(e.key, e.value)
		t.cfg.Secrets.InHeader(name, value, t.variables(e.value))
	}
	t.cfg.Sessions, t.cfg.Signature, t.cfg.TLS = t.sessions(f), t.signature(f.get("sign")), t.tls(f.get("tls"))
	if auth := f.get("auth"); auth != nil {
		t.auth(auth)
	}
}

var variable = regexp.MustCompile(`\$\{([A-Za-z_]\w*)\}`)

// expand returns n with ${NAME} filled in, or nil if a variable is not set. It
// works on parsed values, so what a variable holds is never read as YAML.
func (t *targetReader) expand(n *yaml.Node) *yaml.Node {
	if n == nil || n.Kind != yaml.ScalarNode {
		return n
	}
	if strings.Contains(variable.ReplaceAllString(n.Value, ""), "${") {
		t.fail(n, "${ must be followed by a variable's name and }", "write ${NAME}; there are no defaults")
		return nil
	}
	expanded, complete := *n, true
	expanded.Value = variable.ReplaceAllStringFunc(n.Value, func(reference string) string {
		name := reference[2 : len(reference)-1]
		value, set := t.opts.LookupEnv(name)
		if !set && t.opts.StandIns != nil {
			complete = false
		} else if !set {
			complete = false
			t.unusable(n, "the environment variable "+name+" is not set", t.what+" needs it: export "+name+"=...")
		}
		return value
	})
	if !complete {
		return nil
	}
	return &expanded
}

// unusable notes something that this machine lacks, which a command that makes no calls can do without.
func (t *targetReader) unusable(n *yaml.Node, message, hint string) {
	t.cfg.Unusable = errors.New(message)
	if t.opts.AllowUnset {
		t.warn(n, message, hint)
	} else {
		t.fail(n, message, hint)
	}
}

// variables returns the values of the variables that n names.
func (t *targetReader) variables(n *yaml.Node) map[string]string {
	values := map[string]string{}
	if n != nil {
		for _, m := range variable.FindAllStringSubmatch(n.Value, -1) {
			value, _ := t.opts.LookupEnv(m[1]) // expand reports one that is not set.
			values[m[1]] = strings.TrimSpace(value)
		}
	}
	return values
}

// setting reads text that cannot be empty.
func (t *targetReader) setting(n *yaml.Node) string {
	text, ok := t.scalar(t.expandText(n))
	if ok && text == "" {
		message := "this is empty"
		if names := variable.FindString(n.Value); names != "" {
			message = names + " is empty"
		}
		t.cfg.Unusable = errors.New(message)
		if t.opts.AllowUnset && n.Value != "" {
			t.warn(n, message, "give it a value")
		} else {
			t.fail(n, message, "give it a value")
		}
	}
	return text
}

func (t *targetReader) url(n *yaml.Node) *url.URL {
	text := t.setting(n)
	if t.opts.StandIns != nil && text != "" && strings.HasPrefix(n.Value, "${") {
		text = standInURL(text)
	}
	u, err := httpsend.ParseURL(text)
	switch {
	case text == "":
	case errors.Is(err, httpsend.ErrUserInfo):
		t.fail(n, err.Error(), "use auth: {basic: {username: ..., password: ...}}")
	case err != nil:
		t.fail(n, err.Error(), "write it in full and without spaces, such as https://erp.example.com/api")
	default:
		return u
	}
	return &url.URL{}
}

func (t *targetReader) pacing(f fields) worker.Target {
	p := worker.Target{Concurrency: t.count(t.expand(f.get("concurrency"))), Shared: t.flag(f.get("shared"), false), Breaker: t.breaker(f.get("breaker"))}
	p.Rate, p.Per = t.rate(t.expand(f.get("rate")))
	return p
}

func (t *targetReader) breaker(n *yaml.Node) worker.Breaker {
	if n == nil || n.Kind == yaml.ScalarNode {
		return worker.Breaker{Off: !t.flag(n, true)}
	}
	f := t.fields(n, "breaker", "failures", "max_outage")
	return worker.Breaker{Failures: t.count(t.expand(f.get("failures"))), MaxOutage: t.duration(t.expand(f.get("max_outage")))}
}

// rate returns a whole number of calls, so 0.5/s is one in two seconds.
func (t *targetReader) rate(n *yaml.Node) (int, time.Duration) {
	text, present := t.scalar(n)
	if !present {
		return 0, 0
	}
	calls, unit, _ := strings.Cut(strings.ReplaceAll(text, " ", ""), "/")
	unit = cmp.Or(map[string]string{"sec": "s", "second": "s", "min": "m", "minute": "m", "hour": "h", "day": "d"}[unit], unit)
	period, ok := parseDuration(unit)
	if !ok {
		period, _ = parseDuration("1" + unit)
	}
	count, _ := strconv.ParseFloat(calls, 64)
	if !jsonNumber.MatchString(calls) || period <= 0 || count/period.Seconds() < 1/(365*24*time.Hour).Seconds() {
		t.fail(n, "this is not a rate", "write calls per time, such as 50/s, 600/m or 6000/5m")
		return 0, 0
	}
	whole := min(max(math.Floor(count), 1), math.MaxInt32)
	return int(whole), max(time.Duration(float64(period)*(whole/count)), 1)
}

func (t *targetReader) header(nameNode, valueNode *yaml.Node) (name, value string) {
	name = t.setting(nameNode)
	if name != "" {
		t.checkHeader(nameNode, name)
	}
	return name, t.setHeader(name, valueNode, "")
}

func (t *targetReader) setHeader(name string, n *yaml.Node, prefix string) string {
	value := t.setting(n)
	if !httpguts.ValidHeaderFieldValue(value) {
		t.fail(n, "a header cannot hold a line break or another control character", "check the value, or the variable that it comes from")
	}
	t.cfg.Headers[http.CanonicalHeaderKey(name)] = prefix + value
	return prefix + value
}
