package store

import (
	"database/sql"
	"fmt"
	"io/fs"
	"testing"

	"github.com/pressly/goose/v3"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestAnUpgradeOwesASealToEveryEarlierAttempt(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	db := must.Get(sql.Open("sqlite", dir+"/"+fileName))
	must.Get(must.Get(goose.NewProvider(goose.DialectSQLite3, db, must.Get(fs.Sub(migrations, "migrations")))).UpTo(ctx, 2))
	must.Get(db.ExecContext(ctx, `
		WITH old (id, state, attempt) AS (VALUES ('thrice', 'completed', 3), ('skipped', 'completed', 0), ('waiting', 'queued', 0),
			('unwanted', 'queued', 0), ('running', 'running', 1))
		INSERT INTO jobs (id, origin, installation_id, repository_id, author_id, head_sha, name, trust, policy_hash, cpus, memory, disk,
			state, waits_for, attempt, created_at, needs_json, trigger_json, plan_json)
		SELECT id, '', 1, 5, 1, id, 'test', 'trusted', '', 1, 1, 1, state, '', attempt, 0, 'null', '{}', '{}' FROM old`))
	must.Do(t, db.Close())

	old := must.Get(Open(ctx, config.In(dir)))
	must.Do(t, old.Cancel(ctx, "unwanted"))
	must.Do(t, old.Close())

	s := must.Get(Create(ctx, config.In(dir)))
	defer s.Close()
	must.Get(s.Claim(ctx, "waiting"))
	must.Equal(t, "unsealed", fmt.Sprint(must.Get(s.Unsealed(ctx, -1))),
		"[{waiting 1 false false } {thrice 1 false true } {thrice 2 false true } {thrice 3 false true } {skipped 0 false true } {unwanted 0 false true } {running 1 false true }]")

	must.Do(t, s.SetSeal(ctx, "thrice", 3, "sha256:3"))
	must.Do(t, s.SetSeal(ctx, "thrice", 3, "sha256:another"))
	must.Equal(t, "the seal", must.Get(s.Attempts(ctx, "thrice"))[2].Seal, "sha256:3")
	must.Equal(t, "Checks that are behind", fmt.Sprint(must.Get(query(ctx, s.reader, column[string], `SELECT job_id FROM outbox ORDER BY 1`))), "[unwanted waiting]")
}
