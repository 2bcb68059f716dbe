package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/kelseyhightower/envconfig"
)

// settings holds every SEMEL_ variable. A new one needs a field here, with an example for
// error messages, and a row in docs/reference/settings.md. Numbers and durations must be positive. The
// value of a field tagged secret is never printed.
type settings struct {
	DatabaseURL  string `envconfig:"SEMEL_DATABASE_URL" example:"postgres://semel:PASSWORD@localhost:5432/orders" secret:"true"`
	DatabaseAuth string `envconfig:"SEMEL_DATABASE_AUTH" example:"entra" oneof:"password,entra"`

	Namespace        string `envconfig:"SEMEL_SERVICEBUS_NAMESPACE" example:"contoso.servicebus.windows.net" secret:"true"`
	ConnectionString string `envconfig:"SEMEL_SERVICEBUS_CONNECTION_STRING" example:"Endpoint=sb://contoso.servicebus.windows.net/;SharedAccessKeyName=NAME;SharedAccessKey=KEY" secret:"true"`
	Transport        string `envconfig:"SEMEL_SERVICEBUS_TRANSPORT" example:"websockets" oneof:"amqp,websockets"`
	Queue            string `envconfig:"SEMEL_QUEUE" example:"intents"`
	Sessions         bool   `envconfig:"SEMEL_SESSIONS" example:"true"`

	Operations string `envconfig:"SEMEL_OPERATIONS" example:"/etc/semel/semel.yaml"`

	Lease         time.Duration `envconfig:"SEMEL_LEASE" example:"30s"`
	ShutdownGrace time.Duration `envconfig:"SEMEL_SHUTDOWN_GRACE" example:"25s"`
	DeployWait    time.Duration `envconfig:"SEMEL_DEPLOY_WAIT" example:"5m"`
	DedupWindow   time.Duration `envconfig:"SEMEL_DEDUP_WINDOW" example:"10m"`
	InDoubt       string        `envconfig:"SEMEL_IN_DOUBT" example:"resend" oneof:"hold,resend"`

	MaxBodyBytes   int `envconfig:"SEMEL_MAX_BODY_BYTES" example:"1048576"`
	MaxDepth       int `envconfig:"SEMEL_MAX_DEPTH" example:"64"`
	MaxAnswerBytes int `envconfig:"SEMEL_MAX_ANSWER_BYTES" example:"1048576"`
	MaxRunning     int `envconfig:"SEMEL_MAX_RUNNING" example:"4096"`
	MaxIntentBytes int `envconfig:"SEMEL_MAX_INTENT_BYTES" example:"67108864"`
	MaxBacklog     int `envconfig:"SEMEL_MAX_BACKLOG" example:"50000"`

	HTTPAddr      string `envconfig:"SEMEL_HTTP_ADDR" example:"127.0.0.1:8080"`
	MetricsAddr   string `envconfig:"SEMEL_METRICS_ADDR" example:":9464"`
	ProbeAddr     string `envconfig:"SEMEL_PROBE_ADDR" example:":8081"`
	Proven        bool   `envconfig:"SEMEL_PROVEN" example:"true"`
	SenderToken   string `envconfig:"SEMEL_SENDER_TOKEN" example:"$(openssl rand -hex 32)" secret:"true"`
	OperatorToken string `envconfig:"SEMEL_OPERATOR_TOKEN" example:"$(openssl rand -hex 32)" secret:"true"`

	HTTPWait          time.Duration `envconfig:"SEMEL_HTTP_WAIT" example:"5s"`
	PollLifetime      time.Duration `envconfig:"SEMEL_POLL_LIFETIME" example:"24h"`
	PublicURL         string        `envconfig:"SEMEL_PUBLIC_URL" example:"https://semel.contoso.com"`
	EntraIssuer       string        `envconfig:"SEMEL_ENTRA_ISSUER" example:"https://login.microsoftonline.com/TENANT_ID/v2.0"`
	EntraAudience     string        `envconfig:"SEMEL_ENTRA_AUDIENCE" example:"APPLICATION_ID"`
	EntraSenderRole   string        `envconfig:"SEMEL_ENTRA_SENDER_ROLE" example:"Semel.Sender"`
	EntraOperatorRole string        `envconfig:"SEMEL_ENTRA_OPERATOR_ROLE" example:"Semel.Operator"`

	LogLevel  slog.Level    `envconfig:"SEMEL_LOG_LEVEL" example:"debug"`
	LogGauges time.Duration `envconfig:"SEMEL_LOG_GAUGES" example:"1m"`

	Who string `envconfig:"SEMEL_WHO" example:"ops@contoso.com"`
}

