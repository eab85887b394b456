package clients

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/mod/semver"

	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

// only asks one of this host's real clients, under these variables.
func only(t *testing.T, client, starts string, env ...string) Asker {
	if _, err := exec.LookPath(client); err != nil {
		t.Skip(err)
	}
	local := Own().Without("PIP_", env...)
	if client == "cargo" && semver.Compare("v"+capture(`^cargo (\d+\.\d+)`, local.Asker(t.Context())("cargo", "--version")), "v1.70") < 0 {
		t.Skip("this cargo does not use a sparse index")
	}
	return func(argv ...string) string {
		if argv[0] != starts {
			return ""
		}
		return local.Asker(t.Context())(argv...)
	}
}

func TestRealClients(t *testing.T) {
	for _, c := range []struct {
		client, starts string
		env            []string
		want           string
	}{
		{"go", "go", []string{"GOPROXY=https://u:secret@a.example.test/go|file:///mods,b.example.test:8443,direct,https://never.example.test", "GOSUMDB=s.example.test+1+k https://db.example.test/x"},
			"map[go:[https://a.example.test/go https://b.example.test:8443] go_checksums:[https://db.example.test/x]]"},
		{"go", "go", []string{"GOPROXY=https://a.example.test", "GOSUMDB=off"}, "map[go:[https://a.example.test]]"},
		{"go", "go", []string{"GOPROXY=off,https://a.example.test"}, "map[]"},
		{"npm", "npm", []string{"npm_config_registry=https://n.example.test/npm/"}, "map[npm:[https://n.example.test/npm]]"},
		{"pip3", "pip3", []string{"PIP_INDEX_URL=https://u:secret@p.example.test/simple?key=secret", "PIP_EXTRA_INDEX_URL=http://q.example.test/simple https://10.0.0.1/simple"},
			"map[pip:[https://p.example.test/simple http://q.example.test/simple]]"},
		{"apt-get", "apt-get", []string{aptWith(t, "deb http://u:secret@apt.example.test/os stable main\ndeb file:/disc stable main\n# deb http://off.example.test stable main\n", nil)},
			"map[apt:[http://apt.example.test/os]]"},
	} {
		t.Run(c.client, func(t *testing.T) {
			t.Parallel()
			must.Equal(t, "addresses", fmt.Sprint(Read(only(t, c.client, c.starts, c.env...))), c.want)
		})
	}
}

func TestCargosReplacementsAreFollowedAndNothingIsSent(t *testing.T) {
	home, server := t.TempDir(), outside.NewWeb("index")
	listener := must.Get(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	server.Serve(listener, nil)
	defer server.Close()
	ask := only(t, "cargo", "sh", "CARGO_HOME="+home, "no_proxy=127.0.0.1")
	source := strings.ReplaceAll(capture(`Updating (\S+) index`, ask("sh", "-c", cargoScript)), ".", "-")
	for index, want := range map[string]string{
		"sparse+https://cargo.example.test/index/":          "https://cargo.example.test/index",
		"sparse+http://" + listener.Addr().String() + "/":   "http://" + listener.Addr().String(),
		"http://" + listener.Addr().String() + "/index.git": "",
	} {
		must.Write(t, home+"/config.toml", fmt.Sprintf("source.%s.replace-with = 'work'\nregistries.work.index = %q\n", source, index))
		must.Equal(t, index, ask.cargoIndex(), want)
	}
	must.Equal(t, "sent", fmt.Sprint(server.Take()), "[]")
	must.Equal(t, "files in cargo's home", len(must.Get(os.ReadDir(home))), 1)
}

func TestUnconfiguredClientsTellTheirDefaults(t *testing.T) {
	for kind, c := range map[preset.Kind][]string{
		preset.Pip: {"pip3", "pip3", "PIP_CONFIG_FILE=" + os.DevNull}, preset.Cargo: {"cargo", "sh", "CARGO_HOME=" + t.TempDir()},
	} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			if found := Read(only(t, c[0], c[1], c[2]))[kind]; len(found) == 0 || !found[0].TLS {
				t.Error(found)
			}
		})
	}
}

// aptWith returns the variable that gives apt these sources, and has it believe that it has fetched these release files.
func aptWith(t *testing.T, sources string, releases map[string]string) string {
	dir := t.TempDir()
	must.Write(t, dir+"/etc/apt/sources.list", sources)
	must.Write(t, dir+"/var/lib/dpkg/status", "")
	for host, fields := range releases {
		prefix := dir + "/var/lib/apt/lists/" + host + "_dists_stable_"
		must.Write(t, prefix+"Release", fields+"\nSuite: stable\nComponents: main\nSHA256:\n "+strings.Repeat("0", 64)+" 22 main/binary-amd64/Packages\n")
		must.Write(t, prefix+"main_binary-amd64_Packages", "Package: a\nVersion: 1\n")
	}
	return "APT_CONFIG=" + must.Write(t, dir+"/apt.conf", fmt.Sprintf("Dir %q;\nDir::State::status %q;\nAPT::Architecture \"amd64\";\n", dir, dir+"/var/lib/dpkg/status"))
}

