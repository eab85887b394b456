package agent

import (
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/authority"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// image makes one from paths and contents. A content that starts with "->" is a link's target.
func image(t *testing.T, files map[string]string, env ...string) system {
	s := system{root: t.TempDir(), env: map[string]string{}}
	for path, content := range files {
		if target, ok := strings.CutPrefix(content, "->"); ok {
			must.Do(t, os.MkdirAll(filepath.Dir(s.root+path), 0o755))
			must.Do(t, os.Symlink(target, s.root+path))
		} else {
			must.Write(t, s.root+path, content)
		}
	}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		s.env[name] = value
	}
	return s
}

func expectFiles(t *testing.T, s system, want map[string]string) {
	t.Helper()
	for path, content := range want {
		must.Equal(t, path, s.read(path), content)
	}
}

func newCertificate() (text string, der []byte) {
	text, _ = authority.SelfSigned("example.test", time.Hour)
	block, _ := pem.Decode([]byte(text))
	return text, must.Get(x509.ParseCertificate(block.Bytes)).Raw
}

func TestNothingIsSetUpUnasked(t *testing.T) {
	s := image(t, nil)
	must.Do(t, s.trust("", "spare"))
	must.Do(t, s.configureClients([]string{"go", "git"}, map[string][]string{"git": {"https://git.example.test/acme/lib"}}))
	must.Equal(t, "files and variables", len(must.Get(os.ReadDir(s.root)))+len(s.env), 0)
}

func TestB8TrustInEachKindOfImage(t *testing.T) {
	first, _ := newCertificate()
	second, _ := newCertificate()
	both := first + second
	const extracted, certifi = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/usr/local/lib/python3.13/site-packages/certifi/cacert.pem"
	for name, c := range map[string]struct {
		files, want map[string]string
		bundle      string
	}{
		"Debian": {
			map[string]string{debianBundle: "own", certifi: "certifi's\n"},
			map[string]string{debianBundle: "own\n" + both, certifi: "certifi's\n" + both, "/usr/local/share/ca-certificates/firebreak-2.crt": second}, debianBundle,
		},
		"Alpine": {
			map[string]string{debianBundle: "own\n", "/etc/ssl/cert.pem": "->certs/ca-certificates.crt"},
			map[string]string{"/etc/ssl/cert.pem": "own\n" + both, "/usr/local/share/ca-certificates/firebreak-1.crt": first}, debianBundle,
		},
		"Red Hat": {
			map[string]string{extracted: "own\n", redHatBundle: "->../../ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/certs": "->../pki/tls/certs"},
			map[string]string{extracted: "own\n" + both, "/etc/pki/ca-trust/source/anchors/firebreak-1.crt": first}, redHatBundle,
		},
		"Red Hat with no bundle": {
			map[string]string{"/etc/pki/rpm-gpg/key": "key"}, map[string]string{redHatBundle: "spare\n" + both, debianBundle: ""}, redHatBundle,
		},
		"a dead link":  {map[string]string{debianBundle: "->none"}, map[string]string{debianBundle: "spare\n" + both}, debianBundle},
		"an empty one": {nil, map[string]string{debianBundle: "spare\n" + both, "/etc/ssl/cert.pem": "spare\n" + both}, debianBundle},
	} {
		t.Run(name, func(t *testing.T) {
			s := image(t, c.files)
			must.Do(t, s.trust(both, "spare\n"))
			expectFiles(t, s, c.want)
			must.Equal(t, "variables", fmt.Sprint(s.env), fmt.Sprintf("map[NODE_EXTRA_CA_CERTS:%s REQUESTS_CA_BUNDLE:%s SSL_CERT_FILE:%[2]s]", authoritiesFile, c.bundle))
			must.Equal(t, "what Node adds", s.read(authoritiesFile), both)
		})
	}
}

func TestTrustKeepsTheImagesOwnVariables(t *testing.T) {
	added, _ := newCertificate()
	s := image(t, map[string]string{debianBundle: "own\n", "/company.pem": "company\n"}, "NODE_EXTRA_CA_CERTS=/company.pem", "PIP_CERT=/company.pem", "SSL_CERT_FILE=/gone")
	must.Do(t, s.trust(added, ""))
	must.Equal(t, "what Node adds", s.read(s.env["NODE_EXTRA_CA_CERTS"]), "company\n"+added)
	must.Equal(t, "SSL_CERT_FILE", s.env["SSL_CERT_FILE"], debianBundle)
}

func pkcs12(der []byte) []byte {
	data := asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 1}
	alias := asn1.RawValue{Tag: asn1.TagSet, IsCompound: true, Bytes: []byte("\x1e\x06\x00O\x00w\x00n")}
	bags := must.Get(asn1.Marshal([]certificateBag{{data, octets{data, der}, []bagAttribute{{friendlyName, alias}}}}))
	return must.Get(asn1.Marshal(pfx{Version: 3, Content: octets{data, must.Get(asn1.Marshal([]octets{{data, bags}}))}}))
}

