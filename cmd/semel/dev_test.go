package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel/semel/internal/local/demo"
	"github.com/semel/semel/internal/testing/pgtest"
)

func TestTheDemoRunsFromAnyFolderAndLeavesNothing(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	report := fromJSON[demo.Report](t, sh.with("SEMEL_QUEUE=other", "SEMEL_LEASE=wrong").ok("demo", "--json"))
	if len(report.Rows) != 4 || len(report.Results) != 5 || len(report.Records) != 3 || len(report.DeadLetters) != 2 {
		t.Errorf("got %+v", report)
	}
	var text strings.Builder
	printDemo(&text, &report)
	mentions(t, text.String(), "order-1:fulfill:v2", "shipment", "data.quantity", "OK: 57 messages")
	if left, _ := os.ReadDir(sh.dir); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

// sourced waits for dev's env file, and returns a shell that has read it as sh does, with its values.
func sourced(sh shell, dev *process, dir string) (shell, map[string]string) {
	sh.t.Helper()
	path := filepath.Join(sh.dir, dir, "env")
	dev.until("it writes env", func() bool {
		info, err := os.Stat(path)
		return err == nil && info.Mode().Perm() == 0o600
	})
	source := exec.Command("/bin/sh", "-c", `. "$0" && /usr/bin/env`, path)
	source.Env = []string{}
	out, err := source.Output()
	if err != nil {
		sh.t.Fatal(err)
	}
	values := map[string]string{}
	for line := range strings.SplitSeq(string(out), "\n") {
		if name, value, _ := strings.Cut(line, "="); strings.HasPrefix(name, "SEMEL_") {
			sh, values[name] = sh.with(line), value
		}
	}
	return sh, values
}

func databaseOf(t *testing.T, env map[string]string) *pgtest.DB {
	return &pgtest.DB{Pool: pgtest.Connect(t, env["SEMEL_DATABASE_URL"])}
}

func TestDevSuggestsOnlyAMessageThatExists(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	operations := filepath.Join(sh.dir, "other.yaml")
	if got := sendHint(operations); got != "semel send YOUR-MESSAGE.json" {
		t.Errorf("with no message, got %q", got)
	}
	sh.write("message.json", "{}")
	mentions(t, sendHint(operations), filepath.Join(sh.dir, "message.json"))
}

func TestTheStarterRunsWithDevWhichCleansUp(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.ok("init", "O'Brien's $HOME")
	sh.dir = filepath.Join(sh.dir, "O'Brien's $HOME")
	dev := sh.start("dev")
	other, env := sourced(sh, dev, ".semel")
	mentions(t, probe(env["SEMEL_HTTP_ADDR"], "/readyz"), "200")

	other.dir = t.TempDir()
	mentions(t, other.ok("check", "--strict"), "1 SQL statement prepared")
	other.piping(orderLine(1) + orderLine(1) + orderLine(2)).ok("send")
	other.ok("send", filepath.Join(sh.dir, "message.json"))
	databaseOf(t, env).Await(t, `SELECT array_agg(order_id ORDER BY order_id) = '{order-1,order-1042,order-2}' FROM fulfillments`)

	dev.signal(os.Interrupt)
	dev.exits(0)
	if left, _ := os.ReadDir(filepath.Join(sh.dir, ".semel")); len(left) > 0 {
		t.Errorf("left %v", left)
	}
	if _, err := pgconn.Connect(context.Background(), env["SEMEL_DATABASE_URL"]); err == nil {
		t.Error("Postgres is still running")
	}
}

func TestDevWithoutAWorkerNeedsNoFileAndServesSeveral(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	dev := sh.with("SEMEL_QUEUE=orders/subscriptions/semel", "SEMEL_SESSIONS=true").start("dev", "--no-worker", "--dir", "a/b",
		"--setup", "CREATE TABLE fulfillments (id serial, order_id text, sku text, quantity int)")
	other, env := sourced(sh, dev, "a/b")
	other.ok("init")
	other.start("run").ready()
	other.start("run").ready()
	other.piping(orderLine(1) + orderLine(1) + orderLine(2)).ok("send")
	databaseOf(t, env).Await(t, `SELECT count(*) = 2 AND count(DISTINCT order_id) = 2 FROM fulfillments`)
	dev.signal(syscall.SIGTERM)
	dev.exits(0)
}

func TestDevTakesTheEmulatorsConfigAndNamesItsMistakes(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.ok("init")
	sh.write("Config.json", `{"UserConfig":{"Namespaces":[{"Name":"local","Queues":[{"Name":"orders","Properties":{"RequiresSession":true}}]}]}}`)
	mentions(t, sh.fails("dev", "--bus-config", "Config.json", "--setup", "absent.sql"), "SEMEL_QUEUE", `"orders"`, "absent.sql")
	sh.write("bad.sql", "\ufeffSELECT 'é';\r\nSELEKT 2;")
	mentions(t, sh.fails("dev", "--setup", "bad.sql"), "line 2", "SELEKT")

	dev := sh.with("SEMEL_QUEUE=orders").start("dev", "--bus-config", "Config.json")
	other, env := sourced(sh, dev, ".semel")
	other.ok("send", "message.json")
	databaseOf(t, env).Await(t, `SELECT count(*) = 1 FROM fulfillments`)
	mentions(t, other.with("SEMEL_QUEUE=absent").fails("send", "message.json"), "cannot reach absent")
}

func TestInitNeverOverwrites(t *testing.T) {
	sh := newShell(t)
	sh.write("message.json", "mine")
	mentions(t, sh.fails("init"), "message.json already exists")
	if files, _ := os.ReadDir(sh.dir); len(files) != 1 || sh.read("message.json") != "mine" {
		t.Errorf("the folder now holds %v", files)
	}
}