// defaultSettings leaves zero what the packages have their own defaults for.
func defaultSettings() settings {
	return settings{
		DatabaseAuth: "password", Queue: "intents", InDoubt: "hold", HTTPAddr: "127.0.0.1:8080",
		Lease: 30 * time.Second, ShutdownGrace: 25 * time.Second,
		MaxBodyBytes: 1 << 20,
	}
}

// readSettings returns the settings and all that is wrong with them. A blank variable counts as unset.
func readSettings() (settings, []error) {
	s := defaultSettings()
	var problems []error
	for field, value := range reflect.ValueOf(&s).Elem().Fields() {
		if err := readSetting(field, value); err != nil {
			problems = append(problems, err)
		}
	}
	return s, problems
}

// readSetting gives envconfig one field at a time, because it stops at the first mistake.
func readSetting(field reflect.StructField, into reflect.Value) error {
	name := field.Tag.Get("envconfig")
	// A secret kept in a file often ends in a newline.
	text := strings.TrimSpace(os.Getenv(name))
	if text == "" {
		return nil
	}
	if err := os.Setenv(name, text); err != nil {
		return err
	}
	one := reflect.New(reflect.StructOf([]reflect.StructField{{Name: field.Name, Type: field.Type, Tag: field.Tag}}))
	err := envconfig.Process("", one.Interface())
	value, wanted := one.Elem().Field(0), "is not usable"
	ok := err == nil
	switch v := value.Interface().(type) {
	case time.Duration:
		ok, wanted = ok && v > 0, "must be a time above zero, with a unit (ms, s, m or h)"
	case int:
		ok, wanted = ok && v > 0, "must be a whole number above zero"
	case bool:
		wanted = "must be true or false"
	case slog.Level:
		wanted = "must be debug, info, warn or error"
	case string:
		if list, limited := field.Tag.Lookup("oneof"); limited {
			value.SetString(strings.ToLower(v))
			choices := strings.Split(list, ",")
			ok, wanted = slices.Contains(choices, value.String()), "must be "+strings.Join(choices, " or ")
		}
	}
	if !ok {
		if field.Tag.Get("secret") == "" {
			wanted = fmt.Sprintf("is %q, and %s", text, wanted)
		}
		return badSetting(name, wanted)
	}
	into.Set(value)
	return nil
}

// badSetting says what is wrong with a setting, and shows an example of it.
func badSetting(name, complaint string) error {
	for field := range reflect.TypeFor[settings]().Fields() {
		if field.Tag.Get("envconfig") == name {
			return fmt.Errorf("%s %s\n    example: %s=%s", name, complaint, name, field.Tag.Get("example"))
		}
	}
	return errors.New(name + " " + complaint)
}

// minLease is the worker's own limit, checked here so that the error can name the setting.
const minLease = 500 * time.Millisecond

// checkWorker finds mistakes in the settings that only a running worker uses.
func (s settings) checkWorker() error {
	var problems []error
	if s.Lease < minLease {
		problems = append(problems, badSetting("SEMEL_LEASE", fmt.Sprintf("is %v, and must be at least %v", s.Lease, minLease)))
	}
	if _, _, err := net.SplitHostPort(s.HTTPAddr); err != nil {
		problems = append(problems, badSetting("SEMEL_HTTP_ADDR", fmt.Sprintf("is %q, and must be a host and a port", s.HTTPAddr)))
	}
	return errors.Join(append(problems, s.checkAPI())...)
}
