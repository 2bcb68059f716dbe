package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/semel/semel/internal/cause"
	"github.com/semel/semel/internal/ledger"
)

// An arrivalSample finds each arrival's cause, and keeps the arrivals worth showing.
type arrivalSample struct {
	*cause.History
	causes    map[cause.Cause]*CauseCount
	conflicts int
	// latest is a ring of those that are not in kept.
	kept, latest []Arrival
	passed       int
}

func (s *arrivalSample) add(row ledger.Arrival) {
	seen := cause.See(row.Origin)
	f, run := s.Add(seen), seen.Run
	a := Arrival{
		N: row.N, ArrivedAt: row.ArrivedAt.UTC(), Cause: f.Cause, Overlapped: f.Overlapped, Evidence: s.Evidence(&seen, f),
		Like: f.Like + 1, Advice: advise(f.Cause, f.Overlapped), Conflict: row.Conflict,
		Source: seen.Source, Sequence: seen.Sequence, MessageID: seen.MessageID, SentAt: seen.SentAt.UTC(),
		Workflow: run.Workflow, WorkflowVersion: run.Version, Trigger: run.Trigger, Run: run.ID, RunStart: run.Start,
		ResubmitOf: run.ResubmitOf, Action: run.Action, Iteration: run.Iteration,
	}
	notable := s.Count() <= shownArrivals
	if f.Cause != cause.First {
		notable = count(s.causes, f.Cause, f.Overlapped, row.Conflict != "") == 1 || notable
	}
	if row.Conflict != "" {
		a.Advice = cause.ConflictAdvice
		s.conflicts++
		notable = notable || s.conflicts <= shownArrivals
	}
	switch {
	case notable:
		s.kept = append(s.kept, a)
		return
	case s.passed < shownArrivals:
		s.latest = append(s.latest, a)
	default:
		s.latest[s.passed%shownArrivals] = a
	}
	s.passed++
}

func (e *Explanation) addArrivals(s *arrivalSample, m mask) {
	e.Arrivals = slices.Concat(s.kept, s.latest)
	slices.SortFunc(e.Arrivals, func(a, b Arrival) int { return cmp.Compare(a.N, b.N) })
	if len(e.Arrivals) < s.Count() {
		e.note("%d of %d arrivals are shown: the first %d, the latest %[3]d, the first of each cause and the first %[3]d conflicts. The counts cover all.",
			len(e.Arrivals), s.Count(), shownArrivals)
	}
	for i := range e.Arrivals {
		a := &e.Arrivals[i]
		a.Evidence, a.MessageID = m.event(a.Evidence), m.event(a.MessageID)
		for _, id := range []*string{&a.Conflict, &a.Workflow, &a.WorkflowVersion, &a.Trigger, &a.Run, &a.ResubmitOf, &a.Action} {
			*id = m.ID(*id)
		}
		t := slices.IndexFunc(e.Chain, func(t Trigger) bool { return t.ID == a.Trigger })
		if t < 0 {
			t, e.Chain = len(e.Chain), append(e.Chain, Trigger{ID: a.Trigger})
		}
		runs := &e.Chain[t].Runs
		r := slices.IndexFunc(*runs, func(r ChainRun) bool { return r.ID == a.Run })
		if r < 0 {
			r, *runs = len(*runs), append(*runs, ChainRun{ID: a.Run, Workflow: a.Workflow, WorkflowVersion: a.WorkflowVersion})
		}
		(*runs)[r].Arrivals = append((*runs)[r].Arrivals, a.N)
	}
}

func advise(why cause.Cause, overlapped bool) string {
	if overlapped {
		return why.Advice() + cause.OverlapAdvice
	}
	return why.Advice()
}

// count adds a duplicate, and returns how many have had its cause.
func count(causes map[cause.Cause]*CauseCount, why cause.Cause, overlapped, conflict bool) int {
	c := causes[why]
	if c == nil {
		c = &CauseCount{Cause: why}
		causes[why] = c
	}
	c.Count++
	if overlapped {
		c.Overlapped++
	}
	if conflict {
		c.Conflicts++
	}
	return c.Count
}

func inOrder(causes map[cause.Cause]*CauseCount) []CauseCount {
	list := []CauseCount{}
	for _, why := range cause.All() {
		if c := causes[why]; c != nil {
			c.Advice = advise(why, c.Overlapped > 0)
			if c.Conflicts == c.Count {
				c.Advice = "A conflict. " + cause.ConflictAdvice
			} else if c.Conflicts > 0 {
				c.Advice = fmt.Sprintf("%d in conflict. %s For the rest: %s", c.Conflicts, cause.ConflictAdvice, c.Advice)
			}
			list = append(list, *c)
		}
	}
	return list
}
