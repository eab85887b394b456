-- +goose Up

-- What each sealed record has on the disk, and what has gone. It is derived from the ledger, so that a pass reads no folder.
CREATE TABLE record_parts (
    job_id        TEXT    NOT NULL,
    attempt       INTEGER NOT NULL,
    part          TEXT    NOT NULL,
    -- The index of the record's seal in the ledger.
    entry         INTEGER NOT NULL,
    repository    TEXT    NOT NULL COLLATE NOCASE,
    repository_id INTEGER NOT NULL,
    ended_at      INTEGER NOT NULL,
    bytes         INTEGER NOT NULL,
    -- 1 for a stranger's very large log.
    bulky         INTEGER NOT NULL,
    removed_at    INTEGER,
    reason        TEXT    NOT NULL DEFAULT '',
    -- 1 from when the ledger has its removal until its files are gone.
    doomed        INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (job_id, attempt, part)
) STRICT, WITHOUT ROWID;

CREATE INDEX record_parts_kept ON record_parts (part, bulky, ended_at, job_id, attempt, bytes, entry, repository_id, repository, removed_at) WHERE removed_at IS NULL;
CREATE INDEX record_parts_doomed ON record_parts (doomed) WHERE doomed;

CREATE TABLE retention (
    id         INTEGER PRIMARY KEY CHECK (id = 1),
    -- The first entry of the ledger that record_parts does not reflect.
    next_entry INTEGER NOT NULL,
    -- The latest time that retention has believed.
    clock_at   INTEGER,
    -- What the last pass had to complain of, a line each.
    warnings   TEXT    NOT NULL DEFAULT ''
) STRICT;

INSERT INTO retention (id, next_entry, clock_at) SELECT 1, 0, max(created_at) FROM jobs;

CREATE TABLE record_holds (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    scope         TEXT    NOT NULL CHECK (scope IN ('job', 'repository', 'all')),
    target        TEXT    NOT NULL COLLATE NOCASE,
    -- So that a hold follows a repository that is renamed.
    repository_id INTEGER,
    reason        TEXT    NOT NULL,
    actor         TEXT    NOT NULL,
    placed_at     INTEGER NOT NULL
) STRICT;

-- How far each SIEM has got: it has had every entry before "entry", and that one's events up to "seq".
CREATE TABLE siem_cursors (
    name          TEXT    PRIMARY KEY,
    entry         INTEGER NOT NULL,
    seq           INTEGER NOT NULL DEFAULT 0,
    -- Counts the times that an operator has moved it back.
    rewinds       INTEGER NOT NULL DEFAULT 0,
    sent_at       INTEGER,
    failing_since INTEGER,
    last_error    TEXT    NOT NULL DEFAULT ''
) STRICT;

-- The entries of which a SIEM has had a notice in the place of some line, with the first such line.
CREATE TABLE siem_gaps (
    name    TEXT    NOT NULL,
    entry   INTEGER NOT NULL,
    line_id TEXT    NOT NULL,
    reason  TEXT    NOT NULL,
    PRIMARY KEY (name, entry)
) STRICT;
