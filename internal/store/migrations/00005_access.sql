-- +goose Up

-- Each repository that has had a job, as the latest to be added or moved knew it.
CREATE TABLE known_repositories (
    id              INTEGER PRIMARY KEY,
    installation_id INTEGER NOT NULL,
    full_name       TEXT    NOT NULL
) STRICT;

INSERT INTO known_repositories
SELECT repository_id, installation_id, coalesce(trigger_json ->> 'repository', '')
FROM jobs WHERE seq IN (SELECT max(seq) FROM jobs GROUP BY repository_id);

-- +goose StatementBegin
CREATE TRIGGER know_repository AFTER INSERT ON jobs BEGIN
    INSERT INTO known_repositories
    VALUES (new.repository_id, new.installation_id, coalesce(new.trigger_json ->> 'repository', ''))
    ON CONFLICT (id) DO UPDATE SET installation_id = excluded.installation_id, full_name = excluded.full_name
    WHERE installation_id != excluded.installation_id OR full_name != excluded.full_name;
END;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE TRIGGER move_repository AFTER UPDATE OF installation_id ON jobs BEGIN
    UPDATE known_repositories SET installation_id = new.installation_id WHERE id = new.repository_id;
END;
-- +goose StatementEnd

-- A revoked token keeps its row, so that its name means one token in the ledger for ever.
CREATE TABLE tokens (
    name              TEXT NOT NULL PRIMARY KEY COLLATE NOCASE,
    -- SHA-256 of the secret, here and below.
    hash              BLOB NOT NULL UNIQUE,
    role              TEXT NOT NULL,
    repositories_json TEXT NOT NULL,
    created_by        TEXT NOT NULL,
    created_at        INTEGER NOT NULL,
    expires_at        INTEGER,
    revoked_at        INTEGER,
    used_at           INTEGER
) STRICT;

-- A session is a GitHub account's, or was made from a token.
CREATE TABLE sessions (
    hash       BLOB    NOT NULL PRIMARY KEY,
    user_id    INTEGER NOT NULL,
    login      TEXT    NOT NULL,
    token_name TEXT    NOT NULL,
    -- The account's GitHub token, under a key that only the browser's cookie gives.
    sealed     BLOB,
    expires_at INTEGER NOT NULL
) STRICT;

CREATE INDEX sessions_by_owner ON sessions (user_id, token_name);
CREATE INDEX sessions_by_expiry ON sessions (expires_at);
