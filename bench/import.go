package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// driveImport has `semel keys import` read a file of the trial's keys, and measures its time or its peak memory.
func driveImport(memory bool) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		return t.onStage(ctx, string(operationsFile(t.work, "")), func(s *stage) error {
			path := filepath.Join(s.dir, "keys.csv")
			if err := writeKeys(path, t.n); err != nil {
				return err
			}
			defer os.Remove(path)
			var peakMB, cpuMicros float64
			err := t.timed(ctx, func() (err error) {
				t.sent = t.n
				peakMB, cpuMicros, err = s.importKeys(ctx, path)
				return err
			})
			if err != nil {
				return err
			}
			seconds := t.sample.elapsed.Seconds()
			t.sample.figure, t.sample.remark, t.sample.clientMicros = seconds, fmt.Sprintf("peak of %.0f MB", peakMB), cpuMicros/float64(t.n)
			if memory {
				t.sample.figure, t.sample.remark = peakMB, ""
			}
			return s.checkImport(ctx)
		})
	}
}

// writeKeys writes the first n as a database tool would.
func writeKeys(path string, n int) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(f)
	fmt.Fprintln(w, "event_id,entity_version,processed_at")
	for key := range n {
		fmt.Fprintf(w, "%s,1,2026-01-02 10:00:00+00\n", eventID(key))
	}
	return errors.Join(w.Flush(), f.Close())
}

func (s *stage) importKeys(ctx context.Context, path string) (peakMB, cpuMicros float64, _ error) {
	cmd := s.command(ctx, "keys")
	cmd.Args, cmd.Stderr = append(cmd.Args, "import", operationName, path), s.log
	if err := cmd.Start(); err != nil {
		return 0, 0, err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	// The peak is gone with the process, so the last reading before its end counts.
	for process := (replica{Process: cmd.Process}); ; {
		if now := process.peakMB(); now > peakMB {
			peakMB = now
		}
		select {
		case err := <-ended:
			return peakMB, float64((cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Microseconds()), err
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// checkImport sends a worker the messages of some imported keys, and of one more, which alone may have an effect.
func (s *stage) checkImport(ctx context.Context) error {
	var receipts int
	if err := s.db.QueryRow(ctx, "SELECT count(*) FROM semel.receipts").Scan(&receipts); err != nil || receipts != s.n {
		return errors.Join(err, fmt.Errorf("%d keys left %d receipts", s.n, receipts))
	}
	r, err := s.start(ctx)
	if err != nil {
		return err
	}
	copies := min(s.n, 100)
	s.sent = 0
	if err := s.send(ctx, copies+1, func(i int) []byte { return s.work.body(i * s.n / copies) }); err != nil {
		return err
	}
	if err := errors.Join(s.awaitTaken(ctx, copies+1), s.sink.wait(ctx, 1)); err != nil {
		return err
	}
	r.end(syscall.SIGINT)
	var events []string
	err = s.db.QueryRow(ctx, "SELECT array_agg(event) FROM "+stepName(0)).Scan(&events)
	if err == nil && (len(events) != 1 || events[0] != eventID(s.n)) {
		return fmt.Errorf("the effects are of %q, and should be of %s alone", events, eventID(s.n))
	}
	return err
}
