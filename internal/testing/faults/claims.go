//go:build unix

package faults

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel/semel/internal/backoff"
)

const (
	// claimTimeout is that of the operations file.
	claimTimeout = 2 * time.Second
	// workTime is long enough for rivals to ask meanwhile.
	workTime = 200 * time.Millisecond
)

// A conduct is what the first holder of an intent's claim does. Later holders just do the work.
type conduct int

const (
	works conduct = iota
	renews
	failsFirst
	speaksLate
	dies
	conducts
)

// claimants is what the callers for one external intent have in common.
type claimants struct {
	first   conduct
	holders atomic.Int64
	// busy is shared by those that may hold a claim. Whoever has it alone knows that none will speak again.
	busy  sync.RWMutex
	ended sync.Once
}

func (i *intent) claimed() bool { return i.operation == "confirm" }

// claim asks for the work until somebody has done it. Where a claim has expired, it plays the operator too.
func (c *callers) claim(a *arrival) message {
	for run, tries := 0, 1; ; tries++ {
		a.claimants.busy.RLock()
		r := c.ask(http.MethodPost, fmt.Sprint("/v1/claims?claimant=", a.id, "-run", run), a.message().Body)
		held := r.Decision == "proceed"
		if held {
			r = c.hold(a.intent, r)
			run++
		}
		a.claimants.busy.RUnlock()
		switch {
		case r.code != http.StatusOK:
			return r.unexpected()
		case held:
			continue
		case r.Decision == "completed":
			a.claimants.ended.Do(func() { c.noteExpiries(a.intent, r.Round-1) })
			return r.message
		case r.Decision == "failed_final" && !c.rig.mixed.Load():
			a.claimants.busy.Lock()
			// It is refused if the holder has spoken meanwhile, and the next claim shows whether it worked.
			_, _ = c.rig.semel(c.ctx, "resolve", a.operation, a.key, "--why", "its holder has gone", "--as", "retry")
			a.claimants.busy.Unlock()
		}
		backoff.Sleep(c.ctx, askPace.Wait(tries, nil))
	}
}

// hold acts on a claim, and returns the last answer about it.
func (c *callers) hold(i *intent, claim response) response {
	say := func(word, body string) response {
		return c.ask(http.MethodPost, "/v1/claims/"+claim.Token+"/"+word, []byte(body))
	}
	does := works
	if i.claimants.holders.Add(1) == 1 {
		does = i.claimants.first
	}
	switch does {
	case dies:
		return claim
	case failsFirst:
		return say("fail", `{"retry": true}`)
	case renews:
		backoff.Sleep(c.ctx, claimTimeout/2)
		say("renew", "") // A fault may have outlasted the claim. Its holder can still complete it.
		backoff.Sleep(c.ctx, claimTimeout/2)
	case speaksLate:
		backoff.Sleep(c.ctx, claimTimeout*3/2)
	}
	made := c.rig.target.write("confirm", "", request{Intent: i.key})
	backoff.Sleep(c.ctx, workTime)
	return say("complete", fmt.Sprintf(`{"result": [%d]}`, made.id))
}

func (c *callers) noteExpiries(i *intent, rounds int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for range rounds {
		c.expired = append(c.expired, decision{key: i.key, reason: "outcome_unknown", expired: true})
	}
}
