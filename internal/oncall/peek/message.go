package peek

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/semel/semel/internal/bus"
	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/deadletter"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/internal/redact"
)

// An Encoding says what a message's body is.
type Encoding string

// The encodings. Text and Base64 are shown as a JSON string.
const (
	JSON   Encoding = "json"
	Text   Encoding = "text"
	Base64 Encoding = "base64"
)

// A Message is what may be shown of one.
type Message struct {
	Sequence    int64           `json:"sequenceNumber"`
	EnqueuedAt  time.Time       `json:"enqueuedAt"`
	MessageID   string          `json:"messageId"`
	SessionID   string          `json:"sessionId,omitempty"`
	Subject     string          `json:"subject,omitempty"`
	Reason      string          `json:"deadLetterReason,omitempty"`
	Description string          `json:"deadLetterDescription,omitempty"`
	Properties  json.RawMessage `json:"properties,omitempty"`
	Encoding    Encoding        `json:"encoding,omitempty"`
	Body        json.RawMessage `json:"body,omitempty"`
	// Unreadable says why there is no body.
	Unreadable string `json:"unreadable,omitempty"`
	// Withheld says that values are masked whole, because their secrets cannot be recognised.
	Withheld bool `json:"withheld,omitempty"`
}

// A Reader masks messages by the paths in a file and in a ledger. Either may be nil.
type Reader struct {
	file   *opsfile.File
	ledger *ledger.Ledger
	// operations are the ledger's, and then the file's.
	operations []ledger.Served
}

// NewReader reads the ledger's operations once.
func NewReader(ctx context.Context, file *opsfile.File, l *ledger.Ledger) (*Reader, error) {
	r := &Reader{file: cmp.Or(file, &opsfile.File{}), ledger: l}
	if l != nil {
		all, _, err := l.Served(ctx)
		if err != nil {
			return nil, err
		}
		for _, op := range all {
			if op.Scope == l.Scope {
				r.operations = append(r.operations, op)
			}
		}
	}
	r.operations = append(r.operations, deadletter.OperationsIn(r.file)...)
	return r, nil
}

func (r *Reader) policies() diagnose.Policies { return r.file.Policies }

// named returns what is known of the operation with that name.
func (r *Reader) named(name string) (found []ledger.Served) {
	for _, op := range r.operations {
		if strings.EqualFold(op.Name, name) {
			found = append(found, op)
		}
	}
	return found
}

// Unmasked returns all of a message. Its body is out of its wrappings.
func Unmasked(m *azservicebus.ReceivedMessage) Message {
	d := bus.DeliveryOf(m)
	shown := Message{
		Sequence: d.Sequence, EnqueuedAt: d.EnqueuedAt.UTC(), MessageID: d.MessageID, SessionID: d.SessionID, Subject: d.Subject,
		Reason: *cmp.Or(m.DeadLetterReason, new("")), Description: *cmp.Or(m.DeadLetterErrorDescription, new("")), Unreadable: d.Unreadable,
	}
	delete(d.Properties, "DeadLetterReason")
	delete(d.Properties, "DeadLetterErrorDescription")
	if len(d.Properties) > 0 {
		shown.Properties = encode(d.Properties)
	}
	switch env, err := read(d.Body); {
	case d.Unreadable != "":
	case err == nil:
		shown.Encoding, shown.Body = JSON, env.JSON
	case !utf8.Valid(d.Body):
		shown.Encoding, shown.Body = Base64, encode(base64.StdEncoding.EncodeToString(d.Body))
	case json.Valid(d.Body) && strings.TrimSpace(string(d.Body))[0] != '{':
		// An object that was not read has a member twice, and a mask would see only one of them.
		shown.Encoding, shown.Body = JSON, d.Body
	default:
		shown.Encoding, shown.Body = Text, encode(string(d.Body))
	}
	return shown
}

// read sets no limit, since the broker has bounded the size.
func read(body []byte) (*envelope.Envelope, error) {
	return envelope.Read(body, envelope.Limits{MaxBytes: math.MaxInt})
}

func encode(value any) json.RawMessage {
	text, _ := envelope.Encode(value) // What came from JSON, or is UTF-8, encodes.
	return text
}

// Input masks a message that was sent to the worker. One that names no known operation may be for any.
func (r *Reader) Input(m *azservicebus.ReceivedMessage) (Message, error) {
	shown := Unmasked(m)
	env, err := read(shown.Body)
	if err != nil {
		// The description of an unreadable body quotes no values and is the only clue, so only credentials are masked in it.
		masked, err := r.mask(shown, r.operations, nil)
		masked.Description = redact.Policy{}.Mask(nil, nil).Text(shown.Description)
		return masked, err
	}
	operations := r.named(cmp.Or(env.Operation, strings.TrimSpace(shown.Subject), r.file.DefaultOperation))
	if operations == nil {
		operations = r.operations
	}
	return r.mask(shown, operations, env.JSON)
}

// Output masks a message of any other queue. A result or a reply has its intent's mask. Nothing shows
// which intent any other came from, so it is withheld if some operation has paths.
func (r *Reader) Output(ctx context.Context, m *azservicebus.ReceivedMessage) (Message, error) {
	shown := Unmasked(m)
	result, ok := ResultIn(shown)
	if !ok {
		return r.mask(shown, r.operations, nil)
	}
	mask, err := r.MaskResult(ctx, result)
	if err != nil {
		return Message{}, err
	}
	if shown.SessionID != result.Key {
		shown.SessionID = mask.Text(shown.SessionID)
	}
	shown.Body, err = envelope.Encode(result)
	shown.Reason, shown.Description, shown.Withheld = mask.ID(shown.Reason), mask.Text(shown.Description), blind(mask)
	return shown, err
}

// mask applies each operation's mask. request is the message's body, if that is what their paths lead into.
func (r *Reader) mask(shown Message, operations []ledger.Served, request []byte) (Message, error) {
	if len(operations) == 0 {
		operations = []ledger.Served{{}} // Its paths are not known, so its mask is blind.
	}
	credentials := redact.Policy{}.Mask(nil, nil)
	credentials.LearnRequest(shown.Body)
	credentials.LearnRequest(shown.Properties)
	masks := []*redact.Mask{}
	for _, op := range operations {
		mask, err := r.policies().MessageMask(op, request, shown.Properties)
		if err != nil {
			return Message{}, err
		}
		masks = append(masks, mask)
	}
	for _, mask := range append(masks, credentials) {
		shown.Body, shown.Properties = mask.Body(shown.Body), mask.Properties(shown.Properties)
		shown.MessageID, shown.SessionID = mask.ID(shown.MessageID), mask.Text(shown.SessionID)
		shown.Subject, shown.Reason, shown.Description = mask.Text(shown.Subject), mask.ID(shown.Reason), mask.Text(shown.Description)
		shown.Withheld = shown.Withheld || blind(mask)
	}
	return shown, nil
}

// blind reports whether a mask hides every text. No secret is a lone space.
func blind(mask *redact.Mask) bool { return mask.Text(" ") != " " }
