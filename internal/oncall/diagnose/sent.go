package diagnose

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/semel/semel/internal/machine"
)

// Sent is a call that may have taken effect, as it was stored before it left. It is masked.
type Sent struct {
	Step string `json:"step"`
	Item *int   `json:"item,omitempty"`
	Undo bool   `json:"undo,omitempty"`
	// Target adds its own address, headers and credentials, which are not stored.
	Target string `json:"target,omitempty"`
	// Method is empty unless it is an HTTP call. Path has the query too.
	Method  string          `json:"method,omitempty"`
	Path    string          `json:"path,omitempty"`
	Headers json.RawMessage `json:"headers,omitempty"`
	// JSON is a body of that kind, or the whole of a request that is not HTTP. Text is any other body, and File describes one.
	JSON json.RawMessage `json:"json,omitempty"`
	Text string          `json:"text,omitempty"`
	File string          `json:"file,omitempty"`
}

// inBase64 is the charset under which a file is stored.
const inBase64 = "BASE64"

// requestOf returns what is stored of a call.
func requestOf(t machine.Try) json.RawMessage {
	if t.Sent != nil {
		return t.Sent
	}
	return t.Request
}

func (e *Explanation) addSent(records []*machine.StepRecord, m mask, targets map[string]string) {
	for _, r := range records {
		for side, try := range [...]machine.Try{r.Do, r.Undo} {
			if r.Void || r.External || !try.Uncertain() || len(e.Sent) == shownItems {
				continue
			}
			s := Sent{Step: r.Name, Item: itemOf(r.Item), Undo: side == 1}
			s.Target = targetOf(targets, s.Step, s.Undo)
			s.describe(requestOf(try), m)
			e.Sent = append(e.Sent, s)
		}
	}
}

// describe reads a request in the form in which httpsend stores it.
func (s *Sent) describe(request json.RawMessage, m mask) {
	var r struct {
		Method, Path, Query, Body, Charset string
		Headers                            json.RawMessage
	}
	if json.Unmarshal(request, &r) != nil || r.Method == "" || m.blind {
		s.JSON = m.JSON(request)
		return
	}
	s.Method, s.Path, s.Headers = m.Text(r.Method), m.Text(strings.TrimSuffix(r.Path+"?"+r.Query, "?")), m.JSON(r.Headers)
	switch {
	case r.Charset == inBase64 && strings.HasSuffix(r.Body, "…"):
		s.File = "a large file"
	case r.Charset == inBase64:
		s.File = fmt.Sprintf("a file of %d bytes", base64.RawStdEncoding.DecodedLen(len(strings.TrimRight(r.Body, "="))))
	case json.Valid([]byte(r.Body)):
		s.JSON = m.JSON(json.RawMessage(r.Body))
	default:
		s.Text = m.Text(r.Body)
	}
}
