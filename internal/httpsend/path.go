package httpsend

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/semel/semel/internal/envelope"
)

// A Path is a path, and perhaps a query, with {name} where an argument goes.
type Path struct {
	parts []pathPart
}

// A pathPart is escaped text, or else an argument.
type pathPart struct {
	text, arg string
	inQuery   bool
	// inQuotes says that the argument is inside an OData string literal.
	inQuotes bool
}

var (
	placeholder = regexp.MustCompile(`\{([\w-]+)\}`)
	// unsafe matches an escape, which stays, or a character that needs one.
	unsafe = regexp.MustCompile(`%[0-9A-Fa-f]{2}|[^\w\-.~!$&'()*+,;=:@/?]`)
)

// ParsePath reads a path such as /orders/{order}/lines.
func ParsePath(text string) (Path, error) {
	fixed := placeholder.ReplaceAllString(text, "x")
	route, _, _ := strings.Cut(fixed, "?")
	switch {
	case strings.Contains(route, "://") || strings.HasPrefix(route, "//"):
		return Path{}, errors.New("a path cannot name a host; that is the target's url")
	case strings.Contains(text, "${"):
		return Path{}, errors.New("${NAME} is expanded under targets and databases only")
	case strings.ContainsAny(fixed, "{}"):
		return Path{}, errors.New("braces in a path hold the name of an argument, and nothing else")
	case strings.Contains(fixed, "#"):
		return Path{}, errors.New("a path cannot have a #; write %23")
	case hasDotSegment(route):
		return Path{}, errors.New("a path cannot have a . or .. segment")
	}
	if route != "" && route[0] != '/' {
		text = "/" + text
	}
	var p Path
	inQuery, inQuotes := false, false
	args := placeholder.FindAllStringSubmatch(text, -1)
	for i, literal := range placeholder.Split(text, -1) {
		p.parts = append(p.parts, pathPart{text: unsafe.ReplaceAllStringFunc(literal, func(s string) string {
			if len(s) == 3 && s[0] == '%' {
				return s
			}
			return Escape(s)
		})})
		inQuery = inQuery || strings.Contains(literal, "?")
		inQuotes = inQuotes != ((strings.Count(literal, "'")+strings.Count(literal, "%27"))%2 == 1)
		if i < len(args) {
			p.parts = append(p.parts, pathPart{arg: args[i][1], inQuery: inQuery, inQuotes: inQuotes})
		}
	}
	return p, nil
}

// Args returns the names of the path's arguments.
func (p Path) Args() (names []string) {
	for _, part := range p.parts {
		if part.arg != "" {
			names = append(names, part.arg)
		}
	}
	return names
}

// An Arg is the value of a path's argument.
type Arg struct {
	Text string
	// IsOData says that Text is a quoted literal already.
	IsNumber, IsOData bool
	// Unfilled, if set, refuses the value everywhere but between quotes, where an empty one narrows the call too.
	Unfilled error
}

// An ArgError says why an argument cannot go in a path.
type ArgError struct {
	Name string
	Err  error
}

func (e *ArgError) Error() string { return fmt.Sprintf("{%s} in the path: %v", e.Name, e.Err) }

// ErrDotSegment is for arguments that together would lead to another resource.
var ErrDotSegment = errors.New("an argument makes a . or .. segment, which would leave its place in the path")

// Fill gives r its path, and the query that is written in that.
func (p Path) Fill(r *Request, argument func(name string) (Arg, error)) error {
	var b strings.Builder
	for _, part := range p.parts {
		b.WriteString(part.text)
		if part.arg == "" {
			continue
		}
		arg, err := argument(part.arg)
		if err != nil {
			return err
		}
		text, err := part.write(arg)
		if err != nil {
			return &ArgError{part.arg, err}
		}
		if arg.Unfilled != nil && !part.inQuotes {
			return arg.Unfilled
		}
		b.WriteString(Escape(text))
	}
	r.Path, r.Query, _ = strings.Cut(b.String(), "?")
	if hasDotSegment(r.Path) {
		return ErrDotSegment
	}
	return nil
}

func (part pathPart) write(arg Arg) (text string, err error) {
	text = arg.Text
	if arg.IsNumber && !part.inQuery {
		text, err = envelope.PlainNumber(text) // 3 and 3.0 name one resource
	}
	switch {
	case err != nil:
		return "", err
	case part.inQuotes && arg.IsOData:
		return text[1 : len(text)-1], nil
	case part.inQuotes:
		return strings.ReplaceAll(text, "'", "''"), nil
	case !part.inQuery && strings.TrimSpace(text) == "":
		return "", errors.New("it is blank, so the call would go to another resource")
	}
	return text, nil
}

func hasDotSegment(path string) bool {
	return slices.ContainsFunc(strings.Split(path, "/"), func(s string) bool { return s == "." || s == ".." })
}

// Escape leaves nothing that has a meaning anywhere in a URL. A space is %20,
// which unlike + means the same to every server.
func Escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func joinQuery(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "&" + b
}

// OData's options are written $filter, and not every server decodes a name.
var querySigns = strings.NewReplacer("+", "%20", "%24", "$")

func encodeQuery(values url.Values) string { return querySigns.Replace(values.Encode()) }
