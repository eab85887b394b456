-- +goose Up
-- Times are Unix milliseconds. Columns named *_json hold JSON.

CREATE TABLE deliveries (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    guid        TEXT    NOT NULL,
    event       TEXT    NOT NULL,
    -- Only the body is signed, so a repeat is known by its body and not by its GUID.
    digest      TEXT    NOT NULL,
    -- NULL if the repository is not served, or once it has been pruned.
    payload     BLOB,
    received_at INTEGER NOT NULL,
    UNIQUE (digest, event)
) STRICT;

CREATE INDEX deliveries_with_payload ON deliveries (received_at) WHERE payload IS NOT NULL;

CREATE TABLE jobs (
    seq              INTEGER PRIMARY KEY AUTOINCREMENT,
    id               TEXT    NOT NULL UNIQUE,
    delivery_id      INTEGER NOT NULL REFERENCES deliveries (id),
    installation_id  INTEGER NOT NULL,
    repository_id    INTEGER NOT NULL,
    repository       TEXT    NOT NULL,
    pull_request     INTEGER NOT NULL,
    head_sha         TEXT    NOT NULL,
    name             TEXT    NOT NULL,
    trust            TEXT    NOT NULL,
    policy_hash      TEXT    NOT NULL,
    plan_json        TEXT    NOT NULL,
    disk             INTEGER NOT NULL,
    state            TEXT    NOT NULL CHECK (state IN ('queued', 'running', 'completed')),
    attempt          INTEGER NOT NULL DEFAULT 0,
    losses           INTEGER NOT NULL DEFAULT 0,
    lease_expires_at INTEGER NOT NULL DEFAULT 0,
    cancel_requested INTEGER NOT NULL DEFAULT 0,
    outcome_json     TEXT,
    created_at       INTEGER NOT NULL,
    started_at       INTEGER,
    finished_at      INTEGER,
    check_id         INTEGER NOT NULL DEFAULT 0,
    check_state      TEXT    NOT NULL DEFAULT '',
    UNIQUE (repository_id, head_sha, name, trust, policy_hash)
) STRICT;

CREATE INDEX jobs_by_state ON jobs (state, seq);
CREATE INDEX jobs_queued_by_repository ON jobs (repository_id) WHERE state = 'queued';
