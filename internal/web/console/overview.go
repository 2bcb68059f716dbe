package console

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/semel/semel/internal/oncall/diagnose"
)

type window struct {
	Name, Words string
	length      time.Duration
}

var windows = []window{
	{"1h", "hour", time.Hour}, {"6h", "6 hours", 6 * time.Hour}, {"24h", "24 hours", 24 * time.Hour},
	{"7d", "7 days", 7 * 24 * time.Hour}, {"30d", "30 days", 30 * 24 * time.Hour},
}

type overviewPage struct {
	frame
	*diagnose.Activity
	Health health
	// Since is the window's start, for the lists that its numbers lead to.
	Since          string
	Operation, Per string
	Window         window
	Windows        []window
	Arrivals       int
	// Stuck is what needs a person in the operations shown.
	Stuck                       diagnose.Waiting
	Throughput, Causes          []series
	ThroughputChart, CauseChart chart
}

func (c *Console) overview(v *visit) error {
	at := slices.IndexFunc(windows, func(w window) bool { return w.Name == cmp.Or(v.query("window"), "1h") })
	if at < 0 {
		return problem{http.StatusBadRequest, "The window must be 1h, 6h, 24h, 7d or 30d."}
	}
	p := overviewPage{Operation: v.query("operation"), Window: windows[at], Windows: windows}
	a, err := diagnose.Overview(v.Context(), c.ledger, p.Operation, p.Window.length)
	if err != nil {
		return err
	}
	all := a
	if p.Operation != "" {
		all, err = diagnose.Overview(v.Context(), c.ledger, "", time.Minute)
		if err != nil {
			return err
		}
	}
	p.Health, err = c.health(v.Context(), all)
	if err != nil {
		return err
	}
	p.frame, p.Since = c.frameOf("overview", cmp.Or(p.Operation, "Overview"), all), a.Buckets[0].Start.Format(time.RFC3339)
	p.Activity, p.Stuck, p.Per, p.Arrivals = a, a.Waiting, per(a.Span), a.Total.New+a.Total.Duplicates
	p.Throughput, p.Causes = throughput(a.Total), byCause(a.Total)
	p.ThroughputChart, p.CauseChart = draw("Arrivals", a, p.Throughput), draw("Duplicates by cause", a, p.Causes)
	slices.SortStableFunc(p.Causes, func(a, b series) int { return cmp.Compare(b.Total, a.Total) })
	c.render(v, http.StatusOK, p)
	return nil
}

// frame reads what every page shows: how much needs a person.
func (c *Console) frame(v *visit, page, title string) (frame, *diagnose.Activity, error) {
	a, err := diagnose.Overview(v.Context(), c.ledger, "", time.Minute)
	if err != nil {
		return frame{}, nil, err
	}
	return c.frameOf(page, title, a), a, nil
}

// frameOf counts the dead letters as they were last seen, since no frame is worth a call to the broker.
func (c *Console) frameOf(page, title string, a *diagnose.Activity) frame {
	last, _ := c.watch.known(a.LettersChangedAt)
	dead, _ := last.deadCount()
	return frame{Page: page, Title: title, Waiting: sumOf(a.Waiting.NeedsPerson, a.Held, a.Deferred, dead)}
}

func sumOf(counts ...diagnose.Capped) (sum diagnose.Capped) {
	for _, n := range counts {
		sum.N, sum.OrMore = sum.N+n.N, sum.OrMore || n.OrMore
	}
	return sum
}
