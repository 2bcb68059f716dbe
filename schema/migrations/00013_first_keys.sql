-- +goose Up

-- Digests the keys that its work was stored with, where a new recipe has given it another.
-- Senders and people know it by those. No arrival is looked up by them.
ALTER TABLE semel.receipts ADD first_keys uuid[];

CREATE INDEX receipts_first_keys ON semel.receipts USING gin (first_keys) WHERE first_keys IS NOT NULL;
