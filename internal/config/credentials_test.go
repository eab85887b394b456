package config

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

const route = "secret_file: secret, host: api.example.test, methods: [GET], paths: [/**], repositories: [acme/*]"

func TestCredentialsFollowRepositoryAndTrust(t *testing.T) {
	c := must.Get(Parse("f", "/", fmt.Appendf(nil, "credentials: {usual: {%s}, open: {%[1]s, trust: any}, deploy: {%[1]s, trust: default-branch}}", route)))
	for trust, want := range map[Trust]string{0: "[]", TrustAny: "[open]", TrustWriter: "[usual open]", TrustDefaultBranch: "[usual open deploy]"} {
		must.Equal(t, "credentials", fmt.Sprint(c.Credentials.For("Acme/App", trust)), want)
		must.Equal(t, "another owner's", len(c.Credentials.For("acme2/app", trust)), 0)
	}
}

func TestACredentialsHeader(t *testing.T) {
	dir := t.TempDir()
	must.Write(t, dir+"/secret", "\ufeffopen-sesame\r\n")
	for keys, want := range map[string]string{
		"env: TOKEN":                   "map[Authorization:[Bearer open-sesame]]",
		"scheme: none":                 "map[Authorization:[open-sesame]]",
		"scheme: token":                "map[Authorization:[token open-sesame]]",
		"user: ci":                     "map[Authorization:[Basic Y2k6b3Blbi1zZXNhbWU=]]",
		"user: ci, scheme: basic":      "map[Authorization:[Basic Y2k6b3Blbi1zZXNhbWU=]]",
		"header: x-api-key":            "map[X-Api-Key:[open-sesame]]",
		"header: x-key, scheme: Token": "map[X-Key:[Token open-sesame]]",
	} {
		c := must.Get(Parse("f", dir, fmt.Appendf(nil, "credentials: {key: {%s, %s}}", route, keys)))
		loaded, header := must.Get(c.Credentials.Load([]string{"key"})), http.Header{}
		loaded[0].Put(header)
		must.Equal(t, "the route", loaded[0].Route.Host.String(), "api.example.test:443")
		must.Equal(t, keys, fmt.Sprint(header), want)
		must.Lack(t, loaded.Masker().String(want), "sesame", "Y2k6")
		must.Lack(t, fmt.Sprintf("%+v %s %s", loaded, loaded.Env(), must.Get(json.Marshal(loaded))), "sesame")
	}
}

func TestMistakesInCredentialsAndCompanySettings(t *testing.T) {
	with := func(from, to string) string {
		return "credentials: {key: {" + strings.Replace(route, from, to, 1) + "}}"
	}
	for file, want := range map[string]string{
		with("api.example.test", "'*.example.test'"):             "choose who gets the secret",
		with("api.example.test", "'api.example.test:*'"):         "choose who gets the secret",
		with("api.example.test", "'api.example.test:80'"):        "only over TLS",
		with("[GET]", "[]"):                                      "has no methods",
		with("[GET]", "[TRACE]"):                                 "not a method that can be allowed",
		with(" paths: [/**],", ""):                               "has no paths",
		with("[acme/*]", ""):                                     "has no repositories",
		with("secret_file: secret", "token: hunter2"):            `name that with "secret_file"`,
		with("[GET]", "[GET], trust: forks"):                     "no level of trust",
		with("[GET]", "[GET], header: Host"):                     "a header that can carry a secret",
		with("[GET]", "[GET], header: 'Authorization: hunter2'"): "no colon or value",
		with("[GET]", "[GET], scheme: basic"):                    `needs a "user"`,
		with("[GET]", "[GET], user: 'ci:hunter2'"):               "the password goes in secret_file",
		"egress: {proxy: 'http://ci:hunter2@proxy.test'}":        "proxy_credentials_file",
		"egress: {proxy: 'socks5://proxy.test'}":                 "write a URL like",
		"egress: {proxy: 'proxy.test:99999'}":                    "the port must be",
		"egress: {no_proxy: a.test}":                             `add "proxy"`,
		"egress: {private: {'*': 10.0.0.0/8}}":                   "anyone can point a name",
		"egress: {private: {a.test: 0.0.0.0/0}}":                 "wider than any private range",
		"egress: {private: {a.test: []}}":                        "has no network",
	} {
		_, err := Parse("f", "/", []byte(file))
		must.Fail(t, err, want)
		must.Lack(t, fmt.Sprint(err), "hunter2")
	}
}

func TestASecretThatCannotBeUsedStopsTheStart(t *testing.T) {
	for content, want := range map[string]string{"short\n": "too short to mask", "first-line\nsecond-line\n": "one line", "": "no such file"} {
		dir := t.TempDir()
		if content != "" {
			must.Write(t, dir+"/secret", content)
		}
		err := must.Get(Parse("f", dir, []byte("credentials: {key: {"+route+"}}"))).CheckServe()
		must.Fail(t, err, "credentials.key.secret_file")
		must.Fail(t, err, want)
	}
}

func TestAuthoritiesAreReadAsPeopleSaveThem(t *testing.T) {
	cert := must.Get(outside.NewCertificate("ca.test"))
	clean := string(cert.PEM)
	read := func(content string) (Authorities, error) {
		return Egress{CAFiles: []string{must.Write(t, t.TempDir()+"/ca", content)}}.Authorities()
	}
	for _, content := range []string{
		clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), string(cert.TLS.Certificate[0]),
		"Bag Attributes\n" + clean + "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n",
	} {
		got, err := read(content)
		must.Do(t, err)
		must.Equal(t, "the bundle", got.PEM(), clean)
	}
	for _, content := range []string{"", "text", clean + clean[:100]} {
		_, err := read(content)
		must.Fail(t, err, "in PEM or DER form")
	}
}
