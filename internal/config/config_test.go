package config

import (
	"crypto/sha256"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func load(t *testing.T, text string) (*Config, error) {
	return Load(must.Write(t, t.TempDir()+"/firebreak.yml", text))
}

func TestEmptyFileIsStrict(t *testing.T) {
	c := must.Get(load(t, ""))
	must.Equal(t, "serves a repository", c.Repositories.Match("acme/app"), false)
	must.Equal(t, "ceiling", c.Ceiling().Egress.String(), "none")
	must.Equal(t, "emulation", c.VM.AllowEmulation, false)
	must.Contain(t, fmt.Sprint(c.CheckServe()), "repositories", "github.app_id", "github.private_key_file", "github.webhook_secret_file")
}

// The manual's first example is a working file, and its second lists the defaults.
func TestManualIsTrue(t *testing.T) {
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(must.Get(os.ReadFile("../../docs/configuration.md"))), -1)
	c := must.Get(load(t, examples[0][1]))
	must.Do(t, c.CheckServe())
	for name, served := range map[string]bool{"acme/app": true, "ACME/App": true, "acme-evil/app": false, "other/acme": false} {
		must.Equal(t, name, c.Repositories.Match(name), served)
	}
	want := Default()
	want.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(examples[1][1])))
	if got := must.Get(load(t, examples[1][1])); !reflect.DeepEqual(got, want) {
		t.Errorf("the manual has\n%+v\nand the defaults are\n%+v", got, want)
	}
}

func TestSetupPageIsTrue(t *testing.T) {
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(must.Get(os.ReadFile("../../docs/setup.md"))), -1)
	must.Equal(t, "pools", len(must.Get(load(t, examples[0][1])).Actions.Pools), 1)
	acme := must.Get(load(t, examples[1][1]))
	must.Do(t, acme.CheckTLS())
	must.Equal(t, "ACME", *acme.TLS.ACME, ACME{AcceptTerms: true, Email: "ops@example.test"})
	must.Do(t, must.Get(load(t, examples[2][1])).CheckServe())
}

func TestMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"listen: 8080":                              "1:9: listen: \"8080\" is not an address",
		"state-dir: /x":                             `did you mean "state_dir"?`,
		"tls: {acme: {email: ops}}":                 "not an e-mail address",
		"tls: {acme: {directory: 'http://a.test'}}": "write a URL",
		"state_dir: ~/x":                            "write a full path",
		"repositories: [acme]":                      `"owner/*"`,
		"approval: always":                          "first-time, forks or never",
		"vm: {warm: -1}":                            "from 0 to 1024",
		"vm: {backend: docker}":                     "auto, firecracker or qemu",
		"vm: {first_uid: 0}":                        "from 65536",
		"database: mysql://a.test":                  "write a URL like postgres://",
		"database: postgres://a:b@a.test":           "database_password_file",
		"github: {url: github.example.test}":        "write a URL",
		"egress: {resolve: {a.test: b.test}}":       "not an IP address",
		"egress: {pool: 198.18.0.0/15}":             "overlaps",
		"egress: {ceiling: [10.0.0.0/8]}":           "by name only",
		"limits: {delivery: 1GiB}":                  "raise it to 2GiB",
		"limits: {cache: 1MiB}":                     "at least 32MiB",
		"limits: {processes: -1}":                   "from 0 to",
		"limits: {connections: 0}":                  "from 1 to",
		"jobs: {defaults: {memory: 1MiB}}":          "at least",
		"jobs: {defaults: {egress: [a.test]}}":      "unknown key",
	} {
		_, err := load(t, text)
		must.Fail(t, err, want)
	}
}

func TestSecretAsEditorsSaveIt(t *testing.T) {
	c := must.Get(load(t, "github: {webhook_secret_file: secret}"))
	must.Equal(t, "a path from the file's folder", strings.HasPrefix(c.GitHub.WebhookSecretFile, os.TempDir()), true)
	must.Write(t, c.GitHub.WebhookSecretFile, "\ufeffs3 cret\r\n")
	must.Equal(t, "secret", string(must.Get(c.GitHub.WebhookSecret())), "s3 cret")
	must.Write(t, c.GitHub.WebhookSecretFile, " \n")
	_, err := c.GitHub.WebhookSecret()
	must.Fail(t, err, "is empty")
}

func TestAPIFollowsTheInstance(t *testing.T) {
	for keys, want := range map[string]string{
		"url: 'https://GitHub.com/'":                                     "https://api.github.com",
		"url: 'https://acme.ghe.com'":                                    "https://api.acme.ghe.com",
		"url: 'https://git.example.test:8443'":                           "https://git.example.test:8443/api/v3",
		"url: 'https://github.com.example.test'":                         "https://github.com.example.test/api/v3",
		"api_url: 'https://a.example.test', url: 'https://acme.ghe.com'": "https://a.example.test",
	} {
		must.Equal(t, keys, must.Get(load(t, "github: {"+keys+"}")).GitHub.APIURL, want)
	}
}

func TestHalfFinishedTLS(t *testing.T) {
	const public, acme = "public_url: https://ci.example.test\n", "tls: {acme: {accept_terms: true}}"
	for text, want := range map[string]string{
		"tls: {cert_file: c}":                        "needs tls.key_file",
		"tls: {key_file: k}":                         "needs tls.cert_file",
		"tls: {cert_file: c, key_file: k, acme: {}}": "both",
		acme:                     "needs public_url",
		public + "tls: {acme: }": "accept_terms: true",
		public + "tls: {acme: {accept_terms: no}}":        "accept_terms: true",
		"public_url: http://ci.example.test\n" + acme:     "write https://",
		"public_url: https://ci.example.test/ci\n" + acme: "has a path",
		"public_url: https://192.0.2.1\n" + acme:          "full DNS name",
		"public_url: https://ci\n" + acme:                 "full DNS name",
	} {
		must.Fail(t, must.Get(load(t, text)).CheckServe(), want)
	}
	for _, text := range []string{"", public, public + acme, "tls: {cert_file: c, key_file: k}"} {
		must.Do(t, must.Get(load(t, text)).CheckTLS())
	}
}
