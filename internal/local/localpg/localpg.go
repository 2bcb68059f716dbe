// Package localpg runs a real Postgres server on loopback, for the demo, for development and for
// tests. It needs no Docker, works as root, and the server ends when the process that started it does.
package localpg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	superuser = "postgres"
	// startTimeout leaves room for crash recovery on a busy machine.
	startTimeout = 2 * time.Minute
	stopTimeout  = 30 * time.Second
	// portTries covers another process taking a port between its choice and its use.
	portTries = 5
)

// Config says how to run a server. The zero value gives a temporary one.
type Config struct {
	// Dir keeps the data between runs, in a folder "postgres" below it. If it is empty the data
	// is temporary, and Stop removes it.
	Dir string
	// Settings are server settings, such as "max_connections".
	Settings map[string]string
	// NoDownload makes Start fail, where it would download Postgres because none is installed.
	NoDownload bool
}

// Server is a running Postgres. Its methods are safe for concurrent use.
type Server struct {
	bin      string
	settings map[string]string
	cluster  *cluster
	port     int

	mu      sync.Mutex
	process *process // nil while the server is down
	stopped bool
}

// process is one run of the server.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts a server on a free port and returns once it accepts connections. ctx bounds the
// start alone.
func Start(ctx context.Context, cfg Config) (*Server, error) {
	c, err := openCluster(cfg.Dir)
	if err != nil {
		return nil, fmt.Errorf("prepare a folder for Postgres: %w", err)
	}
	s := &Server{settings: maps.Clone(cfg.Settings), cluster: c}
	if err := s.start(ctx, !cfg.NoDownload); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return s, nil
}

func (s *Server) start(ctx context.Context, mayDownload bool) (err error) {
	s.bin, err = findBinaries(ctx, s.cluster.major(), mayDownload)
	if err != nil {
		return err
	}
	if err := s.cluster.initialise(ctx, s.bin); err != nil {
		return err
	}
	for range portTries {
		s.port, err = freePort()
		if err != nil {
			return err
		}
		err = s.launch(ctx)
		if folderTaken(err) {
			// The server of an owner that was killed takes a moment to end.
			time.Sleep(400 * time.Millisecond)
		} else if !portTaken(err) {
			break
		}
	}
	return err
}

// URL connects to the database "postgres" as the superuser. It holds the password.
func (s *Server) URL() string {
	u := url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword(superuser, s.cluster.password),
		Host:     net.JoinHostPort("127.0.0.1", strconv.Itoa(s.port)),
		Path:     "/postgres",
		RawQuery: "sslmode=disable",
	}
	return u.String()
}

// Stop shuts the server down and removes temporary data. It is safe to repeat.
func (s *Server) Stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return nil
	}
	s.stopped = true
	mode := fast
	if s.cluster.temporary {
		mode = immediate // Nobody will read the checkpoint.
	}
	return errors.Join(s.halt(mode), s.cluster.close())
}

// Crash stops the server at once, without a checkpoint, so that Restart goes through recovery.
func (s *Server) Crash() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.halt(immediate)
}

// Shutdown stops the server cleanly, and keeps its data for Restart.
func (s *Server) Shutdown() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.halt(fast)
}

// Restart starts the server again on the same port, shutting it down first if it is running.
func (s *Server) Restart(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return errors.New("restart Postgres: the server has been stopped")
	}
	if err := s.halt(fast); err != nil {
		return err
	}
	// An outgoing connection may have borrowed the port for a moment.
	for try := 1; ; try++ {
		if err := s.launch(ctx); !portTaken(err) || try == portTries {
			return err
		}
		time.Sleep(time.Second)
	}
}

func (s *Server) launch(ctx context.Context) error {
	args := []string{"-D", s.cluster.path(dataDir)}
	for name, value := range s.settings {
		args = append(args, "-c", name+"="+value)
	}
	// These come last so that no setting can expose the server. Errors are read in English.
	args = append(args, "-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories=",
		"-c", "lc_messages=C", "-p", strconv.Itoa(s.port))

	log, err := s.cluster.root.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	before, err := log.Stat()
	if err != nil {
		return err
	}
	cmd := s.cluster.command(context.WithoutCancel(ctx), filepath.Join(s.bin, "postgres"), args...)
	cmd.Stdout, cmd.Stderr = log, log
	release, err := startTethered(cmd, s.cluster.tempDir())
	if err != nil {
		return fmt.Errorf("start Postgres: %w", err)
	}
	p := &process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // The log says more than the exit status.
		release()
		close(p.exited)
	}()
	s.process = p

	if err := s.awaitReady(ctx, p); err != nil {
		haltErr := s.halt(immediate)
		return errors.Join(fmt.Errorf("start Postgres: %w\n%s", err, s.cluster.logSince(before.Size())), haltErr)
	}
	return nil
}

func (s *Server) awaitReady(ctx context.Context, p *process) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		conn, err := pgconn.Connect(ctx, s.URL()+"&connect_timeout=5")
		if err == nil {
			return conn.Close(ctx)
		}
		select {
		case <-p.exited:
			return errors.New("the server exited")
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// shutdownMode is one of Postgres's ways to stop.
type shutdownMode int

const (
	fast shutdownMode = iota
	immediate
)

func (s *Server) halt(mode shutdownMode) error {
	p := s.process
	if p == nil {
		return nil
	}
	s.process = nil
	err := signalShutdown(p.cmd, mode)
	select {
	case <-p.exited:
		return nil
	case <-time.After(stopTimeout):
		err = errors.Join(err, p.cmd.Process.Kill())
		<-p.exited
		return errors.Join(fmt.Errorf("killed Postgres, which had not stopped after %s", stopTimeout), err)
	}
}

func freePort() (int, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, fmt.Errorf("find a free port: %w", err)
	}
	return l.Addr().(*net.TCPAddr).Port, l.Close()
}

func folderTaken(err error) bool {
	return err != nil && (strings.Contains(err.Error(), `"postmaster.pid" already exists`) || strings.Contains(err.Error(), "is still in use"))
}

func portTaken(err error) bool {
	return err != nil && strings.Contains(err.Error(), "could not bind")
}
