package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
)

func (e *Explanation) status(s *ledger.Story, records []*machine.StepRecord) string {
	external := len(records) == 1 && records[0].External
	switch {
	case s.Observed:
		return "It was only observed: the workflow did the work itself, and semel ran nothing."
	case s.Superseded:
		return superseded(e.SupersededBy)
	case s.State == machine.Completed:
		return "It has completed. A duplicate gets the stored result and has no effect."
	case s.State == machine.FailedFinal && s.Holds:
		return parked(s, records) + " Later intents of its entity wait until it is resolved."
	case s.State == machine.FailedFinal:
		return parked(s, records)
	case e.WaitsFor != nil:
		return fmt.Sprintf("It waits in its entity's line, which %s %s heads.", e.WaitsFor.Operation, e.WaitsFor.Key)
	case s.Fence != 0:
		return "A worker has it, under a lease that lasts until " + s.DueAt.UTC().Format(time.RFC3339) + "."
	case external && records[0].Do.InFlight:
		return "Its work is done outside semel, under a claim that lasts until " + records[0].Do.Deadline.UTC().Format(time.RFC3339) + "."
	case e.Paused && e.Waiting != nil:
		return e.Waiting.sentence() + " Its operation is paused, so it goes on only after `semel resume`."
	case e.Paused:
		return "Its operation is paused. It runs after `semel resume`."
	case external && s.State == machine.InProgress:
		return "Its work is done outside semel, and it waits for the next claim."
	case !s.MisfitSince.IsZero():
		return "The operation's steps no longer fit what it has done. It waits for a replica whose steps do."
	case e.Waiting != nil && s.DueAt.After(s.ReadAt):
		return e.Waiting.sentence()
	case s.Outage.Target != "" && s.DueAt.After(s.ReadAt):
		return "Its next call waits for " + s.Outage.Target + ", which keeps failing. The wait spends no attempts, and ends by itself once a probe is answered."
	case s.Undoing != nil:
		return "A step failed, and those before it are being undone. It is due at " + e.DueAt.Format(time.RFC3339) + "."
	}
	return "It is due at " + e.DueAt.Format(time.RFC3339) + ", when any running worker takes it."
}

func superseded(by *Mark) string {
	switch {
	case by == nil:
		return "A newer version of its entity had completed, so nothing ran."
	case by.Gone:
		return "Version " + by.Version + " of its entity had taken effect, so nothing ran."
	case by.Key == "":
		return "A person had set its entity's version to " + by.Version + ", which is newer, so nothing ran."
	}
	return fmt.Sprintf("Version %s of its entity had taken effect, by %s %s, so nothing ran.", by.Version, by.Operation, by.Key)
}

// rolledBack reports whether an unknown outcome is that of SQL, whose answer could not be judged.
func rolledBack(s *ledger.Story, records []*machine.StepRecord) bool {
	endedInSQL := len(s.Attempts) > 0 && s.Attempts[len(s.Attempts)-1].Kind == "sql"
	return s.Failure.Reason == machine.OutcomeUnknown && endedInSQL && !slices.ContainsFunc(records, uncertain)
}

func uncertain(r *machine.StepRecord) bool {
	return !r.Void && (r.Do.Uncertain() || r.Undo.Uncertain())
}

func parked(s *ledger.Story, records []*machine.StepRecord) string {
	f, what := s.Failure, failedPart(s.Failure)
	if rolledBack(s, records) {
		return "The answer to " + what + " could not be judged, so it was rolled back and had no effect. Correct the rule that the error names, then retry."
	}
	switch f.Reason {
	case machine.Cancelled:
		return "A person cancelled it."
	case machine.TooLarge:
		return "It grew too large before " + what + ". What it has done stands."
	case machine.Undone:
		return undone(records) + " It runs again only if someone retries it."
	case machine.VersionConflict:
		return "It was stopped because its version may be older than its entity's. The error says why, and what settles it."
	case machine.OutcomeUnknown:
		return "Nobody knows whether " + what + " took effect. Look at the target before you decide."
	case machine.AttemptsExhausted:
		return "Every attempt at " + what + " failed."
	case machine.OutputFailed:
		return "No output or result could be made after " + what + ". Correct the expression, then retry."
	case machine.UndoFailed:
		return "It is half undone, because " + what + " failed."
	case machine.DefinitionChanged:
		return "The operation's steps or key have changed under it."
	case machine.TimedOut:
		return "No signal came in time for " + what + "."
	}
	return "It failed for good at " + what + "."
}

