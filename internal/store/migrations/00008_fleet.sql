-- +goose Up

-- The workers that dial in. One that is revoked keeps its row, so that its name means one worker in the records for ever.
CREATE TABLE workers (
    name        TEXT NOT NULL PRIMARY KEY,
    -- SHA-256 of its token. NULL for one that is known by its socket.
    hash        BLOB UNIQUE,
    labels_json TEXT NOT NULL,
    created_at  INTEGER NOT NULL,
    revoked_at  INTEGER,
    -- What it last said of itself, and when.
    status_json TEXT,
    seen_at     INTEGER
) STRICT;

-- Who ran an attempt, and the control node that wrote its record. Both are '' for one that never ran, or is older than this format.
ALTER TABLE attempts ADD COLUMN worker TEXT NOT NULL DEFAULT '';
ALTER TABLE attempts ADD COLUMN node TEXT NOT NULL DEFAULT '';

-- Which workers may run a job: its architecture and then its labels, with spaces between. '' is any.
ALTER TABLE jobs ADD COLUMN placement TEXT NOT NULL DEFAULT '';

-- A job holds up only those of its lane that need the same of a worker.
DROP INDEX jobs_ready;
CREATE INDEX jobs_ready ON jobs (repository_id, author_id, placement, cpus, memory, disk, seq) WHERE state = 'queued' AND waits_for != 'needs';
