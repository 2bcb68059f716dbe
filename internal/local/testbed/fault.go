package testbed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/semel/semel/internal/testhook"
	"github.com/semel/semel/worker"
)

// A FaultKind is a way for a run to go wrong.
type FaultKind string

// The kinds. The first two concern every message, and the others one place.
const (
	LaterCopy    FaultKind = "later copy"
	RacingCopies FaultKind = "racing copies"
	CrashBefore  FaultKind = "crash before"
	CrashAfter   FaultKind = "crash after"
	LostAnswer   FaultKind = "lost answer"
	LostCommit   FaultKind = "lost commit"
	// rerun is no fault. It gives other generated ids and times, which shows what differs between any two runs.
	rerun FaultKind = "rerun"
)

// A Fault is what goes wrong in one run. The zero value is a clean run.
type Fault struct {
	Kind FaultKind
	Place
	// Nth counts, from 1, the times that the run comes to the place.
	Nth int
	// lead is how far ahead a rerun's clock starts.
	lead time.Duration
}

func (f Fault) strikesAPlace() bool { return f.Nth > 0 }

// A Place is where a fault can strike. With no Step, it is a message's arrival.
type Place struct {
	Operation, Step string
	Undo            bool
	moment          moment
}

type moment int

const (
	atCall moment = iota
	// atEffect is a commit with an effect in it, and atProgress one that only records.
	atEffect
	atProgress
)

var faultsAt = map[moment][]FaultKind{
	atCall:     {CrashBefore, CrashAfter, LostAnswer},
	atEffect:   {CrashBefore, CrashAfter, LostCommit},
	atProgress: {LostCommit},
}

func (p Place) String() string {
	switch {
	case p.Step == "":
		return p.Operation + " (arrival)"
	case p.Undo:
		return p.Operation + "." + p.Step + " (undo)"
	}
	return p.Operation + "." + p.Step
}

// A striker notes the places that a run comes to, and strikes the run's fault. mu covers all fields.
type striker struct {
	mu     sync.Mutex
	fault  Fault
	struck bool
	// places are in the order of their first visit. done counts the SQL that has committed.
	places     []Place
	seen, done map[Place]int
	// toLose has a step's name for each answer to lose.
	toLose []string
}

// visit returns the fault to strike here, if any.
func (s *striker) visit(p Place) FaultKind {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seen[p] == 0 {
		s.places = append(s.places, p)
	}
	s.seen[p]++
	if p == s.fault.Place && s.seen[p] == s.fault.Nth {
		s.struck = true
		return s.fault.Kind
	}
	if i := slices.Index(s.toLose, p.Step); i >= 0 && p.moment == atCall && !p.Undo {
		s.toLose = slices.Delete(s.toLose, i, i+1)
		return LostAnswer
	}
	return ""
}

func (s *striker) loseNext(step string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.toLose = append(s.toLose, step)
}

func (s *striker) commit(r *replica, recorded []testhook.Record, commit func() error) error {
	var fault FaultKind
	var effects []Place
	for _, record := range recorded {
		p := Place{record.Operation, record.Step, record.Undo, atProgress}
		if record.SQL || record.Step == "" {
			p.moment = atEffect
		}
		if p.Operation == signalling.Name || r.life.Err() != nil {
			continue
		}
		if kind := s.visit(p); kind != "" {
			fault = kind
		}
		if record.SQL && record.Done {
			effects = append(effects, p)
		}
	}
	if fault == CrashBefore {
		r.crash()
	}
	if r.life.Err() != nil {
		return errCrashed
	}
	if err := commit(); err != nil {
		return err
	}
	s.mu.Lock()
	for _, p := range effects {
		s.done[p]++
	}
	s.mu.Unlock()
	switch fault {
	case CrashAfter:
		r.crash()
		return errCrashed
	case LostCommit:
		return fmt.Errorf("the answer to COMMIT was lost: %w", io.ErrUnexpectedEOF)
	}
	return nil
}

func isCall(action worker.Action) bool {
	_, is := action.(worker.Call)
	return is
}

// wrap lets faults strike a call. Rates and breakers go by real time, so it takes those away.
func (s *striker) wrap(r *replica, p Place, action worker.Action) worker.Action {
	call, ok := action.(worker.Call)
	if !ok || call.Do == nil {
		return action
	}
	call.Target, call.VerifyTarget = withoutPacing(call.Target, p), withoutPacing(call.VerifyTarget, p)
	do := call.Do
	call.Do = func(ctx context.Context, in *worker.Intent) (any, error) {
		if r.life.Err() != nil {
			return nil, errCrashed
		}
		switch s.visit(p) {
		case CrashBefore:
			r.crash()
			return nil, errCrashed
		case CrashAfter:
			defer r.crash()
		case LostAnswer:
			// Do gets a copy of the intent, so that what it notes of the answer is lost too.
			_, _ = do(ctx, new(*in))
			return nil, worker.Unknown(errors.New("the answer was lost"))
		}
		return do(ctx, in)
	}
	return call
}

func withoutPacing(t *worker.Target, p Place) *worker.Target {
	if t == nil {
		t = &worker.Target{Name: p.String()}
	}
	return &worker.Target{Name: t.Name, Concurrency: t.Concurrency, Breaker: worker.Breaker{Off: true}}
}
