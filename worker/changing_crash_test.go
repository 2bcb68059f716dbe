//go:build unix

package worker_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/worker"
)

// A changeScript has a child process make a change, and die on its way.
type changeScript struct {
	Database, Bus   string
	Rename, NewKey  bool
	Accepts, Serves bool
	// It dies as it is about to send SQL that holds DiesAt, having sent Spared such.
	DiesAt string
	Spared int
}

func init() {
	var s changeScript
	if json.Unmarshal([]byte(os.Getenv("SEMEL_TEST_CHANGE")), &s) == nil {
		fmt.Fprintln(os.Stderr, "the child lived:", s.play())
		os.Exit(1)
	}
}

func (s changeScript) operation() worker.Operation {
	o := billing("a")
	if s.Rename {
		o = formerly(billing("b"), "a")
	}
	if s.NewKey {
		o.Key = keyPaths("data.order")
	}
	return o
}

func (s changeScript) play() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cfg, err := pgxpool.ParseConfig(s.Database)
	if err != nil {
		return err
	}
	cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	dial, turns := cfg.ConnConfig.DialFunc, &lockstep{changeScript: s}
	cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return lockstepConn{conn, turns}, nil
	}
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return err
	}
	o := s.operation()
	// The lease also bounds each transaction, which here waits for the parent's traffic.
	wk, err := worker.New(worker.Config{Pool: pool, Operations: []worker.Operation{o},
		Results: "results", Queue: "intents", ServiceBus: connector(s.Bus), Lease: 5 * childLease, DedupWindow: time.Hour})
	if err == nil && s.Accepts {
		err = wk.AcceptKeys(ctx, o.Name)
	}
	if err == nil && s.Serves {
		err = wk.Run(ctx)
	}
	return err
}

// A lockstep lets the parent send messages before each transaction about operations.
type lockstep struct {
	sync.Mutex
	changeScript
}

type lockstepConn struct {
	net.Conn
	*lockstep
}

func (c lockstepConn) Write(p []byte) (int, error) {
	c.Lock()
	if bytes.Contains(p, []byte("semel.operations")) {
		fmt.Println()
		_, _ = os.Stdin.Read(make([]byte, 1))
	}
	if bytes.Contains(p, []byte(c.DiesAt)) {
		c.Spared--
	}
	if c.Spared < 0 {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
	c.Unlock()
	return c.Conn.Write(p)
}

// dieIn runs the script, and calls traffic at each of its turns.
func (w *world) dieIn(s changeScript, traffic func()) {
	s.Database, s.Bus = w.db.URL, w.bus.ConnectionString()
	text, _ := json.Marshal(s)
	cmd := exec.CommandContext(w.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), "SEMEL_TEST_CHANGE="+string(text)), w.Output()
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		w.Fatal(err)
	}
	for turns := bufio.NewScanner(out); turns.Scan(); {
		traffic()
		_, _ = in.Write([]byte{0})
	}
	if err := cmd.Wait(); !contains(err, "killed") {
		w.Fatalf("the child ended with %v", err)
	}
}

func TestAChangeThatIsKilledUnderTrafficRepeatsAndLosesNothing(t *testing.T) {
	const guarded, aliased, inForce, recorded = "SET guard = 'set'", "INTO semel.aliases", "SET successor", "semel.intents (scope"
	for name, s := range map[string]changeScript{
		"accept, at its guard":      {NewKey: true, Accepts: true, DiesAt: guarded},
		"accept, at its aliases":    {NewKey: true, Accepts: true, DiesAt: aliased},
		"accept, at its end":        {NewKey: true, Accepts: true, DiesAt: inForce},
		"a worker with the new key": {NewKey: true, Accepts: true, Serves: true, DiesAt: recorded, Spared: 3},
		"rename, at its guard":      {Rename: true, Serves: true, DiesAt: guarded},
		"rename, at its end":        {Rename: true, Serves: true, DiesAt: inForce},
		"a worker with a new name":  {Rename: true, Serves: true, DiesAt: recorded, Spared: 3},
		"both, at their end":        {Rename: true, NewKey: true, Accepts: true, DiesAt: inForce},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, dedup, func(c *localbus.Config) { c.Queues[0].LockDuration = childLease })
			orders := 0
			traffic := func() {
				order := func(n int) string { return bill("a", fmt.Sprint("e", n), fmt.Sprint("o", n)) }
				w.send(order(orders), order(orders/2), order(orders))
				orders++
			}
			cfg := w.config(billing("a"))
			cfg.Lease = 2 * childLease
			old := w.startWith(cfg)
			traffic()
			w.settled()
			w.dieIn(s, traffic)
			traffic()

			o := s.operation()
			if s.Rename && s.DiesAt != recorded {
				w.wontStart(w.config(formerly(o)), "renamed_from: [a]")
			}
			if s.NewKey {
				w.rekey(o, worker.Rekeying{Progress: func(int) { traffic() }})
			}
			w.start(o)
			for n := range orders {
				eventID := fmt.Sprint("e", n)
				if s.NewKey {
					eventID += "-again"
				}
				w.send(bill(o.Name, eventID, fmt.Sprint("o", n)))
			}
			w.settled()
			old.stop()
			w.db.Await(t, `SELECT NOT EXISTS (SELECT FROM semel.deferred)`)
			w.once(orders)
		})
	}
}

func TestRecordingGoesOnAfterAcceptHasDied(t *testing.T) {
	w := newWorld(t)
	cfg := w.config(billing("a"))
	cfg.Lease = childLease
	r := w.startWith(cfg)
	w.runsAsNew(r, bill("a", "e1", "o1"))
	w.dieIn(changeScript{NewKey: true, Accepts: true, DiesAt: "SET successor"}, func() {})
	w.send(bill("a", "e1", "o1"), bill("a", "e2", "o2"))
	w.db.Exec(t, `UPDATE semel.operations SET rekeying_until = now()`)
	w.once(2)
}
