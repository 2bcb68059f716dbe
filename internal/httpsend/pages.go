package httpsend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/worker"
)

const defaultPageLimit = 100

// Pages says how to read a list that comes in several answers. Every field may be zero.
type Pages struct {
	// Next gives the next page's address, or the query parameters that ask for it. The default is the usual links.
	Next func(*View) (link string, query url.Values, err error)
	// Items gives a page's items, and the response is then the list of all. Without
	// it, the response keeps its shape and its own list grows.
	Items func(*View) ([]any, error)
	Limit int
	// Unasked is for a step that does not mention pages. It reads only as far as its expressions need.
	Unasked bool
}

// errTryAgain marks a page that may be had on another attempt.
var errTryAgain = errors.New("could not be read")

// A pager reads the pages of one request.
type pager struct {
	*Pages
	target *Target
	in     *worker.Intent
	first  Request
	// enough is given the items so far, which the answer then holds too.
	enough func(items []any) bool
}

// gather puts the items of the following pages in a, which is the first. It leaves alone an answer that is no page.
func (p pager) gather(ctx context.Context, a *answer) error {
	if p.Pages == nil || !a.succeeded() || a.status == http.StatusAccepted || p.Items == nil && (p.linkIn(a) == "" || p.enough(nil)) {
		return nil
	}
	list, r, page := listIn(a.response), p.first, a
	items, size, seen := []any{}, 0, map[string]bool{p.target.locate(r, a, p.target.address(r)): true}
	for number := 1; ; number++ {
		size += len(page.body)
		if page.tooLarge || size > p.target.MaxAnswerBytes {
			return fmt.Errorf("the pages are together larger than the limit of %d bytes (%s)", p.target.MaxAnswerBytes, p.target.Hints.MaxAnswerBytes)
		}
		more, err := p.itemsOf(page, list, number)
		if err != nil {
			return err
		}
		items = append(items, more...)
		next, err := p.next(r, page)
		if p.Items != nil {
			a.response = items
		} else {
			a.response = list.joined(a.response, page.response, items)
		}
		switch {
		case p.enough(items), err == nil && next == "":
			return nil
		case err != nil:
			return fmt.Errorf("page %d: %w", number, err)
		case seen[next]:
			return fmt.Errorf("the pages have no end: page %d leads to one that has been read", number)
		case number >= cmp.Or(p.Limit, defaultPageLimit):
			return fmt.Errorf("there are more than %d pages, which is the limit under pages", number)
		}
		seen[next] = true
		r = Request{Method: http.MethodGet, Headers: p.headers(), location: next}
		page, err = p.fetch(ctx, r)
		if err != nil {
			// Only err's text is kept. Its outcome is that of this page, and says nothing of the call.
			return fmt.Errorf("page %d %w: %s", number+1, errTryAgain, err.Error())
		}
	}
}

// headers are the first request's, since Dataverse and Graph want Prefer and ConsistencyLevel on each page.
func (p pager) headers() map[string]string {
	headers := maps.Clone(p.first.Headers)
	maps.DeleteFunc(headers, func(name, _ string) bool {
		return strings.HasPrefix(name, "If-") || name == "Content-Type" || strings.EqualFold(name, p.target.IdempotencyHeader)
	})
	return headers
}

// fetch waits out a throttle if there is time, since starting over would meet it again.
func (p pager) fetch(ctx context.Context, r Request) (*answer, error) {
	for {
		a, err := p.target.exchange(ctx, p.in, r, p.target.repeatable)
		if err != nil {
			return nil, err
		}
		wait := a.retryAfter()
		if deadline, _ := ctx.Deadline(); a.status == http.StatusTooManyRequests && wait > 0 && wait < time.Until(deadline)/2 {
			select {
			case <-time.After(wait):
				continue
			case <-ctx.Done():
			}
		}
		a.note(p.in)
		if !a.succeeded() || a.status == http.StatusAccepted {
			return nil, p.target.describe(a, "")
		}
		return a, nil
	}
}

