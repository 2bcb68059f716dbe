package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/text"
)

var (
	// ErrNotFound is matched by the error for an operation or a key that the scope lacks.
	ErrNotFound = errors.New("not found")
	// ErrBadQuery is matched by the error for a question that cannot be answered as it was put.
	ErrBadQuery = errors.New("bad query")
)

// A complaint matches one of those errors, and leaves its text out of the message.
type complaint struct {
	kind error
	text string
}

func (c complaint) Error() string { return c.text }
func (c complaint) Unwrap() error { return c.kind }

func complain(kind error, format string, args ...any) error {
	return complaint{kind, fmt.Sprintf(format, args...)}
}

// Operation returns the registration of an operation, named in any letter case.
func Operation(ctx context.Context, l *ledger.Ledger, name string) (ledger.Served, error) {
	all, _, err := l.Served(ctx)
	if err != nil {
		return ledger.Served{}, err
	}
	named, err := choose(all, l.Scope, name)
	if err != nil {
		return ledger.Served{}, err
	}
	return named[0], nil
}

// InOneScope returns the operation of that name, if exactly one scope has it.
func InOneScope(ctx context.Context, l *ledger.Ledger, name string) (_ ledger.Served, found bool) {
	all, _, _ := l.Served(ctx) // None is found then.
	all = slices.DeleteFunc(all, func(op ledger.Served) bool { return !strings.EqualFold(op.Name, strings.TrimSpace(name)) })
	if len(all) != 1 {
		return ledger.Served{}, false
	}
	return all[0], true
}

// choose returns the scope's operations of that name, the one spelt alike first.
// There are several if it was renamed, or a deploy changed only the letter case.
func choose(all []ledger.Served, scope, name string) (named []ledger.Served, err error) {
	name = strings.TrimSpace(name)
	var others, elsewhere []string
	for _, op := range all {
		switch alike := strings.EqualFold(op.Name, name); {
		case op.Scope == scope && op.Name == name:
			named = slices.Insert(named, 0, op)
		case op.Scope == scope && alike:
			named = append(named, op)
		case op.Scope == scope:
			others = append(others, op.Name)
		case alike:
			elsewhere = append(elsewhere, fmt.Sprintf("%q", op.Scope))
		}
	}
	for _, op := range all {
		if named != nil && op.Scope == scope && !strings.EqualFold(op.Name, name) && cmp.Or(op.Successor, op.Name) == cmp.Or(named[0].Successor, named[0].Name) {
			named = append(named, op)
		}
	}
	hint := "start a worker first, or check the database and the scope"
	switch {
	case named != nil:
		return named, nil
	case elsewhere != nil:
		hint = "it is served in scope " + strings.Join(elsewhere, " and ") + ": pass --scope"
	case others != nil:
		hint = "there are: " + strings.Join(others, ", ")
	}
	return nil, complain(ErrNotFound, "no worker has served an operation %q in scope %q; %s", name, scope, hint)
}

// selectOperations returns those that a filter names, or with no name all of the scope's, and the database's time.
func selectOperations(ctx context.Context, l *ledger.Ledger, name string) ([]ledger.Served, time.Time, error) {
	all, now, err := l.Served(ctx)
	if err != nil {
		return nil, now, err
	}
	if name == "" {
		return slices.DeleteFunc(all, func(op ledger.Served) bool { return op.Scope != l.Scope }), now, nil
	}
	named, err := choose(all, l.Scope, name)
	return named, now, err
}

func names(operations []ledger.Served) []string {
	list := make([]string, len(operations))
	for i, op := range operations {
		list[i] = op.Name
	}
	return list
}

// storedKeys returns what a typed key may be stored as, the likeliest first.
func storedKeys(op ledger.Served, typed string) []string {
	// A key made by an earlier recipe is still found as semel prints it.
	return append(op.KeyRule().Typed(typed), verbatim(typed))
}

// anyRule returns what a typed key may be stored as under every rule.
func anyRule(typed string) []string {
	keys := []string{verbatim(typed)}
	for _, rule := range envelope.KeyRules {
		keys = append(keys, rule.Typed(typed)...)
	}
	return keys
}

// verbatim is typed text as it stands, but fit to be an argument of a query.
func verbatim(typed string) string { return text.Storable(strings.TrimSpace(typed), math.MaxInt) }

// Find returns the operation and the stored key of an intent. It takes the
// operation in any letter case, and the key as it was sent or as semel prints it.
func Find(ctx context.Context, l *ledger.Ledger, operation, key string) (ledger.Served, string, error) {
	all, _, err := l.Served(ctx)
	if err != nil {
		return ledger.Served{}, "", err
	}
	named, err := choose(all, l.Scope, operation)
	if err != nil {
		return ledger.Served{}, "", err
	}
	found, err := l.Locate(ctx, anyRule(key))
	if err != nil {
		return ledger.Served{}, "", err
	}
	for _, op := range named {
		readings := storedKeys(op, key)
		var fits []string
		for _, stored := range readings {
			if slices.Contains(found, ledger.Address{Scope: l.Scope, Operation: op.Name, Key: stored}) && !slices.Contains(fits, stored) {
				fits = append(fits, stored)
			}
		}
		switch {
		case len(fits) == 1, len(fits) > 1 && fits[0] == readings[0]:
			return op, fits[0], nil
		case len(fits) > 1:
			return op, "", complain(ErrBadQuery, "the key %q can be read in several ways; use one of %q", key, fits)
		}
	}
	k, err := l.Keyspace(ctx, named[0].Name)
	if err != nil {
		return named[0], "", err
	}
	switch hit, err := l.Seek(ctx, k, key); {
	case err != nil:
		return named[0], "", err
	case hit == nil:
		return named[0], "", missing(named[0], key, found)
	case hit.IsReceipt():
		return k.Served, "", receiptError{hit}
	default:
		return named[max(slices.Index(names(named), hit.Operation), 0)], hit.Key, nil
	}
}

func missing(op ledger.Served, key string, found []ledger.Address) error {
	var hints []string
	for _, at := range found[:min(len(found), 5)] {
		switch {
		case at.Scope != op.Scope:
			hints = append(hints, fmt.Sprintf("%s has it in scope %q: pass --scope", at.Operation, at.Scope))
		case at.Operation != op.Name:
			hints = append(hints, "the operation "+at.Operation+" has it")
		default:
			hints = append(hints, fmt.Sprintf("there is %q, which is another key under the recipe in force", at.Key))
		}
	}
	if hints == nil {
		hints = []string{fmt.Sprintf("its keys are made by (%s), with the parts joined by colons; "+
			"with no parts, by idempotencyKey, else eventId:operation:vN. Try `semel list --event ID` or `semel list --run ID`. "+
			"The message may also be on its way or dead-lettered, or the key may have expired", op.KeyRecipe)}
	}
	return complain(ErrNotFound, "%s has no intent with the key %q in scope %q; %s", op.Name, key, op.Scope, strings.Join(hints, "; "))
}
