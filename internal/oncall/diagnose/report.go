package diagnose

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"time"

	"github.com/semel/semel/internal/cause"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
)

const (
	mostRepeated = 10
	// reportSlices cuts the period up, so that no snapshot lasts as long as the report.
	reportSlices = 20
	progressStep = 5000
)

// A Period says what a report covers.
type Period struct {
	// Operation is empty for all.
	Operation string
	// Until is now by default, and Since a day before Until.
	Since, Until time.Time
	// Progress, if set, is told now and then how many arrivals have been read.
	Progress func(arrivals int)
}

// Figures are the report on a period. The lists are never nil.
type Figures struct {
	Scope      string             `json:"scope"`
	Since      time.Time          `json:"since"`
	Until      time.Time          `json:"until"`
	Operations []OperationFigures `json:"operations"`
	Causes     []CauseCount       `json:"causes"`
	// Workflows has the most duplicates first.
	Workflows    []WorkflowCount `json:"workflows"`
	MostRepeated []RepeatedKey   `json:"mostRepeated"`
}

// OperationFigures follow one operation from events to effects.
type OperationFigures struct {
	Operation string `json:"operation"`
	// Events, Triggers and Runs count the different ids that the arrivals name.
	Events   int `json:"events"`
	Triggers int `json:"triggers"`
	Runs     int `json:"runs"`
	// Arrivals are Intents and Duplicates, and Conflicts are among the duplicates.
	Arrivals   int `json:"arrivals"`
	Intents    int `json:"intents"`
	Duplicates int `json:"duplicates"`
	Conflicts  int `json:"conflicts"`
	// The rest is how the intents that first arrived in the period stand now.
	// Effects are the steps and loop items that are done and not undone.
	// Superseded intents are among the completed.
	Attempts    int `json:"attempts"`
	Effects     int `json:"effects"`
	Completed   int `json:"completed"`
	Superseded  int `json:"superseded"`
	Observed    int `json:"observed"`
	NeedsPerson int `json:"needsPerson"`
}

// A WorkflowCount is how many duplicates of one cause a version of a workflow sent.
type WorkflowCount struct {
	Workflow string      `json:"workflow"`
	Version  string      `json:"workflowVersion"`
	Cause    cause.Cause `json:"cause"`
	Count    int         `json:"count"`
}

// A RepeatedKey is an intent with its duplicates in the period.
type RepeatedKey struct {
	Ref
	Duplicates int `json:"duplicates"`
}

// Report reads every arrival of a period that retention has kept.
func Report(ctx context.Context, l *ledger.Ledger, p Period) (*Figures, error) {
	operations, now, err := selectOperations(ctx, l, p.Operation)
	if err != nil {
		return nil, err
	}
	until := cmp.Or(p.Until, now).UTC()
	since := cmp.Or(p.Since, until.Add(-24*time.Hour)).UTC()
	if err := checkPeriod(since, until); err != nil {
		return nil, err
	}
	r := &reportBuilder{
		Figures:  Figures{Scope: l.Scope, Since: since, Until: until, Operations: make([]OperationFigures, len(operations))},
		progress: p.Progress, seed: maphash.MakeSeed(), ids: map[uint64]struct{}{}, byName: map[string]*OperationFigures{},
		causes: map[cause.Cause]*CauseCount{}, workflows: map[WorkflowCount]int{}, keys: map[Ref]int{},
	}
	for i, op := range operations {
		r.Operations[i].Operation, r.byName[op.Name] = op.Name, &r.Operations[i]
	}
	slice := until.Sub(since)/reportSlices + time.Second
	for from := since; from.Before(until); from = from.Add(slice) {
		to := slices.MinFunc([]time.Time{from.Add(slice), until}, time.Time.Compare)
		if err := l.Period(ctx, names(operations), from, to, r.begun, r.repeated); err != nil {
			return nil, err
		}
	}
	return r.figures(), nil
}

// A reportBuilder adds up the arrivals of a period.
type reportBuilder struct {
	Figures
	progress func(int)
	read     int
	// ids holds hashes, which take a fraction of the room and all but never collide.
	seed      maphash.Seed
	ids       map[uint64]struct{}
	byName    map[string]*OperationFigures
	causes    map[cause.Cause]*CauseCount
	workflows map[WorkflowCount]int
	keys      map[Ref]int
}

func (r *reportBuilder) arrived(operation, eventID string, run cause.Run) *OperationFigures {
	op := r.byName[operation]
	distinct := func(counter *int, kind, within, id string) {
		sum := maphash.Comparable(r.seed, [...]string{operation, kind, within, id})
		if _, seen := r.ids[sum]; id != "" && !seen {
			r.ids[sum] = struct{}{}
			*counter++
		}
	}
	distinct(&op.Events, "event", "", eventID)
	distinct(&op.Triggers, "trigger", run.Workflow, run.Trigger)
	distinct(&op.Runs, "run", run.Workflow, run.ID)
	op.Arrivals++
	r.read++
	if r.read%progressStep == 0 && r.progress != nil {
		r.progress(r.read)
	}
	return op
}

func (r *reportBuilder) begun(i ledger.Begun) {
	op := r.arrived(i.Operation, i.EventID, cause.ReadRun(i.Origin.Correlation))
	op.Intents++
	switch {
	case i.Observed:
		op.Observed++
	case machine.State(i.Standing) == machine.Completed:
		op.Completed++
		if i.Superseded {
			op.Superseded++
		}
	case slices.Contains(ledger.Parked, i.Standing):
		op.NeedsPerson++
	}
	called := map[slot]bool{}
	for _, a := range i.Attempts {
		if a.Kind == "call" {
			called[slot{a.Step, a.Item}] = true
		}
		if !a.Undo && a.Kind != "verify" && a.Kind != "poll" {
			op.Attempts++
		}
	}
	for _, s := range latest(i.Steps) {
		if s.Items != nil || s.State != machine.StepDone && s.State != machine.StepUndone {
			continue
		}
		// SQL that succeeds leaves no line in the journal.
		if !called[slot{s.Name, s.Item}] {
			op.Attempts++
		}
		if s.State == machine.StepDone && !s.NoEffect {
			op.Effects++
		}
	}
}

func (r *reportBuilder) repeated(a ledger.Repeated) {
	run := cause.ReadRun(a.Origin.Correlation)
	op := r.arrived(a.Operation, a.EventID, run)
	op.Duplicates++
	if a.Conflict != "" {
		op.Conflicts++
	}
	count(r.causes, cause.Cause(a.Cause), a.Overlapped, a.Conflict != "")
	r.workflows[WorkflowCount{Workflow: run.Workflow, Version: run.Version, Cause: cause.Cause(a.Cause)}]++
	r.keys[Ref{a.Operation, a.Key}]++
}

func (r *reportBuilder) figures() *Figures {
	f := r.Figures
	f.Causes, f.Workflows, f.MostRepeated = inOrder(r.causes), []WorkflowCount{}, []RepeatedKey{}
	for w, n := range r.workflows {
		w.Count = n
		f.Workflows = append(f.Workflows, w)
	}
	slices.SortFunc(f.Workflows, func(a, b WorkflowCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Workflow, b.Workflow), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Cause, b.Cause))
	})
	for key, n := range r.keys {
		f.MostRepeated = append(f.MostRepeated, RepeatedKey{key, n})
	}
	slices.SortFunc(f.MostRepeated, func(a, b RepeatedKey) int {
		return cmp.Or(cmp.Compare(b.Duplicates, a.Duplicates), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Key, b.Key))
	})
	f.MostRepeated = f.MostRepeated[:min(len(f.MostRepeated), mostRepeated)]
	return &f
}
