package worker

import (
	"bytes"
	"fmt"
	"maps"
	"strings"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
)

func (f Field) part(r *Request) (envelope.Part, error) {
	value, err := f.Read(r)
	if err != nil {
		return envelope.Part{}, fmt.Errorf("%s: %w", f.Name, err)
	}
	return envelope.Part{Name: f.Name, Value: value}, nil
}

// identify finds the arrival's key, entity, version and fingerprint.
func (a *arrival) identify() (err error) {
	op, req := a.op, new(requestOf(a.message))
	if op.Validate != nil {
		if err := op.Validate(req); err != nil {
			return err
		}
	}
	a.key, err = op.keyOf(req, a.env)
	if err != nil {
		return err
	}
	if op.Entity.Read != nil {
		part, err := op.Entity.part(req)
		if err != nil {
			return err
		}
		a.entity, err = op.rule.SpeltEntity(part)
		if err != nil {
			return err
		}
	}
	if op.Version.Read != nil {
		part, err := op.Version.part(req)
		if err != nil {
			return err
		}
		a.version, err = envelope.VersionFormat(op.VersionFormat).Read(part)
		if err != nil {
			return err
		}
	}
	if id := a.env.Body["eventId"]; id != nil {
		a.eventID, _ = envelope.KeyRule{AllowPlaceholders: true}.Entity(envelope.Part{Value: id}) // One that is no id is not searched for.
	}
	a.subject, err = op.subjectsOf(req)
	if err != nil {
		return err
	}
	a.fingerprint, err = op.fingerprint(req, a.env, op.fingerprinting)
	return err
}

// content is what the fingerprint covers. A field that is a path into the body
// sits at that path, so that conflicts and FingerprintIgnore speak of the body.
func (op *operation) content(r *Request, env *envelope.Envelope, also []Field) (map[string]any, error) {
	content, fields := map[string]any{}, op.Fingerprint
	if len(fields) == 0 {
		content, fields = env.Content(), also
	}
	for _, f := range fields {
		text, err := toJSON(op.log, func() (any, error) { return f.Read(r) })
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Name, err)
		}
		path := []string{f.Name}
		if bodyPath.MatchString(f.Name) {
			path = strings.Split(f.Name, ".")[1:]
		}
		at := content
		for _, name := range path[:len(path)-1] {
			// A copy, since the default content shares its values with the body.
			shared, _ := at[name].(map[string]any)
			inner := make(map[string]any, len(shared)+1)
			maps.Copy(inner, shared)
			at[name], at = inner, inner
		}
		at[path[len(path)-1]] = parse(text)
	}
	return content, nil
}

// matches reports whether the arrival is a copy of the intent's first message, on the face of it.
func (a *arrival) matches(i *machine.Row) bool {
	return a.place.same || bytes.Equal(a.fingerprint, i.Fingerprint) && !a.respelt(i.Origin.Spelling.Key)
}

// respelt reports whether the key differs from one of that spelling where letter case may matter.
func (a *arrival) respelt(spelling string) bool {
	return spelling != a.key.Spelling && !a.op.CaseSensitive && !a.op.IgnoreCase
}

// conflict compares the arrival with its intent's first message, which it does
// not match on the face of it. It is nil if the two turn out to be the same.
func (a *arrival) conflict(i *machine.Row, first *ledger.Stored) *Refusal {
	spelling := i.Origin.Spelling.Key
	paths, unreadable := guard(a.op.log, func() ([]string, error) {
		message, env, err := reread(first)
		if err != nil {
			return nil, err
		}
		req := new(requestOf(message))
		// Schema 3 stored no spelling.
		if key, _ := a.op.keyOf(req, env); key.Stored == a.key.Stored {
			spelling = key.Spelling
		}
		if env.OnlyObserves() && i.Observed || a.env.OnlyObserves() {
			return nil, nil
		}
		theirs, err := a.op.content(req, env, a.op.FingerprintAlso)
		if err != nil {
			return nil, err
		}
		ours, err := a.op.content(new(requestOf(a.message)), a.env, a.op.FingerprintAlso)
		return envelope.Diff(envelope.Plain(theirs), envelope.Plain(ours), a.op.fingerprinting.ignore), err
	})
	same, known := a.sameContent(a.op.recipes[0], i.Fingerprint)
	switch {
	case a.respelt(spelling):
		return a.conflictOf(respelt, nil)
	case same, len(paths) == 0 && unreadable == nil:
		return nil
	case unreadable != nil && !known:
		return a.conflictOf(incomparable, nil)
	}
	return a.conflictOf(otherContent, paths)
}

// conflictOf says why the arrival is not taken for a duplicate. paths are where its content differs, if that is known.
func (a *arrival) conflictOf(kin kinship, paths []string) *Refusal {
	var text string
	switch kin {
	case respelt:
		text = "differs in letter case from the key of an earlier message, or may, and looks like an id in which case matters. " +
			"Set case_sensitive to true if such keys are different work, and to false if they are the same"
	case incomparable:
		text = "was first sent under another fingerprint, and that message can no longer be compared with this one. " +
			"If this is a copy, drop it. If it is new work, give it a new key or version"
	case versionUnknown:
		text = "has an eventId that was imported with no version, so nobody knows whether this one was done. " +
			"Import the versions that were, with the columns eventId and entityVersion, and replay it"
	default:
		differs := ""
		if len(paths) > 0 {
			differs = ", which differs at " + strings.Join(paths, ", ")
		}
		text = "was first sent with other content" + differs + ". If this is new work, give it a new key or version. " +
			"If what differs does not matter, such as a sending time, list it in fingerprint_ignore"
	}
	return &Refusal{ReasonConflict, a.op.def.Mask(a.message, nil).Text(fmt.Sprintf("key %q %s", a.key.Stored, text))}
}
