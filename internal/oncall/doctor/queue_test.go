package doctor

import (
	"strings"
	"testing"

	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/internal/testing/bustest"
)

func TestARefusalThatQuotesTheQueuesNameIsNotTakenForSessions(t *testing.T) {
	const name = "training-sessions"
	bus := bustest.Start(t, localbus.Config{Queues: []localbus.Queue{{Name: name}}})
	bus.Inject(name, localbus.EntityDisabled, localbus.UntilCleared)
	q := LookAt(t.Context(), bus.Connect, name)
	if q.Receiving.Status != Failed || !strings.Contains(q.Receiving.Detail, "disabled") || q.sessions != nil {
		t.Errorf("got %+v", q)
	}
}
