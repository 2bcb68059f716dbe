package deadletter

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/semel/semel/internal/bus"
	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/worker"
)

// A Letter describes a dead letter or a deferred message.
type Letter struct {
	// ID is what commands take: a dead letter's sequence number, or a deferred message's UUID.
	ID          string    `json:"id"`
	Sequence    int64     `json:"sequenceNumber,omitempty"`
	MessageID   string    `json:"messageId"`
	Since       time.Time `json:"since"`
	Reason      string    `json:"reason"`
	Description string    `json:"description"`
	Operation   string    `json:"operation,omitempty"`
	Key         string    `json:"key,omitempty"`
	// Done says that the ledger has completed this very work: the same key and the same content.
	Done bool `json:"done"`
	// Work says how that work stands now, if anything is known.
	Work string `json:"work,omitempty"`
	// These are set only by a Reader WithBody. Body is masked, and nil if it cannot be read, since it then cannot be masked.
	Body      json.RawMessage `json:"-"`
	BodyBytes int             `json:"-"`
}

// A Reader describes letters. Without File it finds no keys, and without Ledger no work.
type Reader struct {
	File   *opsfile.File
	Ledger *ledger.Ledger
	// Served are the ledger's operations, of any scope, for their redact paths.
	Served   []ledger.Served
	WithBody bool
}

// Dead describes a dead letter.
func (r Reader) Dead(ctx context.Context, m *azservicebus.ReceivedMessage) (Letter, error) {
	d := bus.DeliveryOf(m)
	l := Letter{
		ID: strconv.FormatInt(d.Sequence, 10), Sequence: d.Sequence, MessageID: d.MessageID,
		Since: d.EnqueuedAt.UTC(), Reason: ReasonOf(m), Description: value(m.DeadLetterErrorDescription),
	}
	err := r.identify(ctx, &l, worker.Message{Body: d.Body, Subject: d.Subject, Properties: d.Properties})
	return l, err
}

// ReasonOf is the reason of a dead letter, or empty.
func ReasonOf(m *azservicebus.ReceivedMessage) string { return value(m.DeadLetterReason) }

// StuckReason is the reason of a deferred message: the refusal's, or "waiting".
func StuckReason(s ledger.StuckDeferred) string {
	reason, _, _ := strings.Cut(s.Refusal, ": ")
	return cmp.Or(reason, "waiting")
}

// Deferred describes a message that one replica stored for another.
func (r Reader) Deferred(ctx context.Context, s ledger.StuckDeferred) (Letter, error) {
	l := Letter{ID: s.ID.String(), MessageID: s.Message.Origin.MessageID, Since: s.StoredAt.UTC(), Reason: StuckReason(s)}
	_, l.Description, _ = strings.Cut(s.Refusal, ": ")
	if s.Refusal == "" {
		l.Description = "no running worker has this operation with the key recipe in force"
	}
	if p := s.Message.Parent; p != nil {
		l.Description = fmt.Sprintf("%s (started by %s %s)", l.Description, p.From.Operation, p.From.Key)
	}
	l.Operation = s.Message.Operation
	err := r.identify(ctx, &l, worker.Message{Body: s.Message.Body, Subject: s.Operation, Properties: object(s.Message.Properties)})
	return l, err
}

func object(text []byte) map[string]any {
	decoded, _ := envelope.Decode(text) // No text is no properties.
	members, _ := decoded.(map[string]any)
	return members
}

// read returns the operation that a message asks for, and its envelope, which is empty if it cannot be read.
func (r Reader) read(started, subject string, body []byte) (operation string, env *envelope.Envelope) {
	// The broker has bounded the size, and the worker's own limit may be above the default.
	env, err := envelope.Read(body, envelope.Limits{MaxBytes: math.MaxInt})
	if err != nil {
		env = &envelope.Envelope{}
	}
	operation = cmp.Or(started, env.Operation, strings.TrimSpace(subject))
	if r.File != nil {
		operation = cmp.Or(operation, r.File.DefaultOperation)
	}
	return operation, env
}

