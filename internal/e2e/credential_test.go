package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// search notes which of its texts the readers hold.
type search struct {
	texts []string
	found map[string]bool
}

func searchFor(texts ...string) *search { return &search{texts, map[string]bool{}} }

func (s *search) in(r io.Reader) {
	const overlap = 256
	buf, zeros := make([]byte, overlap+1<<20), make([]byte, overlap+1<<20)
	for {
		n, err := io.ReadFull(r, buf[overlap:])
		for _, text := range s.texts {
			s.found[text] = s.found[text] || (!bytes.Equal(buf, zeros) && bytes.Contains(buf[:overlap+n], []byte(text)))
		}
		if err != nil {
			return
		}
		copy(buf, buf[len(buf)-overlap:])
	}
}

func (s *search) inFiles(t *testing.T, root string, match func(path string) bool) *search {
	must.Do(t, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() && match(path) {
			f := must.Get(os.Open(path))
			defer f.Close()
			s.in(f)
		}
		return nil
	}))
	return s
}

// inVMM reads all the writable memory of this test's own VMM, of which the guest's is a part.
func (s *search) inVMM() *search {
	for _, p := range inventory.Descendants() {
		if !slices.Contains(inventory.VMMs(), p) {
			continue
		}
		memory := must.Get(os.Open(fmt.Sprintf("/proc/%d/mem", p.PID)))
		for line := range strings.Lines(string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.PID))))) {
			var from, to int64
			var mode string
			if _, err := fmt.Sscanf(line, "%x-%x %s", &from, &to, &mode); err == nil && strings.HasPrefix(mode, "rw-") {
				s.in(io.NewSectionReader(memory, from, to-from))
			}
		}
		_ = memory.Close()
	}
	return s
}

// expectOnly shows with the one text that must be there that the search can find anything.
func (s *search) expectOnly(t *testing.T, where, control string) {
	t.Helper()
	for _, text := range s.texts {
		must.Equal(t, text+" is in "+where, s.found[text], text == control)
	}
}

const credentialJob = `jobs:
  test:
    memory: 256MiB
    disk: 64MiB
    checkout: {submodules: true}
    egress: {allow: [{preset: git, repositories: ["https://git.test/vault/acme/lib"]}, {host: git.test, methods: [GET]}, other.test]}
    steps:
      - run: |
          cat lib/file; echo "the guest has $GIT_TOKEN"
          curl -fsS --compressed -D - https://git.test/vault/reflect | tee reply
          curl -fsS -H "Authorization: $GIT_TOKEN" https://git.test/reflect
          curl -fsSL --location-trusted https://git.test/vault/away
          curl -sS -r 0-9 https://git.test/vault/reflect
          sync; curl -fsS other.test/pause
          curl -fsS other.test/leak
`

