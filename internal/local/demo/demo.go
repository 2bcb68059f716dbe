// Package demo sends duplicates and faults through a real worker, Postgres and Azure SDK on the
// local stack, and reads back what they left behind.
package demo

import (
	"context"
	_ "embed"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/local/localstack"
	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/worker"
)

//go:embed semel.yaml
var operations []byte

// The table has no unique key on the order, so a second effect would show.
const setup = `CREATE TABLE fulfillments (
	id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, order_id text NOT NULL, version integer NOT NULL, quantity integer NOT NULL)`

const (
	input   = "intents"
	results = "results"
	// sceneTimeout bounds each scene, on a machine that may be very busy.
	sceneTimeout = time.Minute
)

type demo struct {
	stack  *localstack.Stack
	pool   *pgxpool.Pool
	file   *opsfile.File
	log    *slog.Logger
	target *target
	client *azservicebus.Client
	sender *azservicebus.Sender

	stopWorker func() error
	sent       int
}

// Run plays the scenes, calling announce before each, and returns what it then reads back.
func Run(ctx context.Context, log *slog.Logger, announce func(string)) (_ *Report, err error) {
	d := &demo{log: log, target: &target{refused: make(chan struct{})}}
	d.stack, err = localstack.Start(ctx, localstack.Entities(input, false, dedupWindow, results), setup)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.stack.Close()) }()

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: d.target.handler(), ReadHeaderTimeout: sceneTimeout}
	go func() { _ = server.Serve(listener) }() // A failure shows in the scenes.
	defer server.Close()
	address := func(string) (string, bool) { return "http://" + listener.Addr().String(), true }
	d.file, err = opsfile.Parse("semel.yaml", operations, opsfile.Options{LookupEnv: address})
	if err != nil {
		return nil, err
	}

	d.pool, err = pgxpool.New(ctx, d.stack.Postgres.URL()+"&pool_max_conns=8")
	if err != nil {
		return nil, err
	}
	defer d.pool.Close()
	d.client, err = d.connect()
	if err != nil {
		return nil, err
	}
	defer d.client.Close(context.WithoutCancel(ctx))
	d.sender, err = d.client.NewSender(input, nil)
	if err != nil {
		return nil, err
	}

	if err := d.startWorker(); err != nil {
		return nil, err
	}
	if err := errors.Join(d.play(ctx, announce), d.stopWorker()); err != nil {
		return nil, err
	}
	return d.readBack(ctx)
}

// dedupWindow is that of the results queue.
const dedupWindow = 10 * time.Minute

func (d *demo) connect() (*azservicebus.Client, error) {
	return azservicebus.NewClientFromConnectionString(d.stack.Bus.ConnectionString(),
		&azservicebus.ClientOptions{RetryOptions: azservicebus.RetryOptions{MaxRetries: -1}})
}

func (d *demo) startWorker() error {
	w, err := worker.New(worker.Config{
		Pool: d.pool, Operations: d.file.Operations, Results: d.file.Results, ServiceBus: d.connect, Queue: input,
		DedupWindow: dedupWindow, Logger: d.log})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- w.Run(ctx) }()
	d.stopWorker = sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	return nil
}