func (p pager) itemsOf(page *answer, list listPlace, number int) ([]any, error) {
	switch {
	case page.cutShort:
		return nil, fmt.Errorf("page %d %w: %s", number, errTryAgain, page.unreadable)
	case page.status == http.StatusNoContent:
		return nil, nil
	case p.Items != nil:
		items, err := p.Items(page.view(p.in))
		if err != nil {
			return nil, fmt.Errorf("page %d: %w", number, err)
		}
		return items, nil
	}
	items, found := list.in(page.response)
	if !found {
		return nil, fmt.Errorf("it is not clear where page %d has its items; say so with pages: {items: ...}", number)
	}
	return items, nil
}

// next returns the location of the page after this one, which r fetched, or nothing for the last.
func (p pager) next(r Request, page *answer) (string, error) {
	if page.status == http.StatusNoContent {
		return "", nil
	}
	link := p.linkIn(page.unmasked())
	if p.Next != nil {
		given, query, err := p.Next(page.unmasked().view(p.in))
		if err != nil {
			return "", err
		}
		link = given
		if first := p.target.address(p.first); len(query) > 0 {
			link = addMissing(strings.Split(first, "?")[0]+"?"+encodeQuery(query), first)
		}
	}
	if link == "" {
		return "", nil
	}
	location := p.target.locate(r, page, link)
	if location == "" {
		return "", errors.New("the next page is not on the target's own scheme, host and port")
	}
	// The target's own query may choose the tenant, as sap-client does.
	return addMissing(location, p.target.URL.String()), nil
}

// addMissing gives an address those query parameters of another that it lacks.
func addMissing(address, other string) string {
	path, query, _ := strings.Cut(address, "?")
	_, others, _ := strings.Cut(other, "?")
	own := strings.Split(query, "&")
	for pair := range strings.SplitSeq(others, "&") {
		if !slices.ContainsFunc(own, func(had string) bool { return parameterName(had) == parameterName(pair) }) {
			query = joinQuery(query, pair)
		}
	}
	return strings.TrimSuffix(path+"?"+query, "?")
}

func parameterName(pair string) string {
	written, _, _ := strings.Cut(pair, "=")
	name, _ := url.QueryUnescape(written) // One that is not valid matches no other.
	return cmp.Or(name, written)
}

// withPages is judge for an answer that may be the first of several pages. repeatable says that asking for it again does no harm.
func (s *Step) withPages(ctx context.Context, in *worker.Intent, r Request, a *answer, repeatable bool, judge func() error) (any, error) {
	// Items says how to read the work's result, which an answer is only known to be once it has been judged.
	judgeFirst := s.Pages != nil && s.Pages.Items != nil
	if judgeFirst {
		if err := judge(); err != nil {
			return nil, err
		}
	}
	err := s.readPages(ctx, in, r, a)
	switch {
	case errors.Is(err, errTryAgain) && repeatable:
		return nil, worker.RetryAfter(err, 0)
	case err != nil:
		return nil, worker.Undecided(err)
	case !judgeFirst:
		err = judge()
	}
	return a.stored(), err
}

func (s *Step) readPages(ctx context.Context, in *worker.Intent, r Request, a *answer) error {
	if s.Pages == nil {
		return nil
	}
	needed, hint := AllItems, ""
	if s.Pages.Unasked {
		if s.Request.AsBytes || s.Pages.linkIn(a) == "" {
			return nil
		}
		needed, hint = min(s.itemsRead(listIn(a.response)), top(s.Request.Target.address(r))), "; if the first page is enough, write "+s.Request.Target.Hints.NoPages
	}
	p := pager{Pages: s.Pages, target: s.Request.Target, in: in, first: r, enough: func(items []any) bool { return len(items) >= needed }}
	if err := p.gather(ctx, a); err != nil {
		return fmt.Errorf("%s: %w%s", p.target.Name, err, hint)
	}
	return nil
}
