package demo

import (
	"context"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/internal/local/localbus"
)

const racers = 50

type scene struct {
	title string
	// bodies are sent all at once, each with a MessageId of its own.
	bodies []string
	then   func(*demo, context.Context) error
	// results is how many it adds.
	results int
}

func event(operation, order string, version, quantity int, run string) string {
	return fmt.Sprintf(`{"operation":%q,"eventId":%q,"entityVersion":%d,"data":{"quantity":%d},"correlation":{"workflowRun":%q}}`,
		operation, order, version, quantity, run)
}

func scenes() []scene {
	var burst []string
	for i := range racers {
		burst = append(burst, event("fulfill", "order-2", 1, 7, fmt.Sprint("run-e", i)))
	}
	return []scene{
		{title: "A workflow sends order-1.",
			bodies: []string{event("fulfill", "order-1", 1, 2, "run-a")}, results: 1},
		{title: "Another run sends it again, under a new MessageId.",
			bodies: []string{event("fulfill", "order-1", 1, 2, "run-b")}},
		{title: "Version 2 of order-1 arrives, which is new work.",
			bodies: []string{event("fulfill", "order-1", 2, 3, "run-c")}, results: 1},
		{title: "Version 1 comes once more, but with another quantity.",
			bodies: []string{event("fulfill", "order-1", 1, 200, "run-d")}},
		{title: "A malformed message arrives, cut off in the middle.",
			bodies: []string{`{"operation":"fulfill","eventId":"ord`}},
		{title: fmt.Sprintf("%d copies of order-2 race each other.", racers),
			bodies: burst, results: 1},
		{title: "The HTTP target ships order-3 but answers too late. semel looks the shipment up.",
			bodies: []string{event("ship", "order-3", 1, 1, "run-f")}, results: 1},
		{title: "order-4 is recorded and charged, its receipt fails, and the worker stops. A new one resumes it.",
			bodies: []string{event("checkout", "order-4", 1, 1, "run-g")}, then: (*demo).replaceWorker, results: 1},
	}
}

func (d *demo) play(ctx context.Context, announce func(string)) error {
	published := 0
	for _, s := range scenes() {
		announce(s.title)
		published += s.results
		if err := d.playScene(ctx, s, published); err != nil {
			return fmt.Errorf("the scene %q did not finish: %w", s.title, err)
		}
	}
	return nil
}

func (d *demo) playScene(ctx context.Context, s scene, published int) error {
	ctx, cancel := context.WithTimeout(ctx, sceneTimeout)
	defer cancel()
	var sends errgroup.Group
	for _, body := range s.bodies {
		sends.Go(func() error {
			return d.sender.SendMessage(ctx, &azservicebus.Message{MessageID: new(uuid.NewString()), Body: []byte(body)}, nil)
		})
	}
	if err := sends.Wait(); err != nil {
		return err
	}
	d.sent += len(s.bodies)
	if err := d.stack.Bus.Wait(ctx, input, func(s localbus.Stats) bool { return s.Completed+s.DeadLettered >= d.sent }); err != nil {
		return err
	}
	if s.then != nil {
		if err := s.then(d, ctx); err != nil {
			return err
		}
	}
	return d.stack.Bus.Wait(ctx, results, func(s localbus.Stats) bool { return s.Enqueued >= published })
}

func (d *demo) replaceWorker(ctx context.Context) error {
	select {
	case <-d.target.refused:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := d.stopWorker(); err != nil {
		return err
	}
	d.target.recover()
	return d.startWorker()
}