// Real JDKs read both kinds in the VM tests.
func TestB8JDKsKeepTheirOwnRoots(t *testing.T) {
	_, own := newCertificate()
	added, der := newCertificate()
	before := keyStore{}.withEntry("own", own)
	jks, after := string(before.encode()), string(before.with([][]byte{der}).encode())
	otherPassword := jks[:len(jks)-2] + "\x00\x00" + jks[len(jks)-2:]
	s := image(t, map[string]string{
		"/etc/ssl/certs/java/cacerts": jks, "/usr/lib/jvm/a/lib/security/cacerts": "->../../../../../etc/ssl/certs/java/cacerts",
		"/srv/home/jre/lib/security/cacerts": jks, "/srv/path/lib/security/cacerts": string(pkcs12(own)),
		"/srv/path/bin/java": "#!", "/usr/bin/java": "->../../srv/path/bin/java", "/opt/odd/lib/security/cacerts": otherPassword,
	}, "JAVA_HOME=/srv/home")
	must.Do(t, s.trust(added, ""))
	expectFiles(t, s, map[string]string{
		"/etc/ssl/certs/java/cacerts": after, "/srv/home/jre/lib/security/cacerts": after, "/srv/path/lib/security/cacerts": after,
		"/opt/odd/lib/security/cacerts": otherPassword, javaStore: string(keyStore{}.with([][]byte{der}).encode()),
	})
}

func FuzzKeyStore(f *testing.F) {
	f.Add(pkcs12([]byte("certificate")))
	f.Add(keyStore{}.withEntry("own", []byte("certificate")).encode())
	f.Fuzz(func(t *testing.T, file []byte) {
		if store, err := readKeyStore(file); err == nil {
			again, err := readKeyStore(store.withEntry("", []byte("added")).encode())
			must.Do(t, err)
			must.Equal(t, "entries", again.count, store.count+1)
		}
	})
}

func TestMirrorsReplaceTheImagesOwn(t *testing.T) {
	const old = "https://old.example.test"
	s := image(t, map[string]string{
		"/usr/local/bin/node": "#!", "/usr/local/etc/npmrc": "prefix=/opt/npm", "/root/.npmrc": "registry=" + old, "/home/ci/.yarnrc": "registry \"" + old + "\"\nkept true\n",
		"/home/file": "no folder", "/etc/pip.conf": "[install]\r\nindex_url = " + old + "\r\n[global]\r\nextra-index-url =\r\n  " + old + "\r\ntimeout = 5\r\n",
		"/root/.config/pip/pip.conf": "[global]\nindex-url: " + old + "\nretries = 1\n", "/etc/uv/uv.toml": "index-url = '" + old + "'\noffline = false\n",
		"/usr/local/cargo/config.toml": "[source.crates-io]\nreplace-with = 'old'\n[net]\nretry = 1\n",
		"/etc/docker/daemon.json":      "\ufeff" + `{"mtu": 1400, "registry-mirrors": ["` + old + `"]}`,
	}, "CARGO_HOME=/usr/local/cargo", "GOPROXY="+old, "npm_config_registry="+old, "PIP_INDEX_URL="+old, "UV_DEFAULT_INDEX="+old)
	a, b := "https://a.example.test/x", "http://b.example.test:81"
	must.Do(t, s.configureClients([]string{"npm"}, map[string][]string{"go": {a, b}, "npm": {a}, "pip": {a, b}, "cargo": {a}, "containers": {a}}))

	npm := "audit=false\nupdate-notifier=false\nregistry=" + a + "/\n"
	expectFiles(t, s, map[string]string{
		npmSettings: "prefix=/opt/npm\n" + npm, "/root/.npmrc": "registry=" + old + "\n" + npm, "/home/ci/.npmrc": npm,
		"/home/ci/.yarnrc": "kept true\n", "/.yarnrc.yml": `npmRegistryServer: "` + a + "\"\n",
		"/etc/pip.conf":              "[install]\r\n[global]\nindex-url = " + a + "\nextra-index-url = " + b + "\ntrusted-host = b.example.test:81\ntimeout = 5\r\n",
		"/root/.config/pip/pip.conf": "[global]\nretries = 1\n", "/etc/docker/daemon.json": `{"mtu":1400,"registry-mirrors":["` + a + `"]}`,
	})
	must.Contain(t, s.read("/etc/uv/uv.toml"), "offline = false", "[[index]]\ndefault = true\nurl = '"+a+"'", "default = false\nurl = '"+b+"'")
	must.Contain(t, s.read("/.cargo/config.toml"), "replace-with = 'firebreak'", "index = 'sparse+"+a+"/'")
	must.Contain(t, s.read("/usr/local/cargo/config.toml"), "retry = 1")
	must.Lack(t, s.read("/etc/uv/uv.toml")+s.read("/usr/local/cargo/config.toml"), "old")
	// A variable would overrule a project's own settings, for npm, pip and Cargo.
	must.Equal(t, "variables", fmt.Sprint(s.env),
		"map[CARGO_HOME:/usr/local/cargo COREPACK_NPM_REGISTRY:"+a+" GOPROXY:"+a+","+b+" NPM_CONFIG_GLOBALCONFIG:"+npmSettings+"]")
	must.Equal(t, "a new file's mode", must.Get(os.Stat(s.root+"/.cargo/config.toml")).Mode()&0o444, fs.FileMode(0o444))
}

