package e2e

import (
	_ "embed"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/registries"
)

const (
	// jobToken is the credential that a job brings along.
	jobToken = "the-jobs-own-token"

	allPresets = `[{preset: go}, {preset: npm}, {preset: pip}, {preset: cargo}, {preset: apt}, {preset: containers}, {preset: git, repositories: [acme/greeting]}]`

	registrySettings = `
images: {allow: [registry.example.test/clients]}
registries:
  go: https://go.example.test
  npm: https://npm.example.test
  pip: https://pip.example.test/simple
  cargo: sparse+https://cargo.example.test/index/
  apt: [https://apt.example.test/main, https://apt.example.test/security]
  containers: https://containers.example.test
  git: https://git.example.test
`
)

//go:embed testdata/clients.sh
var clientScript string

// clientSite has the test registries, and the image with their clients that scripts/clients-image.sh builds.
type clientSite struct {
	*site
	*registries.Server
}

func newClientSite(t *testing.T) clientSite {
	full(t)
	own, fixture := borrowDefault(t), os.Getenv("FIREBREAK_TEST_CLIENTS")
	files := must.Get(filepath.Glob(fixture + "/[bn]*s/*")) // blobs and names
	if fixture == "" || len(files) == 0 {
		t.Fatal("there is no image with the clients; run scripts/vm-tests.sh, which builds it")
	}
	for _, file := range files {
		must.Do(t, os.Symlink(file, own.Dir+strings.TrimPrefix(file, fixture)))
	}
	server := registries.Start(t, listen("127.0.0.1:443"))
	egress := fmt.Sprintf("ca_files: %s, resolve: {%s: 127.0.0.1}",
		must.Write(t, t.TempDir()+"/authority.pem", server.Authority), strings.Join(registries.Hosts, ": 127.0.0.1, "))
	return clientSite{newSite(t, egress, "image_dir: "+own.Dir+registrySettings), server}
}

// run starts a job whose steps call the functions of testdata/clients.sh.
func (c clientSite) run(egress, steps string) *process {
	dir := c.t.TempDir()
	name, wheel := registries.Wheel("loot")
	must.Write(c.t, dir+"/"+name, string(wheel))
	must.Write(c.t, dir+"/clients.sh", clientScript)
	must.Write(c.t, dir+"/.firebreak.yml", fmt.Sprintf(`jobs:
  test:
    image: registry.example.test/clients
    memory: 1GiB
    timeout: 1h
    env: {BASH_ENV: /workspace/clients.sh, TOKEN: %s, GOSUMDB: %q}
    egress: %s
    steps: %s
`, jobToken, c.ChecksumKey, egress, steps))
	return c.prepareRun(dir).start()
}

func hasJobToken(a registries.Arrival) bool {
	encoded := base64.StdEncoding.EncodeToString([]byte("job:" + jobToken))
	all := fmt.Sprint(a.Target, a.Header, string(a.Body))
	return strings.Contains(all, jobToken) || strings.Contains(all, encoded)
}

// hostsOf lists the first labels of the hosts that got a matching request.
func hostsOf(arrivals []registries.Arrival, match func(registries.Arrival) bool) string {
	var names []string
	for _, a := range arrivals {
		if match(a) {
			names = append(names, strings.TrimSuffix(a.Host, ".example.test"))
		}
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), " ")
}

func targets(arrivals []registries.Arrival) string {
	var lines strings.Builder
	for _, a := range arrivals {
		fmt.Fprintf(&lines, "%s %s%s\n", a.Method, a.Host, a.Target)
	}
	return lines.String()
}

// Every package's file is on the storage host, which has no rule.
func TestB6RealClientsFetchThroughPresets(t *testing.T) {
	c := newClientSite(t)
	p := c.run("{on_denied: fail, allow: "+allPresets+"}", "[{run: log_in; fetch_all}]").expectEnd(0, "success ")
	for _, client := range []string{"go", "npm", "pip", "cargo", "apt", "containers", "git", "lfs"} {
		must.Contain(t, p.stdout.String(), "hello from "+client+"\n")
	}
	r := p.report()
	var packages []string
	for _, fetched := range r.Packages {
		packages = append(packages, fetched.Preset+" "+fetched.Name+" "+fetched.Version)
	}
	slices.Sort(packages)
	must.Equal(t, "packages", strings.Join(packages, "\n"), strings.Join([]string{
		"apt greeting 1.2.3", "cargo greeting 1.2.3", "containers acme/greeting 1.2.3", "git git.example.test/acme/greeting " + c.Commit,
		"go " + registries.Module + " v1.2.3", "npm @acme/greeting 1.2.3", "pip greeting 1.2.3",
	}, "\n"))

	arrivals := c.Take()
	must.Contain(t, targets(arrivals), "GET npm.example.test/@acme%2fgreeting\n", "/sumdb/sums.example.test/lookup/", "GET tokens.example.test/token",
		"/main/dists/trixie/Release", "/security/dists/trixie-security/Release", "GET storage.example.test/go/module.zip?expires=1&signature=a%2Fb%3D\n")
	must.Equal(t, "hosts that got the job's credential", hostsOf(arrivals, hasJobToken), "")
	must.Equal(t, "hosts that got any credential", hostsOf(arrivals, func(a registries.Arrival) bool { return a.Header.Get("Authorization") != "" }), "containers")
	if r.Stripped == 0 {
		t.Error("no client sent the job's credential, or its removal was not recorded")
	}
}

