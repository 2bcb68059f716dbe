package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/semel/semel/internal/bus"
	"github.com/semel/semel/internal/envelope"
	"github.com/semel/semel/internal/oncall/drill"
)

type drillCommand struct {
	*app
	options drill.Options
	counter drill.Counter
	headers []string
	yes     bool
}

func newDrillCommand(a *app) *cobra.Command {
	d := &drillCommand{app: a}
	cmd := &cobra.Command{
		Use:   "drill MESSAGE (--query SQL | --url URL)",
		Short: "Prove, with real effects, that a deployment does not double",
		Long: "From the test message in the file MESSAGE, prove that replays add no effect, that a new intent is accepted,\n" +
			"and that a lost answer converges or parks. It causes real effects, and needs a running worker.",
		Example: "  semel drill message.json --query 'SELECT count(*) FROM fulfillments'",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return d.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&d.counter.Queries, "query", nil, "`SQL` that counts the effects, in SEMEL_DATABASE_URL; several counts are added up")
	flags.StringArrayVar(&d.counter.URLs, "url", nil, "a `URL` whose answer counts the effects: a number, a list, or {\"count\": N}")
	flags.StringArrayVar(&d.headers, "header", nil, "a header for --url, as `'NAME: VALUE'`")
	flags.StringVar(&d.options.Subject, "subject", "", "the operation, if the message does not name it")
	flags.StringVar(&d.options.Vary, "vary", "", "the `PATH` to change for a new intent; else an id in the key")
	flags.StringArrayVar(&d.options.Fresh, "fresh", nil, "a `PATH` that the workflow fills anew each time it sends")
	flags.StringArrayVar(&d.options.Keep, "keep", nil, "a `PATH` that only looks like a run id or a sending time")
	flags.DurationVar(&d.options.Timeout, "timeout", 2*time.Minute, "the longest wait for one intent")
	flags.DurationVar(&d.options.Settle, "settle", 500*time.Millisecond, "the wait before each count, for a target that shows its effects late")
	flags.BoolVarP(&d.yes, "yes", "y", false, "do not ask on a terminal")
	a.addFileFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

func (d *drillCommand) checkFlags() error {
	if len(d.counter.Queries)+len(d.counter.URLs) == 0 {
		return errors.New("the drill causes real effects and must count them at the target: pass --query 'SELECT count(*) FROM ...' or --url URL")
	}
	if d.options.Timeout <= 0 || d.options.Settle < 0 {
		return errors.New("--timeout must be above zero, and --settle not below")
	}
	d.counter.Header = http.Header{}
	for _, header := range d.headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return errors.New("--header takes 'NAME: VALUE'")
		}
		d.counter.Header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	return nil
}

func (d *drillCommand) readMessage(cmd *cobra.Command, path string) (body []byte, err error) {
	in, name, err := openInput(cmd, path)
	if err != nil {
		return nil, fmt.Errorf("MESSAGE is a file, or - for standard input: %w", err)
	}
	defer in.Close()
	for m, err := range envelope.ReadFile(in, d.MaxBodyBytes) {
		if err != nil {
			return nil, fmt.Errorf("%s, %w", name, err)
		} else if body != nil {
			return nil, fmt.Errorf("%s holds several messages, and the drill takes one", name)
		}
		body = append(body, m.Body...)
	}
	if body == nil {
		return nil, fmt.Errorf("%s holds no message", name)
	}
	return body, nil
}

func (d *drillCommand) run(cmd *cobra.Command, path string) error {
	ctx := cmd.Context()
	file, fileErr := d.loadFile()
	body, bodyErr := d.readMessage(cmd, path)
	if err := d.require(d.checkFlags(), d.checkDatabase(), d.checkBus(), fileErr, bodyErr); err != nil {
		return err
	}
	pool, err := d.openLedger(ctx)
	if err != nil {
		return err
	}
	defer closePool(pool)
	client, err := d.newBusClient()
	if err != nil {
		return err
	}
	defer client.Close(context.WithoutCancel(ctx))
	to, _ := bus.Split(d.Queue)
	sender, err := client.NewSender(to, nil)
	if err != nil {
		return err
	}
	d.counter.Pool = pool
	on := drill.Deployment{
		Worker: d.quietConfig(pool, file), Count: d.counter.Count, StartingSteps: file.StartingSteps,
		Progress: func(text string) { linef(cmd.ErrOrStderr(), "%s.", text) },
		Send: func(ctx context.Context, body []byte, subject, id string) error {
			m := &azservicebus.Message{Body: body, Subject: &subject, MessageID: &id, ContentType: new("application/json")}
			if d.Sessions {
				m.SessionID = new(cmp.Or(sessionOf(body), id))
			}
			return sender.SendMessage(ctx, m, nil)
		},
	}
	on.Worker.ServiceBus = d.newBusClient
	rehearsal, err := drill.New(ctx, on, body, d.options)
	if err != nil {
		return err
	}
	if err := d.warn(cmd, rehearsal); err != nil {
		return err
	}
	report := rehearsal.Run(ctx)
	report.Error = d.scrub(report.Error)
	for i, p := range report.Proofs {
		report.Proofs[i].Detail = d.scrub(p.Detail)
	}
	return emitVerdict(cmd, report.OK, report, func(w io.Writer) { printDrill(w, report) })
}

// warn asks for consent only on a terminal, so that a pipeline can run the drill.
func (d *drillCommand) warn(cmd *cobra.Command, rehearsal *drill.Drill) error {
	out := cmd.ErrOrStderr()
	linef(out, "Warning: the drill causes real effects. It runs up to %d intents against the real targets, more if the setup doubles, and undoes nothing.", rehearsal.Intents())
	linef(out, "Its new intents have a made-up %s.", rehearsal.Varied())
	if topic, subscription := bus.Split(d.Queue); subscription != "" {
		linef(out, "Every other subscriber of the topic %s can get its messages too.", topic)
	}
	in, isFile := cmd.InOrStdin().(*os.File)
	if d.yes || !isFile || !term.IsTerminal(int(in.Fd())) {
		return nil
	}
	fmt.Fprint(out, "Go on? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-answer:
		if line == "y" || line == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	return errors.New("nothing was sent")
}

func printDrill(w io.Writer, r drill.Report) {
	var rows [][]string
	var keys []string
	for _, p := range r.Proofs {
		row := []string{"ok", p.Name, fmt.Sprintf("%+d", p.Effects), p.Detail}
		if !p.OK {
			row[0], row[3] = "FAILED", "see below"
		}
		rows = append(rows, row)
		for _, key := range p.Keys {
			if !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	printTable(w, []string{"RESULT", "PROOF", "EFFECTS", "DETAIL"}, rows)
	section(w, "The effects of these keys stay at the target:", keys, func(key string) { linef(w, "  %s", key) })
	section(w, "Notes:", r.Notes, func(note string) { linef(w, "  %s", note) })
	if r.OK {
		linef(w, "\nThe drill of %s passed.", r.Operation)
	} else {
		linef(w, "\nThe drill of %s failed: %s", r.Operation, r.Error)
	}
}
