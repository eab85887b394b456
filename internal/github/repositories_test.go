package github

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestNothingIsPublicOnAnEnterpriseServerInPrivateMode(t *testing.T) {
	_, app, repo := newApp(t)
	var privateMode atomic.Bool
	hub := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: app.api.Scheme, Host: app.api.Host})
	enterprise := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch w.Header().Set("X-GitHub-Enterprise-Version", "3.17.0"); {
		case r.Header.Get("Authorization") != "":
			hub.ServeHTTP(w, r)
		case privateMode.Load() || !strings.HasSuffix(r.URL.Path, "/repos/"+repo.FullName):
			http.Error(w, `{"message": "Must authenticate to access this API."}`, http.StatusUnauthorized)
		default:
			fmt.Fprintf(w, `{"id": %d}`, repo.ID)
		}
	}))
	defer enterprise.Close()
	app.api.Host = enterprise.Listener.Addr().String()

	for _, private := range []bool{false, true} {
		privateMode.Store(private)
		must.Equal(t, "public", must.Get(app.IsPublic(t.Context(), repo)), !private)
		must.Equal(t, "public in the list", must.Get(app.Installed(t.Context(), repo.Installation, 1)).Repositories[0].Public(), !private)
	}
}
