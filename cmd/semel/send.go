package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/bus"
	"github.com/semel/semel/internal/envelope"
)

const (
	// maxRawBytes is the most that any tier of Service Bus takes.
	maxRawBytes = 100 << 20
	// linger is how long a message from a slow pipe waits for more to share its batch.
	linger      = 50 * time.Millisecond
	sendTimeout = time.Minute
	maxIDLength = 128
)

type send struct {
	*app
	subject, session, replyTo, replySession, messageID string
	raw                                                bool
}

func newSendCommand(a *app) *cobra.Command {
	s := &send{app: a}
	cmd := &cobra.Command{
		Use:   "send [FILE]",
		Short: "Send messages to the worker's queue",
		Long: "Send one JSON document, or JSON Lines, from FILE or standard input to SEMEL_QUEUE.\n" +
			"It stops at the first message that it cannot read, having sent those before it.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return s.run(cmd, strings.Join(args, "")) },
	}
	flags := cmd.Flags()
	flags.StringVar(&s.subject, "subject", "", "the Subject, which names the operation if the body does not")
	flags.StringVar(&s.session, "session", "", "the SessionId; with SEMEL_SESSIONS, else entityId, else eventId")
	flags.StringVar(&s.replyTo, "reply-to", "", "the queue or topic to ask for a reply at")
	flags.StringVar(&s.replySession, "reply-session", "", "the ReplyToSessionId")
	flags.StringVar(&s.messageID, "message-id", "", "the MessageId of every message; else a fresh one each")
	flags.BoolVar(&s.raw, "raw", false, "send the whole input as one message, byte for byte")
	addJSONFlag(cmd)
	return cmd
}

// openInput opens a file, or standard input for "" and "-", and returns a name for it.
func openInput(cmd *cobra.Command, path string) (io.ReadCloser, string, error) {
	if path == "" || path == "-" {
		return io.NopCloser(cmd.InOrStdin()), "standard input", nil
	}
	f, err := os.Open(path)
	return f, path, err
}

func (s *send) run(cmd *cobra.Command, path string) error {
	in, name, err := openInput(cmd, path)
	if err := s.require(s.checkBus(), err); err != nil {
		return err
	}
	defer in.Close()
	client, err := s.newBusClient()
	if err != nil {
		return err
	}
	defer client.Close(cmd.Context())
	to, _ := bus.Split(s.Queue)
	b := &batcher{to: to}
	b.sender, err = client.NewSender(to, nil)
	if err != nil {
		return err
	}

	err = s.pump(cmd.Context(), s.messages(in), b)
	if _, ok := errors.AsType[*envelope.LineError](err); ok {
		err = fmt.Errorf("%s, %w", name, err)
	} else if err == nil && b.sent == 0 {
		err = fmt.Errorf("%s holds no message", name)
	}
	report := struct {
		Sent  int    `json:"sent"`
		To    string `json:"to"`
		Error string `json:"error,omitempty"`
	}{Sent: b.sent, To: to}
	if err != nil {
		report.Error = s.scrub(err.Error())
		err = fmt.Errorf("sent %s and stopped: %w", counted(b.sent, "message"), err)
	}
	return errors.Join(err, emit(cmd, report, func(w io.Writer) {
		if report.Error == "" {
			fmt.Fprintf(w, "Sent %s to %s.\n", counted(b.sent, "message"), to)
		}
	}))
}

func (s *send) messages(in io.Reader) iter.Seq2[envelope.FileMessage, error] {
	if !s.raw {
		return envelope.ReadFile(in, s.MaxBodyBytes)
	}
	return func(yield func(envelope.FileMessage, error) bool) {
		body, err := io.ReadAll(io.LimitReader(in, maxRawBytes+1))
		if len(body) > maxRawBytes {
			err = errors.New("the input is larger than 100 MiB, which no tier of Service Bus takes")
		}
		yield(envelope.FileMessage{Line: 1, Body: body}, err)
	}
}

// pump reads on a goroutine of its own, so that a pipe that stalls delays neither sends nor Ctrl-C.
func (s *send) pump(ctx context.Context, messages iter.Seq2[envelope.FileMessage, error], b *batcher) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	read := make(chan envelope.FileMessage, 16)
	var readErr error
	go func() {
		defer close(read)
		for m, err := range messages {
			readErr = err
			if err != nil {
				return
			}
			select {
			case read <- m:
			case <-ctx.Done():
				return
			}
		}
	}()
	tick := time.NewTicker(linger)
	defer tick.Stop()
	for ctx.Err() == nil {
		select {
		case m, more := <-read:
			if !more {
				return cmp.Or(b.flush(ctx), readErr, ctx.Err())
			}
			message, err := s.address(m)
			if err == nil {
				err = b.add(ctx, message, m.Line)
			}
			if err != nil {
				return cmp.Or(b.flush(ctx), err)
			}
		case <-tick.C:
			if err := b.flush(ctx); err != nil {
				return err
			}
		case <-ctx.Done():
		}
	}
	return errors.New("interrupted")
}

func (s *send) address(m envelope.FileMessage) (*azservicebus.Message, error) {
	session := s.session
	if session == "" && s.Sessions {
		session = sessionOf(m.Body)
		if session == "" {
			return nil, &envelope.LineError{Line: m.Line, Cause: "the queue has sessions, and this has no entityId or eventId to use as its SessionId; pass --session"}
		}
	}
	message := &azservicebus.Message{
		Body: m.Body, MessageID: new(cmp.Or(s.messageID, uuid.NewString())), Subject: optional(s.subject),
		SessionID: optional(session), ReplyTo: optional(s.replyTo), ReplyToSessionID: optional(s.replySession),
	}
	if !s.raw {
		message.ContentType = new("application/json")
	}
	return message, nil
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func sessionOf(body []byte) string {
	env, err := envelope.Read(body, envelope.Limits{MaxBytes: maxRawBytes})
	if err != nil {
		return ""
	}
	for _, name := range []string{"entityId", "eventId"} {
		var id string
		switch value := env.Body[name].(type) {
		case string:
			id = strings.TrimSpace(value)
		case json.Number:
			id, _ = envelope.PlainNumber(string(value))
		}
		if len(id) > maxIDLength {
			return fmt.Sprintf("%x", sha256.Sum256([]byte(id)))
		}
		if id != "" {
			return id
		}
	}
	return ""
}
