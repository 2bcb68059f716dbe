package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/oncall/deadletter"
	"github.com/semel/semel/internal/oncall/peek"
)

type peekCommand struct {
	*app
	entity, session       string
	limit                 int
	from                  int64
	deadLetters, unmasked bool
}

type peekReport struct {
	Queue    string         `json:"queue"`
	Messages []peek.Message `json:"messages"`
	// Next is the --from that goes on, if --limit cut the list short.
	Next int64 `json:"next,omitempty"`
	// Partial says that there may be messages that could not be seen. A note or the error says why.
	Partial bool     `json:"partial,omitempty"`
	Notes   []string `json:"notes,omitempty"`
}

func newPeekCommand(a *app) *cobra.Command {
	p := &peekCommand{app: a}
	cmd := &cobra.Command{
		Use:   "peek [QUEUE | TOPIC/subscriptions/NAME]",
		Short: "Print a queue's messages without taking them",
		Long: "Print the messages of a queue or subscription, oldest first; the default is SEMEL_QUEUE. It locks no message\n" +
			"and no session. Credentials, and the values at the operations' redact paths, are masked.",
		Example: "  semel peek results\n  semel peek --dead-letters --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p.entity = cmp.Or(strings.Join(args, ""), a.Queue)
			return p.run(cmd)
		},
	}
	cmd.Flags().IntVar(&p.limit, "limit", 20, "the most to print")
	cmd.Flags().Int64Var(&p.from, "from", 0, "start at this sequence `NUMBER`")
	cmd.Flags().StringVar(&p.session, "session", "", "print only those with this SessionId")
	cmd.Flags().BoolVar(&p.deadLetters, "dead-letters", false, "read its dead-letter queue")
	cmd.Flags().BoolVar(&p.unmasked, "unmasked", false, "mask nothing")
	a.addScopeFlags(cmd)
	addJSONFlag(cmd)
	return cmd
}

func (p *peekCommand) checkFlags() error {
	switch {
	case !queuePattern.MatchString(p.entity):
		return errors.New("name a queue, or TOPIC/subscriptions/NAME; for its dead letters, add --dead-letters")
	case p.limit < 1:
		return errors.New("--limit must be 1 or more")
	case p.from < 0:
		return errors.New("--from must be a sequence number")
	}
	return nil
}

func (p *peekCommand) run(cmd *cobra.Command) error {
	ctx := cmd.Context()
	if err := p.require(p.checkNamespace(), p.checkFlags()); err != nil {
		return err
	}
	var l *ledger.Ledger
	if p.DatabaseURL != "" && !p.unmasked {
		scope, err := p.scope(cmd)
		if err != nil {
			return err
		}
		pool, err := p.openLedger(ctx)
		if err != nil {
			return fmt.Errorf("%w\nThe ledger tells what to mask. To do without it, unset SEMEL_DATABASE_URL", err)
		}
		defer closePool(pool)
		l = &ledger.Ledger{Pool: pool, Scope: scope, Lease: p.Lease}
	}
	show, err := p.masking(ctx, l)
	if err != nil {
		return err
	}
	report := &peekReport{Queue: p.entity, Messages: []peek.Message{}}
	err = p.collect(cmd, report, show)
	if err != nil && len(report.Messages) == 0 {
		return err
	}
	report.Partial = report.Partial || err != nil
	return errors.Join(err, emit(cmd, report, report.print))
}

type showFunc func(*azservicebus.ReceivedMessage) (peek.Message, error)

func (p *peekCommand) masking(ctx context.Context, l *ledger.Ledger) (showFunc, error) {
	if p.unmasked {
		return func(m *azservicebus.ReceivedMessage) (peek.Message, error) { return peek.Unmasked(m), nil }, nil
	}
	file, err := p.redactingFile()
	if err != nil {
		return nil, err
	}
	reader, err := peek.NewReader(ctx, file, l)
	if strings.EqualFold(p.entity, p.Queue) {
		return reader.Input, err
	}
	return func(m *azservicebus.ReceivedMessage) (peek.Message, error) { return reader.Output(ctx, m) }, err
}

func (p *peekCommand) collect(cmd *cobra.Command, r *peekReport, show showFunc) error {
	ctx := cmd.Context()
	client, err := p.newBusClient()
	if err != nil {
		return err
	}
	defer client.Close(context.WithoutCancel(ctx))
	var sub azservicebus.SubQueue
	if p.deadLetters {
		sub, r.Queue = azservicebus.SubQueueDeadLetter, p.entity+"/$DeadLetterQueue"
	}
	progress, read, withheld := progressLines(cmd.ErrOrStderr(), "Read %d messages so far."), 0, false
	for m, err := range peek.All(ctx, client, p.entity, sub, p.from) {
		if err != nil {
			return fmt.Errorf("cannot read the messages of %s: %w", r.Queue, err)
		}
		read++
		progress(read)
		if deadletter.Partitioned(*m.SequenceNumber) && !r.Partial {
			r.Partial, r.Notes = true, append(r.Notes, "It is partitioned, and Service Bus shows one partition at a time, so there may be more messages than these.")
		}
		if p.session != "" && (m.SessionID == nil || *m.SessionID != p.session) {
			continue
		}
		if len(r.Messages) == p.limit {
			r.Next = *m.SequenceNumber
			break
		}
		shown, err := show(m)
		if err != nil {
			return err
		}
		r.Messages, withheld = append(r.Messages, shown), withheld || shown.Withheld
	}
	if withheld {
		r.Notes = append(r.Notes, p.whyWithheld())
	}
	return nil
}

func (p *peekCommand) whyWithheld() string {
	note := "Some values are masked whole, because nothing shows which of their parts are redacted. "
	if p.DatabaseURL == "" {
		return note + "Set SEMEL_DATABASE_URL, or pass --unmasked to see everything."
	}
	return note + "Pass --unmasked to see everything."
}

func (r *peekReport) print(w io.Writer) {
	for _, m := range r.Messages {
		linef(w, "#%d  %s  id %s%s%s", m.Sequence, stamp(m.EnqueuedAt), m.MessageID, prefixed("  session ", m.SessionID), prefixed("  subject ", m.Subject))
		if m.Reason+m.Description != "" {
			linef(w, "  dead letter: %s%s", m.Reason, prefixed(": ", m.Description))
		}
		if m.Properties != nil {
			linef(w, "  properties: %s", oneLine(m.Properties))
		}
		switch m.Encoding {
		case peek.JSON:
			linef(w, "  %s\n", oneLine(m.Body))
		case peek.Text, peek.Base64:
			linef(w, "  %s: %s\n", string(m.Encoding), oneLine(m.Body))
		default:
			linef(w, "  unreadable: %s\n", m.Unreadable)
		}
	}
	switch {
	case r.Next != 0:
		linef(w, "There are more; raise --limit, or pass --from %d.", r.Next)
	case len(r.Messages) == 0:
		linef(w, "Found no messages in %s.", r.Queue)
	default:
		linef(w, "Found %s in %s, and took none.", counted(len(r.Messages), "message"), r.Queue)
	}
	for _, note := range r.Notes {
		linef(w, "%s", note)
	}
}

func oneLine(text json.RawMessage) string {
	var line bytes.Buffer
	if json.Compact(&line, text) != nil {
		return string(text)
	}
	return line.String()
}
