package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/registries"
)

var sealInCheck = regexp.MustCompile("sealed as `(sha256:[0-9a-f]{64})`")

// awaitSeal returns the job of a commit's one Check, and the digest that this shows.
func (s *service) awaitSeal(commit string) (job, digest string) {
	s.t.Helper()
	s.daemon.awaitThat("a seal in the Check", func() bool {
		for _, check := range s.hub.Checks(commit) {
			if found := sealInCheck.FindStringSubmatch(check.Output.Summary); found != nil {
				job, digest = check.ExternalID, found[1]
			}
		}
		return job != ""
	})
	return job, digest
}

func (s *site) output(name string, args ...string) string {
	s.t.Helper()
	return s.command(name, args...).start().expectExit(0).stdout.String()
}

// get asks the daemon's API, with a token if there is one.
func (s *service) get(path, token string) (status int, body string) {
	request := must.Get(http.NewRequestWithContext(s.t.Context(), http.MethodGet, strings.TrimSuffix(hookURL, "/webhook")+"/api/v1/"+path, nil))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer reply.Body.Close()
	return reply.StatusCode, string(must.Get(io.ReadAll(reply.Body)))
}

// verify runs as nobody, with no network, and can read nothing of the daemon's.
func verify(t *testing.T, file []byte, key string, args ...string) (v record.Verdict, status int) {
	dir := must.Get(os.MkdirTemp("", "verify")) //nolint:usetesting // the parent of a test's own folder is closed to others
	defer os.RemoveAll(dir)
	must.Do(t, errors.Join(os.Chmod(dir, 0o755), os.WriteFile(dir+"/record.tar.gz", file, 0o644), os.WriteFile(dir+"/key.pem", []byte(key), 0o644)))
	program := must.Get(os.Open(must.Get(exec.LookPath("firebreak"))))
	defer program.Close()
	cmd := exec.CommandContext(t.Context(), "/proc/self/fd/3", append([]string{"audit", "verify", "record.tar.gz", "--key", "key.pem", "--json"}, args...)...)
	cmd.Dir, cmd.ExtraFiles, cmd.Stderr = dir, []*os.File{program}, t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}, Cloneflags: syscall.CLONE_NEWNET}
	out, err := cmd.Output()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	must.Do(t, json.Unmarshal(out, &v))
	return v, cmd.ProcessState.ExitCode()
}

// edited replaces text in an export's members by other text of the same length.
func edited(t *testing.T, file []byte, old, by string) []byte {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	from, to := tar.NewReader(must.Get(gzip.NewReader(bytes.NewReader(file)))), tar.NewWriter(zipped)
	for header, err := from.Next(); err == nil; header, err = from.Next() {
		must.Do(t, to.WriteHeader(header))
		must.Get(to.Write(bytes.Replace(must.Get(io.ReadAll(from)), []byte(old), []byte(by), 1)))
	}
	must.Do(t, errors.Join(to.Close(), zipped.Close()))
	return out.Bytes()
}

const auditedJob = `jobs:
  test:
    egress: {allow: [{preset: go}]}
    cache: [~/modules]
    artifacts: [out.txt]
    steps:
      - name: fetch
        run: test -e ~/modules/greeting.zip || curl -fsSLo ~/modules/greeting.zip 'https://go.example.test/example.test/!acme/greeting/@v/v1.2.3.zip'
      - name: build
        run: curl -sS %s || echo "no way $(echo out)" | tee out.txt
`

