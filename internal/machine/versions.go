package machine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/semel/semel/internal/envelope"
)

// Entity is how an intent's entity stands, as one operation sees it. It is zero for an intent with none.
type Entity struct {
	// Held says that some intent is in its line, perhaps this one.
	Held bool
	// Marks are those of every operation.
	Marks []Mark
	// Peers are the operations that share the line, this one included. Unless
	// Typed, that is only because none of them has an entity type.
	Peers []string
	Typed bool
	// Names are all that this operation has had.
	Names []string
	// Retired are the operations that are gone and never had a type. They may have been of this one's.
	Retired []string
	Format  envelope.VersionFormat
	// With neither of these, nobody has said whether letter case matters in the entity's id.
	CaseSensitive, IgnoreCase bool
}

// A kinship says whether two marks are about the same record in the target system.
type kinship int

const (
	sameRecord kinship = iota
	otherRecord
	// The rest may be either.
	unknownOperation
	otherOperation
	otherSpelling
)

func (e *Entity) kinship(m, own Mark) kinship {
	spelt := m.Spelling != "" && own.Spelling != ""
	switch {
	case m.NotFor != "" && slices.ContainsFunc(e.Peers, func(peer string) bool { return strings.Contains(m.NotFor, ","+peer+",") }):
		return otherRecord
	case m.Operation == "", slices.Contains(e.Retired, m.Operation):
		return unknownOperation
	case !slices.Contains(e.Peers, m.Operation), e.CaseSensitive && spelt && m.Spelling != own.Spelling:
		return otherRecord
	case m.Operation != own.Operation && !e.Typed && !slices.Contains(e.Names, m.Operation):
		return otherOperation
	case e.CaseSensitive && !m.Exact && !spelt, !e.CaseSensitive && !e.IgnoreCase && m.Spelling != own.Spelling:
		return otherSpelling
	}
	return sameRecord
}

// excuse returns m so that it no longer bars own's operation. It may be another type's, so it must stay.
func excuse(m, own Mark) Mark {
	m.NotFor = cmp.Or(m.NotFor, ",") + own.Operation + ","
	return m
}

func (e *Entity) older(a, b Mark) (older, known bool) {
	return e.Format.Older(envelope.Version{Text: a.Version, Trimmed: a.Trimmed}, envelope.Version{Text: b.Version, Trimmed: b.Trimmed})
}

// covers reports whether a bars all that b does.
func (e *Entity) covers(a, b Mark) bool {
	older, known := e.older(a, b)
	return known && !older && !a.Open && (b.Observed || !a.Observed)
}

func sameIntent(a, b Mark) bool { return a.Operation == b.Operation && a.Key == b.Key }

// judge returns a mark that is certainly newer than own, or else why one may be.
// What was only observed supersedes work that has not begun, and stops no other.
func (e *Entity) judge(own Mark, begun bool) (newer *Mark, doubt string) {
	for _, m := range slices.Backward(e.Marks) {
		kin := e.kinship(m, own)
		older, known := e.older(own, m)
		switch {
		case kin == otherRecord, sameIntent(m, own), known && !older, m.Observed && begun:
		case kin == sameRecord && known:
			return &m, ""
		case !m.Observed:
			doubt = cmp.Or(doubt, e.doubt(kin, own, m))
		}
	}
	return nil, doubt
}

func (e *Entity) doubt(kin kinship, own, m Mark) string {
	const orRun = "; then retry it. To run it as things stand, resolve it as run"
	switch {
	case kin == otherOperation:
		return fmt.Sprintf("its version %s may be older than %s, which operation %s set for the same entity id. "+
			"Give both operations an entity_type, the same one if they change the same record"+orRun, own.Version, m.Version, m.Operation)
	case kin == otherSpelling && e.CaseSensitive:
		return fmt.Sprintf("its version %s may be older than %s, which was set before case_sensitive for this entity id in some letter case. "+
			"Put the entity's version right with `semel versions set`"+orRun, own.Version, m.Version)
	case kin == otherSpelling:
		return fmt.Sprintf("its version %s may be older than %s, which was set for an entity id that may differ in letter case. "+
			"Set case_sensitive to true if those are two records, and to false if they are one"+orRun, own.Version, m.Version)
	case kin == unknownOperation:
		return fmt.Sprintf("its version %s may be older than %s, and the ledger does not know which operation or entity_type that was for. "+
			"Put the entity's version right with `semel versions set`"+orRun, own.Version, m.Version)
	case e.Format == "":
		return fmt.Sprintf("whether its version %s is older than %s depends on how they are read. "+
			"Set version_format to label, number or time"+orRun, own.Version, m.Version)
	}
	return fmt.Sprintf("under version_format %s, its version %s has no certain order against %s, which is of another format or may have lost trailing zeros. "+
		"Put the entity's version right with `semel versions set`"+orRun, e.Format, own.Version, m.Version)
}

