package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/local/localpg"
	"github.com/semel/semel/internal/local/localstack"
	"github.com/semel/semel/internal/web/console"
)

const anyLoopbackPort = "127.0.0.1:0"

type dev struct {
	*app
	setup, dir, busConfig string
	noWorker, keep        bool

	stdout, stderr io.Writer
	// statedWindow is SEMEL_DEDUP_WINDOW as the user set it.
	statedWindow time.Duration
	files        devFiles
	stack        *localstack.Stack
	// pool is dev's own. Each worker has another.
	pool    *pgxpool.Pool
	feed    *feed
	workers devWorkers
}

func newDevCommand(a *app) *cobra.Command {
	d := &dev{app: a}
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run Postgres, a local bus and a worker, and reload the file when it is saved",
		Long: "Run a migrated Postgres, a local bus and a worker on free loopback ports, until Ctrl-C. Reload the operations\n" +
			"file and the setup SQL when they are saved, and print each result and dead letter.\n" +
			"When all is ready, DIR/env holds the settings for other terminals to source.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d.stdout, d.stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
			return unlessStopped(cmd.Context(), d.run(cmd.Context()))
		},
	}
	a.addFileFlag(cmd)
	cmd.Flags().StringVar(&d.setup, "setup", "", "a file of `SQL`, or SQL itself, to run first; else NAME.setup.sql beside NAME.yaml, if it exists")
	cmd.Flags().StringVar(&d.dir, "dir", ".semel", "the `DIR` for env, and for the data of --keep")
	cmd.Flags().BoolVar(&d.keep, "keep", false, "keep the database in DIR/postgres between starts; the bus's messages are never kept")
	cmd.Flags().StringVar(&d.busConfig, "bus-config", "", "the queues and topics, as a Config.json `FILE` of Microsoft's emulator")
	cmd.Flags().BoolVar(&d.noWorker, "no-worker", false, "run only Postgres and the bus")
	return cmd
}

func (d *dev) run(ctx context.Context) (err error) {
	if os.Getenv("SEMEL_HTTP_ADDR") == "" || d.noWorker {
		d.HTTPAddr = anyLoopbackPort
	}
	// Made-up tokens turn the console and the API on with no setup.
	d.OperatorToken, d.SenderToken = cmp.Or(d.OperatorToken, rand.Text()), cmp.Or(d.SenderToken, rand.Text())
	// The path is fixed here, since the file can be absent in the middle of a save.
	d.Operations, d.statedWindow = d.operationsPath(), d.DedupWindow
	d.files = d.watchedFiles()
	saved := d.files.read()
	first, planErr := d.plan(ctx, saved)
	setup, setupErr := d.setupSQL(saved.setup)
	if err := d.require(d.checkWorker(), d.checkQueue(), planErr, setupErr); err != nil {
		return err
	}
	d.Sessions, d.DedupWindow = first.sessions, first.window

	lock, err := d.takeFolder()
	if err != nil {
		return err
	}
	defer lock.Close()
	d.feed = newFeed(d)
	first.bus.Tap = d.feed.add
	var postgres localpg.Config
	if d.keep {
		postgres.Dir = d.dir
	}
	d.stack, err = localstack.Open(ctx, first.bus, postgres)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.stack.Close()) }()
	// Whatever real services the environment names, dev never touches them.
	d.DatabaseURL, d.DatabaseAuth = d.stack.Postgres.URL(), "password"
	d.ConnectionString, d.Namespace = d.stack.Bus.ConnectionString(), ""
	_, err = d.stack.SetUp(ctx, setup)
	if _, edited := errors.AsType[*localstack.EditedError](err); edited {
		d.complain(d.aboutSetup(err))
	} else if err != nil {
		return err
	}
	d.pool, err = d.openPool(ctx)
	if err != nil {
		return err
	}
	defer closePool(d.pool)
	return d.work(ctx, first, saved)
}

// work serves, and follows the files, until ctx ends.
func (d *dev) work(ctx context.Context, first *devPlan, saved savedFiles) (err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer d.reportLost()
	defer d.feed.start(ctx)()
	httpAddr := d.HTTPAddr
	if !d.noWorker {
		d.workers.telemetry, err = d.startTelemetry(ctx, d.logger(d.stderr))
		if err != nil {
			return err
		}
		defer d.workers.telemetry.close()
		server, listenErr := d.listen(&d.workers, d.workers.telemetry.log, stop)
		if listenErr != nil {
			return listenErr
		}
		defer func() { err = errors.Join(err, d.workers.close(), server.close()) }()
		httpAddr = server.addr
	}

	r := &reloader{dev: d, tried: saved}
	if err := r.start(ctx, first); err != nil {
		return err
	}
	envPath, err := d.writeEnv(httpAddr)
	if err != nil {
		return err
	}
	d.greet(httpAddr, envPath, r.running != nil)
	r.follow(ctx)
	return d.removeEnv()
}

func (d *dev) greet(httpAddr, envPath string, loaded bool) {
	var text strings.Builder
	next := "semel run"
	if !d.noWorker {
		if loaded {
			linef(&text, "The worker is at http://%s", httpAddr)
		} else {
			linef(&text, "The worker will be at http://%s once its file loads.", httpAddr)
		}
		linef(&text, "Open the console within an hour: http://%s%s", httpAddr, console.SignInPath(d.OperatorToken, d.who("")))
		linef(&text, "Save %s to reload it. Results and dead letters appear here.", d.Operations)
		next = sendHint(d.Operations)
	}
	fate := "Ctrl-C stops everything and removes the data."
	if d.keep {
		fate = fmt.Sprintf("Ctrl-C stops everything. The database stays in %s, and the bus's messages are lost.", d.dataPath())
	} else if _, err := os.Stat(d.dataPath()); err == nil {
		linef(&text, "The database in %s is left as it is; pass --keep to use it.", d.dataPath())
	}
	fmt.Fprintf(d.stdout, "%sReady. %s In another terminal:\n\n  . %s\n  %s\n\n", &text, safe(fate), safe(shellQuote(envPath)), safe(next))
}

// sendHint is the command that sends the message.json beside an operations file, if there is one.
func sendHint(operations string) string {
	message := filepath.Join(filepath.Dir(operations), "message.json")
	if _, err := os.Stat(message); err != nil {
		return "semel send YOUR-MESSAGE.json"
	}
	if filepath.Dir(message) != "." {
		message = shellQuote(message)
	}
	return "semel send " + message
}

// reportLost tells somebody who keeps the database what the next start will lack.
func (d *dev) reportLost() {
	if !d.keep {
		return
	}
	held := d.stack.Bus.Held()
	delete(held, unpublishedResults)
	var counts []string
	for _, name := range slices.Sorted(maps.Keys(held)) {
		counts = append(counts, fmt.Sprintf("%d in %s", held[name], name))
	}
	linef(d.stdout, "The database is kept in %s.%s", d.dataPath(), prefixed(" Messages lost with the bus: ", strings.Join(counts, ", ")))
}

// afresh says how to get an empty database.
func (d *dev) afresh() string {
	if d.keep {
		return "stop dev and delete " + d.dataPath()
	}
	return "restart dev"
}

// complain prints in one write, so that no result lands in the middle.
func (d *dev) complain(text string) { fmt.Fprintln(d.stderr, safeLines(d.scrub(text))) }
