package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel/semel/bench/internal/delay"
)

// startProxy puts a round trip in front of the server, and says what it measures through it.
func (s *suite) startProxy(ctx context.Context, roundTrip time.Duration) (_ string, err error) {
	cfg := s.server.admin.Config().ConnConfig
	network, address := pgconn.NetworkAddress(cfg.Host, cfg.Port)
	s.proxy, err = delay.Start(network, address, roundTrip)
	if err != nil {
		return "", err
	}
	near, err := s.probe(ctx, "")
	if err != nil {
		return "", err
	}
	far, err := s.probe(ctx, s.proxy.Addr())
	return fmt.Sprintf("Measured through the proxy: %v; without it: %v.", far, near), err
}

type linkSpeed struct{ pingMillis, bestMillis, megabytesPerSecond float64 }

func (l linkSpeed) String() string {
	return fmt.Sprintf("%.2f ms (%.2f at best) and %.0f MB/s", l.pingMillis, l.bestMillis, l.megabytesPerSecond)
}

func (s *suite) probe(ctx context.Context, proxy string) (linkSpeed, error) {
	pool, err := openPool(ctx, s.server.url.String(), proxy, 1)
	if err != nil {
		return linkSpeed{}, err
	}
	defer pool.Close()
	seconds := func(times int, payload []byte) (taken []float64) {
		for i := 0; i < times && err == nil; i++ {
			began := time.Now()
			_, err = pool.Exec(ctx, "SELECT length($1::bytea)", payload)
			taken = append(taken, time.Since(began).Seconds())
		}
		return taken
	}
	const megabytes = 16
	pings, uploads := seconds(101, nil), seconds(3, make([]byte, megabytes*1e6))
	if err != nil {
		return linkSpeed{}, err
	}
	return linkSpeed{median(pings) * 1e3, slices.Min(pings) * 1e3, megabytes / slices.Min(uploads)}, nil
}
