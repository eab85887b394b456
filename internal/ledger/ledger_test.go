package ledger_test

import (
	"bytes"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

func TestExportVerifies(t *testing.T) {
	state := t.TempDir()
	l := records.Open(t, state)
	trust := record.Trust{Keys: []record.PublicKey{must.Get(l.PublicKeys(t.Context()))[0].Public}}
	for i := range 9 {
		records.Write(t, l, state, event.Job{ID: "job", Attempt: i}, records.Blob(event.Artifacts, []byte("tar"))...)
		for j := range i + 1 {
			var file bytes.Buffer
			must.Do(t, l.Export(t.Context(), &file, "job", j))
			v := must.Get(record.Verify(&file, trust))
			must.Equal(t, v.Problem, v.Status, record.Valid)
			must.Equal(t, "in place", must.Get(l.Verify(t.Context(), "job", j)).Status, record.Valid)
		}
	}
}
