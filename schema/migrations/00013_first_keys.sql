-- +goose NO TRANSACTION
-- +goose Up

-- Digests the keys that its work was stored with, where a new recipe has given it another.
-- Senders and people know it by those. No arrival is looked up by them.
ALTER TABLE semel.receipts ADD IF NOT EXISTS first_keys uuid[];

-- This reads every receipt, so it takes no lock that would stop the running workers. It is safe to repeat.
DROP INDEX IF EXISTS semel.receipts_first_keys;
CREATE INDEX CONCURRENTLY receipts_first_keys ON semel.receipts USING gin (first_keys) WHERE first_keys IS NOT NULL;
