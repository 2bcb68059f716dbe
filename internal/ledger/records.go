package ledger

import (
	"encoding/json"
	"time"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/tracing"
)

// Arrival is one arrival after the first.
type Arrival struct {
	Intent     uuid.UUID
	Key        string
	N          int
	ArrivedAt  time.Time
	Origin     machine.Origin
	Cause      string
	Overlapped bool
	RunID      string
	Conflict   string
	Asker      uuid.UUID
}

// Waiter is an arrival that asked for a reply. The JSON names are a stored format.
type Waiter struct {
	Intent uuid.UUID `json:"-"`
	// Asker is the same for every delivery of one message.
	Asker       uuid.UUID       `json:"asker"`
	To          string          `json:"to"`
	SessionID   string          `json:"sessionId,omitzero"`
	MessageID   string          `json:"messageId,omitzero"`
	Correlation json.RawMessage `json:"correlation,omitzero"`
	Duplicate   bool            `json:"duplicate,omitzero"`
	Trace       tracing.Context `json:"trace,omitzero"`
}
