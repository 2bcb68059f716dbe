// Package envelope owns the message format: unwrapping a body, finding its
// key, entity and version, and telling a duplicate from other content.
//
// Users' JSON is map[string]any, []any, string, bool, nil and json.Number. A
// number keeps the text it was written in and never passes through a float.
package envelope

import (
	"cmp"
	"encoding/json"
	"maps"
	"strings"
)

// Limits bound a body. A zero field takes its default.
type Limits struct {
	MaxBytes int // 1 MiB
	MaxDepth int // 64 objects or lists, the body itself included
}

const (
	defaultMaxBytes = 1 << 20
	defaultMaxDepth = 64

	// The correlation is stored with each arrival and echoed in results.
	maxCorrelationBytes     = 4096
	maxCorrelationTextBytes = 256
	// Service Bus allows an entity's path 260 characters; a session id is shorter.
	maxAddressBytes = 1024
)

// The names that match in any letter case.
var (
	bodyNames        = []string{"operation", "eventId", "entityId", "entityVersion", "idempotencyKey", "data", "correlation", "reply", "observe"}
	correlationNames = []string{"workflow", "workflowVersion", "workflowRun", "runStart", "trigger", "resubmitOf", "action", "iteration"}
	replyNames       = []string{"to", "sessionId"}
)

// Envelope is a message that has been read. A member that has a known name but
// another type is somebody else's: it stays in Body and means nothing here.
type Envelope struct {
	// JSON is the unwrapped UTF-8 body; reading it again gives an equal
	// Envelope. It may share memory with the bytes given to Read.
	JSON []byte
	// Body is the parsed JSON, with the known names respelt. Where data,
	// correlation or reply was sent as JSON inside text, it has that value.
	Body map[string]any
	// Operation is trimmed, and empty if the body names none.
	Operation string
	// Correlation is a compact JSON object with sorted members, or nil. One of
	// over 4 KiB keeps only its known members, each cut to 256 bytes.
	Correlation []byte

	ReplyTo, ReplySessionID string
	Observe                 bool

	// texts has the members that were sent as text, for which Body has what the text holds.
	texts map[string]any
}

// Read unwraps and parses a body. Its errors are of type *Refusal.
func Read(raw []byte, limits Limits) (*Envelope, error) {
	limits.MaxBytes = cmp.Or(limits.MaxBytes, defaultMaxBytes)
	limits.MaxDepth = cmp.Or(limits.MaxDepth, defaultMaxDepth)
	text, body, err := unwrap(raw, limits)
	if err != nil {
		return nil, err
	}
	if err := respell(body, bodyNames, ""); err != nil {
		return nil, err
	}
	e := &Envelope{JSON: text, Body: body}
	e.openTexts()
	if operation, ok := body["operation"].(string); ok {
		e.Operation = trim(operation)
	}
	e.Correlation, err = readCorrelation(body["correlation"])
	if err != nil {
		return nil, err
	}
	if err := e.readReply(); err != nil {
		return nil, err
	}
	if err := e.readObserve(); err != nil {
		return nil, err
	}
	return e, nil
}

func (e *Envelope) openTexts() {
	for _, name := range [...]string{"data", "correlation", "reply"} {
		text, _ := e.Body[name].(string)
		value, ok := JSONIn(text)
		if _, isObject := value.(map[string]any); !isObject && (!ok || name != "data") {
			continue
		}
		if e.texts == nil {
			e.texts = map[string]any{}
		}
		e.Body[name], e.texts[name] = value, text
	}
}

// knownSpelling returns the one of names that name is, in any letter case, or else name.
func knownSpelling(name string, names []string) string {
	for _, known := range names {
		if len(known) == len(name) && strings.EqualFold(known, name) {
			return known
		}
	}
	return name
}

func respell(object map[string]any, names []string, prefix string) error {
	for name, value := range object {
		known := knownSpelling(name, names)
		if known == name {
			continue
		}
		if _, taken := object[known]; taken {
			return invalid("the member %s%s appears twice, in different letter case; send it once", prefix, known)
		}
		delete(object, name)
		object[known] = value
	}
	return nil
}

