package httpstep

import (
	"regexp"
	"strings"

	"github.com/semel/semel/internal/httpsend"
	"github.com/semel/semel/internal/opsfile/expr"
)

// This file finds how much of a paged list a step's expressions read, and so how many pages to fetch.

// aboutEveryItem matches a condition that one more item can make false.
var aboutEveryItem = regexp.MustCompile(`\.all\(|![^=]`)

// These match expressions in their normal form.
const pathInResponse = `\bresponse\b((?:\.\??\w+|\[\??"[^"]*"\])*)`

var (
	useOfResponse  = regexp.MustCompile(pathInResponse + `(\(?)`)
	useOfFirstItem = regexp.MustCompile(pathInResponse + `(\[\??0\]|\.size\(\) (>|==|!=) 0\b)|size\(` + pathInResponse + `\) (>|==|!=) 0\b`)
	useOfLink      = regexp.MustCompile(`nextLink|__next|headers(\.\??|\[\??")(?i:link)\b`)
)

// itemsRead is how many items of a list can change what the step does: none, the first, or all.
// A step whose output has the link does its own paging, and needs none.
func (s *Step) itemsRead(member string) int {
	if s.Output != nil && useOfLink.MatchString(s.Output.String()) {
		return 0
	}
	values := []*expr.Value{s.Output}
	for _, rule := range s.Rules {
		values = append(values, rule.When)
	}
	if s.Poll != nil {
		values = append(values, s.Poll.Until)
	}
	return itemsReadBy(member, values...)
}

func itemsReadBy(member string, values ...*expr.Value) (needed int) {
	for _, v := range values {
		if v == nil || !v.Reads(expr.Response) {
			continue
		}
		rest := useOfFirstItem.ReplaceAllString(v.String(), "")
		if rest != v.String() {
			needed = 1
		}
		for _, use := range useOfResponse.FindAllStringSubmatch(rest, -1) {
			members, isCall := use[1], use[2] != ""
			if strings.Trim(members, `.?[]"d`) == "" || isCall || strings.Contains(members, member) {
				return httpsend.AllItems
			}
		}
	}
	return needed
}
