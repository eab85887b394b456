package ui_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/web/ui"
)

func TestStaticServesItsOwnFilesAlone(t *testing.T) {
	get := func(path, tag string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil)
		r.Header.Set("If-None-Match", tag)
		ui.Static.ServeHTTP(w, r)
		return w
	}
	script := get("/static/main.js", "")
	must.Equal(t, "the type", script.Header().Get("Content-Type"), "text/javascript; charset=utf-8")
	must.Equal(t, "the status when it is unchanged", get("/static/main.js", script.Header().Get("ETag")).Code, http.StatusNotModified)
	must.Equal(t, "the status of another file", get("/static/jobs.js", script.Header().Get("ETag")).Code, http.StatusOK)
	for _, path := range []string{"/static/", "/static/lib", "/static/nothing.js", "/static/../ui.go", "/static/../../web.go"} {
		must.Equal(t, "the status of "+path, get(path, "").Code, http.StatusNotFound)
	}
}