// with returns the marks once own has joined them. overruled says that a person
// had it run, which settles its order against those that it has none with.
func (e *Entity) with(own Mark, overruled bool) []Mark {
	marks := slices.DeleteFunc(slices.Clone(e.Marks), func(m Mark) bool {
		kin := e.kinship(m, own)
		_, known := e.older(own, m)
		return sameIntent(m, own) || kin == sameRecord && e.covers(own, m) ||
			overruled && !own.Open && !known && kin == sameRecord
	})
	for n, m := range marks {
		if _, known := e.older(own, m); overruled && !own.Open && !known && e.kinship(m, own) == unknownOperation {
			marks[n] = excuse(m, own)
		}
	}
	if slices.ContainsFunc(marks, func(m Mark) bool { return e.kinship(m, own) == sameRecord && e.covers(m, own) }) {
		return marks
	}
	return append(marks, own)
}

// Set returns the marks once a person has set the entity's version to own's, or
// cleared it with none, and those that this replaces.
func (e *Entity) Set(own Mark) (marks, replaced []Mark) {
	for _, m := range e.Marks {
		switch kin := e.kinship(m, own); {
		case kin == sameRecord, kin == otherSpelling && m.Spelling == "":
			replaced = append(replaced, m)
		case kin == unknownOperation:
			marks, replaced = append(marks, excuse(m, own)), append(replaced, m)
		default:
			marks = append(marks, m)
		}
	}
	if own.Version != "" {
		own.Exact = e.CaseSensitive
		marks = append(marks, own)
	}
	return marks, replaced
}

// mark is the one that the intent leaves on its entity.
func (i *Intent) mark() Mark {
	spelt := i.Origin.Spelling
	return Mark{
		Operation: i.Operation, Key: i.Key, Version: i.Version, Trimmed: !spelt.Zeros && HasFraction(i.Version), Spelling: spelt.Entity,
		Observed: i.Observed, Open: !i.closed(),
	}
}

// judgeVersion returns a mark that is certainly newer than the intent's, or else why one may be.
// With either, begun says whether an effect of the intent stands.
func (i *Intent) judgeVersion(env *Env) (newer *Mark, why string, begun bool) {
	if i.Version == "" || i.IgnoresVersions {
		return nil, "", false
	}
	if newer, why := env.Entity.judge(i.mark(), false); newer == nil && why == "" {
		return nil, "", false // This spares a long loop a walk through its records at each item.
	}
	begun = i.anyRecord((*record).stands)
	newer, why = env.Entity.judge(i.mark(), begun)
	return newer, why, begun
}

// mayBeBarred reports whether barred would end an intent that is not being undone.
func (i *Intent) mayBeBarred(env *Env) bool {
	newer, why, _ := i.judgeVersion(env)
	return newer != nil || why != ""
}

// barred ends an intent that is, or may be, older than its entity's version, and reports whether it did.
func (i *Intent) barred(env *Env) bool {
	if i.Undoing != nil {
		return false
	}
	newer, why, begun := i.judgeVersion(env)
	switch {
	case newer == nil && why == "":
		return false
	case newer != nil && !begun:
		i.Superseded, i.SupersededBy = true, &Mark{Operation: newer.Operation, Key: newer.Key, Version: newer.Version, Gone: newer.Gone}
		i.completeWith(nil, env)
		return true
	case newer != nil:
		why = fmt.Sprintf("a newer version, %s, took effect while this one was half done; undo it, cancel it, or resolve it as run", newer.Version)
	}
	i.park(&Failure{Reason: VersionConflict, Item: WholeStep, Message: excerpt(why)}, env)
	return true
}

// marksAfter returns the entity's marks once the intent's round has ended, it has left the line, or a person has confirmed a step.
func (i *Intent) marksAfter(e *Entity) []Mark {
	own := i.mark()
	own.Exact = e.CaseSensitive
	if i.State == Completed && !i.Superseded || i.anyRecord((*record).stands) {
		return e.with(own, i.IgnoresVersions)
	}
	return slices.DeleteFunc(slices.Clone(e.Marks), func(m Mark) bool { return sameIntent(m, own) })
}

// HasFraction reports whether a version can have trailing zeros that matter. Those of a time do not.
func HasFraction(version string) bool {
	return strings.Contains(version, ".") && !strings.Contains(version, ":")
}

// Bars reports whether a mark can bar the intents of the entity's operations.
func (e *Entity) Bars(m Mark) bool {
	return e.kinship(m, Mark{Operation: m.Operation, Spelling: m.Spelling}) != otherRecord
}
