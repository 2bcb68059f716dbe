package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// jobFileVariable holds the operations file's text. A job that is started with other arguments may lose its mounts.
const jobFileVariable = "JOB_OPERATIONS"

// A jobRequest is a command line and its standard input. It comes as base64, so that no platform splits or expands it.
type jobRequest struct {
	Args  []string `json:"args"`
	Input []byte   `json:"input"`
}

// newJobCommand is the other end of deployments/azure/command.sh.
func newJobCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "job REQUEST", Short: "Run a command whose output must come back through a log", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			log := &jobLog{out: json.NewEncoder(cmd.OutOrStdout())}
			stdout, stderr := &jobStream{log: log, name: "stdout"}, &jobStream{log: log, name: "stderr"}
			status := 0
			err := a.runJob(cmd, args[0], stdout, stderr)
			if err != nil {
				a.printError(stderr, err)
				status, err = 1, errReported
			}
			stdout.flush()
			stderr.flush()
			log.write(jobLine{Exit: &status})
			return err
		},
	}
}

func (a *app) runJob(cmd *cobra.Command, encoded string, stdout, stderr io.Writer) error {
	var request jobRequest
	text, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || json.Unmarshal(text, &request) != nil || len(request.Args) == 0 {
		return errors.New(`the request must be the base64 of {"args": [...], "input": BASE64}`)
	}
	a.jobFile, a.jobFileText = a.operationsPath(), os.Getenv(jobFileVariable)
	root := newRootCommand(a)
	root.SetArgs(request.Args)
	root.SetIn(bytes.NewReader(request.Input))
	root.SetOut(stdout)
	root.SetErr(stderr)
	return root.ExecuteContext(cmd.Context())
}

// A jobLine is a piece of output, or the exit status. Logs arrive late and in any order, so N counts from 0.
type jobLine struct {
	N      int    `json:"n"`
	Stream string `json:"stream,omitempty"`
	Text   string `json:"text,omitempty"`
	Exit   *int   `json:"exit,omitempty"`
}

// A jobLog numbers lines. mu also covers the streams that write to it.
type jobLog struct {
	mu  sync.Mutex
	out *json.Encoder
	n   int
}

func (l *jobLog) write(line jobLine) {
	line.N = l.n
	l.n++
	_ = l.out.Encode(line) // There is nowhere else to say it.
}

// maxPieceBytes keeps a line, with every byte escaped, under the 16 KiB at which container runtimes split one.
const maxPieceBytes = 2048

// A jobStream logs each line as it ends, and a long one in pieces.
type jobStream struct {
	log  *jobLog
	name string
	held []byte
}

func (s *jobStream) Write(p []byte) (int, error) {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	for _, b := range p {
		if len(s.held) >= maxPieceBytes && utf8.RuneStart(b) {
			s.flush()
		}
		s.held = append(s.held, b)
		if b == '\n' {
			s.flush()
		}
	}
	return len(p), nil
}

func (s *jobStream) flush() {
	if len(s.held) > 0 {
		s.log.write(jobLine{Stream: s.name, Text: string(s.held)})
		s.held = s.held[:0]
	}
}
