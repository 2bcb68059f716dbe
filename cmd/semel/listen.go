package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"
)

type httpServer struct {
	server *http.Server
	addr   string
	served chan error
}

// listen serves at SEMEL_HTTP_ADDR, and calls ended when that stops for any reason.
func (a *app) listen(handler http.Handler, log *slog.Logger, ended func()) (*httpServer, error) {
	return listenAt("SEMEL_HTTP_ADDR", a.HTTPAddr, handler, log, ended)
}

func listenAt(setting, addr string, handler http.Handler, log *slog.Logger, ended func()) (*httpServer, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, badSetting(setting, fmt.Sprintf("cannot be used (%v); port 0 takes any free port", err))
	}
	h := &httpServer{addr: listener.Addr().String(), served: make(chan error, 1), server: &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: maxHeaderBytes,
		// Longer than the API's longest wait. It sets tighter deadlines of its own.
		ReadTimeout: 3 * time.Minute, WriteTimeout: 3 * time.Minute,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}}
	go func() {
		h.served <- h.server.Serve(listener)
		ended()
	}()
	return h, nil
}

// close returns the error that had ended the server, if one had.
func (h *httpServer) close() error {
	closing, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	if h.server.Shutdown(closing) != nil {
		h.server.Close()
	}
	if err := <-h.served; !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving HTTP: %w", err)
	}
	return nil
}
