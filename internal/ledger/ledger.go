// Package ledger owns the SQL for the tables of intents, their progress, their
// arrivals and the decisions about them. It stores what it is given; the rules
// are the machine's.
//
// Whoever writes an intent holds the advisory lock of its key and, if it has
// one, of its entity. All locks and settings are local to a transaction, so
// everything here works through PgBouncer in transaction mode.
package ledger

import (
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Ledger is one scope's part of the tables.
type Ledger struct {
	Pool  *pgxpool.Pool
	Scope string
	// Lease bounds a transaction: after it, Reap may end the backend.
	Lease time.Duration
	// Describe, if set, says how this worker stands, with each sign of life.
	Describe func() Replica

	floors     lineFloors
	attendance attendance
	requests   turn
	peeks      peeks
}

// A Lock is the number of an advisory lock. Replicas of different releases
// must agree on it, so its derivation can never change.
type Lock int64

// MaxLocks is the most that a batch takes. They share a table of fixed size with all other locks.
const MaxLocks = 512

// KeyLock guards an intent.
func (l *Ledger) KeyLock(operation, key string) Lock { return l.lock('k', operation, key) }

// EntityLock guards an entity's line and version.
func (l *Ledger) EntityLock(entity string) Lock { return l.lock('e', "", entity) }

// StepLock lets one batch of a step run at a time, where batches get in each other's way.
func (l *Ledger) StepLock(operation, step string) Lock { return l.lock('s', operation, step) }

func (l *Ledger) lock(kind byte, operation, name string) Lock {
	text := append(make([]byte, 0, 256), kind)
	for _, part := range [...]string{l.Scope, operation, name} {
		text = append(append(text, part...), 0)
	}
	sum := sha256.Sum256(text)
	return Lock(binary.BigEndian.Uint64(sum[:]))
}