func (r Reader) identify(ctx context.Context, l *Letter, m worker.Message) error {
	var env *envelope.Envelope
	l.Operation, env = r.read(l.Operation, m.Subject, m.Body)
	if r.WithBody {
		l.Body, l.BodyBytes = env.JSON, len(m.Body)
	}
	if err := r.mask(l, env.Body, m.Properties); err != nil || r.File == nil {
		return err
	}
	at := opsfile.IndexOf(r.File.Operations, l.Operation)
	if at < 0 {
		return nil
	}
	op := r.File.Operations[at]
	id, unusable := worker.Identify(op, m)
	l.Operation, l.Key = op.Name, id.Key
	if unusable != nil || r.Ledger == nil {
		return nil
	}
	return r.judge(ctx, l, op, id)
}

// OperationsIn describes a file's operations as the ledger would, once under each name that they have had.
func OperationsIn(file *opsfile.File) (all []ledger.Served) {
	for _, op := range file.Operations {
		recipe := opsfile.Recipe(op)
		for _, name := range append([]string{op.Name}, op.RenamedFrom...) {
			all = append(all, ledger.Served{Name: name, Registration: ledger.Registration{KeyRecipe: recipe}})
		}
	}
	return all
}

// mask hides the message's secrets in what the letter says of it. An earlier worker, with
// fewer paths, may have written that. A message that names no known operation may be for any.
func (r Reader) mask(l *Letter, body, properties map[string]any) error {
	var policies diagnose.Policies
	operations := slices.DeleteFunc(slices.Clone(r.Served), func(op ledger.Served) bool { return op.Scope != r.Ledger.Scope })
	if r.File != nil {
		policies, operations = r.File.Policies, append(operations, OperationsIn(r.File)...)
	}
	if named := slices.DeleteFunc(slices.Clone(operations), func(op ledger.Served) bool { return !strings.EqualFold(op.Name, l.Operation) }); len(named) > 0 {
		operations = named
	}
	// The operation with no name has no paths, and hides credentials.
	for _, op := range append(operations, ledger.Served{}) {
		secrecy, err := policies.Secrecy(op)
		if err != nil {
			return err
		}
		m := secrecy.Mask(body, properties)
		l.Description, l.MessageID, l.Body = m.Text(l.Description), m.Text(l.MessageID), m.Body(l.Body)
	}
	return nil
}

func (r Reader) judge(ctx context.Context, l *Letter, op worker.Operation, id worker.Identity) error {
	l.Work = "not recorded"
	k, err := r.Ledger.Keyspace(ctx, op.Name)
	if err != nil {
		return err
	}
	hit, err := r.Ledger.Seek(ctx, k, id.Key)
	if hit == nil || err != nil {
		return err
	}
	// An intent may be stored under this key, and have another one now.
	if hit.IsReceipt() || hit.Recipe != k.KeyRecipe || hit.Key == id.Key && hit.Digest != envelope.DigestOf(id.Key) {
		l.Work = "its key is known from earlier work; a replay tells whether this is a copy, and repeats nothing"
		return nil
	}
	intent, err := r.Ledger.Peek(ctx, hit.Operation, []string{hit.Key})
	if intent == nil || err != nil {
		return err
	}
	same := bytes.Equal(intent.Fingerprint, id.Fingerprint)
	if !same {
		// The fingerprint's recipe may have changed since, as when a conflict is cured by fingerprint_ignore.
		body, properties, err := r.Ledger.FirstMessage(ctx, hit.Operation, hit.Key)
		if err != nil {
			return err
		}
		first, unusable := worker.Identify(op, worker.Message{Body: body, Properties: object(properties)})
		same = unusable == nil && bytes.Equal(first.Fingerprint, id.Fingerprint)
	}
	l.Done = same && intent.State == machine.Completed
	switch {
	case !same:
		l.Work = fmt.Sprintf("still conflicts: its key is %s with other content", intent.State)
	case !l.Done:
		l.Work = "recorded, and " + string(intent.State)
	case intent.Superseded:
		l.Work = "already done: a newer version superseded it"
	case intent.Observed:
		l.Work = "already done, by the workflow itself"
	default:
		l.Work = "already done"
	}
	return nil
}
