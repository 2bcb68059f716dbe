package console

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/oncall/doctor"
)

// leads are the pages on which a check's findings can be seen, and dealt with.
var leads = map[string]struct{ to, text string }{
	doctor.CheckWorkers: {"/workers", "See the workers"}, doctor.CheckIntake: {"/workers", "See the workers"},
	doctor.CheckQueue: {"/workers", "See the workers"}, doctor.CheckTargets: {"/#targets", "See the targets"},
	doctor.CheckPaused: {"/#operations", "Resume"}, doctor.CheckParked: {"/attention", "Decide"},
	doctor.CheckOverdue: {"/search?state=overdue", "See them"}, doctor.CheckStalled: {"/search?state=running", "See them"},
	doctor.CheckHeld: {"/attention#held", "Resend or drop"}, doctor.CheckUnsent: {"/outbox", "See them"},
	doctor.CheckDeferred: {"/attention#letters", "Replay or drop"}, doctor.CheckDeadLetters: {"/attention#letters", "Replay or drop"},
}

// An alert is a finding that is not OK, as the overview shows it.
type alert struct{ Headline, Detail, Tone, To, Lead string }

// A gauge is one of the facts that the overview always shows.
type gauge struct{ Name, Value, Detail, Tone, To string }

// health is the answer to "is all well?".
type health struct {
	At     time.Time
	Alerts []alert
	Gauges []gauge
	Work   doctor.Work
	// Look is nil if the broker has not answered yet.
	Look *look
}

// Tone is that of the worst alert.
func (h health) Tone() string {
	if len(h.Alerts) == 0 {
		return "good"
	}
	return h.Alerts[0].Tone
}

var statusTones = map[doctor.Status]string{doctor.OK: "good", doctor.Unchecked: "quiet", doctor.Warning: "warn", doctor.Failed: "bad"}

func (c *Console) health(ctx context.Context, a *diagnose.Activity) (h health, err error) {
	h.Work, err = doctor.ReadWork(ctx, c.ledger, c.Policies, diagnose.CountLimit)
	if err != nil {
		return h, err
	}
	h.At, h.Look = time.Now(), c.watch.look(ctx, a.LettersChangedAt)
	findings := h.Work.Findings()
	toneOf := func(checks ...string) string {
		worst := "good"
		for _, f := range findings {
			if t := statusTones[f.Status]; slices.Contains(checks, f.Check) && severity(t) > severity(worst) {
				worst = t
			}
		}
		return worst
	}
	// This replica's own trouble may not have reached the ledger yet.
	if own := c.ownFinding(); own != nil && toneOf(doctor.CheckIntake) == "good" {
		findings = slices.Insert(findings, 0, *own)
	}
	switch {
	case h.Look == nil && c.Input.Queue != "":
		findings = append(findings, doctor.Finding{Check: doctor.CheckQueue, Status: doctor.Warning,
			Headline: "Service Bus has not answered yet, so the queue and its dead letters are unchecked"})
	case h.Look == nil:
	case h.Look.Receiving.Status == doctor.OK:
		findings = append(findings, h.Look.Findings()...)
	case toneOf(doctor.CheckIntake) != "bad":
		unreached := h.Look.Receiving
		unreached.Check = doctor.CheckIntake
		findings = append(findings, unreached)
	}
	h.Alerts, h.Gauges = c.alerts(findings), c.gauges(h, toneOf)
	return h, nil
}

func severity(tone string) int { return slices.Index([]string{"good", "quiet", "warn", "bad"}, tone) }

func (c *Console) ownFinding() *doctor.Finding {
	if c.Worker == nil {
		return nil
	}
	err := c.Worker.Ready()
	if err == nil {
		return nil
	}
	f := doctor.Finding{Check: doctor.CheckIntake, Status: doctor.Failed, Detail: err.Error(), Headline: "This replica is not taking messages"}
	if c.Worker.Accepting() {
		f.Headline = "This replica is cut off from the queue " + c.Input.Queue
	}
	return &f
}

// alerts puts the most severe first.
func (c *Console) alerts(findings []doctor.Finding) (all []alert) {
	for _, f := range findings {
		if f.Headline == "" {
			continue
		}
		lead, known := leads[f.Check]
		a := alert{Headline: f.Headline, Tone: statusTones[f.Status], To: lead.to, Lead: lead.text}
		// The other details only repeat the count, and name a command.
		if !known || f.Check == doctor.CheckIntake {
			a.Detail = c.safe(f.Detail)
		}
		all = append(all, a)
	}
	slices.SortStableFunc(all, func(a, b alert) int { return severity(b.Tone) - severity(a.Tone) })
	return all
}