// undone says what a person's undo has reversed. Undoing stops at a step that has no undo.
func undone(records []*machine.StepRecord) string {
	var reversed, standing []string
	for _, r := range records {
		switch {
		case r.State == machine.StepUndone:
			reversed = append(reversed, r.Name)
		case r.State == machine.StepDone && !r.Void && !r.NoEffect && r.Items == nil:
			standing = append(standing, r.Name)
		}
	}
	text := "A person asked for an undo, but nothing was undone."
	if reversed != nil {
		text = "A person had it undone, which reversed " + strings.Join(slices.Compact(reversed), ", ") + "."
	}
	if standing != nil {
		text += fmt.Sprintf(" What %s did still stands, since %s cannot be undone.", strings.Join(slices.Compact(slices.Clone(standing)), ", "), standing[len(standing)-1])
	} else if reversed == nil {
		text += " No step had finished with an effect."
	}
	return text
}

func failedPart(f *machine.Failure) string {
	if f.Step == "" {
		return "the work"
	}
	what := "step " + f.Step
	// Items that commit together fail together, whichever of them was at fault.
	if f.Item != machine.WholeStep && f.Items == 0 {
		what = fmt.Sprintf("item %d of %s", f.Item, what)
	}
	if f.Undo {
		what = "the undo of " + what
	}
	return what
}

// options puts into words the decisions that the machine would accept.
func options(s *ledger.Story, records []*machine.StepRecord, env machine.Env) []Option {
	options := []Option{}
	for _, as := range s.Intent(nil, s.Row).Options(env) {
		options = append(options, Option{string(as), when(as, s, records)})
	}
	return options
}

// when says in what case a person should choose a decision.
func when(as machine.Resolution, s *ledger.Story, records []*machine.StepRecord) string {
	switch {
	case as == machine.AsCancel:
		return "nothing more should happen; what has been done stays"
	case as == machine.AsRun:
		return "it should run whatever its version, although it may overwrite newer data"
	case as == machine.AsCorrect:
		return "the output that a person gave with done was wrong; work goes on with the right one"
	case s.Observed:
		return "the workflow did not do the work after all, and semel should run it"
	case s.IsWaiting():
		return "the wait should end now; work goes on after it"
	case s.State != machine.FailedFinal:
		return "all of the work was done by hand"
	}
	f, what := s.Failure, failedPart(s.Failure)
	unknown := f.Reason == machine.OutcomeUnknown && !rolledBack(s, records)
	switch {
	case as == machine.AsDone && f.Step == "":
		return "all of the work did happen, or was done by hand"
	case as == machine.AsDone:
		return what + " did happen, or was done by hand; work goes on after it"
	case as == machine.AsUndo && f.Undo:
		return what + " should be tried again, and the undoing go on"
	case as == machine.AsUndo && unknown:
		return what + " did not happen, and the finished steps should be reversed"
	case as == machine.AsUndo:
		return "the finished steps should be reversed, as far back as each has an undo"
	case unknown:
		return what + " did not happen; it is tried again with the same call key"
	case f.Reason == machine.DefinitionChanged:
		return "the steps have been restored, or it should run all the same"
	case f.Reason == machine.VersionConflict:
		return "the setting or the entity's version has been put right; its version is judged again"
	case f.Reason == machine.TimedOut:
		return "it should wait once more, for as long again; what does not stand runs again"
	case f.Reason == machine.Undone:
		return "it should run after all; what does not stand runs again"
	}
	return "the cause has been put right; what does not stand runs again"
}

// Offers reports whether a decision is among those that the intent would accept.
func (e *Explanation) Offers(as string) bool {
	return slices.ContainsFunc(e.Next, func(o Option) bool { return o.As == as })
}

// needs names what the output of a done must hold. byStep has the paths that later steps read.
func (e *Explanation) needs(f *machine.Failure, byStep map[string][]string) (needs []string) {
	if e.Waiting != nil {
		f = &machine.Failure{Step: e.Waiting.Step}
	} else if !e.NeedsPerson || !e.Offers("done") || f.Undo {
		return nil
	}
	for _, path := range byStep[f.Step] {
		needs = append(needs, strings.TrimSuffix("steps."+f.Step+"."+path, "."))
	}
	return needs
}
