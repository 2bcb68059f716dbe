package main

import (
	"context"
	"fmt"
	"time"

	"github.com/semel/semel/internal/ledger"
)

// loadReceipts has the sweep shrink an intent that the worker recorded, and replaces its receipt
// with copies under other digests. They go in unsorted, as the sweep's do, which leaves the index loose.
func (s *suite) loadReceipts(ctx context.Context, db *database, e entry) error {
	n := s.scaled(float64(e.preload.receipts))
	fmt.Fprintf(s.progress, "loading %d receipts\n", n)
	if err := s.seed(ctx, db, e, "completed"); err != nil {
		return err
	}
	pool, err := openPool(ctx, db.url, "", 2)
	if err != nil {
		return err
	}
	defer pool.Close()
	l := &ledger.Ledger{Pool: pool, Lease: defaultLease}
	if _, err := l.Sweep(ctx, operationName, ledger.Retention{History: time.Microsecond}, nil); err != nil {
		return err
	}
	if err := copyRow(ctx, db, "receipts", map[string]string{"digest": "md5(n::text)::uuid", "at": "at - n * interval '100 ms'"}, n); err != nil {
		return err
	}
	for _, sql := range []string{"DROP TABLE " + stepName(0), e.work.tables(), "VACUUM ANALYZE semel.receipts"} {
		if _, err := db.Exec(ctx, sql); err != nil {
			return err
		}
	}
	var found int
	err = db.QueryRow(ctx, "SELECT count(fingerprint) FROM semel.receipts").Scan(&found)
	if err == nil && found != n {
		return fmt.Errorf("%d receipts have a fingerprint, and %d should", found, n)
	}
	return err
}

// driveReceiptSize measures the disk that each preloaded receipt takes.
func driveReceiptSize(ctx context.Context, t *trial) error {
	var n int
	var total, index float64
	err := t.timed(ctx, func() error {
		return t.db.QueryRow(ctx, `SELECT count(*), pg_total_relation_size('semel.receipts')::float8 / count(*),
			pg_indexes_size('semel.receipts')::float8 / count(*) FROM semel.receipts`).Scan(&n, &total, &index)
	})
	t.sample.figure, t.sample.messages, t.sample.remark = total, n, fmt.Sprintf("%.0f bytes are the index's", index)
	return err
}
