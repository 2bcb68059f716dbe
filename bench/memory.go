package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// driveBinary has `semel run` empty a full queue, and measures its peak resident memory.
func driveBinary(ctx context.Context, t *trial) error {
	return t.onStage(ctx, string(operationsFile(t.work, "")), func(s *stage) error {
		if err := s.send(ctx, t.n, t.work.body); err != nil {
			return err
		}
		// The queue is full already, so the clock includes the start.
		var r *replica
		err := t.timed(ctx, func() (err error) {
			r, err = s.start(ctx)
			if err != nil {
				return err
			}
			return t.awaitEmpty(ctx, s.bus)
		})
		if err != nil {
			return err
		}
		t.sample.figure, t.sample.clientMicros = r.peakMB(), r.cpuMicros()/float64(t.n)
		r.end(syscall.SIGINT)
		return nil
	})
}

const (
	// queuedBytes is the most that waits on the queue. It holds the whole of a load at its plain size.
	queuedBytes = 128 << 20
	answerBytes = 900_000

	longCall, shortCall = 3 * time.Second, 50 * time.Millisecond
)

// listOf makes a JSON object of about sizeBytes that holds one list.
func listOf(sizeBytes int, item func(int) string) string {
	var text strings.Builder
	text.WriteString(`{"lines":[` + item(0))
	for i := 1; text.Len() < sizeBytes; i++ {
		text.WriteString("," + item(i))
	}
	return text.String() + "]}"
}

func orderLine(i int) string {
	return fmt.Sprintf(`{"line":%d,"sku":"SKU-%03d","quantity":%d,"price":%d.99,"unit":"EA"}`, i, skuOf(i), 1+i%9, i%200)
}

func orderLines() string { return listOf(229<<10, orderLine) }

func smallObjects() string {
	return listOf(976<<10, func(i int) string { return fmt.Sprintf(`{"a":%d}`, i%10) })
}

// driveBodies measures peak memory while each of many large messages waits for a call.
// A call takes longCall, so that work piles up, and lateCall once every message has left the queue.
func driveBodies(data func() string, lateCall time.Duration) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		var allTaken atomic.Bool
		target := t.startRemote(func(c call) answer {
			d := longCall
			if allTaken.Load() {
				d = lateCall
			}
			_ = pause(c.Context(), t.suite.scaledTime(d))
			return applied
		})
		defer target.Close()
		body := withData(data())
		window := queuedBytes / len(body(0))
		return t.onStage(ctx, target.operationsWith("", post), func(s *stage) error {
			peakMB, err := s.measure(ctx, func() error {
				for t.sent < t.n {
					next := min(window/8, t.n-t.sent)
					if err := s.awaitTaken(ctx, t.sent+next-window); err != nil {
						return err
					}
					if err := s.send(ctx, next, body); err != nil {
						return err
					}
				}
				defer allTaken.Store(true)
				return s.awaitTaken(ctx, t.n)
			})
			if err != nil {
				return err
			}
			target.Close()
			t.sample.figure, t.sample.remark = peakMB, fmt.Sprintf("%d calls at once", target.peak)
			_, err = checkOnce(t.sink.bodies, target.effects, t.n, "")
			return err
		})
	}
}

// driveAnswers measures peak memory while so many loops each fetch the trial's number of large answers.
func driveAnswers(loops int) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		page := answer{status: http.StatusOK, body: listOf(answerBytes, orderLine)}
		target := t.startRemote(func(call) answer { return page })
		defer target.Close()
		// The result reads the answers, so they must be kept.
		file := strings.Replace(target.operationsWith("", eachItem(http.MethodGet)),
			"result: {event: body.eventId}", `result: {lines: "steps.call.map(page, size(page.lines))"}`, 1)
		return t.onStage(ctx, file, func(s *stage) error {
			peakMB, err := s.measure(ctx, func() error { return s.send(ctx, loops, withItems(t.n)) })
			if err != nil {
				return err
			}
			target.Close()
			// A loop has had its effect if it has fetched every item.
			whole := map[string]int{}
			ends, err := endings(t.sink.bodies)
			if err != nil {
				return err
			}
			for event, end := range ends {
				if end == completed && countItems(target.calls, event, t.n, func(calls int) bool { return calls > 0 }) == t.n {
					whole[event] = 1
				}
			}
			stopped, err := checkOnce(t.sink.bodies, whole, loops, "too_large")
			t.sample.figure = peakMB
			t.sample.remark = fmt.Sprintf("%d calls; %d of %d loops stopped as too_large", len(target.arrivals), stopped, loops)
			return err
		})
	}
}
