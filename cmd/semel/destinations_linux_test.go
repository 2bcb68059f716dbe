package main

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/coder/websocket"

	"github.com/semel/semel/internal/local/localbus"
	"github.com/semel/semel/internal/testing/bustest"
)

// namespace points sh at a local bus behind one HTTPS address, where the management API gives every
// queue this window, or with none refuses. It is for Linux, where SSL_CERT_FILE makes the binary trust it.
func namespace(sh shell, bus *bustest.Bus, window string) shell {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/$servicebus/websocket":
			if socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"amqp"}}); err == nil {
				client := websocket.NetConn(r.Context(), socket, websocket.MessageBinary)
				splice(client, client, bus.Addr())
				_ = socket.CloseNow()
			}
		case window == "":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			fmt.Fprintf(w, `<entry xmlns="http://www.w3.org/2005/Atom"><title type="text">%s</title><content type="application/xml">%s</content></entry>`,
				r.URL.Path[1:], detecting("Queue", "true", window))
		}
	}))
	sh.t.Cleanup(server.Close)
	sh.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	return sh.with("SSL_CERT_FILE=ca.pem", "SEMEL_SERVICEBUS_TRANSPORT=websockets", "SEMEL_DEDUP_WINDOW=",
		"SEMEL_SERVICEBUS_CONNECTION_STRING=Endpoint=sb://"+server.Listener.Addr().String()+"/;SharedAccessKeyName=n;SharedAccessKey=k3y")
}

func TestRunRepeatsASendInDoubtOnlyIfItCanReadTheWindow(t *testing.T) {
	for name, window := range map[string]string{"readable": "PT1M", "unreadable": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sh, db, bus := newWorkerShell(t, localbus.Queue{})
			bus.Inject("results", localbus.CutAfterSend, 1)
			sh.piping(orderLine(1)).ok("send")
			p := namespace(sh, bus, window).start("run")
			p.until("the result is sent", func() bool { return bus.Stats("results").Sends > 0 })
			db.Await(t, `SELECT NOT EXISTS (SELECT FROM semel.outbox WHERE state <> 'held')`)
			drained(p)

			sends, listed := 2, []string{"no held rows"}
			if window == "" {
				sends, listed = 1, []string{"in_doubt", "SEMEL_DEDUP_WINDOW", "Manage"}
			}
			mentions(t, sh.ok("outbox", "list"), listed...)
			if s := bus.Stats("results"); s.Sends != sends || s.Enqueued != 1 {
				t.Errorf("got %+v, want one result from %d sends", s, sends)
			}
		})
	}
}