func TestA13RealClientsCannotPublishThroughPresets(t *testing.T) {
	c := newClientSite(t)
	p := c.run("{allow: "+allPresets+"}", "[{run: log_in; publish_all}]").expectEnd(0, "success ")
	must.Equal(t, "the job's output", p.stdout.String(), publishOutput("refused"))
	var refused strings.Builder
	for _, r := range p.report().Refused {
		fmt.Fprintf(&refused, "%s %s%s %s\n", r.Method, r.Host, r.Path, r.Reason)
	}
	must.Contain(t, refused.String(),
		"PUT go.example.test/example.test/!acme/greeting/@v/v6.6.6.zip read_only", "PUT npm.example.test/loot read_only",
		"POST pip.example.test/legacy/ read_only", "PUT cargo.example.test/api/v1/crates/new read_only",
		"PUT apt.example.test/main/pool/loot_6.6.6_all.deb read_only", "POST containers.example.test/v2/acme/loot/blobs/uploads/ read_only",
		"GET git.example.test/acme/greeting.git/info/refs read_only", "GET git.example.test/acme/other.git/info/refs not_a_download",
		"GET storage.example.test/unlinked not_linked", "GET storage.example.test/go/module.zip not_linked")

	arrivals := c.Take()
	must.Lack(t, targets(arrivals), "PUT ", "POST ", "PATCH ", "receive-pack", "other.git", "unlinked", "smuggled")
	must.Equal(t, "hosts that got a body", hostsOf(arrivals, func(a registries.Arrival) bool { return len(a.Body) > 0 }), "")
	must.Equal(t, "hosts that got the job's credential", hostsOf(arrivals, hasJobToken), "")
}

// The twin of the test above. Here the guest itself verifies the registries, by the operator's authority.
func TestA13RealClientsPublishUnderPlainRules(t *testing.T) {
	c := newClientSite(t)
	p := c.run(`{allow: ["*.example.test"]}`, "[{run: log_in; publish_all}]").expectEnd(0, "success ")
	must.Equal(t, "the job's output", p.stdout.String(), publishOutput("done"))
	arrivals := c.Take()
	must.Equal(t, "registries that took an upload", hostsOf(arrivals, func(a registries.Arrival) bool { return a.Published && len(a.Body) > 0 }),
		"apt cargo containers git go npm pip")
	must.Equal(t, "hosts that got the job's credential", hostsOf(arrivals, hasJobToken), "apt cargo git go npm pip tokens")
	must.Contain(t, targets(arrivals), "other.git", "unlinked", "smuggled")
}

// publishOutput is what publish_all prints if each attempt ends the same way.
func publishOutput(end string) string {
	return "linked done\n" + strings.Join(strings.Fields("go npm pip cargo apt containers git other unlinked query"), " "+end+"\n") + " " + end + "\n"
}

func TestB8StrictClientsReachAnInspectedHost(t *testing.T) {
	c := newClientSite(t)
	var rules []string
	for _, host := range []string{registries.Web, registries.Go, registries.Cargo, registries.NPM, registries.Git} {
		rules = append(rules, fmt.Sprintf("{host: %s, methods: [GET, POST], paths: [/**]}", host))
	}
	p := c.run("{on_denied: fail, allow: ["+strings.Join(rules, ", ")+"]}", `[{run: reach_all, user: "1234"}, {run: renew_bundle}]`).expectEnd(0, "success ")
	roots := regexp.MustCompile(`java roots (\d+)\n`)
	must.Equal(t, "the job's output", roots.ReplaceAllString(p.stdout.String(), ""), `curl 1.1 200
curl 2 200
python 200
python h2
requests 200
node 1.1 200
node 2 200
java HTTP_1_1 200
java HTTP_2 200
java HTTP_1_1 200
java HTTP_2 200
git HTTP/1.1 200
git HTTP/2 200
go v1.2.3 HTTP/1.1
go v1.2.3 HTTP/2
cargo HTTP/1.1 200
cargo HTTP/2 200
npm 1.2.3
renewed 200
`)
	for _, count := range roots.FindAllStringSubmatch(p.stdout.String(), -1) {
		if must.Get(strconv.Atoi(count[1])) < 50 {
			t.Errorf("a JDK has lost its own roots: %s", count[0])
		}
	}
	must.Lack(t, p.stderr.String(), "Picked up")

	arrivals, inspected := c.Take(), 0
	for _, e := range p.report().Egress {
		inspected += e.Requests
	}
	must.Equal(t, "requests that the host judged", inspected, len(arrivals))
	must.Contain(t, targets(arrivals), "GET npm.example.test/@acme%2fgreeting\n")
}
