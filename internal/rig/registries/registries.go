// Package registries is a small registry of each kind, for real clients to fetch from and publish to.
//
// Each has one package, named "greeting", whose file is on a storage host. All take any upload from anyone, and record what arrives.
package registries

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

// The servers' names.
const (
	Go         = "go.example.test"
	NPM        = "npm.example.test"
	Pip        = "pip.example.test"
	Cargo      = "cargo.example.test"
	Apt        = "apt.example.test"
	Containers = "containers.example.test"
	Git        = "git.example.test"
	Tokens     = "tokens.example.test"
	Storage    = "storage.example.test"
	// Web is no registry. It answers any GET.
	Web = "web.example.test"
)

// Hosts lists them all.
var Hosts = []string{Go, NPM, Pip, Cargo, Apt, Containers, Git, Tokens, Storage, Web}

// Version is that of each package.
const Version = "1.2.3"

// Unlinked is a file on the storage host that no registry names.
const Unlinked = "https://" + Storage + "/unlinked"

// Arrival is a request that reached a server.
type Arrival struct {
	Method, Host string
	// Target is the path and query, byte for byte.
	Target string
	Header http.Header
	Body   []byte
	// Published says that a registry took it as an upload.
	Published bool
}

// Server is all the registries, behind one listener.
type Server struct {
	// Authority is the certificate to trust, in PEM.
	Authority string
	// ChecksumKey is the GOSUMDB of the database that the Go proxy carries.
	ChecksumKey string
	// Commit is the one that the git repositories have.
	Commit string

	t        testing.TB
	mux      *http.ServeMux
	images   http.Handler
	uploads  []string // patterns of mux
	mu       sync.Mutex
	arrivals []Arrival
}

// Start serves on l, with TLS, until the test ends. Clients must find it on port 443.
func Start(t testing.TB, l net.Listener) *Server {
	certificate := must.Get(outside.NewCertificate(Hosts...))
	s := &Server{Authority: string(certificate.PEM), t: t, mux: http.NewServeMux()}
	s.serve(Web+"/", "text/plain", []byte("hello\n"))
	s.serve(Storage+"/unlinked", "text/plain", []byte("someone else's\n"))
	for _, add := range []func(){s.addGo, s.addNPM, s.addPip, s.addCargo, s.addApt, s.addContainers, s.addGit} {
		add()
	}
	server := &http.Server{
		Handler: http.HandlerFunc(s.record), ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: time.Hour,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate.TLS}},
	}
	go func() { _ = server.ServeTLS(l, "", "") }()
	t.Cleanup(func() { _ = server.Close() })
	return s
}

func (s *Server) record(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil // CGI takes no chunks
	_, pattern := s.mux.Handler(r)
	s.mu.Lock()
	s.arrivals = append(s.arrivals, Arrival{r.Method, r.Host, r.RequestURI, r.Header.Clone(), body, slices.Contains(s.uploads, pattern)})
	s.mu.Unlock()
	s.mux.ServeHTTP(w, r)
}

// Take returns what has arrived since the last call.
func (s *Server) Take() []Arrival {
	s.mu.Lock()
	defer s.mu.Unlock()
	arrivals := s.arrivals
	s.arrivals = nil
	return arrivals
}

func (s *Server) serve(pattern, contentType string, content []byte) {
	s.mux.HandleFunc("GET "+pattern, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", contentType)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	})
}

// store puts a file on the storage host, and returns its URL.
func (s *Server) store(path string, content []byte) string {
	s.serve(Storage+path, "application/octet-stream", content)
	return "https://" + Storage + path
}

// redirect answers with a signed URL, as storage services have them.
func (s *Server) redirect(pattern, to string) {
	s.mux.Handle("GET "+pattern, http.RedirectHandler(to+"?expires=1&signature=a%2Fb%3D", http.StatusFound))
}

// accept marks the requests that publish something. Without a handler, they get an empty JSON object.
func (s *Server) accept(pattern string, handler http.Handler) {
	if s.uploads = append(s.uploads, pattern); handler == nil {
		handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(struct{}{})
		})
	}
	s.mux.Handle(pattern, handler)
}

// files are contents by their paths.
type files map[string]string

func (f files) zip() []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		must.Get(io.WriteString(must.Get(w.Create(name)), f[name]))
	}
	_ = w.Close()
	return archive.Bytes()
}

func (f files) tarGzip() []byte {
	var archive bytes.Buffer
	compressor := gzip.NewWriter(&archive)
	w := tar.NewWriter(compressor)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(f[name])), ModTime: time.Unix(1_700_000_000, 0)})
		must.Get(io.WriteString(w, f[name]))
	}
	_, _ = w.Close(), compressor.Close()
	return archive.Bytes()
}
