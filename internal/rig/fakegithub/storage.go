package fakegithub

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// How paths at the storage server begin, for a fault to go by, and the secret in a log's address.
const (
	LogsPath     = "/stored/logs/"
	ReleasesPath = "/stored/releases/"
	Signature    = "signed-for-one-minute"
)

// Release is a release of the runner. It is offered for every architecture.
type Release struct {
	Version string
	Archive []byte
	// SHA256 is listed in place of the true checksum. With NoChecksum none is.
	SHA256     string
	NoChecksum bool
	// Token, if set, is listed, and the download needs it.
	Token string
}

// SetRelease offers a release in place of the last. At first there is none.
func (s *Server) SetRelease(r Release) {
	r.SHA256 = cmp.Or(r.SHA256, fmt.Sprintf("%x", sha256.Sum256(r.Archive)))
	if r.NoChecksum {
		r.SHA256 = ""
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.actions.release = &r
}

// Deprecation says when a version of the runner stops working. A zero time is not known yet.
type Deprecation struct{ Registration, Runtime time.Time }

// SetDeprecation makes a version known.
func (s *Server) SetDeprecation(version string, d Deprecation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.actions.deprecations[version] = d
}

// Domains are the names that /meta lists for Actions.
type Domains struct{ Actions, Inbound []string }

// SetDomains sets them. At first there are none, as on Enterprise Server.
func (s *Server) SetDomains(d Domains) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.actions.domains = d
}

func (s *Server) getMeta(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	d, full, wild := s.actions.domains, []string{}, []string{}
	if d.Actions == nil && d.Inbound == nil {
		return s.ok(r, json.RawMessage("{}"))
	}
	for _, name := range d.Inbound {
		if strings.HasPrefix(name, "*") {
			wild = append(wild, name)
		} else {
			full = append(full, name)
		}
	}
	return s.ok(r, fmt.Appendf(nil, `{"domains":{"actions":%s,"actions_inbound":{"full_domains":%s,"wildcard_domains":%s}}}`,
		encode(append([]string{}, d.Actions...)), encode(full), encode(wild)))
}

func (s *Server) getDeprecation(r *http.Request, _ string, _ []byte) (int, json.RawMessage, error) {
	d, ok := s.actions.deprecations[r.PathValue("version")]
	if !ok {
		return 0, nil, errAbsent
	}
	return s.ok(r, fmt.Appendf(nil, `{"runner_version":%s,"registration_deprecates_at":%s,"runtime_deprecates_at":%s}`,
		encode(r.PathValue("version")), orNull(d.Registration), orNull(d.Runtime)))
}

func (s *Server) listDownloads(*http.Request, string, []byte) (int, json.RawMessage, error) {
	type offer struct {
		OS           string `json:"os"`
		Architecture string `json:"architecture"`
		URL          string `json:"download_url"`
		File         string `json:"filename"`
		Token        string `json:"temp_download_token,omitempty"`
		SHA256       string `json:"sha256_checksum,omitempty"`
	}
	offers := []offer{}
	if release := s.actions.release; release != nil {
		for _, platform := range []string{"osx-x64", "linux-arm", "linux-x64", "linux-arm64"} {
			system, architecture, _ := strings.Cut(platform, "-")
			file := "actions-runner-" + platform + "-" + release.Version + ".tar.gz"
			offers = append(offers, offer{system, architecture, s.storage.URL + ReleasesPath + file, file, release.Token, release.SHA256})
		}
	}
	return http.StatusOK, encode(offers), nil
}

func (s *Server) serveStorage(w http.ResponseWriter, r *http.Request) {
	content, token := s.stored(r)
	switch {
	case bearer(r) != token:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.violations = append(s.violations, fmt.Sprintf("%s %s: storage was sent a credential that is not its own, or lacked its own", r.Method, r.URL.Path))
		w.WriteHeader(http.StatusForbidden)
	case content == nil:
		http.NotFound(w, r)
	default:
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}
}

// stored returns what a request is for, or nil, and the token that it needs.
func (s *Server) stored(r *http.Request) (content []byte, token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if release := s.actions.release; release != nil && strings.HasPrefix(r.URL.Path, ReleasesPath) && strings.HasSuffix(r.URL.Path, "-"+release.Version+".tar.gz") {
		return release.Archive, release.Token
	}
	id, _ := strconv.ParseInt(strings.TrimPrefix(r.URL.Path, LogsPath), 10, 64)
	if j := s.actions.job(id); j != nil && j.Log != "" && r.FormValue("sig") == Signature {
		return []byte(j.Log), ""
	}
	return nil, ""
}
