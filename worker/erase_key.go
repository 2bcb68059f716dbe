package worker

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/ledger"
)

// byKey selects the intents that the key stands for, and their copies.
func (e *erasure) byKey(ctx context.Context) (t eraseTarget, _ error) {
	at := slices.IndexFunc(e.served, func(s ledger.Served) bool { return strings.EqualFold(s.Name, strings.TrimSpace(e.Operation)) })
	if at < 0 {
		return t, fmt.Errorf("%w: no worker has served an operation %.100q in scope %q", ErrNotFound, e.Operation, e.Scope)
	}
	k, err := e.ledger.Keyspace(ctx, e.served[at].Name)
	if err != nil {
		return t, err
	}
	all, err := e.meanings(ctx, k)
	if err != nil {
		return t, err
	}
	missing := fmt.Errorf("%w: %s has neither an intent nor a receipt with that key in scope %q", ErrNotFound, k.Name, e.Scope)
	if all == nil {
		return t, missing
	}
	meant, err := choose(all, strings.TrimSpace(e.Which))
	if err != nil {
		return t, err
	}
	if meant.onlyDeferred {
		t.missing = missing
	}
	// A new recipe may have made several intents one.
	t.intents = func(ctx context.Context) (map[string][]ledger.Ref, error) { return e.ledger.Twins(ctx, k, &meant.Hit) }
	t.isUnsent = func(text string) bool { return strings.Contains(text, ledger.KeyMember(meant.Key)) }
	t.isDeferred = func(d ledger.Deferred) bool {
		is, known := e.isCopy(d, k, meant)
		if !known {
			e.Unexamined++
		}
		return is
	}
	return t, nil
}

// A meaning is one piece of work that a key names.
type meaning struct {
	ledger.Meaning
	onlyDeferred bool
}

// meanings adds, to what the ledger has recorded under the key, the work of which there are only deferred messages.
func (e *erasure) meanings(ctx context.Context, k *ledger.Keyspace) (all []meaning, _ error) {
	typed, deferred := k.KeyRule().Typed(e.Key), map[string]ledger.Deferred{}
	err := e.ledger.EachDeferred(ctx, func(d ledger.Deferred) {
		if keys, _ := e.keysOf(d, k, k.KeyRecipe); keys != nil && slices.Contains(typed, keys[0].Stored) {
			deferred[keys[0].Stored] = d
		}
	})
	if err != nil {
		return nil, err
	}
	recorded, err := e.ledger.Meanings(ctx, k, e.Key)
	for _, m := range recorded {
		all = append(all, meaning{Meaning: m})
	}
	for _, key := range typed {
		d, found := deferred[key]
		if found && !slices.ContainsFunc(all, func(m meaning) bool { is, _ := e.isCopy(d, k, m); return is }) {
			hit := ledger.Hit{Keying: ledger.Keying{Digest: envelope.DigestOf(key)}, Recipe: k.KeyRecipe, Key: key}
			all = append(all, meaning{ledger.Meaning{Hit: hit}, true})
		}
	}
	return all, err
}

// isCopy compares under the work's own recipe, since a key of another recipe may be equal by chance.
func (e *erasure) isCopy(d ledger.Deferred, k *ledger.Keyspace, of meaning) (is, known bool) {
	keys, known := e.keysOf(d, k, of.Recipe)
	return slices.ContainsFunc(keys, func(c candidate) bool { return envelope.DigestOf(c.Stored) == of.Digest }), known
}

// keysOf returns what a message's work would be stored as under a recipe, the usual key first. known is false if the recipe was not given.
func (e *erasure) keysOf(d ledger.Deferred, k *ledger.Keyspace, recipeText string) (keys []candidate, known bool) {
	if !slices.Contains(k.Names, d.Operation) {
		return nil, true
	}
	op := e.ops[d.Operation]
	if op == nil || !op.hasRecipe(recipeText) {
		return nil, false
	}
	r := op.recipes[slices.IndexFunc(op.recipes, func(r *recipe) bool { return r.text == recipeText })]
	// A message that the recipe cannot key is no copy.
	keys, _ = guard(op.log, func() (_ []candidate, err error) {
		a := &arrival{op: op}
		a.message, a.env, err = reread(&ledger.Stored{Body: d.Body, Properties: d.Properties})
		if err == nil {
			err = a.addCandidates(r, k, false)
		}
		return a.candidates, err
	})
	return keys, true
}

// choose does not guess between two pieces of work, since an erasure cannot be undone.
func choose(all []meaning, which string) (meaning, error) {
	if len(all) == 1 && which == "" {
		return all[0], nil
	}
	var list strings.Builder
	for _, m := range all {
		if strings.EqualFold(m.code(), which) {
			return m, nil
		}
		fmt.Fprintf(&list, "\n  --which %s  %s", m.code(), m.describe())
	}
	if which != "" {
		return meaning{}, fmt.Errorf("%w: nothing with that key has the code %.20q, so it is mistyped or its work has gone; the key names:%s", ErrNotFound, which, &list)
	}
	return meaning{}, fmt.Errorf("%w: the key names more than one piece of work; choose one:%s", ErrInvalidDecision, &list)
}

// code is made of what a receipt keeps, so that an erasure can be repeated with it.
func (m meaning) code() string {
	sum := envelope.DigestOf(m.Recipe + string(m.Digest[:]))
	return fmt.Sprintf("%x", sum[:4])
}

func (m meaning) describe() string {
	what := fmt.Sprintf("the intent stored as %q", m.Key)
	switch {
	case m.onlyDeferred:
		what = "a deferred message"
	case m.IsReceipt():
		what = "a receipt"
	}
	if m.Earlier {
		return what + ", which had the key under an earlier recipe"
	}
	return what + ", which has the key now"
}
