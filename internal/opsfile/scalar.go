package opsfile

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/semel/semel/internal/opsfile/expr"
)

// scalar returns a single value's text as written, and whether there is one.
func (l *loader) scalar(n *yaml.Node) (string, bool) {
	switch {
	case n == nil:
		return "", false
	case n.Kind != yaml.ScalarNode:
		l.fail(n, "a single value goes here, not a list or a map", "put double quotes around text that starts with { or [")
		return "", false
	}
	return strings.TrimSpace(n.Value), true
}

func (l *loader) text(n *yaml.Node) string {
	text, _ := l.scalar(n)
	return text
}

func (l *loader) choice(n *yaml.Node, what string, choices ...string) string {
	text, ok := l.scalar(n)
	i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, text) })
	if i >= 0 {
		return choices[i]
	}
	if ok {
		l.fail(n, fmt.Sprintf("%s cannot be %q", what, text), expr.Suggest(text, choices))
	}
	return ""
}

func (l *loader) flag(n *yaml.Node, absent bool) bool {
	if n == nil {
		return absent
	}
	value := absent
	if err := n.Decode(&value); err != nil {
		l.fail(n, "this must be true or false", "write it without quotes")
	}
	return value
}

func (l *loader) count(n *yaml.Node) int {
	text, ok := l.scalar(n)
	count, err := strconv.ParseInt(text, 10, 32)
	if ok && (err != nil || count < 1) {
		l.fail(n, "this must be a whole number, 1 or more", "leave the key out for the default")
	}
	return int(count)
}

var days = regexp.MustCompile(`^(\d+(?:\.\d+)?)d(.*)$`)

// parseDuration reads Go's durations, with days in front: 90d, 1d12h.
func parseDuration(text string) (time.Duration, bool) {
	text = strings.ReplaceAll(text, " ", "")
	if m := days.FindStringSubmatch(text); m != nil {
		n, _ := strconv.ParseFloat(m[1], 64) // too many digits give an infinity, which is refused below
		text = strconv.FormatFloat(n*24, 'f', -1, 64) + "h" + m[2]
	}
	d, err := time.ParseDuration(text)
	return d, err == nil && d >= 0
}

// durationOrZero reads a written zero as 1ns, since 0 tells the worker to use its default.
func (l *loader) durationOrZero(n *yaml.Node) time.Duration {
	text, present := l.scalar(n)
	if !present {
		return 0
	}
	d, ok := parseDuration(text)
	if !ok {
		l.fail(n, "this is not a duration", "write a number and a unit, such as 500ms, 30s, 15m, 24h or 90d")
		return 0
	}
	return max(d, time.Nanosecond)
}

func (l *loader) duration(n *yaml.Node) time.Duration {
	d := l.durationOrZero(n)
	if d == time.Nanosecond {
		l.fail(n, "this duration must be more than zero", "leave the key out for the default")
	}
	return d
}

var jsonNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$`)

// literal reads an unquoted number, boolean or null. A number keeps its text.
func literal(n *yaml.Node) (value any, ok bool) {
	switch {
	case isNull(n):
		return nil, true
	case n.ShortTag() == "!!bool":
		return strings.EqualFold(n.Value, "true"), true
	case n.Style == 0 && jsonNumber.MatchString(n.Value):
		return json.Number(n.Value), true
	}
	return nil, false
}

// declared returns the target or database that n names, or nil. hint is for a file that has none.
func declared[T any](l *loader, n *yaml.Node, all map[string]*T, what, hint string) *T {
	name, named := l.scalar(n)
	if named && all[name] == nil {
		if len(all) > 0 {
			hint = expr.Suggest(name, slices.Sorted(maps.Keys(all)))
		}
		l.fail(n, "there is no "+what+" named "+name, hint)
	}
	return all[name]
}
