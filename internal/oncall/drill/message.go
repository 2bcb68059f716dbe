package drill

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/worker"
)

// A message is a body with what the operation makes of it.
type message struct {
	body []byte
	worker.Identity
}

func (m message) object() map[string]any {
	env, err := envelope.Read(m.body, envelope.Limits{})
	if err != nil {
		panic(err) // A message is made only of a body that was read.
	}
	return env.Body
}

func (m message) leaves() []envelope.Leaf { return envelope.Leaves(m.object()) }

func (d *Drill) identify(body any) (m message, err error) {
	m.body, err = envelope.Encode(body)
	if err == nil {
		m.Identity, err = worker.Identify(d.op, worker.Message{Body: m.body})
	}
	return m, err
}

func (d *Drill) replace(m message, old envelope.Leaf, text string) (message, error) {
	return d.identify(envelope.Replace(m.object(), old, text))
}

// another returns a value of the same form that no real message is likely to have.
func another(l envelope.Leaf) string {
	text := l.Text()
	if _, err := time.Parse(time.RFC3339, text); err == nil {
		return time.Now().UTC().Format(time.RFC3339Nano)
	}
	if uuid.Validate(text) == nil {
		return uuid.NewString()
	}
	if _, isNumber := l.Value.(json.Number); isNumber || strings.Trim(text, "0123456789") == "" {
		// This fits a 32-bit column.
		return strconv.Itoa(1e9 + rand.N(1_000_000_000))
	}
	return fmt.Sprintf("%s-drill-%08x", text, rand.Uint32())
}

func named(paths []string, l envelope.Leaf) bool {
	return slices.Contains(paths, l.Path) || slices.Contains(paths, "body."+l.Path)
}

func (d *Drill) changesPerSending(l envelope.Leaf) bool {
	return named(d.Fresh, l) || !named(d.Keep, l) && l.IsOfSending()
}

// replay returns m as another run of its workflow would send it, and the paths whose change gave it another key.
func (d *Drill) replay(m message) (_ message, culprits []string) {
	for _, l := range m.leaves() {
		if !d.changesPerSending(l) {
			continue
		}
		switch next, err := d.replace(m, l, another(l)); {
		case err != nil || next.Version != m.Version && !named(d.Fresh, l):
		case next.Key != m.Key:
			m, culprits = next, append(culprits, l.Path)
		case bytes.Equal(next.Fingerprint, m.Fingerprint):
			m = next
		default:
			d.note("If %s changes with each sending, real replays are dead-lettered as conflicts: list it in fingerprint_ignore. The drill left it unchanged.", l.Path)
		}
	}
	body := m.object()
	if body["correlation"] == nil {
		body["correlation"] = map[string]any{}
	}
	if correlation, ok := body["correlation"].(map[string]any); ok {
		correlation["workflow"], correlation["workflowRun"] = "semel-drill", "drill-"+uuid.NewString()
	}
	if next, err := d.identify(body); err == nil {
		m = next
	}
	return m, culprits
}

// newIntent returns the test message with one field changed, so that it has a key of its own.
func (d *Drill) newIntent() (message, error) {
	leaves := d.first.leaves()
	// An id comes before a key that may only quote it.
	rank := func(l envelope.Leaf) int {
		switch l.Path {
		case "eventId":
			return 0
		case "idempotencyKey":
			return 2
		}
		return 1
	}
	slices.SortStableFunc(leaves, func(a, b envelope.Leaf) int { return cmp.Compare(rank(a), rank(b)) })
	for _, l := range leaves {
		// The effects are real, so only a person may have an amount, an account or a date made up.
		if d.Vary != "" && !named([]string{d.Vary}, l) || d.Vary == "" && (!l.IsID() || d.changesPerSending(l)) {
			continue
		}
		// A made-up version would supersede the entity's real ones.
		if m, err := d.replace(d.first, l, another(l)); err == nil && m.Key != d.first.Key && m.Version == d.first.Version {
			d.varied = l.Path
			return m, nil
		}
	}
	if d.Vary != "" {
		return message{}, fmt.Errorf("--vary %s: a made-up value there must give a valid message with a new key and the same version, and does not", d.Vary)
	}
	return message{}, errors.New("no field named like an id gives a valid message with a new key; name one that is safe to make up with --vary PATH, and check that the key holds an id of the event")
}