// readCorrelation shortens rather than refuses: ids that only explain a
// message are no reason to lose it.
func readCorrelation(value any) ([]byte, error) {
	object, ok := value.(map[string]any)
	if !ok {
		return nil, nil
	}
	if err := respell(object, correlationNames, "correlation."); err != nil {
		return nil, err
	}
	if text, err := Encode(object); err == nil && len(text) <= maxCorrelationBytes {
		return text, nil
	}
	short := map[string]any{}
	for _, name := range correlationNames {
		switch v := object[name].(type) {
		case string:
			short[name] = cut(strings.Map(dropControl, v), maxCorrelationTextBytes)
		case json.Number:
			if len(v) <= maxCorrelationTextBytes {
				short[name] = v
			}
		}
	}
	return Encode(short)
}

func dropControl(r rune) rune {
	if r < ' ' {
		return -1
	}
	return r
}

func (e *Envelope) readReply() (err error) {
	reply, ok := e.Body["reply"].(map[string]any)
	if !ok {
		return nil
	}
	if err := respell(reply, replyNames, "reply."); err != nil {
		return err
	}
	to, err := readAddress(reply, "to")
	if err != nil {
		return err
	}
	e.ReplyTo = trim(to)
	// The receiver waits on this exact text, so it is not trimmed.
	e.ReplySessionID, err = readAddress(reply, "sessionId")
	return err
}

func readAddress(reply map[string]any, name string) (string, error) {
	var text string
	switch v := reply[name].(type) {
	case string:
		text = v
	case json.Number:
		text = string(v)
	}
	if len(text) > maxAddressBytes || strings.ContainsRune(text, 0) {
		return "", invalid("reply.%s is too long or holds a NUL character; send a name that Service Bus accepts", name)
	}
	return text, nil
}

func (e *Envelope) readObserve() error {
	value := e.Body["observe"]
	var ok bool
	e.Observe, ok = readFlag(value)
	// To guess "false" would run work that the workflow also does itself.
	writtenForUs := e.Operation != "" || e.Body["eventId"] != nil || e.Body["idempotencyKey"] != nil
	if !ok && isScalar(value) && writtenForUs {
		return invalid("observe is neither true nor false; send one of them, or leave it out")
	}
	return nil
}

// readFlag also reads the "True" and "False" that @{...} makes of a boolean.
func readFlag(value any) (flag, ok bool) {
	switch v := value.(type) {
	case nil:
		return false, true
	case bool:
		return v, true
	case string:
		v = strings.ToLower(trim(v))
		return v == "true", v == "true" || v == "false" || v == ""
	}
	return false, false
}

func isScalar(value any) bool {
	switch value.(type) {
	case map[string]any, []any:
		return false
	}
	return true
}

// Content returns what the default fingerprint covers: data or, without it,
// every member that is not the envelope's own; and entityId and entityVersion
// in normal form. It shares values with Body.
func (e *Envelope) Content() map[string]any {
	content := make(map[string]any, 3)
	// Stored fingerprints are of the text that was sent, not of what it holds.
	if text := e.texts["data"]; text != nil {
		content["data"] = text
	} else if data := e.Body["data"]; data != nil {
		content["data"] = data
	} else {
		for name, value := range e.Body {
			if !isEnvelopeMember(name, value) {
				content[name] = value
			}
		}
		maps.Copy(content, e.texts)
	}
	for _, name := range [...]string{"entityId", "entityVersion"} {
		value := e.Body[name]
		if value == nil {
			continue
		}
		text, err := scalarText(Part{name, value})
		if err != nil {
			content[name] = value
			continue
		}
		text = lower(normal(text))
		if text != "" {
			content[name] = text
		}
	}
	return content
}

// OnlyObserves reports whether it says no more than that the work under its key was done.
func (e *Envelope) OnlyObserves() bool {
	if !e.Observe {
		return false
	}
	for name, value := range e.Body {
		data, isObject := value.(map[string]any)
		if !isEnvelopeMember(name, value) && (name != "data" || !isObject || len(data) > 0) {
			return false
		}
	}
	return true
}

func isEnvelopeMember(name string, value any) bool {
	switch name {
	case "eventId", "idempotencyKey", "entityId", "entityVersion":
		return isScalar(value)
	case "operation":
		_, ok := value.(string)
		return ok || value == nil
	case "correlation", "reply":
		_, ok := value.(map[string]any)
		return ok || value == nil
	case "observe":
		_, ok := readFlag(value)
		return ok
	case "data":
		return value == nil
	}
	return false
}
