-- +goose Up

-- What the daemon last said of each pool of Actions runners, in the order of its configuration.
CREATE TABLE pools (
    position    INTEGER PRIMARY KEY,
    status_json TEXT NOT NULL
) STRICT;

-- The names of this daemon's runners begin with a random mark, which tells them from all others.
CREATE TABLE runner_mark (
    id   INTEGER PRIMARY KEY CHECK (id = 1),
    mark TEXT NOT NULL
) STRICT;

INSERT INTO runner_mark VALUES (1, lower(hex(randomblob(5))));

-- Where it may have left registrations.
CREATE TABLE runner_scopes (name TEXT NOT NULL PRIMARY KEY) STRICT;
