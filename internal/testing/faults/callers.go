//go:build unix

package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel/semel/internal/backoff"
)

// senderToken guards nothing but a run's own workers, on loopback.
const senderToken = "7c1f09d4be52a8366f0e91d27ab4c583"

// askPace slows a caller that waits down to the API's Retry-After. Thousands may wait, and
// at a quicker pace they would starve the proxies and the bus, which share their process.
var askPace = backoff.Policy{First: 250 * time.Millisecond, Max: 2 * time.Second}

// callers are the workflows that use the HTTP API. Each goes on until it has its answer.
type callers struct {
	rig *rig
	// ctx ends when those that still wait are given up.
	ctx     context.Context
	cancel  context.CancelFunc
	all     sync.WaitGroup
	client  *http.Client
	turn    atomic.Int64
	waiting atomic.Int64

	mu      sync.Mutex // covers the rest
	answers []message
	// expired has a decision for each round of a claim that ended with no word from its holder.
	expired []decision
}

func newCallers(ctx context.Context, r *rig) *callers {
	c := &callers{rig: r, client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}, Timeout: 2 * settle}}
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

func (c *callers) close() {
	c.cancel()
	c.all.Wait()
	c.client.CloseIdleConnections()
}

// start has an arrival's answer join the replies, whenever it comes.
func (c *callers) start(a *arrival) {
	ask := c.submit
	if a.claimed() {
		ask = c.claim
	}
	c.waiting.Add(1)
	c.all.Go(func() {
		defer c.waiting.Add(-1)
		m := ask(a)
		m.correlationID = a.id
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.ctx.Err() == nil {
			c.answers = append(c.answers, m)
		}
	})
}

func (c *callers) heard() (answers int, expired []decision) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.answers), slices.Clip(c.expired)
}

// submit posts a message, and follows the Location of a 202.
func (c *callers) submit(a *arrival) message {
	r := c.ask(http.MethodPost, "/v1/intents", a.message().Body)
	for polls := 1; r.code == http.StatusAccepted && backoff.Sleep(c.ctx, askPace.Wait(polls, nil)); polls++ {
		r = c.ask(http.MethodGet, r.location, nil)
	}
	if r.code != map[string]int{"completed": http.StatusOK, "failed_final": http.StatusUnprocessableEntity}[r.Status] {
		return r.unexpected()
	}
	return r.message
}

// A response is the API's. Its code is 0 once the callers are given up.
type response struct {
	message
	Decision, Token string

	code     int
	location string
}

// unexpected is a reply that equals no result.
func (r response) unexpected() message {
	r.Status = fmt.Sprint(r.Status, " with HTTP status ", r.code)
	return r.message
}

// ask tries one worker after another, for as long as the API's docs call a repeat safe.
func (c *callers) ask(method, path string, body []byte) response {
	for tries := 1; ; tries++ {
		r, err := c.askOne(c.next(), method, path, body)
		if err == nil && r.code != http.StatusServiceUnavailable {
			return r
		}
		if !backoff.Sleep(c.ctx, askPace.Wait(tries, nil)) {
			return response{}
		}
	}
}

func (c *callers) next() *replica { return c.rig.replicas[int(c.turn.Add(1))%len(c.rig.replicas)] }

// lookUp asks one worker how an intent stands, if its key is its event's id. That is no arrival. With no answer, it returns none.
func (c *callers) lookUp(i *intent) message {
	r, _ := c.askOne(c.next(), http.MethodGet, "/v1/intents/"+i.operation+"/"+i.key, nil)
	return r.message
}

func (c *callers) askOne(w *replica, method, path string, body []byte) (r response, err error) {
	address := w.address.Load()
	if address == nil {
		return r, fmt.Errorf("%s does not listen", w)
	}
	request, err := http.NewRequestWithContext(c.ctx, method, "http://"+*address+path, bytes.NewReader(body))
	if err != nil {
		return r, err
	}
	request.Header.Set("Authorization", "Bearer "+senderToken)
	answer, err := c.client.Do(request)
	if err != nil {
		return r, err
	}
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	_ = json.Unmarshal(text, &r) // A problem's status is a number, and is left out.
	r.code = answer.StatusCode
	if location, err := url.Parse(answer.Header.Get("Location")); err == nil {
		r.location = location.RequestURI() // Any worker must do, as behind a load balancer.
	}
	return r, err
}

func (c *callers) ready(w *replica) error {
	r, err := c.askOne(w, http.MethodGet, "/readyz", nil)
	if err == nil && r.code != http.StatusOK {
		return fmt.Errorf("%s is not ready", w)
	}
	return err
}
