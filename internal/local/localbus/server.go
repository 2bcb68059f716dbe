// Package localbus is an in-memory AMQP 1.0 server that stands in for Azure
// Service Bus, so that the unmodified Azure SDKs run over a real socket in
// tests, demos and development. It listens on loopback only, accepts any
// credential and stores nothing: it is never a production broker.
//
// It has queues, topics with correlation filters, locks, dead-letter queues,
// duplicate detection, sessions, time to live, size limits, and faults that a
// test can inject. It refuses deferral, transactions, and the management
// operations that schedule messages, list sessions or edit rules.
//
// Wherever a method takes an entity, that is "QUEUE", "TOPIC" or
// "TOPIC/subscriptions/NAME", or a queue or subscription followed by
// "/$DeadLetterQueue", in any case.
package localbus

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"
)

// maxAutoCreated is the number of entities at which AutoCreate stops.
const maxAutoCreated = 10_000

// ErrClosed is what Wait returns if the server closes first.
var ErrClosed = errors.New("the local bus is closed")

// Server is a running bus. Its methods are safe for concurrent use.
type Server struct {
	listener   net.Listener
	autoCreate bool
	onArrival  func(Arrival)
	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	// mu covers all state of the server, its entities and its connections.
	// Nothing blocks while holding it: sockets and hooks are outside.
	mu       sync.Mutex
	entities map[string]*entity // by lower-case path
	conns    map[*conn]struct{}
	refusing bool
	scratch  []byte // the message being encoded
}

// Start creates the configured entities and serves them on a free loopback port.
func Start(cfg Config) (*Server, error) {
	s := &Server{autoCreate: cfg.AutoCreate, onArrival: cfg.Tap, entities: map[string]*entity{}, conns: map[*conn]struct{}{}}
	for _, q := range cfg.Queues {
		if err := s.AddQueue(q); err != nil {
			return nil, err
		}
	}
	for _, t := range cfg.Topics {
		if err := s.AddTopic(t); err != nil {
			return nil, err
		}
	}
	var err error
	s.listener, err = net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("local bus: %w", err)
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.goroutines.Go(s.accept)
	return s, nil
}

func (s *Server) accept() {
	for {
		socket, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of file descriptors, most likely
			time.Sleep(10 * time.Millisecond)
			continue
		}
		s.serve(socket)
	}
}

func (s *Server) serve(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refusing || s.ctx.Err() != nil {
		socket.Close()
		return
	}
	c := newConn(s, socket)
	s.conns[c] = struct{}{}
	s.goroutines.Go(c.readLoop)
	s.goroutines.Go(c.writeLoop)
}

// Addr returns the host and port that the server listens on.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// ConnectionString returns a connection string for the Azure SDKs.
func (s *Server) ConnectionString() string {
	return "Endpoint=sb://" + s.Addr() + ";SharedAccessKeyName=local;SharedAccessKey=local;UseDevelopmentEmulator=true"
}

// Close cuts every connection and stops the server. Stats still works afterwards,
// and a second Close does nothing.
func (s *Server) Close() error {
	s.cancel()
	err := s.listener.Close()
	s.CutConnections()
	s.goroutines.Wait()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// after runs f under the lock once d has passed, unless the server has closed.
func (s *Server) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.ctx.Err() == nil {
			f()
		}
	})
}

// AddQueue creates a queue. It fails if the name is taken.
func (s *Server) AddQueue(q Queue) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addQueue(q)
}

func (s *Server) addQueue(q Queue) error {
	q, err := q.resolve()
	if err != nil {
		return fmt.Errorf("queue %q: %w", q.Name, err)
	}
	return s.register(newEntity(s, kindQueue, q))
}

// AddTopic creates a topic and its subscriptions. It fails if the name is taken.
func (s *Server) AddTopic(t Topic) error {
	cfg, err := Queue{Name: t.Name, DedupWindow: t.DedupWindow, MaxMessageBytes: t.MaxMessageBytes, TimeToLive: t.TimeToLive}.resolve()
	if err != nil {
		return fmt.Errorf("topic %q: %w", t.Name, err)
	}
	topic := newEntity(s, kindTopic, cfg)
	for _, sub := range t.Subscriptions {
		cfg, err := Queue{
			Name: sub.Name, LockDuration: sub.LockDuration, MaxDeliveries: sub.MaxDeliveries, Sessions: sub.Sessions,
			TimeToLive: shorter(sub.TimeToLive, t.TimeToLive), DeadLetterExpired: sub.DeadLetterExpired,
		}.resolve()
		if err != nil {
			return fmt.Errorf("subscription %q of topic %q: %w", sub.Name, t.Name, err)
		}
		cfg.Name = t.Name + subscriptionsInfix + sub.Name
		e := newEntity(s, kindSubscription, cfg)
		e.rules = sub.Rules
		topic.subscriptions = append(topic.subscriptions, e)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.register(append([]*entity{topic}, topic.subscriptions...)...)
}

// register adds all the entities, or none.
func (s *Server) register(entities ...*entity) error {
	added := map[string]*entity{}
	for _, e := range entities {
		path := strings.ToLower(e.Name)
		if s.entities[path] != nil || added[path] != nil {
			return fmt.Errorf("there is already an entity named %q (case does not count)", e.Name)
		}
		added[path] = e
	}
	for path, e := range added {
		s.entities[path] = e
	}
	return nil
}

// find returns the entity at path, or nil.
func (s *Server) find(path string) *entity {
	path, dead := strings.CutSuffix(strings.ToLower(path), deadLetterSuffix)
	e := s.entities[path]
	if e != nil && dead {
		return e.deadLetters
	}
	return e
}

// use is find for a caller whose use of a name creates it, under AutoCreate.
func (s *Server) use(path string) (*entity, *refusal) {
	if s.find(path) == nil && s.autoCreate && len(s.entities) < maxAutoCreated {
		name := strings.TrimSuffix(strings.ToLower(path), deadLetterSuffix)
		if err := s.addQueue(Queue{Name: name, DedupWindow: defaultDedupWindow}); err != nil {
			return nil, refuse(condNotFound, "the messaging entity %.300q could not be found or created: %.600v", path, err)
		}
	}
	if e := s.find(path); e != nil {
		return e, nil
	}
	return nil, refuse(condNotFound, "the messaging entity %.300q could not be found", path)
}

// Has reports whether there is such an entity. It creates none.
func (s *Server) Has(entity string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entities[strings.ToLower(entity)] != nil
}