func TestSettingsStayOutOfSpecialFilesAndTheCheckout(t *testing.T) {
	s := image(t, map[string]string{"/workspace/file": "x"}, "HOME=/workspace", "NPM_CONFIG_USERCONFIG=/pipe")
	must.Do(t, syscall.Mkfifo(s.root+"/pipe", 0o600))
	must.Do(t, s.configureClients([]string{"npm"}, nil))
	must.Equal(t, "the pipe", must.Get(os.Stat(s.root+"/pipe")).Mode().Type(), fs.ModeNamedPipe)
	must.Equal(t, "settings in the checkout", s.has("/workspace/.npmrc"), false)
}

func TestBrokenSettingsAreNamedAndKept(t *testing.T) {
	s := image(t, map[string]string{"/etc/docker/daemon.json": "{"})
	must.Fail(t, s.configureClients(nil, map[string][]string{"containers": {"https://a.example.test"}}), "read /etc/docker/daemon.json")
	expectFiles(t, s, map[string]string{"/etc/docker/daemon.json": "{"})
}

func TestAptSources(t *testing.T) {
	const main, security = "https://m.example.test/os", "https://m.example.test/os-security"
	both, one := aptMirrors{security, main}, aptMirrors{main}
	for _, c := range []struct {
		mirrors       aptMirrors
		before, after string
	}{
		{both, "deb [arch=amd64 signed-by=/k] http://a.test/os stable main # ours\r\n", "deb [arch=amd64 signed-by=/k] " + main + " stable main # ours\r\n"},
		{both, "deb-src\thttp://a.test/ old/updates main", "deb-src\t" + security + " old/updates main"},
		{both, "# deb http://a.test/os stable main\ndeb file:/srv ./\n", "# deb http://a.test/os stable main\ndeb file:/srv ./\n"},
		{one, "deb http://a.test/ubuntu noble-security main\n", "deb " + main + " noble-security main\n"},
		{one, "deb http://a.test/s stable-security main\n", noSecurityMirror + "# deb http://a.test/s stable-security main\n"},
		{
			both, "Types: deb\n# note\nURIs: http://a.test/os\n http://b.test/os\nSuites: stable stable-updates\n\nSuites: stable-security\nuris: mirror+file:///list\n",
			"Types: deb\n# note\nURIs: " + main + "\nSuites: stable stable-updates\n\nSuites: stable-security\nURIs: " + security + "\n",
		},
		{one, "URIs: http://a.test/s\nSuites: stable-security\n", noSecurityMirror + "# URIs: http://a.test/s\n# Suites: stable-security\n"},
		{aptMirrors{main, "https://v.test"}, "deb https://v.test/ any main\n", "deb https://v.test/ any main\n"},
	} {
		must.Equal(t, c.before, c.mirrors.rewrite(c.before), c.after)
	}

	const source, other = "deb http://a.test/os stable main\n", "/etc/apt/sources.list.d/other.list"
	for own, want := range map[string]string{source: source, "# moved\n": "deb " + main + " stable main\n"} {
		s := image(t, map[string]string{"/etc/apt/sources.list": own, other: source})
		must.Do(t, s.mirrorApt(one))
		expectFiles(t, s, map[string]string{other: want})
	}
}

func FuzzAptSources(f *testing.F) {
	f.Add("deb [a=b] http://a.test/os stable main\ndeb http://a.test/s stable-security main\n")
	f.Add("URIs: http://a.test/os\n http://b.test\nSuites: stable\n\nURIs: http://a.test/s\nSuites: stable-security\n")
	f.Fuzz(func(t *testing.T, sources string) {
		if after := (aptMirrors{"https://m.example.test"}).rewrite(sources); after != sources && !strings.Contains(after, noSecurityMirror) {
			must.Equal(t, "comments", strings.Count(after, "\n#"), strings.Count(sources, "\n#"))
		}
	})
}
