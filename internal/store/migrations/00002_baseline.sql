-- +goose Up

-- The runs that later ones are compared with.
CREATE INDEX jobs_passed_on_default ON jobs (repository_id, name, seq)
WHERE attempt > 0 AND trust = 'trusted' AND outcome_json ->> 'conclusion' = 'success'
  AND trigger_json ->> 'event' = 'push' AND trigger_json ->> 'branch' = trigger_json ->> 'default_branch';
