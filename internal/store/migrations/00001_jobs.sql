-- +goose Up
-- Times are Unix milliseconds. Columns named *_json hold JSON.

CREATE TABLE deliveries (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    guid        TEXT    NOT NULL,
    event       TEXT    NOT NULL,
    -- Only the body is signed, so a repeat is known by its body and not by its GUID.
    digest      TEXT    NOT NULL,
    -- The payload's length before it was compressed.
    size        INTEGER NOT NULL,
    received_at INTEGER NOT NULL,
    -- One LZ4 block. NULL if the repository is not served, or once it has been pruned.
    payload     BLOB,
    UNIQUE (digest, event)
) STRICT;

CREATE INDEX deliveries_with_payload ON deliveries (received_at) WHERE payload IS NOT NULL;

CREATE TABLE jobs (
    seq              INTEGER PRIMARY KEY AUTOINCREMENT,
    id               TEXT    NOT NULL UNIQUE,
    -- The delivery or the command that made the job.
    origin           TEXT    NOT NULL,
    installation_id  INTEGER NOT NULL,
    repository_id    INTEGER NOT NULL,
    author_id        INTEGER NOT NULL,
    head_sha         TEXT    NOT NULL,
    name             TEXT    NOT NULL,
    trust            TEXT    NOT NULL,
    policy_hash      TEXT    NOT NULL,
    -- 0 once a later job has the same repository, commit, name and trust.
    current          INTEGER NOT NULL DEFAULT 1,
    cpus             INTEGER NOT NULL,
    memory           INTEGER NOT NULL,
    disk             INTEGER NOT NULL,
    state            TEXT    NOT NULL CHECK (state IN ('queued', 'running', 'completed')),
    waits_for        TEXT    NOT NULL,
    attempt          INTEGER NOT NULL DEFAULT 0,
    faults           INTEGER NOT NULL DEFAULT 0,
    lease_expires_at INTEGER NOT NULL DEFAULT 0,
    created_at       INTEGER NOT NULL,
    started_at       INTEGER,
    finished_at      INTEGER,
    check_id         INTEGER NOT NULL DEFAULT 0,
    check_name       TEXT    NOT NULL DEFAULT '',
    check_unsure_at  INTEGER,
    check_annotated  INTEGER NOT NULL DEFAULT 0,
    -- The outcome that a running job gets once it has stopped.
    cancel_json      TEXT,
    outcome_json     TEXT,
    needs_json       TEXT    NOT NULL,
    trigger_json     TEXT    NOT NULL,
    plan_json        TEXT    NOT NULL
) STRICT;

CREATE UNIQUE INDEX jobs_current ON jobs (repository_id, head_sha, name, trust) WHERE current;
CREATE INDEX jobs_unfinished ON jobs (repository_id, head_sha) WHERE state != 'completed';
CREATE INDEX jobs_queued ON jobs (repository_id, author_id) WHERE state = 'queued';
CREATE INDEX jobs_ready ON jobs (repository_id, author_id, seq) WHERE state = 'queued' AND waits_for != 'needs';
CREATE INDEX jobs_next ON jobs (seq) WHERE waits_for NOT IN ('', 'needs');
CREATE INDEX jobs_running ON jobs (lease_expires_at) WHERE state = 'running';

-- The commit that each pull request or ref wants jobs for.
CREATE TABLE heads (
    repository_id INTEGER NOT NULL,
    subject       TEXT    NOT NULL,
    head_sha      TEXT    NOT NULL,
    trigger_json  TEXT    NOT NULL,
    PRIMARY KEY (repository_id, subject)
) STRICT, WITHOUT ROWID;

CREATE INDEX heads_by_commit ON heads (repository_id, head_sha);

CREATE TABLE approvals (
    repository_id INTEGER NOT NULL,
    head_sha      TEXT    NOT NULL,
    policy_hash   TEXT    NOT NULL,
    -- 0 for the operator.
    user_id       INTEGER NOT NULL,
    login         TEXT    NOT NULL,
    approved_at   INTEGER NOT NULL,
    PRIMARY KEY (repository_id, head_sha, policy_hash)
) STRICT, WITHOUT ROWID;

-- The accounts that have had a pull request merged.
CREATE TABLE contributors (
    repository_id INTEGER NOT NULL,
    user_id       INTEGER NOT NULL,
    PRIMARY KEY (repository_id, user_id)
) STRICT, WITHOUT ROWID;

-- The jobs whose Checks are behind. A job has one row however often it has changed.
CREATE TABLE outbox (
    job_id          TEXT    PRIMARY KEY REFERENCES jobs (id),
    -- 0 while the App is not installed on the job's repository.
    installation_id INTEGER NOT NULL,
    urgency         INTEGER NOT NULL,
    due_at          INTEGER NOT NULL,
    -- Those of the latest change alone.
    last_urgency    INTEGER NOT NULL,
    last_due_at     INTEGER NOT NULL,
    revision        INTEGER NOT NULL DEFAULT 0,
    failures        INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE INDEX outbox_in_order ON outbox (installation_id, urgency, due_at);

-- How long GitHub has told each installation to wait. 0 is the App itself.
CREATE TABLE holds (
    installation_id INTEGER PRIMARY KEY,
    until           INTEGER NOT NULL
) STRICT;

-- Every delivery from before this time has arrived, or never will.
CREATE TABLE reconciled (
    one   INTEGER PRIMARY KEY CHECK (one = 1),
    until INTEGER NOT NULL
) STRICT;
