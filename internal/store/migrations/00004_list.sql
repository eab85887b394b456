-- +goose Up

-- What the list of jobs is filtered by. A row of jobs has its whole plan in it, so passing over many of those would be slow.
CREATE TABLE listed (
    seq           INTEGER PRIMARY KEY,
    repository_id INTEGER NOT NULL,
    name          TEXT    NOT NULL,
    -- '' until the job has completed.
    conclusion    TEXT    NOT NULL,
    pull_request  INTEGER NOT NULL,
    -- The branch or the tag.
    ref           TEXT    NOT NULL,
    -- In lower case.
    author        TEXT    NOT NULL,
    head_sha      TEXT    NOT NULL
) STRICT;

-- Every name that a repository's jobs have had, in lower case.
CREATE TABLE listed_repositories (
    name TEXT    NOT NULL,
    id   INTEGER NOT NULL,
    PRIMARY KEY (name, id)
) STRICT, WITHOUT ROWID;

CREATE VIEW to_list AS
SELECT seq, repository_id, name, coalesce(outcome_json ->> 'conclusion', ''), coalesce(trigger_json ->> 'pull_request', 0),
    coalesce(trigger_json ->> 'branch', trigger_json ->> 'tag', ''), lower(coalesce(trigger_json ->> 'author_login', '')), head_sha
FROM jobs;

INSERT INTO listed SELECT * FROM to_list;
INSERT OR IGNORE INTO listed_repositories SELECT lower(trigger_json ->> 'repository'), repository_id FROM jobs;

CREATE INDEX listed_by_repository ON listed (repository_id);
CREATE INDEX listed_by_name ON listed (name);
CREATE INDEX listed_by_conclusion ON listed (conclusion);
CREATE INDEX listed_by_pull_request ON listed (pull_request) WHERE pull_request != 0;
CREATE INDEX listed_by_ref ON listed (ref) WHERE ref != '';
CREATE INDEX listed_by_author ON listed (author);
CREATE INDEX listed_by_commit ON listed (head_sha);

-- +goose StatementBegin
CREATE TRIGGER list_added AFTER INSERT ON jobs BEGIN
    INSERT INTO listed SELECT * FROM to_list WHERE seq = new.seq;
    INSERT OR IGNORE INTO listed_repositories VALUES (lower(new.trigger_json ->> 'repository'), new.repository_id);
END;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE TRIGGER list_ended AFTER UPDATE OF outcome_json ON jobs BEGIN
    UPDATE listed SET conclusion = coalesce(new.outcome_json ->> 'conclusion', '') WHERE seq = new.seq;
END;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE TRIGGER list_removed AFTER DELETE ON jobs BEGIN
    DELETE FROM listed WHERE seq = old.seq;
END;
-- +goose StatementEnd
