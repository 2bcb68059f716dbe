package ledger

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/machine"
)

// This file holds what the worker, which writes the ledger, and those who read it must agree on.

// ResultID is the MessageId of a round's result. The destination drops a second
// copy by it, so its derivation can never change.
func ResultID(intent uuid.UUID, round int) string {
	return uuid.NewSHA1(intent, []byte("result/"+strconv.Itoa(round))).String()
}

// Askers is the namespace of the ids that name deliveries.
var Askers = uuid.MustParse("5e3e1d0c-7a0b-4c55-9d1e-0b5f6c2a8e41")

// AskerOf is the same for every delivery of one message from a broker.
func AskerOf(o machine.Origin) uuid.UUID {
	if o.Sequence == 0 {
		return o.ID
	}
	return uuid.NewSHA1(Askers, fmt.Appendf(nil, "%q %d %d", o.Source, o.Sequence, o.SentAt.UnixMilli()))
}

// KeyRecipe describes how keys are made. It is stored, so its form is fixed.
func KeyRecipe(parts []string, rule envelope.KeyRule) string {
	return fmt.Sprintf("key=%q", parts) + ruleText(rule)
}

func ruleText(rule envelope.KeyRule) string {
	return fmt.Sprintf(" case_sensitive=%t hash_key=%t", rule.CaseSensitive, rule.Hash)
}

// KeyRule is the rule of the recipe in force.
func (r Registration) KeyRule() envelope.KeyRule {
	for _, rule := range envelope.KeyRules {
		if strings.HasSuffix(r.KeyRecipe, ruleText(rule)) {
			return rule
		}
	}
	return envelope.KeyRule{}
}

var quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// KeyParts returns the expressions that the key recipe in force reads from a message.
func (r Registration) KeyParts() (parts []string) {
	for _, text := range quoted.FindAllString(r.KeyRecipe, -1) {
		part, _ := strconv.Unquote(text) // KeyRecipe quoted it.
		parts = append(parts, part)
	}
	return parts
}
