package main

import (
	"context"
	"fmt"
	"net"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/coder/websocket"
)

// usesWebSockets is false for an emulator, such as the bus of `semel dev`, which has only AMQP.
func (a *app) usesWebSockets() bool {
	return a.Transport == "websockets" && !a.usesEmulator()
}

// dialWebSocket connects through Go's default HTTP client, which honours HTTPS_PROXY and NO_PROXY.
func dialWebSocket(ctx context.Context, args azservicebus.NewWebSocketConnArgs) (net.Conn, error) {
	socket, _, err := websocket.Dial(ctx, args.Host, &websocket.DialOptions{Subprotocols: []string{"amqp"}}) //nolint:bodyclose // Dial closes it.
	if err != nil {
		return nil, fmt.Errorf("connecting to Service Bus over WebSockets: %w", err)
	}
	// ctx is for dialling only, and the connection outlives it.
	return webSocketConn{websocket.NetConn(context.WithoutCancel(ctx), socket, websocket.MessageBinary), socket}, nil
}

type webSocketConn struct {
	net.Conn
	socket *websocket.Conn
}

// Close skips the closing handshake: AMQP has had its own, and a silent peer would hold this one up.
func (c webSocketConn) Close() error {
	err := c.socket.CloseNow()
	_ = c.Conn.Close() // This only stops its timers now.
	return err
}
