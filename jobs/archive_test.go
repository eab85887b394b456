package jobs

import (
	"net/http"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestAnotherNodeCanWriteTheWholeCheckOnceTheJobIsComplete(t *testing.T) {
	f := records.NewFleet(t)
	r := newRig(t, f.Config(""))
	c := *r.config
	c.StateDir = t.TempDir()
	l := must.Get(ledger.Open(t.Context(), &c))
	defer l.Close()
	other := NewService(&c, r.store, r.github, r.log)
	other.archive = l.Archive()

	r.setDefault(job(using("a.test", "1")...))
	r.pushed("refs/heads/main", "", maintainer)
	r.settle()
	// Nothing is sealed, and no piece comes after the job's end.
	f.Intercept(func(w http.ResponseWriter, request *http.Request, pass http.Handler) {
		if request.Method == http.MethodPut && (strings.Contains(request.URL.Path, "/records/") || r.lastJob().State == store.Completed) {
			w.WriteHeader(http.StatusInsufficientStorage)
		} else {
			pass.ServeHTTP(w, request)
		}
	})
	r.await(r.open(1, using("b.test", "1", "::error file="+jobfile.Name+",line=1::wrong", "fail")...), "completed")
	ended := r.lastJob()
	dir := must.Get(other.filesForCheck(t.Context(), ended))
	output := other.checkOf(ended, dir, "", 0).Output
	must.Contain(t, output.Summary, "New since", "host b.test")
	must.Contain(t, output.Text, "\nfail\n")
	must.Equal(t, "annotations", len(must.Get(other.annotationsOf(t.Context(), ended, dir, false)).List), 1)

	f.Cut()
	_, err := other.filesForCheck(t.Context(), ended)
	must.Fail(t, err, "the storage is unavailable")
	f.Mend()
	f.Intercept(nil)
}

func TestControlDoesNotStartWithoutItsBucket(t *testing.T) {
	f := records.NewFleet(t)
	f.Storage.Bucket = "mistyped"
	r := newStoppedRig(t, f.Config(""))
	_, err := r.Start(t.Context())
	must.Fail(t, err, "make the bucket, or correct storage.bucket")
}
