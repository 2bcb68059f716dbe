package opsfile

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Variables are expanded under targets and databases only. Anywhere else, ${NAME} would be
// sent or stored as those very characters, so it is a mistake.

// refused is put in the FootComment of a node with such a variable, so that fail reports nothing more about it.
const refused = "refused for a variable"

var (
	// reference also matches its relatives: ${NAME:-x}, ${body.id} and ${{ secrets.NAME }}.
	reference = regexp.MustCompile(`\$?\$\{\{? *[A-Za-z_][^{}'"\n]*\}+`)
	// sqlPiece matches what in SQL may look like a reference and is none: a comment, or
	// the opening of a dollar quote. It matches strings, so that those are not looked for in one.
	sqlPiece = regexp.MustCompile(`(?s)'[^']*'|--[^\n]*|/\*.*?\*/|\$\w*\$`)
)

// A place is a part of the file with its own rule for ${NAME}.
type place int

const (
	inFile place = iota
	inOperations
	inFields // of an operation, a step or an undo
	inSQL
	inSchema
	inValue
	// inProse is text that is expanded, or that nothing reads.
	inProse
)

// member returns the place of a map's member.
func (p place) member(name string, value *yaml.Node) place {
	defined := p == inFile || p == inFields
	switch {
	case p == inFile && (name == "targets" || name == "databases"), defined && (name == "description" || strings.HasPrefix(name, "x-")):
		return inProse
	case p == inSchema && value.Kind == yaml.ScalarNode && slices.Contains([]string{"title", "description", "$comment"}, name):
		return inProse
	case p == inFile && name == "operations":
		return inOperations
	case p == inOperations, p == inFields && (name == "steps" || name == "undo"):
		return inFields
	case p == inFields && name == "sql":
		return inSQL
	case p == inFields && name == "schema", p == inSchema:
		return inSchema
	}
	return inValue
}

// withoutVariables notes each ${NAME} in n, and returns n with each $${NAME} as
// the text ${NAME}. It copies, since a target may use the same anchor.
func (l *loader) withoutVariables(n *yaml.Node, at place) *yaml.Node {
	if at == inProse {
		return n
	}
	plain := *n
	plain.Content = slices.Clone(n.Content)
	for i, child := range n.Content {
		inner := at
		if n.Kind == yaml.MappingNode && i%2 == 1 && n.Content[i-1].ShortTag() != "!!merge" {
			inner = at.member(n.Content[i-1].Value, child)
		}
		plain.Content[i] = l.withoutVariables(child, inner)
	}
	if !strings.Contains(n.Value, "${") {
		return &plain
	}
	var stray, hint string
	if at == inSQL {
		stray = reference.FindString(withoutComments(n.Value))
		hint = fmt.Sprintf("write the value itself, or use @name and args; for these very characters, write '$' || '%.80s'", strings.TrimLeft(stray, "$"))
	} else {
		plain.Value = reference.ReplaceAllStringFunc(n.Value, func(text string) string {
			if !strings.HasPrefix(text, "$$") {
				stray = cmp.Or(stray, text)
			}
			return text[1:]
		})
		hint = fmt.Sprintf("put a setting or a secret in a target's url, headers or auth, and join values with +; for these very characters, write $%.80s", stray)
	}
	if stray != "" {
		l.fail(n, fmt.Sprintf("%.80s would stay as it is written: ${NAME} is expanded under targets and databases only", stray), hint)
		plain.Value, plain.FootComment = n.Value, refused
	}
	return &plain
}

// withoutComments also leaves out the marks of dollar quotes.
func withoutComments(sql string) string {
	return sqlPiece.ReplaceAllStringFunc(sql, func(piece string) string {
		if piece[0] == '\'' {
			return piece
		}
		return " "
	})
}