func TestA16AnIncidentFromTheCheckToTheProof(t *testing.T) {
	hub := must.Get(fakegithub.Start(t.TempDir()))
	defer hub.Close()
	if backend == "" {
		t.Skip("boots VMs; run `make test`")
	}
	var sent buffer
	siem := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(&sent, r.Body) }))
	defer siem.Close()
	registry := registries.Start(t, listen("127.0.0.1:443"))
	s := &service{hub: hub, repo: must.Get(hub.AddRepository("acme/app")), site: newSite(t,
		fmt.Sprintf("ca_files: %s, resolve: {%s: 127.0.0.1}", must.Write(t, t.TempDir()+"/authority.pem", registry.Authority), strings.Join(registries.Hosts, ": 127.0.0.1, ")),
		"repositories: [acme/*]\nlimits: {cache: 64MiB}\nregistries: {go: https://go.example.test}\naudit: {siem: {collector: {url: '"+siem.URL+"'}}}\n"+hub.Config())}
	s.start()
	push := func(host string) (job, digest string) {
		before := s.base
		s.base = must.Get(s.repo.Commit("refs/heads/main", before, fakegithub.Files{jobfile.Name: fmt.Sprintf(auditedJob, host)}))
		must.Do(t, fakegithub.Deliver(t.Context(), hookURL, "push", s.repo.PushPayload("refs/heads/main", before, fakegithub.Maintainer)))
		s.expectCheck(fakegithub.PullRequest{HeadSHA: s.base}, "success", "cache saved")
		return s.awaitSeal(s.base)
	}
	first, digest := push("first.test")
	commit := s.base
	second, laterDigest := push("second.test")

	key, file := s.output("audit key"), []byte(s.output("audit export", first, "-o", "-"))
	v, status := verify(t, file, key, "--seal", digest)
	must.Equal(t, "the verdict", fmt.Sprintln(status, v.Status, v.TeardownConfirmed, v.Problem), "0 valid true \n")
	p := v.Predicate
	must.Equal(t, "the seal", fmt.Sprintln(p.Job.Commit, p.Job.Author, p.Job.Trust, p.Machine.Backend, p.Outcome.Conclusion), fmt.Sprintln(commit, fakegithub.Maintainer, "trusted", backend, "success"))
	dir := joblog.Of(s.stateDir, first, 1)
	for _, path := range []string{dir.Log(), dir.Console(), dir.Artifacts()} {
		must.Contain(t, fmt.Sprint(v.Files), fmt.Sprintf("%x", sha256.Sum256(must.Get(os.ReadFile(path)))))
	}
	seen, denial := map[string]bool{}, int64(0)
	for line, err := range dir.Lines() {
		switch must.Do(t, err); {
		case line.Package != nil:
			seen[fmt.Sprint(*line.Step, " fetched ", line.Package.Name)] = true
		case line.Lookup != nil && line.Denial() != "" && denial == 0:
			seen[fmt.Sprint(*line.Step, " was denied ", line.Lookup.Host)], denial = true, line.Seq
		case line.GuestClaim != nil && strings.Contains(fmt.Sprint(line.GuestClaim.Processes), "curl"):
			seen["the guest claims curl"] = true
		}
	}
	must.Equal(t, "the events", fmt.Sprint(seen), "map[0 fetched "+registries.Module+":true 1 was denied first.test:true the guest claims curl:true]")

	v, status = verify(t, edited(t, file, `"host":"first.test"`, `"host":"other.test"`), key)
	must.Equal(t, "an edited event", fmt.Sprintln(status, v.Status, v.Event), fmt.Sprintln(1, "invalid", denial))
	v, _ = verify(t, edited(t, file, "no way out", "all is ok."), key)
	must.Equal(t, "an edited log", v.Status, record.Invalid)
	v, _ = verify(t, file, key, "--seal", laterDigest)
	must.Equal(t, "another Check's digest", v.Status, record.Invalid)

	found := s.output("audit search", "--host", "second.test", "--json")
	must.Contain(t, found, second)
	must.Lack(t, found, first)
	var exposure audit.Exposure
	must.Do(t, json.Unmarshal([]byte(s.output("audit exposure", registries.Module+"@v"+registries.Version, "--json")), &exposure))
	must.Equal(t, "exposed jobs", len(exposure.Jobs), 2)
	must.Equal(t, "how the later one had it", exposure.Jobs[0].Cache.FetchedBy.Job, first)
	must.Contain(t, fmt.Sprint(exposure.Jobs[0].After), "second.test", "artifacts")
	must.Equal(t, "stored caches that hold it", len(exposure.StoredCaches), 1)

	status, _ = s.get("jobs/"+first+"/lines", "")
	must.Equal(t, "a visitor may read the log of a job with a private mirror", status == http.StatusOK, false)
	token := strings.TrimSpace(s.output("token create", "--name", "team", "--role", "auditor"))
	_, lines := s.get("jobs/"+first+"/lines", token)
	must.Contain(t, lines, "no way out")
	_, hosts := s.get("hosts", token)
	must.Contain(t, hosts, backend, "collector")

	s.output("cache remove", "--all")
	must.Contain(t, s.output("audit log", "--actions"), "daemon.start", "token.create", "cache.remove")
	s.daemon.awaitThat("all of it in the SIEM", func() bool { return strings.Contains(sent.String(), "cache.remove") })
	must.Contain(t, sent.String(), digest, laterDigest, "first.test", "denied_egress", "first_seen_host")

	must.Contain(t, s.output("audit status"), "collector")
	s.output("audit check", "--against", laterDigest)
	must.Do(t, os.RemoveAll(s.stateDir+"/jobs/"+first))
	check := s.command("audit check").start().expectExit(1)
	must.Contain(t, check.stdout.String()+check.stderr.String(), first)
}
