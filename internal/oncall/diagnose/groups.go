package diagnose

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
)

const (
	// GroupSample is how many of the latest intents of each operation and reason a page sorts into groups.
	GroupSample = 300
	shownGroups = 20
)

// Seen is an intent as it was when a person chose it.
type Seen struct {
	Ref
	ID                          uuid.UUID
	Round                       int
	Stands                      string
	ArrivedAt                   time.Time
	Parked, Superseded, InDoubt bool
}

// A Group is the parked intents of one operation that failed alike at one step.
type Group struct {
	// ID stays the same for as long as the group has intents.
	ID              string
	Operation, Step string
	Undo            bool
	Reason          machine.Reason
	// Members are the latest first. OrMore says that older intents were not looked at.
	Members []Seen
	OrMore  bool
	// Error is that of the latest member, masked. LastAt is when the last of them failed.
	Error  string
	LastAt time.Time
}

// Count is how many it has.
func (g Group) Count() Capped { return Capped{len(g.Members), g.OrMore} }

// A GroupQuery selects groups. Sample is required.
type GroupQuery struct {
	Operation, Reason, ID string
	Sample                int
}

// Groups returns the largest groups, and how many more there are.
func (ps Policies) Groups(ctx context.Context, l *ledger.Ledger, q GroupQuery) (groups []Group, more int, err error) {
	standings, err := Filter{NeedsPerson: true, Reason: q.Reason}.standings()
	if err != nil {
		return nil, 0, err
	}
	operations, _, err := selectOperations(ctx, l, q.Operation)
	if err != nil {
		return nil, 0, err
	}
	parked, err := l.Troubled(ctx, names(operations), standings, q.Sample)
	if err != nil {
		return nil, 0, err
	}
	groups = slices.DeleteFunc(sortIntoGroups(parked, q.Sample), func(g Group) bool { return q.ID != "" && g.ID != q.ID })
	more = max(len(groups)-shownGroups, 0)
	groups = groups[:len(groups)-more]
	for n, g := range groups {
		groups[n].Error, err = ps.maskError(ctx, l, operations[slices.Index(names(operations), g.Operation)], g.Members[0].Key, g.Error)
		if err != nil {
			return nil, 0, err
		}
	}
	return groups, more, nil
}

func sortIntoGroups(parked []ledger.Troubled, sample int) []Group {
	type sampled struct {
		operation string
		standing  ledger.Standing
	}
	type groupKey struct {
		sampled
		step, pattern string
		undo          bool
	}
	slices.SortStableFunc(parked, func(a, b ledger.Troubled) int { return b.ArrivedAt.Compare(a.ArrivedAt) })
	read, byKey := map[sampled]int{}, map[groupKey]*Group{}
	for _, t := range parked {
		key := groupKey{sampled{t.Operation, t.Standing}, t.Failure.Step, pattern(t.Failure.Message), t.Failure.Undo}
		g := byKey[key]
		if g == nil {
			digest := sha256.Sum256(fmt.Appendf(nil, "%#v", []any{t.Operation, t.Standing, key.step, key.undo, key.pattern}))
			g = &Group{ID: hex.EncodeToString(digest[:8]), Operation: t.Operation, Step: key.step, Undo: key.undo, Reason: machine.Reason(t.Standing), Error: t.Failure.Message}
			byKey[key] = g
		}
		read[key.sampled]++
		stands := machine.Stand(machine.FailedFinal, &t.Failure, machine.Waiting{})
		g.Members = append(g.Members, Seen{Ref{t.Operation, t.Key}, t.ID, t.Round, stands, t.ArrivedAt, true, false, g.Reason == machine.OutcomeUnknown})
		if t.FinishedAt.After(g.LastAt) {
			g.LastAt = t.FinishedAt
		}
	}
	var groups []Group
	for key, g := range byKey {
		g.OrMore = read[key.sampled] >= sample
		groups = append(groups, *g)
	}
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Or(len(b.Members)-len(a.Members), cmp.Compare(a.ID, b.ID)) })
	return groups
}

// pattern is an error without what differs from one intent to the next: the words with a digit or an @,
// and the values that Postgres quotes. A status or an SQLSTATE stays.
func pattern(message string) string {
	var out strings.Builder
	between := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("@._-", r)
	}
	for rest, last := message, ""; rest != ""; {
		if _, after, closed := strings.Cut(rest, ")"); closed && strings.HasPrefix(rest, "=(") {
			rest = after
			continue
		}
		end := strings.IndexFunc(rest, between)
		if end < 0 {
			end = len(rest)
		}
		word := rest[:max(end, 1)]
		if !strings.ContainsAny(word, "0123456789@") || last == "answered" || last == "SQLSTATE" {
			out.WriteString(word)
		}
		if end > 0 {
			last = word
		}
		rest = rest[len(word):]
	}
	return out.String()
}

// Seen is the intent as it stands.
func (s Summary) Seen() Seen {
	return Seen{s.Ref, s.id, s.Round, s.stands, s.ArrivedAt, s.State == machine.FailedFinal && s.NeedsPerson, s.Superseded, s.Reason == machine.OutcomeUnknown}
}
