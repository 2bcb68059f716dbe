package httpsend

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// A workState is what a body says of the work in its own word. A body that has none is the work's result.
type workState struct {
	progress progress
	word     string
}

// Words are matched in lower case and without separators.
var (
	failedWord   = regexp.MustCompile(`fail|error|cancel+ed|abort|reject|terminated|timedout|timeout|expired|faulted|declined|denied|partial|unsuccessful`)
	finishedWord = regexp.MustCompile(`^(job)?(succeeded|success|successful|completed?|done|finished|ok|ready|processed|provisioned)((no|without)errors?)?$|^noerrors?$`)
	runningWord  = regexp.MustCompile(`ing$|progress|inprocess|queue|wait|pending|^(notstarted|started|accepted|submitted|scheduled|paused|suspended)$`)
	// envelopeWord often means only that the question was answered.
	envelopeWord = regexp.MustCompile(`(?i)^(ok|success|)$`)
	separators   = strings.NewReplacer(" ", "", "_", "", "-", "")

	ownState    = regexp.MustCompile(`(?i)^(status|state|runtimeStatus|provisioningState)$`)
	otherState  = regexp.MustCompile(`(?i)(status|state)$`)
	wordInState = regexp.MustCompile(`(?i)^(code|name|value|phase|status|state)$`)
	webPage     = regexp.MustCompile(`(?i)^\s*<(!doctype html|html)`)
	stateInXML  = regexp.MustCompile(`(?i)<[\w:]*(?:status|state)>\s*([\w -]+?)\s*<`)
)

const longestWord = 40

func stateOf(response any) workState {
	var own, other workState
	switch body := response.(type) {
	case string:
		if m := stateInXML.FindStringSubmatch(body); m != nil {
			own.note(m[1])
		}
		if webPage.MatchString(body) {
			own.note("a web page")
		}
		other.note(strings.TrimSpace(body))
	case map[string]any:
		own.noteMembers(body, ownState)
		// Google's operations have no word.
		if body["done"] == false {
			own.note("running")
		} else if body["done"] == true && body["error"] != nil || envelopeWord.MatchString(own.word) && reportsError(body) {
			own.note("failed")
		}
		if own.word == "" {
			own.noteCodes(body)
		}
		// A resource's other states are about its life, as a web app's Running is.
		if provisioning := provisioningOf(body); own.word == "" && provisioning.word != "" {
			return provisioning
		}
		other.noteMembers(body, otherState)
		for _, member := range body {
			inner, _ := member.(map[string]any)
			other.noteMembers(inner, ownState)
		}
	}
	switch {
	case envelopeWord.MatchString(own.word) && other.progress != unrecognised:
		return other
	case own.word == "":
		return workState{progress: finished}
	}
	return own
}

// provisioningOf reads the state of an Azure resource. Each provider has its own words for work that goes on.
func provisioningOf(response any) (s workState) {
	body, _ := response.(map[string]any)
	properties, _ := body["properties"].(map[string]any)
	word, _ := properties["provisioningState"].(string)
	s.note(word)
	if s.progress == unrecognised && s.word != "" {
		s.progress = running
	}
	return s
}

// reportsError is for a body that has no word for its state.
func reportsError(body map[string]any) bool {
	details, _ := body["error"].(map[string]any)
	message, _ := body["error"].(string)
	list, _ := body["errors"].([]any)
	return len(details)+len(message)+len(list) > 0 || body["error"] == true || body["success"] == false
}

// noteCodes reads a state that is an object or a number. A number means nothing here, unless it repeats the HTTP status.
func (s *workState) noteCodes(body map[string]any) {
	for name, member := range body {
		if !ownState.MatchString(name) {
			continue
		}
		switch state := member.(type) {
		case map[string]any:
			s.noteMembers(state, wordInState)
		case json.Number:
			if state != "200" {
				s.note(string(state))
			}
		}
	}
}

func (s *workState) noteMembers(object map[string]any, names *regexp.Regexp) {
	for name, member := range object {
		if word, ok := member.(string); ok && names.MatchString(name) {
			s.note(word)
		}
	}
}

func (s *workState) note(word string) {
	if word == "" || len(word) > longestWord {
		return
	}
	said := unrecognised
	switch plain := separators.Replace(strings.ToLower(word)); {
	case finishedWord.MatchString(plain):
		said = finished
	case failedWord.MatchString(plain):
		said = failed
	case runningWord.MatchString(plain):
		said = running
	}
	if said > s.progress || said == s.progress && word > s.word {
		*s = workState{said, word}
	}
}

func (s workState) saysFinished() bool { return s.progress == finished && s.word != "" }

// String gives the state and, where a person is needed, the cure.
func (s workState) String() string {
	text := fmt.Sprintf("the work's state is %q", s.word)
	switch s.progress {
	case failed:
		return text + "; add poll and an outcomes rule that says what that means"
	case unrecognised:
		return text + "; give poll an until that says when it has finished"
	}
	return text
}
