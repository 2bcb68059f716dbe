package console

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"html/template"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/semel/semel/internal/cause"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/machine"
	"github.com/semel/semel/internal/oncall/diagnose"
	"github.com/semel/semel/internal/text"
	"github.com/semel/semel/worker"
)

// maxShownJSON is where a value is cut off. Indenting a larger one could multiply its size.
const maxShownJSON = 64 << 10

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"id": text.Visible, "json": showJSON, "words": words,
	"number": number, "capped": capped, "counted": counted, "percent": percent,
	"stamp": stamp, "ago": ago, "took": took,
	"standing": standing, "cause": causeName[cause.Cause], "storedCause": causeName[string], "intentURL": intentURL, "groupQuery": groupQuery,
	"span": span, "choice": choiceOf, "decidable": decidable, "wording": wordingOf[ledger.Verb], "order": func(as worker.Resolution) string { return wordingOf(as).Order },
	"decisions": func() []worker.Resolution { return bulkDecisions }, "conflictAdvice": func() string { return cause.ConflictAdvice },
}).ParseFS(files, "pages/*.html"))

// A frame is what stands around a page.
type frame struct {
	// Page names the template.
	Page, Title     string
	Notice, Problem string

	Scope, Who string
	Session    bool
	// Waiting is how many things need a person.
	Waiting diagnose.Capped
}

// A view is a page's data, which embeds its frame.
type view interface{ framed() frame }

func (f frame) framed() frame { return f }

func (c *Console) render(v *visit, status int, data view) {
	f := data.framed()
	if v.who != "" {
		f.Scope, f.Who, f.Session = c.Scope, v.who, v.session
	}
	var page strings.Builder
	err := templates.ExecuteTemplate(&page, "top", f)
	if err == nil {
		err = templates.ExecuteTemplate(&page, f.Page, data)
	}
	if err == nil {
		err = templates.ExecuteTemplate(&page, "bottom", f)
	}
	if err != nil {
		c.Logger.Error("a console page could not be drawn", "page", f.Page, "error", err)
		http.Error(v.w, "The page could not be drawn.", http.StatusInternalServerError)
		return
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	// Hidden characters are made visible in the whole page at once, so that no field can be missed.
	_, _ = io.WriteString(v.w, text.VisibleExcept(strings.ReplaceAll(page.String(), "\r\n", "\n"), "\n\t")) // The visitor may have left.
}

func showJSON(value json.RawMessage) string {
	if len(value) > maxShownJSON {
		return strings.ToValidUTF8(string(value[:maxShownJSON]), "") + "\n… cut off at 64 KiB; semel explain shows all of it"
	}
	var out bytes.Buffer
	if json.Indent(&out, value, "", "  ") != nil {
		return string(value)
	}
	return out.String()
}

func intentURL(ref diagnose.Ref) string {
	// A key such as ".." would not survive in a path.
	return "/intent?operation=" + url.QueryEscape(ref.Operation) + "&key=" + url.QueryEscape(ref.Key)
}

func groupQuery(g diagnose.Group) template.URL {
	return template.URL(url.Values{"operation": {g.Operation}, "reason": {string(g.Reason)}, "group": {g.ID}}.Encode())
}

// words turns a state or a reason into plain words.
func words(name any) string { return strings.ReplaceAll(fmt.Sprint(name), "_", " ") }

var english = message.NewPrinter(language.English)

func number(n int) string { return english.Sprint(n) }

func capped(c diagnose.Capped) string {
	if c.OrMore {
		return number(c.N) + "+"
	}
	return number(c.N)
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

func percent(part, whole int) string {
	return strconv.FormatFloat(100*float64(part)/float64(max(whole, 1)), 'f', 1, 64) + "%"
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

func ago(t time.Time) string {
	if d := time.Since(t); d >= 5*time.Second {
		return span(d) + " ago"
	}
	return "just now"
}

// span is a length of time, roughly.
func span(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
	return fmt.Sprintf("%d days", d/(24*time.Hour))
}

func took(from, to time.Time) string {
	d := max(to.Sub(from), 0)
	switch {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	}
	return d.Round(time.Second).String()
}

// A badge is a few words in a tone: good, busy, warn, bad or quiet.
type badge struct{ Text, Tone string }

func standing(s diagnose.Summary) badge {
	switch {
	case s.Observed:
		return badge{"observed", "quiet"}
	case s.Superseded:
		return badge{"superseded", "quiet"}
	case s.Paused:
		return badge{"paused", "warn"}
	case s.Waiting != nil:
		return badge{"waiting", "quiet"}
	case s.State == machine.Completed:
		return badge{"completed", "good"}
	case s.Reason == machine.Cancelled:
		return badge{"cancelled", "quiet"}
	case s.Reason == machine.OutcomeUnknown, s.Reason == machine.VersionConflict, s.Reason == machine.Undone, s.Reason == machine.TooLarge:
		return badge{words(s.Reason), "warn"}
	case s.State == machine.FailedFinal:
		return badge{words(s.Reason), "bad"}
	case s.State == machine.FailedRetryable:
		return badge{"retrying", "busy"}
	}
	return badge{"in progress", "busy"}
}

var causeNames = map[cause.Cause]string{
	cause.First: "First arrival", cause.BrokerRedelivery: "Broker redelivery", cause.SendRetry: "Send retry",
	cause.ParallelInRun: "Parallel in run", cause.Resubmission: "Resubmission", cause.SplitOn: "splitOn",
	cause.SourceRepeat: "Source repeat", cause.Unknown: "Unknown cause",
}

func causeName[C ~string](stored C) string {
	return cmp.Or(causeNames[cause.Cause(stored)], words(stored))
}
