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

func TestRepositoriesAreKnownAsTheirLatestJobKnewThem(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	db := must.Get(sql.Open("sqlite", dir+"/"+fileName))
	must.Get(must.Get(goose.NewProvider(goose.DialectSQLite3, db, must.Get(fs.Sub(migrations, "migrations")))).UpTo(ctx, 2))
	must.Get(db.ExecContext(ctx, `
		WITH n (i) AS (VALUES (1), (2), (3))
		INSERT INTO jobs (id, origin, installation_id, repository_id, author_id, head_sha, name, trust, policy_hash, cpus, memory, disk,
			state, waits_for, created_at, needs_json, trigger_json, plan_json)
		SELECT i, '', i, 5 + i % 2, 1, i, 'test', 'trusted', '', 1, 1, 1, 'queued', '', 0, 'null', json_object('repository', 'acme/r' || i), '{}' FROM n`))
	must.Do(t, db.Close())
	r := rig{must.Get(Create(ctx, config.In(dir))), t, dir}
	defer r.Close()
	known := func() string { return fmt.Sprint(must.Get(r.KnownRepositories(ctx))) }
	must.Equal(t, "after the upgrade", known(), "[{5 2 acme/r2} {6 3 acme/r3}]")

	renamed := queued("test")
	renamed.Repository = "acme/new"
	r.put(QueueLimits{9, 9}, renamed)
	must.Get(r.db.ExecContext(ctx, `UPDATE jobs SET installation_id = 9 WHERE id = '3'`))
	must.Equal(t, "after a rename and a move", known(), "[{5 1 acme/new} {6 9 acme/r3}]")
}
