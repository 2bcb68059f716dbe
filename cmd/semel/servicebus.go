package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/semel/semel/internal/bus/busadmin"
	"github.com/semel/semel/worker"
)

var (
	// The portal shows a namespace as a name, a host and a URL.
	namespacePattern = regexp.MustCompile(`^(?:sb://|https://)?([A-Za-z0-9][A-Za-z0-9.-]*)(?::443)?/?$`)
	queuePattern     = regexp.MustCompile(`^[A-Za-z0-9][\w./~-]*$`)
)

// checkBus says, without connecting, what is wrong with the Service Bus settings.
func (a *app) checkBus() error { return errors.Join(a.checkNamespace(), a.checkQueue()) }

func (a *app) checkQueue() error {
	if !queuePattern.MatchString(a.Queue) {
		return badSetting("SEMEL_QUEUE", "must be a queue's name, or TOPIC/subscriptions/NAME")
	}
	return nil
}

func (a *app) checkNamespace() error {
	switch {
	case a.Namespace == "" && a.ConnectionString == "":
		return badSetting("SEMEL_SERVICEBUS_NAMESPACE", "is not set; set it to use an Entra identity, or SEMEL_SERVICEBUS_CONNECTION_STRING to use a key")
	case a.Namespace != "" && a.ConnectionString != "":
		return errors.New("SEMEL_SERVICEBUS_NAMESPACE and SEMEL_SERVICEBUS_CONNECTION_STRING are both set; keep one")
	case a.Namespace != "":
		if !namespacePattern.MatchString(a.Namespace) {
			return badSetting("SEMEL_SERVICEBUS_NAMESPACE", "is not a host name; a connection string goes in SEMEL_SERVICEBUS_CONNECTION_STRING")
		}
		return nil
	}
	client, err := a.newBusClient()
	if err != nil {
		// The SDK's error can quote the key.
		return badSetting("SEMEL_SERVICEBUS_CONNECTION_STRING", "must have an Endpoint, a SharedAccessKeyName and a SharedAccessKey; in a shell, put it in quotes")
	}
	return client.Close(context.Background())
}

// busHost is the full host name of SEMEL_SERVICEBUS_NAMESPACE.
func (a *app) busHost() string {
	host := namespacePattern.ReplaceAllString(a.Namespace, "$1")
	if !strings.Contains(host, ".") {
		host += ".servicebus.windows.net"
	}
	return host
}

var endpointPattern = regexp.MustCompile(`(?i)Endpoint\s*=\s*\w+://([\w.-]+)`)

// busAddress is the namespace's host, from either setting, or "".
func (a *app) busAddress() string {
	if a.Namespace != "" {
		return a.busHost()
	}
	if endpoint := endpointPattern.FindStringSubmatch(a.ConnectionString); endpoint != nil {
		return endpoint[1]
	}
	return ""
}

var emulatorPattern = regexp.MustCompile(`(?i)UseDevelopmentEmulator\s*=\s*true`)

func (a *app) usesEmulator() bool { return emulatorPattern.MatchString(a.ConnectionString) }

// input names the queue with its namespace, so that environments with one queue name are told apart.
func (a *app) input() string {
	if strings.TrimSpace(os.Getenv("SEMEL_QUEUE")) == "" && a.Namespace+a.ConnectionString == "" {
		// A command that knows no bus may be about any queue.
		return worker.AnyInput
	}
	return a.Queue + prefixed("@", a.busAddress())
}

// newBusClient makes a client that has not connected yet and never retries. Call
// a.require(a.checkBus()) first. The caller closes the client.
func (a *app) newBusClient() (*azservicebus.Client, error) {
	options := &azservicebus.ClientOptions{ApplicationID: "semel", RetryOptions: azservicebus.RetryOptions{MaxRetries: -1}}
	if a.usesWebSockets() {
		options.NewWebSocketConn = dialWebSocket
	}
	if a.ConnectionString != "" {
		return azservicebus.NewClientFromConnectionString(a.ConnectionString, options)
	}
	credential, err := a.credential()
	if err != nil {
		return nil, fmt.Errorf("finding an Entra identity for Service Bus: %w", err)
	}
	return azservicebus.NewClient(a.busHost(), credential, options)
}

// management never retries, so that a namespace without the API says so at once.
func (a *app) management() busadmin.Describe {
	client, err := a.newAdminClient()
	if err != nil {
		return func(context.Context, string) (*busadmin.Entity, error) { return nil, err }
	}
	return busadmin.Management(client)
}

func (a *app) newAdminClient() (*admin.Client, error) {
	options := &admin.ClientOptions{}
	options.Retry.MaxRetries, options.Transport = -1, http.DefaultClient
	if a.ConnectionString != "" {
		return admin.NewClientFromConnectionString(a.ConnectionString, options)
	}
	credential, err := a.credential()
	if err != nil {
		return nil, err
	}
	return admin.NewClient(a.busHost(), credential, options)
}