func TestA25ACredentialReachesItsRouteAndNothingElse(t *testing.T) {
	secret, control := "secret-"+rand.Text(), "control-"+rand.Text()
	login := base64.StdEncoding.EncodeToString([]byte("ci:" + secret))
	dir, server, hub := t.TempDir(), newGitServer(t), must.Get(fakegithub.Start(t.TempDir()))
	defer hub.Close()
	s := &service{hub: hub, repo: must.Get(hub.AddRepository("acme/app")), site: newSite(t,
		"resolve: {git.test: 127.0.0.1, other.test: 127.0.0.1}, ca_files: "+must.Write(t, dir+"/ca.pem", string(server.certificate.PEM)),
		"repositories: [acme/*]\napproval: never\n"+hub.Config()+"credentials: {vault: {host: git.test, methods: [GET, POST], paths: [/vault/**], "+
			"repositories: [acme/app], user: ci, env: GIT_TOKEN, secret_file: "+must.Write(t, dir+"/secret", secret+"\n")+"}}")}
	must.Do(t, os.Chmod(dir+"/secret", 0o600))

	vault, paused, resume := http.NewServeMux(), make(chan struct{}), make(chan struct{})
	server.Mux.HandleFunc("git.test/vault/", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Basic "+login {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		vault.ServeHTTP(w, r)
	})
	vault.Handle("/vault/acme/", http.StripPrefix("/vault", http.HandlerFunc(server.serveGit)))
	vault.Handle("/vault/away", http.RedirectHandler("https://git.test/reflect", http.StatusFound))
	vault.HandleFunc("/vault/reflect", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Seen", r.Header.Get("Authorization"))
		_, _ = fmt.Fprintf(w, "%s, and the password is %s\n", control, secret)
	})
	server.Mux.HandleFunc("/reflect", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "off the route: [%s]\n", r.Header.Get("Authorization"))
	})
	server.Mux.HandleFunc("/pause", func(http.ResponseWriter, *http.Request) {
		close(paused)
		<-resume
	})
	// A server that the host does not inspect can still hand the guest a secret, once the searches are done.
	server.Mux.HandleFunc("/leak", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintf(w, "leaked %s", secret) })

	must.Get(s.repo.Commit("refs/heads/work", "", fakegithub.Files{jobfile.Name: credentialJob}))
	s.base = s.withSubmodule("lib", "https://git.test/vault/acme/lib.git", server.commit("lib", "echo a private submodule >file; git add file;"))
	s.start()
	must.Do(t, fakegithub.Deliver(t.Context(), hookURL, "push", s.repo.PushPayload("refs/heads/main", "", fakegithub.Maintainer)))

	s.daemon.awaitThat("the job's pause", func() bool {
		select {
		case <-paused:
			return true
		default:
			checks := hub.Checks(s.base)
			return len(checks) > 0 && checks[0].Status == "completed"
		}
	})
	searchFor(control, secret, login).inVMM().expectOnly(t, "the guest's memory", control)
	searchFor(control, secret, login).inFiles(t, s.stateDir+"/vms", func(path string) bool { return filepath.Base(path) == "scratch" }).expectOnly(t, "the guest's disk", control)
	close(resume)

	stars := strings.Repeat("*", len(secret))
	check := s.expectCheck(fakegithub.PullRequest{HeadSHA: s.base}, "success", "a private submodule", "the guest has firebreak-placeholder-vault",
		"the password is "+stars, "Basic ****", "off the route: [firebreak-placeholder-vault]", "off the route: []", "could not be masked in a range", "leaked "+stars)
	searchFor(control, secret, login).inFiles(t, s.stateDir, func(string) bool { return true }).expectOnly(t, "the log and the record", control)
	must.Lack(t, fmt.Sprint(check)+s.daemon.stderr.String(), secret, login)
	must.Contain(t, string(must.Get(os.ReadFile(joblog.Of(s.stateDir, check.ExternalID, 1).Events()))), `"path":"/vault/reflect","verdict":"allowed"`, `"credential":"vault"`, `"masked":true`,
		`"preset":"git","credential":"vault"`)

	s.expectCheck(s.open(1, "test", `curl -s -w "a fork gets %{http_code} and [$GIT_TOKEN]" https://git.test/vault/reflect`), "success", "a fork gets 401 and []")
}

// withSubmodule makes main a commit that has the files of the branch "work", and one submodule.
func (s *service) withSubmodule(path, url, commit string) string {
	return gitScript(s.t, s.t.TempDir(), fmt.Sprintf("git clone -q -b work %s .; %s git commit -qm submodule; git push -qf origin HEAD:refs/heads/main; git rev-parse HEAD",
		must.Get(s.repo.Git("rev-parse", "--absolute-git-dir")), submodule(path, url, commit)))
}

func TestOnDeniedFailEndsTheJob(t *testing.T) {
	s, server := newSite(t, "resolve: {allowed.test: 127.0.0.1}", ""), web(t)
	p := s.runJob(`
egress: {on_denied: fail, allow: [{host: allowed.test, methods: [GET]}]}
steps:
  - run: curl -fsS allowed.test/first
  - run: curl -s -X PUT allowed.test/second || true; sleep 1000
  - {run: curl -fsS allowed.test/third, when: always}`).expectEnd(1, "failure egress_denied")
	must.Contain(t, p.stderr.String(), "PUT allowed.test/second was denied")
	must.Equal(t, "what arrived", strings.Join(server.Take(), ", "), "connection, GET allowed.test /first")

	p = s.runJob("egress: {allow: [{preset: cargo}]}\nsteps: [{run: 'true'}]").expectEnd(1, "failure preset")
	must.Contain(t, p.stderr.String(), "registries.cargo")
}
