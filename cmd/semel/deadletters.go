package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/bus"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/act"
	"github.com/semel/semel/internal/oncall/deadletter"
)

const partitionedNote = "The input is partitioned, and Service Bus shows one partition at a time, so there may be more dead letters than these. " +
	"Deal with these and repeat the command, until it finds none."

type deadLetters struct {
	*app
	reason               string
	limit                int
	all, dryRun, toTopic bool
	// ids, if there are any, are the only letters wanted.
	ids        map[string]bool
	by         ledger.Actor
	mayNotSend bool

	queue  *deadletter.Queue
	reader deadletter.Reader
}

// A letterRow is a letter, with what a command did about it.
type letterRow struct {
	deadletter.Letter
	ReplayID string `json:"replayId,omitempty"`
	Outcome  string `json:"outcome,omitempty"`
	Error    string `json:"error,omitempty"`
}

type letterReport struct {
	Queue       string      `json:"queue"`
	DeadLetters []letterRow `json:"deadLetters"`
	Deferred    []letterRow `json:"deferred"`
	// More says that --limit cut the list short.
	More bool `json:"more"`
	// Partial says that there may be dead letters that could not be seen. A note or the error says why.
	Partial bool     `json:"partial,omitempty"`
	Notes   []string `json:"notes,omitempty"`
}

func newDeadLettersCommand(a *app) *cobra.Command {
	d := &deadLetters{app: a}
	list := &cobra.Command{
		Use: "list", Short: "List them, oldest first, and change nothing", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if d.limit < 1 {
				return errors.New("--limit must be 1 or more")
			}
			return d.run(cmd, d.limit, nil)
		},
	}
	list.Flags().IntVar(&d.limit, "limit", 1000, "the most of each kind to list")
	replay := d.removal("replay ID... | --all", "Send them to the worker again, each under a new MessageId", true)
	replay.Flags().BoolVar(&d.all, "all", false, "take every one that is there when the command starts")
	replay.Flags().BoolVar(&d.toTopic, "to-topic", false, "for a subscription: accept that the topic's other subscribers get the messages again")
	cmd := newParentCommand("deadletters", "See and replay messages that were not recorded",
		list, replay, d.removal("drop ID...", "Delete them for good", false))
	cmd.PersistentFlags().StringVar(&d.reason, "reason", "", "take only those with this `REASON`, such as conflict")
	a.addScopeFlags(cmd)
	addJSONFlag(cmd)
	return cmd
}

func (d *deadLetters) removal(use, short string, replay bool) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, RunE: func(cmd *cobra.Command, args []string) error {
		if d.all == (len(args) > 0) {
			return fmt.Errorf("give ids from `semel deadletters list`; usage: semel deadletters %s", use)
		}
		d.ids = map[string]bool{}
		for _, arg := range args {
			if n, err := strconv.ParseInt(arg, 10, 64); err == nil {
				d.ids[strconv.FormatInt(n, 10)] = true
			} else if id, err := uuid.Parse(arg); err == nil {
				d.ids[id.String()] = true
			} else {
				return fmt.Errorf("%q is neither a sequence number nor a deferred message's id; take it from `semel deadletters list`", arg)
			}
		}
		return d.run(cmd, -1, func(r *letterReport) error { return d.remove(cmd, r, replay) })
	}}
	addActorFlags(cmd, &d.by.Who, &d.by.Why)
	cmd.Flags().BoolVar(&d.dryRun, "dry-run", false, "show what would be taken, and change nothing")
	return cmd
}

