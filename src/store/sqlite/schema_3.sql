-- Format 3 notes each channel's oldest event in its head, so that a publish can tell that there is nothing to trim.
-- A process of an earlier format trims without moving these on. They are then too low, which costs one search.

ALTER TABLE heads ADD COLUMN oldest_offset INTEGER NOT NULL DEFAULT 0;
ALTER TABLE heads ADD COLUMN oldest_stamp INTEGER NOT NULL DEFAULT 0;
ALTER TABLE heads ADD COLUMN oldest_bytes_before INTEGER NOT NULL DEFAULT 0;
