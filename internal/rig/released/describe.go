package released

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// Describe returns what a user sees of a host or a fleet whose database has been upgraded: jobs, logs, tokens, holds, tasks and keys.
func Describe(t testing.TB, c *config.Config) string {
	t.Helper()
	ctx := t.Context()
	db, l := must.Get(store.Open(ctx, c.Place())), must.Get(ledger.Open(ctx, c))
	defer db.Close()
	defer l.Close()
	var all strings.Builder
	for _, job := range must.Get(db.Jobs(ctx, 0)) {
		fmt.Fprintf(&all, "job %s\n", must.Get(json.Marshal(job)))
		for _, a := range must.Get(db.Attempts(ctx, job.ID)) {
			dir := must.Get(l.Archive().Dir(ctx, a.Job, a.Number, record.EventsFile, record.LogFile))
			events, _ := os.ReadFile(dir.Events())
			log, _ := os.ReadFile(dir.Log())
			fmt.Fprintf(&all, "attempt %+v, events %s, log %q\n", a, record.DigestOf(events), log)
		}
	}
	tasks, jobs, letters, err := db.Pending(ctx)
	must.Do(t, err)
	fmt.Fprintf(&all, "tasks %d, jobs %d, letters %d\n", tasks, jobs, letters)
	fmt.Fprintf(&all, "tokens %+v\nholds %+v\nrepositories %+v\n", must.Get(db.Tokens(ctx)), must.Get(db.RecordHolds(ctx)), must.Get(db.KnownRepositories(ctx)))
	for _, key := range must.Get(l.PublicKeys(ctx)) {
		fmt.Fprintln(&all, "key", key.ID, key.Created)
	}
	return all.String()
}

// MakeNewer gives a host's database the format 999.
func MakeNewer(t testing.TB, c *config.Config) {
	db := must.Get(sql.Open("sqlite", filepath.Join(c.StateDir, "firebreak.db")))
	must.Get(db.ExecContext(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, 1)`))
	must.Do(t, db.Close())
}
