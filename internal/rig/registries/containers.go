package registries

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
)

// Granted is the Authorization that the token server gives to anyone, and that the container registry wants.
const Granted = "Bearer granted"

func (s *Server) addContainers() {
	store, layer := registry.New(registry.Logger(log.New(io.Discard, "", 0))), ocitest.Gzip(ocitest.File("greeting", "hello from containers\n"))
	s.images = store
	s.Push("acme/greeting:"+Version, ocitest.Image(nil, layer))
	blob := s.store("/blobs/layer", must.Get(io.ReadAll(must.Get(layer.Compressed()))))
	blobPath := "/v2/acme/greeting/blobs/" + must.Get(layer.Digest()).String()

	guarded := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != Granted:
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://`+Tokens+`/token",service="`+Containers+`"`)
			w.WriteHeader(http.StatusUnauthorized)
		case r.Method == http.MethodGet && r.URL.Path == blobPath:
			http.Redirect(w, r, blob, http.StatusTemporaryRedirect)
		default:
			store.ServeHTTP(w, r)
		}
	})
	s.mux.Handle(Containers+"/v2/", guarded)
	s.accept("PUT "+Containers+"/v2/{owner}/{name}/manifests/{tag}", guarded)
	s.serve(Tokens+"/token", "application/json", []byte(`{"token": "granted"}`))
}

// Push adds an image to the container registry.
func (s *Server) Push(repositoryAndTag string, image remote.Taggable) {
	must.Do(s.t, remote.Push(must.Get(name.NewTag(Containers+"/"+repositoryAndTag)), image, remote.WithTransport(direct{s.images})))
}

// direct hands requests to a handler, with no network between.
type direct struct{ http.Handler }

func (d direct) RoundTrip(request *http.Request) (*http.Response, error) {
	if request = request.Clone(request.Context()); request.Body == nil {
		request.Body = http.NoBody
	}
	recorder := httptest.NewRecorder()
	d.ServeHTTP(recorder, request)
	reply := recorder.Result()
	reply.Request = request
	return reply, nil
}