func TestOnlyDebiansArchiveIsTakenFromAHost(t *testing.T) {
	var sources string
	for _, host := range []string{"security", "vendor", "main"} {
		sources += "deb [trusted=yes] http://" + host + ".example.test stable main\n"
	}
	for origin, want := range map[string]string{"Debian": "[http://main.example.test http://security.example.test]", "Ubuntu": "[]"} {
		config := aptWith(t, sources, map[string]string{
			"main.example.test": "Origin: " + origin + "\nLabel: " + origin, "security.example.test": "Origin: Debian\nLabel: Debian-Security", "vendor.example.test": "Origin: Vendor\nLabel: Debian",
		})
		must.Equal(t, origin, fmt.Sprint(only(t, "apt-get", "apt-get", config).DebianSources()), want)
	}
}

func TestContainerClients(t *testing.T) {
	files := map[string]string{
		"/etc/docker/daemon.json": `{"registry-mirrors": ["https://docker.example.test/"]}`,
		"/etc/containers/registries.conf": "[[registry]]\nlocation = '" + name.DefaultRegistry + "'\n[[registry.mirror]]\nlocation = 'podman.example.test:5000/cache'\n" +
			"[[registry]]\nprefix = 'other.example.test'\n[[registry.mirror]]\nlocation = 'its.example.test'\n[[registry]]\n[[registry.mirror]]\nlocation = 'nothings.example.test'\n",
	}
	found := Read(func(argv ...string) string { return files[argv[len(argv)-1]] })
	must.Equal(t, "mirrors", fmt.Sprint(found), "map[containers:[https://docker.example.test https://podman.example.test:5000/cache]]")

	// The library hands back a name that it does not know, and image names have one that nothing serves.
	_, inImageNames, _ := strings.Cut(name.DefaultRegistry, ".")
	both := DefaultContainers()
	if len(both) != 2 || !strings.HasSuffix(both[0].Host.String(), "."+inImageNames) {
		t.Error(both)
	}
}

func TestWhatIsLeftOut(t *testing.T) {
	for _, s := range []string{
		"", "undefined", "file:///a", "ssh://git@a.example.test", "http://127.0.0.1:4873", "https://[2001:db8::1]", "http://localhost:3000", "http://a.localhost",
		"https://a.example.test/s3cret0123456789/npm", "https://a.example.test/%733cret%30123456789", "https://a.example.test/01234567-89ab-cdef-0123-456789abcdef",
		"https://a.example.test/a/../b", "https://*.example.test", "https://a.example.test/\x1b[2J", "https://a.example.test" + strings.Repeat("/a", 300),
	} {
		must.Equal(t, s, len(Addresses([]string{s})), 0)
	}
	var many []string
	for i := range 1000 {
		many = append(many, fmt.Sprintf("https://h%d.example.test", i/2))
	}
	must.Equal(t, "the last of many", fmt.Sprint(Addresses(many)[maxAddresses-1:]), "[https://h15.example.test]")

	var answer Answer
	must.Get(answer.Write([]byte(strings.Repeat(" ", MaxAnswer-len("https://a.example")) + "https://a.example.test")))
	must.Equal(t, "an answer that was cut", answer.String(), "")
}

// Whatever an image's clients say, only a few short, plain addresses come of it.
func FuzzRead(f *testing.F) {
	for _, s := range []string{
		"https://u:p@a.example.test/é?q#f", `{"GOPROXY": "a.example.test|,", "GOSUMDB": "+ ", "registry-mirrors": ["http://a.example.test:0"]}`,
		"global.index-url='sparse+https://a.example.test/%2e'\n`http://b.example.test/config.json`", "[[registry]]\nprefix = 1",
	} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, answer string) {
		for kind, addresses := range Read(func(...string) string { return answer }) {
			must.Equal(t, "known, and few", slices.Contains(Kinds(), kind) && len(addresses) <= maxAddresses, true)
			for _, a := range addresses {
				s := a.String()
				must.Equal(t, "read back", must.Get(preset.ParseAddress(s)), a)
				must.Equal(t, s+" is plain", len(s) <= maxLength && !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' || r == '?' }), true)
			}
		}
	})
}
