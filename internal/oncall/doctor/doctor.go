// Package doctor owns the checks of a deployment: its database, its queues and
// topics, and the work that waits in it. No check commits a write, or locks a message.
package doctor

import "fmt"

// Status is how a check came out.
type Status string

// The statuses. Failed means that a guarantee does not hold, or that a worker could not work.
const (
	OK        Status = "ok"
	Warning   Status = "warning"
	Failed    Status = "failed"
	Unchecked Status = "could not check"
)

// A Finding is the outcome of one check. Unless it is OK, Detail says what to do.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// Headline says what is wrong in a few words, and names no command. Only the checks that the console shows have one.
	Headline string `json:"-"`
}

func found(check string, status Status, format string, args ...any) Finding {
	return Finding{Check: check, Status: status, Detail: fmt.Sprintf(format, args...)}
}

// withHeadline gives a finding its headline, unless it is OK.
func (f Finding) withHeadline(format string, args ...any) Finding {
	if f.Status != OK {
		f.Headline = fmt.Sprintf(format, args...)
	}
	return f
}

// unless returns a finding that is OK unless wrong.
func unless(wrong bool, check, fine string, status Status, format string, args ...any) Finding {
	if wrong {
		return found(check, status, format, args...)
	}
	return Finding{Check: check, Status: OK, Detail: fine}
}

// failedIf returns a finding that fails with err, if there is one.
func failedIf(check, fine string, err error) Finding {
	return unless(err != nil, check, fine, Failed, "%v", err)
}