// run finds up to limit letters of each kind, or all for -1, lets act work on them, and prints them.
func (d *deadLetters) run(cmd *cobra.Command, limit int, act func(*letterReport) error) (err error) {
	ctx := cmd.Context()
	if err := d.require(d.checkBus()); err != nil {
		return err
	}
	report := &letterReport{Queue: d.Queue, DeadLetters: []letterRow{}, Deferred: []letterRow{}}
	d.reader.File, err = d.optionalFile()
	if err != nil {
		return err
	}
	if d.reader.File == nil {
		report.Notes = append(report.Notes, "There is no operations file, so keys and finished work are not shown; pass -f FILE.")
	}
	if d.DatabaseURL == "" {
		report.Notes = append(report.Notes, "SEMEL_DATABASE_URL is not set, so finished work and deferred messages are not shown.")
	} else {
		d.reader.Ledger, err = d.openScope(cmd)
		if err != nil {
			return err
		}
		defer closePool(d.reader.Ledger.Pool)
		d.reader.Served, _, err = d.reader.Ledger.Served(ctx)
		if err != nil {
			return err
		}
	}
	client, err := d.newBusClient()
	if err != nil {
		return err
	}
	defer client.Close(context.WithoutCancel(ctx))
	d.queue, err = deadletter.Open(client, d.Queue)
	if err != nil {
		return err
	}
	err = errors.Join(d.findDead(cmd, report, limit), d.findDeferred(ctx, report, limit))
	if d.queue.Partitioned() {
		report.Partial, report.Notes = true, append(report.Notes, partitionedNote)
	}
	// A deferred message needs no dead letters read.
	if errors.Is(err, deadletter.ErrForwarded) && len(d.ids) > 0 && len(d.ids) == len(report.Deferred) {
		err = nil
	}
	if err == nil && act != nil {
		err = act(report)
	}
	if err != nil && len(report.DeadLetters)+len(report.Deferred) == 0 {
		return err
	}
	return errors.Join(err, emit(cmd, report, report.print))
}

func (d *deadLetters) wants(id, reason string) bool {
	return (len(d.ids) == 0 || d.ids[id]) && (d.reason == "" || strings.EqualFold(d.reason, reason))
}

func (d *deadLetters) findDead(cmd *cobra.Command, r *letterReport, limit int) error {
	progress, read := progressLines(cmd.ErrOrStderr(), "Read %d dead letters so far."), 0
	for m, err := range d.queue.All(cmd.Context()) {
		if err != nil {
			r.Partial = true
			return err
		}
		read++
		progress(read)
		if !d.wants(fmt.Sprint(*m.SequenceNumber), deadletter.ReasonOf(m)) {
			continue
		}
		r.More = len(r.DeadLetters) == limit
		if r.More {
			break
		}
		letter, err := d.reader.Dead(cmd.Context(), m)
		if err != nil {
			return err
		}
		r.DeadLetters = append(r.DeadLetters, letterRow{Letter: letter, ReplayID: d.queue.ReplayID(m).String()})
		if len(r.DeadLetters) == len(d.ids) {
			break
		}
	}
	return nil
}

func (d *deadLetters) findDeferred(ctx context.Context, r *letterReport, limit int) error {
	if d.reader.Ledger == nil {
		return nil
	}
	var stuck []ledger.StuckDeferred
	err := d.reader.Ledger.EachStuckDeferred(ctx, func(s ledger.StuckDeferred) bool {
		if d.wants(s.ID.String(), deadletter.StuckReason(s)) {
			if len(stuck) == limit {
				r.More = true
				return false
			}
			stuck = append(stuck, s)
		}
		return true
	})
	for _, s := range stuck {
		letter, err := d.reader.Deferred(ctx, s)
		if err != nil {
			return err
		}
		r.Deferred = append(r.Deferred, letterRow{Letter: letter})
	}
	return err
}

