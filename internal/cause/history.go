package cause

import (
	"cmp"
	"fmt"
	"strings"
)

// A History finds what Why does, but in constant time for each arrival, as a long journal needs.
// Its maps give the earliest arrival that has an id.
type History struct {
	first Seen
	count int

	deliveries map[delivery]int
	actions    map[[3]string]int
	runs       map[string]int
	// triggers holds only arrivals with a run id, and bareMessages only those without.
	messages, bareMessages, triggers map[string]int
	// occurrences are the first two trigger occurrences that differ.
	occurrences []occurrence
}

type delivery struct {
	source           string
	sequence, sentAt int64
}

type occurrence struct {
	trigger string
	index   int
}

// NewHistory returns one with no arrivals.
func NewHistory() *History {
	return &History{
		deliveries: map[delivery]int{}, actions: map[[3]string]int{}, runs: map[string]int{},
		messages: map[string]int{}, bareMessages: map[string]int{}, triggers: map[string]int{},
	}
}

// earliest returns the first arrival with this id, and otherwise notes that index is.
func earliest[K comparable](seen map[K]int, id K, known bool, index int) int {
	if !known {
		return none
	}
	if at, ok := seen[id]; ok {
		return at
	}
	seen[id] = index
	return none
}

// Add compares an arrival with all that were added before it.
func (h *History) Add(a Seen) Finding {
	index, run, inRun := h.count, a.Run, a.Run.ID != ""
	h.count++
	redelivered := earliest(h.deliveries, delivery{a.Source, a.Sequence, a.SentAt.UnixNano()}, a.Sequence != 0, index)
	retried := h.retried(&a, index)
	sameRun := earliest(h.runs, run.ID, inRun, index)
	sameTrigger := earliest(h.triggers, run.Trigger, inRun && run.Trigger != "", index)
	otherTrigger := h.otherTrigger(run.Trigger, index)
	if index == 0 {
		h.first = a
		return Finding{Cause: First, Like: none}
	}
	resubmitted := none
	if run.ResubmitOf != "" {
		resubmitted = 0
	}
	f := Finding{Cause: Unknown, Like: none, Overlapped: overlapped(&a, &h.first)}
	for i, like := range [...]int{redelivered, retried, sameRun, resubmitted, sameTrigger, otherTrigger} {
		if like != none {
			f.Cause, f.Like = rules[i].cause, like
			break
		}
	}
	return f
}

func (h *History) retried(a *Seen, index int) int {
	sameMessage := earliest(h.messages, a.MessageID, a.MessageID != "", index)
	if a.Run.ID == "" {
		earliest(h.bareMessages, a.MessageID, a.MessageID != "", index)
		return sameMessage
	}
	sameAction := earliest(h.actions, [3]string{a.Run.ID, a.Run.Action, a.Run.Iteration}, true, index)
	if bare, ok := h.bareMessages[a.MessageID]; ok && (sameAction == none || bare < sameAction) {
		return bare
	}
	return sameAction
}

func (h *History) otherTrigger(trigger string, index int) int {
	if trigger == "" {
		return none
	}
	if n := len(h.occurrences); n == 0 || n == 1 && h.occurrences[0].trigger != trigger {
		h.occurrences = append(h.occurrences, occurrence{trigger, index})
	}
	for _, o := range h.occurrences {
		if o.trigger != trigger {
			return o.index
		}
	}
	return none
}

// Evidence says which ids show the cause.
func (h *History) Evidence(a *Seen, f Finding) string {
	like, first := f.Like+1, &h.first
	switch f.Cause {
	case BrokerRedelivery:
		return fmt.Sprintf("sequence number %d on %s, as in arrival %d", a.Sequence, cmp.Or(a.Source, "the queue"), like)
	case SendRetry:
		if bare, ok := h.bareMessages[a.MessageID]; a.Run.ID == "" || ok && bare == f.Like {
			return fmt.Sprintf("MessageId %s, as in arrival %d", a.MessageID, like)
		}
		return fmt.Sprintf("run %s, with the same action and iteration as arrival %d", a.Run.ID, like)
	case ParallelInRun:
		return fmt.Sprintf("run %s, as in arrival %d, but another action or iteration", a.Run.ID, like)
	case Resubmission:
		return "resubmitOf is " + a.Run.ResubmitOf
	case SplitOn:
		return fmt.Sprintf("trigger occurrence %s, as in arrival %d, but another run", a.Run.Trigger, like)
	case SourceRepeat:
		return fmt.Sprintf("trigger occurrence %s, which is not that of arrival %d", a.Run.Trigger, like)
	case Unknown:
		var missing []string
		if a.Run.ID == "" || first.Run.ID == "" {
			missing = append(missing, "correlation.workflowRun")
		}
		if a.Run.Trigger == "" || first.Run.Trigger == "" {
			missing = append(missing, "correlation.trigger")
		}
		return "this arrival or the first lacks " + strings.Join(missing, " and ")
	}
	return "no earlier arrival"
}

// Count is how many arrivals were added.
func (h *History) Count() int { return h.count }

// First is the arrival that was added first.
func (h *History) First() Seen { return h.first }
