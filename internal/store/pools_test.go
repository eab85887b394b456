package store

import (
	"database/sql"
	"fmt"
	"io/fs"
	"testing"
	"time"

	"github.com/pressly/goose/v3"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestPoolsAndTheirScopesOutlastTheDaemon(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	db := must.Get(sql.Open("sqlite", dir+"/"+fileName))
	must.Get(must.Get(goose.NewProvider(goose.DialectSQLite3, db, must.Get(fs.Sub(migrations, "migrations")))).UpTo(ctx, 6))
	must.Do(t, db.Close())
	reader := must.Get(Open(ctx, config.In(dir)))
	defer reader.Close()
	must.Equal(t, "pools before the upgrade", len(must.Get(reader.Pools(ctx))), 0)

	s := must.Get(Create(ctx, config.In(dir)))
	pools := []PoolStatus{{Name: "z", Labels: []string{"a"}, State: PoolUnhealthy, Reason: "why", RetryAt: time.Unix(5, 0).UTC(), Busy: 2}, {Name: "a"}}
	must.Do(t, s.SetPools(ctx, append(pools, PoolStatus{Name: "leaves"})))
	must.Do(t, s.SetPools(ctx, pools))
	first, _, err := s.ClaimRunnerScopes(ctx, []string{"acme", "old", "swept"})
	must.Do(t, err)
	must.Do(t, s.ReleaseRunnerScope(ctx, "swept"))
	must.Do(t, s.Close())
	must.Equal(t, "pools", fmt.Sprint(must.Get(reader.Pools(ctx))), fmt.Sprint(pools))

	s = must.Get(Create(ctx, config.In(dir)))
	defer s.Close()
	mark, claimed, err := s.ClaimRunnerScopes(ctx, []string{"acme"})
	must.Do(t, err)
	must.Equal(t, "mark and scopes", fmt.Sprint(mark, claimed), first+"[acme old]")
	other, _, err := newRig(t).ClaimRunnerScopes(ctx, nil)
	must.Do(t, err)
	must.Equal(t, "another database has another mark", len(other) == 10 && other != mark, true)
}