// remove works from the list that was made beforehand, so it never meets a letter that has died again.
func (d *deadLetters) remove(cmd *cobra.Command, r *letterReport, replay bool) error {
	for _, row := range slices.Concat(r.DeadLetters, r.Deferred) {
		delete(d.ids, row.ID)
	}
	for id := range d.ids {
		return fmt.Errorf("nothing was changed, because `semel deadletters list%s` has no %s", prefixed(" --reason ", d.reason), id)
	}
	if topic, subscription := bus.Split(d.Queue); replay && subscription != "" && len(r.DeadLetters) > 0 {
		warning := fmt.Sprintf("A replay goes to the topic %s, so every other subscription whose rules match gets the message again, "+
			"and %s gets it only if its own rules still do.", topic, subscription)
		if !d.toTopic && !d.dryRun {
			return errors.New("nothing was changed. " + warning + " Pass --to-topic to accept that")
		}
		r.Notes = append(r.Notes, warning)
	}
	verb, outcome := ledger.DropLetter, "dropped"
	if replay {
		verb, outcome = ledger.Replay, "replayed"
	}
	var rows []*letterRow
	var items []ledger.Item
	for _, list := range [][]letterRow{r.DeadLetters, r.Deferred} {
		for i, row := range list {
			replayID, _ := uuid.Parse(row.ReplayID) // A deferred message has none.
			list[i].Outcome = "would be " + outcome
			rows, items = append(rows, &list[i]), append(items, row.Item(replayID))
		}
	}
	var errs []error
	var unrecorded error
	do := func() []error {
		errs = d.change(cmd, r, replay)
		return errs
	}
	switch {
	case d.dryRun:
	case d.reader.Ledger == nil:
		do()
		r.Notes = append(r.Notes, "Without the database, this is not in `semel log`.")
	default:
		d.by.Who = d.who(d.by.Who)
		unrecorded = act.Record(cmd.Context(), d.reader.Ledger, verb, d.by, items, do)
	}
	failed := 0
	for i, err := range errs {
		rows[i].Outcome = outcome
		if err != nil {
			rows[i].Outcome, rows[i].Error = "failed", err.Error()
			failed++
		}
	}
	if failed > 0 {
		return errors.Join(unrecorded, fmt.Errorf("%s could not be %s", counted(failed, "message"), outcome))
	}
	return unrecorded
}

// change returns an entry for each dead letter, and then for each deferred message: nil, or why it was not changed.
func (d *deadLetters) change(cmd *cobra.Command, r *letterReport, replay bool) (errs []error) {
	keep, change := deadletter.Keep(nil), d.reader.Ledger.DropDeferred
	if replay {
		keep, change = d.sendOrStore, d.reader.Ledger.RetryDeferred
	}
	var sequences []int64
	for _, row := range r.DeadLetters {
		sequences = append(sequences, row.Sequence)
	}
	if sequences != nil {
		failures := d.queue.Remove(cmd.Context(), sequences, keep, progressLines(cmd.ErrOrStderr(), fmt.Sprintf("Dealt with %%d of %d.", len(sequences))))
		for _, n := range sequences {
			errs = append(errs, failures[n])
		}
	}
	for _, row := range r.Deferred {
		errs = append(errs, change(cmd.Context(), uuid.MustParse(row.ID)))
	}
	for i, err := range errs {
		if err != nil {
			errs[i] = errors.New(d.scrub(err.Error()))
		}
	}
	return errs
}

// sendOrStore replays through the ledger where the identity may not send, as a worker's usually may not.
func (d *deadLetters) sendOrStore(ctx context.Context, m *azservicebus.ReceivedMessage) error {
	if !d.mayNotSend {
		err := d.queue.Send(ctx, m)
		d.mayNotSend = bus.IsUnauthorised(err) && d.reader.Ledger != nil
		if !d.mayNotSend {
			return err
		}
	}
	return d.reader.Store(ctx, m, d.queue.ReplayID(m))
}

func (r *letterReport) print(w io.Writer) {
	if len(r.DeadLetters) > 0 {
		printLetters(w, "SEQ", r.DeadLetters)
	} else if !r.Partial {
		linef(w, "Found no dead letters in %s.", r.Queue)
	}
	if len(r.Deferred) > 0 {
		linef(w, "\nDeferred: started by an intent, or stored by one replica for another")
		printLetters(w, "ID", r.Deferred)
	}
	if r.More {
		linef(w, "There are more; raise --limit.")
	}
	for _, note := range r.Notes {
		linef(w, "%s", note)
	}
}

func printLetters(w io.Writer, id string, letters []letterRow) {
	header := []string{id, "SINCE", "REASON", "OPERATION", "KEY", "WORK", "DESCRIPTION"}
	var rows [][]string
	for _, l := range letters {
		last := l.Description
		if l.Outcome != "" {
			header[len(header)-1], last = "OUTCOME", l.Outcome+prefixed(": ", l.Error)
		}
		rows = append(rows, []string{l.ID, stamp(l.Since), l.Reason, brief(l.Operation), l.Key, l.Work, last})
	}
	printTable(w, header, rows)
}
