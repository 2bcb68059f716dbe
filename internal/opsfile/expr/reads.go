package expr

import (
	"regexp"
	"slices"

	"cel.dev/cel-go/common/ast"
)

// A Member is a top-level member of a message's body, or one of its properties.
type Member struct {
	// Of is Body or Properties.
	Of   Names
	Name string
}

func (m Member) String() string { return pathText(m.Of, []string{m.Name}) }

// MessageReads lists the members that an expression reads by name, with repeats.
func (v *Value) MessageReads() []Member {
	env, err := environment()
	if err != nil || !v.Reads(Body|Properties) {
		return nil
	}
	// The compiled tree has been rewritten, so the text is parsed again.
	tree, issues := env.Parse(v.text)
	if issues.Err() != nil {
		return nil
	}
	return membersRead(tree.NativeRep().Expr())
}

func membersRead(e ast.Expr) (members []Member) {
	if of, name, _, ok := member(e); ok && named(of.AsIdent())&(Body|Properties) != 0 {
		return []Member{{named(of.AsIdent()), name}}
	}
	for _, child := range children(e) {
		members = append(members, membersRead(child)...)
	}
	return members
}

// These match an expression in its normal form.
var (
	memberOfResponse = regexp.MustCompile(`(^|[^\w.])response[.\[]`)
	testOfResponse   = regexp.MustCompile(`\bresponse(\.\?|\[\?| [=!]= null)|null [=!]= response\b|has\(response\.`)
)

// NeedsResponse reports whether v reads a member of response, and does not allow for response being null.
func (v *Value) NeedsResponse() bool {
	if v.kind == listKind || v.kind == mapKind {
		return slices.ContainsFunc(v.items, (*Value).NeedsResponse)
	}
	return v.Reads(Response) && memberOfResponse.MatchString(v.text) && !testOfResponse.MatchString(v.text)
}
