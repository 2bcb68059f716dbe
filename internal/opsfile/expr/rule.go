package expr

import "github.com/semel/semel/internal/verdict"

// A Rule says what an answer means when its condition holds.
type Rule struct {
	When *Value
	Then verdict.Verdict
}

// Match returns the first rule that holds, or the zero Rule, and the doubts that come before it.
func Match(rules []Rule, vars *Vars) (Rule, verdict.Doubts) {
	return verdict.First(rules, func(r Rule) (verdict.Verdict, bool, error) {
		holds, err := As[bool](r.When, vars)
		return r.Then, holds, err
	})
}
