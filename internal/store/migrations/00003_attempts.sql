-- +goose Up

-- One row for each record. A job that ended without running has the number 0.
CREATE TABLE attempts (
    job_id  TEXT    NOT NULL REFERENCES jobs (id),
    number  INTEGER NOT NULL,
    -- 1 while the job's page and log are for anyone, as long as the repository is public.
    public  INTEGER NOT NULL DEFAULT 0,
    -- 1 if the record is from before events were chained.
    unchained INTEGER NOT NULL DEFAULT 0,
    -- The digest of the record's seal, or '' until it has one.
    seal    TEXT    NOT NULL DEFAULT '',
    PRIMARY KEY (job_id, number)
) STRICT;

CREATE INDEX attempts_unsealed ON attempts (unchained) WHERE seal = '';

WITH RECURSIVE made (seq, job_id, number, last) AS (
    SELECT seq, id, min(attempt, 1), attempt FROM jobs WHERE attempt > 0 OR state = 'completed'
    UNION ALL SELECT seq, job_id, number + 1, last FROM made WHERE number < last
)
INSERT INTO attempts (job_id, number, unchained) SELECT job_id, number, 1 FROM made ORDER BY seq, number;