func (c *Console) gauges(h health, toneOf func(...string) string) []gauge {
	w := h.Work
	upTo := func(n int) string { return capped(diagnose.Capped{N: n, OrMore: n >= w.Limit}) }
	var paused []string
	for _, op := range w.Operations {
		if op.Paused {
			paused = append(paused, op.Name)
		}
	}
	due := gauge{"Oldest due work", "none", "nothing is late", toneOf(doctor.CheckOverdue, doctor.CheckStalled), "/search?state=due"}
	if w.DueFor() >= time.Second {
		due.Value, due.Detail = span(w.DueFor()), "past its time"
	}
	unsent := gauge{"Unsent results", upTo(w.Unsent + w.Held), upTo(w.Held) + " held", toneOf(doctor.CheckHeld, doctor.CheckUnsent), "/outbox"}
	if w.UnsentFor >= time.Second {
		unsent.Detail += ", oldest " + span(w.UnsentFor)
	}
	letters := gauge{"Dead letters", "?", "not checked", "quiet", "/attention#letters"}
	if n, known := h.Look.deadCount(); known || w.StuckDeferred > 0 {
		n.N += w.StuckDeferred
		letters.Value, letters.Detail, letters.Tone = capped(n), "not recorded", toneOf(doctor.CheckDeadLetters, doctor.CheckDeferred)
		if n.N == 0 {
			letters.Detail = "looked " + ago(h.Look.At)
		}
	}
	return []gauge{
		{"Workers", number(len(w.Live())) + " live", w.Releases(), toneOf(doctor.CheckWorkers), "/workers"},
		c.queueGauge(h.Look, toneOf), due, unsent, letters,
		{"Paused", number(len(paused)), cmp.Or(strings.Join(paused, ", "), "all operations run"), toneOf(doctor.CheckPaused), "/#operations"},
	}
}

func (c *Console) queueGauge(l *look, toneOf func(...string) string) gauge {
	g := gauge{"Queue", "empty", c.Input.Queue, toneOf(doctor.CheckIntake, doctor.CheckQueue), "/workers#queue"}
	switch {
	case g.Tone == "bad":
		g.Value = "cut off"
	case l == nil || l.Waiting.Status == doctor.Unchecked || l.Waiting.Check == "":
		g.Value, g.Tone = "?", "quiet"
	case l.OldestFor > 0:
		g.Value, g.Detail = span(l.OldestFor), "its oldest has waited"
	}
	return g
}

type workersPage struct {
	frame
	health
	Queue string
}

// Standing says how a replica stands.
func (workersPage) Standing(r ledger.SeenReplica) badge {
	switch {
	case r.SilentFor > doctor.LiveWithin:
		return badge{"silent", "quiet"}
	case r.Trouble != "":
		return badge{"cut off", "bad"}
	}
	return badge{"live", "good"}
}

func (c *Console) workers(v *visit) error {
	f, a, err := c.frame(v, "workers", "Workers")
	if err != nil {
		return err
	}
	h, err := c.health(v.Context(), a)
	if err != nil {
		return err
	}
	for n, r := range h.Work.Replicas {
		h.Work.Replicas[n].Trouble = c.safe(r.Trouble)
	}
	if h.Look != nil {
		shown := *h.Look
		shown.Receiving.Detail, h.Look = c.safe(shown.Receiving.Detail), &shown
	}
	c.render(v, http.StatusOK, workersPage{f, h, c.Input.Queue})
	return nil
}

type awayPage struct {
	frame
	Cause, Queue string
	Look         *look
	Kept         *keptForm
}

// away shows what this replica knows without the database, and asks the browser to try again.
func (c *Console) away(v *visit, err error) {
	c.Logger.Error("a console request failed", "route", v.Pattern, "error", err)
	p := awayPage{frame: frame{Page: "away", Title: "The database does not answer"}, Queue: c.Input.Queue, Kept: keep(v)}
	p.Cause = c.safe(doctor.NoWrites("database", err).Detail)
	if v.Method == http.MethodGet {
		v.w.Header().Set("Refresh", fmt.Sprint(awayRefreshSeconds))
		p.Look = c.watch.look(context.WithoutCancel(v.Context()), time.Time{})
	}
	c.render(v, http.StatusServiceUnavailable, p)
}

const awayRefreshSeconds = 10
