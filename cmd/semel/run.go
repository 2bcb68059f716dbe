package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/opsfile"
)

// closeWait bounds what is left to close once the worker has drained.
const closeWait = 2 * time.Second

func newRunCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the worker",
		Long: "Receive from SEMEL_QUEUE, run each intent once, and publish its result. It waits for a Postgres that is away.\n" +
			"SIGTERM or SIGINT drains the worker within SEMEL_SHUTDOWN_GRACE. A second signal ends it at once.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := a.loadFile()
			if err := a.require(a.checkDatabase(), a.checkBus(), a.checkWorker(), err); err != nil {
				return err
			}
			return unlessStopped(cmd.Context(), a.serveGuarded(cmd.Context(), file, a.logger(cmd.ErrOrStderr())))
		},
	}
	a.addFileFlag(cmd)
	return cmd
}

// unlessStopped drops the error of work that a signal cut short.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// serve runs a worker and its HTTP server until ctx ends.
func (a *app) serve(ctx context.Context, file *opsfile.File, log *slog.Logger) error {
	tel, err := a.startTelemetry(ctx, log)
	if err != nil {
		return err
	}
	defer tel.close()
	log = tel.log
	for _, warning := range slices.Concat(file.Doubts, file.Warnings) {
		log.Warn(warning.Message, "at", warning.Position.String(), "hint", warning.Hint)
	}
	r, err := a.newReplica(ctx, file, tel)
	if err != nil {
		return err
	}
	defer r.standby.close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	server, err := a.listen(&r.pages, log, stop)
	if err != nil {
		return err
	}
	if a.ProbeAddr != "" {
		probes, err := listenAt("SEMEL_PROBE_ADDR", a.ProbeAddr, &r.probes, log, stop)
		if err != nil {
			return errors.Join(err, server.close())
		}
		defer probes.server.Close()
		log.Info("serving probes", "probeAddr", probes.addr)
	}

	log.Info("starting", "version", currentBuild().Version, "addr", server.addr, "queue", a.Queue, "scope", file.Scope, "operations", len(file.Operations))
	defer context.AfterFunc(ctx, func() { log.Info("draining", "grace", a.ShutdownGrace.String()) })()
	s, runErr := r.run(ctx)
	if s != nil {
		defer s.closePool()
	}
	// The probes answer throughout the drain.
	if err := errors.Join(runErr, server.close()); err != nil {
		return err
	}
	log.Info("stopped")
	return nil
}
